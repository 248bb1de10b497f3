"""Constants of the error system: the generator and the predictor in series.

Every value is an upper bound. `xp` is NumPy, or jax.numpy where a gradient is wanted; the arrays are then JAX's.
"""

from functools import reduce
from itertools import combinations_with_replacement
from operator import add
from types import ModuleType

import numpy as np
from scipy.fft import next_fast_len

from paclti.core.evidence import Constants
from paclti.linear.lti import Response
from paclti.linear.predictor import complement, weighted
from paclti.linear.process import Limits, Process

_TINY = 1e-300  # keeps the gradient of a square root finite


def _gram_norms(matrices: np.ndarray, xp: ModuleType) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For G = M M* with M as (..., row, column, index): tr G, ‖G‖_F², and at least ‖G‖.

    The last is the Wolkowicz–Styan bound, which is exact for one or two rows.
    """
    rows = matrices.shape[-3]
    gram = {
        (a, b): xp.sum(matrices[..., a, :, :] * matrices[..., b, :, :].conj(), axis=-2)
        for a, b in combinations_with_replacement(range(rows), 2)
    }
    trace = reduce(add, (gram[a, a].real for a in range(rows)))
    if rows == 1:
        return trace, trace**2, trace
    squared = reduce(add, ((1 if a == b else 2) * (entry * entry.conj()).real for (a, b), entry in gram.items()))
    spread = xp.sqrt(xp.maximum(squared / rows - (trace / rows) ** 2, 0) + _TINY)
    return trace, squared, trace / rows + spread * (rows - 1) ** 0.5


def _spectrum(head: np.ndarray, points: int, xp: ModuleType) -> np.ndarray:
    """With frequency last, in memory too: the other axes are too short to loop over."""
    return xp.fft.rfft(xp.moveaxis(head, -3, -1).copy(), points)


def in_series(
    head: np.ndarray,
    process: Process,
    cut: np.ndarray | float = 0.0,
    cut_moment: np.ndarray | float = 0.0,
    xp: ModuleType = np,
) -> Constants:
    """The constants for an error filter `head` (..., lag, error, channel) fed by `process`.

    `cut` and `cut_moment` bound Σ‖·‖_F and Σ k‖·‖_F of all that the truncated responses leave out.
    """
    source = process.response.head
    points = 2 * next_fast_len((head.shape[-3] + len(source)) // 2 + 1, real=True)
    filtered = _spectrum(head, points, xp)
    coloured = _spectrum(source, points, np)
    spectrum = reduce(add, (filtered[..., channel, None, :] * coloured[channel] for channel in range(len(coloured))))
    H = xp.fft.irfft(spectrum, points)
    lags = np.arange(points, dtype=float)
    energy, _, largest = _gram_norms(H, xp)
    frobenius = xp.sqrt(energy + _TINY)
    spectral = xp.sqrt(largest + _TINY)
    g = spectral.sum(axis=-1)
    g1 = spectral @ lags

    _, fourth_power, peak = _gram_norms(spectrum, xp)
    both_halves = np.r_[1, np.full(points // 2 - 1, 2), 1] / points
    # On this grid, autocovariances beyond half its length fold back onto the others.
    folded = 4 * g * frobenius[..., points // 2 :].sum(axis=-1)
    spill = cut * (2 * g + cut)
    s2 = (xp.sqrt(fourth_power @ both_halves + _TINY) + folded + spill) ** 2
    # From its peak to the nearest grid point, ‖T‖ falls no faster than g1, and bends no more than Σ k²‖H_k‖.
    gap = np.pi / points
    fall = xp.minimum(g1 * gap, spectral @ lags**2 * gap**2 / 2)
    supremum = xp.minimum(g, xp.sqrt(peak.max(axis=-1)) + fall) + cut

    gamma = process.gamma
    Gamma = (H @ H.mT).sum(axis=-3).reshape(*H.shape[:-3], -1)
    by_gamma = (gamma - 2) * (xp.sqrt(xp.sum(Gamma**2, axis=-1) + _TINY) + spill) ** 2
    direct = xp.sqrt(xp.sum(Gamma @ process.fourth * Gamma, axis=-1) + _TINY)
    by_moments = (direct + process.fourth_moment**0.5 * spill) ** 2
    b = (xp.sqrt(energy @ lags + _TINY) + (cut * cut_moment) ** 0.5) ** 2
    return Constants(
        true_loss=(xp.sqrt(energy.sum(axis=-1)) + cut) ** 2,
        s2=s2,
        v=xp.minimum(2 * s2 + xp.minimum(by_gamma, by_moments), gamma * s2),
        b=b,
        beta=b + supremum**2,
        g=g + cut,
        g1=g1 + cut_moment,
    )


def process_constants(unweighted: Response, weights: np.ndarray, process: Process) -> Constants:
    """`unweighted` is the response from z to the error y − ŷ."""
    errors = weighted(unweighted, weights)
    source = process.response
    mass, moment = errors.mass()
    source_mass, source_moment = source.mass()
    cut = mass @ source.tail + errors.tail @ source_mass
    cut_moment = (
        moment @ source.tail
        + mass @ source.tail_moment
        + errors.tail_moment @ source_mass
        + errors.tail @ source_moment
    )
    return in_series(errors.head, process, cut.sum(axis=(-2, -1)), cut_moment.sum(axis=(-2, -1)))


def within_limits(
    unweighted: np.ndarray,
    weights: np.ndarray,
    limits: Limits,
    cut: np.ndarray | float = 0.0,
    cut_moment: np.ndarray | float = 0.0,
    xp: ModuleType = np,
) -> Constants:
    """The constants for every process within `limits`, from the response of the error y − ŷ to z."""
    head = complement(unweighted)
    errors = weights @ unweighted
    outputs, channels = head.shape[-2:]
    norms = xp.sqrt(_gram_norms(xp.moveaxis(head, -3, -1), xp)[2] + _TINY)
    mass = norms.sum(axis=-1) + cut
    moment = norms @ np.arange(norms.shape[-1], dtype=float) + cut_moment
    size = np.linalg.norm(weights, 2)
    g = size * (1 + mass) * limits.l1
    g1 = size * ((1 + mass) * limits.l1_moment + moment * limits.l1)
    white = Process(Response.exact(np.eye(channels)[None]), np.zeros((channels**2,) * 2))
    unit = in_series(errors, white, size * cut, size * cut_moment, xp)
    s2 = limits.l1**4 * unit.s2
    b = outputs * g * g1
    return Constants(
        true_loss=limits.l1**2 * unit.true_loss, s2=s2, v=limits.gamma * s2, b=b, beta=b + g**2, g=g, g1=g1
    )


def limit_constants(unweighted: Response, weights: np.ndarray, limits: Limits) -> Constants:
    cut = unweighted.tail.sum(axis=(-2, -1))
    cut_moment = unweighted.tail_moment.sum(axis=(-2, -1))
    return within_limits(unweighted.head, weights, limits, cut, cut_moment)
