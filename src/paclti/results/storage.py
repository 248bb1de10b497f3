"""A certificate on disk: a NetCDF file that plain ArviZ opens."""

import hashlib
import io
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from paclti.divergence.traces import DRAW, Groups, groups_of
from paclti.errors import InputError
from paclti.output import FilePath, replacing
from paclti.results.codec import from_json
from paclti.results.findings import FORMAT
from paclti.results.migration import read_trace, with_later_settings
from paclti.results.summary import Summary
from paclti.results.trace import Trace, digest

_SEAL = b"\npaclti sha256 "  # after HDF5's own end, which ignores it, and before the digest of all that precedes it
_SEAL_BYTES = len(_SEAL) + 64
_LARGEST_REPEATED = 2**20  # values


class Saved(NamedTuple):
    trace: Trace
    summary: Summary
    json: dict[str, Any]  # the summary as it was written


def write(path: FilePath, groups: Groups, summary: dict[str, Any]) -> None:
    tree, text = xr.DataTree.from_dict(_each_matrix(groups, _stored_once)), json.dumps(summary, allow_nan=False)
    tree.attrs = {"paclti_format": FORMAT, "paclti_certificate": text, "paclti_checksum": digest(groups, text)}
    # In memory first, because HDF5 can crash on a write that fails.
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
        groups, text = _each_matrix(groups_of(tree), _for_every_draw), tree.attrs["paclti_certificate"]
        # A program that rewrites the file drops the seal, but keeps this.
        if version > 1 and tree.attrs["paclti_checksum"] != digest(groups, text):
            raise ValueError("the checksum differs")
        written = json.loads(text)
        return Saved(read_trace(groups), from_json(with_later_settings(written), Summary), written)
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
    body, seal = memoryview(content)[:-_SEAL_BYTES], content[-_SEAL_BYTES:]
    if seal.startswith(_SEAL) and seal != _SEAL + hashlib.sha256(body).hexdigest().encode():
        raise ValueError("the seal differs")
    return io.BytesIO(content)


def _each_matrix(groups: Groups, change: Any) -> Groups:
    return {
        name: group.assign({key: change(group, group[key].variable) for key in "AC" if key in group})
        if name in ("posterior", "prior")
        else group
        for name, group in groups.items()
    }


def _stored_once(group: xr.Dataset, matrix: xr.Variable) -> xr.Variable:
    """Every ARX draw has the same shift register, which may be large."""
    if matrix.size > _LARGEST_REPEATED and matrix.dims[:2] == DRAW and not any(matrix.values.strides[1:2]):
        return matrix[0, 0]
    return matrix


def _for_every_draw(group: xr.Dataset, matrix: xr.Variable) -> xr.Variable:
    if matrix.ndim > 2 or "draw" not in group.dims:
        return matrix
    shape = (*(group.sizes[axis] for axis in DRAW), *matrix.shape)
    return xr.Variable((*DRAW, *matrix.dims), np.broadcast_to(matrix.values, shape))
