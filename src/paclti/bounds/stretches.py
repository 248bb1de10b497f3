"""The bet on stretches of rows that all model-free statements rest on; `ModelFree` gives its theorem.

Its plans see the prior rows' errors, and of the scored rows only how many there are.
"""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from paclti.core.losses import Losses, remembered
from paclti.core.predictors import running_totals
from paclti.data.record import Span, count_rows

FEWEST_STRETCHES = 10  # with fewer, the price of confidence alone is a third of the cap
_MOST_STRETCHES = 2000  # more would not tighten the bound, and longer ones need a lower cap
_FEWEST_BLOCKS = 12  # on the prior rows, to judge a memory or a length by
_FAINT_CORRELATION = 0.15  # between blocks: less is taken for none, however long the record
_TELLING_ROWS = 1200  # prior rows, with fewer of which some memory is taken for granted
_HEADROOM = 1.25  # over the worst prior stretch, so that the scored rows' worst is seldom capped
_LEAST_CAP = 4.0  # times the loss, over the rows of a stretch: of a cap on a difference
_MEMORY_DRAWS = 5  # whose median is taken, so that no odd draw decides
_STEP_VALUES = 30_000  # errors that plan the step, to bound the time that it takes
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

    @property
    def price(self) -> float:
        """What each nat adds to the bound."""
        return 1 / (self.count * self.stake)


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
    return sorted({_five_leading_bits(rows) for rows in rough})


def _five_leading_bits(number: int) -> int:
    dropped = max(0, number.bit_length() - 5)
    return number >> dropped << dropped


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


def memory_for(series: np.ndarray, stated: int | str, steps: int) -> int:
    """For `series` (draw, row) of errors `steps` ahead, unless the user has `stated` it."""
    if not isinstance(stated, str):
        return max(stated, steps - 1)
    measured = statistics.median_high(error_memory(each) for each in series[:_MEMORY_DRAWS])
    # A few hundred rows cannot rule out a faint dependence, so a little is taken for granted there.
    return max(measured, steps - 1, min(4, math.ceil(_TELLING_ROWS / series.shape[1])))


class Cut(NamedTuple):
    """One way to cut the scored rows into stretches."""

    memory: int
    rows: int
    stretches: float


