"""Every check. A new one is a function from a `Case` to its findings, and a line in `CHECKS`."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from enum import Enum, auto

from paclti.assumptions import Finding
from paclti.bounds.claim import Claim
from paclti.checks import advice, drift, repeats, steadiness, tails, whiteness
from paclti.checks.case import Case
from paclti.systems.predictor import complement


class Scope(Enum):
    FIT = auto()  # once, however short the record is
    ONE_STEP = auto()  # the one-step errors, if there are enough
    EACH_HORIZON = auto()  # the errors of every horizon, likewise


def _against_evidence(case: Case) -> Iterable[Finding]:
    errors, parameters = complement(case.draws.averaged), case.problem.family.parameters_per_output
    return case.draws.evidence.check(case.residuals, case.regression.innovations, errors, parameters)


CHECKS: dict[Callable[[Case], Iterable[Finding]], Scope] = {
    advice.of_the_data: Scope.FIT,
    repeats.replayed_inputs: Scope.FIT,
    repeats.shared_rows: Scope.FIT,
    drift.wandering: Scope.ONE_STEP,
    drift.changing_size: Scope.EACH_HORIZON,
    drift.changing_mean: Scope.EACH_HORIZON,
    drift.changing_plant: Scope.ONE_STEP,
    drift.offsets_mismatch: Scope.FIT,
    steadiness.unforeseen_errors: Scope.EACH_HORIZON,
    steadiness.binding_cap: Scope.EACH_HORIZON,
    tails.heavy_tails: Scope.ONE_STEP,
    tails.clusters: Scope.ONE_STEP,
    _against_evidence: Scope.ONE_STEP,
    whiteness.correlated_errors: Scope.ONE_STEP,
    whiteness.periods: Scope.ONE_STEP,
    whiteness.late_inputs: Scope.ONE_STEP,
    advice.excitation: Scope.FIT,
    advice.crowded_cap: Scope.FIT,
    advice.unequal_noise: Scope.FIT,
    advice.swamping: Scope.FIT,
}


def checked(case: Case, *others: Finding) -> Claim:
    """The case's claim, with what the checks find and with `others`."""
    scopes = set(Scope) if case.draws.steps == 1 else {Scope.EACH_HORIZON}
    if case.residuals.rows < steadiness.FEWEST_ERRORS:
        scopes &= {Scope.FIT}
    found = [finding for check, scope in CHECKS.items() if scope in scopes for finding in check(case)]
    return replace(case.claim, findings=(*found, *steadiness.too_few_errors(case), *others))
