"""Each statement of a certificate, from its trace: its value, and whether it stands against its own findings."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import NamedTuple

import numpy as np

from paclti.bounds.anchored import Anchored
from paclti.bounds.claim import Bound, Claim
from paclti.bounds.rule import Charges, means_of, rule_named
from paclti.bounds.skill import Skill
from paclti.certificate.alarm import Alarm
from paclti.certificate.findings import DRAW, ONE_STEP, horizon_key, output_key
from paclti.certificate.summary import AnchorFacts, Description, Holdout, LaterError, Summary
from paclti.certificate.trace import Trace
from paclti.common.assumptions import LINEAR_PROCESS, Assumption, Finding, doubts
from paclti.common.errors import Notice
from paclti.common.registry import MODEL_FREE
from paclti.inference.diagnostics import error_of_mean
from paclti.inference.divergence import Divergence

# What breaks these disowns every output's bound. Any other fault of one output leaves the others' standing.
_OF_THE_WHOLE_FIT = {
    Assumption.CONVERGED,
    Assumption.BLIND_PRIOR,
    Assumption.INDEPENDENT_EXPERIMENTS,
    Assumption.RIGHT_CONSTANTS,
    Assumption.STATIONARY_SIGNALS,
}


def judged(summary: Summary, trace: Trace) -> Summary:
    """What disowns a bound one step ahead disowns it further ahead too, where noisier errors could hide it."""

    def judge(statement: Bound, key: str, name: str, inherited: Sequence[str] = ()) -> Bound:
        own = [each.reason for each in trace.claim(key).doubts(name, statement.value)]
        reasons = tuple(dict.fromkeys([*inherited, *own]))
        return replace(statement, reliable=math.isfinite(statement.value) and not reasons, doubts=reasons)

    bounds = {name: judge(bound, ONE_STEP, name) for name, bound in summary.bounds.items()}
    horizons = {
        steps: judge(bound, horizon_key(int(steps)), bound.bound, bounds[bound.bound].doubts)
        for steps, bound in (summary.horizons or {}).items()
    }
    per_output = {}
    for output, bound in summary.per_output.items():
        if (key := output_key(summary.outputs.index(output))) not in trace.findings.claims:
            key = ONE_STEP
        shared = [
            each
            for each in trace.claim(ONE_STEP).doubts(bound.bound, bounds[bound.bound].value)
            if each.breaks <= _OF_THE_WHOLE_FIT
        ]
        per_output[output] = judge(bound, key, bound.bound, [each.reason for each in shared])
    facts = summary.model_free
    if facts and facts.stretches:
        claim = trace.claim(ONE_STEP)
        of_the_errors = claim.rules[MODEL_FREE].assumes - {Assumption.CONVERGED}
        reasons = [each.reason for each in doubts(of_the_errors, bounds[MODEL_FREE].value, claim.findings)]
        facts = replace(facts, steady=not reasons, reasons=list(dict.fromkeys(reasons)))
    return replace(summary, bounds=bounds, horizons=horizons or None, per_output=per_output, model_free=facts)


def warnings_of(summary: Summary, trace: Trace) -> list[Notice]:
    """The advice, and whatever disowns the verdict's bound or that of the single models. Each code comes once."""
    claim = trace.claim(ONE_STEP)
    by_code = dict[str, list[Finding]]()
    for_one_draw = claim.rules[summary.bound].for_one_draw
    of_the_verdict = claim.doubts(summary.bound, summary.chosen.value)
    of_single_models = claim.doubts(for_one_draw, summary.bounds[for_one_draw].value)
    found = [each for each in claim.findings if not each.breaks or each in of_the_verdict]
    if MODEL_FREE in summary.bounds and summary.bounds[MODEL_FREE].reliable:
        cure = "Use bound='model-free', which stands against this."
        found = [replace(each, remedy=f"{cure} {each.remedy}") if each.breaks else each for each in found]
    remedy = f"The {summary.bound} bound stands against this, but the bounds of single models do not."
    others = [each for each in of_single_models if each not in of_the_verdict]
    found += [replace(each, remedy=f"{remedy} {each.remedy}") if each.remedy else each for each in others]
    for finding in found:
        by_code.setdefault(finding.code, []).append(finding)
    return [Notice(code, _message(findings)) for code, findings in by_code.items()]


def _message(findings: list[Finding]) -> str:
    """Each thing that was seen, once, and then the first one's remedy."""
    first, *others = dict.fromkeys(each.message for each in findings)
    reason = first.partition(": ")[0] + ": "
    also = [f"Also, {each.removeprefix(reason)}" if each.startswith(reason) else each for each in others]
    return " ".join([first, *also, findings[0].remedy]).strip()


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
