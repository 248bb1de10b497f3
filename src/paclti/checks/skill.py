"""Is the lead over a baseline steady?"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from paclti.assumptions import Assumption, departure
from paclti.bounds.skill import Contest
from paclti.checks.drift import BLOCKS, clear_cuts

_REMEDY = "Compare on a steady stretch of the record, or on a longer one."


def checked_contest(contest: Contest, differences: Callable[[np.ndarray], np.ndarray], rows: int) -> Contest:
    """`differences` sums our squared errors less the baseline's over the first so many of the `rows`."""
    marks = np.linspace(0, rows, min(BLOCKS, rows // 4) + 1).astype(int)
    totals = differences(marks)
    blocks = np.diff(totals) / np.diff(marks)
    found = []
    for cut in clear_cuts(blocks)[:1]:
        loss = contest.baseline_loss + max(blocks[:cut].mean(), blocks[cut:].mean())
        seen = f"it changes {cut / len(blocks):.0%} into the rows that were compared"
        found.append(departure("no_skill", Assumption.STEADY_ERRORS, "the lead is not steady", seen, _REMEDY, loss))
    return replace(contest, findings=tuple(found))
