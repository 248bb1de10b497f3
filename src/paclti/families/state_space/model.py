"""The Gibbs posterior over lattice predictors, as NumPyro models."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from paclti.families.family import Family
from paclti.families.marginal import Scales
from paclti.families.state_space.lag_loss import LagTable, Quadratic, log_gaussian_integral, quadratic
from paclti.families.state_space.lattice import lattice
from paclti.families.state_space.row_loss import RowTable, design, log_mean_likelihood


class Tempered(NamedTuple):
    """All that changes between rungs and records, so that one compilation serves them all."""

    table: LagTable | RowTable  # of λ₀ L̂₀ + λ L̂
    weights: Any
    scales: Scales
    max_pole: Any
    order: Any = None  # if it is below the family's, so that one compilation serves several orders


def loss_given(family: Family, u: jax.Array, data: Tempered) -> tuple[jax.Array, jax.Array, Any]:
    """A, C and the loss as a function of the gains: a `Quadratic`, or its square root."""
    A, C = lattice(u.reshape(family.order, family.n_outputs), data.max_pole, data.order)
    if isinstance(data.table, RowTable):
        return A, C, design(family, A, C, data.weights, data.table)
    return A, C, quadratic(family, A, C, data.weights.T @ data.weights, data.table)


def loss_at(family: Family, u: jax.Array, gains: jax.Array, data: Tempered) -> jax.Array:
    form = loss_given(family, u, data)[2]
    if isinstance(form, Quadratic):
        return form.constant + gains @ (form.hessian @ gains - 2 * form.linear)
    return jnp.sum((form @ jnp.append(gains, -1)) ** 2)


def marginal_model(family: Family, data: Tempered) -> None:
    """The Gaussian base prior of u, times the mean of exp(−λ₀ L̂₀ − λ L̂) over the gains' Gaussian base prior."""
    u = numpyro.sample("u", dist.Normal(0, data.scales.u).expand([family.n_lattice]).to_event(1))
    form, scale = loss_given(family, jnp.asarray(u), data)[2], data.scales.gains
    if isinstance(form, Quadratic):
        precision = jnp.eye(family.n_gains) + 2 * scale**2 * form.hessian
        numpyro.factor("gibbs", log_gaussian_integral(precision, 2 * scale * form.linear) - form.constant)
    else:
        numpyro.factor("gibbs", log_mean_likelihood(form, scale))
