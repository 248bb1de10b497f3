"""One chain, between its calls into compiled code."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from paclti.posterior.jumps import Students, masses
from paclti.posterior.kernel import CHUNK, JUMPS, STATISTICS
from paclti.posterior.modes import Energy, Frame, Mode

Walk = dict[str, np.ndarray]  # the statistics, `position`, and `w` with the gradient `slope` in it


class Course(NamedTuple):
    """What all chains share for a while."""

    frame: Frame
    students: Students
    advance: Callable[..., Any]  # `kernel.advance`, with these two and the data already given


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
        self._point = position, potential, gradient
        self._restart(np.log(0.5))

    def walk(self, course: Course, count: int, adapt: bool, tick: Callable[[int], None]) -> Walk:
        pieces = []
        for done in range(0, count, CHUNK):
            pieces.append(self._chunk(course, min(CHUNK, count - done), adapt))
            tick(len(pieces[-1]["lp"]))
        if adapt:
            self._restart(self._averaging[1])
        return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}

    def _restart(self, log_step: float) -> None:
        # The state of NumPyro's dual averaging: iterate, its mean, mean gradient, count and centre.
        self._averaging = np.array([log_step, log_step, 0.0, 0.0, log_step + np.log(2)])

    def _chunk(self, course: Course, count: int, adapt: bool) -> Walk:
        frame, (position, potential, gradient) = course.frame, self._point
        self._averaging, rows = course.advance(
            np.r_[potential, frame.whiten(position), gradient @ frame.root],
            np.r_[count, adapt, self._averaging],
            self._proposals(course, count),
            self._rng.integers(2**32, size=(CHUNK, 2), dtype=np.uint32),
        )
        drawn = dict(zip(STATISTICS, rows[:count].T, strict=False))
        w, slope = np.split(rows[:count, len(STATISTICS) + 1 :], 2, axis=1)
        position = frame.centre + w @ frame.root.T
        self._point = position[-1], -drawn["lp"][-1], np.linalg.solve(frame.root.T, slope[-1])
        counted = {"diverging": drawn["diverging"] > 0, "n_steps": drawn["n_steps"].astype(int)}
        return drawn | counted | {"position": position, "w": w, "slope": slope}

    def _proposals(self, course: Course, count: int) -> np.ndarray:
        frame, w = course.frame, course.students.draw(count * JUMPS, self._rng)
        potential, gradient = self._energy(frame.centre + w @ frame.root.T)
        usable = np.isfinite(potential) & np.isfinite(gradient).all(axis=1)
        weight = np.where(usable, -potential - course.students.log_density(w), -np.inf)
        slope = np.where(usable[:, None], gradient, 0) @ frame.root
        rows = np.column_stack([potential, w, slope, weight, -self._rng.exponential(size=len(w))])
        return np.pad(rows.reshape(count, JUMPS, -1), ((0, CHUNK - count), (0, 0), (0, 0)))
