"""The test on rows that nothing was fitted to."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr

from paclti.certificate.assessment import ONE_STEP, HeldOut, horizon_key
from paclti.certificate.summary import FitPercent
from paclti.common.assumptions import LARGE_FACTOR, Assumption, Finding, advice, at_least, departure
from paclti.common.errors import InputError
from paclti.common.rounding import number
from paclti.core.predictors import errors_over
from paclti.core.problem import Problem
from paclti.data.dataset import Dataset
from paclti.data.record import Span, count_rows, measured_parts
from paclti.inference.diagnostics import error_of_mean
from paclti.inference.traces import group
from paclti.service.bands import BAND_LEVEL
from paclti.service.service import Service
from paclti.service.stream import free_run

_PLOTTED_ROWS = 2000
_POOR_FIT = 60.0  # percent, of a free run


class Tested(NamedTuple):
    figures: HeldOut
    group: xr.Dataset
    findings: dict[str, list[Finding]]  # for each claim


def on_holdout(problem: Problem, model: Service) -> Tested:
    """The predictor runs on from the fitted rows, and a free run starts from the last of them."""
    dataset = problem.dataset
    fitted = problem.record.dataset
    horizons = {ONE_STEP: 1} | {horizon_key(steps): steps for steps in problem.settings.horizons or ()}
    spans = []
    for index, segment in enumerate(dataset.segments):
        seen = len(fitted.segments[index]) if index < len(fitted.segments) else 0
        first = max(seen, model.preprocessing.first_scored(len(segment), problem.settings.washout))
        spans += [Span(index, first, len(segment))] if first < len(segment) else []
    scored = measured_parts(spans, dataset)
    if count_rows(scored) < 2:
        raise InputError("The washout takes all the rows that are held out. Raise holdout, or shorten the washout.")
    errors = np.array(
        [np.hstack(list(errors_over(model.certified(steps), dataset, scored)))[0] for steps in horizons.values()]
    )
    pieces = [_free_run(model, dataset, span) for span in spans]
    since_start, measured, simulated, lower, upper = map(np.concatenate, zip(*pieces, strict=True))
    rows = [
        dataset.place(span.segment).row + piece[0] for span, piece in zip(spans, pieces, strict=True) if len(piece[0])
    ]
    fit = FitPercent(_fit(measured, measured - errors[0]), _fit(measured, simulated))
    covered = np.where(model.runs_freely, np.mean((lower <= measured) & (measured <= upper), axis=0), np.nan)
    shown = slice(min(len(rows[0]), _PLOTTED_ROWS))
    curves = {"measured": measured, "simulated": simulated, "lower": lower, "upper": upper}
    variables = {name: (("time", "output"), values[shown]) for name, values in curves.items()}
    squared = np.sum((errors @ problem.weights.T) ** 2, axis=-1)
    is_settled = since_start >= model.deployment.settling
    findings = {key: list(_later_error(own[is_settled])) for key, own in zip(horizons, squared, strict=True)}
    findings[ONE_STEP] += _poor_simulation(problem, fit) if model.average.linear else []
    labels = {"time": rows[0][shown], "output": list(dataset.outputs), "row": np.concatenate(rows)}
    by_row = {"squared_error": (("row",), squared[0]), "settled": (("row",), is_settled)}
    by_row |= {
        f"squared_error_{key}": (("row",), own) for key, own in zip(horizons, squared, strict=True) if key != ONE_STEP
    }
    return Tested(HeldOut(fit, covered.tolist()), group({**variables, **by_row}, labels), findings)


def _free_run(model: Service, dataset: Dataset, span: Span) -> list[np.ndarray]:
    """The span's rows that have an output, with that output, the free run and its band."""
    segment, start, stop = span
    rows = np.concatenate(
        [np.arange(each.start, each.stop) for each in measured_parts([span], dataset)] or [np.zeros(0, int)]
    )
    first = 0 if model.average.history is None else max(start - model.average.history, 0)
    recorded = dataset.with_gaps(segment, first, stop)
    measured = recorded[start - first :, len(dataset.inputs) :]
    found = [np.full(measured.shape, np.nan)] * 3
    if model.runs_freely:
        mixture = model.mixture
        steps = dataset.place(segment).step + np.arange(first, stop)
        known, state = start - first, mixture.at_rest(recorded[0], int(steps[0]), is_steady=False)
        if known:
            state = mixture.run(mixture.start(), recorded[:known], steps[:known])[0]
        found = list(free_run(mixture, state, recorded[known:, : len(dataset.inputs)], steps[known:], BAND_LEVEL))
    return [rows, *(each[rows - start] for each in (measured, *found))]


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


def _poor_simulation(problem: Problem, fit: FitPercent) -> list[Finding]:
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
