"""A guide's posterior, with its divergences from the same prior that NUTS sampled."""

import functools
import math
from dataclasses import replace
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from paclti.bounds.claim import chosen_bound
from paclti.bounds.rule import AnyRule, Charges, Sample, means_of
from paclti.common import registry
from paclti.common.assumptions import STRETCHES
from paclti.common.errors import PacltiError
from paclti.common.kinds import PyTree
from paclti.core.evidence import Constants
from paclti.core.losses import Losses
from paclti.inference.compiled import on_device
from paclti.inference.cut import PILOT_DRAWS, cut_guide, enough_draws
from paclti.inference.guides import Approximand, Guide, Objective
from paclti.inference.mbar import Tilt
from paclti.inference.modes import laplace
from paclti.inference.nuts import Sampler
from paclti.inference.target import Draws
from paclti.linear.evidence import LinearEvidence
from paclti.linear.families.density import evaluate, joint_mode, log_marginal_prior
from paclti.linear.families.family import Family, FamilyProblem
from paclti.linear.families.marginal import MarginalTarget, Parameters, Scales, hyperparameters
from paclti.linear.filters import systems_of
from paclti.linear.lti import Response, first_terms, members
from paclti.linear.predictor import complement
from paclti.posteriors.fit import Fit, GuideFacts
from paclti.posteriors.gibbs import GibbsLadder
from paclti.posteriors.guided import Training, with_guide

_LAGS = 64  # training only steers the guide, so its responses may be cut short


class JointData(NamedTuple):
    losses: tuple[PyTree, PyTree]  # the family's `loss_data`
    scales: Scales
    inverse_temperature: PyTree


def prior_and_loss(family: Family, position: jax.Array, data: JointData) -> tuple[jax.Array, jax.Array]:
    """ln(base prior) − λ₀ L̂₀, and L̂, at a position (u, gains)."""
    u, gains = jnp.split(position, [family.n_lattice])
    learned, loss = (family.loss(u, gains, part) for part in data.losses)
    normal = jax.scipy.stats.norm.logpdf
    return normal(u, scale=data.scales.u).sum() + normal(gains, scale=data.scales.gains).sum() - learned, loss


def joint_potential(family: Family, position: jax.Array, data: JointData) -> jax.Array:
    log_prior, loss = prior_and_loss(family, position, data)
    return data.inverse_temperature * loss - log_prior


class _Particles(NamedTuple):
    """They stand in for `Losses` of the posterior, and of ρ²/π."""

    constants: Constants

    def reweighted(self, values: jax.Array) -> jax.Array:
        return values


def _error_filter(problem: FamilyProblem, evidence: LinearEvidence, position: jax.Array) -> jax.Array:
    """In the user's units, and on the evidence's own signals."""
    family = problem.family
    scales = problem.record.scales
    u, gains, direct = jnp.split(position, np.cumsum([family.n_lattice, family.n_states * family.n_driving]))
    A, C = family.dynamics(u, problem.settings.max_pole)
    B = jnp.pad(gains.reshape(family.n_states, -1), ((0, 0), (0, family.n_channels - family.n_driving)))
    D = jnp.pad(direct.reshape(family.n_outputs, family.n_direct), ((0, 0), (0, family.n_channels - family.n_direct)))
    lags = _LAGS if family.has_free_poles else family.order
    later = jax.lax.scan(lambda seen, _: (seen @ A, seen @ B), jnp.asarray(C), length=lags)[1]
    predicted: PyTree = jnp.concatenate([D[None], later]) * scales[family.n_inputs :, None] / scales
    errors = complement(predicted)
    # `own_signals` filters each channel alone, so its answer to an impulse is all that there is to it.
    filters = evidence.own_signals(Response.exact(np.ones((1, 1, family.n_channels)))).head[:, 0]
    last = len(filters) - 1
    terms = [
        jnp.pad(errors * each, ((lag, last - lag), (0, 0), (0, 0))) for lag, each in enumerate(filters) if each.any()
    ]
    return jnp.sum(jnp.stack(terms), axis=0)


