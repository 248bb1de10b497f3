"""The empirical loss as a quadratic in the gains, from lag sums, which are all that it needs to know of the data."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from paclti.common.kinds import PyTree
from paclti.data.record import Span, Window, chunks_of, count_rows
from paclti.data.regression import triangle
from paclti.linear.families.family import Family
from paclti.linear.state_space.edges import Edges, ringing, tiled
from paclti.linear.state_space.series import block_length, blocks_needed, gramians, observed_powers, power_series

NEGLIGIBLE = 1e-14  # a power of a pole that is lost in rounding
_FEW_EDGES = 16  # up to which they cost least beside the lag sums


class LagSums(NamedTuple):
    """Sums over some spans, divided by their number of rows."""

    sums: np.ndarray  # (lag, channel, lagged channel): Σ z(t) z(t − lag)ᵀ over the spans' rows t
    edges: np.ndarray  # (lag, edge, lagged channel): the rows before each span's start and end, newest first
    signs: np.ndarray  # (edge,): +1 for a start and −1 for an end


def forgetting_rows(max_pole: float) -> int:
    """The number of rows after which a predictor within the cap has forgotten its input."""
    return math.ceil(math.log(NEGLIGIBLE) / math.log(max_pole))


def lag_sums(window: Window, spans: Sequence[Span], lags: int, lagged: int) -> LagSums:
    """Sums for lags 0 … `lags` of the first `lagged` channels. They read no row beyond the spans' ends."""
    channels = window(0, 0, 1).shape[1]
    rows = max(count_rows(spans), 1)
    sums = np.zeros((lags + 1, channels, lagged))
    for span in spans:
        reach = min(lags, span.stop - 1)
        for chunk in chunks_of(window, [span], reach):
            sums[: reach + 1] += _correlate(chunk, reach, lagged)
    past = min(lags, max((span.stop for span in spans), default=1))
    edges = np.zeros((past, 0, lagged))
    signs = np.zeros(0)
    if spans:
        starts = _edge_rows(window, [(span.segment, span.start) for span in spans], past, lagged)
        ends = _edge_rows(window, [(span.segment, span.stop) for span in spans], past, lagged)
        edges = np.concatenate([starts, ends], axis=1)
        signs = np.repeat([1.0, -1.0], [starts.shape[1], ends.shape[1]])
    return LagSums(sums / rows, edges / math.sqrt(rows), signs)


def _correlate(chunk: np.ndarray, history: int, lagged: int) -> np.ndarray:
    size = 1 << (len(chunk) - 1).bit_length()
    present = chunk.copy()
    present[:history] = 0
    now = np.fft.rfft(present, size, axis=0)
    past = np.fft.rfft(chunk[:, :lagged], size, axis=0)
    return np.stack([np.fft.irfft(now * each[:, None], size, axis=0)[: history + 1] for each in past.conj().T], axis=-1)


def _edge_rows(window: Window, places: list[tuple[int, int]], lags: int, lagged: int) -> np.ndarray:
    """Most spans start as early in their segments as they may, and so have a short past, which compresses well."""
    early = min(row for _, row in places)
    groups = [[place for place in places if (place[1] == early) == is_early] for is_early in (True, False)]
    return np.concatenate([_alike_edge_rows(window, each, lags, lagged) for each in groups if each], axis=1)


def _alike_edge_rows(window: Window, places: list[tuple[int, int]], lags: int, lagged: int) -> np.ndarray:
    reach = max(1, min(lags, max(row for _, row in places)))
    flat = np.stack([window(segment, row - reach, row)[::-1, :lagged].ravel() for segment, row in places])
    if len(flat) > flat.shape[1]:
        # The loss depends on the edges only through flatᵀ flat, so very many of them compress.
        flat = triangle(flat)
    edges = np.zeros((lags, len(flat), lagged))
    edges[:reach] = flat.reshape(len(flat), reach, -1).transpose(1, 0, 2)
    return edges


