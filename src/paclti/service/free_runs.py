"""Forecasts and simulations, in which a linear predictor is fed its own outputs."""

import numpy as np
import pandas as pd

from paclti.certificate.bands import BAND_LEVEL, MOST_STEPS, Prediction, Tracker, gaussian_width, tracked_steps
from paclti.certificate.deployment import LARGEST_DOUBT, rows_needed, too_short
from paclti.common import values
from paclti.common.errors import InputError
from paclti.common.kinds import UserData
from paclti.data import arrays
from paclti.data.record import Signals
from paclti.data.times import continued
from paclti.linear.filters import Linear, Systems
from paclti.linear.forecast import delay_inputs, free_runs, run_on
from paclti.linear.lti import apply_response
from paclti.linear.predictor import complement
from paclti.service.new_data import Future, Given
from paclti.service.prediction import Forecaster

_TRACKED_ROWS = 2000  # of a forecast's history: the band has forgotten any earlier ones
_LONGEST_TRACKED = 1000  # steps ahead: half the rows that are tracked


def forecast(
    model: Forecaster, y: UserData, x: UserData, future: UserData, steps: int | None, level: float, start: int | None
) -> Prediction:
    level = values.share("level", level, BAND_LEVEL)
    record, ahead = _history_and_future(model, y, x, future, steps, start)
    count = len(ahead.x)
    kept = record.steps > record.steps[-1] - _TRACKED_ROWS - model.linear.history
    kept[: record.runs[0].start] = False
    every_step = np.arange(record.steps[kept][0], record.steps[-1] + 1)
    rows = np.full((len(every_step), record.rows.shape[1]), np.nan)
    rows[record.steps[kept] - every_step[0]] = record.rows[kept]
    unknown = model.start_up(len(rows), count, count)
    _require_history(model, len(rows))

    signals = model.preprocessing.signals(
        np.vstack([rows, _without_outputs(model, ahead.x)]), np.append(every_step, ahead.steps)
    )
    z = signals.z.copy()
    z[: len(rows)] = _bridged(model.linear, np.where(np.isnan(rows), np.nan, z[: len(rows)]))
    mean, sd = free_run(model, signals._replace(z=z), len(rows), ahead.steps)
    guessed = _from_guesses(model, np.isnan(rows), count) if np.isnan(rows).any() else 0
    tracker = _tracked(model, z[: len(rows)], ~np.isnan(rows).any(axis=1), every_step, level, count)
    half = tracker.widths(count) * np.hypot(sd, unknown + guessed)
    return Prediction(*(model.matcher.like(record.y, each, ahead.labels) for each in (mean, mean - half, mean + half)))


def simulate(model: Forecaster, x: UserData, level: float, initial: UserData, start: int | None) -> Prediction:
    preprocessing = model.preprocessing
    inputs = len(preprocessing.inputs)
    if not inputs:
        raise InputError("A free simulation is driven by inputs, and this predictor has none. Use forecast.")
    if isinstance(initial, tuple) and len(initial) == 2:
        return forecast(model, *initial, x, None, level, start)
    values.choice("initial, unless it is a pair (y, x) of measured rows,", initial, ("offsets", "steady"))
    ahead, labels, steps = model.matcher.future(x, start)
    baseline = preprocessing.baseline(steps, len(ahead))
    z = _without_outputs(model, ahead - baseline[:, :inputs])
    past = np.tile(_steady(model, z[0]), (model.linear.history + 1, 1)) if initial == "steady" else z[:0]
    signals = Signals(np.vstack([past, z]), np.vstack([past, baseline])[:, inputs:])
    mean, sd = free_run(model, signals, len(past), steps)
    half = gaussian_width(values.share("level", level, BAND_LEVEL)) * sd
    bands = mean, mean - half, mean + half
    if labels is None:
        is_one_series = np.ndim(x) == 1 and len(preprocessing.outputs) == 1
        return Prediction(*(band[:, 0] if is_one_series else band for band in bands))
    return Prediction(*(pd.DataFrame(band, labels, list(preprocessing.outputs)) for band in bands))