def cuts_to_try(series: np.ndarray, scored: int, stated_memory: int | str, steps: int) -> list[Cut]:
    memory = memory_for(series, stated_memory, steps)
    found = []
    for rows in _lengths_to_try(max(1, memory // 8, math.ceil(scored / _MOST_STRETCHES) - memory)):
        starts, cuts = stretch_starts(scored, memory, rows)
        if (count := len(starts) / cuts) < FEWEST_STRETCHES or 4 * rows > series.shape[1]:
            break
        found.append(Cut(memory, rows, count))
    return found


def fewest_scored_rows(series: np.ndarray, stated_memory: int | str, steps: int) -> int:
    """With fewer, `cuts_to_try` finds none."""
    memory = memory_for(series, stated_memory, steps)
    return (FEWEST_STRETCHES + 1) * (memory + max(1, memory // 8))


class Option(NamedTuple):
    """A plan, and its r_N if the scored rows were like the prior rows."""

    margin: float
    plan: Plan


def best_option(options: Iterable[Option]) -> Option | None:
    return min(options, key=lambda option: option.margin, default=None)


def _running_means(series: np.ndarray, rows: int) -> np.ndarray:
    totals = np.cumsum(np.pad(np.atleast_2d(series), ((0, 0), (1, 0))), axis=1)
    return ((totals[:, rows:] - totals[:, :-rows]) / rows).ravel()


def _best_bet(means: np.ndarray, cut: Cut, cap: float, expected: float, alpha: float, kl: float) -> Option:
    """A stretch multiplies the capital by τ (b − Y), with b = m₀ + 1/τ above the cap.

    For a given b, the bound is least if m₀ is the bound itself: b − (the geometric mean of b − Y) × α^(1/n).
    """
    means = means[:: 1 + len(means) // 2000]
    room = (cap - expected) / _BOLDEST * 2 ** np.arange(0, 10, 0.25)  # b, less the expected mean
    shares = np.log1p(((means.mean() - means) / room[:, None]).clip(-_BOLDEST))
    shrunk = room * np.exp(shares.mean(axis=1)) * alpha ** (1 / cut.stretches)  # 1/τ
    margins = room - shrunk + shrunk * kl / cut.stretches
    best = margins.argmin()
    return Option(
        float(margins[best]), Plan(*cut, cap, float(expected + (room - shrunk)[best]), float(1 / shrunk[best]))
    )


def plan_for_loss(losses: np.ndarray, cut: Cut, alpha: float, kl: float = 0.0) -> Option:
    """For the `kl` that is expected."""
    expected = float(losses.mean())
    means = _running_means(losses, cut.rows)
    return _best_bet(means, cut, max(2 * expected, _HEADROOM * float(means.max())), expected, alpha, kl)


def plan_for_difference(differences: np.ndarray, loss: float, cut: Cut, alpha: float) -> Option:
    """For one fixed predictor's squared errors, whose mean is `loss`, less another's."""
    expected = float(differences.mean())
    means = _running_means(differences, cut.rows)
    cap = max(_LEAST_CAP * loss / cut.rows, expected + _HEADROOM * (float(means.max()) - expected))
    return _best_bet(means, cut, max(cap, expected + _LEAST_CAP * loss / cut.rows), expected, alpha, kl=0.0)


def plan_for_step(differences: np.ndarray, loss: float, cut: Cut, nats: float) -> Option:
    """For draws' squared errors (draw, row) less those of the anchor, whose mean is `loss`.

    The cap is as high as the stake allows. A low cap would hide an overfit above it, so it has a floor. For the same
    reason the guess stays at 0: with one near the cap, KL would cost next to nothing.
    """
    means = _running_means(differences[: 1 + _STEP_VALUES // differences.shape[1]], cut.rows)
    means = means[:: 1 + len(means) // 4000]
    caps = _LEAST_CAP * loss / cut.rows * 2 ** np.r_[0:4:0.5, 4:12]
    stakes = _BOLDEST / caps
    capped = np.minimum(means, caps[:, None])
    wobble = -np.log1p(-stakes[:, None] * capped).mean(axis=1) - stakes * capped.mean(axis=1)
    margins = (wobble + nats / cut.stretches) / stakes
    best = margins.argmin()
    return Option(float(margins[best]), Plan(*cut, float(caps[best]), 0.0, float(stakes[best])))


class Stretches(NamedTuple):
    """Means of a series, with any leading axes."""

    means: np.ndarray  # (..., stretch): over each stretch's counted rows
    overall: np.ndarray  # over all rows

    @classmethod
    def of(cls, totals: Callable[[np.ndarray], np.ndarray], scored: int, plan: Plan) -> "Stretches":
        """`totals` sums the series over its first so many rows."""
        starts, _ = stretch_starts(scored, plan.memory, plan.rows)
        marks, places = np.unique(np.r_[starts, starts + plan.rows, scored], return_inverse=True)
        sums = totals(marks)
        firsts, lasts = np.split(places[:-1], 2)
        return cls((sums[..., lasts] - sums[..., firsts]) / plan.rows, sums[..., -1] / scored)

    def less(self, other: "Stretches") -> "Stretches":
        return Stretches(self.means - other.means, self.overall - other.overall)

    def capped(self, cap: float) -> "Stretches":
        """The overall mean loses what the stretches lose."""
        means = np.minimum(self.means, cap)
        return Stretches(means, self.overall - (self.means - means).mean(axis=-1))


class Bet(NamedTuple):
    """The series' expected mean is at most its measured mean + these two + `price` × (KL + ln(1/α))."""

    surcharge: np.ndarray  # m₀ − Σ_j ln(1 + τ (m₀ − Y_j)) / (nτ), less the measured mean
    excess: np.ndarray  # the mean of what the cap took off the stretches


def bet(stretches: Stretches, plan: Plan) -> Bet:
    capped = np.minimum(stretches.means, plan.cap)
    winnings = np.log1p(plan.stake * (plan.guess - capped)).mean(axis=-1)
    # Rows at the record's ends count in fewer cuts. If they err more than the others, that is added.
    counted = stretches.means.mean(axis=-1)
    measured = counted if stretches.overall.mean() > counted.mean() else stretches.overall
    return Bet(plan.guess - winnings / plan.stake - measured, (stretches.means - capped).mean(axis=-1))


def stretches_of(draws: Losses, plan: Plan, spans: Sequence[Span] = ()) -> Stretches:
    """Of some draws' losses on `spans`: by default, the scored rows."""
    scored = spans or draws.record.split.scored
    some = draws.affordable_on_rows
    return Stretches.of(lambda marks: some.totals(scored, marks), count_rows(scored), plan)


@remembered
def stretches_of_average(draws: Losses, plan: Plan, spans: tuple[Span, ...] = ()) -> Stretches:
    """Of their averaged predictor's, shaped as one chain of one draw."""
    scored = spans or draws.record.split.scored
    return Stretches.of(
        lambda marks: running_totals(draws.averaged_errors(scored), marks)[None], count_rows(scored), plan
    )
