"""A record whose outputs are mostly missing. No process can be fitted to it, so only the model-free bound is left."""

import math
from types import ModuleType

import numpy as np

from paclti.assumptions import Assumption, Finding, departure
from paclti.data.split.record import Record
from paclti.data.statistics.residuals import Residuals
from paclti.evidence.constants import Constants
from paclti.evidence.estimated import Estimated
from paclti.evidence.evidence import TYPICAL_LAGS, Evidence, ProcessFacts
from paclti.settings import Settings
from paclti.systems.lti import Response


class Sparse(Evidence):
    name = Estimated.name
    standing = Estimated.standing
    is_theorem = False
    obstacle = "its constants need the output's own past, and most outputs are missing"

    def __init__(self, record: Record, settings: Settings, weights: np.ndarray) -> None:
        super().__init__(record, settings, weights)
        self.terms = self._terms(False, math.inf, math.inf, scale=1.0)
        self.facts = ProcessFacts(gamma=math.inf)

    @staticmethod
    def applies(settings: Settings) -> bool:
        """The data select it, and no setting does."""
        return False

    @property
    def values_per_draw(self) -> int:
        return TYPICAL_LAGS * len(self.weights)

    def constants(self, errors: Response) -> Constants:
        return Constants(*np.full((len(Constants._fields), *errors.tail.shape[:-2]), math.inf))

    def smooth_constants(self, errors: np.ndarray, xp: ModuleType) -> Constants:
        return self.constants(Response.exact(errors))

    def mean_square(self, head: np.ndarray) -> float:
        return math.inf

    def check(
        self, residuals: Residuals, innovations: np.ndarray, averaged_errors: np.ndarray, parameters: int
    ) -> list[Finding]:
        reason = "most outputs are missing, so the process cannot be estimated"
        seen = "renyi, weighted, kl and the single models have no bound, and the verdict is by the model-free one"
        return [departure("sparse_outputs", Assumption.RIGHT_CONSTANTS, reason, seen, "")]
