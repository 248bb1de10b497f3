"""Gaussian integrals in a few dimensions, by Gauss–Hermite nodes. z is standard normal throughout."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from paclti.common.kinds import PyTree

MOST_DIMENSIONS = 3
# Along each axis; benchmarks/latent_states.py holds them against a grid filter. Eight fill the CPU's vectors, and so
# take less time than seven.
_NODES = {1: 8, 2: 7, 3: 5}
# Standard deviations, of Newton's last move. A coarser search makes the likelihood jump where the state's steps are
# large, and a chain that starts there gets stuck.
_NEAR = 0.05
_MOST_STEPS = 60
# Under heavy tails the likelihood can be convex. The nodes then spread at most twice as wide as the prior.
_LEAST_CURVATURE = 0.25

LogLikelihood = Callable[[jax.Array], jax.Array]


class Tilted(NamedTuple):
    """Of the density proportional to N(z; 0, I) times a likelihood."""

    log_mass: jax.Array
    mean: jax.Array
    covariance: jax.Array


@functools.cache
def nodes(dimensions: int) -> tuple[np.ndarray, np.ndarray]:
    """(node, dimension), and the weights, which sum to 1."""
    points, weights = np.polynomial.hermite_e.hermegauss(_NODES[dimensions])
    grid = np.array(list(itertools.product(range(len(points)), repeat=dimensions)))
    return points[grid], np.prod(weights[grid] / weights.sum(), axis=1)


def tilted(log_likelihood: LogLikelihood, fixed: LogLikelihood, dimensions: int) -> Tilted:
    """The nodes lie about the mode. `fixed` is the same function with no gradient by what it closes over.

    Where the nodes lie hardly changes the integral, so no gradient goes through the search for the mode.
    """
    mode, root, log_volume = _mode(fixed, dimensions)
    standard, weights = (jnp.asarray(each.tolist()) for each in nodes(dimensions))
    points = mode + (standard[:, None] * root).sum(axis=-1)
    log_terms = jax.vmap(log_likelihood)(points) + ((standard**2).sum(axis=1) - (points**2).sum(axis=1)) / 2
    peak = jax.lax.stop_gradient(log_terms.max())
    terms = weights * jnp.exp(log_terms - peak)
    shares = terms / terms.sum()
    mean = (shares[:, None] * points).sum(axis=0)
    apart = points - mean
    covariance = (shares[:, None, None] * apart[:, :, None] * apart[:, None]).sum(axis=0)
    return Tilted(jnp.log(terms.sum()) + peak + log_volume, mean, covariance)


class _Search(NamedTuple):
    point: jax.Array
    height: jax.Array
    root: jax.Array  # of the inverse curvature there
    log_volume: jax.Array  # ln det root
    move: jax.Array  # to try next
    length: jax.Array  # of that move, in standard deviations
    count: PyTree


def _mode(log_likelihood: LogLikelihood, dimensions: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    """By Newton's method, with a step cut to a quarter while it leads downhill."""

    def at(point: jax.Array, count: PyTree) -> _Search:
        height, slope, bend = _derivatives(lambda z: log_likelihood(z) - (z**2).sum() / 2, point)
        sizes, axes = (-bend[0], jnp.ones((1, 1))) if dimensions == 1 else jnp.linalg.eigh(-bend)
        widths = jax.lax.rsqrt(jnp.maximum(sizes, _LEAST_CURVATURE))
        root = axes * widths
        white = (root * slope[:, None]).sum(axis=0)
        return _Search(
            point, height, root, jnp.log(widths).sum(), (root * white).sum(axis=1), jnp.abs(white).max(), count
        )

    def further(here: _Search) -> _Search:
        there = at(here.point + here.move, here.count + 1)
        shorter = here._replace(move=here.move / 4, length=here.length / 4, count=there.count)
        return jax.tree.map(functools.partial(jnp.where, there.height > here.height), there, shorter)

    def is_far(search: _Search) -> jax.Array:
        return (search.length > _NEAR) & (search.count < _MOST_STEPS)

    found = jax.lax.while_loop(is_far, further, at(jnp.zeros(dimensions), 0))
    return found.point + found.move, found.root, found.log_volume


def _derivatives(function: LogLikelihood, point: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Its value, gradient and Hessian, in forward mode."""

    def with_slope(z: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        slope, value = jax.jacfwd(lambda z: (function(z),) * 2, has_aux=True)(z)
        return slope, (value, slope)

    bend, (value, slope) = jax.jacfwd(with_slope, has_aux=True)(point)
    return value, slope, bend
