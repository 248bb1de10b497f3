"""Whether the record holds enough errors, and whether the prior rows foretold them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from paclti.assumptions import LARGE_FACTOR, Assumption, Finding, advice, departure
from paclti.bounds.claim import chosen_bound
from paclti.checks.case import Case
from paclti.checks.series_tests import independent_squares

FEWEST_ERRORS = 48  # the tests compare at least 12 blocks of 4
_NOTABLE_SHARE = 0.1  # of the loss; about the least margin that a record of ordinary length gives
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
    """The claim is for the capped error whatever the caps take, but then it says less about the plain one."""
    name = chosen_bound(case.sample.prior, case.problem.alpha)
    if (share := case.claim.excess(name) / case.loss) > _NOTABLE_SHARE:
        yield advice(
            "capped",
            f"The caps took {min(1.0, share):.0%} of the measured error, in spells worse than any in the prior rows. "
            "The bound includes that as measured, but more such spells are not covered. Look for outliers, or give a "
            "record whose first half holds such spells too.",
        )
