"""Whether the record holds enough errors, and whether the prior rows foretold them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from paclti.assumptions import LARGE_FACTOR, Assumption, Finding, clear, departure
from paclti.bounds.model_free import ModelFree
from paclti.checks.case import Case
from paclti.checks.series_tests import independent_squares
from paclti.registry import MODEL_FREE

FEWEST_ERRORS = 48
_UNSTEADY_REMEDY = "Use a steady stretch of the record, or a longer one."


def too_few_errors(case: Case) -> Iterator[Finding]:
    """Errors that last for many rows count as few. A generator or limits give constants that need none."""
    residuals = case.residuals
    count = residuals.rows * independent_squares(residuals.errors @ case.problem.weights.T)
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
    rule = case.claim.rules.get(MODEL_FREE)
    if not (isinstance(rule, ModelFree) and rule.plan):
        return
    worse = float(np.median(case.sample.prior.some(32).scored_losses())) / rule.plan.guess
    better = rule.plan.guess / case.loss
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
    if MODEL_FREE in case.claim.rules and (excess := float(case.claim.statistics[MODEL_FREE].excess.mean())):
        yield departure(
            "unsteady_errors",
            Assumption.SUITABLE_CAP,
            f"the cap took {min(1.0, excess / case.loss):.0%} of the loss",
            "the errors outgrew those of the prior rows",
            _UNSTEADY_REMEDY,
            loss=case.loss + clear() * excess,
        )
