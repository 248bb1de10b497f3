"""What a predictor's states at many edges of spans add to the Hessian, at a cost set by the rows between the gaps.

Most edges have a short past. So they are sorted by its length and cut into tiles, and no tile of zeros is kept.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from paclti.linear.state_space.series import blocks_needed, observed_powers

_BLOCK = 16  # lags in a tile. Fewer waste less on zeros, and more on the loop
_WIDTH = 128  # of a tile: up to it, XLA writes its own kernel for a product, and hands nothing to another thread
_FEWEST_IN_GROUP = 16


class Edges(NamedTuple):
    tiles: np.ndarray  # (tile, lag in its block, channel · edge in its group)
    places: np.ndarray  # (group, block): which tile that is
    blocks: np.ndarray | jax.Array  # (group,): how many it has
    weights: np.ndarray  # (group, edge in it)
    groups: np.ndarray  # how many have any weight


def tiled(edges: np.ndarray, weights: np.ndarray) -> Edges:
    """From (lag, edge, channel). The shapes do not depend on the weights, so that all rungs share compiled code."""
    size = max(_WIDTH // edges.shape[2], _FEWEST_IN_GROUP)
    edges = np.pad(edges, ((0, -len(edges) % _BLOCK), (0, -len(weights) % size), (0, 0)))
    weights = np.pad(weights, (0, -len(weights) % size))
    is_used = np.asarray(edges.reshape(-1, _BLOCK, *edges.shape[1:]).any(axis=(1, 3)))
    reach = np.max(is_used * np.arange(1, len(is_used) + 1)[:, None], axis=0)
    tiles = np.zeros((max(np.sort(reach)[::-size].sum(), 1), _BLOCK, edges.shape[2] * size))
    reach = np.where(weights, reach, 0)
    groups = np.argsort(-reach, kind="stable").reshape(-1, size)
    blocks = reach[groups[:, 0]]
    firsts = np.cumsum(blocks) - blocks
    for members, first, count in zip(groups, firsts, blocks, strict=True):
        tiles[first : first + count] = edges[: count * _BLOCK, members].mT.reshape(count, *tiles.shape[1:])
    places = firsts[:, None] + np.arange(len(is_used))
    used = np.array(np.count_nonzero(blocks), np.int32)
    return Edges(tiles, places.astype(np.int32), blocks.astype(np.int32), weights[groups], used)


def ringing(A: jax.Array, seen: jax.Array, edges: Edges) -> jax.Array:
    """Σ weight · E_aᵀ E_b over the edges, with E_a = Σ_k z_a(edge − 1 − k) `seen` A^k, as (a, state, b, state)."""
    stack, jump = observed_powers(A, seen, _BLOCK)
    blocks = jnp.minimum(blocks_needed(jump), edges.places.shape[1])
    products = _products(stack, jump, edges._replace(blocks=jnp.minimum(edges.blocks, blocks)))
    return products.reshape(len(A), -1, len(A), len(products) // len(A)).transpose(1, 0, 3, 2)


# Plain indexing checks its bounds, which adds several operations for each tile.
_get = functools.partial(jax.lax.dynamic_index_in_dim, axis=0, keepdims=False, allow_negative_indices=False)
_put = functools.partial(jax.lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)


def _forward(stack: jax.Array, jump: jax.Array, edges: Edges) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    tiles, places, blocks, weights, groups = map(jnp.asarray, edges)
    size = weights.shape[1]
    shape = (len(stack) // _BLOCK, len(jump) * tiles.shape[2] // size, size)  # output, state · channel, edge

    def add_power(block: jax.Array, stacks: jax.Array) -> jax.Array:
        return _put(stacks, _get(stacks, block - 1) @ jump, block)

    stacks = jax.lax.fori_loop(
        1, blocks[0], add_power, jnp.pad(stack[None], ((0, places.shape[1] - 1), (0, 0), (0, 0)))
    )

    def add_group(group: jax.Array, found: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        def add_tile(block: jax.Array, total: jax.Array) -> jax.Array:
            tile = _get(tiles, _get(_get(places, group), block))
            return total + (_get(stacks, block).reshape(_BLOCK, -1).T @ tile).reshape(shape)

        own = jax.lax.fori_loop(0, _get(blocks, group), add_tile, jnp.zeros(shape))
        weighted = own.mT.reshape(-1, shape[1]) * jnp.tile(_get(weights, group), shape[0])[:, None]
        return found[0] + own.swapaxes(0, 1).reshape(shape[1], -1) @ weighted, _put(found[1], weighted, group)

    nothing = jnp.zeros((shape[1], shape[1])), jnp.zeros((len(places), shape[0] * size, shape[1]))
    products, weighted = jax.lax.fori_loop(0, groups, add_group, nothing)
    return products, (stacks, jump, weighted, tiles, places, blocks, groups)


def _backward(saved: tuple[jax.Array, ...], cotangent: jax.Array) -> tuple[jax.Array | None, ...]:
    stacks, jump, weighted, tiles, places, blocks, groups = saved
    both_ways = cotangent + cotangent.T
    outputs = stacks.shape[1] // _BLOCK

    def add_group(group: jax.Array, by_stacks: jax.Array) -> jax.Array:
        by_own = (_get(weighted, group) @ both_ways).reshape(outputs, -1, len(jump), len(cotangent) // len(jump))
        by_column = by_own.transpose(3, 1, 0, 2).reshape(tiles.shape[2], -1)

        def add_tile(block: jax.Array, by_stacks: jax.Array) -> jax.Array:
            more = _get(tiles, _get(_get(places, group), block)) @ by_column
            return _put(by_stacks, _get(by_stacks, block) + more.reshape(stacks.shape[1:]), block)

        return jax.lax.fori_loop(0, _get(blocks, group), add_tile, by_stacks)

    by_stacks = jax.lax.fori_loop(0, groups, add_group, jnp.zeros_like(stacks))

    def step_back(done: jax.Array, totals: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        by_next, by_jump = totals
        block = blocks[0] - 1 - done
        return _get(by_stacks, block) + by_next @ jump.T, by_jump + _get(stacks, block).T @ by_next

    by_stack, by_jump = jax.lax.fori_loop(0, blocks[0], step_back, (jnp.zeros_like(stacks[0]), jnp.zeros_like(jump)))
    return by_stack, by_jump, None


@jax.custom_vjp
def _products(stack: jax.Array, jump: jax.Array, edges: Edges) -> jax.Array:
    """The loops' lengths are found at run time, which reverse-mode differentiation cannot follow by itself."""
    return _forward(stack, jump, edges)[0]


_products.defvjp(_forward, _backward)
