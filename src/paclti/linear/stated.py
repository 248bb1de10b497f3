"""Evidence that the user states: the generator, which is `known`, or limits on the process, which are `assumed`."""

import math
from types import ModuleType
from typing import Self

import numpy as np

from paclti.common import values
from paclti.common.assumptions import Assumption, Finding, clear, departure
from paclti.common.errors import InputError
from paclti.common.settings import Settings
from paclti.core.evidence import Constants, Identifiability, ProcessFacts
from paclti.core.predictors import Predictors
from paclti.core.residuals import Residuals
from paclti.data.prepare import Stated
from paclti.data.record import Record
from paclti.data.structure import Structure
from paclti.linear.constants import in_series, limit_constants, within_limits
from paclti.linear.estimated import fit_autoregression
from paclti.linear.evidence import TYPICAL_LAGS, LinearEvidence, ProcessEvidence
from paclti.linear.generator import Generator, process_of
from paclti.linear.lti import Response


class Known(ProcessEvidence):
    name = "known"
    is_theorem = True
    knows_process = True

    def __init__(self, record: Record, settings: Settings, weights: np.ndarray) -> None:
        super().__init__(record, settings, weights)
        assert settings.generator
        self.generator = settings.generator
        process = process_of(self.generator)
        self.describe(process, self.generator.noise_cov, process.covariance, self.generator.gaussian)
        self.facts = ProcessFacts(gamma=process.gamma)

    @staticmethod
    def applies(settings: Settings) -> bool:
        return settings.generator is not None

    @staticmethod
    def keywords_for(generator: Generator) -> dict[str, object]:
        return {"generator": generator}

    @staticmethod
    def stated(settings: Settings, structure: Structure) -> Stated:
        source = settings.generator
        assert source
        if (source.n_inputs, source.n_outputs) != (structure.n_inputs, structure.n_outputs):
            raise InputError(
                f"The generator has {source.n_inputs} input(s) and {source.n_outputs} output(s), but the data "
                f"have {structure.n_inputs} and {structure.n_outputs}. Give the generator of these data."
            )
        return Stated(source.mean, np.diag(process_of(source).covariance))

    def check(
        self, residuals: Residuals, innovations: np.ndarray, average: Predictors, parameters: int
    ) -> list[Finding]:
        dataset = self.record.origin.dataset
        offsets = self.record.origin.offsets
        seen = []
        mean, covariance = dataset.moments
        critical = clear(2 * (2 * len(mean) + 1))  # each channel's mean and variance, and the error
        for channel, (name, shift) in enumerate(zip(dataset.names, mean - offsets, strict=True)):
            alone = in_series(np.eye(len(mean))[None, [channel]], self.process)
            if abs(shift) > critical * alone.g / math.sqrt(dataset.rows):
                seen.append(f"{name!r} has mean {mean[channel]:.3g}, not {offsets[channel]:.3g}")
            elif _differs(measured := covariance[channel, channel] + shift**2, alone, dataset.rows, critical):
                seen.append(f"{name!r} has variance {measured:.3g}, not {alone.true_loss:.3g}")
        measured = float(residuals.powers.mean())
        expected = Constants(*(each[0, 0] for each in self.constants_of(average)))
        expected = expected._replace(true_loss=expected.true_loss + self.bias_of(average))
        if _differs(measured, expected, residuals.rows, critical, slack=3 * parameters / residuals.rows):
            seen.append(f"the predictor's squared error is {measured:.3g}, not {expected.true_loss:.3g}")
        reason = "the data contradict the generator"
        remedy = "Correct the generator, or leave it out to estimate the constants from the data."
        return [departure("generator_mismatch", Assumption.RIGHT_CONSTANTS, reason, each, remedy) for each in seen]

    def identifiability(self) -> Identifiability | None:
        try:
            self.generator.true_predictor()
        except InputError:
            return None
        least = self.process.least_spectrum()
        return Identifiability(self.generator.noise_floor(self.weights), least) if least else None


def _differs(measured: float, expected: Constants, rows: int, critical: float, slack: float = 0.0) -> bool:
    """Compares cube roots, in which a mean of squares is nearly Gaussian."""
    if expected.true_loss < 1e-100:
        return measured > 0
    spread = math.sqrt(expected.v / rows) / expected.true_loss
    cube_root = (measured / expected.true_loss) ** (1 / 3)
    return bool(3 * abs(cube_root - 1) > critical * spread + slack)


class Assumed(LinearEvidence):
    name = "assumed"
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
