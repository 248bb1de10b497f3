"""The entrance for a forecaster of the user's own, and for columns of forecasts."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from paclti.api.certificate import Certificate, Making
from paclti.api.problems import Reads, problem_for
from paclti.certificate.trace import Trace
from paclti.common import values
from paclti.common.errors import InputError
from paclti.common.kinds import Keywords, UserData
from paclti.common.names import FORECASTER, FORECASTS
from paclti.common.settings import FORECAST_SETTINGS, LONGEST_HORIZON
from paclti.common.threads import single_threaded_blas
from paclti.core.evidence import without_matrices
from paclti.core.losses import Losses
from paclti.core.predictors import Predictors
from paclti.core.problem import Problem
from paclti.data.arrays import as_dataset, is_several, paired, unstacked
from paclti.data.dataset import Dataset
from paclti.data.segments import rebuilt
from paclti.forecasters.columns import Columns
from paclti.forecasters.own_code import Forecaster, OwnCode
from paclti.posteriors.fit import Fit
from paclti.posteriors.model_check import model_check, require_same_model


def _fit(problem: Problem, predictors: Predictors, method: str) -> Fit:
    """Nothing is sampled, so KL = 0, and the theorem that needs nothing of the process is the only one."""
    if not problem.record.split.prior:
        raise InputError(
            "The bound is planned on the first rows, and with prior_fraction=0 there are none. Leave it out."
        )
    losses = Losses.of(problem.evidence(without_matrices("it was made elsewhere")), predictors)
    if not losses.loss.item() or not losses.on_prior_rows.averaged.any():
        raise InputError(
            "The forecasts equal the outcomes, so they cannot have been made beforehand. Check the columns."
        )
    return replace(Fit.of(problem, losses, squared=losses), method=method)


def certify_forecaster(code: Forecaster, y: UserData, x: UserData, settings: Keywords) -> Certificate:
    values.check_keys(settings, FORECAST_SETTINGS)
    dataset = as_dataset(y, x, values.sample_time(settings.get("sample_time")))
    problem = problem_for(dataset, Reads(feedthrough=bool(dataset.inputs), takes_gaps=True), settings)
    fitted = problem.record.origin.dataset
    longest = int(np.argmax(list(map(len, fitted.segments))))
    predictors = OwnCode(code, len(dataset.inputs), len(dataset.outputs))
    predictors.inspect(fitted.with_gaps(longest, 0, len(fitted.segments[longest])), fitted.place(longest).step)
    with single_threaded_blas():
        fit = replace(
            _fit(problem, predictors, FORECASTER), groups={"model_check": model_check(predictors, problem.record)}
        )
        return Certificate._of(fit, _making(code, predictors))


def _making(code: Forecaster, predictors: OwnCode) -> Making:
    return Making(predictors.for_new_rows(), functools.partial(_certified_again, code))


def _certified_again(code: Forecaster, y: UserData, x: UserData, **settings: Any) -> Certificate:
    return certify_forecaster(code, y, x, settings)


def restored(trace: Trace, code: UserData) -> Making | None:
    """What a saved certificate lacks."""
    described = trace.assessment.description
    if described.method == FORECASTS:
        return Making(Columns(0, len(described.outputs), described.steps))
    if code is None:
        return None
    if not isinstance(code, Forecaster):
        raise InputError("This certificate is of a forecaster. Give that as model: it has start, predict and update.")
    predictors = OwnCode(code, len(described.inputs), len(described.outputs))
    predictors.inspect(trace.required("model_check")["rows"].values, 0)
    require_same_model(predictors, trace.required("model_check"))
    predictors.settled_after = trace.assessment.deployment.settling
    return _making(code, predictors)


def certify_forecasts(
    y: UserData, forecasts: UserData, *, steps: int = 1, against: Mapping[str, UserData] | None = None, **settings: Any
) -> Certificate:
    """Bound the error of forecasts that were made beforehand, such as those of a backtest.

    You vouch that each was made without its own row or any later one. The claim is about the procedure that made them,
    so keep using that as it was, refits included.

    Parameters
    ----------
    y
        The outcomes, as in `certify`. For many series, index the frame by series and time.
    forecasts
        One for each value of `y`. Rows before a series' first forecast, or after its last, are left out.
    steps
        How many rows ahead they were made. The baselines predict as far ahead.
    against
        Further baselines by name: other forecasts, or a number of rows for the value that long ago.
    settings
        `confidence`, `scores`, `holdout`, `weights`, `prior_fraction`, `washout`, `memory`, `missing` and `real`, as
        in `certify`.

    Returns
    -------
    Certificate
        With the model-free bound, `skill` and the checks. Its `validate` and `monitor` take later forecasts as x.

    Examples
    --------
    >>> cert = paclti.certify_forecasts(y[1:], 0.8 * y[:-1], against={"no change": y[:-1]})
    """
    values.check_keys(settings, [name for name in FORECAST_SETTINGS if name != "horizons"])
    steps = values.whole("steps", steps, 1, LONGEST_HORIZON)
    if not isinstance(against or {}, Mapping):
        raise InputError("against must give each baseline a name, as in {'vendor': others}.")
    periods = {name: each for name, each in (against or {}).items() if np.ndim(each) == 0 and not is_several(each)}
    others = {name: each for name, each in (against or {}).items() if name not in periods}
    dataset = _with_forecasts(y, {"forecasts": forecasts, **others}, settings)
    outputs = len(dataset.outputs)
    rivals = {name: Columns(place * outputs, outputs, steps) for place, name in enumerate(others, 1)}
    problem = problem_for(dataset, Reads(), settings | {"against": periods | rivals})
    with single_threaded_blas():
        return Certificate._of(_fit(problem, Columns(0, outputs, steps), FORECASTS))


def _with_forecasts(y: UserData, columns: Mapping[str, UserData], settings: Keywords) -> Dataset:
    """The outcomes, with all the forecasts as their inputs."""
    alone = as_dataset(y, None, values.sample_time(settings.get("sample_time")))
    names: list[str] = []
    tables = []
    for label, given in columns.items():
        pairs = paired(*unstacked(y, given))
        tables.append([each.values for _, each, _ in pairs])
        first = pairs[0][1]
        if first.values.shape[1] != len(alone.outputs):
            raise InputError(
                f"{label} has {first.values.shape[1]} column(s), and y has {len(alone.outputs)}. Give one for each "
                "output."
            )
        is_named = first.names and not first.is_numbered and not set(first.names) & {*names, *alone.outputs}
        usual = [label] if len(alone.outputs) == 1 else [f"{label} of {each}" for each in alone.outputs]
        names += list(first.names or ()) if is_named else usual
    experiments = []
    for experiment, *parts in zip(alone.experiments, *tables, strict=True):
        rows = np.hstack([*parts, experiment.rows[:]])
        is_made = np.isfinite(np.hstack(parts)).all(axis=1)
        is_inside = (np.cumsum(is_made) > 0) & (np.cumsum(is_made[::-1])[::-1] > 0)
        for row in np.flatnonzero(is_inside & ~is_made & np.isfinite(experiment.rows[:]).all(axis=1))[:1]:
            raise InputError(
                f"Row {row + 1:,} of {experiment.label} has an outcome, but "
                f"{names[np.isfinite(rows[row]).argmin()]!r} is not a finite number there. Leaving such rows out "
                "could flatter the forecasts, so fill in a fallback."
            )
        experiments.append(experiment._replace(rows=rows))
    return rebuilt(replace(alone, inputs=tuple(names), has_forecasts=True), experiments=tuple(experiments))
