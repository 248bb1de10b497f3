"""The chains of one rung: their shared warm-up, their policy, and how long they run."""

from collections.abc import Callable

import jax
import numpy as np

from paclti.divergence.chains import r_hat
from paclti.sampling.chain import Chain, ChainDraws, Tuning, joined
from paclti.sampling.compiled import on_device
from paclti.sampling.jumps import StudentMixture, masses, proposal
from paclti.sampling.kernel import CAREFUL, StepPolicy
from paclti.sampling.modes import FEW_DIMENSIONS, Coordinates, Energy, Mode
from paclti.sampling.programs import CHUNK, ChunkInput
from paclti.sampling.run import Chains, Run
from paclti.threads import in_threads

# For a nearly Gaussian density. Seven long steps cross it, and NUTS would go on to fifteen for little gain.
_BRISK = StepPolicy(acceptance=0.72, long_step=0.38)
_HASTY = StepPolicy(acceptance=0.72, long_step=0.25)

_SMALLER_STEPS = (0.985, 0.998)  # acceptances to run again with, while too many transitions diverge
_TOLERATED_DIVERGENCES = 0.008
_STAGE = 100  # warm-up draws between updates of the coordinates
_HOPELESS_JUMPS = 48  # dimensions, beyond which a jump within one mode is all but never accepted
_HELPER_PATIENCE = 4.0
_MOST_THINNING = 8
_STEP_BUDGET = 50  # gradients for each draw kept


class ChainGroup:
    def __init__(
        self,
        energy: Energy,
        advance: Callable[[ChunkInput, Coordinates, StudentMixture], object],
        modes: list[Mode],
        run: Run,
    ) -> None:
        self._advance = advance
        self._modes = modes
        self._run = run
        self._chains = [Chain(energy, modes, np.random.default_rng(child)) for child in run.seed.spawn(run.shape[0])]
        self._seen = [run.hints]  # they only shape the jumps' proposals
        self._dimension = len(modes[0].position)

    def sample(self) -> Chains:
        """Small steps and deep trees are cheap in few dimensions, so they are always used there.

        In many dimensions the chains start with longer steps, and change to small ones only if a draw diverges.
        """
        draws = self._run.shape[1]
        best = self._modes[0]
        policy = CAREFUL if self._dimension <= FEW_DIMENSIONS else _HASTY if self._run.is_helper else _BRISK
        if self._run.acceptance:
            policy = CAREFUL._replace(acceptance=self._run.acceptance)
        tuning = self._warmed_up(Coordinates(best.position, best.root), policy)
        kept = self._advanced(tuning, first := min(CHUNK, draws))
        if policy in (_HASTY, _BRISK) and kept.transitions.diverging.any():
            tuning = self._warmed_up(tuning.coordinates, CAREFUL)
            kept = self._advanced(tuning, first)
        if first < draws:
            kept = joined([kept, self._advanced(tuning, draws - first)], axis=1)
        for acceptance in () if self._run.acceptance else _SMALLER_STEPS:
            if kept.transitions.diverging.mean() > _TOLERATED_DIVERGENCES:
                tuning = self._warmed_up(tuning.coordinates, CAREFUL._replace(acceptance=acceptance))
                kept = self._advanced(tuning, draws)
        return self._mixed(tuning, kept)

    def _warmed_up(self, coordinates: Coordinates, policy: StepPolicy) -> Tuning:
        """The tuning is then fixed, so that the kept draws are one Markov chain."""
        stages = max(2, self._run.warmup // _STAGE)
        length, rest = divmod(self._run.warmup, stages)
        for _ in range(stages - 1):
            coordinates = _refined(coordinates, self._advanced(self._tuning(coordinates, policy), length, adapt=True))
        self._advanced(self._tuning(coordinates, policy), length + rest, adapt=True)
        return self._tuning(coordinates, policy)

    def _tuning(self, coordinates: Coordinates, policy: StepPolicy) -> Tuning:
        has_rivals = bool(np.count_nonzero(masses(self._modes)) > 1)
        has_jumps = has_rivals or (policy != _HASTY and self._dimension <= _HOPELESS_JUMPS)
        mixture = proposal(self._modes, coordinates, np.concatenate(self._seen) if has_jumps else self._run.hints[:0])
        fixed = on_device((coordinates, mixture))
        return Tuning(coordinates, mixture, lambda chunk: self._advance(chunk, *fixed), policy, has_jumps)

    def _advanced(self, tuning: Tuning, count: int, adapt: bool = False) -> ChainDraws:
        draws_by_chain = in_threads(lambda chain: chain.run(tuning, count, adapt, self._run.tick), self._chains)
        self._seen.extend(run.positions for run in draws_by_chain)
        return jax.tree.map(lambda *chains: np.stack(chains), *draws_by_chain)

    def _mixed(self, tuning: Tuning, kept: ChainDraws) -> Chains:
        """While the chains disagree by more than chance explains, they run as long again, and are thinned."""
        chains, draws = self._run.shape
        # The largest of many R-hats is larger by chance alone.
        chance = max(0.006, 4 / draws) * (1 if self._dimension <= FEW_DIMENSIONS else 2)
        tolerance = 1 + chance * (_HELPER_PATIENCE if self._run.is_helper else 1)
        thinning = 1
        while thinning < _MOST_THINNING and kept.transitions.n_steps.sum() < _STEP_BUDGET * chains * draws:
            if max(map(r_hat, np.moveaxis(kept.positions[:, ::thinning], -1, 0))) < tolerance:
                break
            kept = joined([kept, self._advanced(tuning, thinning * draws)], axis=1)
            thinning = 2 * thinning
        statistics = {name: values[:, ::thinning] for name, values in kept.transitions._asdict().items()}
        statistics["diverging"] = kept.transitions.diverging.reshape(chains, draws, thinning).max(axis=-1)
        return Chains(kept.positions[:, ::thinning], statistics)


def _refined(coordinates: Coordinates, pilot: ChainDraws) -> Coordinates:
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
    return Coordinates(coordinates.centre, coordinates.root @ root)