class LagTable(NamedTuple):
    """A weighted sum of the prior rows' and the scored rows' lag sums, laid out for `quadratic`."""

    series: np.ndarray  # (block, lag in it, ·): S_{k+1}, then row k of a few edges; driving channels only
    blocks: np.ndarray  # how many blocks are not padding
    lag_zero: np.ndarray
    edge_weights: np.ndarray  # of those few
    many_edges: Edges | None  # in their place


class Quadratic(NamedTuple):
    """loss(g) = constant − 2 linear·g + gᵀ hessian g."""

    constant: jax.Array
    linear: jax.Array
    hessian: jax.Array


def lag_table(family: Family, parts: Sequence[LagSums], weights: Sequence[float]) -> LagTable:
    """The table of Σ weight · loss. Its shape does not depend on the record's length, unless it has many gaps."""
    driving = family.n_driving
    has_many_edges = sum(len(part.signs) for part in parts) > _FEW_EDGES
    lags = max(len(part.edges) for part in parts) if has_many_edges else len(parts[0].sums) - 1
    sums = np.sum([weight * part.sums[: lags + 1] for part, weight in zip(parts, weights, strict=True)], axis=0)
    edges = np.hstack(
        [np.pad(part.edges[..., :driving], ((0, lags - len(part.edges)), (0, 0), (0, 0))) for part in parts]
    )
    signs = np.concatenate([part.signs for part in parts])
    edge_weights = np.repeat(weights, [len(part.signs) for part in parts])
    if has_many_edges:
        many_edges = tiled(edges, signs, edge_weights)
        few_edges, few_weights = edges[:, :0], np.zeros(0)
    else:  # padded, so that records share compiled code
        many_edges = None
        spare = max(4, 1 << (len(signs) - 1).bit_length()) - len(signs)
        few_edges, few_weights = np.pad(edges, ((0, 0), (0, spare), (0, 0))), np.pad(signs * edge_weights, (0, spare))
    series = np.concatenate([sums[1:, :, :driving], few_edges], axis=1).reshape(lags, -1)
    block = block_length(family.n_states)
    used = np.flatnonzero(series.any(axis=1)).max(initial=0) // block + 1
    blocks = np.pad(series, ((0, -lags % block), (0, 0))).reshape(-1, block, series.shape[1])
    return LagTable(blocks, np.array(used, np.int32), sums[0], few_weights, many_edges)


def quadratic(family: Family, A: jax.Array, C: jax.Array, weights: jax.Array, table: LagTable) -> Quadratic:
    """The loss of the predictor (A, C) as a function of its gains."""
    metric = weights.T @ weights
    outputs = slice(family.n_inputs, family.n_channels)
    weighted, hessian = filtered_moments(family, A, C, weights, table)
    linear = jnp.einsum("pbpj->jb", weighted[outputs]).ravel()
    if family.n_static:

        def static(by_channel: PyTree) -> jax.Array:
            """The constant follows the outputs."""
            return jnp.concatenate([by_channel[: family.n_direct], by_channel[family.n_channels :]])

        mixed = static(weighted).transpose(2, 0, 3, 1).reshape(-1, len(hessian))
        own = jnp.kron(metric, static(static(table.lag_zero).T))
        hessian = jnp.block([[hessian, mixed.T], [mixed, own]])
        linear = jnp.concatenate([linear, (metric @ static(table.lag_zero).T[outputs]).ravel()])
    return Quadratic(jnp.sum(metric * table.lag_zero[outputs, outputs]), linear, hessian)


