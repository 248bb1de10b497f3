"""A guide of the user's own: any whose density can be evaluated at its draws."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.infer import autoguide
from numpyro.infer.util import log_density

from paclti.common.errors import InputError
from paclti.common.kinds import PyTree
from paclti.inference.compiled import TRACING
from paclti.inference.guides import SITE, Guide, Laplace, TrainedGuide, unit_model
from paclti.inference.loss_model import bare


@dataclass(frozen=True)
class Own(TrainedGuide):
    build: Callable[..., object]

    def autoguide(self, model: Callable[[], None], dimension: int) -> Any:
        if isinstance(guide := _checked(self.build, dimension), autoguide.AutoGuide):
            return self.build(model)  # afresh, because the check has left its own arrays in that one
        return guide

    def sampled(
        self, guide: object, parameters: object, key: jax.Array, shape: tuple[int, int], use: str
    ) -> tuple[PyTree, PyTree]:
        def one(key: jax.Array) -> tuple[PyTree, PyTree]:
            density, sites = log_density(handlers.seed(guide, key), (), {}, parameters)
            return sites[SITE]["value"], density

        # Not vmap, which JAX 0.10.2 can compile wrongly.
        return jax.lax.map(one, jax.random.split(key, shape[0]))


def own_guide(build: Callable[..., object], dimension: int) -> Guide:
    """`build` is a guide for one site of `dimension` numbers, or makes one from a model as an autoguide class does."""
    with TRACING:
        is_laplace = isinstance(_built(build, dimension), autoguide.AutoLaplaceApproximation)
        if not is_laplace:
            jax.eval_shape(lambda: _checked(build, dimension) and None)
    return Laplace() if is_laplace else Own(build)


def _built(build: Callable[..., object], dimension: int) -> Any:
    if isinstance(build, autoguide.AutoGuide):
        raise InputError(
            "method is a guide that is bound to its own model. Give its class or, for a model of your own, use "
            "certify_numpyro."
        )
    try:
        return build(unit_model(dimension)) if inspect.signature(build).parameters else build
    except (TypeError, ValueError) as error:
        raise InputError(
            f"No guide could be built: {error}. Give an autoguide class, or a function of one model."
        ) from error


def _checked(build: Callable[..., object], dimension: int) -> Any:
    guide = _built(build, dimension)
    name = type(guide).__name__ if isinstance(guide, autoguide.AutoGuide) else "The guide"
    try:
        traced = handlers.trace(handlers.seed(guide, 0)).get_trace()
    except (TypeError, ValueError, KeyError, AssertionError) as error:
        raise InputError(f"{name} cannot be run on a model with one site of {dimension} number(s): {error}") from error
    sites = {name: site for name, site in traced.items() if site["type"] == "sample"}
    is_usable = (
        SITE in sites
        and has_density(guide, sites, [SITE])
        and all(site["fn"].has_rsample for site in _random(sites).values())
    )
    if is_usable and (size := sites[SITE]["value"].size) != dimension:
        raise InputError(
            f"{name} samples {size} number(s) at its site {SITE!r}, but the model has {dimension}. Sample so many."
        )
    if not is_usable:
        raise InputError(
            f"{name} has no density that can be evaluated, so its divergence from the prior is unknown: it is a point, "
            f"has auxiliary noise, or does not sample the model's one site, {SITE!r}, with a gradient. Use a guide "
            "such as AutoNormal, AutoLowRankMultivariateNormal or AutoIAFNormal."
        )
    return guide


def has_density(guide: object, sites: Mapping[str, Any], latent: Collection[str]) -> bool:
    """Whether the log density of a guide's sample `sites` is that of the model's `latent` ones."""
    random = _random(sites)
    if any(site["is_observed"] for site in random.values()):
        return False
    # An autoguide states the Jacobian of whatever it computes from its noise. Of another guide we cannot know that.
    return set(random) == set(latent) or (isinstance(guide, autoguide.AutoContinuous) and len(random) == 1)


def _random(sites: Mapping[str, Any]) -> dict[str, Any]:
    return {name: site for name, site in sites.items() if not isinstance(bare(site["fn"]), dist.Delta)}
