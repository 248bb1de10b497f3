"""The model-free bound's choices. They see the prior rows' errors, and of the scored rows only how many there are."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from paclti.bounds.rule import EXPECTED_KL

FEWEST_STRETCHES = 10
_MOST_STRETCHES = 2000  # more would not tighten the bound, and longer ones need a lower cap
_FEWEST_BLOCKS = 12  # on the prior rows, to judge a memory or a length by
_FAINT_CORRELATION = 0.15
_TELLING_ROWS = 1200
_HEADROOM = 1.25
_STARTS_A_STRETCH = 32  # at least; so that a long record needs no more memory than a short one
_BOLDEST = 0.95  # of the largest stake allowed, at which one capped stretch would lose everything


@dataclass(frozen=True)
class Plan:
    memory: int
    rows: int
    count: float  # of stretches in a cut, on average
    cap: float
    guess: float
    stake: float


def _stride(rows: int) -> int:
    """Between the starts of successive cuts. It divides `rows`, so that all rows count equally often."""
    return math.gcd(rows, 1 << max(0, (rows // _STARTS_A_STRETCH).bit_length() - 1))


def stretch_starts(scored: int, memory: int, rows: int) -> tuple[np.ndarray, int]:
    """The first counted row of every cut's stretches, and the number of cuts. Every so-many-th start is of one cut.

    The scored rows are taken in order, across gaps too: the theorem asks nothing of the process, and so no segment
    is too short to count.
    """
    stride = _stride(rows)
    return np.arange(memory, scored - rows + 1, stride), math.ceil((memory + rows) / stride)


def _lengths_to_try(shortest: int) -> list[int]:
    """Two an octave, each a multiple of a high power of 2."""
    rough = np.round(shortest * 2 ** np.arange(0, 12, 0.5)).astype(int).tolist()
    return sorted({rows - rows % (1 << max(0, rows.bit_length() - 5)) for rows in rough})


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


def plan_stretches(losses: np.ndarray, scored: int, alpha: float, memory: int | None, least_memory: int) -> Plan | str:
    """The plan that would give the least bound if the scored rows were like `losses`; or why there is none."""
    if memory is None:
        # A few hundred rows cannot rule out a faint dependence, so a little is taken for granted there.
        memory = max(error_memory(losses), least_memory, min(4, math.ceil(_TELLING_ROWS / len(losses))))
    guess, totals, best = float(losses.mean()), np.append(0, np.cumsum(losses)), None
    for rows in _lengths_to_try(max(1, memory // 8, math.ceil(scored / _MOST_STRETCHES) - memory)):
        starts, cuts = stretch_starts(scored, memory, rows)
        if (count := len(starts) / cuts) < FEWEST_STRETCHES or 4 * rows > len(losses):
            break
        means = (totals[rows:] - totals[:-rows]) / rows
        cap, means = max(2 * guess, _HEADROOM * float(means.max())), means[:: 1 + len(means) // 2000]
        stakes = _BOLDEST / (cap - guess) * 2 ** -np.arange(0, 10, 0.25)
        wobble = -np.log1p(np.outer(stakes, means.mean() - means)).mean(axis=1)
        margins = (wobble + (EXPECTED_KL - math.log(alpha)) / count) / stakes
        if best is None or margins.min() < best[0]:
            best = margins.min(), Plan(memory, rows, count, cap, guess, float(stakes[margins.argmin()]))
    if best is None:
        return (
            f"the rows hold fewer than {FEWEST_STRETCHES} stretches, with {memory} row(s) skipped before each. "
            "Give a longer record, or a shorter memory"
        )
    return best[1]
