"""What a kind of evidence of a linear process must provide."""

import math
from abc import ABC, abstractmethod
from types import ModuleType
from typing import Self

import numpy as np

from paclti.common.settings import Settings
from paclti.common.threads import in_threads
from paclti.core.evidence import Constants, Evidence
from paclti.core.predictors import Predictors, squared
from paclti.data.prepare import Stated
from paclti.data.structure import Structure
from paclti.linear.constants import in_series, process_constants
from paclti.linear.filters import linear_form
from paclti.linear.generator import Generator
from paclti.linear.lti import Response, response_difference
from paclti.linear.predictor import delayed_response, mean_square, on_undifferenced
from paclti.linear.process import Process

TYPICAL_LAGS = 500  # of a predictor's response
_SMOOTH_LAGS = 256  # of the process, in constants that only steer a guide's training
_BATCH_VALUES = 2**19


class LinearEvidence(Evidence, ABC):
    """Filters are responses to the record as the predictor sees it, in the user's units and unweighted."""

    @staticmethod
    @abstractmethod
    def applies(settings: Settings) -> bool: ...

    @staticmethod
    def keywords_for(generator: Generator) -> dict[str, object]:
        """The settings that give this evidence for a generator's records."""
        return {}

    @staticmethod
    def stated(settings: Settings, structure: Structure) -> Stated | None:
        """The data's mean and variances, unless they are to be taken from the record."""
        return None

    @property
    @abstractmethod
    def values_per_draw(self) -> int:
        """Roughly what one draw's constants cost."""

    @abstractmethod
    def constants(self, errors: Response) -> Constants:
        """For one filter to the error y − ŷ, or for a batch."""

    @abstractmethod
    def smooth_constants(self, errors: np.ndarray, xp: ModuleType) -> Constants:
        """The same from a filter on `own_signals`, with a gradient. They only steer training, so they may be rough."""

    @abstractmethod
    def mean_square(self, head: np.ndarray) -> float:
        """At least the stationary mean of ‖W · (the filter's output)‖²."""

    def constants_of(self, predictors: Predictors) -> Constants:
        draws = linear_form(predictors)
        order = draws.by_cost()  # a batch costs as much as its slowest member, so like goes with like
        size = int(np.clip(_BATCH_VALUES // self.cost_of(draws), 1, 64))
        found = Constants(*(np.empty(len(order)) for _ in Constants._fields))

        def fill(batch: np.ndarray) -> None:
            some = draws.select(divmod(batch[None], draws.shape[1]))
            for whole, part in zip(found, self.constants(some.error_filter), strict=True):
                whole[batch] = part

        in_threads(fill, np.array_split(order, math.ceil(len(order) / size)))
        return Constants(*(values.reshape(draws.shape) for values in found))

    def cost_of(self, predictors: Predictors) -> int:
        return self.values_per_draw * max(1, linear_form(predictors).usual_lags // TYPICAL_LAGS)

    def bias_of(self, predictors: Predictors) -> float:
        return float(squared(linear_form(predictors).bias, self.weights).mean())

    def distance(self, first: Predictors, second: Predictors) -> float:
        one, other = linear_form(first), linear_form(second)
        spread = self.mean_square(response_difference(one.error_filter.head[0], other.error_filter.head[0]))
        return math.sqrt(spread + squared(one.bias - other.bias, self.weights).item())

    def own_signals(self, response: Response) -> Response:
        """A filter as it acts on the signals that this evidence describes."""
        undifferenced = on_undifferenced(response, self.record.n_inputs, self.settings.difference)
        return delayed_response(undifferenced, self.record.delays)


class ProcessEvidence(LinearEvidence, ABC):
    """Evidence that names one process."""

    process: Process

    def describe(self, process: Process, noise: np.ndarray, covariance: np.ndarray, gaussian: bool) -> None:
        """`noise` is the covariance of the outputs' noise, and `covariance` that of z."""
        W = self.weights
        inputs = self.record.n_inputs
        scale = float(np.trace(W @ noise @ W.T)) / self.record.n_outputs or 1.0
        self.process = process
        self._noise = noise
        self._covariance = covariance
        self.terms = self._terms(
            gaussian, np.trace(W @ covariance[inputs:, inputs:] @ W.T), process.fourth_moment, scale
        )

    def with_weights(self, weights: np.ndarray) -> Self:
        other = super().with_weights(weights)
        other.describe(self.process, self._noise, self._covariance, self.terms.gaussian)
        return other

    @property
    def values_per_draw(self) -> int:
        lags, _, noises = self.process.response.head.shape
        return (lags + TYPICAL_LAGS) * noises * len(self.weights)

    def constants(self, errors: Response) -> Constants:
        return process_constants(self.own_signals(errors), self.weights, self.process)

    def smooth_constants(self, errors: np.ndarray, xp: ModuleType) -> Constants:
        shortened = Response.exact(self.process.response.head[:_SMOOTH_LAGS])
        return in_series(self.weights @ errors, self.process._replace(response=shortened), xp=xp)

    def mean_square(self, head: np.ndarray) -> float:
        return mean_square(self.weights @ self.own_signals(Response.exact(head)).head, self.process.response.head)
