"""Every check. A new one is a function from a `Case` to its findings, and a line in `CHECKS`."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from enum import Enum, auto

from paclti.bounds.claim import Claim
from paclti.checks import advice, drift, errors, experiment
from paclti.checks.case import Case
from paclti.common.assumptions import Finding


class Scope(Enum):
    FIT = auto()  # once, however short the record is
    ONE_STEP = auto()  # the one-step errors, if there are enough
    EACH_OUTPUT = auto()  # those, and each output's alone
    EACH_CLAIM = auto()  # those, and the errors of every horizon


def _against_evidence(case: Case) -> Iterable[Finding]:
    parameters = case.problem.parameters_per_output
    return case.draws.evidence.check(case.residuals, case.regression.innovations, case.draws.average, parameters)


CHECKS: dict[Callable[[Case], Iterable[Finding]], Scope] = {
    advice.of_the_data: Scope.FIT,
    experiment.replayed_inputs: Scope.FIT,
    experiment.shared_rows: Scope.FIT,
    experiment.copied_outputs: Scope.FIT,
    drift.wandering: Scope.ONE_STEP,
    drift.changing_size: Scope.EACH_CLAIM,
    drift.changing_mean: Scope.EACH_CLAIM,
    drift.changing_plant: Scope.EACH_OUTPUT,
    drift.offsets_mismatch: Scope.FIT,
    errors.unforeseen_errors: Scope.EACH_CLAIM,
    experiment.outputs_among_inputs: Scope.EACH_CLAIM,
    errors.binding_cap: Scope.FIT,
    errors.miscalibrated: Scope.FIT,
    errors.heavy_tails: Scope.EACH_OUTPUT,
    errors.clusters: Scope.EACH_OUTPUT,
    _against_evidence: Scope.ONE_STEP,
    errors.correlated_errors: Scope.ONE_STEP,
    errors.periods: Scope.ONE_STEP,
    errors.late_inputs: Scope.ONE_STEP,
    advice.excitation: Scope.FIT,
    advice.repeating_times: Scope.FIT,
    advice.season_clock: Scope.FIT,
    advice.start_up_cost: Scope.FIT,
    experiment.feedback: Scope.FIT,
    experiment.slow_sensors: Scope.FIT,
    advice.crowded_cap: Scope.FIT,
    advice.swamping: Scope.FIT,
}


# These take the inputs for what drives the outputs, which columns of forecasts do not.
_OF_INPUTS = {
    experiment.outputs_among_inputs,
    experiment.replayed_inputs,
    experiment.feedback,
    drift.changing_plant,
    errors.late_inputs,
    advice.excitation,
}


def checked(case: Case, widest: Scope, *others: Finding) -> Claim:
    """The case's claim, with `others` and with what the checks from the `widest` scope on find."""
    scopes = {scope for scope in Scope if scope.value >= widest.value}
    if case.residuals.rows < errors.FEWEST_ERRORS:
        scopes &= {Scope.FIT}
    skipped = _OF_INPUTS if case.problem.dataset.has_forecasts else set()
    found = [
        finding
        for check, scope in CHECKS.items()
        if scope in scopes and check not in skipped
        for finding in check(case)
    ]
    found = drift.as_a_short_test(case, [*found, *errors.too_few_errors(case)])
    return replace(case.claim, findings=(*found, *others))
