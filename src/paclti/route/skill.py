"""The posterior against each baseline: the anchor against it, and then the step from the anchor."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from paclti.bounds.anchored import planned_step, step_bet
from paclti.bounds.skill import Contest, contest, plan_contest
from paclti.bounds.stretches import Plan
from paclti.checks.case import Case
from paclti.checks.skill import checked_contest
from paclti.data.split.record import Span, count_rows, last_rows
from paclti.data.statistics.filtering import running_totals, squared_errors
from paclti.data.statistics.residuals import settling_rows
from paclti.evidence.predictors import PLANNING_ROWS
from paclti.families.family import Problem
from paclti.systems.baseline import Baseline


def contests(case: Case) -> dict[str, Contest]:
    problem = case.problem
    record = case.record
    baselines = {"last": Baseline.repeating(1, record.n_inputs, record.n_outputs)}
    if not problem.settings.past_outputs:
        early = record.as_recorded()
        total = sum(rows.sum(axis=0) for rows in early.chunks(record.learning_spans, 0))
        mean = total / count_rows(record.learning_spans)
        baselines["mean"] = Baseline.constant(early.offsets + mean, record.n_outputs)
    step = _step(case)
    found = {name: _against(case, each) for name, each in (baselines | dict(problem.baselines)).items()}
    return {name: each.with_step(*step) if step else Contest(each.baseline_loss) for name, each in found.items()}


def _step(case: Case) -> tuple[float, float, Plan | None] | None:
    """The arguments of `Contest.with_step`, if it can be planned."""
    prior = case.sample.prior
    draws = case.draws
    if prior.loss.size == 1:
        return 0.0, 0.0, None
    if not case.record.split.prior or (option := planned_step(prior, case.problem.alpha)) is None:
        return None
    own = step_bet(draws, prior, option.plan)
    priors = step_bet(prior, prior, option.plan)
    measured = case.loss - prior.scores.loss(case.problem.weights)
    excess = float(max(own.excess.mean(), priors.excess.mean()))
    return measured + float(own.surcharge.mean()), excess, option.plan


def _against(case: Case, baseline: Baseline) -> Contest:
    """On the rows where the baseline has settled, because its start-up error would flatter us."""
    problem = case.problem
    prior = case.sample.prior
    offsets = case.record.origin.offsets if baseline.offsets is None else baseline.offsets
    error_filter = problem.weights @ baseline.error_filter(prior.steps)
    theirs = functools.partial(_squared_errors, problem, replace(baseline, offsets=offsets), error_filter)
    mean, covariance = case.record.origin.dataset.moments
    sizes = np.sqrt(np.diag(covariance) + (mean - offsets) ** 2)
    settling = len(error_filter) - 1 if baseline.period else settling_rows(error_filter * sizes, problem.noise_variance)
    planning, scored = case.record.split.from_row(settling)
    if not (rows := count_rows(scored)):
        return Contest(float("inf"))
    loss = float(running_totals(theirs(scored), np.array([rows])).item()) / rows
    if not planning:
        return Contest(loss)
    spans = last_rows(planning, PLANNING_ROWS)
    expected = np.hstack(list(prior.averaged_errors(spans)))[0] * prior.on_prior_rows.optimism
    theirs_before = np.hstack(list(theirs(spans)))[0]
    plan = plan_contest(expected, theirs_before, rows, problem.alpha, problem.settings.memory, prior.steps)
    if plan is None:
        return Contest(loss)

    def differences(marks: np.ndarray) -> np.ndarray:
        return (running_totals(prior.averaged_errors(scored), marks) - running_totals(theirs(scored), marks))[0]

    return checked_contest(contest(differences, rows, plan, loss), differences, rows)


def _squared_errors(
    problem: Problem, baseline: Baseline, error_filter: np.ndarray, spans: Sequence[Span]
) -> Iterator[np.ndarray]:
    assert baseline.offsets is not None
    recorded = replace(problem.record.as_recorded(), offsets=baseline.offsets)

    def window(segment: int, start: int, stop: int) -> np.ndarray:
        trend = baseline.trend.at(recorded.dataset.place(segment).step + np.arange(start, stop))
        return recorded.window(segment, start, stop) - trend

    return squared_errors(window, error_filter[None], spans)
