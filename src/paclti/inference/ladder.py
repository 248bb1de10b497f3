"""A ladder of Gibbs posteriors, grown until its neighbouring rungs overlap."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import softmax

from paclti.common.progress import Progress
from paclti.common.settings import Settings
from paclti.data.regression import triangle
from paclti.inference.diagnostics import Estimate
from paclti.inference.divergence import MOST_RUNGS, link, log_z_error
from paclti.inference.mbar import Mbar, Tilt
from paclti.inference.run import Run
from paclti.inference.target import Draws, Target

_MOST_BRIDGES = 10  # rungs that are added between others, to bound the time
_FEWEST_HELPER_DRAWS = 500  # a chain, so that the divergence's error stays small
_HINTS = 1500  # draws of earlier rungs, to shape the jumps' proposals by
NEAR = 1.5  # a λ within this factor of what the top rung reaches needs no rung on the way
_WANTED_OVERLAP = 0.3  # ten times the least that is usable
_WANTED_SHARE = 0.05  # of a rung's draws that must still count after reweighting


class Sampling(NamedTuple):
    chains: int
    draws: int
    warmup: int
    seed: int
    acceptance: float | None = None

    @classmethod
    def of(cls, settings: Settings) -> "Sampling":
        return cls(settings.chains, settings.draws, settings.warmup, settings.seed, settings.target_accept_prob)

    @property
    def helper_draws(self) -> int:
        """For each chain of a rung that is not reported. Such a rung feeds only a few means."""
        return min(self.draws, max(_FEWEST_HELPER_DRAWS, self.draws // 2))

    @property
    def usual_transitions(self) -> int:
        """Of a ladder with rungs at 0, λ and 2λ."""
        return self.chains * (3 * self.warmup + self.draws + 2 * self.helper_draws)


class Rung(NamedTuple):
    positions: np.ndarray
    statistics: dict[str, np.ndarray]
    draws: Draws

    def thinned(self, count: int) -> "Rung":
        """With `count` draws a chain. A divergence in a draw that is left out counts for the one before it."""
        step = self.positions.shape[1] // count
        kept = np.s_[:, : count * step : step]
        tilt, loss, values = self.draws
        statistics = {name: each[kept] for name, each in self.statistics.items()}
        statistics["diverging"] = np.logical_or.reduceat(self.statistics["diverging"], step * np.arange(count), axis=1)
        thin = Draws(
            Tilt(*(part[kept] for part in tilt)), loss[kept], {name: each[kept] for name, each in values.items()}
        )
        return Rung(self.positions[kept], statistics, thin)


class Ladder:
    def __init__(self, target: Target, sampling: Sampling, progress: Progress) -> None:
        self.target = target
        self.sampling = sampling
        self._progress = progress
        self.rungs: dict[float, Rung] = {}
        self._pools: dict[int, Pool] = {}
        self._runs = 0
        self.add(0.0)

    @property
    def tilts(self) -> dict[float, Tilt]:
        return {temperature: self.rungs[temperature].draws.tilt for temperature in sorted(self.rungs)}

    @property
    def full(self) -> bool:
        return len(self.rungs) >= MOST_RUNGS

    def add(self, inverse_temperature: float) -> None:
        if inverse_temperature not in self.rungs:
            self._sample(inverse_temperature, self.sampling.helper_draws, is_helper=True)

    def _sample(self, inverse_temperature: float, draws: int, is_helper: bool) -> Rung:
        chains = self.sampling.chains
        warmup = self.sampling.warmup
        seed = self.sampling.seed
        target = self.target
        number = self._runs
        self._runs += 1
        for_chains, for_gains = np.random.SeedSequence([seed, 0, number]).spawn(2)
        rng = np.random.default_rng(for_gains)
        if target.is_normal(inverse_temperature):
            positions = target.draw_normal((chains, draws), np.random.default_rng(for_chains))
            statistics = {"lp": target.normal_density(positions), "diverging": np.zeros((chains, draws), bool)}
        else:
            title = f"Sampling rung {number + 1}, inverse temperature {inverse_temperature:.4g}"
            no_hints = np.zeros((0, target.dimension))
            with self._progress.stage(title, chains * (warmup + draws)) as tick:
                # Rungs pass on what they found as proposals. Swapping states instead would let the scored
                # rows into rung 0, and would correlate rungs whose errors are reckoned as independent.
                hints = self.pooled().pick(inverse_temperature, _HINTS, rng) if self.rungs else no_hints
                run = Run((chains, draws), warmup, for_chains, tick, hints, is_helper, self.sampling.acceptance)
                positions, statistics = target.sample(inverse_temperature, run)
        rung = Rung(positions, statistics, target.complete(positions, inverse_temperature, rng))
        self.rungs[inverse_temperature] = rung.thinned(self.sampling.helper_draws)
        self._pools.clear()
        return rung

    def reach(self, limit: float) -> float:
        """The highest λ, up to `limit`, to which the top rung's draws can be reweighted."""
        top = max(self.rungs)
        tilt = self.rungs[top].draws.tilt.thinned(2)
        base = tilt.log_weight(top)

        def carries(temperature: float) -> bool:
            weights = softmax(tilt.log_weight(temperature) - base, axis=None)
            return bool(1 / np.sum(weights**2) >= _WANTED_SHARE * weights.size)

        if top >= limit or carries(limit):
            return limit
        low = top or limit * 1e-20
        high = limit
        while high > 1.05 * low:
            middle = math.sqrt(low) * math.sqrt(high)
            low, high = (middle, high) if carries(middle) else (low, middle)
        return min(max(low, 1.2 * top), limit)

    def span(self, inverse_temperature: float, given: Rung | None = None) -> Rung:
        """Have rungs at λ and 2λ, and enough of them below for neighbours to overlap.

        Returns all draws at λ, which are sampled unless they are `given`.
        """
        self._approach(inverse_temperature)
        reported = given or self._sample(inverse_temperature, self.sampling.draws, is_helper=False)
        if given:
            self.rungs[inverse_temperature] = given
            self._pools.clear()
        self._approach(2 * inverse_temperature)
        self.add(2 * inverse_temperature)
        for _ in range(_MOST_BRIDGES):
            tilts = self.tilts
            links = [link(tilts, low, high) for low, high in pairwise(tilts) if low < 2 * inverse_temperature]
            weak = [each for each in links if each.overlap < (0.6 if each.problem else _WANTED_OVERLAP)]
            if not weak:
                break
            self.add(min(weak, key=lambda each: each.overlap).middle)
        return reported

    def _approach(self, goal: float) -> None:
        while (step := self.reach(goal)) < goal / NEAR and not self.full:
            self.add(step)

    def pooled(self, step: int = 1) -> "Pool":
        if step not in self._pools:
            self._pools[step] = Pool(self, step)
        return self._pools[step]