def bound_objective(problem: FamilyProblem, rule: AnyRule, gibbs: Sample, log_normaliser: float) -> Objective:
    """The bound as the particles estimate it, times λ so that it is in nats."""
    evidence = gibbs.prior.evidence
    assert isinstance(evidence, LinearEvidence)
    # Statistics that come from the rows have no gradient here, and are held at the Gibbs posterior's.
    held = means_of(rule.statistics(gibbs)) if rule.assumes & STRETCHES else None

    def objective(positions: jax.Array, log_density: jax.Array, data: JointData) -> jax.Array:
        log_prior, loss = jax.lax.map(lambda position: prior_and_loss(problem.family, position, data), positions)
        log_ratio: PyTree = log_density - log_prior + log_normaliser
        # A few particles cannot estimate E exp(·), so the ratio is taken to be log-normal.
        d2: PyTree = jnp.exp(jnp.minimum(0.5 * (log_ratio.mean() + 0.5 * log_ratio.var(ddof=1)), 30))
        kl: PyTree = jnp.maximum(log_ratio.mean(), -math.log(2))
        errors: PyTree = jax.vmap(lambda position: _error_filter(problem, evidence, position))(positions)
        particles = cast(Losses, _Particles(evidence.smooth_constants(errors[None], jnp)))
        means = held or means_of(rule.statistics(gibbs._replace(posterior=particles, squared=particles), jnp))
        margin = rule.margin(means, Charges(d2, kl, problem.alpha), gibbs.terms, jnp)
        return data.inverse_temperature * (loss.mean() + margin.total)

    return objective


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
        drawn = guide.draw(_approximand(fit), PILOT_DRAWS + enough_draws(count), rng)

    def weighed(start: int, stop: int) -> tuple[Weighed, np.ndarray]:
        found = _weighed(fit, drawn.positions[start:stop], drawn.log_density[start:stop], rng)
        return found, np.nan_to_num(found.log_density - found.log_prior + normaliser.value, nan=np.inf, posinf=np.inf)

    diverged = PacltiError(f"The {name} guide diverged in training. Use another guide, or method='nuts'.")
    if not (np.isfinite(drawn.log_density).all() and np.isfinite(drawn.positions).all()):
        raise diverged
    pilot = weighed(0, PILOT_DRAWS)[1]
    found, uncut_ratio = weighed(PILOT_DRAWS, PILOT_DRAWS + enough_draws(count, pilot))
    if (cut := cut_guide(pilot, uncut_ratio, shape, normaliser.error)) is None:
        raise diverged

    def kept(values: np.ndarray) -> np.ndarray:
        some = members(values, cut.chosen.ravel())
        return some.reshape(*shape, *some.shape[1:])

    loss = kept(found.loss)
    sites = Draws(Tilt.of_loss(loss), loss, {site: kept(values) for site, values in found.values.items()})
    draws = fit.predictors(sites)
    training = Training(objective, drawn.converged, _approximated(fit), drawn.losses)
    spreads = _response(draws, problem.family), _response(gibbs.draws, problem.family)
    # The guide's own draws are independent, but the prior's normaliser and G₁ and G₂ come from the chains.
    health, findings = fit.health(draws, chained=False, sound=gibbs.health.converged)
    log_gibbs_ratio = -temperature * loss - fit.log_z()
    guided = with_guide(
        gibbs, cut, draws, kept(found.log_density), log_gibbs_ratio, training, spreads, health, findings
    )
    parameters = Parameters.of(sites)
    return replace(
        guided,
        method=name,
        mean=fit.mean_model(parameters),
        details=replace(
            guided.details, sites=hyperparameters(sites), parameters=parameters, log_prior=kept(found.log_prior)
        ),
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
