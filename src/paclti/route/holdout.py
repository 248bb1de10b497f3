"""The test on rows that nothing was fitted to."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from paclti.assumptions import LARGE_FACTOR, Assumption, Finding, advice, at_least, departure
from paclti.divergence.chains import error_of_mean
from paclti.divergence.traces import group
from paclti.errors import InputError
from paclti.families.family import Problem
from paclti.results.findings import ONE_STEP, HeldOut, horizon_key
from paclti.results.prediction import BAND_LEVEL, forecaster_of
from paclti.results.summary import Fit
from paclti.results.trace import Trace
from paclti.rounding import number

_PLOTTED_ROWS = 2000
_POOR_FIT = 60.0


def with_holdout(trace: Trace, problem: Problem) -> Trace:
    """The predictor runs on from the fitted rows, and a free run starts from the last of them."""
    dataset = problem.dataset
    fitted = problem.record.dataset
    forecaster = forecaster_of(trace)
    horizons = {ONE_STEP: 1} | {horizon_key(steps): steps for steps in problem.settings.horizons or ()}
    preprocessing = forecaster.preprocessing
    pieces = []
    errors = []
    rows = []
    settled = []
    for index, segment in enumerate(dataset.segments):
        seen = len(fitted.segments[index]) if index < len(fitted.segments) else 0
        first = max(seen, preprocessing.first_scored(len(segment), problem.settings.washout))
        since_start = np.arange(first, len(segment)) if dataset.measured is None else dataset.measured[index]
        if len(since_start := since_start[since_start >= first]):
            lead = min(first, len(forecaster.head) + max(horizons.values()))
            signals = preprocessing.signals(segment[first - lead :], dataset.place(index).step + first - lead)
            kept = since_start - first
            measured = signals.restored(signals.outputs)[lead:][kept]
            ahead = [forecaster.ahead(signals, steps)[lead:][kept] for steps in horizons.values()]
            bands = [each[kept] for each in forecaster.run_on(signals, lead, BAND_LEVEL)]
            pieces.append([measured, ahead[0], *bands])
            errors.append(measured - ahead)
            rows.append(dataset.place(index).row + since_start)
            settled.append(since_start >= trace.findings.deployment.settling)
    if sum(map(len, rows)) < 2:
        raise InputError("The washout takes all the rows that are held out. Raise holdout, or shorten the washout.")
    measured, predicted, simulated, lower, upper = map(np.concatenate, zip(*pieces, strict=True))
    fit = Fit(_fit(measured, predicted), _fit(measured, simulated))
    held_out = HeldOut(fit, np.mean((lower <= measured) & (measured <= upper), axis=0).tolist())
    shown = slice(min(len(rows[0]), _PLOTTED_ROWS))
    curves = {"measured": measured, "simulated": simulated, "lower": lower, "upper": upper}
    variables = {name: (("time", "output"), values[shown]) for name, values in curves.items()}
    squared = np.sum((np.concatenate(errors, axis=1) @ problem.weights.T) ** 2, axis=-1)
    is_settled = np.concatenate(settled)
    claims = dict(trace.findings.claims)
    for key, own in zip(horizons, squared, strict=True):
        found = [*_later_error(own[is_settled]), *(_poor_simulation(problem, fit) if key == ONE_STEP else ())]
        claims[key] = replace(claims[key], findings=(*claims[key].findings, *found))
    labels = {"time": rows[0][shown], "output": list(dataset.outputs), "row": np.concatenate(rows)}
    by_row = {"squared_error": (("row",), squared[0]), "settled": (("row",), is_settled)}
    by_row |= {
        f"squared_error_{key}": (("row",), own) for key, own in zip(horizons, squared, strict=True) if key != ONE_STEP
    }
    groups = trace.groups | {"holdout": group({**variables, **by_row}, labels)}
    return Trace.of(groups, replace(trace.findings, held_out=held_out, claims=claims))


def _later_error(squared: np.ndarray) -> Iterator[Finding]:
    if len(squared) > 1:
        loss = float(squared.mean())
        error = error_of_mean(squared[None])
        yield departure(
            "holdout_exceeded",
            Assumption.STEADY_ERRORS,
            "the error on the held-out rows is clearly above the bound",
            f"it is {number(loss)} +- {number(error, 2)}",
            "The plant or its noise has changed. Fit to rows that are like those to come.",
            loss=at_least(loss, error),
        )


def _fit(measured: np.ndarray, modelled: np.ndarray) -> list[float]:
    with np.errstate(all="ignore"):  # a free run may overflow, and an output may stand still
        misfit = np.linalg.norm(measured - modelled, axis=0) / np.linalg.norm(measured - measured.mean(axis=0), axis=0)
    return (100 * (1 - misfit)).tolist()


def _poor_simulation(problem: Problem, fit: Fit) -> list[Finding]:
    settings = problem.settings
    # No free run can beat the one-step predictions, so one that comes close to them is as good as the noise allows.
    one_step, simulation = 100 - np.array([fit.one_step, fit.simulation])
    is_fine = (simulation <= 100 - _POOR_FIT) | (simulation <= math.sqrt(LARGE_FACTOR) * one_step)
    if not problem.record.n_inputs or not settings.past_outputs or is_fine.all():
        return []
    message = (
        f"In a free run on the held-out rows the fit is under {_POOR_FIT:.0f}%: this model was made to predict one "
        "step ahead. To simulate from the inputs alone, use past_outputs=False, which fits and "
        "certifies exactly that error."
    )
    return [advice("poor_simulation", message)]
