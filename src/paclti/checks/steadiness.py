"""Whether the record holds enough errors, and whether the prior rows foretold them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from paclti.assumptions import LARGE_FACTOR, MORE_EVENTS, Assumption, Finding, departure
from paclti.checks.case import Case
from paclti.checks.series_tests import independent_squares

FEWEST_ERRORS = 48
_UNSTEADY_REMEDY = "Use a steady stretch of the record, or a longer one."


def too_few_errors(case: Case) -> Iterator[Finding]:
    """Errors that last for many rows count as few. A generator or limits give constants that need none."""
    residuals = case.residuals
    count = residuals.rows * independent_squares(residuals.errors @ case.weights.T)
    if count < FEWEST_ERRORS:
        found = departure(
            "unchecked",
            Assumption.SHORT_MEMORY,
            "the record holds too few independent errors to estimate the constants or check the assumptions",
            f"its {residuals.rows:,} rows after the start-up are worth {int(count)}, and {FEWEST_ERRORS} are needed",
            "Give a longer record.",
        )
        is_estimated = not case.draws.evidence.is_theorem
        yield replace(found, breaks=found.breaks | {Assumption.RIGHT_CONSTANTS}) if is_estimated else found


def unforeseen_errors(case: Case) -> Iterator[Finding]:
    """The posterior has adapted to the scored rows. The prior has not, so it shows what a new period would bring."""
    prior = case.sample.prior
    if not case.record.split.prior:
        return
    guess = float(prior.on_prior_rows.expected.mean())
    worse = float(np.median(prior.some(32).scored_losses())) / guess
    better = guess / case.loss
    if worse > LARGE_FACTOR:
        reason = f"what the prior rows taught errs {worse:.2g} times as much on the scored rows"
        seen = "the plant, its noise or its inputs have changed"
        yield departure("unsteady_errors", Assumption.PRIOR_CARRIES_OVER, reason, seen, _UNSTEADY_REMEDY)
    elif better > LARGE_FACTOR:
        reason = f"the scored rows' error is {1 / better:.2g} times the prior rows'"
        seen = "they may be a quiet spell"
        yield departure("unsteady_errors", Assumption.SUITABLE_CAP, reason, seen, _UNSTEADY_REMEDY)


def binding_cap(case: Case) -> Iterator[Finding]:
    """What the cap took off is measured and not bounded. It may be one event, whose rate is all but unknown."""
    for name, rule in case.claim.rules.items():
        if excess := case.claim.excess(name):
            (broken,) = rule.assumes & {Assumption.SUITABLE_CAP, Assumption.SUITABLE_STEP_CAP}
            reason = f"the cap took {min(1.0, excess / case.loss):.0%} of the loss"
            seen = "the errors outgrew those of the prior rows"
            yield departure("unsteady_errors", broken, reason, seen, _UNSTEADY_REMEDY, case.loss + MORE_EVENTS * excess)
