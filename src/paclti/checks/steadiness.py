"""Whether the model-free bound speaks of the long run too: that is, whether the errors are steady."""

from collections.abc import Iterator

import numpy as np

from paclti.bounds.rule import Sample
from paclti.bounds.stretches import Plan
from paclti.checks.assumptions import LEAST_ROWS
from paclti.checks.drift import Yardstick, error_changes
from paclti.data.record import count_rows, row_in
from paclti.data.residuals import Residuals
from paclti.rounding import number

_MOST_CAPPED = 0.1
_USUAL_RATIOS = (2 / 3, 2.0)  # of the scored rows' error to what the prior rows led one to expect
_BATCHES = 8  # in each quarter
_CLEAR = 2.0  # standard errors


def unsteadiness(
    sample: Sample, residuals: Residuals, plan: Plan, capped_share: float, yardstick: Yardstick
) -> Iterator[str]:
    """Each reason to doubt it. Skipped and counted rows are judged alike."""
    draws, record = sample.posterior, sample.posterior.evidence.record
    if residuals.rows < LEAST_ROWS:
        yield "the record is too short to tell whether the errors are steady"
        return
    if capped_share > _MOST_CAPPED:
        yield f"the cap took {capped_share:.0%} of the loss, so the errors outgrew those of the prior rows"
    if not _USUAL_RATIOS[0] <= (ratio := yardstick.loss / plan.guess) <= _USUAL_RATIOS[1]:
        yield f"the scored rows' error is {ratio:.2g} times the prior rows'"
    # The posterior has adapted to the scored rows. The prior has not, so it shows what a further period would bring.
    elif (ratio := float(np.median(sample.prior.loss)) / plan.guess) > _USUAL_RATIOS[1]:
        yield f"what the prior rows taught errs {ratio:.2g} times as much on the scored rows"
    yield from error_changes(residuals, draws.evidence, yardstick)

    scored = record.split.scored
    marks = np.linspace(0, count_rows(scored), 4 * min(_BATCHES, count_rows(scored) // 4) + 1).astype(int)
    means = (np.diff(draws.some(4).totals(scored, marks).mean(axis=(0, 1))) / np.diff(marks)).reshape(4, -1)
    surely = means.mean(axis=1) - _CLEAR * means.std(axis=1, ddof=1) / np.sqrt(means.shape[1])
    if surely.max() > yardstick.bound:
        worst = int(surely.argmax())
        start = record.dataset.locate(*row_in(scored, int(marks[worst * means.shape[1]])))
        yield f"in the quarter of the scored rows from {start} the error is {number(means[worst].mean())}"
