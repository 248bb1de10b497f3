"""A fresh monitor for a certificate."""

import math
from dataclasses import replace

from paclti.certificate.deployment import Deployment
from paclti.certificate.summary import Summary
from paclti.common import values
from paclti.common.errors import InputError
from paclti.core.predictors import Predictors
from paclti.linear.filters import Filter
from paclti.linear.lti import shortened
from paclti.service.monitor import Monitor
from paclti.service.prediction import Forecaster
from paclti.service.state import Watched, WatchPlan


def fresh_monitor(
    model: Forecaster, digest: str, summary: Summary, steps: int | None, patience: float, level: float
) -> Monitor:
    bounds = {each: certified_bound(summary, each) for each in ([steps] if steps else sorted({1, *model.horizons}))}
    watched = [
        Watched(
            each, bound, model.deployment.stretch_rows(each), unwatched_rows(model.deployment, summary.washout, each)
        )
        for each, bound in bounds.items()
        if math.isfinite(bound)
    ]
    if not watched:
        raise InputError("This certificate has no finite bound to watch the errors against. Read its verdict.")
    patience = values.whole("patience", patience, 10 * max(each.stretch_rows for each in watched))
    plan = WatchPlan(digest, model.deployment, summary.weights, model.error_covariance, watched, patience, level)
    predictors = {each: _short(model.certified[each]) for each in {1, *(own.steps for own in watched)}}
    return Monitor(plan, predictors)


def certified_bound(summary: Summary, steps: int) -> float:
    further = summary.horizons or {}
    if steps != 1 and str(steps) not in further:
        raise InputError(
            f"The error {steps!r} steps ahead is not certified, so there is no bound to hold it against. Give "
            f"steps={' or '.join(dict.fromkeys(['1', *further]))}, or certify with horizons=[{steps}]."
        )
    return summary.chosen.value if steps == 1 else further[str(steps)].value


def unwatched_rows(deployment: Deployment, washout: int, steps: int) -> int:
    return max(washout, deployment.settling + steps - 1, deployment.preprocessing.unsettled_rows)


def _short(predictor: Predictors) -> Predictors:
    """Without the lags that are lost in rounding."""
    return replace(predictor, head=shortened(predictor.head)) if isinstance(predictor, Filter) else predictor
