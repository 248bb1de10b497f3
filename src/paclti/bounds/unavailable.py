"""What stands in for a bound whose constants the evidence cannot give."""

import math
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import numpy as np

from paclti.bounds.rule import BoundRule, Charges, Margin, Sample
from paclti.evidence.evidence import Terms


class NoStatistics(NamedTuple):
    nothing: np.ndarray


@dataclass(frozen=True)
class Unavailable(BoundRule[NoStatistics]):
    reason: str

    statistics_type = NoStatistics
    needs_d2 = False
    for_one_draw = "kl"

    def statistics(self, sample: Sample, xp: ModuleType = np) -> NoStatistics:
        return NoStatistics(np.zeros((1, 1)))

    def margin(self, means: NoStatistics, charges: Charges, terms: Terms, xp: ModuleType = np) -> Margin:
        return Margin(math.inf)
