"""The parts of a summary beyond the one-step bounds: anchor, skill, horizons, outputs and held-out rows."""

import math
from collections.abc import Mapping
from dataclasses import asdict, replace

import numpy as np

from paclti.bounds.anchored import Anchored
from paclti.bounds.claim import Bound, Claim
from paclti.bounds.rule import means_of
from paclti.bounds.skill import Skill
from paclti.divergence.chains import error_of_mean
from paclti.divergence.estimate import Divergence
from paclti.results.alarm import Alarm
from paclti.results.findings import ONE_STEP, horizon_key, output_key
from paclti.results.summary import AnchorFacts, Description, Holdout, LaterError
from paclti.results.trace import Trace


def horizon_bounds(trace: Trace, described: Description, divergence: Divergence) -> dict[str, Bound] | None:
    """By the bound that was chosen when the draws were made, because only its statistics were kept."""
    found = {}
    for steps in described.settings.horizons or ():
        key = horizon_key(steps)
        bound = trace.claim(key).bound(_bound_for(trace, key), divergence, described.alpha, described.output_variance)
        found[str(steps)] = replace(bound, skill=skills(trace, key, divergence, described.alpha))
    return found or None


def _bound_for(trace: Trace, key: str) -> str:
    """A claim on errors that outlast the stretches of the model-free bound has another than the verdict's."""
    rules = trace.findings.claims[key].rules
    return trace.findings.description.bound if trace.findings.description.bound in rules else next(iter(rules))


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


def output_bounds(trace: Trace, described: Description, divergence: Divergence) -> dict[str, Bound]:
    """Likewise by the bound that was chosen then. Formats 1 and 2 have them only for a lone output without weights."""
    found = {}
    for index, output in enumerate(described.outputs):
        key = output_key(index)
        if np.array_equal(described.weights, [[1]]):
            key = ONE_STEP
        if key in trace.findings.claims:
            name = described.bound if key == ONE_STEP else _bound_for(trace, key)
            variance = (trace.findings.output_variances or [described.output_variance])[index]
            found[output] = trace.claim(key).bound(name, divergence, described.alpha, variance)
    return found


def holdout(trace: Trace, bound: float, horizons: Mapping[str, Bound]) -> Holdout | None:
    if (held_out := trace.findings.held_out) is None:
        return None
    held = trace.required("holdout")
    is_watched = held["settled"].values if "settled" in held else slice(None)  # formats 1 and 2 lack it

    def later_error(variable: str, value: float, steps: int) -> LaterError:
        squared = held[variable].values
        raised = Alarm(value, trace.findings.deployment.stretch_rows(steps)).first_among(squared[is_watched])
        return LaterError(
            rows=len(squared),
            loss=float(np.mean(squared)),
            standard_error=error_of_mean(squared[None]),
            within_bound=bool(np.mean(squared) <= value),
            alarm_row=None if raised is None else int(held["row"].values[is_watched][raised]),
        )

    variables = {steps: f"squared_error_{horizon_key(int(steps))}" for steps in horizons}
    return Holdout(
        **asdict(later_error("squared_error", bound, 1)),
        fit=held_out.fit,
        band_coverage=held_out.band_coverage,
        horizons={
            steps: later_error(name, horizons[steps].value, int(steps))
            for steps, name in variables.items()
            if name in held
        },
    )
