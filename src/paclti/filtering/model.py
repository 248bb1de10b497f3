"""A NumPyro model with its latents for each row summed out."""

import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import jax
import numpyro
from numpyro import handlers

from paclti.common.kinds import PyTree
from paclti.filtering import particles
from paclti.filtering.chain import Chain, Traced
from paclti.filtering.finite import FiniteFilter
from paclti.filtering.gaussian import GaussianFilter
from paclti.filtering.latents import Run, WithNoise, sites_of, survey
from paclti.filtering.marginal import Filter, Marginal
from paclti.stepping.sites import Site, signature_of

PARTICLE_GAP = "paclti_particle_gap"


@dataclass(frozen=True, eq=False)
class Analysis:
    """Of one call of the model."""

    run: Run
    model: Traced
    filter: Filter | None  # None if no observed site depends on the latents

    @classmethod
    def of(cls, run: Run, sites: Collection[str] | None) -> "Analysis | None":
        """None if there is nothing to sum out."""
        found = survey(run, sites)
        if not (found.latents and found.rows):
            return None
        model = Traced(run, found)
        if not model.observed:
            return cls(run, model, None)
        chain = Chain(model)
        return cls(run, model, FiniteFilter(chain) if chain.is_finite else GaussianFilter(chain))

    def parameters(self) -> dict[str, PyTree]:
        """Runs the model, so that all its sites that do not go with the latents reach the handlers outside."""
        latents = self.model.survey.latents
        noise = {each.name: each.zeros for each in latents}

        def is_hidden(message: Site) -> bool:
            return message.get("has_noise", False) or message.get("name") in self.model.dependent

        with handlers.block(hide_fn=is_hidden), handlers.trace() as sites:
            WithNoise(self.run, latents, noise)()
        return {name: sites[name]["value"] for name in self.model.survey.parameters}


class Filtered:
    """What `paclti.filtered` returns. Call it as you would call the model."""

    def __init__(self, model: Callable[..., object], sites: Collection[str] | None = None) -> None:
        self.model = model
        self.sites = sites
        self.__signature__ = signature_of(model)

    def analysis(self, *positional: Any, **by_name: Any) -> Analysis | None:
        return Analysis.of(functools.partial(self.model, *positional, **by_name), self.sites)

    def __call__(self, *positional: Any, **by_name: Any) -> object:
        if not (analysis := self.analysis(*positional, **by_name)):
            return self.model(*positional, **by_name)
        parameters = analysis.parameters()
        if own := analysis.filter:
            _observe(own, parameters)
        return None

    def smoothed(self, *positional: Any, **by_name: Any) -> None:
        """A model that samples the parameters, and records a draw of the states given them and all rows.

        It records the latents, and the deterministic sites that depend on them, under their own names. Use it as
        `Predictive(plain.smoothed, mcmc.get_samples())(key, y)`.
        """
        if not (analysis := self.analysis(*positional, **by_name)):
            return
        parameters = analysis.parameters()
        for_states, for_others = jax.random.split(numpyro.prng_key())
        own = analysis.filter
        noise = own.smoothed(own.chain.inputs(parameters), for_states) if own else {}
        run = WithNoise(handlers.seed(analysis.run, for_others), analysis.model.survey.latents, noise)
        for name, site in sites_of(handlers.substitute(run, data=parameters)).items():
            if name in analysis.model.dependent and not site.get("is_observed"):
                numpyro.deterministic(name, site["value"])

    def beside_particles(self, count: int, *positional: Any, **by_name: Any) -> None:
        """A model that records, for each row, a filter of so many particles' log density less this filter's."""
        analysis = self.analysis(*positional, **by_name)
        assert analysis and analysis.filter
        own = analysis.filter
        inputs = own.chain.inputs(analysis.parameters())
        gaps = particles.log_densities(own, inputs, count, numpyro.prng_key()) - own.run(inputs)[1]
        numpyro.deterministic(PARTICLE_GAP, gaps)


def _observe(own: Filter, parameters: dict[str, PyTree]) -> None:
    """Sites that share the state are not independent given the earlier rows, so they become one."""
    chain = own.chain
    inputs = chain.inputs(parameters)
    forecasts, log_densities, firsts = own.run(inputs)
    for name, log_density in firsts.items():
        numpyro.factor(name, log_density)
    by_step = forecasts, log_densities, chain.values(inputs)
    forecasts, log_densities, values = jax.tree.map(lambda each: each[chain.steps - chain.rows :], by_step)
    site, *others = (part.site for part in chain.observed)
    if not others:
        values = values.reshape(chain.rows, *site.shape[: site.axis], *site.shape[site.axis + 1 :])
    name = "+".join(part.name for part in chain.observed)
    numpyro.sample(name, Marginal(own, forecasts, values, log_densities), obs=values)
