"""Frames of other libraries, as pandas' own. Their names and times are then checked in one way."""

import narwhals
import pandas as pd

from paclti.errors import InputError
from paclti.kinds import UserData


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
