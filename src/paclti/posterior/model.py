"""The Gibbs posterior over lattice predictors, as NumPyro models."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from paclti.systems.lattice import lattice
from paclti.systems.loss import LagTable, Quadratic, log_gaussian_integral, quadratic
from paclti.systems.recursion import RowTable, design, log_mean_likelihood
from paclti.systems.structure import Structure


class Tempered(NamedTuple):
    """All that changes between rungs and records, so that one compilation serves them all."""

    table: LagTable | RowTable  # of λ₀ L̂₀ + λ L̂
    weights: Any
    prior_scale: Any
    max_pole: Any


def loss_given(structure: Structure, u: jax.Array, data: Tempered) -> tuple[jax.Array, jax.Array, Any]:
    """A, C and the loss as a function of the gains: a `Quadratic`, or its square root."""
    A, C = lattice(u.reshape(structure.order, structure.n_outputs), data.max_pole)
    if isinstance(data.table, RowTable):
        return A, C, design(structure, A, C, data.weights, data.table)
    return A, C, quadratic(structure, A, C, data.weights.T @ data.weights, data.table)


def loss_at(structure: Structure, u: jax.Array, gains: jax.Array, data: Tempered) -> jax.Array:
    form = loss_given(structure, u, data)[2]
    if isinstance(form, Quadratic):
        return form.constant + gains @ (form.hessian @ gains - 2 * form.linear)
    return jnp.sum((form @ jnp.append(gains, -1)) ** 2)


def marginal_model(structure: Structure, data: Tempered) -> None:
    """u ~ N(0, I), times the mean of exp(−λ₀ L̂₀ − λ L̂) over the gains' Gaussian base prior."""
    import numpyro  # here, because a program from the cache needs no NumPyro
    import numpyro.distributions as dist

    u = numpyro.sample("u", dist.Normal().expand([structure.n_lattice]).to_event(1))
    form, scale = loss_given(structure, jnp.asarray(u), data)[2], data.prior_scale
    if isinstance(form, Quadratic):
        precision = jnp.eye(structure.n_gains) + 2 * scale**2 * form.hessian
        numpyro.factor("gibbs", log_gaussian_integral(precision, 2 * scale * form.linear) - form.constant)
    else:
        numpyro.factor("gibbs", log_mean_likelihood(form, scale))