class Pool:
    """Every `step`-th draw of all rungs, to be reweighted to any λ."""

    def __init__(self, ladder: Ladder, step: int) -> None:
        self._target = ladder.target
        self.mbar = Mbar({temperature: tilt.thinned(step) for temperature, tilt in ladder.tilts.items()})
        thinned = [np.concatenate(ladder.rungs[temperature].positions[:, ::step]) for temperature in ladder.tilts]
        self.positions = np.concatenate(thinned)

    def pick(self, inverse_temperature: float, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.positions[systematic(self.mbar.weights(inverse_temperature), count, rng)]

    def resample(self, inverse_temperature: float, shape: tuple[int, int], rng: np.random.Generator) -> Draws:
        positions = self.pick(inverse_temperature, math.prod(shape), rng).reshape(*shape, self._target.dimension)
        return self._target.complete(positions, inverse_temperature, rng)


def systematic(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Indices drawn in proportion to `weights`, in order."""
    marks = (rng.random() + np.arange(count)) / count
    return np.searchsorted(np.cumsum(weights) / weights.sum(), marks).clip(0, len(weights) - 1)


def covariance_root(draws: np.ndarray) -> np.ndarray:
    """A square root of the covariance. Few draws get each entry's own variance added once, to give it full rank."""
    own = np.diag(draws.std(axis=0)) if len(draws) <= 2 * draws.shape[1] else draws[:0]
    return triangle(np.vstack([draws - draws.mean(axis=0), own])).T / math.sqrt(len(draws))


def log_prior_normaliser(target: Target, prior: Rung, rng: np.random.Generator) -> Estimate:
    """ln ∫ exp(`target.log_prior`), by a bridge from a Student density to rung 0."""
    if (exact := target.exact_log_normaliser()) is not None:
        return Estimate(exact, 0.0)
    half = prior.positions.shape[1] // 2
    training = np.concatenate(prior.positions[:, :half])
    held_out = prior.positions[:, half:]
    centre = training.mean(axis=0)
    root = covariance_root(training)
    student = scipy.stats.multivariate_t(np.zeros(target.dimension), df=7)
    log_volume = np.linalg.slogdet(root)[1]

    def excess(white: np.ndarray, log_marginal: np.ndarray) -> Tilt:
        return Tilt.of_loss((student.logpdf(white) - log_volume - log_marginal.ravel()).reshape(held_out.shape[:2]))

    white = student.rvs(held_out.size // target.dimension, random_state=rng).reshape(-1, target.dimension)
    proposed = np.nan_to_num(target.log_prior(centre + white @ root.T), nan=-1e100, neginf=-1e100)
    sampled = np.linalg.solve(root, (np.concatenate(held_out) - centre).T).T
    bridge = Mbar({0.0: excess(white, proposed), 1.0: excess(sampled, prior.statistics["lp"][:, half:])})
    return Estimate(bridge.log_z(1.0), log_z_error(bridge, 1.0))
