"""What is known of the process behind a record. Only the bounds that assume a linear process need any of it."""

import copy
import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from paclti.common.assumptions import Assumption, Finding, departure
from paclti.common.settings import Settings
from paclti.core.predictors import Predictors
from paclti.core.residuals import Residuals
from paclti.data.record import Record


class Constants(NamedTuple):
    """One value a predictor. H_k is the response from the noise ξ to the weighted error."""

    true_loss: np.ndarray  # L = Σ‖H_k‖_F²
    s2: np.ndarray  # Σ‖R_k‖_F², over the error's autocovariances
    v: np.ndarray  # the variance of a row's squared error, in the long run
    b: np.ndarray  # Σ k‖H_k‖_F²
    beta: np.ndarray  # b + sup‖T(ω)‖²
    g: np.ndarray  # Σ‖H_k‖, not yet divided by σ
    g1: np.ndarray  # Σ k‖H_k‖, likewise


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


class Evidence:
    """As it stands, it knows nothing, and `obstacle` says why. The kinds in `linear` give constants."""

    name = "estimated"
    is_theorem = False
    knows_process = False  # whether the constants are the true ones, and not only bounds or estimates

    def __init__(
        self, record: Record, settings: Settings, weights: np.ndarray, obstacle: Finding | None = None
    ) -> None:
        self.record = record
        self.settings = settings
        self.weights = weights
        self.obstacle = obstacle
        self.terms = self._terms(False, math.inf, math.inf, scale=1.0)
        self.facts = ProcessFacts(gamma=math.inf)

    def with_weights(self, weights: np.ndarray) -> Self:
        """The same evidence, for another loss."""
        other = copy.copy(self)
        other.weights = weights
        return other

    def constants_of(self, predictors: Predictors) -> Constants:
        """Each as (chain, draw)."""
        return Constants(*np.full((len(Constants._fields), *predictors.shape), math.inf))

    def cost_of(self, predictors: Predictors) -> int:
        """Roughly the values that one draw's constants take."""
        return 1

    def bias_of(self, predictors: Predictors) -> float:
        """The mean over the draws of ‖W · (the error's mean)‖², which the constants leave out."""
        return 0.0

    def distance(self, first: Predictors, second: Predictors) -> float:
        """At least the long-run RMS of the weighted difference between two predictors' predictions."""
        return math.inf

    def check(
        self, residuals: Residuals, innovations: np.ndarray, average: Predictors, parameters: int
    ) -> list[Finding]:
        """What in the data contradicts this evidence. The predictor has `parameters` for each output."""
        return [self.obstacle] if self.obstacle else []

    def identifiability(self) -> Identifiability | None:
        return None

    def _terms(self, gaussian: bool, variance: float, fourth_moment: float, scale: float) -> Terms:
        lengths = tuple(span.rows for span in self.record.split.scored)
        return Terms(lengths, gaussian, float(variance), fourth_moment, scale)


def without_matrices(why: str) -> Finding:
    """The obstacle for predictors that are not linear."""
    seen = "renyi, weighted, kl, the plant and export need one, and the verdict is by the model-free bound"
    return departure(
        "not_linear", Assumption.RIGHT_CONSTANTS, f"the model is no stable linear predictor ({why})", seen, ""
    )
