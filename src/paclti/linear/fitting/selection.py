"""`order="auto"`: choose the family, the order and the delay.

With prior rows only they are looked at, which costs no confidence. Without, all rows are, and
every model that could have been chosen takes an equal share of α. `second_look` may overrule the prior rows.
"""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from paclti.common.errors import InputError
from paclti.common.names import FAMILIES, HIGHEST_ORDERS
from paclti.common.progress import Progress
from paclti.common.settings import LONGEST_DELAY, MOST_GAINS
from paclti.core.preparation import Preparation
from paclti.core.problem import Candidate
from paclti.data.record import SHORT_DELAY, Split, count_rows, last_rows, with_history
from paclti.data.regression import CONSTANT, correlation_peak, innovations, lagged_rows
from paclti.data.structure import channel_delays
from paclti.linear.families.family import Family, FamilyProblem
from paclti.linear.families.lag_prior import advantage, by_noise_level
from paclti.linear.fitting.problem import family_problem, may_learn_lags
from paclti.linear.fitting.second_look import after_second_look
from paclti.linear.named_families import family_named

_SEARCHED_ROWS = 50000  # the last prior ones, which are held in memory to find a dead time
_RISE = 12  # rows by which a response may start before its correlation peak
_QUICK_ORDER = 6  # of a state-space model: up to it, sampling seldom takes a minute
_NOTABLY = 0.95  # of an error
_KEPT = 0.9  # of the rows, which must have all of a long model's lags before them


class Delays(NamedTuple):
    best: tuple[int, ...]
    tried: int  # how many could have been chosen where there are no prior rows


