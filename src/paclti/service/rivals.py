"""How a monitored model has done so far beside the baselines that repeat a value."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from paclti.core.baselines import Repeating
from paclti.core.predictors import squared
from paclti.service.plan import WatchPlan


class Standing(NamedTuple):
    """At one horizon, against the baseline that has done best."""

    baseline: str
    ratio: float  # our squared error over its


@dataclass(eq=False)
class Tally:
    outputs: np.ndarray  # the last rows
    sums: np.ndarray  # (horizon, baseline, 2): our squared errors and theirs, on the rows where both are known

    @classmethod
    def empty(cls, plan: WatchPlan) -> "Tally":
        rows = max(plan.periods.values()) + max(each.steps for each in plan.watched)
        return cls(
            np.full((rows, len(plan.error_covariance)), np.nan), np.zeros((len(plan.watched), len(plan.periods), 2))
        )

    def add(self, plan: WatchPlan, outputs: np.ndarray, losses: np.ndarray) -> None:
        """`losses` are ours, (row, horizon), and NaN where a row was not scored."""
        whole = np.concatenate([self.outputs, outputs])
        level = np.array(plan.deployment.preprocessing.offsets[-outputs.shape[1] :])
        for horizon, watched in enumerate(plan.watched):
            for place, period in enumerate(plan.periods.values()):
                theirs = squared(
                    Repeating(period, level, watched.steps).errors(whole, 0)[0, -len(outputs) :], plan.weights
                )
                both = np.column_stack([losses[:, horizon], theirs])
                self.sums[horizon, place] += both[np.isfinite(both).all(axis=1)].sum(axis=0)
        self.outputs = whole[len(outputs) :]

    def standings(self, plan: WatchPlan) -> dict[int, Standing]:
        found = {}
        for watched, own in zip(plan.watched, self.sums, strict=True):
            ratios = {
                name: float(ours / theirs) for name, (ours, theirs) in zip(plan.periods, own, strict=True) if theirs
            }
            if ratios:
                found[watched.steps] = Standing(*max(ratios.items(), key=lambda each: each[1]))
        return found
