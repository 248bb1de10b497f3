"""The bounds as functions of λ, and the choice of λ by one of them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from paclti.bounds.anchored import FLAT
from paclti.bounds.claim import Rules
from paclti.bounds.rule import Charges, Sample, means_of
from paclti.core.evidence import Terms
from paclti.core.losses import Losses
from paclti.inference.divergence import point_estimates
from paclti.inference.ladder import NEAR, Ladder, Pool
from paclti.inference.target import Draws
from paclti.linear.families.family import FamilyProblem
from paclti.posteriors.fit import Curve

_STEPS_PER_OCTAVE = 3  # of λ; a bound hardly changes within a step
_OCTAVES_BETWEEN_KNOTS = 4  # the statistics change slowly with λ, and are costly
_KNOT_DRAWS = (8, 32)  # the fewest and the most, as `_KNOT_VALUES` allows
_KNOT_VALUES = 100_000
_POOLED_DRAWS = 1000  # a rung
_COLDEST = 64  # times the Bayesian λ


class _Knot(NamedTuple):
    once: Losses  # draws at λ
    twice: Losses  # at 2λ
    tempered: np.ndarray  # the loss that λ multiplies, of `once`


class BoundCurve:
    """Any λ gives a valid bound, so the curve may be rough: it only steers the choice."""

    def __init__(
        self, problem: FamilyProblem, ladder: Ladder, prior: Losses, losses: Callable[[Draws], Losses]
    ) -> None:
        self._problem = problem
        self._ladder = ladder
        self._prior = prior
        self._losses = losses
        self._bayes = problem.bayes_temperature
        self._knots: dict[float, _Knot] = {}
        self._hottest = min(0.01 / prior.loss.mean(), self._bayes / 64)

    def pool(self) -> Pool:
        sampling = self._ladder.sampling
        return self._ladder.pooled(max(1, sampling.chains * sampling.helper_draws // _POOLED_DRAWS))

    def climb(self) -> float:
        """Add rungs until the posterior is cold enough for no later minimum to hide. Returns that λ."""
        while True:
            reach = self._reach()
            loss = point_estimates(self.pool().mbar, reach).mean_loss
            cold = min(2 * math.sqrt(self._problem.rows) / loss, _COLDEST * self._bayes)
            if reach >= cold or self._ladder.full:
                return min(reach, max(cold, *self._ladder.rungs))
            self._ladder.add(reach)

    def choice(self, name: str, rules: Rules, terms: Terms) -> float:
        """The highest λ up to Bayes's whose bound is within `FLAT` of the least. The paper's rule takes the least."""
        rule = rules[name]
        slack, ceiling = (0.0, _COLDEST * self._bayes) if name == "renyi" else (FLAT, 1.001 * self._bayes)
        while True:
            reach = self._reach()
            top = reach / 2 if rule.needs_d2 else reach
            top = ceiling if NEAR * top >= ceiling else top
            curve = self.evaluate({name: rule}, terms, top)
            values = np.nan_to_num(curve.bounds[name], nan=np.inf, posinf=np.inf)
            if np.isinf(values).all():  # there is no such bound at any λ
                return self._bayes
            best = int(np.flatnonzero(values <= (1 + slack) * values.min())[-1])
            if best < len(values) - 1 or top >= ceiling or reach >= _COLDEST * self._bayes or self._ladder.full:
                return min(float(f"{curve.inverse_temperature[best]:.4g}"), ceiling / 1.001)
            self._ladder.add(reach)

    def evaluate(self, rules: Rules, terms: Terms, top: float) -> Curve:
        """On a grid of λ up to `top`."""
        pool = self.pool()
        lowest = min(self._hottest, top / 4)
        octaves = np.arange(*np.ceil(_STEPS_PER_OCTAVE * np.log2(np.array([lowest, top]) / self._bayes)))
        grid = self._bayes * 2 ** (octaves / _STEPS_PER_OCTAVE)
        points = [point_estimates(pool.mbar, temperature) for temperature in grid]
        knots = self._at_knots(pool, grid)
        # The ladder gives the mean of the tempered loss, and the knots what the certified one differs from it by.
        excess = [np.mean(knot.once.loss - knot.tempered) for knot in knots.values()]
        losses = np.array([point.mean_loss for point in points]) + np.interp(np.log(grid), np.log(list(knots)), excess)
        bounds: dict[str, list[float]] = {}
        for name, rule in rules.items():
            samples = [Sample(self._prior, knot.once, knot.twice, terms) for knot in knots.values()]
            means = _between(list(knots), [means_of(rule.statistics(sample)) for sample in samples], grid)
            bounds[name] = []
            for point, loss, at_point in zip(points, losses.tolist(), means, strict=True):
                charges = Charges(math.exp(min(point.log_d2, 300)), point.kl, self._problem.alpha)
                bounds[name].append(loss + float(rule.margin(at_point, charges, terms).total))
        return Curve(grid.tolist(), losses.tolist(), bounds)

    def _reach(self) -> float:
        return self._ladder.reach(_COLDEST * self._bayes)

    def _at_knots(self, pool: Pool, grid: np.ndarray) -> dict[float, _Knot]:
        """Statistics are costly, so they are computed at a few λ, with the same random numbers at each."""
        count = int(np.clip(_KNOT_VALUES // self._prior.evidence.cost_of(self._prior.predictors), *_KNOT_DRAWS))

        def draws_at(temperature: float) -> Draws:
            return pool.resample(temperature, (1, count), self._problem.rng(1))

        wanted = grid[:: _STEPS_PER_OCTAVE * _OCTAVES_BETWEEN_KNOTS].tolist()
        for temperature in [*wanted, float(grid[-1])]:
            if temperature not in self._knots:
                once, twice = draws_at(temperature), draws_at(2 * temperature)
                self._knots[temperature] = _Knot(self._losses(once), self._losses(twice), once.loss)
        return dict(sorted(self._knots.items()))


def _between(knots: list[float], means: list[Any], grid: np.ndarray) -> list[Any]:
    """A rule's means at each λ of the grid, from those at the knots: on log scales where they are positive."""

    def interpolated(values: np.ndarray) -> np.ndarray:
        if not np.isfinite(values).all():
            return np.full(len(grid), math.inf)
        if np.all(values > 0):
            return np.exp(np.interp(np.log(grid), np.log(knots), np.log(values)))
        return np.interp(np.log(grid), np.log(knots), values)

    fields = [np.apply_along_axis(interpolated, 0, np.array(field)) for field in zip(*means, strict=True)]
    return [type(means[0])(*at_point) for at_point in zip(*fields, strict=True)]
