"""Each statement of a certificate, from its trace: its value, and whether it stands against its own findings."""

import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import NamedTuple

import numpy as np

from paclti.bounds.anchored import Anchored
from paclti.bounds.claim import RULES, Claim
from paclti.bounds.rule import Charges, means_of
from paclti.bounds.statement import Bound, ScoreGain, Skill
from paclti.certificate.alarm import Alarm
from paclti.certificate.assessment import DRAW, ONE_STEP, Assessment, horizon_key, output_key
from paclti.certificate.summary import AnchorFacts, Description, Holdout, LaterError, ModelFreeFacts, Summary
from paclti.certificate.trace import Trace
from paclti.common.assumptions import ANY_PERIOD, LINEAR_PROCESS, Assumption, Finding, doubts, opening
from paclti.common.errors import Notice
from paclti.common.names import MODEL_FREE, NONLINEAR, NUMPYRO
from paclti.inference.diagnostics import error_of_mean
from paclti.inference.divergence import Divergence

# What breaks these disowns every output's bound. Any other fault of one output leaves the others' standing.
_OF_THE_WHOLE_FIT = ANY_PERIOD | {Assumption.RIGHT_CONSTANTS, Assumption.STATIONARY_SIGNALS}


class Statements(NamedTuple):
    """Under their names in a `Summary`."""

    bounds: dict[str, Bound]
    skill: dict[str, Skill]
    per_output: dict[str, Bound]
    horizons: dict[str, Bound] | None
    scores: dict[str, dict[str, ScoreGain]]


def statements_of(assessment: Assessment, described: Description, divergence: Divergence) -> Statements:
    """What disowns a statement one step ahead disowns it further ahead too, where noisier errors could hide it."""
    claims = assessment.claims
    one_step = claims[ONE_STEP]
    alpha = described.alpha
    bounds = {name: one_step.bound(name, divergence, alpha, described.output_variance) for name in one_step.rules}

    def skills(claim: Claim) -> dict[str, Skill]:
        findings = [*claim.findings, *(each for each in one_step.findings if math.isinf(each.loss))]
        return {name: each.skill(divergence.kl, alpha, findings) for name, each in claim.contests.items()}

    def further(claim: Claim, name: str, variance: float, shared: frozenset[Assumption]) -> Bound:
        inherited = [each for each in one_step.doubts(name, bounds[name].value) if each.breaks <= shared]
        return claim.bound(name, divergence, alpha, variance, inherited)

    def kept_rule(claim: Claim) -> str:
        """That of the verdict when the draws were made, unless the errors outlast the model-free bound's stretches."""
        return assessment.description.bound if assessment.description.bound in claim.rules else next(iter(claim.rules))

    horizons = {}
    for steps in described.settings.horizons or ():
        claim = claims[horizon_key(steps)]
        bound = further(claim, kept_rule(claim), described.output_variance, frozenset(Assumption))
        horizons[str(steps)] = replace(bound, skill=skills(claim))
    per_output = {}
    for index, (output, variance) in enumerate(zip(described.outputs, assessment.output_variances, strict=False)):
        if own := claims.get(output_key(index)):
            per_output[output] = further(own, kept_rule(own), variance, _OF_THE_WHOLE_FIT)
    if np.array_equal(described.weights, [[1]]):
        per_output = {described.outputs[0]: bounds[described.bound]}
    scores = {
        name: {rival: each.gain(divergence.kl, alpha, one_step.findings) for rival, each in contests.items()}
        for name, contests in one_step.scores.items()
    }
    return Statements(bounds, skills(one_step), per_output, horizons or None, scores)


def with_steadiness(facts: ModelFreeFacts | None, claim: Claim, bounds: Mapping[str, Bound]) -> ModelFreeFacts | None:
    """A departure counts only if it takes the error past the bound, so this is settled with the bound's value."""
    if not (facts and facts.stretches):
        return facts
    of_the_errors = claim.rules[MODEL_FREE].assumes - {Assumption.CONVERGED}
    reasons = [each.reason for each in doubts(of_the_errors, bounds[MODEL_FREE].value, claim.findings)]
    return replace(facts, steady=not reasons, reasons=list(dict.fromkeys(reasons)))


