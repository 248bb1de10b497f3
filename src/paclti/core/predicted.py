"""What predictors say of some rows: for each draw and row a mean and, if they have one, a distribution."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np
from scipy.special import log_ndtr, ndtri

_QUANTILE_DRAWS = 64  # for one predictor's own quantiles, where it has no formula for them
_BAND_DRAWS = 512  # for a band, whose 90% limits are then known to about 6% of its half-width


def gaussian_width(level: float) -> float:
    return NormalDist().inv_cdf(0.5 + level / 2)


class Band(NamedTuple):
    """A median, and how far a band reaches on either side, as the sd of a Gaussian that would reach as far."""

    centre: np.ndarray
    below: np.ndarray
    above: np.ndarray

    @classmethod
    def between(cls, quantiles: np.ndarray, level: float, is_whole: np.ndarray | bool) -> "Band":
        """From those at `levels_of(level)`. A whole number stands for all within a half of it."""
        low, centre, high = quantiles
        margin = np.where(is_whole, 0.5, 1e-150)
        return cls(
            centre, (centre - low + margin) / gaussian_width(level), (high - centre + margin) / gaussian_width(level)
        )

    @classmethod
    def of_draws(cls, draws: np.ndarray, level: float, is_whole: np.ndarray | bool) -> "Band":
        return cls.between(np.quantile(draws, levels_of(level), axis=0, method="inverted_cdf"), level, is_whole)

    def sizes(self, outcomes: np.ndarray) -> np.ndarray:
        """How far out each outcome lies."""
        errors = outcomes - self.centre
        with np.errstate(over="ignore", invalid="ignore"):
            return np.abs(errors) / np.where(errors > 0, self.above, self.below)


def levels_of(level: float) -> np.ndarray:
    return np.array([0.5 - level / 2, 0.5, 0.5 + level / 2])


class Support(NamedTuple):
    """The values that a distribution can give: one entry for each output, or one for all."""

    least: np.ndarray | float = -math.inf
    most: np.ndarray | float = math.inf
    is_whole: np.ndarray | bool = False


class Predicted:
    """On its own it has means alone. A kind with a distribution gives `log_densities` and `drawn`."""

    has_distribution = False
    support = Support()

    def __init__(self, mean: np.ndarray, outcomes: np.ndarray) -> None:
        self.mean = mean  # (draw, row, output)
        self.outcomes = outcomes  # (row, output), NaN where missing
        self.doubt: np.ndarray | None = None  # (row, output): at most the sd by which guesses moved the mean

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Sequence[Self]:
        """Consecutive ones in as few pieces as this kind can make of them."""
        return pieces

    def log_densities(self) -> np.ndarray:
        """(draw, row), of the outcomes. It is NaN for a row that the model leaves out, in whole or in part."""
        raise NotImplementedError

    def drawn(self, seed: int, is_common: bool = False) -> np.ndarray:
        """(draw, row, output): a value from each distribution. Rows may have their random numbers in common."""
        raise NotImplementedError

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """(level, draw, row, output), of each draw's own distribution."""
        values = [self.drawn(seed) for seed in range(_QUANTILE_DRAWS)]
        return np.quantile(values, levels, axis=0, method="inverted_cdf")

    def covered(self, level: float) -> np.ndarray:
        """(row, output): whether the outcome lies in the mixture's central band, by its rank among drawn values.

        Ties are broken at random, so that a right model covers just that share, also of counts.
        """
        values = np.concatenate([self.drawn(seed) for seed in range(-(-_QUANTILE_DRAWS // len(self.mean)))])
        ties = np.random.default_rng(0).random(self.outcomes.shape) * (1 + np.sum(values == self.outcomes, axis=0))
        return np.abs((np.sum(values < self.outcomes, axis=0) + ties) / (len(values) + 1) - 0.5) < level / 2

    def bands(self, level: float) -> Band:
        """(row, horizon, output), of the mixture over the draws, for each horizon that its predictors track."""
        if len(self.mean) == 1:
            found = Band.between(self.quantiles(levels_of(level))[:, 0], level, self.support.is_whole)
        else:
            values = [self.drawn(seed, is_common=True) for seed in range(-(-_BAND_DRAWS // len(self.mean)))]
            found = Band.of_draws(np.concatenate(values), level, self.support.is_whole)
        return Band(*(each[:, None] for each in found))


class Gaussian(Predicted):
    """Means with Gaussian noise of one covariance. For an output that `is_whole`, it is rounded."""

    has_distribution = True

    def __init__(
        self, mean: np.ndarray, outcomes: np.ndarray, covariance: np.ndarray, is_whole: np.ndarray | bool = False
    ) -> None:
        super().__init__(mean, outcomes)
        self._covariance = covariance
        self._sizes = np.sqrt(np.diag(covariance))
        self.support = Support(is_whole=is_whole)

    def log_densities(self) -> np.ndarray:
        errors = self.outcomes - self.mean
        if not np.any(self.support.is_whole):
            return gaussian_log_density(errors, self._covariance)
        masses = gaussian_log_masses(errors, self._sizes)  # the outputs are then taken one by one
        densities = -((errors / self._sizes) ** 2) / 2 - np.log(self._sizes * math.sqrt(2 * math.pi))
        return np.where(self.support.is_whole, masses, densities).sum(axis=-1)

    def drawn(self, seed: int, is_common: bool = False) -> np.ndarray:
        shape = len(self.mean), 1 if is_common else self.mean.shape[1]
        noise = np.random.default_rng(seed).multivariate_normal(
            0 * self._sizes, self._covariance, shape, check_valid="ignore"
        )
        return self._rounded(self.mean + noise)

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        return self._rounded(self.mean + ndtri(levels)[:, None, None, None] * self._sizes)

    def _rounded(self, values: np.ndarray) -> np.ndarray:
        return np.where(self.support.is_whole, values.round(), values)


def gaussian_log_density(errors: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Over the last axis."""
    whitening = np.linalg.inv(np.linalg.cholesky(covariance))
    white = errors @ whitening.T
    return np.linalg.slogdet(whitening / math.sqrt(2 * math.pi))[1] - np.einsum("...e,...e->...", white, white) / 2


def gaussian_log_masses(errors: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Of the values within a half of each outcome, for errors with these standard deviations."""
    nearer, further = (log_ndtr((half - np.abs(errors)) / sizes) for half in (0.5, -0.5))
    return nearer + np.log1p(-np.exp(np.minimum(further - nearer, -1e-16)))
