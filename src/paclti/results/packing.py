"""A large trace is stored without what follows from the rest of it, and is made whole again on loading."""

import numpy as np
import xarray as xr

from paclti.divergence.traces import DRAW, Groups
from paclti.families.family import Family, family_named
from paclti.results.summary import Description
from paclti.results.trace import Trace
from paclti.systems.structure import Structure

LARGEST_WHOLE = 2**25  # bytes
_LEFT_OUT = "paclti_left_out"  # an attribute of a group
_GROUPS = ("posterior", "prior")


def packed(groups: Groups, described: Description) -> Groups:
    if sum(groups[name].nbytes for name in _GROUPS if name in groups) <= LARGEST_WHOLE:
        return groups
    result = dict(groups)
    for name in set(_GROUPS) & set(groups):
        group, left_out = groups[name], {"impulse_response"} & set(groups[name])
        for matrix in {"A", "C"} & set(group):
            if group[matrix].dims[:2] == DRAW and not np.ptp(group[matrix].values, axis=(0, 1)).any():  # as with ARX
                group = group.assign({matrix: group[matrix].variable[0, 0]})
        u = groups.get(f"unconstrained_{name}", xr.Dataset()).get("u")
        if u is not None and u.shape[:2] == group["A"].shape[:2] and not described.settings.difference:
            left_out.add("A")
        result[name] = group.drop_vars(left_out).assign_attrs({_LEFT_OUT: " ".join(["variables:", *sorted(left_out)])})
    return result


def unpacked(trace: Trace) -> Trace:
    groups, described = dict(trace.groups), trace.findings.description
    for name in [each for each in _GROUPS if each in groups and _LEFT_OUT in groups[each].attrs]:
        group = groups[name] = groups[name].copy()
        left_out, batch = group.attrs.pop(_LEFT_OUT).split(), group["loss"].shape
        if "A" in left_out:
            u = groups[f"unconstrained_{name}"]["u"].values
            group["A"] = (*DRAW, "state", "from_state"), _family(described).matrices(u, described.settings.max_pole)[0]
        for matrix in "AC":
            if (shared := group[matrix]).ndim == 2:
                group[matrix] = (*DRAW, *shared.dims), np.broadcast_to(shared.values, (*batch, *shared.shape))
        if "impulse_response" in left_out:
            response = Trace(groups, trace.findings).responses(name)
            group["impulse_response"] = (*DRAW, "lag", "output", "channel"), response
    return Trace(groups, trace.findings)


def _family(described: Description) -> Family:
    structure = Structure(described.order, len(described.inputs), len(described.outputs))
    return family_named(described.family, structure, described.order)
