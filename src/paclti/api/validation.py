"""`Certificate.validate`: the error on new data, beside the bound and beside other models."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from paclti.api.other_models import baseline_of, opened, seen_rows
from paclti.bounds.skill import Contest, contest, contest_options
from paclti.bounds.statement import Skill
from paclti.bounds.stretches import best_option
from paclti.certificate.alarm import ROWS_BETWEEN_FALSE_ALARMS, Alarm, patience_of_each
from paclti.certificate.summary import Summary
from paclti.certificate.verdict import lead
from paclti.checks.drift import checked_contest
from paclti.common.errors import InputError, seen_before
from paclti.common.kinds import UserData
from paclti.core.predictors import squared
from paclti.inference.diagnostics import error_of_mean
from paclti.linear.foreign import KEYS
from paclti.service.new_data import Given
from paclti.service.planning import certified_bound, unwatched_rows
from paclti.service.prediction import Errors, scored_errors
from paclti.service.service import Service
from paclti.views import text, wording

_PLANNING_SHARE = 0.25  # of the rows: the first, which choose the stretches and the cap and are not compared


@dataclass(frozen=True, repr=False)
class Validation:
    """The averaged predictor's error on new data, `steps` ahead, beside the certificate's bound.

    `alarm_row` is None, or the row of y, from 0 and counted through all experiments, at which the monitor's alarm came.
    `skill` is None, or the `Skill` over the model that was given as `against`; for a dict of models, a dict.

    Examples
    --------
    >>> is_fine = cert.validate(y, x).within_bound
    """

    loss: float
    standard_error: float
    rows: int
    bound: float
    alarm_row: int | None = None
    steps: int = 1
    skill: Skill | dict[str, Skill] | None = None

    @property
    def within_bound(self) -> bool:
        return self.loss <= self.bound

    def __repr__(self) -> str:
        comparison = wording.beside_bound(self.loss, self.standard_error, self.bound, self.alarm_row, self.steps)
        named = {"the other model": self.skill} if isinstance(self.skill, Skill) else self.skill or {}
        rivals = [f"Ours {lead(skill, name)}." for name, skill in named.items()]
        return text.wrapped(" ".join([f"On {self.rows:,} new rows {comparison}", *rivals]))


def validation(
    service: Service,
    summary: Summary,
    experiments: Sequence[Given],
    steps: int,
    washout: int | str,
    against: UserData,
) -> Validation:
    bound = certified_bound(summary, steps)
    errors = scored_errors(service, experiments, washout, service.certified(steps))
    if len(errors.rows) < 2:
        raise InputError(f"Only {len(errors.rows)} row(s) follow the washout. Give more rows, or a shorter washout.")
    losses = squared(errors.values, summary.weights)
    first = unwatched_rows(service.deployment, summary.washout if isinstance(washout, str) else washout, steps)
    watched = errors.since_start >= first
    alarm = Alarm(bound, service.deployment.stretch_rows(steps), patience_of_each(ROWS_BETWEEN_FALSE_ALARMS, 1))
    raised = alarm.first_among(losses[watched])
    alarm_row = None if raised is None else int(errors.rows[watched][raised])
    comparison = _Comparison(service, summary, experiments, washout, steps, errors)
    skill = None if against is None else comparison.skills(against)
    return Validation(float(losses.mean()), error_of_mean(losses[None]), len(losses), bound, alarm_row, steps, skill)


@dataclass(frozen=True)
class _Comparison:
    service: Service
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
        if any(seen_rows(each, own.rows) for each in (self.service, model) for own in self.experiments):
            raise seen_before("One of the two models")
        preprocessing = self.service.preprocessing
        baseline = baseline_of(model, preprocessing, int(self.ours.since_start.max()), name)
        rival = baseline.predictors(np.array(preprocessing.offsets), self.steps)
        weights = self.summary.weights
        ours = squared(self.ours.values, weights)
        centred = np.vstack([rival.centred(each.rows, each.steps) for each in self.experiments])
        is_settled = self.ours.since_start >= rival.settling(
            np.sqrt(np.nanmean(centred**2, axis=0)), weights, ours.mean()
        )
        ours = ours[is_settled]
        theirs = squared(scored_errors(self.service, self.experiments, self.washout, rival).values, weights)[is_settled]
        planned = int(_PLANNING_SHARE * len(ours))
        alpha = 1 - self.summary.confidence
        rows = len(ours) - planned
        loss = float(theirs[planned:].mean()) if rows else math.inf
        memory = self.summary.settings.memory
        best = best_option(contest_options(ours[:planned], theirs[:planned], rows, alpha, memory, self.steps).values())
        if best is None:
            return Contest(loss).skill(0.0, alpha)
        differences = functools.partial(np.take, np.append(0, np.cumsum((ours - theirs)[planned:])))
        found = contest(differences, rows, best.plan, loss)
        return checked_contest(found, differences, rows).skill(0.0, alpha)
