"""Building and reading ArviZ traces, alike under both generations of ArviZ."""

import functools
import importlib
import warnings
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np
import xarray as xr

from paclti.common.errors import InputError
from paclti.common.kinds import ArviZTrace
from paclti.inference.mbar import Tilt

DRAW = ("chain", "draw")
Variables = dict[str, tuple[tuple[str, ...], np.ndarray]]  # {name: (dimensions, values)}
Groups = dict[str, xr.Dataset]


def group(variables: Variables, labels: Mapping[str, Any] | None = None) -> xr.Dataset:
    """A dimension without labels is numbered."""
    sizes = {axis: size for axes, values in variables.values() for axis, size in zip(axes, values.shape, strict=True)}
    coordinates = {axis: (labels or {}).get(axis, np.arange(size)) for axis, size in sizes.items()}
    return xr.Dataset(variables, coordinates)


def draws_group(values: Mapping[str, np.ndarray]) -> xr.Dataset:
    """From arrays that start with (chain, draw)."""
    variables: Variables = {}
    for name, each in values.items():
        own_axes = (f"{name}_dim_{axis}" for axis in range(each.ndim - 2))
        variables[name] = (*DRAW, *own_axes), each
    return group(variables)


def copied(groups: Groups) -> Groups:
    """So that editing one side leaves the other alone. What cannot be written to, as a broadcast array, is shared."""

    def values(variable: xr.DataArray) -> np.ndarray:
        return variable.values.copy() if variable.values.flags.writeable else variable.values

    return {name: held.copy(data={key: values(each) for key, each in held.items()}) for name, held in groups.items()}


@functools.cache
def arviz() -> ModuleType:
    """ArviZ 0.x announces its successor on import."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        return importlib.import_module("arviz")


def as_trace(groups: Groups) -> ArviZTrace:
    """An `InferenceData` under ArviZ 0.x, and a `DataTree` under 1.x."""
    return arviz().InferenceData(**groups) if arviz().__version__.startswith("0.") else xr.DataTree.from_dict(groups)


def groups_of(trace: ArviZTrace) -> Groups:
    """Of a trace of either generation; none for anything else."""
    if isinstance(trace, xr.DataTree):
        return {name: node.to_dataset() for name, node in trace.children.items()}
    if callable(getattr(trace, "groups", None)):
        return {name: trace[name] for name in trace.groups()}
    return {}


def ladder_variables(tilts: Mapping[float, Tilt]) -> Variables:
    """Where the gains are all there is, every draw shares one tilt, which is stored once."""
    level, slope, curvature = map(np.stack, zip(*tilts.values(), strict=True))
    axes = ("rung", *DRAW) if level[0].size > 1 else ("rung", "shared_chain", "shared_draw")
    if not slope.size:
        return {}
    return {"level": (axes, level), "slope": ((*axes, "gain"), slope), "curvature": ((*axes, "gain"), curvature)}


def ladder_tilts(ladder: xr.Dataset) -> dict[float, Tilt]:
    temperatures = np.asarray(ladder["inverse_temperature"]).tolist()
    if "slope" not in ladder:
        tempered = np.asarray(ladder["tempered" if "tempered" in ladder else "loss"])
        return {each: Tilt.of_loss(values) for each, values in zip(temperatures, tempered, strict=True)}
    parts = [np.asarray(ladder[name]) for name in Tilt._fields]
    return {each: Tilt(*(part[rung] for part in parts)) for rung, each in enumerate(temperatures)}


def variable_of(trace: ArviZTrace, name: str, inverse_temperature: float) -> np.ndarray | None:
    """A variable of anyone's trace, with chain and draw first. The rung at 0 may keep it in its prior group."""
    if hasattr(trace, "get_samples"):  # NumPyro's MCMC
        trace = trace.get_extra_fields(group_by_chain=True) | trace.get_samples(group_by_chain=True)
    groups = groups_of(trace)
    holders = [groups.get("posterior"), groups.get("sample_stats"), trace]
    if inverse_temperature == 0:
        holders.append(groups.get("prior"))
    for holder in holders:
        if isinstance(holder, Mapping) and name in holder:
            found = holder[name]
            if set(DRAW) <= set(getattr(found, "dims", ())):
                found = found.transpose(*DRAW, ...)
            return np.array(found, dtype=np.float64)
    return None


def loss_of(trace: ArviZTrace, inverse_temperature: float) -> np.ndarray:
    """The `loss` of anyone's trace, as (chain, draw)."""
    found = variable_of(trace, "loss", inverse_temperature)
    where = f"The trace at λ = {inverse_temperature:g}"
    if found is None:
        raise InputError(
            f"{where} has no variable `loss` in its posterior group. Record the untempered loss in "
            "the model, with numpyro.deterministic('loss', value)."
        )
    loss = np.atleast_2d(found)
    if loss.ndim != 2 or loss.shape[1] < 10:
        raise InputError(
            f"{where} has a `loss` of shape {loss.shape}, but it must be (chain, draw) with at least 10 draws. "
            "Record one number a draw, and draw more."
        )
    if np.isnan(loss).any() or np.isneginf(loss).any() or (inverse_temperature > 0 and np.isinf(loss).any()):
        raise InputError(f"{where} has a `loss` that is NaN or infinite. Check the model, and sample again.")
    return loss


def sampler_statistics(trace: ArviZTrace, at: float, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    given = {name: variable_of(trace, name, at) for name in ("diverging", "lp", "energy")}
    found = {name: values for name, values in given.items() if values is not None and values.shape == shape}
    return found | {"diverging": found.get("diverging", np.zeros(shape)).astype(bool)}


def without_repeats(matrices: xr.DataArray) -> xr.DataArray:
    """One copy, if all draws share it, as ARX's do."""
    values = matrices.values
    is_shared = matrices.dims[:2] == DRAW and (not any(values.strides[:2]) or not np.ptp(values, axis=(0, 1)).any())
    return matrices.isel(dict.fromkeys(DRAW, 0), drop=True) if is_shared else matrices
