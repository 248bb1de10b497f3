"""The parts of a summary beyond the one-step bounds: the anchor, skill, horizons and the held-out rows."""

import math

import numpy as np

from paclti.bounds.anchored import Anchored, AnchoredModelFree
from paclti.bounds.claim import Bound, Claim
from paclti.bounds.model_free import ModelFree
from paclti.bounds.rule import means_of
from paclti.bounds.skill import Skill
from paclti.divergence.chains import error_of_mean
from paclti.divergence.estimate import Divergence
from paclti.results.alarm import Alarm
from paclti.results.findings import ONE_STEP, horizon_key
from paclti.results.summary import AnchorFacts, Description, Holdout, HorizonBound
from paclti.results.trace import Trace


def horizon_bounds(trace: Trace, described: Description, divergence: Divergence) -> dict[str, HorizonBound] | None:
    """By the bound that was chosen when the draws were made, because only its statistics were kept."""
    found, name = {}, trace.findings.description.bound
    for steps in described.settings.horizons or ():
        claim = trace.claim(horizon_key(steps))
        bound, rule = claim.bound(name, divergence, described.alpha, described.output_variance), claim.rules[name]
        cap = (rule.plan.cap if rule.plan else math.inf) if isinstance(rule, ModelFree | AnchoredModelFree) else None
        found[str(steps)] = HorizonBound(
            bound.r_n,
            bound.value,
            bound.mcse,
            bound.vacuous,
            claim.empirical_loss,
            name,
            cap,
            skills(trace, horizon_key(steps), divergence, described.alpha),
        )
    return found or None


def skills(trace: Trace, key: str, divergence: Divergence, alpha: float) -> dict[str, Skill]:
    """What is wrong one step ahead, beyond any measure, is wrong further ahead too."""
    claim = trace.findings.claims[key]
    inherited = [each for each in trace.findings.claims[ONE_STEP].findings if math.isinf(each.loss)]
    return {
        name: each.skill(divergence.kl, alpha, [*claim.findings, *inherited]) for name, each in claim.contests.items()
    }


def anchor_facts(claim: Claim, name: str, bound: Bound, alpha: float) -> AnchorFacts | None:
    if not isinstance(rule := claim.rules[name], Anchored):
        return None
    means = means_of(claim.statistics[name])
    own = rule.anchor_bound(means, alpha)
    share = float(np.clip(rule.step_excess(means) / claim.empirical_loss, 0, 1))
    return AnchorFacts(float(means.anchor_loss), own, bound.value - own, rule.step.cap, share)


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
