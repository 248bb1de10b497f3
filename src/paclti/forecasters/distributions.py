"""One row's prediction as a forecaster gives it: values, or a distribution of SciPy's or NumPyro's."""

import sys
from typing import Any

import numpy as np

_DRAWS = 256  # for the quantiles of a distribution that has no formula for them


def is_distribution(prediction: object) -> bool:
    return any(hasattr(prediction, name) for name in ("log_prob", "logpdf", "logpmf"))


class RowDistribution:
    """The libraries name the same things differently. Each method gives a value for each output, or one for all."""

    def __init__(self, given: Any) -> None:
        self._given = given
        self._is_numpyro = hasattr(given, "log_prob")

    @property
    def is_whole(self) -> bool:
        if self._is_numpyro:
            return bool(self._given.support.is_discrete)
        # SciPy's frozen distributions have both methods, and its newer ones say by their class which one applies.
        law = getattr(self._given, "dist", self._given)
        return not hasattr(law, "logpdf") or any("Discrete" in kind.__name__ for kind in type(law).__mro__)

    @property
    def mean(self) -> np.ndarray:
        """Or the median, where there is no mean."""
        mean = self._given.mean
        found = np.asarray(mean() if callable(mean) else mean, float)
        return found if np.isfinite(found).all() else self.quantiles(np.array([0.5]))[0]

    def log_density(self, outcomes: np.ndarray) -> float:
        name = "log_prob" if self._is_numpyro else "logpmf" if self.is_whole else "logpdf"
        return float(np.sum(getattr(self._given, name)(outcomes)))

    def drawn(self, rng: np.random.Generator, shape: tuple[int, ...] = ()) -> np.ndarray:
        given = self._given
        if self._is_numpyro:
            return np.asarray(given.sample(sys.modules["jax"].random.key(rng.integers(2**31)), shape), float)
        if hasattr(given, "rvs") and shape:
            return np.array([given.rvs(random_state=rng) for _ in range(shape[0])], float)
        return np.asarray(given.rvs(random_state=rng) if hasattr(given, "rvs") else given.sample(shape, rng=rng), float)

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """(level, output)."""
        inverse = getattr(self._given, "ppf", None) or getattr(self._given, "icdf", None)
        try:
            if inverse:
                return np.asarray(inverse(levels[:, None]), float)
        except (NotImplementedError, ImportError):
            pass
        values = self.drawn(np.random.default_rng(0), (_DRAWS,)).reshape(_DRAWS, -1)
        return np.quantile(values, levels, axis=0, method="inverted_cdf")
