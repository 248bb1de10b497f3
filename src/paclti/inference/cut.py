"""A guide q cut where it outweighs the prior most: ρ ∝ q · 1{q/π ≤ M}.

Any ρ is allowed. Uncut, D̄₂² = E_q[q/π] is often infinite without the draws showing it. Cut, it is
E_q[(q/π) 1{q/π ≤ M}] / P² with P = q(q/π ≤ M): a mean of bounded terms, whose Monte Carlo error is honest.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from paclti.inference.diagnostics import pareto_k
from paclti.inference.divergence import Divergence

_LARGEST_TERM = 10.0  # times the mean of the terms
_LEAST_KEPT = 0.5  # of a guide, so that what is certified is still that guide
PILOT_DRAWS = 1024  # from which the cut is chosen


class Cut(NamedTuple):
    chosen: np.ndarray  # (chain, draw): the places of ρ's draws among those of q
    log_ratio: np.ndarray  # ln(ρ/π) at them
    kept: float  # P
    divergence: Divergence


def cut_guide(pilot: np.ndarray, log_ratio: np.ndarray, shape: tuple[int, ...], shared: float) -> Cut | None:
    """From ln(q/π) at two sets of independent draws of q. `shared` is the error of π's normaliser.

    None if too few of them lie where π has density.
    """
    ceiling = log_ceiling(pilot)
    is_kept = log_ratio <= ceiling
    if math.isinf(ceiling) or is_kept.sum() < math.prod(shape):
        return None
    chosen = np.flatnonzero(is_kept)[: math.prod(shape)].reshape(shape)
    kept = float(is_kept.mean())
    return Cut(chosen, log_ratio[chosen] - math.log(kept), kept, _divergence(log_ratio, is_kept, shared))


def log_ceiling(log_ratio: np.ndarray) -> float:
    """ln M, from a sample of ln(q/π) that is used for nothing else: as high as leaves no term far above the mean."""
    ranked = np.sort(log_ratio)
    ceilings = math.log(_LARGEST_TERM / len(ranked)) + np.logaddexp.accumulate(ranked)
    middle = int(_LEAST_KEPT * len(ranked))
    allowed = np.flatnonzero((ranked <= ceilings) & np.isfinite(ranked))
    return float(max(ceilings[allowed].max(initial=-math.inf), ranked[middle]))


def _divergence(log_ratio: np.ndarray, is_kept: np.ndarray, shared: float) -> Divergence:
    count = len(log_ratio)
    kept = log_ratio[is_kept]
    log_share = math.log(len(kept) / count)  # each draw's influence
    on_share = is_kept / len(kept) - 1 / count
    log_d2 = 0.5 * (float(logsumexp(kept)) - math.log(count)) - log_share
    on_log_d2 = 0.5 * (softmax(np.where(is_kept, log_ratio, -np.inf)) - 1 / count) - on_share
    kl = max(float(kept.mean()) - log_share, 0.0)
    on_kl = np.where(is_kept, log_ratio - kept.mean(), 0) / len(kept) - on_share
    return Divergence(
        log_d2=max(log_d2, kl / 2),
        log_d2_mcse=math.hypot(np.linalg.norm(on_log_d2), shared / 2),
        kl=kl,
        kl_mcse=math.hypot(np.linalg.norm(on_kl), shared),
        pareto_k=pareto_k(log_ratio),
    )


def enough_draws(count: int, pilot: np.ndarray | None = None) -> int:
    """Draws of which `count` all but surely survive the cut that `pilot` gives, or else any cut."""
    share = 0.9 * _LEAST_KEPT if pilot is None else float(np.mean(pilot <= log_ceiling(pilot)))
    error = math.sqrt(share * (1 - share) * (1 / PILOT_DRAWS + 1 / (count + 100)))
    least_share = share - 0.01 - 5 * error
    return math.ceil(count / least_share) + 100
