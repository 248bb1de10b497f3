"""Arrays, Series and DataFrames, as they arrive at the entrance."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from paclti.data.dataset import Dataset
from paclti.data.segments import MOST_CHANNELS, Experiment, build_dataset
from paclti.errors import InputError, suggestion


class Channels(NamedTuple):
    """The inputs or the outputs of one experiment."""

    values: np.ndarray  # a float64 copy, (time, channel)
    names: tuple[str, ...] | None
    labels: Any  # a pandas index, or None


def is_pandas(given: Any) -> bool:
    return hasattr(given, "iloc")


def is_several(given: Any) -> bool:
    """Whether `given` lists experiments. A plain list of numbers, or of equal rows, is one record."""
    if not isinstance(given, list | tuple) or not given:
        return False
    first = given[0]
    if not isinstance(first, list | tuple):
        return np.ndim(first) > 0
    return len(first) > MOST_CHANNELS or any(np.ndim(item) > 0 for item in first)


def as_channels(given: Any, label: str) -> Channels:
    names, index = None, None
    if is_pandas(given):
        frame = given.to_frame() if given.ndim == 1 else given
        if any(not isinstance(name, int) for name in frame.columns):
            names = tuple(map(str, frame.columns))
        index = frame.index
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
    if raw.shape[1] > max(raw.shape[0], MOST_CHANNELS):
        raise InputError(
            f"{label} has shape {raw.shape}: {raw.shape[0]} row(s) of {raw.shape[1]} channels, and at most "
            f"{MOST_CHANNELS} channels are supported. Arrays are (time, channel), so transpose it."
        )
    return Channels(_numbers(raw, names, label), names, index)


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


def matched(channels: Channels, wanted: Sequence[str], label: str, prefix: str) -> np.ndarray:
    """The columns `wanted`: by name where there are names, and otherwise by position."""
    # Names that we made up do not bind a user who now gives names.
    by_name = tuple(wanted) != default_names(prefix, len(wanted))
    if channels.names and wanted and (by_name or set(wanted) & set(channels.names)):
        for name in wanted:
            if name not in channels.names:
                raise InputError(
                    f"{label} has no column {name!r}; it has {', '.join(map(repr, channels.names))}."
                    f"{suggestion(name, channels.names)} Rename the column, or pass a plain array."
                )
        return channels.values[:, [channels.names.index(name) for name in wanted]]
    if channels.values.shape[1] != len(wanted):
        raise InputError(
            f"{label} has shape {channels.values.shape}, but {len(wanted)} column(s) are expected "
            f"({', '.join(wanted) or 'none'}). Give it as (time, channel)."
        )
    return channels.values


def times_of(index: Any) -> tuple[np.ndarray | None, bool]:
    """The rows' times as (time, 1), in seconds for dates, and whether they are real times."""
    kind = getattr(getattr(index, "dtype", None), "kind", None)
    if hasattr(index, "asfreq"):  # periods
        return index.asi8[:, None].astype(float), False
    if kind in ("m", "M") and len(index) > 2:
        seconds = np.asarray((index - index.dropna()[0]).total_seconds())
        if (index.freq or index.inferred_freq) and np.ptp(np.diff(seconds)) > 0:
            return None, False  # a calendar, such as business days or months, with no row skipped
        return seconds[:, None], True
    if kind in ("i", "u", "f") and len(index) > 1:
        times = np.asarray(index, dtype=float)[:, None]
        return times, kind == "f" or bool(np.nanmedian(np.diff(times[:, 0])) > 1)
    return None, False


def paired(y: Any, x: Any) -> list[tuple[Channels, Channels, str]]:
    """The outputs, the inputs and a label of each experiment."""
    ys = list(y) if is_several(y) else [y]
    xs = [None] * len(ys) if x is None else list(x) if is_several(x) else [x]
    if len(xs) != len(ys):
        raise InputError(f"y has {len(ys)} experiment(s) and x has {len(xs)}. Give two lists of one length.")
    pairs = []
    for number, (one_y, one_x) in enumerate(zip(ys, xs, strict=True), 1):
        which = f" of experiment {number}" if len(ys) > 1 else ""
        outputs = as_channels(one_y, "y" + which)
        rows = len(outputs.values)
        inputs = as_channels(np.zeros((rows, 0)) if one_x is None else one_x, "x" + which)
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


def experiment_of(pair: tuple[Channels, Channels, str], inputs: Sequence[str], outputs: Sequence[str]) -> Experiment:
    y, x, label = pair
    columns = [matched(x, inputs, f"x in {label}", "u"), matched(y, outputs, f"y in {label}", "y")]
    times, timed = times_of(y.labels)
    return Experiment(np.hstack(columns), times, label, timed)


def default_names(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}{number}" for number in range(1, count + 1))


def as_dataset(y: Any, x: Any = None) -> Dataset:
    if isinstance(y, Dataset):
        if x is not None:
            raise InputError("The result of read_data holds the inputs already. Leave x out.")
        return y
    pairs = paired(y, x)
    first_y, first_x, _ = pairs[0]
    outputs = first_y.names or default_names("y", first_y.values.shape[1])
    inputs = first_x.names or default_names("u", first_x.values.shape[1])
    if not outputs:
        raise InputError("y has no columns. Give at least one output.")
    return build_dataset([experiment_of(pair, inputs, outputs) for pair in pairs], inputs, outputs)
