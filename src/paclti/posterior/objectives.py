"""What a guide is trained on: the ELBO of the Gibbs posterior, or a bound itself."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from paclti.bounds import formulas
from paclti.bounds.constants import in_series, within_limits
from paclti.bounds.evidence import Evidence
from paclti.options.limits import Limits
from paclti.posterior.guides import Objective
from paclti.posterior.joint import dynamics, two_losses
from paclti.posterior.problem import Problem
from paclti.systems.structure import Structure

# Training only steers the guide, so its responses may be cut short. The reported bound's are not.
_PREDICTOR_LAGS = 64
_PROCESS_LAGS = 256


class JointData(NamedTuple):
    losses: tuple[Any, Any]
    prior_scale: Any
    inverse_temperature: Any


def prior_and_loss(structure: Structure, position: jax.Array, data: JointData) -> tuple[jax.Array, jax.Array]:
    """ln(base prior) − λ₀ L̂₀, and L̂, at a position (u, gains)."""
    u, gains = jnp.split(position, [structure.n_lattice])
    learned, loss = two_losses(structure, u, gains, data.losses)
    normal = jax.scipy.stats.norm.logpdf
    return normal(u).sum() + normal(gains, scale=data.prior_scale).sum() - learned, loss


def joint_potential(structure: Structure, position: jax.Array, data: JointData) -> jax.Array:
    log_prior, loss = prior_and_loss(structure, position, data)
    return data.inverse_temperature * loss - log_prior


def negative_elbo(potential: Callable[[jax.Array, Any], jax.Array]) -> Objective:
    def objective(positions: jax.Array, log_density: jax.Array, data: Any) -> jax.Array:
        return jnp.mean(log_density + jax.lax.map(lambda position: potential(position, data), positions))

    return objective


def _response(problem: Problem, position: jax.Array) -> jax.Array:
    """The predictor's response to z, in the user's units."""
    structure, scales, delays = problem.structure, problem.record.scales, problem.record.delays
    u, gains, direct = jnp.split(position, np.cumsum([structure.n_lattice, structure.n_states * structure.n_driving]))
    A, C = dynamics(structure, u, problem.settings.max_pole)
    lags = structure.order if structure.family == "arx" else _PREDICTOR_LAGS
    B = jnp.pad(gains.reshape(structure.n_states, -1), ((0, 0), (0, structure.n_channels - structure.n_driving)))
    D = jnp.pad(
        direct.reshape(structure.n_outputs, structure.n_direct),
        ((0, 0), (0, structure.n_channels - structure.n_direct)),
    )
    later = jax.lax.scan(lambda seen, _: (seen @ A, seen @ B), jnp.asarray(C), length=lags)[1]
    head = jnp.concatenate([D[None], later]) * scales[structure.n_inputs :, None] / scales
    shifted = [jnp.pad(head[..., i], ((lag, max(delays) - lag), (0, 0))) for i, lag in enumerate(delays)]
    return jnp.stack(shifted, axis=-1)


def bound_objective(problem: Problem, evidence: Evidence, log_normaliser: float, G: tuple[float, float]) -> Objective:
    """The chosen bound as the particles estimate it, times λ so that it is in nats."""
    terms, source, outputs = evidence.terms, evidence.source, problem.structure.n_outputs
    if not isinstance(source, Limits):
        source = source._replace(response=source.response._replace(head=source.response.head[:_PROCESS_LAGS]))

    def constants(positions: jax.Array) -> Any:
        head = jax.vmap(lambda position: _response(problem, position))(positions)
        errors = problem.weights @ (-head).at[:, 0, :, -outputs:].add(np.eye(outputs))
        if isinstance(source, Limits):
            return within_limits(head, errors, problem.weights, source, xp=jnp)
        return in_series(errors, source, xp=jnp)

    def objective(positions: jax.Array, log_density: jax.Array, data: JointData) -> jax.Array:
        log_prior, loss = jax.lax.map(lambda position: prior_and_loss(problem.structure, position, data), positions)
        log_ratio = log_density - log_prior + log_normaliser
        # A few particles cannot estimate E exp(·), so the ratio is taken to be log-normal.
        d2 = jnp.exp(jnp.minimum(0.5 * (log_ratio.mean() + 0.5 * log_ratio.var(ddof=1)), 30))
        if problem.settings.bound == "renyi":
            margin = formulas.renyi_margin(d2, *G, terms)
        elif problem.settings.bound == "weighted":
            found = constants(positions)
            margin = formulas.weighted_margin(d2, found.beta.mean(), found.v.mean(), terms)
        else:
            psi = formulas.psi(constants(positions), terms.etas, terms, jnp).mean(axis=0)
            margin = formulas.kl_margins(jnp.maximum(log_ratio.mean(), -math.log(2)), psi, terms).min()
        return data.inverse_temperature * (loss.mean() + margin)

    return objective
