"""What only linear predictors have. All that assesses or serves a fit reaches it through this interface alone."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from paclti.core.deployment import Deployment, Widening
from paclti.core.losses import Losses
from paclti.core.mixture import Mixture
from paclti.core.predictors import Predictors
from paclti.core.problem import Problem
from paclti.core.residuals import Residuals

if TYPE_CHECKING:  # a nightly job needs no traces
    import xarray as xr


class Carrying(NamedTuple):
    """How errors carry forward, as in `Deployment`."""

    widening: Widening
    start_up: np.ndarray


class Matrices(ABC):
    """Every method takes predictors whose `linear` is not None."""

    @abstractmethod
    def states(self, predictors: Predictors) -> int: ...

    @abstractmethod
    def pole_radii(self, predictors: Predictors) -> np.ndarray:
        """The largest of each draw."""

    @abstractmethod
    def errors_at(self, predictors: Predictors, level: np.ndarray) -> np.ndarray:
        """(draw, output): the error that is left if the signals stand at this `level` above their offsets."""

    @abstractmethod
    def variables(self, problem: Problem, draws: Losses, with_matrices: bool) -> xr.Dataset:
        """For the trace's group of these draws."""

    @abstractmethod
    def groups(
        self, problem: Problem, sources: Mapping[str, Losses], models: Mapping[str, Losses]
    ) -> dict[str, xr.Dataset]:
        """The trace's groups that hold matrices alone."""

    @abstractmethod
    def carrying(self, problem: Problem, average: Predictors, residuals: Residuals) -> Carrying: ...

    @abstractmethod
    def as_stored(self, predictors: Predictors) -> Predictors:
        """As systems that hold any differencing in their own states."""

    @abstractmethod
    def mixture(
        self, average: Predictors, draws: Predictors, deployment: Deployment, covariance: np.ndarray
    ) -> Mixture:
        """In closed form, with noise of this covariance, for predictors `as_stored`."""
