"""What a kind of evidence must provide. Nothing else asks which kind it is."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from types import ModuleType
from typing import ClassVar, Self

import numpy as np

from paclti import registry
from paclti.assumptions import Finding
from paclti.data.split.prepare import Stated
from paclti.data.split.record import Record
from paclti.data.statistics.residuals import Residuals, Scores
from paclti.evidence.constants import Constants, in_series, process_constants
from paclti.settings import Settings
from paclti.systems.differences import on_undifferenced
from paclti.systems.generator import Generator
from paclti.systems.lti import Response
from paclti.systems.predictor import delayed_response, mean_square
from paclti.systems.process import Process
from paclti.systems.structure import Structure

TYPICAL_LAGS = 500  # of a predictor's response
_SMOOTH_LAGS = 256


@dataclass(frozen=True)
class Terms:
    """All that the bounds use and that does not depend on the posterior or the confidence."""

    lengths: tuple[int, ...]  # scored rows in each segment that has any
    gaussian: bool
    variance: float  # V, the weighted outputs' total variance
    fourth_moment: float  # E‖ξ‖⁴
    scale: float  # σ²; it cancels in r_N
    inflation: float = 1.0  # the factor on v and s²

    @property
    def rows(self) -> int:
        return sum(self.lengths)

    @property
    def segments(self) -> int:
        return len(self.lengths)


@dataclass(frozen=True, kw_only=True)
class ProcessFacts:
    var_lags: int | None = None
    var_pole: float | None = None
    gamma: float


@dataclass(frozen=True)
class Identifiability:
    """Lower bounds on the noise floor, and on S_min, the least eigenvalue of the spectrum of z."""

    floor: float
    least_spectrum: float


class Evidence(ABC):
    """Filters are responses to the record as the predictor sees it, in the user's units and unweighted."""

    name: ClassVar[str]
    standing: ClassVar[str]  # for the verdict
    is_theorem: ClassVar[bool]
    knows_process: ClassVar[bool] = False  # whether the constants are the true ones, and not only bounds or estimates

    obstacle: ClassVar[str | None] = None  # why it has no constants

    terms: Terms
    facts: ProcessFacts

    def __init__(self, record: Record, settings: Settings, weights: np.ndarray) -> None:
        self.record = record
        self.settings = settings
        self.weights = weights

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

    def with_weights(self, weights: np.ndarray) -> Self:
        """The same evidence, for another loss."""
        other = copy.copy(self)
        other.weights = weights
        return other

    def own_signals(self, response: Response) -> Response:
        """A filter as it acts on the signals that this evidence describes."""
        undifferenced = on_undifferenced(response, self.record.n_inputs, self.settings.difference)
        return delayed_response(undifferenced, self.record.delays)

    def inflation(self, averaged_errors: np.ndarray, scores: Scores) -> float:
        """By how much the squared error varies more than the constants say."""
        return 1.0

    def check(
        self, residuals: Residuals, innovations: np.ndarray, averaged_errors: np.ndarray, parameters: int
    ) -> list[Finding]:
        """What in the data contradicts this evidence. The predictor has `parameters` for each output."""
        return []

    def identifiability(self) -> Identifiability | None:
        return None

    def _terms(self, gaussian: bool, variance: float, fourth_moment: float, scale: float) -> Terms:
        lengths = tuple(span.rows for span in self.record.split.scored)
        return Terms(lengths, gaussian, float(variance), fourth_moment, scale)


class ProcessEvidence(Evidence, ABC):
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


def evidence_named(name: str) -> type[Evidence]:
    return registry.load(registry.EVIDENCE[name])


def evidence_for(settings: Settings) -> type[Evidence]:
    return next(kind for kind in map(evidence_named, registry.EVIDENCE) if kind.applies(settings))
