"""Names for the values whose type cannot be stated more closely."""

from typing import TYPE_CHECKING, Any, TypeAlias

UserData: TypeAlias = Any  # arrays, frames or models as the user holds them, and results shaped like them
Json: TypeAlias = dict[str, Any]
Keywords: TypeAlias = dict[str, Any]  # settings by name, before they are checked
PyTree: TypeAlias = Any  # JAX's term: an array of NumPy's or JAX's, or any nesting of records that hold arrays
ArviZTrace: TypeAlias = Any  # an `InferenceData` under ArviZ 0.x, and a `DataTree` under 1.x

if TYPE_CHECKING:  # importing Matplotlib is slow
    import numpy as np
    from matplotlib.axes import Axes as _Axes

    Axes: TypeAlias = _Axes | np.ndarray
else:
    Axes = object
