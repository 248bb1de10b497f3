"""What is guaranteed of one model from the posterior."""

import math
from typing import NamedTuple

from paclti.assumptions import LINEAR_PROCESS
from paclti.bounds.rule import Charges, rule_named
from paclti.results.findings import DRAW
from paclti.results.summary import Summary
from paclti.results.trace import Trace


class ModelBounds(NamedTuple):
    rests_on: str  # the name of a bound
    empirical_loss: float
    loss: float
    distance: float  # from θ_true, between impulse responses


def model_bounds(kind: str, trace: Trace, summary: Summary) -> ModelBounds:
    findings = trace.findings
    figures = findings.models[kind]
    known = findings.identifiability
    rule = rule_named(summary.bound)
    name = summary.bound if rule.assumes >= LINEAR_PROCESS else rule.for_one_draw  # a capped error does not carry over
    if kind == "draw":
        loss = _draw_bound(trace, summary)
    elif kind == "average":  # by Jensen's inequality
        loss = summary.bounds[name].value
    else:
        loss = (math.sqrt(summary.bounds[name].value) + figures.distance) ** 2
    distance = math.sqrt(max(loss - known.floor, 0) / known.least_spectrum) if known else math.inf
    return ModelBounds(name, figures.empirical_loss, loss, distance)


def _draw_bound(trace: Trace, summary: Summary) -> float:
    """Over the data and the draw together, with ln(ρ/π) at the draw in place of the divergence."""
    claim = trace.claim(DRAW)
    log_ratio = trace.findings.draw_log_ratio
    if not math.isfinite(log_ratio):
        return math.inf
    charges = Charges(d2=math.exp(min(log_ratio / 2, 700)), kl=log_ratio, alpha=summary.alpha)
    margin = claim.margin(rule_named(summary.bound).for_one_draw, charges)
    return claim.empirical_loss + max(float(margin.total), 0.0)
