"""Arrays, Series and DataFrames, as they arrive at the entrance."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import narwhals
import numpy as np
import pandas as pd

from paclti.common.errors import InputError
from paclti.common.kinds import UserData
from paclti.data.dataset import Dataset, Experiment
from paclti.data.names import default_names, locate, positions_of
from paclti.data.panels import as_experiments, panel_rows
from paclti.data.readers.request import TIME_SAMPLE_ROWS, may_be_time
from paclti.data.segments import MOST_LINEAR_CHANNELS, build_dataset, common_clock, rebuilt
from paclti.data.times import advances, times_of


def as_pandas(given: UserData) -> UserData:
    """A polars, Arrow or xarray object as a Series or a DataFrame, and anything else as it is."""
    if isinstance(given, list | tuple) or hasattr(given, "iloc"):
        return given
    if type(given).__module__.startswith("xarray"):
        return _from_xarray(given)
    wrapped = narwhals.from_native(given, allow_series=True, pass_through=True)
    if wrapped is given and hasattr(given, "__arrow_c_stream__") and hasattr(given, "schema"):  # a record batch, say
        wrapped = narwhals.from_arrow(given, backend="pyarrow")
    if isinstance(wrapped, narwhals.LazyFrame):
        wrapped = wrapped.collect()
    if isinstance(wrapped, narwhals.Series):
        return wrapped.to_pandas().to_frame() if wrapped.name else wrapped.to_numpy()
    if not isinstance(wrapped, narwhals.DataFrame):
        return given
    # These libraries have no index, so their time is a column.
    times = [name for name, kind in wrapped.schema.items() if kind.is_temporal() or kind == narwhals.Time]
    frame = wrapped.to_pandas()  # Arrow restores an index that came from pandas
    return frame.set_index(times[0]) if len(times) == 1 and times[0] in frame else frame


def _from_xarray(given: UserData) -> UserData:
    if hasattr(given, "data_vars"):
        return given.to_dataframe()[list(given.data_vars)]
    if given.ndim not in (1, 2):
        raise InputError(f"The DataArray has dimensions {given.dims}, but must have time, and at most channels too.")
    is_time = [name == "time" or given[name].dtype.kind in "Mm" for name in given.dims]
    table = (given.T if is_time == [False, True] else given).to_pandas()
    return table.rename(given.name) if isinstance(table, pd.Series) else table


class Channels(NamedTuple):
    """The inputs or the outputs of one experiment."""

    values: np.ndarray  # a float64 copy, (time, channel)
    names: tuple[str, ...] | None
    labels: pd.Index | None
    is_numbered: bool = False  # whether the names are only pandas's numbers


def is_pandas(given: UserData) -> bool:
    return hasattr(given, "iloc")


def is_several(given: UserData) -> bool:
    """Whether `given` lists experiments. A plain list of numbers, or of equal rows, is one record."""
    if not isinstance(given, list | tuple) or not given:
        return False
    first = as_pandas(given[0])
    if not isinstance(first, list | tuple):
        return np.ndim(first) > 0
    return len(first) > MOST_LINEAR_CHANNELS or any(np.ndim(item) > 0 for item in first)


def as_channels(given: UserData, label: str, wanted: Sequence[str] = ()) -> Channels:
    """Of a frame that has all the `wanted` columns, the others are passed over."""
    names = None
    index = None
    is_numbered = False
    has_own_index = is_pandas(given)
    if is_pandas(given := as_pandas(given)):
        frame = given.to_frame() if given.ndim == 1 else given
        if wanted and set(wanted) <= set(map(str, frame.columns)):
            frame = frame.loc[:, [str(name) in wanted for name in frame.columns]]
        names = tuple(map(str, frame.columns))
        index = frame.index if has_own_index or not isinstance(frame.index, pd.RangeIndex) else None
        is_numbered = all(isinstance(name, int) for name in frame.columns)
        raw = frame.to_numpy(
            dtype=float if all(kind.kind in "biuf" for kind in frame.dtypes) else object, na_value=np.nan
        )
    elif np.ma.isMaskedArray(given):
        raw = np.ma.filled(given.astype(float), np.nan)
    else:
        try:
            raw = np.asarray(given)
        except ValueError:
            raise InputError(
                f"The rows of {label} differ in length. Give a (time, channel) array, or a list of arrays for "
                "several experiments."
            ) from None
    if raw.ndim not in (1, 2):
        found = "is not an array" if raw.ndim == 0 else f"has shape {raw.shape}"
        raise InputError(
            f"{label} {found}, but must be (time,) or (time, channel). For several experiments give a "
            "list of arrays, and for a file use paclti.read_data."
        )
    raw = raw[:, None] if raw.ndim == 1 else raw
    if raw.shape[1] > max(raw.shape[0], MOST_LINEAR_CHANNELS) and not names:
        raise InputError(
            f"{label} has shape {raw.shape}: {raw.shape[0]} row(s) of {raw.shape[1]} channels. "
            "Arrays are (time, channel), so transpose it."
        )
    return Channels(_numbers(raw, names, label), names, index, is_numbered)


def _numbers(raw: np.ndarray, names: tuple[str, ...] | None, label: str) -> np.ndarray:
    if raw.dtype.kind in "biuf":
        return np.array(raw, dtype=np.float64, order="C")
    result = np.empty(raw.shape)
    for (row, column), cell in np.ndenumerate(raw.astype(object) if raw.dtype.kind not in "mM" else raw.astype(str)):
        try:
            result[row, column] = np.nan if cell is None else float(cell)
        except (TypeError, ValueError):
            where = repr(names[column]) if names else column + 1
            raise InputError(
                f"{label} holds {cell!r} in row {row + 1} of column {where}, where a real number is expected. "
                "Correct it, or mark it missing (NaN)."
            ) from None
    return result


class Wanted(NamedTuple):
    """The channels to find in new data."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    numbers: Mapping[str, str]  # for a channel that came from a numbered column of a frame, that number

    def columns_in(self, channels: Channels, role: str, label: str) -> list[int]:
        """By name where there are names, and otherwise by position. `role` is "u" or "y"."""
        wanted = self.inputs if role == "u" else self.outputs
        names = channels.names or ()
        if channels.is_numbered:
            numbers = [self.numbers.get(name) for name in wanted]
            if wanted and set(numbers) <= set(names):
                return [names.index(number) for number in numbers]
        # Names that we made up do not bind a user who now gives names.
        elif names and wanted and (wanted != default_names(role, len(wanted)) or set(wanted) & set(names)):
            return positions_of(wanted, names, label)
        return _by_position(channels, wanted, label)

    def values_in(self, channels: Channels, role: str, label: str) -> np.ndarray:
        return channels.values[:, self.columns_in(channels, role, label)]


