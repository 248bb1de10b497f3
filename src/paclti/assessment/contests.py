"""Our model against each baseline, on the scored rows."""

import math
from typing import NamedTuple

import numpy as np

from paclti.bounds.anchored import step_bet, step_memory, step_on
from paclti.bounds.skill import Contest, contest, contest_options
from paclti.bounds.stretches import Plan, memory_for, stretches_of, stretches_of_average
from paclti.checks.case import Case
from paclti.checks.drift import checked_contest
from paclti.core.baselines import Repeating
from paclti.core.losses import PLANNING_ROWS
from paclti.core.predictors import Predictors, running_totals
from paclti.core.problem import Problem, Rival
from paclti.data.record import Span, Split, count_rows, last_rows


class Opponent(NamedTuple):
    predictors: Predictors
    split: Split  # the rows on which it has settled, and that it was not fitted to


def opponents(case: Case) -> dict[str, Opponent]:
    problem = case.problem
    record = case.record
    baselines: dict[str, Rival] = {"last": Repeating(1, np.zeros(record.n_outputs))}
    if not problem.settings.past_outputs:
        early = record.as_recorded()
        total = sum(rows.sum(axis=0) for rows in early.chunks(record.learning_spans, 0))
        mean = total / count_rows(record.learning_spans)
        baselines["mean"] = Repeating(0, (early.offsets + mean)[record.n_inputs :])
    found = {}
    for name, baseline in (baselines | dict(problem.baselines)).items():
        theirs = baseline.predictors(record.origin.offsets, case.draws.steps)
        split = record.split._replace(scored=problem.unseen(problem.seen.get(name, ())))
        found[name] = Opponent(theirs, split.from_row(_settling(problem, theirs)))
    return found


def contests(case: Case) -> dict[str, Contest]:
    return {name: _against(case, *each) for name, each in opponents(case).items()}


def _settling(problem: Problem, theirs: Predictors) -> int:
    """A baseline's start-up error would flatter us."""
    origin = problem.record.origin
    mean, covariance = origin.dataset.moments
    sizes = np.sqrt(np.diag(covariance)) + np.abs(theirs.centred(mean[None], np.zeros(1, int))[0])
    return theirs.settling(
        sizes, problem.weights, float(np.trace(problem.weights @ problem.pilot.noise @ problem.weights.T))
    )


def _against(case: Case, theirs: Predictors, split: Split) -> Contest:
    problem = case.problem
    prior = case.sample.prior
    if not (rows := count_rows(split.scored)):
        return Contest(math.inf)
    loss = float(running_totals(prior.by_row(theirs, split.scored), np.array([rows])).item()) / rows
    if not split.prior:
        return Contest(loss)
    spans = last_rows(split.prior, PLANNING_ROWS)
    expected = np.hstack(list(prior.averaged_errors(spans)))[0] * prior.on_prior_rows.optimism
    theirs_before = np.hstack(list(prior.by_row(theirs, spans)))[0]
    has_step = prior.loss.size > 1
    memory = memory_for((expected - theirs_before)[None], problem.settings.memory, prior.steps)
    memory = max(memory, step_memory(prior)) if has_step else memory
    options = contest_options(expected, theirs_before, rows, problem.alpha, memory, prior.steps)
    if not options:
        return Contest(loss)
    # The step has the anchor's stretches, so that the anchor's error cancels in each.
    cut = min(options, key=lambda cut: options[cut].margin + (has_step and step_on(prior, cut, problem.alpha).margin))

    def differences(marks: np.ndarray) -> np.ndarray:
        ours = running_totals(prior.averaged_errors(split.scored), marks)
        return (ours - running_totals(prior.by_row(theirs, split.scored), marks))[0]

    of_the_anchor = checked_contest(contest(differences, rows, options[cut].plan, loss), differences, rows)
    if not has_step:
        return of_the_anchor
    return _with_step(of_the_anchor, case, split.scored, step_on(prior, cut, problem.alpha).plan)


def _with_step(of_the_anchor: Contest, case: Case, scored: tuple[Span, ...], plan: Plan) -> Contest:
    prior = case.sample.prior
    own, priors = (step_bet(each, prior, plan, scored) for each in (case.draws, prior))
    excess = float(max(own.excess.mean(), priors.excess.mean()))
    is_whole = scored == case.record.split.scored  # then all draws' losses are known, and not only some's
    loss = case.loss if is_whole else float(stretches_of(case.draws, plan, scored).overall.mean())
    measured = loss - stretches_of_average(prior, plan, scored).overall.item()
    return of_the_anchor.with_step(measured + float(own.surcharge.mean()), excess, plan)
