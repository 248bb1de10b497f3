"""`known` evidence: the user gives the generator."""

import math

import numpy as np

from paclti.assumptions import Assumption, Finding, clear, departure
from paclti.core.evidence import Constants, Identifiability, ProcessFacts
from paclti.core.predictors import Predictors
from paclti.data.split.prepare import Stated
from paclti.data.split.record import Record
from paclti.data.statistics.residuals import Residuals
from paclti.errors import InputError
from paclti.evidence.constants import in_series
from paclti.evidence.evidence import ProcessEvidence
from paclti.settings import Settings
from paclti.systems.generator import Generator, process_of
from paclti.systems.structure import Structure


class Known(ProcessEvidence):
    name = "known"
    standing = "a theorem for the given generator, up to Monte Carlo error"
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