def _by_position(channels: Channels, wanted: Sequence[str], label: str) -> list[int]:
    if channels.values.shape[1] != len(wanted):
        raise InputError(
            f"{label} has shape {channels.values.shape}, but {len(wanted)} column(s) are expected "
            f"({', '.join(wanted) or 'none'}). Give it as (time, channel)."
        )
    return list(range(len(wanted)))


def unstacked(y: UserData, x: UserData) -> tuple[UserData, UserData]:
    """A panel as lists of experiments, and any other data as they are."""
    outputs = as_pandas(y)
    inputs = as_pandas(x)
    if (rows := panel_rows(outputs) or panel_rows(inputs)) is None:
        return y, x
    both_indexed = is_pandas(outputs) and is_pandas(inputs)
    if (both_indexed and not outputs.index.equals(inputs.index)) or (x is not None and len(inputs) != len(outputs)):
        raise InputError("y and x have different indexes, so their rows may not belong together. Align them first.")
    return as_experiments(outputs, rows), None if x is None else as_experiments(inputs, rows)


def paired(y: UserData, x: UserData, wanted: Wanted | None = None) -> list[tuple[Channels, Channels, str]]:
    """The outputs, the inputs and a label of each experiment."""
    ys = list(y) if is_several(y) else [y]
    xs = [None] * len(ys) if x is None else list(x) if is_several(x) else [x]
    if len(xs) != len(ys):
        raise InputError(f"y has {len(ys)} experiment(s) and x has {len(xs)}. Give two lists of one length.")
    pairs = []
    for number, (one_y, one_x) in enumerate(zip(ys, xs, strict=True), 1):
        which = f" of experiment {number}" if len(ys) > 1 else ""
        outputs = as_channels(one_y, "y" + which, wanted.outputs if wanted else ())
        rows = len(outputs.values)
        inputs = as_channels(
            np.zeros((rows, 0)) if one_x is None else one_x, "x" + which, wanted.inputs if wanted else ()
        )
        if len(inputs.values) != rows:
            raise InputError(
                f"y{which} has {rows} rows and x has {len(inputs.values)}. They must have one row for "
                "each time step: cut both to the same times."
            )
        indexes = [each.labels for each in (outputs, inputs) if each.labels is not None]
        if len(indexes) == 2 and not indexes[0].equals(indexes[1]):
            raise InputError(
                f"y and x{which} have different indexes, so their rows may not belong together. "
                "Align them first, or pass plain arrays."
            )
        pairs.append((outputs._replace(labels=indexes[0] if indexes else None), inputs, "the data" + which))
    return pairs


