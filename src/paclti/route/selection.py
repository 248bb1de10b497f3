"""`order="auto"`: choose the family, the order and the delay.

With prior rows only they are looked at, which costs no confidence. Without, all rows are, and
every model that could have been chosen takes an equal share of α.
"""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

from paclti import registry
from paclti.data.split.record import Split, count_rows, with_history
from paclti.data.statistics.regression import lagged_rows
from paclti.errors import InputError
from paclti.families.family import Family, FamilyProblem, family_named
from paclti.families.lag_prior import advantage
from paclti.progress import Progress
from paclti.results.summary import Candidate
from paclti.route.delays import bic, find_delays
from paclti.route.problem import may_learn_lags, prepare
from paclti.settings import MOST_GAINS

_KEPT = 0.9  # of the rows, which must have all of a long model's lags before them


def select(problem: FamilyProblem, progress: Progress) -> tuple[FamilyProblem, list[Candidate]]:
    """The problem for the best candidate, and the table that it was chosen from."""
    settings = problem.settings
    record = problem.record
    is_free = bool(record.split.prior)
    delays_tried = 1
    family = "arx" if settings.lag_prior == "learned" else settings.family
    names = [family] if family else list(registry.FAMILIES)
    with progress.stage("Choosing the order"):
        delay = tuple(record.delays[: record.n_inputs].tolist())
        if record.n_inputs and settings.delay is None:
            delay, delays_tried = find_delays(
                replace(problem, record=problem.record.settled_after(_trial(problem).record.unsettled_rows)),
                [family.order for family in _members(problem, "arx", problem.rows)],
            )
        trial = _trial(prepare(problem.dataset, replace(settings, delay=delay)) if any(delay) else problem)
        members = [_members(trial, name, problem.rows) for name in names]
        candidates = [candidate for each in members for candidate in _weighed(trial, each, delay, problem)]
        long = _long_arx(problem, trial, candidates) if "arx" in names and may_learn_lags(problem) else None
    if long:
        candidates = [long.candidate] if settings.lag_prior == "learned" else [*candidates, long.candidate]
    best = min(candidates, key=lambda candidate: candidate.score)
    table = [replace(each, score=each.score - best.score, chosen=each is best) for each in candidates]
    if long and best is long.candidate:
        return long.problem, table
    picked = replace(settings, family=best.family, order=best.order, delay=best.delay, lag_prior="flat")
    chosen = prepare(problem.dataset, picked)
    return replace(chosen, candidates=1 if is_free else delays_tried * sum(map(len, members))), table


class _LongArx(NamedTuple):
    problem: FamilyProblem
    candidate: Candidate


def _long_arx(problem: FamilyProblem, trial: FamilyProblem, candidates: list[Candidate]) -> _LongArx | None:
    """The ARX model with as many lags as the rows allow, under a learned lag prior.

    BIC cannot weigh it. So its score is that of the best short ARX model, less twice its advantage over that model.
    """
    short = min((each for each in candidates if each.family == "arx"), key=lambda each: each.score)
    order = _longest_order(problem)
    is_given = problem.settings.delay is not None
    # The lags find a dead time by themselves, unless it would use up most of them.
    delay = tuple(each if is_given or each > order // 2 else 0 for each in short.delay)
    try:
        long = prepare(
            problem.dataset, replace(problem.settings, family="arx", order=order, delay=delay, lag_prior="learned")
        )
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
        kept = problem.record.split.from_row(order)
        is_short_enough = all(
            count_rows(left) >= _KEPT * count_rows(all_rows)
            for left, all_rows in zip(kept, problem.record.split, strict=True)
        )
        rows = min(map(count_rows, kept))
        return is_short_enough and family.n_gains <= MOST_GAINS and family.rows_needed <= rows

    return next(filter(is_supported, range(registry.FAMILIES["arx"].highest_order, 0, -1)), 1)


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
