"""One chain, between its calls into compiled code."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from paclti.sampling.jumps import Students, masses
from paclti.sampling.kernel import JUMPS, Offers, Pace, Point, StepSize, Transition, member
from paclti.sampling.modes import Energy, Frame, Mode
from paclti.sampling.programs import CHUNK, Leg


class Walk(NamedTuple):
    positions: np.ndarray
    whitened: Point  # the same in the frame's coordinates, with the gradient there
    transitions: Transition


class Course(NamedTuple):
    """What all chains share for a while."""

    frame: Frame
    students: Students
    advance: Callable[[Leg], Any]  # `programs.advance`, with these two and the data already given
    pace: Pace
    has_jumps: bool


def joined(walks: Sequence[Walk], axis: int = 0) -> Walk:
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis), *walks)


def blank_leg(dimension: int) -> Leg:
    """With the shapes and types of every leg."""

    def points(*batch: int) -> Point:
        return Point(np.zeros((*batch, dimension)), np.zeros(batch), np.zeros((*batch, dimension)))

    refused = Offers(points(CHUNK, JUMPS), np.full((CHUNK, JUMPS), -np.inf), np.zeros((CHUNK, JUMPS)))
    step_size, keys = StepSize.starting_at(np.float64(0)), np.zeros((CHUNK, 2), np.uint32)
    return Leg(points(), step_size, np.array(0), np.array(False), Pace(*np.zeros(2)), refused, keys)


class Walker:
    def __init__(self, energy: Energy, modes: list[Mode], rng: np.random.Generator) -> None:
        self._energy, self._rng = energy, rng
        mode = modes[rng.choice(len(modes), p=masses(modes))]
        offset = mode.root @ rng.standard_normal(len(mode.position))
        for reach in (1.0, 0.3, 0.1, 0.0):
            position = mode.position + reach * offset
            potential, gradient = energy(position)
            if potential < mode.potential + 5 + 2 * len(offset):
                break
        self._point = Point(position, np.float64(potential), gradient)
        self._step_size = StepSize.starting_at(np.log(0.5))

    def walk(self, course: Course, count: int, adapt: bool, tick: Callable[[int], None]) -> Walk:
        pieces = []
        for done in range(0, count, CHUNK):
            pieces.append(self._chunk(course, min(CHUNK, count - done), adapt))
            tick(len(pieces[-1].positions))
        if adapt:
            self._step_size = StepSize.starting_at(self._step_size.averaged)
        return joined(pieces)

    def _chunk(self, course: Course, count: int, adapt: bool) -> Walk:
        frame, here = course.frame, self._point
        leg = Leg(
            point=Point(frame.whiten(here.position), here.potential, here.gradient @ frame.root),
            step_size=self._step_size,
            count=np.array(count),
            adapt=np.array(adapt),
            pace=Pace(*np.array(course.pace)),
            offers=self._offers(course, count) if course.has_jumps else blank_leg(len(frame.root)).offers,
            keys=self._rng.integers(2**32, size=(CHUNK, 2), dtype=np.uint32),
        )
        self._step_size, rows = course.advance(leg)
        whitened, transitions = member(rows, slice(count))
        positions = frame.centre + whitened.position @ frame.root.T
        gradient = np.linalg.solve(frame.root.T, whitened.gradient[-1])
        self._point = Point(positions[-1], whitened.potential[-1], gradient)
        return Walk(positions, whitened, transitions)

    def _offers(self, course: Course, count: int) -> Offers:
        """Drawn here in bulk, so that the sampler's program holds no second copy of the gradient."""
        frame, w = course.frame, course.students.draw(count * JUMPS, self._rng)
        potential, gradient = self._energy(frame.centre + w @ frame.root.T)
        usable = np.isfinite(potential) & np.isfinite(gradient).all(axis=1)
        offers = Offers(
            points=Point(w, potential, np.where(usable[:, None], gradient, 0) @ frame.root),
            log_weight=np.where(usable, -potential - course.students.log_density(w), -np.inf),
            log_uniform=-self._rng.exponential(size=len(w)),
        )

        def padded(values: np.ndarray) -> np.ndarray:
            rows = np.zeros((CHUNK, JUMPS, *values.shape[1:]))
            rows[:count] = values.reshape(count, JUMPS, *values.shape[1:])
            return rows

        return jax.tree.map(padded, offers)
