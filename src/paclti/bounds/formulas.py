"""The three margins r_N, as pure functions. docs/mathematics.md derives them."""

import math
from typing import Any, NamedTuple

import numpy as np

from paclti.bounds.constants import Constants

ETA_EXPONENTS = np.arange(-4, 28)


class Terms(NamedTuple):
    """All that the bounds use and that does not depend on the posterior."""

    lengths: tuple[int, ...]  # scored rows in each segment that has any
    alpha: float
    gaussian: bool
    variance: float  # V, which places the grid of η
    fourth_moment: float  # E‖ξ‖⁴
    scale: float  # σ²; it cancels in r_N
    inflation: float = 1.0

    @property
    def rows(self) -> int:
        return sum(self.lengths)

    @property
    def segments(self) -> int:
        return len(self.lengths)

    @property
    def etas(self) -> np.ndarray:
        return 2.0**ETA_EXPONENTS * math.sqrt(self.rows) / self.variance

    @property
    def delta(self) -> float:
        return self.alpha / 2

    @property
    def K(self) -> float:
        return self.scale * math.sqrt(self.fourth_moment * self.inflation)


def renyi_integrands(prior: Constants, terms: Terms) -> tuple[Any, Any]:
    """For each prior draw, the values whose means are G₁² and G₂²."""
    g, g1 = prior.g / math.sqrt(terms.scale), prior.g1 / math.sqrt(terms.scale)
    return g**4, (terms.segments / 2 * g * (g + g1)) ** 2


def renyi_constants(prior: Constants, terms: Terms) -> tuple[float, float]:
    first, second = renyi_integrands(prior, terms)
    return math.sqrt(first.mean()), math.sqrt(second.mean())


def renyi_margin(d2: Any, G1: Any, G2: Any, terms: Terms) -> Any:
    return terms.K / math.sqrt(terms.delta * terms.rows) * d2 * (G1 + 4 * G2 / math.sqrt(terms.rows))


def weighted_margin(d2: Any, beta: Any, v: Any, terms: Terms) -> Any:
    """`beta` is E_ρ β, and `v` is the mean of v under the density proportional to ρ²/π."""
    return terms.segments * beta / terms.rows + d2 * (terms.inflation * v / (terms.alpha * terms.rows)) ** 0.5


def kl_margins(kl: Any, mean_psi: Any, terms: Terms) -> Any:
    """The margin at each η of the grid. The least of them is r_N."""
    return (mean_psi + kl + math.log(len(ETA_EXPONENTS) / terms.alpha)) / terms.etas


def bennett(u: Any, xp: Any = np) -> Any:
    """κ(u) = (eᵘ − 1 − u)/u² from above, safe at both ends; callers never use it beyond u = 200."""
    safe = xp.clip(u, 1e-3, 200.0)
    exact = xp.where(u > 200, 1e100, (xp.expm1(safe) - safe) / safe**2)
    return xp.where(u < 1e-3, 0.5 + u / 5, exact)


def psi(constants: Constants, etas: np.ndarray, terms: Terms, xp: Any = np) -> Any:
    """At least ln E exp(η (L − L̂)), as (..., η)."""
    rows, inflated = terms.rows, constants.inflated(terms.inflation)
    if terms.gaussian:
        return etas * terms.segments * inflated.b[..., None] / rows + etas**2 * inflated.s2[..., None] / rows
    longest = max(terms.lengths)
    widths = np.unique(np.ceil(longest / np.unique(np.geomspace(1, longest, 40).round())))
    blocks = np.ceil(np.array(terms.lengths)[:, None] / widths).sum(axis=0)
    loss, v, beta = (value[..., None, None] for value in (inflated.true_loss, inflated.v, inflated.beta))
    eta = etas[:, None]
    spread = xp.minimum(bennett(eta * widths * loss / rows, xp) * v, (v + widths * loss**2) / 2)
    return xp.min(eta * blocks * beta / rows + eta**2 / rows * spread, axis=-1)