def experiment_of(pair: tuple[Channels, Channels, str], wanted: Wanted) -> Experiment:
    y, x, label = pair
    columns = [wanted.values_in(x, "u", f"x in {label}"), wanted.values_in(y, "y", f"y in {label}")]
    is_numbering = y.labels is not None and y.labels.dtype.kind in "iu" and y.labels.name is None
    return Experiment(np.hstack(columns), times_of(y.labels), label, times_have_a_unit=not is_numbering)


def as_dataset(y: UserData, x: UserData = None, sample_time: float | None = None) -> Dataset:
    if isinstance(y, Dataset):
        if x is not None:
            raise InputError("The result of read_data holds the inputs already. Leave x out.")
        return rebuilt(y, clock=common_clock(y.experiments, sample_time)) if y.clock and y.clock.slots else y
    pairs = paired(*unstacked(y, x))
    first_y, first_x, _ = pairs[0]
    outputs = _names(first_y, "y")
    inputs = _names(first_x, "u")
    if not outputs:
        raise InputError("y has no columns. Give at least one output.")
    numbers = {
        name: number
        for names, channels in ((inputs, first_x), (outputs, first_y))
        if channels.is_numbered
        for name, number in zip(names, channels.names or (), strict=True)
    }
    experiments = [experiment_of(pair, Wanted(inputs, outputs, numbers)) for pair in pairs]
    return replace(build_dataset(experiments, inputs, outputs, common_clock(experiments, sample_time)), numbers=numbers)


def _names(channels: Channels, prefix: str) -> tuple[str, ...]:
    if channels.names and not channels.is_numbered:
        return channels.names
    return default_names(prefix, channels.values.shape[1])


def by_name(frame: UserData, x: UserData, outputs: UserData, inputs: UserData) -> tuple[UserData, UserData]:
    """(y, x) from the named columns of one frame, or of each in a list."""
    if outputs is None and inputs is None:
        return frame, x
    if is_several(frame):
        ys, xs = zip(*(by_name(each, x, outputs, inputs) for each in frame), strict=True)
        return list(ys), None if xs[0] is None else list(xs)
    table = as_pandas(frame)
    if outputs is None or x is not None or not isinstance(table, pd.DataFrame):
        raise InputError("outputs and inputs name the columns of one frame. Give that frame alone, and outputs.")
    names = list(map(str, table.columns))

    def places(wanted: UserData) -> list[int]:
        listed = [] if wanted is None else [wanted] if np.ndim(wanted) == 0 else wanted
        return [locate(str(each), names, "the frame") for each in listed]

    of_y, of_x = places(outputs), places(inputs)
    if table.index.dtype.kind == "i":  # as in a file, a column that looks like time then places the rows
        unused = [each for each in range(len(names)) if each not in of_y + of_x]
        alike = [each for each in unused if may_be_time(names[each], table.iloc[:TIME_SAMPLE_ROWS, each])]
        times = [each for each in alike if advances(times_of(pd.Index(table.iloc[:, each])))]
        table = table.set_axis(pd.Index(table.iloc[:, times[0]])) if len(times) == 1 else table
    return table.iloc[:, of_y], table.iloc[:, of_x] if of_x else None
