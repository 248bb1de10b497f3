"""A bound through the KL divergence, which pays ln(1/α) for its confidence."""

import math
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple, Self

import numpy as np

from paclti.bounds.rule import BoundRule, Charges, Margin, Sample
from paclti.evidence.constants import Constants
from paclti.evidence.evidence import Terms
from paclti.evidence.predictors import Predictors

_GRID_EXPONENTS = np.arange(-4, 28)


class KlStatistics(NamedTuple):
    psi: np.ndarray  # over ρ, and for each η


@dataclass(frozen=True)
class Kl(BoundRule[KlStatistics]):
    """Theorem. With probability 1 − α, for all ρ at once, E_ρ L ≤ E_ρ L̂ + r_N, where

        r_N = min over j of [E_ρ ψ(θ, η_j) + KL + ln(1 / (p_j α))] / η_j

    η_j is `etas[j]` and p_j is `shares[j]`; the shares sum to 1. ψ is `psi`, any upper bound on
    ln E exp(η (L − L̂)). The proof is the Donsker–Varadhan inequality, then Markov's, at each η.
    """

    etas: tuple[float, ...]
    shares: tuple[float, ...]

    statistics_type = KlStatistics
    needs_d2 = False
    for_one_draw = "kl"

    @classmethod
    def on_grid(cls, terms: Terms) -> Self:
        etas = 2.0**_GRID_EXPONENTS * math.sqrt(terms.rows) / terms.variance
        return cls(tuple(etas.tolist()), (1 / len(etas),) * len(etas))

    @classmethod
    def planned(cls, prior: Predictors, terms: Terms, alpha: float) -> Self:
        return cls.on_grid(terms)

    def statistics(self, sample: Sample, xp: ModuleType = np) -> KlStatistics:
        constants = sample.posterior.constants
        # One η at a time, because all draws, η and block lengths at once would take much memory.
        return KlStatistics(xp.stack([psi(constants, eta, sample.terms, xp) for eta in self.etas], axis=-1))

    def margin(self, means: KlStatistics, charges: Charges, terms: Terms, xp: ModuleType = np) -> Margin:
        etas, surprise = xp.array(self.etas), -xp.log(xp.array(self.shares) * charges.alpha)
        best = xp.argmin((means.psi + charges.kl + surprise) / etas)
        eta = etas[best]
        return Margin(noise=means.psi[best] / eta, divergence=charges.kl / eta, confidence=surprise[best] / eta)


def bennett(u: np.ndarray, xp: ModuleType = np) -> np.ndarray:
    """κ(u) = (eᵘ − 1 − u)/u² from above, safe at both ends; callers never use it beyond u = 200."""
    safe = xp.clip(u, 1e-3, 200.0)
    exact = xp.where(u > 200, 1e100, (xp.expm1(safe) - safe) / safe**2)
    return xp.where(u < 1e-3, 0.5 + u / 5, exact)


def psi(constants: Constants, eta: float, terms: Terms, xp: ModuleType = np) -> np.ndarray:
    """At least ln E exp(η (L − L̂)), for each predictor."""
    rows, inflated = terms.rows, constants.inflated(terms.inflation)
    if terms.gaussian:
        return eta * terms.segments * inflated.b / rows + eta**2 * inflated.s2 / rows
    longest = max(terms.lengths)
    widths = np.unique(np.ceil(longest / np.unique(np.geomspace(1, longest, 40).round())))
    blocks = np.ceil(np.array(terms.lengths)[:, None] / widths).sum(axis=0)
    loss, v, beta = (value[..., None] for value in (inflated.true_loss, inflated.v, inflated.beta))
    spread = xp.minimum(bennett(eta * widths * loss / rows, xp) * v, (v + widths * loss**2) / 2)
    return xp.min(eta * blocks * beta / rows + eta**2 / rows * spread, axis=-1)
