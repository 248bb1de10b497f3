"""Is the lead over a baseline steady, and does it survive the spikes in our errors?"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from paclti.assumptions import MORE_EVENTS, Assumption, departure
from paclti.bounds.skill import Contest
from paclti.checks.drift import BLOCKS, clear_cuts

_REMEDY = "Compare on a steady stretch of the record, or on a longer one."


def checked_contest(
    contest: Contest, differences: Callable[[np.ndarray], np.ndarray], rows: int, earlier: np.ndarray
) -> Contest:
    """`differences` sums our squared errors less the baseline's over the first so many of the `rows`.

    `earlier` holds the same differences, row by row, on the rows that the plan was made on.
    """
    marks = np.linspace(0, rows, min(BLOCKS, rows // 4) + 1).astype(int)
    totals = differences(marks)
    blocks = np.diff(totals) / np.diff(marks)
    found = []
    # What the cap took off may be one event, whose rate is all but unknown. So may the worst of the earlier rows.
    if (spike := max(contest.excess, earlier.max() / rows)) > 0 > totals[-1]:
        loss = contest.baseline_loss + totals[-1] / rows + MORE_EVENTS * spike
        reason = "a few more spikes would cancel the lead"
        seen = "our errors have spikes that the baseline's lack"
        found.append(departure("no_skill", Assumption.STEADY_ERRORS, reason, seen, _REMEDY, loss))
    for cut in clear_cuts(blocks)[:1]:
        loss = contest.baseline_loss + max(blocks[:cut].mean(), blocks[cut:].mean())
        seen = f"it changes {cut / len(blocks):.0%} into the rows that were compared"
        found.append(departure("no_skill", Assumption.STEADY_ERRORS, "the lead is not steady", seen, _REMEDY, loss))
    return replace(contest, findings=tuple(found))
