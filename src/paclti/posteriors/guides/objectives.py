"""The joint density of u and the gains, and a bound as something to train a guide on."""

import math
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from paclti.assumptions import STRETCHES
from paclti.bounds.rule import AnyRule, Charges, Sample, means_of
from paclti.core.evidence import Constants
from paclti.core.losses import Losses
from paclti.evidence.evidence import LinearEvidence
from paclti.families.family import Family, FamilyProblem
from paclti.families.marginal import Scales
from paclti.kinds import PyTree
from paclti.posteriors.guides.guide import Objective
from paclti.systems.lti import Response
from paclti.systems.predictor import complement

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
