"""From a trace to its summary, at one confidence and for one chosen bound."""

import math
from dataclasses import fields, replace

from paclti.bounds.renyi import renyi_constants
from paclti.bounds.rule import Charges, means_of
from paclti.bounds.statement import Bound, Skill
from paclti.certificate.assessment import ONE_STEP
from paclti.certificate.statements import anchor_facts, holdout, statements_of, warnings_of, with_steadiness
from paclti.certificate.summary import Description, ModelFreeFacts, Summary
from paclti.certificate.trace import Trace
from paclti.common.assumptions import ANY_PERIOD
from paclti.common.errors import InputError, Notice
from paclti.common.names import EXTERNAL, FORECASTER, FORECASTS, GIVEN, MODEL_FREE, NUMPYRO
from paclti.common.rounding import downward, number, percent, share_down, upward
from paclti.inference.divergence import Divergence

BASELINES = {"last": "repeating the last value", "mean": "always predicting the mean"}
ANCHOR = "the prior rows' model"
RIVALS = BASELINES | {"arx": "a linear model (ARX)"}
_STANDING = {
    "known": "a theorem for the given generator, up to Monte Carlo error",
    "assumed": "a theorem if the stated limits hold, up to Monte Carlo error",
    "estimated": "approximate, because the constants come from a model fitted to this record",
}
VOUCHED = {
    GIVEN: "You vouch that the model was made without the scored rows.",
    FORECASTER: "You vouch that the forecaster was written without the scored rows, and reads no other data.",
    FORECASTS: "You vouch that each forecast was made beforehand.",
    NUMPYRO: "You vouch that the model was written without the scored rows, and reads no other data.",
    EXTERNAL: "The draws were made elsewhere: you vouch that their prior has not seen the scored rows.",
}


def summarise(trace: Trace, confidence: float | None = None, bound: str | None = None) -> Summary:
    own = trace.assessment.description
    described = replace(own, confidence=confidence or own.confidence, bound=bound or own.bound)
    claim = trace.assessment.claims[ONE_STEP]
    divergence = trace.divergence()
    if described.bound not in claim.rules:
        raise InputError(f"This trace was made before there was a {described.bound} bound. Sample it again.")
    bounds, skill, per_output, horizons, scores = statements_of(trace.assessment, described, divergence)
    chosen = bounds[described.bound]
    is_void = math.isinf(chosen.value) or any(each.breaks & ANY_PERIOD for each in claim.findings)
    constants = renyi_constants(means_of(claim.renyi_statistics), described.alpha, claim.terms)
    summary = Summary(
        **{field.name: getattr(described, field.name) for field in fields(Description)},
        divergence=divergence,
        constants=replace(constants, least_renyi=_least_renyi(trace, described, bounds["renyi"])),
        inflation=claim.terms.inflation,
        bounds=bounds,
        warnings=[],
        verdict="",
        reliable=chosen.reliable,
        holds_as_recorded=described.bound == MODEL_FREE and not is_void,
        model_free=with_steadiness(trace.assessment.model_free, claim, bounds),
        anchor=anchor_facts(claim, described.bound, chosen, described.alpha),
        skill=skill,
        per_output=per_output,
        horizons=horizons,
        scores=scores,
        holdout=holdout(trace, chosen.value, horizons or {}),
    )
    warnings = [*_warnings(warnings_of(summary, claim), described, bounds, divergence), *_no_skill(summary)]
    warnings += _void_further_ahead(trace, {each.code for each in warnings})
    if summary.beats_arx_as_a_distribution:
        warnings = [each for each in warnings if each.code not in ("vacuous", "no_skill")]
    return replace(summary, warnings=warnings, verdict=_verdict(summary))


def _void_further_ahead(trace: Trace, told: set[str]) -> list[Notice]:
    """What takes away a horizon's theorem, and does not show one step ahead."""
    findings = (each for claim in trace.assessment.claims.values() for each in claim.findings)
    by_code = {each.code: each for each in findings if each.breaks & ANY_PERIOD and each.code not in told}
    return [Notice(code, f"{each.message} {each.remedy}") for code, each in by_code.items()]


