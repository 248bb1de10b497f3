"""Two fixed models on new data: is ours better than the other?"""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from paclti.bounds.skill import Contest, Skill, contest, plan_contest
from paclti.checks.skill import checked_contest
from paclti.core.predictors import squared
from paclti.kinds import UserData
from paclti.results.new_data import Given, seen_before
from paclti.results.prediction import Errors, Forecaster
from paclti.results.summary import Summary
from paclti.route.other_models import baseline_of, opened
from paclti.systems.foreign import KEYS

_PLANNING_SHARE = 0.25  # of the rows: the first, which choose the stretches and the cap and are not compared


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
