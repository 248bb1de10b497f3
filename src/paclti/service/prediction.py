"""Predictions, forecasts and simulations for the data that a user gives."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from paclti.common import values
from paclti.common.errors import InputError
from paclti.common.kinds import UserData
from paclti.core.predictors import Predictors, errors_over
from paclti.data import arrays
from paclti.data.panels import panel_rows
from paclti.data.record import Span, measured_parts
from paclti.data.times import continued
from paclti.service.bands import BAND_LEVEL, MOST_STEPS, Prediction
from paclti.service.new_data import Future, Given
from paclti.service.service import Service
from paclti.service.stream import BLOCK_ROWS, Rows, Stream, every_step, free_run

# Of a forecast's history, the last rows whose bands are tracked. A band forgets within some hundreds, or some thousands
# at its furthest horizon, and one that is drawn is costly.
_TRACKED_ROWS = {False: 20_000, True: 1000}
_MOST_VALUES = 10**8  # in all paths together


class Errors(NamedTuple):
    """On the rows of new data that are scored."""

    values: np.ndarray  # (row, output)
    rows: np.ndarray  # counted through all experiments
    since_start: np.ndarray


def scored_errors(model: Service, experiments: Sequence[Given], washout: int | str, predictor: Predictors) -> Errors:
    """Wherever there is an output after each segment's washout."""
    dataset = model.matcher.dataset(experiments)
    lengths = enumerate(map(len, dataset.segments))
    spans = [Span(index, model.preprocessing.first_scored(length, washout), length) for index, length in lengths]
    scored = measured_parts(spans, dataset)
    firsts = np.cumsum([0, *(len(given.rows) for given in experiments)])
    since_start = np.array([row for span in scored for row in range(span.start, span.stop)], int)
    before = [firsts[place.experiment] + place.row for place in (dataset.place(span.segment) for span in scored)]
    pieces = [np.zeros((0, len(dataset.outputs))), *(each[0] for each in errors_over(predictor, dataset, scored))]
    rows = np.repeat(before, [span.rows for span in scored]).astype(int) + since_start
    return Errors(np.concatenate(pieces), rows, since_start)


def predict(model: Service, y: UserData, x: UserData, steps: int, start: int | None) -> UserData:
    """The predictor restarts after a gap, whose rows get NaN."""
    predictor = model.ahead(values.whole("steps", steps, 1, MOST_STEPS))
    experiments = model.matcher.experiments(y, x, start)
    return _like(model, y, experiments, [[_means(model, predictor, given)] for given in experiments])[0]


def _means(model: Service, predictor: Predictors, given: Given) -> np.ndarray:
    dataset = model.matcher.dataset([given])
    found = np.full((len(given.rows), len(dataset.outputs)), np.nan)
    for index, run in enumerate(given.runs):
        rows = given.rows[run.start : run.stop]
        if predictor.takes_gaps and np.isnan(rows).any():
            found[run.start : run.stop] = predictor.predicted(rows, run.step).mean[0]
        else:
            errors = np.concatenate([each[0] for each in errors_over(predictor, dataset, [Span(index, 0, len(rows))])])
            found[run.start : run.stop] = dataset.segments[index][:][:, len(dataset.inputs) :] - errors
    return found


def predict_interval(
    model: Service, y: UserData, x: UserData, steps: int, level: float, start: int | None
) -> Prediction:
    mixture = model.mixture_ahead(values.whole("steps", steps, 1, MOST_STEPS))
    level = values.share("level", level, BAND_LEVEL)
    experiments = model.matcher.experiments(y, x, start)
    results = []
    for given in experiments:
        stream = Stream(mixture, level)
        found = np.full((3, len(given.rows), len(model.error_covariance)), np.nan)
        for first, stop, _ in given.runs:
            stream.restart()
            taken, *ends = stream.take_with_bands(
                Rows(given.rows[first:stop], given.steps[first:stop], np.arange(first, stop))
            )
            found[:, first:stop] = taken.mean, *ends
        results.append(list(found))
    return Prediction(*_like(model, y, experiments, results))


class Continued(NamedTuple):
    """A stream that has run over a history, and the rows that follow it."""

    stream: Stream
    history: Given
    future: Future

    @classmethod
    def of(
        cls,
        model: Service,
        y: UserData,
        x: UserData,
        future: UserData,
        steps: int | None,
        start: int | None,
        level: float | None,
    ) -> "Continued":
        """Without a `level`, no band is tracked."""
        history, ahead = _history_and_future(model, y, x, future, steps, start)
        mixture = model.mixture
        stream = Stream(mixture, level or BAND_LEVEL, tracks=False)
        uncounted = model.matcher.uncounted_rows(history.times, None)
        rows = every_step(history.rows, history.steps, None, uncounted, model.deployment.most_absent + 1)
        first_tracked = max(len(rows.steps) - _TRACKED_ROWS[mixture.has_own_noise], 0) if level else len(rows.steps)
        for first in range(0, first_tracked, BLOCK_ROWS):
            stream.take(Rows(*(each[first : min(first + BLOCK_ROWS, first_tracked)] for each in rows)))
        if first_tracked < len(rows.steps):
            stream.tracks = True
            stream.take(Rows(*(each[first_tracked:] for each in rows)))
        stream.require_history(model.deployment.rows_needed(model.error_covariance))
        return cls(stream, history, ahead)


