"""The linear predictors in a trace. docs/files.md describes its groups."""

import numpy as np
import xarray as xr

from paclti.certificate.trace import Trace, follows_from_u, is_hashed
from paclti.common.errors import not_linear
from paclti.data.structure import Structure
from paclti.linear.filters import Framing, Systems
from paclti.linear.lti import StateSpace, first_terms
from paclti.linear.named_families import family_named


def _group(trace: Trace, name: str) -> xr.Dataset:
    """Those that were derived from a user's model have a group of their own, so that its sites keep their names."""
    if not trace.is_linear:
        raise not_linear()
    return trace.groups.get(f"{name}_predictors", trace.groups[name])


def stored_systems(trace: Trace, name: str) -> Systems:
    """A group's draws, as one chain."""
    preprocessing = trace.assessment.deployment.preprocessing
    framing = Framing(np.array(preprocessing.offsets), preprocessing.trend, np.array(preprocessing.delays))
    held = _group(trace, name)
    may_be_the_users = trace.assessment.description.custom_prior and name != "models" and held is trace.groups[name]
    has_intercept = "intercept" in held and not may_be_the_users
    intercept = held["intercept"].values.reshape(1, -1, len(preprocessing.outputs)) if has_intercept else None
    return Systems(stored_matrices(trace, name).take(None), framing, intercept)


def stored_matrices(trace: Trace, name: str) -> StateSpace:
    """A group's draws as one batch, from (delayed inputs, outputs) to predictions. Absent matrices are zero."""
    drawn = _group(trace, name)
    description = trace.assessment.description
    inputs = len(description.inputs)
    outputs = len(description.outputs)
    states = drawn["A"].shape[-1]
    count = len(drawn["A"]) if name == "models" else trace.groups[name]["loss"].size

    def part(name: str, rows: int, columns: int) -> np.ndarray:
        shape = (count, rows, columns)
        return (
            np.broadcast_to(drawn[name].values.reshape(-1, rows, columns), shape) if name in drawn else np.zeros(shape)
        )

    gains = np.concatenate([part("B", states, inputs), part("K", states, outputs)], axis=-1)
    direct = np.pad(part("D", outputs, inputs), ((0, 0), (0, 0), (0, outputs)))
    return StateSpace(part("A", states, states), gains, part("C", outputs, states), direct)


def a_from_u(trace: Trace, name: str) -> np.ndarray:
    described = trace.assessment.description
    structure = Structure(described.order, len(described.inputs), len(described.outputs))
    u = trace.groups[f"unconstrained_{name}"]["u"].values
    return family_named(described.family, structure, described.order).matrices(u, described.settings.max_pole)[0]


def responses(trace: Trace, name: str) -> np.ndarray:
    """A group's `impulse_response`, from its matrices."""
    held = trace.groups[name]
    found = first_terms(stored_matrices(trace, name), held.sizes["lag"], held.sizes["channel"])
    return found.reshape(*held["loss"].shape, *found.shape[1:])


def is_intact(trace: Trace) -> bool:
    """Whether an A that is too large for the trace's digest agrees with what is in it."""
    groups = trace.groups
    posterior = groups["posterior"]
    if (
        not trace.is_linear
        or "posterior_predictors" in groups
        or "A" not in posterior
        or is_hashed(posterior["A"], groups)
    ):
        return True
    if follows_from_u(groups, "posterior"):
        return np.allclose(a_from_u(trace, "posterior"), posterior["A"].values, rtol=0, atol=1e-9)
    if "impulse_response" not in posterior:  # in formats 1 and 2 nothing else vouches for it
        return False
    stored = posterior["impulse_response"].values
    return np.allclose(responses(trace, "posterior"), stored, rtol=0, atol=1e-9 * np.abs(stored).max())
