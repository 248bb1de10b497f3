"""Parquet files, a batch of rows at a time."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import IO

import numpy as np
import pandas as pd
from pyarrow import DataType, parquet, types

from paclti.data.rows import CHUNK_ROWS
from paclti.data.tables.names import Column, locate
from paclti.data.time.dates import as_text
from paclti.readers import cells
from paclti.readers.request import Block, Reading, Table
from paclti.readers.time_columns import MOST_UNUSED, joined, labelled_period, locate_time, may_be_time

_MOST_SAMPLED = 50  # columns that nobody asked for


def read_parquet(stream: IO[bytes], columns: Sequence[Column], reading: Reading, label: str) -> Table:
    file = parquet.ParquetFile(stream)
    stored = file.schema_arrow.names
    names = [stored[locate(column, stored, label)] for column in columns]
    time = [stored[column] for column in locate_time(reading, stored, label)]

    def frames(rows: int, chosen: list[str] | None) -> Iterator[pd.DataFrame]:
        return (batch.to_pandas(ignore_metadata=True) for batch in file.iter_batches(rows, columns=chosen))

    others = [field.name for field in file.schema_arrow if _can_hold_times(field.type) and field.name not in names]
    sampled = list(dict.fromkeys([*names, *others[:_MOST_SAMPLED]]))
    sample = next(chain(frames(2000, sampled), [pd.DataFrame(columns=sampled)]))
    unused = [name for name in sampled if not time and name not in names and may_be_time(name, _time(sample[name]))]
    unused = unused[:MOST_UNUSED]
    period = labelled_period(sample[name].tolist() for name in sampled if name not in names)
    words = {name: cells.two_words(_texts(sample[name], reading)) for name in names}

    def blocks() -> Iterator[Block]:
        done = 0
        for frame in frames(CHUNK_ROWS, list(dict.fromkeys([*names, *time, *unused]))):
            rows = range(done + 1, done + 1 + len(frame))
            values = [
                _numbers(frame[name], reading, words[name], f"Column {name!r} of {label}", rows) for name in names
            ]
            times = [_time(frame[name]) for name in (*time, *unused)]
            yield Block(np.column_stack(values), rows, joined(times[: len(time)]), times[len(time) :])
            done += len(frame)

    where = [f"Column {name!r} of {label}" for name in (*time, *unused)]
    return Table(names, blocks(), " and ".join(where[: len(time)]), where[len(time) :], labelled_period=period)


def _can_hold_times(kind: DataType) -> bool:
    """Other columns are not even opened unless they are asked for, so nothing in them can stop the reading."""
    tests = types.is_temporal, types.is_integer, types.is_floating, types.is_string, types.is_large_string
    return any(test(kind) for test in tests)


def _time(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if column.dtype.kind == "m":
        return column.dt.total_seconds()
    return column if column.dtype.kind in "iufM" else as_text(column)


def _texts(column: pd.Series, reading: Reading) -> list[str]:
    texts = as_text(column).fillna("")
    return texts.where(~texts.str.strip().str.casefold().isin(reading.missing_words), "").tolist()


def _numbers(column: pd.Series, reading: Reading, words: dict[str, float], where: str, rows: range) -> np.ndarray:
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)
    found = []
    mark = reading.decimal or "."
    for row, text in zip(rows, _texts(column, reading), strict=True):
        try:
            found.append(cells.number(text, mark, words))
        except ValueError:
            raise cells.not_a_number(text, mark, f"{where}, row {row}") from None
    return np.array(found)
