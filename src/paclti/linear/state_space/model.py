"""The Gibbs posterior over lattice predictors, as NumPyro models."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from paclti.common.kinds import PyTree, UserData
from paclti.linear.families.family import Family
from paclti.linear.families.marginal import Scales
from paclti.linear.state_space.chart import Chart
from paclti.linear.state_space.lag_loss import LagTable, Quadratic, log_gaussian_integral, quadratic
from paclti.linear.state_space.lattice import lattice
from paclti.linear.state_space.root_loss import RowTable, WhitenedTable, design, log_mean_likelihood, whitened_design
from paclti.linear.state_space.series import gramians


class Tempered(NamedTuple):
    """All that changes between rungs and records, so that one compilation serves them all."""

    table: LagTable | WhitenedTable | RowTable  # of λ₀ L̂₀ + λ L̂
    weights: PyTree
    scales: Scales
    max_pole: PyTree
    volume: PyTree = 1.0  # 0 puts the gains at their best, instead of integrating them out
    order: PyTree = None  # if it is below the family's, so that one compilation serves several orders


def loss_given(family: Family, u: jax.Array, data: Tempered) -> tuple[jax.Array, jax.Array, Any]:
    """A, C and the loss as a function of the gains: a `Quadratic`, or its square root."""
    A, C = lattice(u.reshape(family.order, family.n_outputs), data.max_pole, data.order)
    return A, C, _loss_form(family, A, C, data)


def _loss_form(family: Family, A: jax.Array, C: jax.Array, data: Tempered) -> PyTree:
    if isinstance(data.table, RowTable):
        return design(family, A, C, data.weights, data.table)
    if isinstance(data.table, WhitenedTable):
        return whitened_design(family, A, C, data.weights, data.table)
    return quadratic(family, A, C, data.weights, data.table)


def loss_at(family: Family, u: jax.Array, gains: jax.Array, data: Tempered) -> jax.Array:
    form = loss_given(family, u, data)[2]
    if isinstance(form, Quadratic):
        return form.constant + gains @ (form.hessian @ gains - 2 * form.linear)
    return jnp.sum((form @ jnp.append(gains, -1)) ** 2)


def marginal_model(family: Family, data: Tempered) -> None:
    """The Gaussian base prior of u, times the mean of exp(−λ₀ L̂₀ − λ L̂) over the gains' Gaussian base prior."""
    u = numpyro.sample("u", dist.Normal(0, data.scales.u).expand([family.n_lattice]).to_event(1))
    numpyro.factor("gibbs", _log_mean_over_gains(loss_given(family, jnp.asarray(u), data)[2], data))


def charted_potential(family: Family, x: UserData, given: tuple[Tempered, Chart]) -> jax.Array:
    """The potential of `marginal_model`, carried over to a chart's coordinates."""
    data, chart = given
    outputs = family.n_outputs
    at: PyTree = chart.locate(x, _observability_gramian, jnp)
    form = _loss_form(family, data.max_pole * at.stacked[outputs:], at.stacked[:outputs], data)
    log_base = x.size * dist.Normal(0, data.scales.u).log_prob(0.0) - jnp.sum((at.lengths / data.scales.u) ** 2) / 2
    return -(log_base + _log_mean_over_gains(form, data) + at.log_jacobian)


def _observability_gramian(A: PyTree, C: PyTree) -> PyTree:
    return gramians(A, (C.T @ C)[:, None])[:, 0]


def _log_mean_over_gains(form: PyTree, data: Tempered) -> jax.Array:
    scale = data.scales.gains
    if not isinstance(form, Quadratic):
        return log_mean_likelihood(form, scale, data.volume)
    precision = jnp.eye(len(form.linear)) + 2 * scale**2 * form.hessian
    return log_gaussian_integral(precision, 2 * scale * form.linear, data.volume) - form.constant
