"""From a trace to its summary, at one confidence and for one chosen bound."""

import math
from dataclasses import fields, replace

from paclti.bounds.claim import Bound
from paclti.bounds.renyi import renyi_constants
from paclti.bounds.rule import means_of
from paclti.divergence.estimate import Divergence
from paclti.errors import Notice
from paclti.evidence.evidence import evidence_named
from paclti.results.findings import ONE_STEP
from paclti.results.summary import Description, DivergenceFigures, Summary
from paclti.results.trace import Trace
from paclti.rounding import percent, upward


def summarise(trace: Trace, confidence: float | None = None, bound: str | None = None) -> Summary:
    own = trace.findings.description
    described = replace(own, confidence=confidence or own.confidence, bound=bound or own.bound)
    claim, divergence = trace.claim(ONE_STEP), trace.divergence()
    bounds = {name: claim.bound(name, divergence, described.alpha, described.output_variance) for name in claim.rules}
    summary = Summary(
        **{field.name: getattr(described, field.name) for field in fields(Description)},
        divergence=DivergenceFigures(divergence.log_d2, divergence.log_d2_mcse, divergence.kl, divergence.kl_mcse),
        constants=renyi_constants(means_of(claim.statistics["renyi"]), described.alpha, claim.terms),
        inflation=claim.terms.inflation,
        bounds=bounds,
        warnings=_warnings(trace.findings.notices, described, bounds, divergence),
        verdict="",
        reliable=False,
    )
    return replace(
        summary, verdict=_verdict(summary), reliable=math.isfinite(summary.chosen.value) and not summary.doubts
    )


def _warnings(
    notices: list[Notice], described: Description, bounds: dict[str, Bound], divergence: Divergence
) -> list[Notice]:
    # Nobody is misled by a vacuous bound that should be larger still.
    found = [each for each in notices if not (each.code == "constants_unreliable" and bounds["renyi"].vacuous)]
    if divergence.problems:
        found.append(Notice("divergence_unreliable", " ".join(divergence.problems[:2])))
    if bounds[described.bound].vacuous:
        remedy = "" if described.bound == "kl" else " Try bound='kl'."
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


def on_evidence(name: str) -> str:
    return f"on {name} evidence ({evidence_named(name).standing})"


def _verdict(summary: Summary) -> str:
    chosen = summary.chosen
    if math.isinf(chosen.value):
        return f"No {summary.bound} bound can be given, because the divergence from the prior could not be estimated."
    weighted = "weighted " if summary.settings.weights else ""
    sentence = (
        f"With {percent(summary.confidence)} confidence, the long-run {weighted}mean squared one-step error, "
        f"averaged over the posterior's predictors, is at most {upward(chosen.value)}, {on_evidence(summary.evidence)}"
    )
    if chosen.vacuous:
        sentence += ", which is vacuous: no better than the outputs' variance"
    if summary.doubts:
        sentence += f"; but this bound should not be relied on, because {' and '.join(summary.doubts)}"
    return sentence + "."
