"""From a certificate to what its monitor watches."""

import math

from paclti.certificate.summary import Summary
from paclti.common import values
from paclti.common.errors import InputError
from paclti.core.deployment import Deployment
from paclti.data.clock import DAY
from paclti.service.plan import Watched, WatchPlan
from paclti.service.service import Service

_LONGEST_PERIOD = 2000  # rows of a baseline, which the monitor must keep


def watch_plan(
    model: Service, digest: str, summary: Summary, steps: int | None, patience: float, level: float
) -> WatchPlan:
    deployment = model.deployment
    bounds = {each: certified_bound(summary, each) for each in ([steps] if steps else sorted({1, *model.horizons}))}
    watched = [
        Watched(each, bound, deployment.stretch_rows(each), unwatched_rows(deployment, summary.washout, each))
        for each, bound in bounds.items()
        if math.isfinite(bound)
    ]
    if not watched:
        raise InputError("This certificate has no finite bound to watch the errors against. Read its verdict.")
    patience = values.whole("patience", patience, 10 * max(each.stretch_rows for each in watched))
    return WatchPlan(
        digest, deployment, summary.weights, model.error_covariance, watched, patience, level, _periods(model, summary)
    )


def _periods(model: Service, summary: Summary) -> dict[str, int]:
    """The certificate's own baselines that repeat a value, its seasons, and a day."""
    if not summary.settings.past_outputs:
        return {"mean": 0}
    clock = model.preprocessing.clock
    day = [round(DAY / clock.step)] if clock and clock.dated and not clock.slots and clock.step < DAY else []
    found = {f"the value {period} rows earlier": period for period in [*day, *model.preprocessing.trend.periods]}
    found |= {name: period for name, period in (summary.settings.against or {}).items() if isinstance(period, int)}
    lags = {name: -(-model.draws.steps // period) * period for name, period in (found | {"last": 1}).items()}
    names = {period: name for name, period in lags.items() if period <= _LONGEST_PERIOD}
    return {name: period for period, name in names.items()}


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
