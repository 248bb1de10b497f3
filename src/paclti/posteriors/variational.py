"""A guide's posterior, with its divergences from the same prior that NUTS sampled."""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from paclti import registry
from paclti.bounds.claim import chosen_bound
from paclti.core.losses import Losses
from paclti.divergence.tilt import Tilt
from paclti.errors import PacltiError
from paclti.families.density import evaluate, joint_mode, log_marginal_prior
from paclti.families.family import Family
from paclti.families.marginal import MarginalTarget, Parameters, hyperparameters
from paclti.posteriors.cut import LEAST_KEPT, PILOT_DRAWS, cut_divergence, enough_draws, log_ceiling
from paclti.posteriors.gibbs import GibbsLadder
from paclti.posteriors.guide_facts import guide_facts, guide_findings
from paclti.posteriors.guides.guide import Approximand, Guide
from paclti.posteriors.guides.objectives import JointData, bound_objective, joint_potential
from paclti.posteriors.posterior import DrawDetails, Fit, GuideFacts
from paclti.sampling.compiled import on_device
from paclti.sampling.modes import laplace
from paclti.sampling.nuts import Sampler
from paclti.sampling.target import Draws
from paclti.systems.filters import systems_of
from paclti.systems.lti import first_terms, members


class Weighed(NamedTuple):
    """Flat draws of a guide, completed."""

    values: dict[str, np.ndarray]
    loss: np.ndarray
    log_density: np.ndarray
    log_prior: np.ndarray  # less its normaliser


def guide_posterior(fit: GibbsLadder, method: object) -> Fit:
    gibbs = fit.posterior
    problem = fit.problem
    temperature = fit.inverse_temperature
    dimension = (problem.guide_dimension or 1) if problem.settings.prior is None else fit.target.dimension
    guide: Guide
    if isinstance(method, str):
        guide = registry.load(registry.GUIDES[method])()
        name = method
    else:
        guide = registry.load(registry.OWN_GUIDE)(method, dimension)
        name = getattr(method, "__name__", "own").replace("<lambda>", "own")
    objective = problem.settings.objective if guide.is_trained else "mode"
    if problem.has_exact_gains and not fit.target.dimension:
        nothing = "nothing (ARX has only gains)"
        facts = GuideFacts(
            objective=objective,
            converged=True,
            approximates=nothing,
            kl_to_gibbs=0.0,
            pareto_k=None,
            kept=1.0,
            width=1.0,
        )
        return replace(gibbs, method=name, guide=facts)
    shape = gibbs.draws.loss.shape
    rng = problem.rng(6)
    normaliser = fit.log_prior_normaliser
    count = math.prod(shape)
    with fit.progress.stage(f"Fitting the {name} guide"):
        drawn = guide.draw(_approximand(fit), PILOT_DRAWS + enough_draws(count, 0.9 * LEAST_KEPT), rng)

    def weighed(start: int, stop: int) -> tuple[Weighed, np.ndarray]:
        found = _weighed(fit, drawn.positions[start:stop], drawn.log_density[start:stop], rng)
        return found, np.nan_to_num(found.log_density - found.log_prior + normaliser.value, nan=np.inf, posinf=np.inf)

    diverged = PacltiError(f"The {name} guide diverged in training. Use another guide, or method='nuts'.")
    if not (np.isfinite(drawn.log_density).all() and np.isfinite(drawn.positions).all()):
        raise diverged
    ceiling = log_ceiling(pilot := weighed(0, PILOT_DRAWS)[1])
    found, uncut_ratio = weighed(PILOT_DRAWS, PILOT_DRAWS + enough_draws(count, float(np.mean(pilot <= ceiling))))
    is_kept = uncut_ratio <= ceiling
    if math.isinf(ceiling) or is_kept.sum() < count:
        raise diverged
    chosen = np.flatnonzero(is_kept)[:count]
    divergence = cut_divergence(uncut_ratio, is_kept, normaliser.error)

    def kept(values: np.ndarray) -> np.ndarray:
        some = members(values, chosen)
        return some.reshape(*shape, *some.shape[1:])

    loss = kept(found.loss)
    log_ratio = kept(uncut_ratio) - math.log(is_kept.mean())
    sites = Draws(Tilt.of_loss(loss), loss, {site: kept(values) for site, values in found.values.items()})
    draws = fit.predictors(sites)
    facts = guide_facts(
        objective=objective,
        converged=drawn.converged,
        approximates=_approximated(fit),
        excess=log_ratio + temperature * loss + fit.log_z() if math.isfinite(gibbs.divergence.kl) else None,
        divergence=divergence,
        kept=float(is_kept.mean()),
        spreads=(_response(draws, problem.family), _response(gibbs.draws, problem.family)),
    )
    # The guide's own draws are independent, but the prior's normaliser and G₁ and G₂ come from the chains.
    health, findings = fit.health(draws, chained=False, sound=gibbs.health.converged)
    return replace(
        gibbs,
        method=name,
        sample=gibbs.sample._replace(posterior=draws, squared=draws.with_weights(log_ratio)),
        divergence=divergence,
        log_ratio=log_ratio,
        most_likely=draws.likeliest(kept(found.log_density)),
        mean=fit.mean_model(Parameters.of(sites)),
        health=health,
        findings=(*findings, *guide_findings(facts)),
        is_gibbs=False,
        details=DrawDetails(
            sample_stats={"lp": kept(found.log_density)},
            sites=hyperparameters(sites),
            parameters=Parameters.of(sites),
            log_prior=kept(found.log_prior),
            training=drawn.losses,
        ),
        guide=facts,
    )


