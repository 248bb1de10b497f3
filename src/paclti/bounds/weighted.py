"""The Rényi bound again, with its constants taken where the posterior lives."""

from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import numpy as np

from paclti.bounds.rule import BoundRule, Charges, Margin, Sample
from paclti.core.evidence import Terms


class WeightedStatistics(NamedTuple):
    beta: np.ndarray  # over ρ
    v: np.ndarray  # over the density proportional to ρ²/π


@dataclass(frozen=True)
class Weighted(BoundRule[WeightedStatistics]):
    """Theorem. With probability 1 − α, for all ρ at once, E_ρ L ≤ E_ρ L̂ + r_N, where

        r_N = n E_ρ[β] / N + (E_π[(ρ/π)² v] / (αN))^½

    E_π[(ρ/π)² v] is D̄₂² (`charges.d2` squared) times the mean of `v` below. N and n are `rows` and
    `segments` of the terms, and β and v are the constants `beta` and `v`.
    """

    statistics_type = WeightedStatistics
    needs_d2 = True
    for_one_draw = "weighted"

    def statistics(self, sample: Sample, xp: ModuleType = np) -> WeightedStatistics:
        squared = sample.squared
        return WeightedStatistics(sample.posterior.constants.beta, squared.reweighted(squared.constants.v))

    def margin(self, means: WeightedStatistics, charges: Charges, terms: Terms, xp: ModuleType = np) -> Margin:
        noise = xp.sqrt(terms.inflation * means.v / (charges.alpha * terms.rows))
        start_up = xp.divide(terms.segments * means.beta, terms.rows)
        return Margin(noise, start_up=start_up, divergence=(charges.d2 - 1) * noise)
