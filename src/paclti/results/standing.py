"""Which of a certificate's statements stand. Each is judged on its own findings, against its own value."""

import math
from collections.abc import Sequence
from dataclasses import replace

from paclti.assumptions import Assumption, Finding, doubts
from paclti.bounds.claim import Bound
from paclti.errors import Notice
from paclti.registry import MODEL_FREE
from paclti.results.findings import ONE_STEP, horizon_key, output_key
from paclti.results.summary import Summary
from paclti.results.trace import Trace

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
    remedy = f"The {summary.bound} bound stands against this, but the bounds of single models do not."
    others = [each for each in of_single_models if each not in of_the_verdict]
    found += [replace(each, remedy=f"{remedy} {each.remedy}") if each.remedy else each for each in others]
    for finding in found:
        by_code.setdefault(finding.code, []).append(finding)
    return [Notice(code, _message(findings)) for code, findings in by_code.items()]


def _message(findings: list[Finding]) -> str:
    """Each thing that was seen, once, and then the first one's remedy."""
    sentences = dict.fromkeys([*(each.message for each in findings), findings[0].remedy])
    return " ".join(sentences).strip()
