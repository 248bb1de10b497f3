"""Diagnostics of correlated draws, from arviz-stats, and what they say of a sampler's health."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats
from scipy.stats import rankdata

from paclti.common.assumptions import Assumption, Finding, advice, departure
from paclti.common.threads import in_threads

_FEWEST_DRAWS = 8  # a chain
_FEWEST_TERMS = 25  # to fit a tail to
LARGEST_R_HAT = 1.05  # these four are the usual limits of the field
LEAST_ESS = 100
MOST_DIVERGENT = 0.01
LARGEST_PARETO_K = 0.7
_MOST_SERIES = 400  # that are diagnosed, to bound the time


class Estimate(NamedTuple):
    """A figure and its Monte Carlo standard error."""

    value: float
    error: float

    @classmethod
    def of_mean(cls, series: np.ndarray) -> "Estimate":
        return cls(float(series.mean()), error_of_mean(series))


def _varies(series: np.ndarray) -> bool:
    return series.shape[1] >= _FEWEST_DRAWS and bool(np.isfinite(series).all() and np.ptp(series) > 0)


def effective_size(series: np.ndarray, method: str = "bulk") -> float:
    """Of draws shaped (chain, draw), for their "bulk", "tail" or "mean". A constant counts in full."""
    if not _varies(series):
        return float(series.size)
    unit_range = series / np.ptp(series)  # arviz-stats takes a tiny range for a constant
    return float(array_stats.ess(unit_range, method=method, prob=(0.05, 0.95) if method == "tail" else None))


def r_hat(series: np.ndarray) -> float:
    """The rank-normalised split R-hat. A single chain is compared with itself, in quarters."""
    if len(series) == 1:
        series = series[:, : series.size // 2 * 2].reshape(2, -1)
    if not _varies(series):
        return 1.0
    with np.errstate(divide="ignore", invalid="ignore"):  # chains that never move have no variance to divide by
        return float(np.nan_to_num(array_stats.rhat(series), nan=math.inf, posinf=math.inf))


def error_of_mean(series: np.ndarray) -> float:
    if not np.isfinite(series).all():
        return math.inf
    return float(series.std() / math.sqrt(min(effective_size(series, "mean"), series.size)))


def pareto_k(log_terms: np.ndarray) -> float:
    """The tail index of positive terms. Above 0.7 their mean is not to be trusted, and errs low."""
    if not np.isfinite(np.max(log_terms)):
        return math.inf
    relative = np.ravel(log_terms - np.max(log_terms))
    tail_share = min(0.2, 3 / math.sqrt(len(relative)))  # of the terms, to which ArviZ fits the tail
    if np.quantile(relative, 1 - tail_share / 2) > -1e-6:  # the largest terms are tied, so there is no tail
        return 0.0
    if len(relative) < _FEWEST_TERMS:
        return math.inf
    with np.errstate(all="ignore"):  # a tail that one term swamps underflows
        k = float(array_stats.psislw(-relative)[1])  # it takes negative log weights
    return k if math.isfinite(k) else math.inf


@dataclass(frozen=True)
class Health:
    r_hat: float
    ess: float
    divergences: int  # in the reported rung
    ladder_divergences: int
    rungs: int
    converged: bool


def sampler_health(
    loss: np.ndarray,
    impulse_response: np.ndarray | None,
    divergences: int,
    diverging: Sequence[np.ndarray],
    ladder_is_sound: bool,
    remedy: str = "Raise draws and warmup, or lower the order.",
) -> tuple[Health, list[Finding]]:
    """Judged on what does not depend on the state basis. `diverging` has an array for each rung.

    Independent draws come without an `impulse_response`, and nothing is held against them.
    """
    series = [loss]
    seen = []
    if impulse_response is not None:
        series += list(
            np.moveaxis(
                impulse_response.reshape(*loss.shape, impulse_response.size // loss.size)[..., :_MOST_SERIES], -1, 0
            )
        )
    worst_r_hat = max(in_threads(r_hat, series))
    least_ess = min(in_threads(effective_size, series))
    if impulse_response is not None and not worst_r_hat <= LARGEST_R_HAT:
        seen.append(f"R-hat is {worst_r_hat:.3f}, above {LARGEST_R_HAT}")
    if impulse_response is not None and least_ess < LEAST_ESS:
        seen.append(f"there are only {least_ess:.0f} effective draws")
    diverged = sum(int(rung.sum()) for rung in diverging)
    worst = max((float(rung.mean()) for rung in diverging), default=0.0)
    if worst > MOST_DIVERGENT:  # rung by rung, because the others would hide a bad one
        seen.append(f"{worst:.1%} of one rung's transitions diverged")
    if not ladder_is_sound:
        seen.append("the rungs of its ladder cannot be relied on (see `diagnose`)")
    health = Health(worst_r_hat, least_ess, divergences, diverged, len(diverging), converged=not seen)
    reason = "the sampler has not converged"
    return health, [departure("not_converged", Assumption.CONVERGED, reason, "; ".join(seen), remedy)] if seen else []


def local_optimum(overlooked_nats: float) -> Iterator[Finding]:
    if overlooked_nats > 1:
        yield advice(
            "local_optimum",
            f"The search on the prior rows missed their best optimum, by {overlooked_nats:.3g} nats. Prior "
            "and posterior are confined to the optima that it found, and the bounds hold for those. Another seed "
            "or a lower order may give a better predictor.",
        )


def heaviest_tail(statistics: Sequence[np.ndarray]) -> float:
    return max(pareto_k(np.log(values)) for values in statistics)


def unreliable_constants(k: float) -> Iterator[Finding]:
    if not k <= LARGEST_PARETO_K:
        yield advice(
            "constants_unreliable",
            f"G₁ and G₂ are means of a heavy-tailed quantity (Pareto k = {k:.2f}), so they and the renyi "
            "bound may err low by more than the stated error. The other bounds do not use them. Lower "
            "max_pole, or the order.",
        )


def site_faults(sites: Mapping[str, np.ndarray], diverging: np.ndarray) -> list[str]:
    """For the latent sites of a user's model, as (chain, draw, ...): which is sampled worst, and what to change."""
    series = [
        (name, each)
        for name, values in sites.items()
        for each in np.moveaxis(values.reshape(*diverging.shape, -1)[..., :_MOST_SERIES], -1, 0)
    ]
    found = []
    worst, name = max((r_hat(each), name) for name, each in series)
    if not worst <= LARGEST_R_HAT:
        found.append(
            f"The chains disagree on the site {name!r} (R-hat {worst:.2f}). Raise warmup and draws. If it trades off "
            "against another site or has several modes, narrow its prior or take one of them out."
        )
    least, name = min((effective_size(each), name) for name, each in series)
    if least < LEAST_ESS and not found:
        found.append(f"The site {name!r} has only {least:.0f} effective draws. Raise draws, or reparameterise it.")
    if diverging.mean() > MOST_DIVERGENT / 10 and not diverging.all():
        shifts = [(np.mean(rankdata(each)[diverging.ravel()]) / each.size - 0.5, name) for name, each in series]
        shift, name = max(shifts, key=lambda each: abs(each[0]))
        found.append(
            f"{diverging.sum():,} transitions diverged, mostly where the site {name!r} is "
            f"{'low' if shift < 0 else 'high'}. "
            "If it is the scale of other sites, write those in the non-centred form (LocScaleReparam). Otherwise raise "
            "target_accept_prob to 0.99."
        )
    return found
