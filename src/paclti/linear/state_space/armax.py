"""With one output a state-space predictor is ŷ = B(q) z / C(q), whose best fit needs no compiled code."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from paclti.data.record import Record
from paclti.data.regression import least_squares
from paclti.data.structure import Structure

_MOST_ROWS = 20_000  # beyond this the lag sums are quicker, compiler and all
_DESCENTS = 4  # from the best starts; the result only ranks a candidate
_ITERATIONS = 40
_HALVINGS = 8
_SETTLED = 0.02  # nats gained in an iteration


class Segments(NamedTuple):
    """The prior rows with all that comes before them, padded to one length."""

    rows: np.ndarray  # (segment, row, channel)
    counts: np.ndarray  # (segment, row)


class ArmaxFit(NamedTuple):
    loss: float  # of the standardised output
    denominator: np.ndarray  # C
    step: np.ndarray  # Gauss and Newton's, for it


def segments_of(record: Record) -> Segments | None:
    """None unless there is one output, and few enough rows."""
    stops = {span.segment: span.stop for span in record.split.prior}
    longest = max(stops.values())
    if record.n_outputs > 1 or len(stops) * longest > _MOST_ROWS:
        return None
    rows = np.zeros((len(stops), longest, record.n_channels))
    counts = np.zeros(rows.shape[:2], bool)
    places = {segment: place for place, segment in enumerate(stops)}
    for segment, stop in stops.items():
        rows[places[segment], :stop] = record.window(segment, 0, stop)
    for segment, start, stop in record.split.prior:
        counts[places[segment], start:stop] = True
    return Segments(rows, counts)


def best_fit(segments: Segments, structure: Structure, starts: Iterable[np.ndarray], max_pole: float) -> ArmaxFit:
    """From the most promising of the denominators in `starts`, and from the ARX model."""
    promising = sorted((_fit(segments, structure, each) for each in starts), key=lambda fit: fit.loss)[:_DESCENTS]
    arx = _fit(segments, structure, np.eye(structure.order + 1)[0])
    return min(
        (_descended(segments, structure, each, max_pole) for each in (*promising, arx)), key=lambda fit: fit.loss
    )


def _descended(segments: Segments, structure: Structure, fit: ArmaxFit, max_pole: float) -> ArmaxFit:
    for _ in range(_ITERATIONS):
        moved = (fit.denominator + np.append(0, fit.step) / 2**halvings for halvings in range(_HALVINGS))
        stable = (_fit(segments, structure, each) for each in moved if np.abs(np.roots(each)).max() <= max_pole)
        earlier, fit = fit, next((each for each in stable if each.loss < fit.loss), fit)
        if segments.counts.sum() / 2 * np.log(earlier.loss / fit.loss) < _SETTLED:
            break
    return fit


def _fit(segments: Segments, structure: Structure, denominator: np.ndarray) -> ArmaxFit:
    """With the numerators and the feedthrough by least squares."""
    rows, counts = segments

    def filtered_lags(signals: np.ndarray) -> np.ndarray:
        padded = np.pad(lfilter([1], denominator, signals, axis=1), ((0, 0), (structure.order, 0), (0, 0)))
        return np.concatenate(
            [padded[:, structure.order - lag : -lag] for lag in range(1, structure.order + 1)], axis=2
        )

    lagged = filtered_lags(rows[..., : structure.n_driving])
    constant = np.ones((*counts.shape, int(structure.has_intercept)))
    design = np.concatenate([lagged, rows[..., : structure.n_direct], constant], axis=2)[counts]
    output = rows[counts][:, -1]
    gains = least_squares(design, output)
    errors = output - design @ gains
    slopes = -filtered_lags(lagged @ gains[: lagged.shape[2], None])[counts]
    step = least_squares(np.hstack([design, slopes]), errors)[-structure.order :]
    return ArmaxFit(float(np.mean(errors**2)), denominator, step)
