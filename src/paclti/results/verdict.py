"""From a trace to its summary, at one confidence and for one chosen bound."""

import math
from dataclasses import fields, replace

from paclti.bounds.claim import Bound
from paclti.bounds.renyi import renyi_constants
from paclti.bounds.rule import means_of
from paclti.divergence.estimate import Divergence
from paclti.errors import InputError, Notice
from paclti.evidence.evidence import evidence_named
from paclti.registry import EXTERNAL, GIVEN, MODEL_FREE, NUMPYRO
from paclti.results.findings import ONE_STEP
from paclti.results.further import anchor_facts, holdout, horizon_bounds, output_bounds, skills
from paclti.results.standing import judged, warnings_of
from paclti.results.summary import Description, DivergenceFigures, ModelFreeFacts, Summary
from paclti.results.trace import Trace
from paclti.rounding import number, percent, share_down, upward

BASELINES = {"last": "repeating the last value", "mean": "always predicting the mean"}
_VACUOUS = ", which is vacuous: no better than the outputs' variance"
VOUCHED = {
    GIVEN: "You vouch that the model was made without the scored rows.",
    NUMPYRO: "You vouch that the model and its priors were written without the scored rows, and read no other data.",
    EXTERNAL: "The draws were made elsewhere: you vouch that their prior has not seen the scored rows.",
}


def summarise(trace: Trace, confidence: float | None = None, bound: str | None = None) -> Summary:
    own = trace.findings.description
    described = replace(own, confidence=confidence or own.confidence, bound=bound or own.bound)
    claim = trace.claim(ONE_STEP)
    divergence = trace.divergence()
    if described.bound not in claim.rules:
        raise InputError(f"This trace was made before there was a {described.bound} bound. Sample it again.")
    bounds = {name: claim.bound(name, divergence, described.alpha, described.output_variance) for name in claim.rules}
    horizons = horizon_bounds(trace, described, divergence)
    summary = Summary(
        **{field.name: getattr(described, field.name) for field in fields(Description)},
        divergence=DivergenceFigures(divergence.log_d2, divergence.log_d2_mcse, divergence.kl, divergence.kl_mcse),
        constants=renyi_constants(means_of(claim.renyi_statistics), described.alpha, claim.terms),
        inflation=claim.terms.inflation,
        bounds=bounds,
        warnings=[],
        verdict="",
        reliable=False,
        model_free=trace.findings.model_free,
        anchor=anchor_facts(claim, described.bound, bounds[described.bound], described.alpha),
        skill=skills(trace, ONE_STEP, divergence, described.alpha),
        per_output=output_bounds(trace, described, divergence),
        horizons=horizons,
        holdout=holdout(trace, bounds[described.bound].value, horizons or {}),
    )
    summary = judged(summary, trace)
    warnings = [*_warnings(warnings_of(summary, trace), described, bounds, divergence), *_no_skill(summary)]
    return replace(summary, warnings=warnings, verdict=_verdict(summary), reliable=bool(summary.chosen.reliable))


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
                f"The {described.bound} bound is no better than always predicting the mean.{remedy} "
                "More rows or a better order help.",
            )
        )
    return found


def _no_skill(summary: Summary) -> list[Notice]:
    """Where the comparison cannot be planned, the bound itself is held against the last value's error."""
    skill = summary.skill.get(summary.own_baseline)
    rival = BASELINES[summary.own_baseline]
    if skill and (skill.reliable or skill.doubts):
        if skill.shown or not (summary.chosen.reliable or model_free_stands(summary)):
            return []
        cause = f", because {' and '.join(skill.doubts)}" if skill.doubts else ""
        seen = f"The model is not shown to be better than {rival}, whose error is {number(skill.baseline_loss)}{cause}."
    elif summary.persistence_loss <= summary.chosen.value < math.inf:
        seen = (
            f"The {summary.bound} bound, {upward(summary.chosen.value)}, is no better than repeating the last value, "
            f"whose error is {number(summary.persistence_loss)}. So it does not show that the model is of use."
        )
    else:
        return []
    return [Notice("no_skill", f"{seen} More rows, a longer sample time or a horizon of several steps may show it.")]


