"""Is the lead over a baseline steady, and does it survive what the cap took off?"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from paclti.assumptions import Assumption, clear, departure
from paclti.bounds.skill import Contest
from paclti.checks.drift import BLOCKS, clear_cuts

_REMEDY = "Compare on a steady stretch of the record, or on a longer one."


def checked_contest(contest: Contest, differences: Callable[[np.ndarray], np.ndarray], rows: int) -> Contest:
    """`differences` sums our squared errors less the baseline's over the first so many of the `rows`."""
    marks = np.linspace(0, rows, min(BLOCKS, rows // 4) + 1).astype(int)
    totals = differences(marks)
    blocks, found = np.diff(totals) / np.diff(marks), []
    if contest.excess:
        # It may be one event, whose rate is all but unknown.
        loss = contest.baseline_loss + totals[-1] / rows + clear() * contest.excess
        reason = "the cap took a notable part of the lead"
        seen = "our errors have spikes that the baseline's lack"
        found.append(departure("no_skill", Assumption.STEADY_ERRORS, reason, seen, _REMEDY, loss))
    for cut in clear_cuts(blocks)[:1]:
        loss = contest.baseline_loss + max(blocks[:cut].mean(), blocks[cut:].mean())
        seen = f"it changes {cut / len(blocks):.0%} into the rows that were compared"
        found.append(departure("no_skill", Assumption.STEADY_ERRORS, "the lead is not steady", seen, _REMEDY, loss))
    return replace(contest, findings=tuple(found))
