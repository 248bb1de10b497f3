"""Our model against each baseline: on the scored rows, and on new data."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from paclti.bounds.anchored import planned_step
from paclti.bounds.skill import Contest, contest, plan_contest
from paclti.bounds.statement import Skill
from paclti.bounds.stretches import bet, stretches_of, stretches_of_average
from paclti.certificate.summary import Summary
from paclti.checks.case import Case
from paclti.checks.drift import checked_contest
from paclti.common.kinds import UserData
from paclti.core.losses import PLANNING_ROWS
from paclti.core.predictors import Predictors, running_totals, squared
from paclti.core.problem import Problem, Rival
from paclti.data.record import Span, Split, count_rows, last_rows
from paclti.linear.filters import Baseline
from paclti.linear.foreign import KEYS
from paclti.route.other_models import baseline_of, opened
from paclti.service.new_data import Given, seen_before
from paclti.service.prediction import Errors, Forecaster

_PLANNING_SHARE = 0.25  # of the rows: the first, which choose the stretches and the cap and are not compared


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
        split = record.split._replace(scored=problem.unseen.get(name, record.split.scored))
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


def _with_step(of_the_anchor: Contest, case: Case, scored: Sequence[Span]) -> Contest:
    """On the same rows."""
    prior = case.sample.prior
    if (option := planned_step(prior, case.problem.alpha, count_rows(scored))) is None:
        return Contest(of_the_anchor.baseline_loss)
    anchor = stretches_of_average(prior, option.plan, scored)
    ours, priors = (stretches_of(each, option.plan, scored).less(anchor) for each in (case.draws, prior))
    own = bet(ours, option.plan)
    excess = float(max(own.excess.mean(), bet(priors, option.plan).excess.mean()))
    is_whole = tuple(scored) == case.record.split.scored  # then all draws' losses are known, and not only some's
    measured = case.loss - anchor.overall.item() if is_whole else float(ours.overall.mean())
    return of_the_anchor.with_step(measured + float(own.surcharge.mean()), excess, option.plan)


@dataclass(frozen=True)
class NewDataComparison:
    forecaster: Forecaster
    summary: Summary
    experiments: Sequence[Given]
    washout: int | str
    steps: int
    ours: Errors

    def skills(self, against: UserData) -> Skill | dict[str, Skill]:
        is_one_model = (
            not isinstance(against, Mapping) or "response" in against or {"A", "C"} <= set(against) <= set(KEYS)
        )
        if is_one_model:
            return self._skill(against, "against")
        return {name: self._skill(each, name) for name, each in against.items()}

    def _skill(self, given: UserData, name: str) -> Skill:
        model = opened(given)
        for each in (self.forecaster, model):
            if isinstance(each, Forecaster) and any(each.matcher.seen_rows(own.rows) for own in self.experiments):
                raise seen_before("One of the two models")
        preprocessing = self.forecaster.preprocessing
        baseline = baseline_of(model, preprocessing, int(self.ours.since_start.max()), name)
        rival = baseline.predictors(np.array(preprocessing.offsets), self.steps)
        weights = self.summary.weights
        ours = squared(self.ours.values, weights)
        centred = np.vstack([rival.centred(each.rows, each.steps) for each in self.experiments])
        is_settled = self.ours.since_start >= rival.settling(
            np.sqrt(np.nanmean(centred**2, axis=0)), weights, ours.mean()
        )
        ours = ours[is_settled]
        theirs = squared(self.forecaster.errors(self.experiments, self.washout, rival).values, weights)[is_settled]
        planned = int(_PLANNING_SHARE * len(ours))
        alpha = 1 - self.summary.confidence
        rows = len(ours) - planned
        loss = float(theirs[planned:].mean()) if rows else math.inf
        plan = plan_contest(ours[:planned], theirs[:planned], rows, alpha, self.summary.settings.memory, self.steps)
        if plan is None:
            return Contest(loss).skill(0.0, alpha)
        differences = functools.partial(np.take, np.append(0, np.cumsum((ours - theirs)[planned:])))
        found = contest(differences, rows, plan, loss)
        return checked_contest(found, differences, rows).skill(0.0, alpha)