def _least_renyi(trace: Trace, described: Description, own: Bound) -> float:
    """The least over the prior, the posterior and the stored curve. The theorem holds for all of them at once."""
    at_the_prior = (
        trace.assessment.claims[ONE_STEP].margin("renyi", Charges(d2=1.0, kl=0.0, alpha=described.alpha)).total
    )
    values = [own.value, float(trace.groups["prior"]["loss"].mean()) + at_the_prior]
    if curve := trace.assessment.curve:
        stretch = math.sqrt(trace.assessment.description.alpha / described.alpha)  # r_N goes with 1/√δ
        pairs = zip(curve.empirical_loss, curve.bounds["renyi"], strict=True)
        values += [loss + stretch * (value - loss) for loss, value in pairs]
    return min(values)


def _warnings(
    notices: list[Notice], described: Description, bounds: dict[str, Bound], divergence: Divergence
) -> list[Notice]:
    # Nobody is misled by a vacuous bound that should be larger still.
    found = [each for each in notices if not (each.code == "constants_unreliable" and bounds["renyi"].vacuous)]
    if divergence.problems:
        found.append(Notice("divergence_unreliable", " ".join(divergence.problems[:2])))
    if bounds[described.bound].vacuous and (described.bound != MODEL_FREE or bounds[MODEL_FREE].value < math.inf):
        remedy = "" if described.bound in ("kl", MODEL_FREE) else " Try bound='kl'."
        if not described.prior_rows:
            remedy += " Learn the prior from the first rows (prior_fraction=0.5)."
        found.append(
            Notice(
                "vacuous",
                f"The {described.bound} bound says nothing, because "
                f"{why_vacuous(bounds[described.bound], described)}.{remedy} More rows help, and so does a better "
                "model.",
            )
        )
    return found


def why_vacuous(bound: Bound, described: Description) -> str:
    if bound.value >= described.output_variance:
        return "always predicting the mean does as well"
    return "it is no lower than the cap on the error"


def _vacuity(summary: Summary) -> str:
    return f", which is vacuous: {why_vacuous(summary.chosen, summary)}" if summary.chosen.vacuous else ""


def _rms(loss: float) -> str:
    return f"{number(math.sqrt(loss))} RMS"


def _no_skill(summary: Summary) -> list[Notice]:
    """Where the comparison cannot be planned, the bound itself is held against the last value's error."""
    skill = summary.skill.get(summary.own_baseline)
    rival = BASELINES[summary.own_baseline]
    if skill and (skill.reliable or skill.doubts):
        if skill.shown or not summary.chosen.reliable:
            return []
        cause = f", because {' and '.join(skill.doubts)}" if skill.doubts else ""
        seen = f"The model is not shown to be better than {rival}, whose error is {_rms(skill.baseline_loss)}{cause}."
    elif summary.persistence_loss <= summary.chosen.value < math.inf:
        seen = (
            f"The {summary.bound} bound, {upward(math.sqrt(summary.chosen.value))} RMS, is no better than repeating "
            f"the last value, whose error is {_rms(summary.persistence_loss)}. So it does not show that the model is "
            "of use."
        )
    else:
        return []
    return [Notice("no_skill", f"{seen} More rows, a longer sample time or a horizon of several steps may show it.")]


def on_evidence(name: str) -> str:
    return f"on {name} evidence ({_STANDING[name]})"


def _error(summary: Summary) -> str:
    kind = f"{'one' if summary.steps == 1 else summary.steps}-step" if summary.settings.past_outputs else "simulation"
    return f"{'weighted ' if summary.settings.weights else ''}mean squared {kind} error"


def _whose(summary: Summary) -> str:
    given = {GIVEN: "for the given model", FORECASTER: "for the given forecaster", FORECASTS: "for the given forecasts"}
    return given.get(summary.method, "averaged over the posterior's predictors")


def _evidence_verdict(summary: Summary) -> str:
    chosen = summary.chosen
    if math.isinf(chosen.value):
        return f"No {summary.bound} bound can be given, because the divergence from the prior could not be estimated."
    sentence = (
        f"With {percent(summary.confidence)} confidence, the long-run {_error(summary)}, {_whose(summary)}, "
        f"is at most {upward(chosen.value)}, {on_evidence(summary.evidence)}"
    )
    if chosen.step_cap:
        sentence += f", where {caps(chosen)}"
    sentence += _vacuity(summary)
    if chosen.doubts:
        sentence += f"; but this bound should not be relied on, because {' and '.join(chosen.doubts)}"
    return f"{sentence}.{why_approximate(summary)}"