def skill_sentence(summary: Summary) -> str:
    skill = summary.skill.get(summary.own_baseline)
    if not skill or not (skill.reliable or skill.doubts):
        return ""
    if not skill.shown:
        return f"It is not shown to beat {BASELINES[summary.own_baseline]}."
    return (
        f"It beats {BASELINES[summary.own_baseline]} by at least {share_down(skill.share)} of that baseline's error "
        f"(with {percent(summary.confidence)} confidence of its own, for capped errors)."
    )


def on_evidence(name: str) -> str:
    return f"on {name} evidence ({evidence_named(name).standing})"


def _verdict(summary: Summary) -> str:
    verdict = _model_free_verdict(summary) if summary.bound == MODEL_FREE else _verdict_with_fallback(summary)
    return " ".join(filter(None, [verdict, skill_sentence(summary), VOUCHED.get(summary.method)]))


def _verdict_with_fallback(summary: Summary) -> str:
    verdict = _evidence_verdict(summary)
    if not summary.chosen.reliable and model_free_stands(summary):
        together = percent(max(0.0, 1 - 2 * (1 - summary.confidence)))
        verdict += (
            f" The model-free bound stands: {_long_run(summary)} is at most {upward(summary.bounds[MODEL_FREE].value)}"
            f"{_within_range(summary)}, with {percent(summary.confidence)} confidence if you rely on it alone, and "
            f"{together} as one of these two."
        )
    return verdict


def _error(summary: Summary) -> str:
    kind = "one-step" if summary.settings.past_outputs else "simulation"
    return f"{'weighted ' if summary.settings.weights else ''}mean squared {kind} error"


def _whose(summary: Summary) -> str:
    return "for the given model" if summary.method == GIVEN else "averaged over the posterior's predictors"


def _evidence_verdict(summary: Summary) -> str:
    chosen = summary.chosen
    if math.isinf(chosen.value):
        return f"No {summary.bound} bound can be given, because the divergence from the prior could not be estimated."
    sentence = (
        f"With {percent(summary.confidence)} confidence, the long-run {_error(summary)}, {_whose(summary)}, "
        f"is at most {upward(chosen.value)}, {on_evidence(summary.evidence)}"
    )
    if summary.anchor:
        sentence += ", with the draws' errors capped where they far exceed the anchor's"
    if chosen.vacuous:
        sentence += _VACUOUS
    if chosen.doubts:
        sentence += f"; but this bound should not be relied on, because {' and '.join(chosen.doubts)}"
    return sentence + "."


def model_free_stands(summary: Summary) -> bool:
    bound = summary.bounds.get(MODEL_FREE)
    return bool(bound and bound.reliable and not bound.vacuous)


def _long_run(summary: Summary) -> str:
    return f"the errors look steady, so their long-run mean square, {capped(summary)},"


def _within_range(summary: Summary) -> str:
    wanders = summary.model_free and summary.model_free.within_range
    return ", while the signals, which wander, stay within their recorded range" if wanders else ""


def capped(summary: Summary) -> str:
    assert summary.model_free
    return f"capped at {number(summary.model_free.cap)} over each stretch of {summary.model_free.stretch_rows} row(s)"


def model_free_standing(facts: ModelFreeFacts) -> str:
    if facts.exact:
        return "a theorem for any process, up to Monte Carlo error"
    return "for any process, but approximate, because the offsets or scales saw the scored rows"


def _model_free_verdict(summary: Summary) -> str:
    facts = summary.model_free
    chosen = summary.chosen
    assert facts
    if math.isinf(chosen.value):
        reason = "the divergence from the prior could not be estimated" if facts.stretches else facts.reasons[0]
        return f"No model-free bound can be given, because {reason}."
    recorded = (
        f"With {percent(summary.confidence)} confidence, the {_error(summary)} that was to be expected over the "
        f"recorded period, {capped(summary)} and {_whose(summary)}, is at most "
        f"{upward(chosen.value)} (model-free: {model_free_standing(facts)}){_VACUOUS if chosen.vacuous else ''}."
    )
    if chosen.doubts:
        return f"{recorded} For the long run it should not be relied on, because {' and '.join(chosen.doubts)}."
    return f"{recorded} The errors look steady, so it also bounds the long-run capped error{_within_range(summary)}."
