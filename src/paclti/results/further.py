"""The parts of a summary beyond the one-step bounds: further horizons, and the held-out rows."""

import math

import numpy as np

from paclti.bounds.model_free import ModelFree
from paclti.divergence.chains import error_of_mean
from paclti.divergence.estimate import Divergence
from paclti.results.alarm import Alarm
from paclti.results.findings import horizon_key
from paclti.results.summary import Description, Holdout, HorizonBound
from paclti.results.trace import Trace


def horizon_bounds(trace: Trace, described: Description, divergence: Divergence) -> dict[str, HorizonBound] | None:
    """By the bound that was chosen when the draws were made, because only its statistics were kept."""
    found, name = {}, trace.findings.description.bound
    for steps in described.settings.horizons or ():
        claim = trace.claim(horizon_key(steps))
        bound, rule = claim.bound(name, divergence, described.alpha, described.output_variance), claim.rules[name]
        cap = (rule.plan.cap if rule.plan else math.inf) if isinstance(rule, ModelFree) else None
        found[str(steps)] = HorizonBound(
            bound.r_n, bound.value, bound.mcse, bound.vacuous, claim.empirical_loss, name, cap
        )
    return found or None


def holdout(trace: Trace, bound: float) -> Holdout | None:
    if (held_out := trace.findings.held_out) is None:
        return None
    held = trace.required("holdout")
    squared = held["squared_error"].values
    watched = held.isel(row=held["settled"].values) if "settled" in held else held  # older files lack it
    raised = Alarm(bound, trace.findings.deployment.monitor_rows).first_among(watched["squared_error"].values)
    return Holdout(
        rows=len(squared),
        loss=float(np.mean(squared)),
        standard_error=error_of_mean(squared[None]),
        within_bound=bool(np.mean(squared) <= bound),
        alarm_row=None if raised is None else int(watched["row"][raised]),
        fit=held_out.fit,
        band_coverage=held_out.band_coverage,
    )
