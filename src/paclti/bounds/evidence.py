"""What the constants rest on: a known generator, stated limits, or a fitted autoregression."""

import math
from dataclasses import dataclass

import numpy as np

from paclti.bounds.autoregression import fit_autoregression
from paclti.bounds.constants import Constants, limit_constants, process_constants
from paclti.bounds.formulas import Terms
from paclti.data.record import Record
from paclti.options.limits import Limits
from paclti.settings import Settings
from paclti.systems.generator import process_of
from paclti.systems.lti import Response, StateSpace
from paclti.systems.predictor import mean_square, predictor_response
from paclti.systems.process import Process
from paclti.threads import in_threads

_BATCH_VALUES = 2**19
_WORK_BUDGET = 6e6


@dataclass(frozen=True)
class Evidence:
    source: Process | Limits
    weights: np.ndarray
    terms: Terms
    description: dict[str, float]

    @property
    def affordable_draws(self) -> int:
        """For how many draws constants are computed. A slow process makes each one dear."""
        return int(np.clip(_WORK_BUDGET / self._values_per_draw, 200, 2000))

    @property
    def _values_per_draw(self) -> int:
        if isinstance(self.source, Limits):
            return 500 * len(self.weights) ** 2
        lags, _, noises = self.source.response.head.shape
        return (lags + 500) * noises * len(self.weights)

    def of_response(self, predicted: Response) -> Constants:
        if isinstance(self.source, Limits):
            return limit_constants(predicted, self.weights, self.source)
        return process_constants(predicted, self.weights, self.source)

    def mean_square(self, head: np.ndarray) -> float:
        """At least the stationary mean of ‖W · (the response `head` to z)‖²."""
        if isinstance(self.source, Limits):
            return float(self.source.l1**2 * np.sum((self.weights @ head) ** 2))
        return mean_square(self.weights @ head, self.source.response.head)

    def constants(self, predictors: StateSpace, delays: np.ndarray) -> Constants:
        """For a flat batch of predictors in the user's units."""
        # A batch costs as much as its slowest member, so like goes with like.
        memory = np.linalg.norm(np.linalg.matrix_power(predictors.A, 64), axis=(1, 2))
        order = np.argsort(memory, kind="stable")
        size = int(np.clip(_BATCH_VALUES // self._values_per_draw, 1, 64))
        result = np.empty((len(Constants._fields), len(order)))

        def fill(batch: np.ndarray) -> None:
            result[:, batch] = self.of_response(predictor_response(predictors.take(batch), delays))

        in_threads(fill, np.array_split(order, math.ceil(len(order) / size)))
        return Constants(*result)


def gather_evidence(record: Record, settings: Settings, weights: np.ndarray, alpha: float) -> Evidence:
    outputs = slice(record.n_inputs, None)
    source: Process | Limits
    description: dict[str, float] = {}
    if settings.limits:
        source, scale = settings.limits, 1.0
        variance = record.n_outputs * (np.linalg.norm(weights, 2) * source.l1) ** 2
    else:
        if settings.generator:
            source, noise = process_of(settings.generator), settings.generator.noise_cov
            covariance = source.covariance
        else:
            fitted = fit_autoregression(record)
            source, noise, covariance = fitted.process, fitted.output_noise, record.dataset.moments[1]
            description = {"var_lags": fitted.lags, "var_pole": fitted.radius}
        scale = float(np.trace(weights @ noise @ weights.T)) / record.n_outputs or 1.0
        variance = np.trace(weights @ covariance[outputs, outputs] @ weights.T)
    terms = Terms(
        lengths=tuple(span.rows for span in record.split.scored),
        alpha=alpha,
        gaussian=settings.generator.gaussian if settings.generator else settings.gaussian,
        variance=float(variance),
        fourth_moment=source.fourth_moment,
        scale=scale,
    )
    return Evidence(source, weights, terms, description | {"gamma": source.gamma})