def forecast(
    model: Service, y: UserData, x: UserData, future: UserData, steps: int | None, level: float, start: int | None
) -> Prediction:
    stream, history, ahead = Continued.of(model, y, x, future, steps, start, values.share("level", level, BAND_LEVEL))
    return Prediction(
        *(model.matcher.like(history.y, each, ahead.labels) for each in stream.forecast(ahead.x, ahead.steps))
    )


def sample_paths(
    model: Service,
    y: UserData,
    x: UserData,
    future: UserData,
    steps: int | None,
    count: int,
    seed: int,
    start: int | None,
) -> np.ndarray:
    count, seed = values.whole("paths", count, 1), values.whole("seed", seed, 0)
    stream, _, ahead = Continued.of(model, y, x, future, steps, start, None)
    values.whole("For so many steps, paths", count, 1, _MOST_VALUES // (len(ahead.steps) * len(model.error_covariance)))
    return stream.paths(ahead.x, ahead.steps, count, seed)


def simulate(model: Service, x: UserData, level: float, initial: UserData, start: int | None) -> Prediction:
    preprocessing = model.preprocessing
    if not preprocessing.inputs:
        raise InputError("A free simulation is driven by inputs, and this predictor has none. Use forecast.")
    if isinstance(initial, tuple) and len(initial) == 2:
        return forecast(model, *initial, x, None, level, start)
    values.choice("initial, unless it is a pair (y, x) of measured rows,", initial, ("offsets", "steady"))
    if preprocessing.counts_from_start:
        raise InputError("This model counts rows from the record's first, so it has no rest. Give initial=(y, x).")
    inputs, labels, steps = model.matcher.future(x, start)
    first = np.append(inputs[0], np.full(len(preprocessing.outputs), np.nan))
    state = model.mixture.at_rest(first, int(steps[0]), initial == "steady")
    bands = free_run(model.mixture, state, inputs, steps, values.share("level", level, BAND_LEVEL))
    if labels is None:
        is_one_series = np.ndim(x) == 1 and len(preprocessing.outputs) == 1
        return Prediction(*(band[:, 0] if is_one_series else band for band in bands))
    return Prediction(*(pd.DataFrame(band, labels, list(preprocessing.outputs)) for band in bands))


def _history_and_future(
    model: Service, y: UserData, x: UserData, future: UserData, steps: int | None, start: int | None
) -> tuple[Given, Future]:
    inputs = model.preprocessing.inputs
    record, *others = model.matcher.experiments(y, x, start)
    if others or arrays.is_several(y):
        raise InputError("A forecast continues one record, but y lists several. Give the one to continue.")
    if not record.runs or record.runs[-1].stop < len(record.rows):
        raise InputError(
            "The last row of y or x is missing, so there is no state to go on from. End at a complete row."
        )
    if future is None and inputs:
        raise InputError(f"The future inputs are missing. Give {', '.join(inputs)} for every step ahead.")
    if future is None:
        ahead = model.matcher.following(record, values.whole("steps", steps, 1, MOST_STEPS))
    else:
        ahead = model.matcher.future(future, start, after=record)
    if steps not in (None, len(ahead.x)):
        raise InputError(f"The future inputs must have one complete row for every step ahead, that is {steps}.")
    if ahead.labels is None and arrays.is_pandas(record.y):
        ahead = ahead._replace(labels=continued(record.y.index, len(ahead.x), model.matcher.clock))
    return record, ahead


def _like(model: Service, y: UserData, experiments: Sequence[Given], results: list[list[np.ndarray]]) -> list[Any]:
    """Each experiment's results, shaped like y."""
    shaped = [
        [model.matcher.like(given.y, each, given.y.index if arrays.is_pandas(given.y) else None) for each in own]
        for given, own in zip(experiments, results, strict=True)
    ]
    if arrays.is_pandas(y) and (units := panel_rows(y)):
        order = np.argsort(np.concatenate(units))
        return [pd.concat(each).iloc[order].set_axis(y.index) for each in zip(*shaped, strict=True)]
    is_several = arrays.is_several(y) or len(shaped) > 1
    return [list(each) for each in zip(*shaped, strict=True)] if is_several else shaped[0]