def find_delays(problem: FamilyProblem, orders: list[int]) -> Delays:
    """Short delays are all tried. With prior rows, so are those just before each input's correlation peak."""
    record = problem.record
    none = (0,) * problem.family.n_inputs
    is_free = bool(record.split.prior)
    further = range(min(SHORT_DELAY, count_rows(record.learning_spans) // 8) + 1)
    near = _Search(problem, orders, none, further)
    best = near.best(one_by_one=is_free)
    if is_free and any(base := _before_peaks(problem)):
        split = record.split.after_delay(max(base) + SHORT_DELAY)
        if count_rows(split.prior) > record.split.prior_rows / 2 and count_rows(split.scored) > problem.rows / 2:
            on_same_rows = replace(problem, record=replace(record, split=split))
            far = _Search(on_same_rows, orders, base, further)
            late = far.best(one_by_one=True)
            if far.merit(late) < _Search(on_same_rows, orders, none, further).merit(best):
                best = late
    return Delays(best, len(further))


def _before_peaks(problem: FamilyProblem) -> tuple[int, ...]:
    record = problem.record
    inputs = problem.family.n_inputs
    new = innovations(np.concatenate(list(record.chunks(last_rows(record.split.prior, _SEARCHED_ROWS), 0))))
    longest = min(record.split.prior_rows // 10 + _RISE, LONGEST_DELAY - SHORT_DELAY + _RISE)
    peaks = [correlation_peak(each, new[:, inputs:], longest) for each in new[:, :inputs].T]
    return tuple(max(peak.lag - _RISE, 0) if peak else 0 for peak in peaks)


def bic(loss: float, parameters: int, rows: int, outputs: int) -> float:
    return rows * outputs * math.log(loss) + math.log(rows) * parameters


class _Search:
    """Among the delays that are `further` rows beyond `base`."""

    def __init__(self, problem: FamilyProblem, orders: list[int], base: tuple[int, ...], further: range) -> None:
        self._problem = problem
        self._orders = orders
        self._base = base
        self._further = further
        record = replace(problem.record, delays=channel_delays(base, problem.family.n_outputs))
        self._rows = count_rows(record.learning_spans)
        self._table = lagged_rows(record, record.learning_spans, orders[-1] + further[-1])

    def best(self, one_by_one: bool) -> tuple[int, ...]:
        best = min((tuple(first + more for first in self._base) for more in self._further), key=self.merit)
        if one_by_one and len(best) > 1:
            for channel, first in enumerate(self._base):
                options = [(*best[:channel], first + more, *best[channel + 1 :]) for more in self._further]
                best = min(options, key=self.merit)
        return best

    def merit(self, delay: tuple[int, ...]) -> float:
        # A delay is a parameter too. With a smooth input all delays fit alike, and none is then best.
        cost = math.log(self._rows) * len(set(delay) - {0})
        family = self._problem.family
        table = self._table
        late = np.append(np.subtract(delay, self._base), [0] * family.n_outputs).astype(int)
        columns = [table.columns([late[channel]], [channel])[0] for channel in range(family.n_direct)]
        columns += [CONSTANT] * family.has_intercept
        for lag in range(1, self._orders[-1] + 1):
            columns += [table.columns([late[channel] + lag], [channel])[0] for channel in range(family.n_driving)]
        errors = table.nested_residuals(columns, family.output_channels) @ self._problem.scaled_weights.T
        widths = [family.n_static + order * family.n_driving for order in self._orders]
        losses = {width: float(np.sum(errors[width:] ** 2)) for width in widths}
        outputs = family.n_outputs
        return cost + min(bic(loss, width * outputs, self._rows, outputs) for width, loss in losses.items())


def prepare(preparation: Preparation) -> FamilyProblem:
    """With the order that was given, or else the one that is chosen."""
    problem = family_problem(preparation.problem())
    if problem.settings.order == "auto":
        problem = _selected(problem, preparation)
    if problem.lag_prior:  # only now, because models are compared on unweighted rows
        weighted = by_noise_level(problem.lag_prior, problem.record, problem.teaching, problem.family)
        return replace(problem, lag_prior=weighted)
    return problem


def _selected(problem: FamilyProblem, preparation: Preparation) -> FamilyProblem:
    settings = problem.settings
    record = problem.record
    is_free = bool(record.split.prior)
    delays_tried = 1
    family = "arx" if settings.lag_prior == "learned" else settings.family
    families = [family] if family else list(FAMILIES)
    with Progress(settings.progress).stage("Choosing the order"):
        delay = tuple(record.delays[: record.n_inputs].tolist())
        if record.n_inputs and settings.delay is None:
            delay, delays_tried = find_delays(
                replace(problem, record=problem.record.settled_after(_trial(problem).record.unsettled_rows)),
                [family.order for family in _members(problem, "arx", problem.rows)],
            )
        trial = _trial(family_problem(preparation.problem(delay=delay)))
        members = [_members(trial, name, problem.rows) for name in families]
        candidates = [candidate for each in members for candidate in _weighed(trial, each, delay, problem)]
        long = (
            _long_arx(problem, preparation, trial, candidates)
            if "arx" in families and may_learn_lags(problem)
            else None
        )
    if long:
        candidates = [long.candidate] if settings.lag_prior == "learned" else [*candidates, long.candidate]
    candidates = _worth_sampling(candidates, trial.rows * record.n_outputs)
    best = min(candidates, key=lambda candidate: candidate.score)
    table = [replace(each, score=each.score - best.score, chosen=each is best) for each in candidates]
    if long and best is long.candidate:
        first = replace(long.problem, selection=table)
    else:
        chosen = preparation.problem(family=best.family, order=best.order, delay=best.delay, lag_prior="flat")
        shares = 1 if is_free else delays_tried * sum(map(len, members))
        first = replace(family_problem(chosen), selection=table, candidates=shares)
    if not (settings.is_bayesian and "arx" in families and settings.lag_prior != "learned"):
        return first
    handicap = _NOTABLY**-2 if _is_slow(best) else 1.0  # so that it must be notably better on all rows too
    return after_second_look(
        first,
        long.problem if long else None,
        preparation,
        min(_longest_order(problem), _longest_past(problem)),
        handicap,
    )


def _is_slow(candidate: Candidate) -> bool:
    return candidate.family != "arx" and candidate.order > _QUICK_ORDER


def _worth_sampling(candidates: list[Candidate], values: int) -> list[Candidate]:
    """ARX is drawn exactly in seconds, so a model that may take minutes must predict better, not just be smaller."""

    def expected(each: Candidate) -> float:
        return each.loss * (1 + 2 * each.parameters / values)  # on new rows, by Mallows' C_p

    exact = min((expected(each) for each in candidates if each.family == "arx"), default=math.inf)
    return [each for each in candidates if not _is_slow(each) or expected(each) < _NOTABLY * exact]


class _LongArx(NamedTuple):
    problem: FamilyProblem
    candidate: Candidate


def _long_arx(
    problem: FamilyProblem, preparation: Preparation, trial: FamilyProblem, candidates: list[Candidate]
) -> _LongArx | None:
    """The ARX model with as many lags as the rows allow, under a learned lag prior.

    BIC cannot weigh it. So its score is that of the best short ARX model, less twice its advantage over that model.
    """
    short = min((each for each in candidates if each.family == "arx"), key=lambda each: each.score)
    order = _longest_order(problem)
    is_given = problem.settings.delay is not None
    # The lags find a dead time by themselves, unless it would use up most of them.
    delay = tuple(each if is_given or each > order // 2 else 0 for each in short.delay)
    try:
        long = family_problem(preparation.problem(family="arx", order=order, delay=delay, lag_prior="learned"))
    except InputError:
        if problem.settings.lag_prior == "learned":
            raise
        return None
    assert long.lag_prior
    rival = replace(long.record, delays=trial.record.delays)
    table = lagged_rows(rival, long.record.split.prior, short.order)
    lead = advantage(long.lag_prior, table, replace(long.family, order=short.order), long.scaled_weights)
    loss = long.noise_variance * long.family.n_outputs
    parameters = round(long.lag_prior.parameters.sum())
    return _LongArx(long, Candidate("arx", order, delay, loss, parameters, short.score - 2 * lead, False, "learned"))


def _longest_order(problem: FamilyProblem) -> int:
    """Few rows may be lost for want of a past, and enough must be left for each gain."""

    def is_supported(order: int) -> bool:
        family = family_named("arx", problem.family, order)
        kept = problem.record.settled_after(order).split
        is_short_enough = all(
            count_rows(left) >= _KEPT * count_rows(all_rows)
            for left, all_rows in zip(kept, problem.record.split, strict=True)
        )
        rows = min(map(count_rows, kept))
        return is_short_enough and family.n_gains <= MOST_GAINS and family.rows_needed <= rows

    return next(filter(is_supported, range(HIGHEST_ORDERS["arx"], 0, -1)), 1)


def _members(problem: FamilyProblem, name: str, scored_rows: int) -> list[Family]:
    """The family at each of its candidate orders that the rows can support."""
    rows = min(scored_rows, count_rows(problem.record.learning_spans) // 2)
    reach = _longest_past(problem)
    orders = family_named(name, problem.family, 1).candidate_orders
    lowest, *others = (family_named(name, problem.family, order) for order in orders)
    return [
        lowest,
        *(each for each in others if each.rows_needed <= rows and each.n_gains <= MOST_GAINS and each.order <= reach),
    ]


def _longest_past(problem: FamilyProblem) -> int:
    """The rows of past that half of the rows have. Between close gaps, a longer model could seldom be used."""
    if problem.settings.washout != "auto" or len(problem.record.dataset.segments) == 1:
        return MOST_GAINS
    if problem.record.unsettled_rows:
        return problem.record.unsettled_rows
    spans = problem.record.learning_spans
    orders = family_named("arx", problem.family, 1).candidate_orders
    return max((each for each in orders if 2 * count_rows(with_history(spans, each)) >= count_rows(spans)), default=1)


def _trial(problem: FamilyProblem) -> FamilyProblem:
    """With the rows that may be looked at as its prior rows. All candidates are weighed where all have settled."""
    record = problem.record
    if len(record.dataset.segments) > 1 and problem.settings.washout == "auto":
        record = record.settled_after(_members(problem, "arx", problem.rows)[-1].order)
    spans = record.learning_spans
    settings = replace(
        problem.settings, prior_inverse_temperature="bayes", prior_scale="auto", pole_scale="auto", executor=None
    )
    return replace(problem, record=replace(record, split=Split(spans, spans)), settings=settings)


def _weighed(
    trial: FamilyProblem, members: list[Family], delay: tuple[int, ...], problem: FamilyProblem
) -> list[Candidate]:
    found: list[Candidate] = []
    executor = problem.settings.executor
    weigh = functools.partial(_candidate, trial, delay)
    for candidate in executor.map(weigh, members) if executor else map(weigh, members):
        found.append(candidate)
        best = min(range(len(found)), key=lambda index: found[index].score)
        if len(found) - 1 - best >= members[0].patience:
            break
    return [candidate for candidate in found if math.isfinite(candidate.loss)]


def _candidate(trial: FamilyProblem, delay: tuple[int, ...], family: Family) -> Candidate:
    loss = family.least_loss(replace(trial, structure=family))
    parameters = family.n_gains + family.n_lattice
    score = bic(loss, parameters, trial.rows, family.n_outputs)
    return Candidate(family.name, family.order, delay, loss, parameters, score, chosen=False)
