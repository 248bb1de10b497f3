"""The chains of one rung: their shared warm-up, their pace, and how long they run."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from paclti.divergence.chains import r_hat
from paclti.sampling.compiled import on_device
from paclti.sampling.jumps import Students, masses, proposal
from paclti.sampling.kernel import CAREFUL, Pace
from paclti.sampling.modes import FEW_DIMENSIONS, Energy, Frame, Mode
from paclti.sampling.programs import CHUNK, Leg
from paclti.sampling.target import Chains, Run
from paclti.sampling.walker import Course, Walk, Walker, joined
from paclti.threads import in_threads

# For a nearly Gaussian density. Seven long steps cross it, and NUTS would go on to fifteen for little gain.
_BRISK = Pace(acceptance=0.72, long_step=0.38)
_HASTY = Pace(acceptance=0.72, long_step=0.25)

_STAGE = 100  # warm-up draws between updates of the frame
_HOPELESS_JUMPS = 48  # dimensions, beyond which a jump within one mode is all but never accepted
_HELPER_PATIENCE = 4.0
_MOST_THINNING = 8
_STEP_BUDGET = 50  # gradients for each draw kept


class Team:
    def __init__(
        self, energy: Energy, advance: Callable[[Leg, Frame, Students], Any], modes: list[Mode], run: Run
    ) -> None:
        self._advance, self._modes, self._run = advance, modes, run
        self._walkers = [Walker(energy, modes, np.random.default_rng(child)) for child in run.seed.spawn(run.shape[0])]
        self._seen = [run.hints]  # they only shape the jumps' proposals
        self._dimension = len(modes[0].position)

    def sample(self) -> Chains:
        """Small steps and deep trees are cheap in few dimensions, so they are always used there.

        In many dimensions the chains start with longer steps, and change to small ones only if a draw diverges.
        """
        draws, best = self._run.shape[1], self._modes[0]
        pace = CAREFUL if self._dimension <= FEW_DIMENSIONS else _HASTY if self._run.is_helper else _BRISK
        if self._run.acceptance:
            pace = CAREFUL._replace(acceptance=self._run.acceptance)
        course = self._warmed_up(Frame(best.position, best.root), pace)
        kept = self._walk(course, first := min(CHUNK, draws))
        if pace in (_HASTY, _BRISK) and kept.transitions.diverging.any():
            course = self._warmed_up(course.frame, CAREFUL)
            kept = self._walk(course, first)
        if first < draws:
            kept = joined([kept, self._walk(course, draws - first)], axis=1)
        return self._mixed(course, kept)

    def _warmed_up(self, frame: Frame, pace: Pace) -> Course:
        """The course is then fixed, so that the kept draws are one Markov chain."""
        stages = max(2, self._run.warmup // _STAGE)
        length, rest = divmod(self._run.warmup, stages)
        for _ in range(stages - 1):
            frame = _refined(frame, self._walk(self._course(frame, pace), length, adapt=True))
        self._walk(self._course(frame, pace), length + rest, adapt=True)
        return self._course(frame, pace)

    def _course(self, frame: Frame, pace: Pace) -> Course:
        has_rivals = bool(np.count_nonzero(masses(self._modes)) > 1)
        has_jumps = has_rivals or (pace != _HASTY and self._dimension <= _HOPELESS_JUMPS)
        students = proposal(self._modes, frame, np.concatenate(self._seen) if has_jumps else self._run.hints[:0])
        fixed = on_device((frame, students))
        return Course(frame, students, lambda leg: self._advance(leg, *fixed), pace, has_jumps)

    def _walk(self, course: Course, count: int, adapt: bool = False) -> Walk:
        walks = in_threads(lambda walker: walker.walk(course, count, adapt, self._run.tick), self._walkers)
        self._seen.extend(walk.positions for walk in walks)
        return jax.tree.map(lambda *chains: np.stack(chains), *walks)

    def _mixed(self, course: Course, kept: Walk) -> Chains:
        """While the chains disagree by more than chance explains, they run as long again, and are thinned."""
        chains, draws = self._run.shape
        # The largest of many R-hats is larger by chance alone.
        chance = max(0.006, 4 / draws) * (1 if self._dimension <= FEW_DIMENSIONS else 2)
        tolerance, thinning = 1 + chance * (_HELPER_PATIENCE if self._run.is_helper else 1), 1
        while thinning < _MOST_THINNING and kept.transitions.n_steps.sum() < _STEP_BUDGET * chains * draws:
            if max(map(r_hat, np.moveaxis(kept.positions[:, ::thinning], -1, 0))) < tolerance:
                break
            kept, thinning = joined([kept, self._walk(course, thinning * draws)], axis=1), 2 * thinning
        statistics = {name: values[:, ::thinning] for name, values in kept.transitions._asdict().items()}
        statistics["diverging"] = kept.transitions.diverging.reshape(chains, draws, thinning).max(axis=-1)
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
