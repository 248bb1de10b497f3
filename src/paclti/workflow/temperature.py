"""The bounds as functions of λ, and the λ that minimises one of them."""

import math
from collections.abc import Callable

import numpy as np

from paclti.bounds import formulas
from paclti.bounds.constants import Constants
from paclti.bounds.formulas import Terms
from paclti.divergence.estimate import point_estimates
from paclti.posterior.gains import Draws
from paclti.posterior.ladder import Ladder, Pool

_STEPS_PER_OCTAVE = 3
_OCTAVES_BETWEEN_ANCHORS = 3
_ANCHOR_DRAWS = 32
_POOLED_DRAWS = 1000  # a rung
_COLDEST = 64  # times the Bayesian λ


class BoundCurve:
    """Any λ gives a valid bound, so the curve may be rough: it only steers the choice."""

    def __init__(
        self, ladder: Ladder, constants: Callable[[Draws], Constants], prior: Constants, terms: Terms, bayes: float
    ) -> None:
        self._ladder, self._constants, self._bayes = ladder, constants, bayes
        self.terms = terms
        self._G = formulas.renyi_constants(prior, terms)
        self._anchors: dict[float, Constants] = {}
        self._hottest = min(0.01 / ladder.rungs[0.0].draws.loss.mean(), bayes / 64)

    def pool(self) -> Pool:
        sampling = self._ladder.sampling
        return self._ladder.pooled(max(1, sampling.chains * sampling.helper_draws // _POOLED_DRAWS))

    def climb(self) -> float:
        """Add rungs until the posterior is cold enough for no later minimum to hide. Returns that λ."""
        while True:
            reach = self._reach()
            loss = point_estimates(self.pool().mbar, reach)[2]
            cold = min(2 * math.sqrt(self.terms.rows) / loss, _COLDEST * self._bayes)
            if reach >= cold or self._ladder.full:
                return min(reach, max(cold, *self._ladder.rungs))
            self._ladder.add(reach)

    def minimiser(self, bound: str) -> float:
        while True:
            reach = self._reach()
            curve = self.evaluate(reach if bound == "kl" else reach / 2)
            best = int(np.argmin(np.nan_to_num(curve[bound], nan=np.inf)))
            if best < len(curve[bound]) - 1 or reach >= _COLDEST * self._bayes or self._ladder.full:
                return float(f"{curve['inverse_temperature'][best]:.4g}")
            self._ladder.add(reach)

    def evaluate(self, top: float) -> dict[str, np.ndarray]:
        """The empirical loss, the divergences and each bound's value on a grid of λ up to `top`."""
        pool, terms = self.pool(), self.terms
        lowest = min(self._hottest, top / 4)
        octaves = np.arange(*np.ceil(_STEPS_PER_OCTAVE * np.log2(np.array([lowest, top]) / self._bayes)))
        grid = self._bayes * 2 ** (octaves / _STEPS_PER_OCTAVE)
        log_d2, kl, loss = np.array([point_estimates(pool.mbar, temperature) for temperature in grid]).T
        d2 = np.exp(np.minimum(log_d2, 300))

        anchors = self._anchored(pool, grid)

        def between(values: list[np.ndarray], at: np.ndarray) -> np.ndarray:
            return np.exp(np.interp(np.log(at), np.log(list(anchors)), np.log(values)))

        beta = between([each.beta.mean() for each in anchors.values()], grid)
        v = between([each.v.mean() for each in anchors.values()], 2 * grid)
        at_anchors = np.array([formulas.psi(each, terms.etas, terms).mean(axis=(0, 1)) for each in anchors.values()])
        psi = np.stack([between(list(column), grid) for column in at_anchors.T], axis=1)
        return {
            "inverse_temperature": grid,
            "empirical_loss": loss,
            "log_d2": log_d2,
            "kl_divergence": kl,
            "renyi": loss + formulas.renyi_margin(d2, *self._G, terms),
            "weighted": loss + formulas.weighted_margin(d2, beta, v, terms),
            "kl": loss + formulas.kl_margins(kl[:, None], psi, terms).min(axis=1),
        }

    def _reach(self) -> float:
        return self._ladder.reach(_COLDEST * self._bayes)

    def _anchored(self, pool: Pool, grid: np.ndarray) -> dict[float, Constants]:
        """Constants are dear, so they are computed at a few λ, with the same random numbers at each."""
        wanted = grid[:: _STEPS_PER_OCTAVE * _OCTAVES_BETWEEN_ANCHORS].tolist()
        for temperature in [*wanted, float(grid[-1])]:
            if temperature not in self._anchors:
                rng = np.random.default_rng([self._ladder.sampling.seed, 1])
                self._anchors[temperature] = self._constants(pool.resample(temperature, (1, _ANCHOR_DRAWS), rng))
        return dict(sorted(self._anchors.items()))
