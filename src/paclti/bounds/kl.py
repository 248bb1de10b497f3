"""A bound through the KL divergence, which pays ln(1/α) for its confidence."""

import functools
import math
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple, Self

import numpy as np

from paclti.bounds.rule import EXPECTED_KL, BoundRule, Charges, Margin, Sample
from paclti.core.evidence import Constants, Terms
from paclti.core.losses import Losses

_GRID_EXPONENTS = np.arange(-4, 28)
_FORESEEN_SHARE = 0.95  # r_N is flat around the best η, so the grid is needed only where the prior is far off
_FORESEEING_DRAWS = 64  # for the same reason, a rough mean will do
_BATCH = 400  # draws times η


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
    def planned(cls, prior: Losses, terms: Terms, alpha: float) -> Self:
        """A prior that has learned is close to ρ, so the best η can be foreseen from it and given most of α."""
        grid = cls.on_grid(terms)
        if not prior.evidence.record.split.prior and prior.loss.size > 1:
            return grid
        nats = EXPECTED_KL - math.log(_FORESEEN_SHARE * alpha)
        foreseen = best_eta(prior.some(_FORESEEING_DRAWS).constants, terms, nats).eta
        return cls((foreseen, *grid.etas), (_FORESEEN_SHARE, *((1 - _FORESEEN_SHARE) * each for each in grid.shares)))

    def statistics(self, sample: Sample, xp: ModuleType = np) -> KlStatistics:
        return KlStatistics(_psis(sample.posterior.constants, np.array(self.etas), sample.terms, xp))

    def margin(self, means: KlStatistics, charges: Charges, terms: Terms, xp: ModuleType = np) -> Margin:
        etas = xp.array(self.etas)
        surprise = -xp.log(xp.array(self.shares) * charges.alpha)
        best = xp.argmin((means.psi + charges.kl + surprise) / etas)
        eta = etas[best]
        return Margin(noise=means.psi[best] / eta, divergence=charges.kl / eta, confidence=surprise[best] / eta)


class Foreseen(NamedTuple):
    eta: float
    margin: float


def best_eta(constants: Constants, terms: Terms, nats: float) -> Foreseen:
    """For draws with these constants, and so many nats of KL and confidence."""
    tried = math.sqrt(terms.rows) / float(np.median(constants.true_loss)) * 2 ** np.arange(-6, 5, 0.25)
    margins = (_psis(constants, tried, terms).mean(axis=(0, 1)) + nats) / tried
    return Foreseen(float(tried[margins.argmin()]), float(margins.min()))


def _psis(constants: Constants, etas: np.ndarray, terms: Terms, xp: ModuleType = np) -> np.ndarray:
    """With η as the last axis. A few η at a time, because all draws, η and block lengths at once take much memory."""
    batches = np.array_split(etas, min(len(etas), math.ceil(len(etas) * constants.b.size / _BATCH)))
    against_etas = Constants(*(values[..., None] for values in constants))
    return xp.concatenate([psi(against_etas, batch, terms, xp) for batch in batches], axis=-1)


def bennett(u: np.ndarray, xp: ModuleType = np) -> np.ndarray:
    """κ(u) = (eᵘ − 1 − u)/u² from above, safe at both ends; callers never use it beyond u = 200."""
    safe = xp.clip(u, 1e-3, 200.0)
    exact = xp.where(u > 200, 1e100, (xp.expm1(safe) - safe) / safe**2)
    return xp.where(u < 1e-3, 0.5 + u / 5, exact)


def psi(constants: Constants, eta: float | np.ndarray, terms: Terms, xp: ModuleType = np) -> np.ndarray:
    """At least ln E exp(η (L − L̂)) given the past, for each predictor: η n b/N + η² s²/N if all noise is Gaussian."""
    if terms.gaussian:
        return (eta * terms.segments * constants.b + eta**2 * terms.inflation * constants.s2) / terms.rows
    return xp.minimum(psi_by_projection(constants, eta, terms, xp), psi_by_short_blocks(constants, eta, terms, xp))


def psi_by_projection(constants: Constants, eta: float | np.ndarray, terms: Terms, xp: ModuleType = np) -> np.ndarray:
    """η n_w β/N + (η²/N) min(κ v, (v + w L²)/2), with κ = κ(ηwL/N), for the best w: n_w blocks of at most w rows."""
    widths, blocks = _blocks(terms.lengths)
    step = np.expand_dims(eta, -1) / terms.rows
    loss, v, beta = (value[..., None] for value in (constants.true_loss, terms.inflation * constants.v, constants.beta))
    spread = xp.minimum(bennett(step * widths * loss, xp) * v, (v + widths * loss**2) / 2)
    return xp.min(step * blocks * beta + terms.rows * step**2 * spread, axis=-1)


def psi_by_short_blocks(constants: Constants, eta: float | np.ndarray, terms: Terms, xp: ModuleType = np) -> np.ndarray:
    """η n_w b/N + (η²/N) κ v / (1 − 4κηS/N), where ηwL/N ≤ 1 and 4κηS/N < 1. S = β − b bounds sup‖T‖².

    It does not pay S in every block for the unknown past, and so can afford short blocks.
    """
    widths, blocks = _blocks(terms.lengths)
    step = np.expand_dims(eta, -1) / terms.rows
    loss, v, b = (value[..., None] for value in (constants.true_loss, terms.inflation * constants.v, constants.b))
    kappa = bennett(step * widths * loss, xp)
    room = 1 - 4 * kappa * step * (constants.beta[..., None] - b)
    allowed = (step * widths * loss <= 1) & (room > 0)
    found = step * blocks * b + terms.rows * step**2 * kappa * v / xp.where(allowed, room, 1.0)
    return xp.min(xp.where(allowed, found, xp.inf), axis=-1)


@functools.lru_cache(maxsize=8)
def _blocks(lengths: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """A grid of block lengths w, and n_w for each."""
    longest = max(lengths)
    widths = np.unique(np.ceil(longest / np.unique(np.geomspace(1, longest, 40).round())))
    return widths, np.ceil(np.array(lengths)[:, None] / widths).sum(axis=0)
