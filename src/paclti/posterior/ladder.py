"""A ladder of Gibbs posteriors, grown until its neighbouring rungs overlap."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from paclti.divergence.estimate import link
from paclti.divergence.mbar import Mbar
from paclti.divergence.tilt import Tilt
from paclti.posterior.gains import Draws, standard_normal_density
from paclti.posterior.target import Target
from paclti.progress import Progress

MOST_RUNGS = 40
_MOST_BRIDGES = 10
_HELPER_PATIENCE = 4.0  # only the reported rung must mix finely; the others carry their own errors
_WANTED_OVERLAP = 0.3
_WANTED_SHARE = 0.15  # of a rung's draws that must still count after reweighting


class Sampling(NamedTuple):
    chains: int
    draws: int
    warmup: int
    seed: int


class Rung(NamedTuple):
    positions: np.ndarray
    statistics: dict[str, np.ndarray]
    draws: Draws


class Ladder:
    def __init__(self, target: Target, sampling: Sampling, progress: Progress) -> None:
        self.target, self.sampling, self._progress = target, sampling, progress
        self.rungs: dict[float, Rung] = {}
        self.add(0.0)

    @property
    def tilts(self) -> dict[float, Tilt]:
        return {temperature: self.rungs[temperature].draws.tilt for temperature in sorted(self.rungs)}

    @property
    def full(self) -> bool:
        return len(self.rungs) >= MOST_RUNGS

    def add(self, inverse_temperature: float, patience: float = _HELPER_PATIENCE) -> None:
        if inverse_temperature in self.rungs:
            return
        chains, draws, warmup, seed = self.sampling
        target = self.target
        for_chains, for_gains = np.random.SeedSequence([seed, 0, len(self.rungs)]).spawn(2)
        if target.is_standard_normal(inverse_temperature):
            positions = np.random.default_rng(for_chains).standard_normal((chains, draws, target.dimension))
            statistics = {"lp": standard_normal_density(positions), "diverging": np.zeros((chains, draws), bool)}
        else:
            title = f"Sampling rung {len(self.rungs) + 1}, inverse temperature {inverse_temperature:.4g}"
            with self._progress.stage(title, chains * (warmup + draws)) as tick:
                data, modes = target.data(inverse_temperature), target.modes(inverse_temperature)
                positions, statistics = target.sampler.sample(
                    data, modes, (chains, draws), warmup, for_chains, tick, patience
                )
        completed = target.complete(positions, inverse_temperature, np.random.default_rng(for_gains))
        self.rungs[inverse_temperature] = Rung(positions, statistics, completed)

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
        low, high = top or limit * 1e-20, limit
        while high > 1.05 * low:
            middle = math.sqrt(low * high)
            low, high = (middle, high) if carries(middle) else (low, middle)
        return min(max(low, 1.2 * top), limit)

    def span(self, inverse_temperature: float) -> None:
        """Have rungs at λ and 2λ, and enough of them below for neighbours to overlap."""
        for goal in (inverse_temperature, 2 * inverse_temperature):
            while (step := self.reach(goal)) < goal / 1.5 and not self.full:
                self.add(step)
            self.add(goal, 1.0 if goal == inverse_temperature else _HELPER_PATIENCE)
        for _ in range(_MOST_BRIDGES):
            tilts = self.tilts
            links = [link(tilts, low, high) for low, high in pairwise(tilts) if low < 2 * inverse_temperature]
            weak = [each for each in links if each.overlap < (0.6 if each.problem else _WANTED_OVERLAP)]
            if not weak:
                break
            self.add(min(weak, key=lambda each: each.overlap).middle)

    def pooled(self, step: int = 1) -> "Pool":
        return Pool(self, step)


class Pool:
    """Every `step`-th draw of all rungs, to be reweighted to any λ."""

    def __init__(self, ladder: Ladder, step: int) -> None:
        self._target = ladder.target
        self.mbar = Mbar({temperature: tilt.thinned(step) for temperature, tilt in ladder.tilts.items()})
        thinned = [np.concatenate(ladder.rungs[temperature].positions[:, ::step]) for temperature in ladder.tilts]
        self.positions = np.concatenate(thinned)

    def resample(self, inverse_temperature: float, shape: tuple[int, int], rng: np.random.Generator) -> Draws:
        chosen = systematic(self.mbar.weights(inverse_temperature), math.prod(shape), rng)
        positions = self.positions[chosen].reshape(*shape, self._target.dimension)
        return self._target.complete(positions, inverse_temperature, rng)


def systematic(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Indices drawn in proportion to `weights`, in order."""
    marks = (rng.random() + np.arange(count)) / count
    return np.searchsorted(np.cumsum(weights) / weights.sum(), marks).clip(0, len(weights) - 1)
