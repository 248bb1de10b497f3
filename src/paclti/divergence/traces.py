"""Building and reading ArviZ traces, alike under both generations of ArviZ.

ArviZ and xarray are slow to import, so a trace stays a `PlainTrace` until someone asks for it.
"""

import functools
import json
import os
import tempfile
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from paclti.divergence.tilt import Tilt
from paclti.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

METADATA = "paclti"
DRAW = ("chain", "draw")
Variables = dict[str, tuple[tuple[str, ...], np.ndarray]]  # {name: (dimensions, values)}


class Group(NamedTuple):
    variables: Variables
    labels: Mapping[str, Any] = {}  # a dimension without labels is numbered

    def dataset(self) -> "xr.Dataset":
        import xarray as xr

        sizes = {
            axis: size for axes, each in self.variables.values() for axis, size in zip(axes, each.shape, strict=True)
        }
        return xr.Dataset(
            self.variables, {axis: self.labels.get(axis, np.arange(size)) for axis, size in sizes.items()}
        )


class PlainTrace(NamedTuple):
    parts: dict[str, Group]
    metadata: str | None = None  # JSON, for the posterior group's attribute


@functools.cache
def arviz() -> Any:
    """ArviZ 0.x announces its successor on import, and fails if it cannot note that it did."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        try:
            import arviz as module
        except OSError:
            from unittest.mock import patch

            with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, XDG_CACHE_HOME=scratch):
                import arviz as module
    return module


def draws_group(values: Mapping[str, np.ndarray]) -> Group:
    """From arrays that start with (chain, draw)."""
    return Group(
        {
            name: ((*DRAW, *(f"{name}_dim_{axis}" for axis in range(each.ndim - 2))), each)
            for name, each in values.items()
        }
    )


def as_trace(trace: Any) -> Any:
    """An `InferenceData` under ArviZ 0.x, and a `DataTree` under 1.x."""
    import xarray as xr

    groups = groups_of(trace)
    return arviz().InferenceData(**groups) if arviz().__version__.startswith("0.") else xr.DataTree.from_dict(groups)


def groups_of(trace: Any) -> dict[str, "xr.Dataset"]:
    import xarray as xr

    if isinstance(trace, PlainTrace):
        groups = {name: group.dataset() for name, group in trace.parts.items()}
        if trace.metadata:
            groups["posterior"].attrs[METADATA] = trace.metadata
        return groups
    if isinstance(trace, xr.DataTree):
        return {name: node.to_dataset() for name, node in trace.children.items()}
    if callable(getattr(trace, "groups", None)):
        return {name: trace[name] for name in trace.groups()}
    return {}


def arrays_in(trace: Any, group: str) -> dict[str, np.ndarray]:
    """The variables of one group; none if the trace lacks it."""
    if isinstance(trace, PlainTrace):
        return {name: values for name, (_, values) in trace.parts[group].variables.items()}
    found = groups_of(trace).get(group)
    return {} if found is None else {str(name): each.values for name, each in found.variables.items()}


def metadata_of(trace: Any) -> dict[str, Any] | None:
    if isinstance(trace, PlainTrace):
        text = trace.metadata
    else:
        text = getattr(groups_of(trace).get("posterior"), "attrs", {}).get(METADATA)
    return None if text is None else json.loads(text)


def ladder_variables(tilts: Mapping[float, Tilt]) -> Variables:
    """Where the gains are all there is, every draw shares one tilt, which is stored once."""
    level, slope, curvature = map(np.stack, zip(*tilts.values(), strict=True))
    axes = ("rung", *DRAW) if level[0].size > 1 else ("rung", "shared_chain", "shared_draw")
    if not slope.size:
        return {}
    return {"level": (axes, level), "slope": ((*axes, "gain"), slope), "curvature": ((*axes, "gain"), curvature)}


def ladder_tilts(ladder: Mapping[str, Any]) -> dict[float, Tilt]:
    temperatures = np.asarray(ladder["inverse_temperature"]).tolist()
    if "slope" not in ladder:
        return {each: Tilt.of_loss(loss) for each, loss in zip(temperatures, np.asarray(ladder["loss"]), strict=True)}
    parts = [np.asarray(ladder[name]) for name in Tilt._fields]
    return {each: Tilt(*(part[rung] for part in parts)) for rung, each in enumerate(temperatures)}


def loss_of(trace: Any, inverse_temperature: float) -> np.ndarray:
    """The `loss` of anyone's trace, as (chain, draw)."""
    import xarray as xr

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
