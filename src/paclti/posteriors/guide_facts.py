"""How near a guide is to the sampled posterior."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from paclti.common.assumptions import Finding, advice
from paclti.inference.diagnostics import pareto_k
from paclti.inference.divergence import Divergence
from paclti.posteriors.fit import GuideFacts

_NARROW = 0.5  # an interval of half the width covers two runs in three where it promises 95%


def guide_facts(
    *,
    objective: str,
    converged: bool,
    approximates: str,
    excess: np.ndarray | None,
    divergence: Divergence,
    kept: float,
    spreads: tuple[Mapping[str, np.ndarray], Mapping[str, np.ndarray]],
) -> GuideFacts:
    """`excess` is ln(guide / sampled posterior) at the guide's draws, if it is known. `spreads` are both their
    draws."""
    widths = {}
    for name, own in spreads[0].items():
        sampled = np.atleast_1d(spreads[1][name].std(axis=(0, 1)))
        varies = sampled > 1e-9 * np.abs(spreads[1][name]).max(initial=0)
        widths[name] = float(np.min(np.atleast_1d(own.std(axis=(0, 1)))[varies] / sampled[varies], initial=math.inf))
    narrowest = min(widths, key=widths.__getitem__)
    return GuideFacts(
        objective=objective,
        converged=converged,
        approximates=approximates,
        kl_to_gibbs=math.inf if excess is None else max(float(excess.mean()), 0.0),
        pareto_k=divergence.pareto_k,
        kept=kept,
        pareto_k_to_gibbs=math.inf if excess is None else pareto_k(-excess),
        width=widths[narrowest],
        narrowest=narrowest,
    )


def guide_findings(facts: GuideFacts) -> Iterator[Finding]:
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
