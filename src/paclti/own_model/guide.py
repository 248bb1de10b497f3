"""A guide for a user's own model, in their own coordinates and precision."""

import copy
import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import handlers
from numpyro.infer import SVI, Trace_ELBO, autoguide, init_to_value

from paclti.common.errors import InputError
from paclti.common.kinds import PyTree
from paclti.inference.compiled import TRACING, compiled_as_given
from paclti.inference.guides import has_density
from paclti.inference.loss_model import bare
from paclti.inference.target import Values
from paclti.own_model.call import OwnModel
from paclti.own_model.target import Portion, likelihood_of_others
from paclti.stepping.sites import Site, is_latent

_STEPS = 5000  # more than for our guides, because the user's coordinates are not whitened
_PARTICLES = 4
_BLOCK = 1024  # draws in one compiled call


class SiteDraws(NamedTuple):
    sites: dict[str, np.ndarray]
    log_density: np.ndarray


class UsersGuide(NamedTuple):
    guide: Callable[..., Any]
    params: Mapping[str, Any]
    arguments: tuple[tuple[Any, ...], dict[str, Any]]  # the model's
    losses: np.ndarray  # of its training, if they are known

    @classmethod
    def of(cls, guide: Any, params: Any, model: OwnModel, data: Portion, start: Values, seed: int) -> "UsersGuide":
        """`params` may be what `SVI.run` returned. Without any, the guide is trained here by the ELBO, from `start`."""
        # Copies in the user's own precision, because an array that float64 code has met breaks float32 code.
        handed = replace(
            model, call=replace(model.call, arrays="jax" if model.call.arrays == "traced" else model.call.arrays)
        )
        positional, by_name = arguments = handed.arguments(data.longest.rows[0].copy())
        if params is not None:
            return cls(guide, trained_values(params), arguments, np.asarray(getattr(params, "losses", ()), float))
        if inspect.isclass(guide):
            if guide is autoguide.AutoIAFNormal and sum(map(math.prod, model.call.shapes.values())) == 1:
                guide = autoguide.AutoMultivariateNormal  # a flow needs two dimensions
            is_auto = issubclass(guide, autoguide.AutoGuide)
            located = (
                {"init_loc_fn": init_to_value(values=jax.tree.map(jnp.asarray, start))} if is_auto and start else {}
            )
            guide = cast(Any, guide)(model.program, **located)

        def with_all_segments(*positional: Any, **by_name: Any) -> None:
            with handlers.trace() as sites:
                model.program(*positional, **by_name)
            if data.others:
                values = {name: site["value"] for name, site in sites.items() if is_latent(site)}
                with handlers.block(hide_fn=lambda site: site["type"] != "param"):
                    others = likelihood_of_others(model, jax.tree.map(np.array, data), values)
                numpyro.factor("paclti_other_segments", others)

        optimiser = numpyro.optim.ClippedAdam(lambda step: 0.05 * 0.002 ** (step / _STEPS))
        svi = SVI(with_all_segments, guide, optimiser, Trace_ELBO(_PARTICLES, vectorize_particles=False))
        with TRACING:
            first = svi.init(jax.random.PRNGKey(seed), *positional, **by_name)
            train = compiled_as_given(
                lambda: jax.lax.scan(
                    lambda state, _: svi.stable_update(state, *positional, **by_name), first, length=_STEPS
                )
            )
            state, losses = train()
            return cls(guide, svi.get_params(state), arguments, np.asarray(losses, float))

    def blocks(self, shapes: Mapping[str, list[int]], rng: np.random.Generator) -> Iterator[SiteDraws]:
        """Independent draws of the latent sites, which have these `shapes`, with their log density. They never end."""
        with TRACING:
            guide = self._with_density(shapes)

            def one(key: jax.Array) -> tuple[PyTree, PyTree]:
                run = handlers.substitute(handlers.seed(guide, key), data=dict(self.params))
                sites = handlers.trace(run).get_trace(*self.arguments[0], **self.arguments[1])
                return {name: sites[name]["value"] for name in shapes}, sum(
                    map(_density, filter(is_latent, sites.values()))
                )

            draw = compiled_as_given(lambda key: jax.lax.map(one, jax.random.split(key, _BLOCK)), jax.random.PRNGKey(0))
        while True:
            drawn = draw(jax.random.PRNGKey(rng.integers(2**31)))
            yield SiteDraws(*jax.tree.map(lambda each: np.asarray(each, float), drawn))

    def _with_density(self, shapes: Mapping[str, list[int]]) -> Callable[..., Any]:
        guide = self.guide
        if isinstance(guide, autoguide.AutoLaplaceApproximation):  # it is trained as a point
            gaussian = guide.get_posterior(self.params)
            guide = copy.copy(guide)
            guide._get_posterior = lambda: gaussian
        traced = handlers.trace(handlers.substitute(handlers.seed(guide, 0), data=dict(self.params))).get_trace(
            *self.arguments[0], **self.arguments[1]
        )
        if unset := [name for name, site in traced.items() if site["type"] == "param" and name not in self.params]:
            raise InputError(
                f"params lacks {unset[0]!r}, which the guide needs. Give what training this guide returned."
            )
        sites = {name: site for name, site in traced.items() if site["type"] == "sample"}
        for name, shape in shapes.items():
            if name not in sites or np.shape(sites[name]["value"]) != tuple(shape):
                raise InputError(f"The guide is of another model: it must sample the site {name!r} with shape {shape}.")
        if not has_density(guide, sites, shapes):
            raise InputError(
                "The guide has no density that can be evaluated, so its divergence from the prior is unknown: it is a "
                "point, or has auxiliary noise. Let it sample each of the model's sites, as AutoNormal does."
            )
        return guide


def _density(site: Site) -> jax.Array:
    """Of the draw. A scale or a mask changes what NumPyro counts for a site, but not how it is drawn."""
    law = bare(site["fn"])
    return jnp.sum(
        law.log_prob(site["value"], site["intermediates"]) if site["intermediates"] else law.log_prob(site["value"])
    )


def trained_values(params: Any) -> Mapping[str, Any]:
    found = getattr(params, "params", params)
    if not isinstance(found, Mapping):
        raise InputError(f"params must be what SVI.run returned, or its dict, but is a {type(params).__name__}.")
    return found
