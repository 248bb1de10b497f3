"""What is compiled for a potential: its gradients, and NumPyro's NUTS transitions with Metropolis jumps.

Jumps go between modes, which NUTS alone would never leave, and along ridges. Their proposals do not depend on where a
chain is, so they are drawn and evaluated ahead, in bulk. They come from a mixture that is fitted to the optima, to
earlier rungs' draws and to the warm-up, and that is fixed while draws are kept. A poor mixture costs only time.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc_util import (
    IntegratorState,
    build_tree,
    dual_averaging,
    euclidean_kinetic_energy,
    velocity_verlet,
)
from scipy.special import softmax

from paclti.common.kinds import PyTree
from paclti.inference.modes import MOST_MODES, Coordinates, Mode

DEGREES = 8  # of the Student proposals, whose tails must outlast the target's
_NEGLIGIBLE_NATS = 12.0  # behind the best mode: no draw in 100,000 would go there
_EVEN_SHARE = 0.3  # Laplace's masses are rough, so every mode keeps a fair chance
_FITTED_SHARE = 0.75  # of the proposal, for members fitted to the draws; the modes keep the rest
_MOST_FITTED = 10
_MOST_DRAWS = 3000
_DRAWS_A_DIMENSION = 40  # for each fitted member
JUMPS = 2  # tried before each transition
_SHORT_DEPTH = 3  # seven steps
_TREE_DEPTH = 7  # 127 steps, which whitened coordinates seldom need
Potential = Callable[[jax.Array, Any], jax.Array]  # of a position, and of data
CHUNK = 100  # the most transitions in one call


_MEMBERS = MOST_MODES + _MOST_FITTED


class StudentMixture(NamedTuple):
    """A mixture of Student densities. Member i is centres[i] + roots[i] · (a spherical one)."""

    log_chances: np.ndarray
    log_volumes: np.ndarray
    centres: np.ndarray
    roots: np.ndarray
    whiteners: np.ndarray  # the inverses of the roots

    def log_terms(self, points: PyTree, xp: PyTree = np) -> PyTree:
        """Each member's part of the density, up to a constant, as (..., member)."""
        size = points.shape[-1]
        white = (points @ self.whiteners.reshape(-1, size).T).reshape(*points.shape[:-1], -1, size)
        squared = xp.sum((white - xp.sum(self.whiteners * self.centres[:, None], axis=-1)) ** 2, axis=-1)
        return self.log_chances - self.log_volumes - (DEGREES + size) / 2 * xp.log1p(squared / DEGREES)

    def log_density(self, points: PyTree, xp: PyTree = np) -> PyTree:
        terms = self.log_terms(points, xp)
        largest = terms.max(axis=-1)
        return largest + xp.log(xp.exp(terms - largest[..., None]).sum(axis=-1))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        members = rng.choice(len(self.centres), count, p=softmax(self.log_chances))
        points = rng.standard_normal((count, self.centres.shape[1]))
        points *= np.sqrt(DEGREES / rng.chisquare(DEGREES, (count, 1)))
        for member, root in enumerate(self.roots):
            points[members == member] = points[members == member] @ root.T
        return self.centres[members] + points


def _students(chances: np.ndarray, centres: np.ndarray, roots: np.ndarray) -> StudentMixture:
    return StudentMixture(np.log(chances), np.linalg.slogdet(roots)[1], centres, roots, np.linalg.inv(roots))


def masses(modes: list[Mode]) -> np.ndarray:
    """Each mode's share by Laplace's method, and 0 where that is negligible."""
    behind = np.array([mode.log_mass for mode in modes]) - max(mode.log_mass for mode in modes)
    shares = np.exp(behind) * (behind > -_NEGLIGIBLE_NATS)
    return shares / shares.sum()