def why_approximate(summary: Summary) -> str:
    """Where a record has prior rows but is too short for the model-free bound."""
    facts = summary.model_free
    is_short = facts and not facts.stretches and summary.prior_rows and summary.evidence == "estimated"
    return f" There is no model-free bound, because {facts.reasons[0]}." if facts and is_short else ""


def _within_range(summary: Summary) -> str:
    wanders = summary.model_free and summary.model_free.within_range
    return ", while the signals, which wander, stay within their recorded range" if wanders else ""


def model_free_standing(facts: ModelFreeFacts) -> str:
    if facts.exact:
        return "a theorem for any process, up to Monte Carlo error"
    return "for any process, but approximate, because the offsets or scales saw the scored rows"


def _stretches(rows: int | None) -> str:
    return "in each row" if rows == 1 else f"over each stretch of {rows:,} rows"


def caps(bound: Bound, unit: str = "") -> str:
    """What a capped claim counts. Caps are rounded down, so that the claim as printed follows from the theorem."""
    limits = [f"{downward(bound.cap)} ({downward(math.sqrt(bound.cap))}{unit} RMS)"] if bound.cap else []
    if bound.step_cap:
        limits.append(f"{downward(bound.step_cap)} above that of {ANCHOR}")
    return f"the mean squared error {_stretches(bound.stretch_rows)} counts as at most {', and at most '.join(limits)}"


def skill_caps(skill: Skill) -> str:
    if not skill.cap:
        return "errors are capped"
    over = f"{_stretches(skill.stretch_rows)} counts as at most {downward(skill.cap)} above the baseline's"
    if not skill.step_cap:
        return f"our mean squared error {over}"
    step = f"ours {_stretches(skill.step_rows)} as at most {downward(skill.step_cap)} above that model's"
    return f"the mean squared error of {ANCHOR} {over}, and {step}"


def lead(skill: Skill, rival: str) -> str:
    """Completes a sentence whose subject is our model."""
    doubts = " and ".join(skill.doubts)
    if skill.shown:
        return (
            f"beats {rival} by at least {share_down(skill.share)} of that baseline's squared error: on the scored "
            f"rows, and later if the process goes on as recorded. Here {skill_caps(skill)}"
        )
    if skill.recorded_gain > 0:
        return (
            f"beat {rival} on the scored rows by at least "
            f"{share_down(skill.recorded_gain / skill.baseline_loss)} "
            f"of that baseline's squared error, where {skill_caps(skill)}. It is not shown to go on so, because "
            f"{doubts}"
        )
    if doubts:
        return f"is not shown to beat {rival}, because {doubts}"
    if not skill.reliable:
        return f"could not be compared with {rival}: that needs more rows, and some that are not scored"
    return f"is not shown to beat {rival}"


def _skill_sentence(summary: Summary) -> str:
    skill = summary.skill.get(summary.own_baseline)
    if not skill or not (skill.reliable or skill.doubts):
        return ""
    return (
        f"With {percent(summary.confidence)} confidence of its own, it {lead(skill, BASELINES[summary.own_baseline])}."
    )


def _verdict(summary: Summary) -> str:
    verdict = _model_free_verdict(summary) if summary.bound == MODEL_FREE else _evidence_verdict(summary)
    return " ".join(filter(None, [verdict, _skill_sentence(summary), VOUCHED.get(summary.method)]))


def _model_free_verdict(summary: Summary) -> str:
    facts = summary.model_free
    chosen = summary.chosen
    assert facts
    if math.isinf(chosen.value):
        reason = "the divergence from the prior could not be estimated" if facts.stretches else facts.reasons[0]
        return f"No model-free bound can be given, because {reason}."
    doubts = " and ".join(chosen.doubts)
    recorded = (
        f"With {percent(summary.confidence)} confidence, the capped {_error(summary)} that was to be expected on "
        f"{summary.which_rows}, {_whose(summary)}, is at most {upward(chosen.value)}{_vacuity(summary)}. "
        f"Capped means that {caps(chosen)}."
    )
    if not summary.holds_as_recorded:
        return f"{recorded} But it should not be relied on, because {doubts}."
    recorded += f" This is {model_free_standing(facts)}."
    if doubts:
        return f"{recorded} For the long run it should not be relied on, because {doubts}."
    return (
        f"{recorded} The errors look steady, so it also bounds the long-run capped error if the process goes on as it "
        f"was recorded{_within_range(summary)}."
    )
