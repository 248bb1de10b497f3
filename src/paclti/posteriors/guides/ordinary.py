"""A guide for a user's own model, in their own coordinates and precision."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.infer import SVI, Trace_ELBO, autoguide
from numpyro.infer.util import log_density

from paclti.errors import InputError
from paclti.kinds import PyTree
from paclti.posteriors.guides.own import bare
from paclti.sampling.compiled import TRACING, compiled_as_given
from paclti.sampling.ordinary_model import Model, Rows

_STEPS = 5000
_PARTICLES = 4


class SiteDraws(NamedTuple):
    sites: dict[str, np.ndarray]
    log_density: np.ndarray


class UsersGuide(NamedTuple):
    guide: Callable[..., Any]
    params: Mapping[str, Any]
    rows: Rows
    losses: np.ndarray  # of its training, if they are known

    @classmethod
    def of(cls, guide: Any, params: Any, model: Model, rows: Rows, seed: int) -> "UsersGuide":
        """`params` may be what `SVI.run` returned. Without any, the guide is trained here, by the ELBO."""
        rows = jax.tree.map(np.array, rows)  # an array that float64 code has met breaks float32 code
        if inspect.isclass(guide):
            guide = cast(Callable[[Model], Any], guide)(model)
        if params is None:
            optimiser = numpyro.optim.ClippedAdam(lambda step: 0.05 * 0.002 ** (step / _STEPS))
            svi = SVI(model, guide, optimiser, Trace_ELBO(_PARTICLES, vectorize_particles=False))
            with TRACING:
                start = svi.init(jax.random.PRNGKey(seed), *rows)
                train = compiled_as_given(
                    lambda: jax.lax.scan(lambda state, _: svi.stable_update(state, *rows), start, length=_STEPS)
                )
                state, losses = train()
                return cls(guide, svi.get_params(state), rows, np.asarray(losses, float))
        return cls(guide, getattr(params, "params", params), rows, np.asarray(getattr(params, "losses", ()), float))

    def draw(self, shapes: Mapping[str, tuple[int, ...]], count: int, rng: np.random.Generator) -> SiteDraws:
        """Independent draws of the latent sites, which have these `shapes`, with their log density."""
        with TRACING:
            guide = self._with_density(shapes)

            def one(key: jax.Array) -> tuple[PyTree, PyTree]:
                density, sites = log_density(handlers.seed(guide, key), self.rows, {}, dict(self.params))
                return {name: sites[name]["value"] for name in shapes}, density

            keys = jax.random.split(jax.random.PRNGKey(rng.integers(2**31)), count)
            sites, density = compiled_as_given(lambda: jax.lax.map(one, keys))()
        return SiteDraws({name: np.asarray(each, float) for name, each in sites.items()}, np.asarray(density, float))

    def _with_density(self, shapes: Mapping[str, tuple[int, ...]]) -> Callable[..., Any]:
        guide = self.guide
        if isinstance(guide, autoguide.AutoLaplaceApproximation):  # it is trained as a point
            gaussian = guide.get_posterior(self.params)
            guide = copy.copy(guide)
            guide._get_posterior = lambda: gaussian
        traced = handlers.trace(handlers.substitute(handlers.seed(guide, 0), data=dict(self.params))).get_trace(
            *self.rows
        )
        if unset := [name for name, site in traced.items() if site["type"] == "param" and name not in self.params]:
            raise InputError(
                f"params lacks {unset[0]!r}, which the guide needs. Give what training this guide returned."
            )
        sites = {name: site for name, site in traced.items() if site["type"] == "sample"}
        for name, shape in shapes.items():
            if name not in sites or np.shape(sites[name]["value"]) != shape:
                raise InputError(f"The guide is of another model: it must sample the site {name!r} with shape {shape}.")
        random = {name: site for name, site in sites.items() if not isinstance(bare(site["fn"]), dist.Delta)}
        # An autoguide states the Jacobian of whatever it computes from its noise. Of another guide we cannot know that.
        is_transform = isinstance(guide, autoguide.AutoContinuous) and len(random) == 1
        if not (is_transform or set(random) == set(shapes)) or not all(
            site["fn"].has_rsample or name in shapes for name, site in random.items()
        ):
            raise InputError(
                "The guide has no density that can be evaluated, so its divergence from the prior is unknown: it is a "
                "point, or has auxiliary noise. Let it sample each of the model's sites, as AutoNormal does."
            )
        return guide
