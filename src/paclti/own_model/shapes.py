"""What the shapes of a model's sites show, when it is traced on two lengths of the record. Nothing is computed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions.transforms import biject_to

from paclti.common.errors import InputError, suggestion
from paclti.common.kinds import PyTree
from paclti.inference.compiled import TRACING
from paclti.inference.loss_model import bare
from paclti.own_model.call import Call, Column, OwnModel
from paclti.stepping.sites import Range, Site, centre_of, is_latent, is_observed, ranges_of, whole_shape

_SHORTER_BY = 3  # rows; an axis whose size then changes is time
_NEEDS_VALUES = jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError


class MisfitError(InputError):
    """The model does not work when it is called in one way. Of several ways, the one that got furthest is reported."""

    def __init__(self, message: str, progress: int = 0) -> None:
        super().__init__(message)
        self.progress = progress


class _Seen(NamedTuple):
    kind: str  # "latent", "observed", "factor", "deterministic" or "param"
    shape: tuple[int, ...]
    event_axes: int = 0  # the last ones, which its bare distribution does not take one value at a time
    has_centre: bool = True
    is_improper: bool = False
    ranges: Sequence[Range] = ()


def ways_to_call(model: OwnModel, outputs: int) -> Iterator[OwnModel]:
    """One channel may be written for as (T,) or as (T, 1)."""
    call = model.call
    for flat_y in (True, False)[outputs > 1 :]:
        for flat_x in (flat_y, not flat_y) if call.inputs == len(call.x) > 0 else (False,):
            x = [replace(each, is_flat=flat_x) for each in call.x]
            yield replace(model, call=replace(call, y=replace(call.y, is_flat=flat_y), x=x))


def with_shapes(model: OwnModel, rows: np.ndarray, observed: str | None) -> OwnModel:
    """`rows` are prepared. `observed` names the site that observes y, if the user did."""
    model, whole = _traceable(model, rows)
    try:
        shorter = _sites(model, rows[:-_SHORTER_BY])
    except InputError:
        raise
    except Exception as error:
        raise MisfitError(
            f"The model failed on fewer rows: {error}. It is run on the prior rows alone too, so let it take the "
            "length from y or from length_name=, and give whatever else has a value for each row as x.",
            progress=1,
        ) from error
    if odd := sorted(set(whole) ^ set(shorter)):
        cure = "Write the loop with numpyro.contrib.control_flow.scan, so that each site holds all rows."
        raise MisfitError(f"The model has a site for each row, such as {odd[0]!r}. {cure}", progress=3)
    growing = {
        name: [axis for axis, size in enumerate(seen.shape) if size != shorter[name].shape[axis]]
        for name, seen in whole.items()
    }
    time_axes = {}
    for name, seen in whole.items():
        axes = growing[name]
        if len(axes) > 1 and seen.kind == "observed":
            raise MisfitError(
                f"The site {name!r} has shape {seen.shape}, because a mean and a value of different shapes were "
                "broadcast against each other. Let it observe one value for each row and output.",
                progress=2,
            )
        if axes and seen.kind == "observed" and axes[0] < len(seen.shape) - seen.event_axes and seen.has_centre:
            time_axes[name] = axes[0]
    if states := [name for name, seen in whole.items() if seen.kind == "latent" and growing[name]]:
        try:
            return with_shapes(replace(model, call=replace(model.call, summed_out=states)), rows, observed)
        except InputError as error:
            raise MisfitError(str(error), progress=3) from error
    if discrete := [name for name, seen in whole.items() if seen.kind == "latent" and seen.ranges[0].is_whole]:
        raise InputError(f"The site {discrete[0]!r} is discrete, and NUTS cannot move it. Sum it out of the model.")
    if observed is not None and observed not in time_axes:
        raise MisfitError(
            f"observed={observed!r} is no site that observes row by row.{suggestion(observed, time_axes)} Those are: "
            f"{', '.join(time_axes) or 'none'}.",
            progress=3,
        )
    shapes = {name: list(seen.shape) for name, seen in whole.items() if seen.kind == "latent"}
    if not shapes and model.call.summed_out:
        raise InputError(
            "The model samples nothing but its states, which are summed out, so it has no parameter to learn. Give one "
            "of its numbers a prior with numpyro.sample, such as the size of its noise."
        )
    if not shapes:
        raise InputError("The model samples nothing. Draw its parameters with numpyro.sample.")
    recorded = {name for name, seen in whole.items() if seen.kind == "deterministic"}
    call = replace(
        model.call,
        shapes=shapes,
        time_axes=time_axes,
        long_sites=[name for name in whole if name in recorded and growing[name]],
        records_matrices=recorded >= {"A", "C"} and bool(recorded & set("BKD")),
        improper_sites=[name for name in shapes if whole[name].is_improper],
        param_names=[name for name, seen in whole.items() if seen.kind == "param"],
    )
    return replace(model, call=call)


def with_real_data(model: OwnModel, rows: np.ndarray) -> OwnModel:
    """Data that hold integers are handed over as integers only if the model fails without that."""

    def works(call: Call) -> bool:
        try:
            _traceable(replace(model, call=call), rows)
        except InputError:
            return False
        return True

    call = model.call
    if call.y.is_whole and works(tried := replace(call, y=replace(call.y, is_whole=False))):
        call = tried
    for place, each in enumerate(call.x):
        x = [*call.x[:place], replace(each, is_whole=False), *call.x[place + 1 :]]
        if each.is_whole and works(tried := replace(call, x=x)):
            call = tried
    return replace(model, call=call)


def with_ranges(model: OwnModel, rows: np.ndarray, columns: Sequence[Column]) -> list[Column]:
    """Each with the values that its output can have."""
    sites = _sites(model, rows)
    found = []
    for column in columns:
        ranges = sites[column.site].ranges
        least, most, is_whole = ranges[column.index % len(ranges)]
        least, most = (least, most) if column.is_output else (None, None)
        found.append(replace(column, is_whole=is_whole, least=least, most=most))
    return found


def _traceable(model: OwnModel, rows: np.ndarray) -> tuple[OwnModel, dict[str, _Seen]]:
    """Traced data compile once for any rows. A model that applies NumPy or `float` to them needs constants."""
    failures = []
    for arrays in ("traced", "numpy", "jax"):
        tried = replace(model, call=replace(model.call, arrays=arrays))
        try:
            return tried, _sites(tried, rows)
        except InputError:
            raise
        except Exception as error:  # the user's code may raise anything
            failures.append(error)
            if not isinstance(error, _NEEDS_VALUES):
                break
    positional, by_name = model.arguments(rows)
    shapes = " and ".join(str(each.shape) for each in (*positional, *by_name.values()) if isinstance(each, np.ndarray))
    raise MisfitError(
        f"The model failed when it was called with data of shape {shapes}: {str(failures[-1]).rstrip('.')}. Check that "
        "it runs under NumPyro's own MCMC, and that y_name, x_name and model_kwargs say where its arguments go."
    ) from failures[-1]


def unconstrained_shape(site: Site) -> tuple[int, ...]:
    return biject_to(site["fn"].support).inverse_shape(tuple(site["kwargs"]["sample_shape"]) + site["fn"].shape())


def _sites(model: OwnModel, rows: np.ndarray) -> dict[str, _Seen]:
    found = {}

    def anywhere(site: Site) -> PyTree:
        if site["fn"].support.is_discrete:
            return jnp.zeros(site["fn"].shape(site["kwargs"]["sample_shape"]), int)
        return biject_to(site["fn"].support)(jnp.zeros(unconstrained_shape(site)))

    def inspect(traced: PyTree) -> None:
        for name, site in model.run(traced if model.call.arrays == "traced" else rows, anywhere).items():
            if is_observed(site) and not isinstance(distribution := bare(site["fn"]), dist.Unit):
                has_centre = centre_of(distribution) is not None
                found[name] = _Seen(
                    "observed", whole_shape(site), distribution.event_dim, has_centre, ranges=ranges_of(distribution)
                )
            elif is_observed(site):
                found[name] = _Seen("factor", site["fn"].batch_shape)
            elif is_latent(site):
                found[name] = _Seen(
                    "latent",
                    jnp.shape(site["value"]),
                    is_improper=isinstance(bare(site["fn"]), dist.ImproperUniform),
                    ranges=ranges_of(site["fn"]),
                )
            elif site["type"] == "deterministic":
                found[name] = _Seen("deterministic", jnp.shape(site["value"]))
            elif site["type"] == "param" and jax.tree.leaves(site["value"]):  # a random network keeps only shapes there
                found[name] = _Seen("param", ())

    with TRACING, jax.enable_x64(True):
        jax.eval_shape(inspect, rows)
    return found
