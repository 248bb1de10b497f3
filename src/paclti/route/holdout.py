"""The test on rows that nothing was fitted to."""

from dataclasses import replace

import numpy as np

from paclti.data.record import washout_rows
from paclti.divergence.traces import group
from paclti.errors import InputError, Notice
from paclti.families.family import Problem
from paclti.results.findings import HeldOut
from paclti.results.prediction import BAND_LEVEL, forecaster_of
from paclti.results.summary import Fit
from paclti.results.trace import Trace

_PLOTTED_ROWS = 2000
_POOR_FIT = 60.0


def with_holdout(trace: Trace, problem: Problem) -> Trace:
    """The predictor runs on from the fitted rows, and a free run starts from the last of them."""
    dataset, fitted, forecaster = problem.dataset, problem.record.dataset, forecaster_of(trace)
    pieces, rows, settled = [], [], []
    for index, segment in enumerate(dataset.segments):
        seen = len(fitted.segments[index]) if index < len(fitted.segments) else 0
        first = max(seen, washout_rows(len(segment), problem.settings.washout), problem.settings.difference)
        if first < len(segment):
            lead = min(first, len(forecaster.head))
            piece = forecaster.centred(segment[first - lead :], dataset.place(index).step + first - lead)
            measured, predicted = forecaster.measured(piece)[lead:], forecaster.ahead(piece, 1)[lead:]
            pieces.append([measured, predicted, *forecaster.run_on(piece, lead, BAND_LEVEL)])
            since_start = np.arange(first, len(segment))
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
    squared = np.sum(((measured - predicted) @ problem.weights.T) ** 2, axis=1)
    labels = {"time": rows[0][shown], "output": list(dataset.outputs), "row": np.concatenate(rows)}
    notices = [*trace.findings.notices, *_poor_simulation(problem, fit)]
    by_row = {"squared_error": (("row",), squared), "settled": (("row",), np.concatenate(settled))}
    groups = trace.groups | {"holdout": group({**variables, **by_row}, labels)}
    return Trace.of(groups, replace(trace.findings, held_out=held_out, notices=notices))


def _fit(measured: np.ndarray, modelled: np.ndarray) -> list[float]:
    with np.errstate(all="ignore"):  # a free run may overflow, and an output may stand still
        misfit = np.linalg.norm(measured - modelled, axis=0) / np.linalg.norm(measured - measured.mean(axis=0), axis=0)
    return (100 * (1 - misfit)).tolist()


def _poor_simulation(problem: Problem, fit: Fit) -> list[Notice]:
    settings = problem.settings
    if not problem.record.n_inputs or not settings.past_outputs or all(each >= _POOR_FIT for each in fit.simulation):
        return []
    message = (
        f"In a free run on the held-out rows the fit is under {_POOR_FIT:.0f}%: this model was made to predict one "
        "step ahead. To simulate from the inputs alone, use past_outputs=False (--no-past-outputs), which fits and "
        "certifies exactly that error."
    )
    return [Notice("poor_simulation", message)]
