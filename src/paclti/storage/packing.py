"""A large trace is stored without what follows from the rest of it, and is made whole again on loading."""

import numpy as np
import xarray as xr

from paclti.certificate.trace import Trace, follows_from_u
from paclti.inference.traces import DRAW, Groups, without_repeats
from paclti.matrices.stored import a_from_u, responses

LARGEST_WHOLE = 2**25  # bytes
_LEFT_OUT = "paclti_left_out"  # an attribute of a group
_STANDARDISED = "unconstrained_posterior"
_GROUPS = ("posterior", "prior")


def packed(groups: Groups) -> Groups:
    if (
        "models" not in groups
        or "posterior_predictors" in groups
        or sum(groups[name].nbytes for name in _GROUPS if name in groups) <= LARGEST_WHOLE
    ):
        return groups
    result = dict(groups)
    for name in set(_GROUPS) & set(groups):
        group = groups[name]
        left_out = {"impulse_response"} & set(groups[name])
        group = group.assign({matrix: without_repeats(group[matrix]) for matrix in {"A", "C"} & set(group)})
        if {"loss", "C"} <= set(group) and follows_from_u(groups, name):
            left_out.add("A")
        result[name] = group.drop_vars(left_out).assign_attrs({_LEFT_OUT: " ".join(["variables:", *sorted(left_out)])})
    return _without_gains(result)


def _flat_gains(posterior: xr.Dataset) -> np.ndarray:
    """B, K, D and the intercept in the order of the standardised `gains`."""
    driven = np.concatenate([posterior[name].values for name in "BK" if name in posterior], axis=-1)
    by_output = *driven.shape[:2], posterior.sizes["output"], -1
    static = [posterior[name].values.reshape(by_output) for name in ("D", "intercept") if name in posterior]
    parts = [driven, *([np.concatenate(static, axis=-1)] if static else [])]
    return np.concatenate([each.reshape(*each.shape[:2], -1) for each in parts], axis=-1)


def _without_gains(groups: Groups) -> Groups:
    """They are those matrices in other units, unless differences have added states."""
    held = groups.get(_STANDARDISED, xr.Dataset())
    if "gains" not in held or (flat := _flat_gains(groups["posterior"])).shape != held["gains"].shape:
        return groups
    with np.errstate(all="ignore"):
        units = held["gains"].values[0, 0] / flat[0, 0]
    if not np.allclose(flat * units, held["gains"].values, rtol=1e-12, atol=0):
        return groups
    return groups | {_STANDARDISED: held.drop_vars("gains").assign(gain_units=("gains_dim_0", units))}


def unpacked(trace: Trace) -> Trace:
    groups = dict(trace.groups)
    for name in [each for each in _GROUPS if each in groups and _LEFT_OUT in groups[each].attrs]:
        group = groups[name] = groups[name].copy()
        left_out = group.attrs.pop(_LEFT_OUT).split()
        batch = group["loss"].shape
        if "A" in left_out:
            group["A"] = (*DRAW, "state", "from_state"), a_from_u(trace, name)
        for matrix in "AC":
            if (shared := group[matrix]).ndim == 2:
                group[matrix] = (*DRAW, *shared.dims), np.broadcast_to(shared.values, (*batch, *shared.shape))
        if "impulse_response" in left_out:
            response = responses(Trace(groups, trace.assessment), name)
            group["impulse_response"] = (*DRAW, "lag", "output", "channel"), response
    if "gain_units" in (held := groups.get(_STANDARDISED, xr.Dataset())):
        gains = _flat_gains(groups["posterior"]) * held["gain_units"].values
        groups[_STANDARDISED] = held.drop_vars("gain_units").assign(gains=((*DRAW, "gains_dim_0"), gains))
    return Trace(groups, trace.assessment)
