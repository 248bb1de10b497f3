"""`assumed` evidence: the user states limits on the process."""

import math
from types import ModuleType
from typing import Self

import numpy as np

from paclti import values
from paclti.assumptions import Assumption, Finding, clear, departure
from paclti.core.evidence import Constants, ProcessFacts
from paclti.core.predictors import Predictors
from paclti.data.split.prepare import Stated
from paclti.data.split.record import Record
from paclti.data.statistics.residuals import Residuals
from paclti.evidence.autoregression import fit_autoregression
from paclti.evidence.constants import limit_constants, within_limits
from paclti.evidence.evidence import TYPICAL_LAGS, LinearEvidence
from paclti.settings import Settings
from paclti.systems.generator import Generator
from paclti.systems.lti import Response
from paclti.systems.structure import Structure


class Assumed(LinearEvidence):
    name = "assumed"
    standing = "a theorem if the stated limits hold, up to Monte Carlo error"
    is_theorem = True

    def __init__(self, record: Record, settings: Settings, weights: np.ndarray) -> None:
        super().__init__(record, settings, weights)
        assert settings.limits
        self.limits = settings.limits
        variance = record.n_outputs * float(np.linalg.norm(weights, 2) * self.limits.l1) ** 2
        self.terms = self._terms(settings.gaussian, variance, self.limits.fourth_moment, scale=1.0)
        self.facts = ProcessFacts(gamma=self.limits.gamma)

    def with_weights(self, weights: np.ndarray) -> Self:
        return type(self)(self.record, self.settings, weights)

    @staticmethod
    def applies(settings: Settings) -> bool:
        return settings.limits is not None

    @staticmethod
    def keywords_for(generator: Generator) -> dict[str, object]:
        return {"limits": generator.limits()}

    @staticmethod
    def stated(settings: Settings, structure: Structure) -> Stated:
        assert settings.limits
        input_mean = values.vector("input_mean", settings.limits.input_mean, structure.n_inputs)
        output_mean = values.vector("output_mean", settings.limits.output_mean, structure.n_outputs)
        return Stated(np.append(input_mean, output_mean), np.ones(structure.n_channels))

    @property
    def values_per_draw(self) -> int:
        return TYPICAL_LAGS * len(self.weights) ** 2

    def constants(self, errors: Response) -> Constants:
        return limit_constants(self.own_signals(errors), self.weights, self.limits)

    def smooth_constants(self, errors: np.ndarray, xp: ModuleType) -> Constants:
        return within_limits(errors, self.weights, self.limits, xp=xp)

    def mean_square(self, head: np.ndarray) -> float:
        response = self.weights @ self.own_signals(Response.exact(head)).head
        return float(self.limits.l1**2 * np.sum(response**2))

    def check(
        self, residuals: Residuals, innovations: np.ndarray, average: Predictors, parameters: int
    ) -> list[Finding]:
        """Only what must hold for every Φ and ξ within the limits is tested."""
        limits = self.limits
        head = fit_autoregression(self.record.as_recorded()).process.response.head
        seen = []
        margin = 1.1 + 10 / math.sqrt(self.record.dataset.rows)
        peak = np.linalg.norm(np.fft.rfft(head, 4 * len(head), axis=0), ord=2, axis=(1, 2)).max()
        if peak > margin * limits.l1:
            seen.append(f"l1 must be at least about {peak:.3g}, not {limits.l1:.3g}")
        lag_one = np.linalg.norm(np.einsum("kim,kjm->ij", head[1:], head[:-1]), 2)
        if lag_one > limits.l1 * limits.l1_moment + (margin - 1) * np.sum(head**2):
            seen.append(f"l1_moment must be at least about {lag_one / limits.l1:.3g}, not {limits.l1_moment:.3g}")
        fourth = ((innovations - innovations.mean(axis=0)) / innovations.std(axis=0)) ** 4
        errors = fourth.std(axis=0) / math.sqrt(len(fourth))
        kurtosis = float(np.max(fourth.mean(axis=0) - clear(len(errors)) * errors))
        if kurtosis > (allowed := min(limits.gamma + 1, limits.fourth_moment)):
            seen.append(
                f"the noise has kurtosis above {kurtosis:.3g}, where gamma and fourth_moment allow {allowed:.3g}"
            )
        reason = "the data exceed the stated limits"
        remedy = "Raise the limits or correct the means, or leave them out to estimate the constants from the data."
        return [departure("limits_exceeded", Assumption.RIGHT_CONSTANTS, reason, each, remedy) for each in seen]
