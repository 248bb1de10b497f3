"""A fit whose posterior is a guide's, for our families and a user's model alike, and how near it is to the sampled
one."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from paclti.common.assumptions import Finding, advice
from paclti.core.losses import Losses
from paclti.inference.cut import Cut
from paclti.inference.diagnostics import pareto_k
from paclti.inference.health import Health
from paclti.posteriors.fit import DrawDetails, Fit, GuideFacts

Spreads = tuple[Mapping[str, np.ndarray], Mapping[str, np.ndarray]]  # draws of the guide, and sampled ones
_NARROW = 0.5  # an interval of half the width covers two runs in three where it promises 95%


class Training(NamedTuple):
    objective: str
    converged: bool
    approximates: str
    losses: np.ndarray


def with_guide(
    sampled: Fit,
    cut: Cut,
    draws: Losses,
    log_density: np.ndarray,
    log_gibbs_ratio: np.ndarray,
    training: Training,
    spreads: Spreads,
    health: Health,
    findings: Sequence[Finding],
) -> Fit:
    """`draws` are those that `cut` chose. At them, `log_gibbs_ratio` is ln(sampled posterior / π).

    `health` and `findings` are of the ladder that the guide's divergence rests on.
    """
    is_known = math.isfinite(sampled.divergence.kl)
    excess = cut.log_ratio - log_gibbs_ratio
    widths = _widths(spreads)
    narrowest = min(widths, key=widths.__getitem__)
    facts = GuideFacts(
        objective=training.objective,
        converged=training.converged,
        approximates=training.approximates,
        kl_to_gibbs=max(float(excess.mean()), 0.0) if is_known else math.inf,
        pareto_k=cut.divergence.pareto_k,
        kept=cut.kept,
        pareto_k_to_gibbs=pareto_k(-excess) if is_known else math.inf,
        width=widths[narrowest],
        narrowest=narrowest,
    )
    return replace(
        sampled,
        sample=sampled.sample._replace(posterior=draws, squared=draws.with_weights(cut.log_ratio)),
        divergence=cut.divergence,
        log_ratio=cut.log_ratio,
        most_likely=draws.likeliest(log_density),
        health=health,
        findings=(*findings, *_findings(facts)),
        details=DrawDetails(sample_stats={"lp": log_density}, training=training.losses),
        guide=facts,
    )


def _widths(spreads: Spreads) -> dict[str, float]:
    widths = {}
    for name, own in spreads[0].items():
        sampled = np.atleast_1d(spreads[1][name].std(axis=(0, 1)))
        varies = sampled > 1e-9 * np.abs(spreads[1][name]).max(initial=0)
        widths[name] = float(np.min(np.atleast_1d(own.std(axis=(0, 1)))[varies] / sampled[varies], initial=math.inf))
    return widths


def _findings(facts: GuideFacts) -> Iterator[Finding]:
    if not facts.converged:
        yield advice(
            "not_converged",
            "The guide's fit did not converge. Its bounds hold for the guide as it stands, but it is not the best "
            "of its kind. Try another guide, or NUTS.",
        )
    if facts.width is not None and facts.width < _NARROW:
        yield advice(
            "narrow_guide",
            f"In {facts.narrowest!r} the guide is {1 / max(facts.width, 1e-300):.3g} times narrower than the sampled "
            "posterior. Its bounds hold, but its intervals are too narrow. For those use a guide with a full "
            "covariance, or NUTS.",
        )
