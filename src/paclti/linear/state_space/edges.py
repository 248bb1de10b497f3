"""What a predictor's states at many edges of spans add to the Hessian.

The rows before the edges are cut into tiles, in two layouts, and a predictor's poles say which is the cheaper.

- Most edges have a short past. So they are sorted by its length, and no tile of zeros is kept.
- Only the sum of their outer products matters. So they are rotated into a triangle, whose later rows start at lags that
  a fast predictor has forgotten. That cost does not grow with the number of gaps.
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
    # The groups to sum, and how many. Row i is for a predictor whose squared response is nothing after i + 1 blocks.
    chosen: np.ndarray | jax.Array
    counts: np.ndarray | jax.Array


class _Group(NamedTuple):
    tiles: np.ndarray  # (block, lag in it, channel · edge)
    blocks: int  # those of them that have any weight
    weights: np.ndarray
    serves: range  # these rows of `Edges.chosen`


def tiled(edges: np.ndarray, signs: np.ndarray, weights: np.ndarray) -> Edges:
    """From (lag, edge, channel). The shapes do not depend on the weights, so that all rungs share compiled code."""
    edges = np.pad(edges, ((0, -len(edges) % _BLOCK), (0, 0), (0, 0)))
    longest = len(edges) // _BLOCK
    by_block = edges.reshape(longest, _BLOCK, *edges.shape[1:])
    groups = [
        group._replace(weights=sign * group.weights)
        for sign in (1, -1)
        for group in _both_layouts(by_block[:, :, signs == sign], weights[signs == sign])
    ]
    places = np.cumsum([0, *(len(group.tiles) for group in groups[:-1])])[:, None] + np.arange(longest)
    serves = np.array([[row in each.serves and each.blocks > 0 for each in groups] for row in range(longest)])
    return Edges(
        tiles=np.concatenate([group.tiles for group in groups]),
        places=places.astype(np.int32),
        blocks=np.array([group.blocks for group in groups], np.int32),
        weights=np.stack([group.weights for group in groups]),
        chosen=np.argsort(~serves, axis=1, kind="stable").astype(np.int32),
        counts=serves.sum(axis=1, dtype=np.int32),
    )


def _both_layouts(edges: np.ndarray, weights: np.ndarray) -> list[_Group]:
    """From (block, lag in it, edge, channel), with weights that are not negative."""
    longest, _, count, channels = edges.shape
    size = max(_WIDTH // channels, _FEWEST_IN_GROUP)
    reach = _reach(edges)
    group_reach = np.sort(reach)[::-size]

    # Where the squared response is nothing after d blocks, the response is nothing after 2 d.
    depths = np.arange(1, longest + 1)
    read = np.minimum(2 * depths, longest)
    in_triangle = np.ceil(depths * _BLOCK * channels / size) * read
    depth = int(np.sum(in_triangle < np.minimum(group_reach[:, None], read).sum(axis=0)))

    plain = np.split(np.argsort(-np.where(weights, reach, 0), kind="stable"), range(size, count, size))
    groups = [
        _group(edges[:blocks, :, members], weights[members], size, range(depth, longest))
        for blocks, members in zip(group_reach, plain, strict=True)
    ]
    if depth:
        rotated = _first_of_triangle(edges[: 2 * depth] * np.sqrt(weights)[:, None], depth)
        for first in range(0, rotated.shape[2], size):
            some = rotated[:, :, first : first + size]
            groups.append(_group(some, np.ones(some.shape[2]), size, range(first // (_BLOCK * channels), depth)))
    return groups


def _reach(edges: np.ndarray) -> np.ndarray:
    """Of each edge, in blocks."""
    return np.asarray(np.max(edges.any(axis=(1, 3)) * np.arange(1, len(edges) + 1)[:, None], axis=0, initial=0))


def _first_of_triangle(edges: np.ndarray, depth: int) -> np.ndarray:
    """Rotated so that edge i is zero in its first i values. Those that are zero for `depth` blocks are left out."""
    blocks, _, count, channels = edges.shape
    flat = np.moveaxis(edges, 2, 0).reshape(count, -1)
    rotation = np.linalg.qr(flat[:, : depth * _BLOCK * channels])[0]
    return np.moveaxis((rotation.T @ flat).reshape(-1, blocks, _BLOCK, channels), 0, 2)


def _group(edges: np.ndarray, weights: np.ndarray, size: int, serves: range) -> _Group:
    spare = (0, size - len(weights))
    tiles = np.pad(edges, ((0, 0), (0, 0), spare, (0, 0))).mT
    blocks = int(_reach(edges)[weights > 0].max(initial=0))
    return _Group(tiles.reshape(len(edges), _BLOCK, edges.shape[3] * size), blocks, np.pad(weights, spare), serves)


def ringing(A: jax.Array, seen: jax.Array, edges: Edges) -> jax.Array:
    """Σ weight · E_aᵀ E_b over the edges, with E_a = Σ_k z_a(edge − 1 − k) `seen` A^k, as (a, state, b, state)."""
    stack, jump = observed_powers(A, seen, _BLOCK)
    blocks, depth = jnp.minimum(blocks_needed(jump, np.array([1, 2])), len(edges.counts))
    chosen, count = _get(edges.chosen, depth - 1), _get(edges.counts, depth - 1)
    products = _products(
        stack, jump, edges._replace(blocks=jnp.minimum(edges.blocks, blocks), chosen=chosen, counts=count)
    )
    return products.reshape(len(A), -1, len(A), len(products) // len(A)).transpose(1, 0, 3, 2)


# Plain indexing checks its bounds, which adds several operations for each tile.
_get = functools.partial(jax.lax.dynamic_index_in_dim, axis=0, keepdims=False, allow_negative_indices=False)
_put = functools.partial(jax.lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)


def _forward(stack: jax.Array, jump: jax.Array, edges: Edges) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    tiles, places, blocks, weights, chosen, count = map(jnp.asarray, edges)
    size = weights.shape[1]
    shape = (len(stack) // _BLOCK, len(jump) * tiles.shape[2] // size, size)  # output, state · channel, edge

    def add_power(block: jax.Array, stacks: jax.Array) -> jax.Array:
        return _put(stacks, _get(stacks, block - 1) @ jump, block)

    stacks = jax.lax.fori_loop(
        1, blocks.max(), add_power, jnp.pad(stack[None], ((0, places.shape[1] - 1), (0, 0), (0, 0)))
    )

    def add_group(turn: jax.Array, found: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        group = _get(chosen, turn)

        def add_tile(block: jax.Array, total: jax.Array) -> jax.Array:
            tile = _get(tiles, _get(_get(places, group), block))
            return total + (_get(stacks, block).reshape(_BLOCK, -1).T @ tile).reshape(shape)

        own = jax.lax.fori_loop(0, _get(blocks, group), add_tile, jnp.zeros(shape))
        weighted = own.mT.reshape(-1, shape[1]) * jnp.tile(_get(weights, group), shape[0])[:, None]
        return found[0] + own.swapaxes(0, 1).reshape(shape[1], -1) @ weighted, _put(found[1], weighted, turn)

    nothing = jnp.zeros((shape[1], shape[1])), jnp.zeros((len(places), shape[0] * size, shape[1]))
    products, weighted = jax.lax.fori_loop(0, count, add_group, nothing)
    return products, (stacks, jump, weighted, tiles, places, blocks, chosen, count)


def _backward(saved: tuple[jax.Array, ...], cotangent: jax.Array) -> tuple[jax.Array | None, ...]:
    stacks, jump, weighted, tiles, places, blocks, chosen, count = saved
    both_ways = cotangent + cotangent.T
    outputs = stacks.shape[1] // _BLOCK
    longest = blocks.max()

    def add_group(turn: jax.Array, by_stacks: jax.Array) -> jax.Array:
        group = _get(chosen, turn)
        by_own = (_get(weighted, turn) @ both_ways).reshape(outputs, -1, len(jump), len(cotangent) // len(jump))
        by_column = by_own.transpose(3, 1, 0, 2).reshape(tiles.shape[2], -1)

        def add_tile(block: jax.Array, by_stacks: jax.Array) -> jax.Array:
            more = _get(tiles, _get(_get(places, group), block)) @ by_column
            return _put(by_stacks, _get(by_stacks, block) + more.reshape(stacks.shape[1:]), block)

        return jax.lax.fori_loop(0, _get(blocks, group), add_tile, by_stacks)

    by_stacks = jax.lax.fori_loop(0, count, add_group, jnp.zeros_like(stacks))

    def step_back(done: jax.Array, totals: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        by_next, by_jump = totals
        block = longest - 1 - done
        return _get(by_stacks, block) + by_next @ jump.T, by_jump + _get(stacks, block).T @ by_next

    by_stack, by_jump = jax.lax.fori_loop(0, longest, step_back, (jnp.zeros_like(stacks[0]), jnp.zeros_like(jump)))
    return by_stack, by_jump, None


@jax.custom_vjp
def _products(stack: jax.Array, jump: jax.Array, edges: Edges) -> jax.Array:
    """The loops' lengths are found at run time, which reverse-mode differentiation cannot follow by itself."""
    return _forward(stack, jump, edges)[0]


_products.defvjp(_forward, _backward)