def proposal(modes: list[Mode], coordinates: Coordinates, seen: np.ndarray) -> StudentMixture:
    """In the coordinates's coordinates w: members at the modes, and others fitted to the positions `seen` so far."""
    shares = masses(modes)
    held = [mode for mode, share in zip(modes, shares, strict=True) if share]
    chances = (1 - _EVEN_SHARE) * shares[shares > 0] + _EVEN_SHARE / len(held)
    centres = coordinates.whiten(np.stack([mode.position for mode in held]))
    parts = [chances, centres, np.linalg.solve(coordinates.root, [mode.root for mode in held])]
    if count := min(_MOST_FITTED, len(seen) // (_DRAWS_A_DIMENSION * len(coordinates.root))):
        fitted = _fitted(coordinates.whiten(seen)[:: 1 + (len(seen) - 1) // _MOST_DRAWS], count)
        parts[0] = (1 - _FITTED_SHARE) * chances
        fitted[0] = _FITTED_SHARE * fitted[0]
        parts = [np.concatenate(pair) for pair in zip(parts, fitted, strict=True)]
    # Members are repeated up to a fixed number, so that one compilation serves every mixture.
    members = np.arange(_MEMBERS) % len(parts[0])
    return StudentMixture(*(each[members] for each in _students(parts[0] / np.bincount(members), *parts[1:])))


def _fitted(draws: np.ndarray, count: int) -> list[np.ndarray]:
    """Chances, centres and roots, by a few rounds of EM from slices across the widest direction."""
    size = draws.shape[1]
    widest = np.linalg.eigh(np.atleast_2d(np.cov(draws.T)))[1][:, -1]
    belonging = np.eye(count)[np.argsort(np.argsort(draws @ widest)) * count // len(draws)]
    for _ in range(1 if count == 1 else 8):
        totals = belonging.sum(axis=0) + 1e-9
        centres = belonging.T @ draws / totals[:, None]
        offsets = draws - centres[:, None]
        # One draw's worth of the coordinates's own scale (more, if rounding loses it) keeps a member from collapsing.
        scatter = (belonging.T[..., None] * offsets).mT @ offsets
        scatter += np.eye(size) * np.maximum(1, 1e-12 * scatter.max(axis=(1, 2), keepdims=True))
        parts = [
            (totals + 1) / (len(draws) + count),
            centres,
            np.linalg.cholesky(scatter / (totals + 1)[:, None, None]),
        ]
        belonging = softmax(_students(*parts).log_terms(draws), axis=1)
    return parts


class Point(NamedTuple):
    position: PyTree
    potential: PyTree
    gradient: PyTree


class Offers(NamedTuple):
    """Points to jump to, drawn from the proposal. They do not depend on where the chain is."""

    points: Point
    log_weight: PyTree  # of the target against the proposal; −inf where the target is not finite
    log_uniform: PyTree


class StepPolicy(NamedTuple):
    acceptance: PyTree  # what warm-up aims at; the kept draws' is a little higher
    long_step: PyTree  # with a longer step, a transition ends after seven steps


CAREFUL = StepPolicy(acceptance=0.92, long_step=math.inf)


class StepSize(NamedTuple):
    """The state of NumPyro's dual averaging of the log step size."""

    current: PyTree
    averaged: PyTree
    shortfall: PyTree  # the mean of the target acceptance less the real one
    count: PyTree
    centre: PyTree

    @classmethod
    def starting_at(cls, log_step: PyTree) -> "StepSize":
        return cls(log_step, log_step, 0 * log_step, 0 * log_step, log_step + math.log(2))

    def updated(self, acceptance: jax.Array, wanted: PyTree) -> "StepSize":
        return StepSize(*dual_averaging()[1](wanted - jnp.nan_to_num(acceptance), self))


class Transition(NamedTuple):
    """What NUTS says of one transition, under ArviZ's names."""

    lp: PyTree
    energy: PyTree
    diverging: PyTree
    n_steps: PyTree
    acceptance_rate: PyTree
    step_size: PyTree


def jumping_step(
    potential: Callable[[jax.Array], jax.Array],
    mixture: StudentMixture,
    point: Point,
    step_size: jax.Array,
    offers: Offers,
    key: jax.Array,
    is_short: PyTree = False,
) -> tuple[Point, Transition]:
    """`JUMPS` independent Metropolis proposals from `mixture`, and then a NUTS transition with a unit mass matrix."""
    log_weight = -point.potential - mixture.log_density(point.position, jnp)
    for jump in range(JUMPS):
        offer = member(offers, jump)
        accepted = offer.log_uniform < offer.log_weight - log_weight
        point, log_weight = choose(accepted, (offer.points, offer.log_weight), (point, log_weight))

    for_momentum, for_tree = jax.random.split(key)
    momentum = jax.random.normal(for_momentum, point.position.shape)
    tree = build_tree(
        velocity_verlet(potential, euclidean_kinetic_energy)[1],
        euclidean_kinetic_energy,
        IntegratorState(point.position, momentum, point.potential, point.gradient),
        inverse_mass_matrix=jnp.ones_like(momentum),
        step_size=step_size,
        rng_key=for_tree,
        max_tree_depth=(jnp.where(is_short, _SHORT_DEPTH, _TREE_DEPTH), _TREE_DEPTH),
    )
    acceptance = tree.sum_accept_probs / tree.num_proposals
    return Point(tree.z_proposal, tree.z_proposal_pe, tree.z_proposal_grad), Transition(
        -tree.z_proposal_pe, tree.z_proposal_energy, tree.diverging, tree.num_proposals, acceptance, step_size
    )


def choose(condition: jax.Array, if_true: PyTree, if_false: PyTree) -> PyTree:
    return jax.tree.map(lambda first, second: jnp.where(condition, first, second), if_true, if_false)


def member(batch: PyTree, index: PyTree) -> PyTree:
    """One member of a record whose every array starts with a batch axis."""
    return jax.tree.map(lambda values: values[index], batch)


class ChunkInput(NamedTuple):
    """What one chain brings to one call of `advance`. The last two have `CHUNK` rows, of which `count` are used."""

    point: Point
    step_size: StepSize
    count: PyTree
    adapt: PyTree
    policy: StepPolicy
    offers: Offers
    keys: PyTree


def gradients(
    potential: Potential, positions: jax.Array, count: jax.Array, data: PyTree
) -> tuple[jax.Array, jax.Array]:
    """The potential and its gradient at the first `count` positions."""

    def fill(index: jax.Array, found: PyTree) -> PyTree:
        return _with_row(found, index, jax.value_and_grad(potential)(positions[index], data))

    return jax.lax.fori_loop(0, count, fill, (jnp.zeros(len(positions)), jnp.zeros_like(positions)))


def advance(
    potential: Potential, chunk: ChunkInput, coordinates: Coordinates, mixture: StudentMixture, data: PyTree
) -> tuple[StepSize, tuple[Point, Transition]]:
    """The new step size, and each transition with the point that it reached, in whitened coordinates."""

    def whitened(w: jax.Array) -> jax.Array:
        return potential(coordinates.centre + coordinates.root @ w, data)

    def step(index: jax.Array, carried: PyTree) -> PyTree:
        point, step_size, rows = carried
        # Philox compiles to far fewer operations than the default does.
        key = jax.random.wrap_key_data(chunk.keys[index], impl="philox4x32")
        is_short = jnp.exp(step_size.averaged) > chunk.policy.long_step
        point, transition = jumping_step(
            whitened, mixture, point, jnp.exp(step_size.current), member(chunk.offers, index), key, is_short
        )
        step_size = choose(
            chunk.adapt, step_size.updated(transition.acceptance_rate, chunk.policy.acceptance), step_size
        )
        return point, step_size, _with_row(rows, index, (point, transition))

    blank = chunk.point, Transition(0.0, 0.0, False, 0, 0.0, 0.0)
    rows = jax.tree.map(lambda value: jnp.zeros((CHUNK, *jnp.shape(value)), jnp.result_type(value)), blank)
    _, step_size, rows = jax.lax.fori_loop(0, chunk.count, step, (chunk.point, chunk.step_size, rows))
    return step_size, rows


def _with_row(table: PyTree, index: jax.Array, row: PyTree) -> PyTree:
    return jax.tree.map(lambda column, value: column.at[index].set(value), table, row)