def _response(draws: Losses, family: Family) -> dict[str, np.ndarray]:
    """Its first terms, which do not depend on the state basis."""
    systems = systems_of(draws)
    assert systems
    return {"impulse_response": first_terms(systems.flat, family.order, family.n_driving).reshape(*systems.shape, -1)}


def _approximated(fit: GibbsLadder) -> str:
    if fit.problem.has_exact_gains:
        return "u; the gains are exact"
    if fit.problem.settings.prior is not None:
        return "all the prior's parameters"
    return "u and the gains" if fit.problem.family.has_free_poles else "the gains"


def _weighed(fit: GibbsLadder, positions: np.ndarray, log_density: np.ndarray, rng: np.random.Generator) -> Weighed:
    target = fit.target
    temperature = fit.inverse_temperature
    if not isinstance(target, MarginalTarget):
        _, loss, values = target.complete(positions[None], temperature, rng)
        flat = {name: each[0] for name, each in values.items()}
        return Weighed(flat, loss[0], log_density, log_marginal_prior(target, positions))
    u, gains = np.split(positions, [target.dimension], axis=1)
    if fit.problem.has_exact_gains:
        gains = target.complete(u[None], temperature, rng).values["gains"][0]
    at = evaluate(target, u, gains, temperature)
    if fit.problem.has_exact_gains:
        log_density = log_density + at.log_prior - at.log_marginal - temperature * at.loss - at.log_tilt
    return Weighed(Parameters(u, gains, at.A, at.C)._asdict(), at.loss, log_density, at.log_prior)


@functools.lru_cache(maxsize=16)
def _joint_sampler(family: Family) -> Sampler:
    return Sampler(functools.partial(joint_potential, family))


def _approximand(fit: GibbsLadder) -> Approximand:
    problem = fit.problem
    target = fit.target
    temperature = fit.inverse_temperature
    if problem.has_exact_gains or not isinstance(target, MarginalTarget):
        return Approximand(target.sampler, target.data(temperature), fit.mode)
    sampler = _joint_sampler(problem.family)
    data = on_device(JointData(problem.family.loss_data(problem), target.scales, temperature))
    peak = np.concatenate(joint_mode(target, fit.rung, temperature))
    sampled = Parameters.of(fit.rung.draws)
    spread = np.concatenate([sampled.u, sampled.gains], axis=-1).std(axis=(0, 1))
    mode = laplace(sampler.energy(data), peak, 3 * max(1.0, target.prior_scale), np.diag(spread))
    if problem.settings.objective == "elbo":
        return Approximand(sampler, data, mode)
    rule = fit.posterior.rules[chosen_bound(fit.prior, problem.alpha)]
    return Approximand(
        sampler, data, mode, bound_objective(problem, rule, fit.posterior.sample, fit.log_prior_normaliser.value)
    )
