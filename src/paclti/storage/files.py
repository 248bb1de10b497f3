"""A certificate on disk: a NetCDF file that plain ArviZ opens."""

import hashlib
import io
import json
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import xarray as xr

from paclti.certificate.assessment import FORMAT
from paclti.certificate.summary import Summary
from paclti.certificate.trace import Trace, digest
from paclti.common.errors import InputError
from paclti.common.kinds import Json
from paclti.common.output import FilePath, replacing
from paclti.inference.traces import Groups, groups_of
from paclti.storage.old_formats import summary_of, verified_trace
from paclti.storage.packing import packed

_SEAL = b"\npaclti sha256 "  # after HDF5's own end, which ignores it, and before the digest of all that precedes it
_SEAL_BYTES = len(_SEAL) + 64


class Saved(NamedTuple):
    trace: Trace
    summary: Summary
    json: Json  # the summary as it was written


def write(path: FilePath, groups: Groups, summary: Json) -> None:
    groups = packed(verified_trace(groups).groups)
    text = json.dumps(summary, allow_nan=False)
    tree = xr.DataTree.from_dict(groups)
    tree.attrs = {"paclti_format": FORMAT, "paclti_certificate": text, "paclti_checksum": digest(groups, text)}
    # In memory first, because HDF5 can crash on a write that fails.
    # Beside a Dask client, xarray would ask the scheduler for a lock on that memory, and fail.
    with sys.modules["dask"].config.set(scheduler="sync") if "dask" in sys.modules else nullcontext():
        content = tree.to_netcdf(engine="h5netcdf")
    with replacing(path) as draft, draft.open("wb") as file:
        file.write(content)
        file.write(_SEAL + hashlib.sha256(content).hexdigest().encode())


def read(path: FilePath) -> Saved:
    location = Path(path).expanduser()
    if not location.is_file():
        raise InputError(f"There is no file {path}. Give the path of a saved certificate.")
    try:
        tree = xr.load_datatree(_unsealed(location), engine="h5netcdf")
        if (version := int(tree.attrs["paclti_format"])) > FORMAT:
            raise InputError(
                f"{path} has format {version}, and this paclti reads formats up to {FORMAT}. Upgrade paclti."
            )
        groups = groups_of(tree)
        text = tree.attrs["paclti_certificate"]
        # A program that rewrites the file drops the seal, but keeps this.
        if version > 1 and tree.attrs["paclti_checksum"] != digest(groups, text):
            raise ValueError("the checksum differs")
        written = json.loads(text)
        trace = verified_trace(groups)
        return Saved(trace, summary_of(written, trace), written)
    except InputError:
        raise
    except Exception as error:  # each layer has its own errors for a damaged file
        raise InputError(
            f"{path} is not a paclti certificate, or it is damaged. Give a file written by `save` or `--out`."
        ) from error


def _unsealed(location: Path) -> io.BytesIO:
    """Checked before HDF5 sees it, which may hang or crash on a damaged file."""
    with location.open("rb") as file:
        if file.read(4) != b"\x89HDF":
            raise ValueError("not HDF5")
    content = location.read_bytes()
    body = memoryview(content)[:-_SEAL_BYTES]
    seal = content[-_SEAL_BYTES:]
    if seal.startswith(_SEAL) and seal != _SEAL + hashlib.sha256(body).hexdigest().encode():
        raise ValueError("the seal differs")
    return io.BytesIO(content)