def free_run(model: Forecaster, signals: Signals, observed: int, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The outputs after the first `observed` rows, which have these `steps`, from the inputs alone; and their sd."""
    linear = model.linear
    first = max(0, observed - linear.history)
    z = signals.z[first:]
    draws = model.affordable(10 * len(z))
    assert isinstance(draws, Systems)
    # The plant that a stable predictor implies may itself be unstable, and then overflows.
    with np.errstate(over="ignore", invalid="ignore"):
        paths = free_runs(draws.flat, delay_inputs(z, linear.framing.delays), observed - first, -draws.bias)
        noise = model.noise_sizes(len(steps)) * model.deployment.shape.seasonal(model.preprocessing.trend, steps)
        mean = signals.restored(run_on(complement(linear.on_rows), z, observed - first, -linear.bias)[0])
        return mean, np.nan_to_num(np.sqrt(noise**2 + paths.var(axis=0)), nan=np.inf, posinf=np.inf)


def _history_and_future(
    model: Forecaster, y: UserData, x: UserData, future: UserData, steps: int | None, start: int | None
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
    clock = model.matcher.clock
    if clock and clock.slots and not clock.joined:  # the plant ran on unseen in the rows that the record skipped
        last = record.runs[-1]
        record = record._replace(runs=[last])
    return record, ahead


def _require_history(model: Forecaster, rows: int) -> None:
    if rows < (needed := rows_needed(model.deployment, model.error_covariance)):
        raise too_short(rows, needed)


def _bridged(linear: Linear, z: np.ndarray) -> np.ndarray:
    """A missing output is the predictor's own forecast, and a missing input holds its last value."""
    outputs = linear.bias.shape[1]
    padded = np.pad(z, ((linear.history + 1, 0), (0, 0)))
    for row in np.flatnonzero(np.isnan(padded).any(axis=1)):
        is_missing = np.isnan(padded[row])
        padded[row, is_missing] = padded[row - 1, is_missing]
        padded[row, -outputs:] -= is_missing[-outputs:] * linear.last_error(padded[: row + 1])
    return padded[linear.history + 1 :]


def _from_guesses(model: Forecaster, is_missing: np.ndarray, count: int) -> np.ndarray:
    """(step, output): at most the sd that the bridged values of a history add to the forecasts that follow it."""
    linear = model.linear
    noise = model.noise_sizes(1)[0]
    outputs = len(noise)
    sizes = np.array(model.deployment.channel_sizes or [*[1.0] * (is_missing.shape[1] - outputs), *10 * noise])
    sensitivity = linear.sensitivity(is_missing.shape[1], outputs)
    doubts = np.pad(is_missing[-2 * len(sensitivity) :] * LARGEST_DOUBT * sizes, ((0, count), (0, 0)))
    for row in np.flatnonzero(doubts[:, -outputs:].any(axis=1)):
        moved = np.einsum("koc,kc->o", sensitivity[: row + 1], doubts[row::-1][: len(sensitivity)])
        doubts[row, -outputs:] = np.minimum(doubts[row, -outputs:], noise + moved)
    with np.errstate(over="ignore", invalid="ignore"):
        return apply_response(np.abs(model.carried(count)), apply_response(sensitivity, doubts)[-count:])


def _tracked(
    model: Forecaster, z: np.ndarray, is_measured: np.ndarray, steps: np.ndarray, level: float, count: int
) -> Tracker:
    """After the outcomes of all forecasts that could have been made within the history."""
    horizons = tracked_steps(min(count, _LONGEST_TRACKED))
    errors = apply_response(model.linear.on_rows[0], z) + model.linear.bias
    tracker = Tracker.starting(horizons, level, model.deployment.shape, errors.shape[1])
    with np.errstate(over="ignore", invalid="ignore"):
        carried = model.carried(horizons[-1])
        ahead = np.stack([apply_response(carried[:each], errors) for each in horizons], axis=1)
        seasonal = model.deployment.shape.seasonal(model.preprocessing.trend, steps)[:, None]
        sizes = np.abs(ahead) / (model.noise_sizes(horizons[-1])[horizons - 1] * seasonal)
    has_settled = np.arange(len(z))[:, None] >= model.deployment.settling + horizons - 1
    for each in np.where((is_measured[:, None] & has_settled)[..., None], sizes, np.nan)[-_TRACKED_ROWS:]:
        tracker.add(each)
    return tracker


def _without_outputs(model: Forecaster, x: np.ndarray) -> np.ndarray:
    return np.pad(x, ((0, 0), (0, len(model.error_covariance))))


def _steady(model: Forecaster, row: np.ndarray) -> np.ndarray:
    """The row of z that stays as it is, with this row's inputs."""
    total = model.linear.on_rows[0].sum(axis=0)
    inputs = len(model.preprocessing.inputs)
    if model.preprocessing.trend.difference or np.linalg.matrix_rank(total[:, inputs:], tol=1e-12) < len(total):
        raise InputError("This plant integrates, so it has no steady state. Give initial=(y, x), of measured rows.")
    return np.append(
        row[:inputs], -np.linalg.solve(total[:, inputs:], total[:, :inputs] @ row[:inputs] + model.linear.bias[0])
    )
