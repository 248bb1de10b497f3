"""Building and reading ArviZ traces, alike under both generations of ArviZ."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from paclti.divergence.chains import arviz, is_legacy
from paclti.divergence.tilt import Tilt
from paclti.errors import InputError

METADATA = "paclti"
DRAW = ("chain", "draw")


def dataset(
    variables: Mapping[str, tuple[tuple[str, ...], Any]], labels: Mapping[str, Any] | None = None
) -> xr.Dataset:
    """From {name: (dimensions, values)}. A dimension without labels is numbered."""
    sizes = {axis: size for axes, each in variables.values() for axis, size in zip(axes, np.shape(each), strict=True)}
    return xr.Dataset(
        dict(variables), {axis: (labels or {}).get(axis, np.arange(size)) for axis, size in sizes.items()}
    )


def draws_dataset(values: Mapping[str, np.ndarray]) -> xr.Dataset:
    """From arrays that start with (chain, draw)."""
    return dataset(
        {
            name: ((*DRAW, *(f"{name}_dim_{axis}" for axis in range(each.ndim - 2))), each)
            for name, each in values.items()
        }
    )


def as_trace(groups: Mapping[str, xr.Dataset]) -> Any:
    """An `InferenceData` under ArviZ 0.x, and a `DataTree` under 1.x."""
    return arviz().InferenceData(**groups) if is_legacy() else xr.DataTree.from_dict(dict(groups))


def groups_of(trace: Any) -> dict[str, xr.Dataset]:
    if isinstance(trace, xr.DataTree):
        return {name: node.to_dataset() for name, node in trace.children.items()}
    if callable(getattr(trace, "groups", None)):
        return {name: trace[name] for name in trace.groups()}
    return {}


def metadata_of(trace: Any) -> dict[str, Any] | None:
    posterior = groups_of(trace).get("posterior")
    return json.loads(posterior.attrs[METADATA]) if posterior is not None and METADATA in posterior.attrs else None


def ladder_variables(tilts: Mapping[float, Tilt]) -> dict[str, tuple[tuple[str, ...], np.ndarray]]:
    """Where the gains are all there is, every draw shares one tilt, which is stored once."""
    level, slope, curvature = map(np.stack, zip(*tilts.values(), strict=True))
    axes = ("rung", *DRAW) if level[0].size > 1 else ("rung", "shared_chain", "shared_draw")
    if not slope.size:
        return {}
    return {"level": (axes, level), "slope": ((*axes, "gain"), slope), "curvature": ((*axes, "gain"), curvature)}


def ladder_tilts(ladder: xr.Dataset) -> dict[float, Tilt]:
    temperatures = ladder["inverse_temperature"].values.tolist()
    if "slope" not in ladder:
        return {each: Tilt.of_loss(loss) for each, loss in zip(temperatures, ladder["loss"].values, strict=True)}
    parts = [ladder[name].values for name in Tilt._fields]
    return {each: Tilt(*(part[rung] for part in parts)) for rung, each in enumerate(temperatures)}


def loss_of(trace: Any, inverse_temperature: float) -> np.ndarray:
    """The `loss` of anyone's trace, as (chain, draw)."""
    groups, found = groups_of(trace), None
    holders = (
        [groups.get("posterior"), groups.get("prior") if inverse_temperature == 0 else None] if groups else [trace]
    )
    for holder in holders:
        if found is None and isinstance(holder, Mapping | xr.DataTree) and "loss" in holder:
            found = holder["loss"]
    if found is None and isinstance(trace, xr.DataTree) and "loss" in trace:
        found = trace["loss"]
    where = f"The trace at λ = {inverse_temperature:g}"
    if found is None:
        raise InputError(
            f"{where} has no variable `loss` in its posterior group. Record the untempered loss in "
            "the model, with numpyro.deterministic('loss', value)."
        )
    if set(getattr(found, "dims", ())) == set(DRAW):
        found = found.transpose(*DRAW)
    loss = np.atleast_2d(np.array(found, dtype=np.float64))
    if loss.ndim != 2 or loss.shape[1] < 10:
        raise InputError(
            f"{where} has a `loss` of shape {loss.shape}, but it must be (chain, draw) with at least 10 draws. "
            "Record one number a draw, and draw more."
        )
    if np.isnan(loss).any() or np.isneginf(loss).any() or (inverse_temperature > 0 and np.isinf(loss).any()):
        raise InputError(f"{where} has a `loss` that is NaN or infinite. Check the model, and sample again.")
    return loss
