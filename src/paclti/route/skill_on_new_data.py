"""Two fixed models on new data: is ours better than the other?"""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

import numpy as np

from paclti.bounds.skill import Contest, Skill, contest, plan_contest
from paclti.checks.skill import checked_contest
from paclti.data.statistics.residuals import settling_rows
from paclti.kinds import UserData
from paclti.results.prediction import Errors, Forecaster
from paclti.results.summary import Summary
from paclti.route.other_models import baseline_of, opened
from paclti.systems.baseline import Baseline
from paclti.systems.foreign import KEYS
from paclti.systems.lti import apply_response

_PLANNING_SHARE = 0.25  # of the rows: the first, which choose the stretches and the cap and are not compared


@dataclass(frozen=True)
class NewDataComparison:
    forecaster: Forecaster
    summary: Summary
    y: UserData
    x: UserData
    start: int | None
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
        for model in (self.forecaster, opened(given)):
            for each in (
                self.forecaster.matcher.experiments(self.y, self.x, self.start) if isinstance(model, Forecaster) else ()
            ):
                cast(Forecaster, model).matcher.require_unseen(each.rows, 0, "One of the two models")
        baseline = baseline_of(given, self.forecaster.preprocessing, int(self.ours.since_start.max()), name)
        ours = np.sum((self.ours.values @ self.summary.weights.T) ** 2, axis=1)
        theirs, settling = self._squared_errors(baseline, float(ours.mean()))
        is_settled = self.ours.since_start >= settling
        ours = ours[is_settled]
        theirs = theirs[self.ours.rows[is_settled]]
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

    def _squared_errors(self, baseline: Baseline, loss: float) -> tuple[np.ndarray, int]:
        """For every row of the data, and after how many rows of each segment they are free of a start-up error."""
        error_filter = self.summary.weights @ baseline.error_filter(self.steps)
        offsets = self.forecaster.offsets if baseline.offsets is None else baseline.offsets
        found = []
        sizes = np.zeros(len(offsets))
        for given in self.forecaster.matcher.experiments(self.y, self.x, self.start):
            squared = np.zeros(len(given.rows))
            for run in given.runs:
                trend = baseline.trend.at(run.step + np.arange(run.stop - run.start))
                z = _held(given.rows[run.start : run.stop] - offsets - trend)
                squared[run.start : run.stop] = np.sum(apply_response(error_filter, z) ** 2, axis=1)
                sizes = np.maximum(sizes, np.sqrt(np.mean(z**2, axis=0)))
            found.append(squared)
        settling = len(error_filter) - 1 if baseline.period else settling_rows(error_filter * sizes, loss)
        return np.concatenate(found), settling


def _held(z: np.ndarray) -> np.ndarray:
    """A missing output holds its last measured value."""
    latest = np.maximum.accumulate(np.where(np.isnan(z), 0, np.arange(len(z))[:, None]), axis=0)
    return np.nan_to_num(np.take_along_axis(z, latest, axis=0))
