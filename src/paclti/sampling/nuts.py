"""NumPyro's NUTS on a flat potential, compiled once for every rung, chain and length."""

import functools
from typing import Any

import jax
import numpy as np

from paclti.divergence.chains import r_hat
from paclti.sampling import programs
from paclti.sampling.compiled import Compiled, on_device
from paclti.sampling.jumps import masses, proposal
from paclti.sampling.kernel import BRISK, CAREFUL, HASTY, JUMPS, Pace
from paclti.sampling.modes import FEW_DIMENSIONS, Energy, Frame, Mode
from paclti.sampling.programs import CHUNK, Potential
from paclti.sampling.target import Chains, Run
from paclti.sampling.walker import Course, Walk, Walker, blank_leg, joined
from paclti.threads import in_threads

_BATCH = CHUNK * JUMPS  # gradients in one call
_STAGE = 100  # warm-up draws between updates of the frame
_HOPELESS_JUMPS = 48  # dimensions, beyond which a jump within one mode is all but never accepted
_HELPER_PATIENCE = 4.0
_MOST_THINNING = 8
_STEP_BUDGET = 50  # gradients for each draw kept


class Sampler:
    """For a function `potential(position, data)`. Whatever varies between runs goes in `data`."""

    def __init__(self, potential: Potential, is_tiny: bool = True) -> None:
        self.is_tiny = is_tiny  # as in `Compiled`
        self.potential = jax.jit(potential)  # so that it is traced and differentiated only once
        self.gradients = Compiled(functools.partial(programs.gradients, self.potential), is_tiny)
        self.advance = Compiled(functools.partial(programs.advance, self.potential), is_tiny)

    def energy(self, data: Any) -> Energy:
        def evaluate(positions: np.ndarray) -> tuple[Any, np.ndarray]:
            flat = np.atleast_2d(positions)
            potentials, gradients = np.empty(len(flat)), np.empty(flat.shape)
            for start in range(0, len(flat), _BATCH):
                batch, padded = slice(start, start + _BATCH), np.zeros((_BATCH, flat.shape[1]))
                count = len(flat[batch])
                padded[:count] = flat[batch]
                potential, gradient = self.gradients(padded, np.array(count), data)
                potentials[batch], gradients[batch] = potential[:count], gradient[:count]
            return (float(potentials[0]), gradients[0]) if positions.ndim == 1 else (potentials, gradients)

        return evaluate

    def prepare(self, dimension: int, data: Any) -> None:
        """Begin to compile, in the background."""
        self.gradients.prepare(np.zeros((_BATCH, dimension)), np.array(0), data)
        frame = Frame(np.zeros(dimension), np.eye(dimension))
        students = proposal([Mode(frame.centre, 0.0, frame.root)], frame, np.zeros((0, dimension)))
        self.advance.prepare(blank_leg(dimension), frame, students, data)

    def sample(self, data: Any, modes: list[Mode], asked: Run) -> Chains:
        """The chains share what they learn in warm-up. The hints only shape the jumps' proposals.

        While the chains disagree by more than chance explains, and the work stays within a
        budget, they run as long again and are thinned to the same number of draws.
        """
        shape, warmup, seed, tick, hints, is_helper = asked
        walkers = [Walker(self.energy(data), modes, np.random.default_rng(child)) for child in seed.spawn(shape[0])]
        seen, dimension = [hints], hints.shape[1]
        has_rivals = np.count_nonzero(masses(modes)) > 1

        def course_in(frame: Frame, pace: Pace) -> Course:
            students = proposal(modes, frame, np.concatenate(seen))
            fixed = (*on_device((frame, students)), data)
            has_jumps = has_rivals or (pace != HASTY and dimension <= _HOPELESS_JUMPS)
            return Course(frame, students, lambda leg: self.advance(leg, *fixed), pace, bool(has_jumps))

        def run(course: Course, count: int, adapt: bool) -> Walk:
            walks = in_threads(lambda walker: walker.walk(course, count, adapt, tick), walkers)
            seen.extend(walk.positions for walk in walks)
            return jax.tree.map(lambda *chains: np.stack(chains), *walks)

        def warmed_up(frame: Frame, pace: Pace) -> Course:
            """The course is then fixed, so that the kept draws are one Markov chain."""
            stages = max(2, warmup // _STAGE)
            for _ in range(stages - 1):
                frame = _refined(frame, run(course_in(frame, pace), warmup // stages, adapt=True))
            run(course_in(frame, pace), warmup // stages + warmup % stages, adapt=True)
            return course_in(frame, pace)

        # In few dimensions care costs little. In many, it is taken only if the first draws diverge without it.
        pace = CAREFUL if dimension <= FEW_DIMENSIONS else HASTY if is_helper else BRISK
        course = warmed_up(Frame(modes[0].position, modes[0].root), pace)
        kept = run(course, first := min(CHUNK, shape[1]), adapt=False)
        if pace != CAREFUL and kept.transitions.diverging.any():
            course = warmed_up(course.frame, CAREFUL)
            kept = run(course, first, adapt=False)
        if first < shape[1]:
            kept = joined([kept, run(course, shape[1] - first, adapt=False)], axis=1)
        # The largest of many R-hats is larger by chance alone.
        chance = max(0.006, 4 / shape[1]) * (1 if dimension <= FEW_DIMENSIONS else 2)
        tolerance, thinning = 1 + chance * (_HELPER_PATIENCE if is_helper else 1), 1
        while thinning < _MOST_THINNING and kept.transitions.n_steps.sum() < _STEP_BUDGET * shape[0] * shape[1]:
            if max(map(r_hat, np.moveaxis(kept.positions[:, ::thinning], -1, 0))) < tolerance:
                break
            more = run(course, thinning * shape[1], adapt=False)
            kept, thinning = joined([kept, more], axis=1), 2 * thinning
        statistics = {name: values[:, ::thinning] for name, values in kept.transitions._asdict().items()}
        statistics["diverging"] = kept.transitions.diverging.reshape(*shape, thinning).max(axis=-1)
        return Chains(kept.positions[:, ::thinning], statistics)


def _refined(frame: Frame, pilot: Walk) -> Frame:
    """Whiten by the geometric mean of the draws' covariance and the gradients' inverse one.

    For a Gaussian that is exact after a few draws, and it is less misled by a second mode.
    """

    def covariance(values: np.ndarray) -> np.ndarray:
        flat = values[:, values.shape[1] // 5 :].reshape(-1, values.shape[-1])
        centred = flat - flat.mean(axis=0)
        return (centred.T @ centred + np.eye(flat.shape[1])) / (len(flat) + 1)

    def power(matrix: np.ndarray, exponent: float) -> np.ndarray:
        sizes, axes = np.linalg.eigh(matrix)
        return axes * sizes.clip(1e-16 * sizes[-1]) ** exponent @ axes.T

    stiffness = covariance(pilot.whitened.gradient)
    half = power(stiffness, 0.5)
    root = power(stiffness, -0.5) @ power(half @ covariance(pilot.whitened.position) @ half, 0.25)
    return Frame(frame.centre, frame.root @ root)