def warnings_of(summary: Summary, claim: Claim) -> list[Notice]:
    """All that the checks found, whether or not it disowns the verdict's bound. Each code comes once."""
    for_one_draw = claim.rules[summary.bound].for_one_draw
    of_the_verdict = claim.doubts(summary.bound, summary.chosen.value)
    of_single_models = claim.doubts(for_one_draw, summary.bounds[for_one_draw].value)
    has_cure = MODEL_FREE in summary.bounds and summary.bounds[MODEL_FREE].reliable

    def explained(finding: Finding) -> Finding:
        if not finding.remedy:
            return finding
        if finding in of_the_verdict:
            standing = "Use bound='model-free', which stands against this." * has_cure
        elif finding in of_single_models:
            standing = f"The {summary.bound} bound stands against this, but the bounds of single models do not."
        else:
            standing = f"The {summary.bound} bound stands against this."
        return replace(finding, remedy=f"{standing} {finding.remedy}".strip())

    def is_news(finding: Finding) -> bool:
        """The holdout's is only above the bound. Departures from a linear process are only for a model of one."""
        if finding.code == "holdout_exceeded":
            return finding in of_the_verdict
        is_moot = (
            (summary.family == NONLINEAR or summary.filter) and finding.breaks and finding.breaks <= LINEAR_PROCESS
        )
        return (
            finding in of_the_verdict
            or not is_moot
            or (finding.code == "not_linear" and summary.method == NUMPYRO and not summary.filter)
        )

    by_code = dict[str, list[Finding]]()
    for finding in sorted(filter(is_news, claim.findings), key=lambda each: each not in of_the_verdict):
        by_code.setdefault(finding.code, []).append(explained(finding))
    return [Notice(code, _message(findings)) for code, findings in by_code.items()]


def _message(findings: list[Finding]) -> str:
    """Each thing that was seen, once, and then the first one's remedy."""
    first, *others = dict.fromkeys(each.message for each in findings)
    reason = opening(findings[0].reason)
    also = [f"Also, {each.removeprefix(reason)}" if reason and each.startswith(reason) else each for each in others]
    return " ".join([first, *also, findings[0].remedy]).strip()


def anchor_facts(claim: Claim, name: str, bound: Bound, alpha: float) -> AnchorFacts | None:
    if not isinstance(rule := claim.rules[name], Anchored):
        return None
    means = means_of(claim.statistics[name])
    own = rule.anchor_bound(means, alpha)
    share = float(np.clip(rule.step_excess(means) / claim.empirical_loss, 0, 1))
    return AnchorFacts(float(means.anchor_loss), own, bound.value - own, rule.step.cap, share)


def holdout(trace: Trace, bound: float, horizons: Mapping[str, Bound]) -> Holdout | None:
    if (held_out := trace.assessment.held_out) is None:
        return None
    held = trace.required("holdout")
    is_watched = held["settled"].values if "settled" in held else slice(None)  # formats 1 and 2 lack it

    def later_error(variable: str, value: float, steps: int) -> LaterError:
        squared = held[variable].values
        raised = Alarm(value, trace.assessment.deployment.stretch_rows(steps)).first_among(squared[is_watched])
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
    figures = trace.assessment.models[kind]
    known = trace.assessment.identifiability
    rule = RULES[summary.bound]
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
    claim = trace.assessment.claims[DRAW]
    log_ratio = trace.assessment.draw_log_ratio
    if not math.isfinite(log_ratio):
        return math.inf
    charges = Charges(d2=math.exp(min(log_ratio / 2, 700)), kl=log_ratio, alpha=summary.alpha)
    margin = claim.margin(RULES[summary.bound].for_one_draw, charges)
    return claim.empirical_loss + max(float(margin.total), 0.0)
