"""A certified model, ready for new rows."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from paclti.common.settings import SavedSettings
from paclti.core.deployment import Deployment
from paclti.core.matrices import Matrices
from paclti.core.mixture import ByPaths, Mixture, WithOwnNoise
from paclti.core.predictors import Predictors
from paclti.data.record import Preprocessing
from paclti.service.new_data import Matcher


@dataclass(frozen=True, eq=False)
class Service:
    draws: Predictors
    systems: Predictors | None  # the same as linear systems that are `as_stored`, if they are linear
    matrices: Matrices | None  # likewise
    error_covariance: np.ndarray
    deployment: Deployment
    horizons: tuple[int, ...]  # at these, a linear model's prediction is the mean of the draws' own
    _certified: dict[int, Predictors] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls,
        draws: Predictors,
        systems: Predictors | None,
        matrices: Matrices | None,
        covariance: ArrayLike,
        deployment: Deployment,
        settings: SavedSettings,
    ) -> "Service":
        return cls(draws, systems, matrices, np.array(covariance), deployment, tuple(settings.horizons or ()))

    @property
    def preprocessing(self) -> Preprocessing:
        return self.deployment.preprocessing

    @property
    def matcher(self) -> Matcher:
        return Matcher(self.preprocessing)

    @property
    def _means(self) -> Predictors:
        """The draws as linear systems where they are, unless they run on across gaps, which those cannot."""
        return self.systems if self.systems and not self.draws.takes_gaps else self.draws

    @property
    def average(self) -> Predictors:
        return self.certified(1)

    def certified(self, steps: int) -> Predictors:
        """The predictor whose error a bound for this horizon covers."""
        if steps not in self._certified:
            self._certified[steps] = self._means.ahead(max(steps, self._means.steps)).average
        return self._certified[steps]

    def ahead(self, steps: int) -> Predictors:
        """At a horizon that is not certified, the averaged predictor is fed its own outputs."""
        return self.certified(steps) if steps in (1, *self.horizons) else self.average.ahead(steps)

    @property
    def runs_freely(self) -> bool:
        return self.draws.path_rows > 0

    @cached_property
    def mixture(self) -> Mixture:
        own = ByPaths(self.draws, self.deployment, self.error_covariance)
        if not self.matrices or self.draws.takes_gaps:
            return own
        linear = self.matrices.mixture(self.average, self._means, self.deployment, self.error_covariance)
        return WithOwnNoise(linear, own) if self.draws.has_distribution and not self.draws.has_plain_noise else linear

    def mixture_ahead(self, steps: int) -> Mixture:
        if steps == 1:
            return self.mixture
        return self.mixture.ahead(steps, self.ahead(steps))

    def mixtures(self, horizons: Iterable[int]) -> dict[int, Mixture]:
        """For these horizons, and for one step."""
        return {steps: self.mixture_ahead(steps) for steps in sorted({1, *horizons})}
