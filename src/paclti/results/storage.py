"""A certificate on disk: a NetCDF file that plain ArviZ opens."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import xarray as xr

from paclti.divergence.traces import Groups, groups_of
from paclti.errors import InputError
from paclti.output import FilePath, replacing
from paclti.results.codec import from_json
from paclti.results.findings import FORMAT
from paclti.results.migration import read_trace, with_later_settings
from paclti.results.summary import Summary
from paclti.results.trace import Trace


class Saved(NamedTuple):
    trace: Trace
    summary: Summary
    json: dict[str, Any]  # the summary as it was written


def write(path: FilePath, groups: Groups, summary: dict[str, Any]) -> None:
    tree = xr.DataTree.from_dict(groups)
    tree.attrs = {"paclti_format": FORMAT, "paclti_certificate": json.dumps(summary, allow_nan=False)}
    with replacing(path) as draft:
        tree.to_netcdf(draft, engine="h5netcdf")


def read(path: FilePath) -> Saved:
    location = Path(path).expanduser()
    if not location.is_file():
        raise InputError(f"There is no file {path}. Give the path of a saved certificate.")
    try:
        tree = xr.load_datatree(location, engine="h5netcdf")
        if (version := int(tree.attrs["paclti_format"])) > FORMAT:
            raise InputError(
                f"{path} has format {version}, and this paclti reads formats up to {FORMAT}. Upgrade paclti."
            )
        written = json.loads(tree.attrs["paclti_certificate"])
        return Saved(read_trace(groups_of(tree)), from_json(with_later_settings(written), Summary), written)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each layer has its own errors for a damaged file
        raise InputError(
            f"{path} is not a paclti certificate, or it is damaged. Give a file written by `save` or `--out`."
        ) from error
