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
from paclti.common.assumptions import STRETCHES
from paclti.common.errors import PacltiError
from paclti.common.kinds import PyTree
from paclti.core.evidence import Constants
from paclti.core.losses import Losses
from paclti.inference.compiled import on_device
from paclti.inference.cut import PILOT_DRAWS, enough_draws
from paclti.inference.guides import NAMED, Approximand, Guide, Objective, own_guide
from paclti.inference.modes import laplace
from paclti.inference.nuts import Sampler
from paclti.linear.evidence import LinearEvidence
from paclti.linear.families.family import Family, FamilyProblem
from paclti.linear.families.marginal import MarginalTarget, Parameters, Scales, evaluate, joint_mode
from paclti.linear.fitting.gibbs import GibbsLadder
from paclti.linear.lti import Response
from paclti.linear.predictor import complement
from paclti.posteriors.fit import Fit, GuideFacts
from paclti.posteriors.guided import Proposals, Training, guided_fit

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


def variational_fit(model: GibbsLadder, method: object) -> Fit:
    problem = model.problem
    dimension = (problem.guide_dimension or 1) if problem.settings.prior is None else model.target.dimension
    guide: Guide
    if isinstance(method, str):
        guide = NAMED[method]()
        name = method
    else:
        assert callable(method)
        guide = own_guide(method, dimension)
        name = getattr(method, "__name__", "own").replace("<lambda>", "own")
    objective = problem.settings.objective if guide.is_trained else "mode"
    if problem.has_exact_gains and not model.target.dimension:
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
        return replace(model.sampled_fit, method=name, guide=facts)
    rng = problem.rng(6)
    approximand = _approximand(model)
    with model.progress.stage(f"Fitting the {name} guide"):
        drawn = guide.draw(
            approximand, PILOT_DRAWS + enough_draws(problem.settings.chains * problem.settings.draws), rng
        )
    diverged = PacltiError(f"The {name} guide diverged in training. Use another guide, or method='nuts'.")
    if not (np.isfinite(drawn.log_density).all() and np.isfinite(drawn.positions).all()):
        raise diverged
    used = 0

    def propose(count: int) -> Proposals:
        nonlocal used
        further, used = slice(used, used + count), used + count
        return _weighed(model, drawn.positions[further], drawn.log_density[further], rng)

    training = Training(objective, drawn.converged, _approximated(model), drawn.losses)
    return replace(guided_fit(model, propose, training, diverged), method=name)


def _approximated(model: GibbsLadder) -> str:
    if model.problem.has_exact_gains:
        return "u; the gains are exact"
    if model.problem.settings.prior is not None:
        return "all the prior's parameters"
    return "u and the gains" if model.problem.family.has_free_poles else "the gains"


def _weighed(model: GibbsLadder, positions: np.ndarray, log_density: np.ndarray, rng: np.random.Generator) -> Proposals:
    target = model.target
    temperature = model.inverse_temperature
    if not isinstance(target, MarginalTarget):
        _, loss, values = target.complete(positions[None], temperature, rng)
        flat = {name: each[0] for name, each in values.items()}
        return Proposals(flat, loss[0], log_density, target.log_prior(positions))
    u, gains = np.split(positions, [target.dimension], axis=1)
    if model.problem.has_exact_gains:
        gains = target.complete(u[None], temperature, rng).values["gains"][0]
    at = evaluate(target, u, gains, temperature)
    if model.problem.has_exact_gains:
        log_density = log_density + at.log_prior - at.log_marginal - temperature * at.loss - at.log_tilt
    return Proposals(Parameters(u, gains, at.A, at.C)._asdict(), at.loss, log_density, at.log_prior)


@functools.lru_cache(maxsize=16)
def _joint_sampler(family: Family) -> Sampler:
    return Sampler(functools.partial(joint_potential, family), name=f"joint {family!r}")


def _approximand(model: GibbsLadder) -> Approximand:
    problem = model.problem
    target = model.target
    gibbs = model.plain_fit
    temperature = gibbs.inverse_temperature
    if problem.has_exact_gains or not isinstance(target, MarginalTarget):
        return Approximand(target.sampler, target.data(temperature), model.mode)
    sampler = _joint_sampler(problem.family)
    data = on_device(JointData(problem.family.loss_data(problem), target.scales, temperature))
    peak = np.concatenate(joint_mode(target, model.rung, temperature))
    sampled = Parameters.of(model.rung.draws)
    spread = np.concatenate([sampled.u, sampled.gains], axis=-1).std(axis=(0, 1))
    mode = laplace(sampler.energy(data), peak, 3 * max(1.0, target.prior_scale), np.diag(spread))
    if problem.settings.objective == "elbo":
        return Approximand(sampler, data, mode)
    rule = gibbs.rules[chosen_bound(model.prior, problem.alpha)]
    return Approximand(
        sampler, data, mode, bound_objective(problem, rule, gibbs.sample, model.log_prior_normaliser.value)
    )