def filtered_moments(
    family: Family, A: jax.Array, C: jax.Array, weights: jax.Array, table: LagTable
) -> tuple[jax.Array, jax.Array]:
    """Σ_k S_{k+1} ⊗ WᵀW C A^k as (channel, driving channel, output, state), and the Hessian in the state's gains.

    With O the observability Gramian, the Hessian is O ⊗ S_0 + X + Xᵀ with X = Σ_d (O A^d) ⊗ S_d.
    That counts the predictor's free response beyond each span's end, and misses what rings on
    from before its start: both are Eᵀ O E, where E g is the state at that edge. Every one of these
    terms is Σ_k (A^k)ᵀ Q A^k for a Q that needs only series in C A^k, which are far cheaper than those in A^k.
    """
    metric = weights.T @ weights
    channels = len(table.lag_zero)
    driving = family.n_driving
    stack, jump = observed_powers(A, C, table.series.shape[1])
    blocks = jnp.minimum(blocks_needed(jump), table.blocks)
    series = power_series(stack, jump, table.series, blocks).reshape(-1, driving, *C.shape)
    weighted = jnp.einsum("pq,rbqj->rbpj", metric, series)
    ahead = weighted[:driving] @ A + table.lag_zero[:driving, :driving, None, None] / 2 * (metric @ C)
    cross = jnp.einsum("pi,abpj->aibj", C, ahead)
    if table.many_edges:
        at_edges = ringing(A, weights @ C, table.many_edges)
    else:
        signed = series[channels:] * table.edge_weights[:, None, None, None]
        at_edges = jnp.einsum("eapi,ebpj->aibj", signed, weighted[channels:])
    return weighted[:channels], _summed_over_lags(A, cross + cross.transpose(2, 3, 0, 1) + at_edges)


def _summed_over_lags(A: jax.Array, Q: jax.Array) -> jax.Array:
    """From a symmetric Q (channel, state, channel, state) to the Hessian, for gains in the order (state, channel)."""
    channels, states = Q.shape[:2]
    # Only pairs of channels a ≤ b are summed. They are cut out and not indexed, whose gradient is XLA's slow scatter.
    cuts = [a * channels + b for a in range(1, channels) for b in (0, a)]
    pieces = jnp.split(Q.swapaxes(0, 1).reshape(states, -1, states), cuts, axis=1)
    is_diagonal = np.equal(*np.triu_indices(channels))
    summed = gramians(A, jnp.concatenate(pieces[::2], axis=1)) / (1 + is_diagonal)[:, None]  # the transpose is added
    pieces[::2] = jnp.split(summed, np.flatnonzero(is_diagonal)[1:], axis=1)
    pieces[1::2] = map(jnp.zeros_like, pieces[1::2])
    half = jnp.concatenate(pieces, axis=1).reshape(-1, channels, states).mT.reshape(channels * states, -1)
    return half + half.T


def _solve(precision: jax.Array, linear: jax.Array, volume: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    root = jax.lax.linalg.cholesky(precision, symmetrize_input=False)
    whitened = jax.scipy.linalg.solve_triangular(root, linear, lower=True)
    return 0.5 * jnp.sum(whitened**2) - volume * jnp.sum(jnp.log(jnp.diag(root))), (root, whitened, volume)


@jax.custom_vjp
def log_gaussian_integral(precision: jax.Array, linear: jax.Array, volume: jax.Array) -> jax.Array:
    """ln ∫ exp(linear·g − ½ gᵀ precision g) dg, less the constant (dim / 2) ln 2π. With `volume` 0, ln of its peak."""
    return _solve(precision, linear, volume)[0]


def _moments(saved: tuple[jax.Array, ...], cotangent: jax.Array) -> tuple[jax.Array | None, ...]:
    # The derivatives are the Gaussian's moments, which is cheaper than differentiating Cholesky.
    root, whitened, volume = saved
    inverse_root = jax.lax.linalg.triangular_solve(root, jnp.eye(len(root)), left_side=False, lower=True)
    mean = whitened @ inverse_root
    covariance = jax.lax.linalg.triangular_solve(root, inverse_root, left_side=True, lower=True, transpose_a=True)
    return -0.5 * cotangent * (volume * covariance + jnp.outer(mean, mean)), cotangent * mean, None


log_gaussian_integral.defvjp(_solve, _moments)
