"""`order="auto"`: choose the family, the order and the delay.

With prior rows only they are looked at, which costs no confidence. Without, all rows are, and
every model that could have been chosen takes an equal share of α.
"""

import functools
import math
from dataclasses import replace

from paclti import registry
from paclti.data.record import Split, count_rows
from paclti.families.family import Family, Problem, family_named
from paclti.progress import Progress
from paclti.results.summary import Candidate
from paclti.route.delays import bic, find_delays
from paclti.route.problem import prepare
from paclti.settings import MOST_GAINS


def select(problem: Problem, progress: Progress) -> tuple[Problem, list[Candidate]]:
    """The problem for the best candidate, and the table that it was chosen from."""
    settings, record = problem.settings, problem.record
    is_free, delays_tried = bool(record.split.prior), 1
    names = [settings.family] if settings.family else list(registry.FAMILIES)
    with progress.stage("Choosing the order"):
        delay = tuple(record.delays[: record.n_inputs].tolist())
        if record.n_inputs and settings.delay is None:
            delay, delays_tried = find_delays(
                problem, [family.order for family in _members(problem, "arx", problem.rows)]
            )
        trial = _trial(prepare(problem.dataset, replace(settings, delay=delay)) if any(delay) else problem)
        members = [_members(trial, name, problem.rows) for name in names]
        candidates = [candidate for each in members for candidate in _weighed(trial, each, delay, problem)]
    best = min(candidates, key=lambda candidate: candidate.score)
    table = [replace(each, score=each.score - best.score, chosen=each is best) for each in candidates]
    chosen = prepare(problem.dataset, replace(settings, family=best.family, order=best.order, delay=delay))
    return replace(chosen, candidates=1 if is_free else delays_tried * sum(map(len, members))), table


def _members(problem: Problem, name: str, scored_rows: int) -> list[Family]:
    """The family at each of its candidate orders that the rows can support."""
    rows = min(scored_rows, count_rows(problem.record.learning_spans) // 2)
    orders = family_named(name, problem.family, 1).candidate_orders
    lowest, *others = (family_named(name, problem.family, order) for order in orders)
    return [lowest, *(each for each in others if each.rows_needed <= rows and each.n_gains <= MOST_GAINS)]


def _trial(problem: Problem) -> Problem:
    """With the rows that may be looked at as its prior rows."""
    spans = problem.record.learning_spans
    settings = replace(
        problem.settings, prior_inverse_temperature="bayes", prior_scale="auto", pole_scale="auto", executor=None
    )
    return replace(problem, record=replace(problem.record, split=Split(spans, spans)), settings=settings)


def _weighed(trial: Problem, members: list[Family], delay: tuple[int, ...], problem: Problem) -> list[Candidate]:
    found: list[Candidate] = []
    executor, weigh = problem.settings.executor, functools.partial(_candidate, trial, delay)
    for candidate in executor.map(weigh, members) if executor else map(weigh, members):
        found.append(candidate)
        best = min(range(len(found)), key=lambda index: found[index].score)
        if len(found) - 1 - best >= members[0].patience:
            break
    return [candidate for candidate in found if math.isfinite(candidate.loss)]


def _candidate(trial: Problem, delay: tuple[int, ...], family: Family) -> Candidate:
    loss, parameters = family.least_loss(replace(trial, family=family)), family.n_gains + family.n_lattice
    score = bic(loss, parameters, trial.rows, family.n_outputs)
    return Candidate(family.name, family.order, delay, loss, parameters, score, chosen=False)
