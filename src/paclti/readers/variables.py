"""MATLAB and NumPy files, which hold variables and not columns. Neither reader runs code from a file."""

from collections.abc import Iterator, Mapping, Sequence
from typing import IO, NamedTuple

import h5py
import numpy as np
import pandas as pd
from scipy.io import loadmat

from paclti.data.tables.names import Column, locate, matches
from paclti.errors import InputError
from paclti.kinds import UserData
from paclti.readers.request import Block, Reading, Table
from paclti.readers.time_columns import MOST_UNUSED, joined, locate_time, may_be_time

LARGEST_LOADED_FILE = 2**30  # bytes, for formats that cannot be read a piece at a time


class Vector(NamedTuple):
    name: str
    values: np.ndarray
    time: np.ndarray | None = None  # its own, as Simulink logs it


def is_matlab(start: bytes, label: str) -> bool:
    return b"\0" in start and (start.startswith(b"MATLAB") or label.endswith(".mat"))


def read_numpy(stream: IO[bytes], columns: Sequence[Column], reading: Reading, label: str) -> Table:
    loaded = np.load(stream, allow_pickle=False)
    return _table({"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded), columns, reading, label)


def read_matlab(stream: IO[bytes], columns: Sequence[Column], reading: Reading, label: str) -> Table:
    return _table(matlab_variables(stream), columns, reading, label)


def matlab_variables(stream: IO[bytes], as_matrices: bool = False) -> dict[str, UserData]:
    if stream.read(10) == b"MATLAB 7.3":
        with h5py.File(stream) as file:
            return _hdf5_variables(file)
    stream.seek(0)
    return loadmat(stream, simplify_cells=not as_matrices)


def _hdf5_variables(group: h5py.Group, depth: int = 0) -> dict[str, UserData]:
    """In the order in which they were saved, as in older files. HDF5 itself lists them by name."""
    own = [name for name in group if name[0] != "#" and isinstance(group.get(name, getlink=True), h5py.HardLink)]
    found: dict[str, UserData] = {}
    for name in sorted(own, key=lambda name: h5py.h5o.get_info(group[name].id).addr):
        item = group[name]
        if isinstance(item, h5py.Group) and depth < 8:
            found[name] = _hdf5_variables(item, depth + 1)
        elif isinstance(item, h5py.Dataset) and item.attrs.get("MATLAB_class") != b"char":
            if item.nbytes > LARGEST_LOADED_FILE:
                raise InputError(f"The variable {name!r} unpacks to over 1 GiB. Save the signals as CSV or Parquet.")
            if not (item.external or item.is_virtual):
                found[name] = np.transpose(item[()])
    return found


def _vectors(variables: Mapping[str, UserData], prefix: str = "") -> Iterator[Vector]:
    """Vectors under their own names; the columns of a matrix m as m1, m2, …; a struct's fields as s.name."""
    for name, value in variables.items():
        if isinstance(value, Mapping):
            yield from _vectors(value, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray) and value.dtype.names:
            yield from _vectors({field: value[field] for field in value.dtype.names}, prefix)
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size > 1:
            value = value.squeeze()
            if value.ndim == 1:
                yield Vector(prefix + name, value)
            elif value.ndim == 2:  # the longer axis is time
                for number, column in enumerate(value.T if len(value) >= value.shape[1] else value, 1):
                    yield Vector(f"{prefix}{name}{number}" if name else "", column)


def _logged(variables: Mapping[str, UserData], prefix: str = "") -> Iterator[Vector]:
    """The signals of Simulink's structs, by the struct's name (numbered if there are several), and by their labels."""
    for name, value in variables.items():
        if isinstance(value, Mapping) and "signals" in value:
            time = np.ravel(value["time"]).astype(float) if np.size(value.get("time", ())) > 2 else None
            signals = [each for each in np.ravel(value["signals"]) if isinstance(each, Mapping)]
            found = [vector for each in signals for vector in _vectors({"signal": each.get("values")})]
            for number, vector in enumerate(found, 1):
                yield Vector(prefix + name + (str(number) if len(found) > 1 else ""), vector.values, time)
            for each in signals:
                if isinstance(each.get("label"), str):
                    yield from (vector._replace(time=time) for vector in _vectors({each["label"]: each.get("values")}))
        elif isinstance(value, Mapping):
            yield from _logged(value, f"{prefix}{name}.")


def _table(variables: Mapping[str, UserData], columns: Sequence[Column], reading: Reading, label: str) -> Table:
    found = list(_vectors(variables))
    taken = [vector.name for vector in found]
    found += [vector for vector in _logged(variables) if not matches(vector.name, taken)]
    if not found:
        raise InputError(f"{label} holds no numeric vector or matrix. Save the signals as plain arrays.")
    names = [vector.name for vector in found]
    chosen = [found[locate(column, names, label)] for column in columns]
    time = [found[column] for column in locate_time(reading, names, label)] or _own_time(chosen, label)
    if len({len(vector.values) for vector in chosen + time}) > 1:
        lengths = ", ".join(f"{vector.name} has {len(vector.values)}" for vector in chosen + time)
        raise InputError(f"The variables of {label} differ in length: {lengths}. Each needs one value a time step.")
    rows = len(chosen[0].values)
    used = {vector.name for vector in chosen}
    others = [] if time else [each for each in found if each.name not in used and len(each.values) == rows]
    unused = [each for each in others if may_be_time(each.name, pd.Series(each.values[:50].astype(float)))][
        :MOST_UNUSED
    ]
    cells = [pd.Series(vector.values.astype(float)) for vector in time + unused]
    where = [f"The variable {vector.name!r} of {label}" for vector in time + unused]
    values = np.column_stack([vector.values for vector in chosen]).astype(float)
    block = Block(values, range(1, rows + 1), joined(cells[: len(time)]), cells[len(time) :])
    return Table(
        [vector.name for vector in chosen], iter([block]), " and ".join(where[: len(time)]), where[len(time) :]
    )


def _own_time(chosen: list[Vector], label: str) -> list[Vector]:
    timed = [Vector(f"{each.name}.time", each.time) for each in chosen if each.time is not None]
    for other in timed[1:]:
        if other.values.shape != timed[0].values.shape or not np.allclose(other.values, timed[0].values, rtol=1e-9):
            raise InputError(
                f"{timed[0].name} and {other.name} of {label} differ, so their rows do not belong together. "
                "Log the signals at one sample time."
            )
    return timed[:1]
