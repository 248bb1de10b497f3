"""A record that starts at rest has a known past, so its first rows can teach. A step test has its news there."""

from dataclasses import replace

import numpy as np
from scipy.special import fdtrc
from scipy.stats import linregress

from paclti.common.assumptions import LEVEL
from paclti.common.errors import InputError
from paclti.common.values import check_keys
from paclti.data.dataset import Dataset
from paclti.data.pilot import lags_that_matter, longest_lag
from paclti.data.record import Record
from paclti.data.regression import lagged_rows, long_regression
from paclti.data.rows import CHUNK_ROWS, Rows
from paclti.data.structure import Structure

_MAJOR = 0.2  # of an input's squared moves on the prior rows: one move that has so much is a step. A judgement


def from_rest(record: Record, structure: Structure, is_stated: bool) -> Record | None:
    """With the level at rest as its offsets. None unless an early step needs that, and the first rows agree with it."""
    first, *others = record.split.prior
    rows = record.dataset.segments[0][0 : min(first.stop, CHUNK_ROWS)]
    if first.segment or record.dataset.measured is not None:
        return None
    moves = np.diff(rows[:, : record.n_inputs], axis=0) ** 2
    # A long ARX model gives up a tenth of the rows for its past.
    steps = np.flatnonzero((moves > _MAJOR * moves.sum(axis=0))[: first.start + len(rows) // 10].any(axis=1))
    if not len(steps):
        return None
    resting = rows[: steps[0] + 1]
    level = resting.mean(axis=0)
    level[record.n_inputs :] *= not record.origin.trend.difference
    offsets = record.origin.offsets + level - record.offsets
    rested = replace(
        record,
        split=record.split._replace(prior=(first._replace(start=0), *others)),
        offsets=level,
        origin=record.origin._replace(offsets=offsets),
        starts_at_rest=True,
    )
    agrees = not any(map(_has_a_slope, resting.T)) and _first_rows_fit(rested, structure)
    return rested if is_stated or agrees else None


def _has_a_slope(values: np.ndarray) -> bool:
    return len(values) > 2 and np.ptp(values) > 0 and linregress(np.arange(len(values)), values).pvalue < LEVEL


def _first_rows_fit(record: Record, structure: Structure) -> bool:
    """Chow's predictive test, of the rows whose past is only assumed against the others."""
    lags = lags_that_matter(long_regression(record, record.split.prior, longest_lag(structure)), structure, cost=2)
    later = replace(record, starts_at_rest=False).with_past(record.split.prior, lags)
    tables = [lagged_rows(record, spans, lags) for spans in (record.with_past(record.split.prior, lags), later)]
    columns = tables[0].regressors(structure, lags)
    whole, known = (each.rows * np.sum(each.fit(columns, structure.output_channels)[1] ** 2, axis=0) for each in tables)
    freedom = tables[1].rows - len(columns)
    statistic = (whole / known.clip(1e-300) - 1).clip(0) * freedom / lags
    return freedom > 0 and bool(np.all(fdtrc(lags, freedom, statistic) > LEVEL))


class _AfterRest:
    """A segment after one more row, which has other inputs and the same outputs as its first."""

    def __init__(self, source: Rows, inputs: np.ndarray) -> None:
        self._source = source
        self._first = np.array(source[0:1])
        self._first[0, : len(inputs)] = np.where(np.isnan(inputs), self._first[0, : len(inputs)], inputs)

    def __len__(self) -> int:
        return 1 + len(self._source)

    def __getitem__(self, rows: slice) -> np.ndarray:
        wanted = range(len(self))[rows]
        later = self._source[max(wanted.start - 1, 0) : max(wanted.stop - 1, 0)]
        return np.vstack([self._first, later]) if 0 in wanted else later


def after_rest(dataset: Dataset, inputs_before: float | dict[str, float]) -> Dataset:
    """Each experiment with a row before its first, at rest. An input that is not named stood at its first value."""
    if not dataset.inputs or dataset.measured is not None:
        raise InputError("inputs_before needs inputs, and outputs that were measured in every row. Leave it out.")
    named = inputs_before if isinstance(inputs_before, dict) else dict.fromkeys(dataset.inputs, inputs_before)
    check_keys(named, dataset.inputs)
    inputs = np.array([named.get(name, np.nan) for name in dataset.inputs])
    places = [dataset.place(index) for index in range(len(dataset.segments))]
    if places[0].row:
        raise InputError("inputs_before says what came before the first row, but that row is incomplete. Cut it off.")
    return replace(
        dataset,
        segments=tuple(
            rows if place.row else _AfterRest(rows, inputs)
            for rows, place in zip(dataset.segments, places, strict=True)
        ),
        places=tuple(place if place.row else place._replace(row=-1, step=place.step - 1) for place in places),
    )
