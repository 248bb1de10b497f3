"""Gaussian beliefs over a signal and a state: how one is conditioned, and how a whole pass is smoothed."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from paclti.common.kinds import PyTree
from paclti.filtering.fused import LARGEST_ARRAY
from paclti.filtering.quadrature import Tilted

TINY = 1e-30  # a variance that stands in for 0


class Belief(NamedTuple):
    mean: jax.Array
    covariance: jax.Array


class Update(NamedTuple):
    """What conditioning on one term did. Arrays are (variable, dimension of z)."""

    regression: jax.Array  # of every variable on z
    whitening: jax.Array  # z is its product with the variables less their mean
    tilt: Tilted


class Linearised(NamedTuple):
    """The derivatives of (signal, next state)."""

    by_state: jax.Array
    by_noise: jax.Array


def product(left: jax.Array, right: jax.Array) -> jax.Array:
    """A small product is written as a sum, because only that can go into one kernel with its loop."""
    is_small = left.size * right.shape[1] <= LARGEST_ARRAY
    return (left[:, :, None] * right).sum(axis=1) if is_small else left @ right


def whitened(covariance: jax.Array, indices: PyTree) -> tuple[jax.Array, jax.Array, list[jax.Array]]:
    """Gram–Schmidt on the variables at `indices`: `regression` and `whitening` of an `Update`, and each one's sd."""
    regression: list[jax.Array] = []
    whitening: list[jax.Array] = []
    sizes = []
    for index in indices:
        column = covariance[:, index] - sum(each * each[index] for each in regression)
        own = (jnp.arange(len(covariance)) == index) - sum(
            each * earlier[index] for each, earlier in zip(whitening, regression, strict=True)
        )
        # One variable may repeat another, and rounding must then not pass for variance.
        rounding = 100 * jnp.finfo(covariance.dtype).eps * covariance[index, index] if regression else 0
        sizes.append(jnp.sqrt(jnp.maximum(column[index], TINY) + rounding))
        regression.append(column / sizes[-1])
        whitening.append(own / sizes[-1])
    return jnp.stack(regression, axis=1), jnp.stack(whitening, axis=1), sizes


def smoothed_noise(
    start: jax.Array,
    updates: list[Update],
    slopes: Linearised | None,
    own_noise: jax.Array,
    fixed: Linearised | None,
    key: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """A draw, given all rows, of the noise behind the first state and of each step's noise.

    The updates amount to a linear Gaussian model, which is the true one for Kalman's filter. So this is the simulation
    smoother of Durbin and Koopman (2002): draw all noise from its prior, filter what that draw leaves unexplained, and
    add the mean of the noise given those innovations, by one pass backwards.
    `start` is the first state's derivative by its noise. The slopes are each step's, unless they are `fixed`.
    """
    steps = len(own_noise)
    width = own_noise.shape[1] - len(start)
    some = fixed or slopes
    assert some
    shapes = [start.shape[1:], (steps, some.by_noise.shape[-1]), (steps, own_noise.shape[-1])]
    shapes += [each.tilt.mean.shape for each in updates]
    head, noise, own, *blurs = map(jax.random.normal, jax.random.split(key, len(shapes)), shapes)

    def innovation(offset: jax.Array, term: tuple[Update, jax.Array]) -> tuple[jax.Array, jax.Array]:
        (regression, whitening, tilt), blur = term
        gain = jnp.eye(len(blur)) - tilt.covariance
        shift = _root(tilt.covariance @ gain) @ blur - gain @ (offset @ whitening)
        return offset + regression @ shift, tilt.mean + shift

    def forward(offset: jax.Array, step: PyTree) -> tuple[jax.Array, list[jax.Array]]:
        """`offset` is what the drawn noise adds to the filter's mean."""
        updates, slopes, own_noise, noise, own, blurs = step
        offset = (fixed or slopes).by_state @ offset + (fixed or slopes).by_noise @ noise + own_noise @ own
        found = []
        for terms in zip(updates, blurs, strict=True):
            offset, innovations = jax.lax.scan(innovation, offset, terms)
            found.append(innovations)
        return offset[width:], found

    def pulled_back(pull: jax.Array, term: tuple[Update, jax.Array]) -> tuple[jax.Array, None]:
        (regression, whitening, tilt), innovation = term
        along = pull @ regression
        return pull + whitening @ (innovation - along + tilt.covariance @ along), None

    def backward(pull: jax.Array, step: PyTree) -> tuple[jax.Array, jax.Array]:
        """`pull` is the gradient of the later rows' log likelihood by the state's mean."""
        updates, slopes, innovations = step
        pull = jnp.pad(pull, (width, 0))
        for terms in reversed(list(zip(updates, innovations, strict=True))):
            pull = jax.lax.scan(pulled_back, pull, terms, reverse=True)[0]
        return pull @ (fixed or slopes).by_state, pull @ (fixed or slopes).by_noise

    innovations = jax.lax.scan(forward, start @ head, (updates, slopes, own_noise, noise, own, blurs))[1]
    pull, corrections = jax.lax.scan(backward, jnp.zeros(len(start)), (updates, slopes, innovations), reverse=True)
    return head + pull @ start, noise + corrections


def _root(covariance: jax.Array) -> jax.Array:
    """An outlier can widen a belief, which no Gaussian term does. Its negative variance counts as none."""
    if len(covariance) == 1:
        return jnp.sqrt(covariance.clip(0))
    sizes, axes = jnp.linalg.eigh(covariance)
    return axes * jnp.sqrt(sizes.clip(0))
