"""Our model against each baseline, on the scored rows."""

import math

import numpy as np

from paclti.bounds.anchored import planned_step, step_bet
from paclti.bounds.skill import Contest, contest, plan_contest
from paclti.bounds.stretches import stretches_of, stretches_of_average
from paclti.checks.case import Case
from paclti.checks.drift import checked_contest
from paclti.core.losses import PLANNING_ROWS
from paclti.core.predictors import Predictors, running_totals
from paclti.core.problem import Problem, Rival
from paclti.data.record import Span, Split, count_rows, last_rows
from paclti.linear.filters import Baseline


def contests(case: Case) -> dict[str, Contest]:
    problem = case.problem
    record = case.record
    baselines: dict[str, Rival] = {"last": Baseline.repeating(1, record.n_inputs, record.n_outputs)}
    if not problem.settings.past_outputs:
        early = record.as_recorded()
        total = sum(rows.sum(axis=0) for rows in early.chunks(record.learning_spans, 0))
        mean = total / count_rows(record.learning_spans)
        baselines["mean"] = Baseline.constant(early.offsets + mean, record.n_outputs)
    found = {}
    for name, baseline in (baselines | dict(problem.baselines)).items():
        theirs = baseline.predictors(record.origin.offsets, case.draws.steps)
        split = record.split._replace(scored=problem.unseen(problem.seen.get(name, ())))
        found[name] = _against(case, theirs, split.from_row(_settling(problem, theirs)))
    return found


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
    plan = plan_contest(expected, theirs_before, rows, problem.alpha, problem.settings.memory, prior.steps)
    if plan is None:
        return Contest(loss)

    def differences(marks: np.ndarray) -> np.ndarray:
        ours = running_totals(prior.averaged_errors(split.scored), marks)
        return (ours - running_totals(prior.by_row(theirs, split.scored), marks))[0]

    of_the_anchor = checked_contest(contest(differences, rows, plan, loss), differences, rows)
    return of_the_anchor if prior.loss.size == 1 else _with_step(of_the_anchor, case, split.scored)


def _with_step(of_the_anchor: Contest, case: Case, scored: tuple[Span, ...]) -> Contest:
    """On the same rows."""
    prior = case.sample.prior
    if (option := planned_step(prior, case.problem.alpha, count_rows(scored))) is None:
        return Contest(of_the_anchor.baseline_loss)
    own, priors = (step_bet(each, prior, option.plan, scored) for each in (case.draws, prior))
    excess = float(max(own.excess.mean(), priors.excess.mean()))
    is_whole = scored == case.record.split.scored  # then all draws' losses are known, and not only some's
    loss = case.loss if is_whole else float(stretches_of(case.draws, option.plan, scored).overall.mean())
    measured = loss - stretches_of_average(prior, option.plan, scored).overall.item()
    return of_the_anchor.with_step(measured + float(own.surcharge.mean()), excess, option.plan)
