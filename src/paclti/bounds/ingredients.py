"""The means over draws that enter the bounds, and the bounds that they give at any confidence."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from paclti.bounds import formulas
from paclti.bounds.constants import Constants
from paclti.bounds.formulas import Terms
from paclti.divergence.chains import error_of_mean, pareto_k
from paclti.divergence.estimate import Divergence
from paclti.threads import in_threads


@dataclass(frozen=True)
class Bound:
    """With the certificate's confidence, the true loss is at most `value` = empirical loss + `r_n`.

    `mcse` is the Monte Carlo standard error of `r_n`, and is not included in it. A bound is
    `vacuous` if it is no better than the outputs' variance. What cannot be estimated is inf.
    """

    r_n: float
    value: float
    mcse: float
    vacuous: bool


class Estimate(NamedTuple):
    value: float
    error: float

    @classmethod
    def of_mean(cls, series: np.ndarray) -> "Estimate":
        return cls(float(series.mean()), error_of_mean(series))

    @property
    def relative_error(self) -> float:
        return self.error / self.value if 0 < self.value < math.inf else 0.0


class Ingredients(NamedTuple):
    """None of these depends on the confidence."""

    G1_squared: Estimate
    G2_squared: Estimate
    prior_pareto_k: float
    beta: Estimate
    squared_v: Estimate  # the mean of v under the density proportional to ρ²/π
    psi: list[Estimate]  # one for each η

    @classmethod
    def from_json(cls, stored: list[Any]) -> "Ingredients":
        G1, G2, k, beta, v, psi = stored
        return cls(Estimate(*G1), Estimate(*G2), k, Estimate(*beta), Estimate(*v), [Estimate(*each) for each in psi])


def ingredients(prior: Constants, posterior: Constants, squared_v: Estimate, terms: Terms) -> Ingredients:
    """The constants are shaped (chain, draw)."""
    first, second = formulas.renyi_integrands(prior, terms)
    chains = [Constants(*chain) for chain in zip(*posterior, strict=True)]
    psi = np.stack(in_threads(lambda chain: formulas.psi(chain, terms.etas, terms), chains))
    return Ingredients(
        Estimate.of_mean(first),
        Estimate.of_mean(second),
        max(pareto_k(np.log(first)), pareto_k(np.log(second))),
        Estimate.of_mean(posterior.beta),
        squared_v,
        [Estimate.of_mean(series) for series in np.moveaxis(psi, -1, 0)],
    )


def margins(parts: Ingredients, divergence: Divergence, terms: Terms) -> dict[str, Estimate]:
    """r_N of each bound. The errors of its parts are added, which holds however they correlate."""
    d2, log_d2_error = divergence.d2, divergence.log_d2_mcse
    G1, G2 = math.sqrt(parts.G1_squared.value), math.sqrt(parts.G2_squared.value)
    renyi = formulas.renyi_margin(d2, G1, G2, terms)
    G_errors = G1 * parts.G1_squared.relative_error / 2, G2 * parts.G2_squared.relative_error / 2
    spread = formulas.weighted_margin(d2, 0.0, parts.squared_v.value, terms)
    start_up = Estimate(*(formulas.weighted_margin(0.0, part, 0.0, terms) for part in parts.beta))
    by_eta = formulas.kl_margins(divergence.kl, np.array([each.value for each in parts.psi]), terms)
    best = int(np.argmin(by_eta))
    found = {
        "renyi": Estimate(renyi, renyi * log_d2_error + formulas.renyi_margin(d2, *G_errors, terms)),
        "weighted": Estimate(
            start_up.value + spread, start_up.error + spread * (log_d2_error + parts.squared_v.relative_error / 2)
        ),
        "kl": Estimate(float(by_eta[best]), float((parts.psi[best].error + divergence.kl_mcse) / terms.etas[best])),
    }
    return {name: each if math.isfinite(each.value) else Estimate(math.inf, math.inf) for name, each in found.items()}
