"""The model-free bound's choices. They see the prior rows' errors, and of the scored rows only how many there are."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

FEWEST_STRETCHES = 10
_MOST_STRETCHES = 2000  # more would not tighten the bound, and longer ones need a lower cap
_FEWEST_BLOCKS = 12  # on the prior rows, to judge a memory or a length by
_FAINT_CORRELATION = 0.15
_TELLING_ROWS = 1200
_HEADROOM = 1.25
_EXPECTED_KL = 0.5
_BOLDEST = 0.95  # of the largest stake allowed, at which one capped stretch would lose everything


@dataclass(frozen=True)
class Plan:
    memory: int
    rows: int
    count: int
    cap: float
    guess: float
    stake: float
    seed: int  # of the coin


def stretch_starts(lengths: Sequence[int], memory: int, rows: int, seed: int) -> np.ndarray:
    """Each stretch's first counted row, counted through the scored spans. None crosses a gap.

    A coin decides between `memory` skipped rows and one more, so that stretches cannot lock to a period.
    """
    rng, starts, before = np.random.default_rng([seed, 9]), [], 0
    for length in lengths:
        ends = np.cumsum(memory + rows + rng.integers(2, size=length // (memory + rows)))
        starts.append(before + ends[ends <= length] - rows)
        before += length
    return np.concatenate(starts)


def error_memory(losses: np.ndarray) -> int:
    """The least m, by doubling, at which blocks of m rows no longer tell much of the next block but one."""
    memory = 1
    while len(losses) // (2 * memory) >= _FEWEST_BLOCKS:
        count = len(losses) // memory
        ranks = rankdata(losses[: count * memory].reshape(count, memory).mean(axis=1)) - (count + 1) / 2
        correlation = ranks[2:] @ ranks[:-2] / max(ranks @ ranks, 1e-300)
        # Between single rows even a strong dependence of the volatility is faint, so the threshold grows with m.
        if correlation < max(2 / math.sqrt(count), _FAINT_CORRELATION * min(1, math.sqrt(memory / 64))):
            break
        memory *= 2
    return memory


def plan_stretches(
    losses: np.ndarray, lengths: Sequence[int], alpha: float, memory: int | None, least_memory: int, seed: int
) -> Plan | str:
    """The plan that would give the least bound if the scored rows were like `losses`; or why there is none."""
    if memory is None:
        # A few hundred rows cannot rule out a faint dependence, so a little is taken for granted there.
        memory = max(error_memory(losses), least_memory, min(4, math.ceil(_TELLING_ROWS / len(losses))))
    guess, totals, best = float(losses.mean()), np.append(0, np.cumsum(losses)), None
    shortest = max(1, math.ceil(sum(lengths) / _MOST_STRETCHES) - memory)
    for rows in np.unique(np.round(shortest * 2 ** np.arange(0, 12, 0.5))).astype(int).tolist():
        count = len(stretch_starts(lengths, memory, rows, seed))
        if count < FEWEST_STRETCHES or 4 * rows > len(losses):
            break
        # Every window and not only those of one cut, so that neither the cap nor the choice hangs on where it falls.
        means = (totals[rows:] - totals[:-rows]) / rows
        cap, means = max(2 * guess, _HEADROOM * float(means.max())), means[:: 1 + len(means) // 2000]
        stakes = _BOLDEST / (cap - guess) * 2 ** -np.arange(0, 10, 0.25)
        wobble = -np.log1p(np.outer(stakes, means.mean() - means)).mean(axis=1)
        margins = (wobble + (_EXPECTED_KL - math.log(alpha)) / count) / stakes
        if best is None or margins.min() < best[0]:
            best = margins.min(), Plan(memory, rows, count, cap, guess, float(stakes[margins.argmin()]), seed)
    if best is None:
        return (
            f"the rows hold fewer than {FEWEST_STRETCHES} stretches, with {memory} row(s) skipped before each. "
            "Give a longer record, or a shorter memory"
        )
    return best[1]
