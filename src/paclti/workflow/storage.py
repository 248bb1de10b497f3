"""A certificate on disk: a NetCDF file that plain ArviZ opens."""

import json
from pathlib import Path
from typing import Any

from paclti.errors import InputError
from paclti.output import FilePath, replacing

FORMAT = 1


def write(path: FilePath, trace: Any, summary: dict[str, Any]) -> None:
    import xarray as xr

    from paclti.divergence.traces import groups_of

    tree = xr.DataTree.from_dict(groups_of(trace))
    tree.attrs = {"paclti_format": FORMAT, "paclti_certificate": json.dumps(summary, allow_nan=False)}
    with replacing(path) as draft:
        tree.to_netcdf(draft, engine="h5netcdf")


def read(path: FilePath) -> tuple[Any, dict[str, Any]]:
    """The trace and the summary, as they were saved."""
    location = Path(path).expanduser()
    if not location.is_file():
        raise InputError(f"There is no file {path}. Give the path of a saved certificate.")
    import xarray as xr

    from paclti.divergence.traces import as_trace, metadata_of

    refusal = f"{path} is not a paclti certificate, or it is damaged. Give a file written by `save` or `--out`."
    try:
        tree = xr.load_datatree(location, engine="h5netcdf")
        version = int(tree.attrs["paclti_format"])
        if version <= FORMAT:
            summary, intact = json.loads(tree.attrs["paclti_certificate"]), metadata_of(tree) is not None
    except (OSError, ValueError, KeyError, TypeError, RuntimeError):
        raise InputError(refusal) from None
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, and this paclti reads formats up to {FORMAT}. Upgrade paclti.")
    if not intact:
        raise InputError(refusal)
    return as_trace(tree), summary
