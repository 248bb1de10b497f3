"""The bound of Eringis, Leth, Tan, Wisniewski and Petreczky (ICML 2024)."""

import math
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import numpy as np

from paclti.bounds.rule import BoundRule, Charges, Margin, Sample
from paclti.core.evidence import Terms


class RenyiStatistics(NamedTuple):
    """Over the prior."""

    G1_squared: np.ndarray
    G2_squared: np.ndarray


@dataclass(frozen=True)
class RenyiConstants:
    K: float
    G1: float
    G2: float
    delta: float
    least_renyi: float = math.inf  # the bound at its own best temperature, and so for another posterior


@dataclass(frozen=True)
class Renyi(BoundRule[RenyiStatistics]):
    """Theorem. With probability above 1 − 2δ, for all ρ at once, E_ρ L ≤ E_ρ L̂ + r_N, where

        r_N = K / √(δN) · D̄₂ · (G₁ + 4 G₂/√N)
        K = σ² (E‖ξ‖⁴)^½        G₁² = E_π g⁴        G₂² = (n/2)² E_π [g (g + g₁)]²

    δ is `charges.alpha` / 2 and D̄₂ is `charges.d2`. N, n, σ² and E‖ξ‖⁴ are `rows`, `segments`, `scale` and
    `fourth_moment` of the terms. g and g₁ are the constants `g` and `g1`, over σ. The formulas for K, G₁
    and G₂ are derived in docs/mathematics.md, and are not claimed to equal the paper's.
    """

    statistics_type = RenyiStatistics
    needs_d2 = True
    for_one_draw = "weighted"

    def statistics(self, sample: Sample, xp: ModuleType = np) -> RenyiStatistics:
        prior = sample.prior.constants
        terms = sample.terms
        g = prior.g / math.sqrt(terms.scale)
        g1 = prior.g1 / math.sqrt(terms.scale)
        return RenyiStatistics(g**4, (terms.segments / 2 * g * (g + g1)) ** 2)

    def margin(self, means: RenyiStatistics, charges: Charges, terms: Terms, xp: ModuleType = np) -> Margin:
        found = renyi_constants(means, charges.alpha, terms)
        factor = found.K / math.sqrt(found.delta * terms.rows)
        noise = factor * found.G1
        start_up = factor * 4 * found.G2 / math.sqrt(terms.rows)
        return Margin(noise, start_up, divergence=(charges.d2 - 1) * (noise + start_up))


def renyi_constants(means: RenyiStatistics, alpha: float, terms: Terms) -> RenyiConstants:
    return RenyiConstants(
        K=terms.scale * math.sqrt(terms.fourth_moment * terms.inflation),
        G1=math.sqrt(means.G1_squared),
        G2=math.sqrt(means.G2_squared),
        delta=alpha / 2,
    )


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
