"""Diagnostics of correlated draws, after Vehtari et al. (2021, 2024).

They equal ArviZ's, and tests hold them to that. Importing ArviZ takes about as long as a small fit.
"""

import math

import numpy as np
from scipy.special import ndtri, softmax


def ranks(values: np.ndarray) -> np.ndarray:
    """From 1 upward. Equal values share their mean rank."""
    _, place, ties = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(ties) - (ties - 1) / 2)[place].reshape(values.shape)


def _normal_scores(values: np.ndarray) -> np.ndarray:
    return ndtri((ranks(values) - 3 / 8) / (values.size + 1 / 4))


def _halves(series: np.ndarray) -> np.ndarray:
    half = series.shape[1] // 2
    return np.concatenate([series[:, :half], series[:, -half:]])


def _varies(series: np.ndarray) -> bool:
    return series.shape[1] >= 8 and bool(np.isfinite(series).all() and np.ptp(_halves(series)) > 0)


def _variances(chains: np.ndarray) -> tuple[float, float]:
    """Within the chains, and of them all together."""
    return chains.var(axis=1, ddof=1).mean(), chains.var(axis=1).mean() + chains.mean(axis=1).var(ddof=1)


def _geyer_size(chains: np.ndarray) -> float:
    """Autocorrelations are summed in pairs, for as long as those stay positive, and made to decline."""
    if not np.ptp(chains):
        return float(chains.size)
    length, (within, overall) = chains.shape[1], _variances(chains)
    size = 1 << (2 * length - 1).bit_length()
    power = np.abs(np.fft.rfft(chains - chains.mean(axis=1, keepdims=True), size)) ** 2
    correlation = 1 - (within - np.fft.irfft(power.mean(axis=0), size)[:length] / length) / overall
    correlation[0] = 1
    pairs = correlation[: (length - 1) // 2 * 2].reshape(-1, 2).sum(axis=1)
    stop = int(np.argmax(np.append(pairs[:-1] <= 0, True)))
    last = correlation[2 * stop] if pairs[stop] >= 0 else max(correlation[2 * stop], 0)
    time = 2 * np.minimum.accumulate(pairs[:stop]).sum() - 1 + last
    return float(chains.size / max(time, 1 / math.log10(chains.size)))


def effective_size(series: np.ndarray, method: str = "bulk") -> float:
    """Of draws shaped (chain, draw), for their "bulk", "tail" or "mean". A constant counts in full."""
    if not _varies(series):
        return float(series.size)
    if method == "tail":
        return min(_geyer_size(_halves(series <= edge) * 1.0) for edge in np.quantile(series, (0.05, 0.95)))
    chains = _halves(series)
    return _geyer_size(_normal_scores(chains) if method == "bulk" else chains / np.ptp(chains))


def r_hat(series: np.ndarray) -> float:
    """The rank-normalised split R-hat. A single chain is compared with itself, in quarters."""
    if len(series) == 1:
        series = series[:, : series.size // 2 * 2].reshape(2, -1)
    if not _varies(series):
        return 1.0
    chains, worst = _halves(series), 0.0
    for values in (chains, np.abs(chains - np.median(chains))):
        if np.ptp(values):
            within, overall = _variances(_normal_scores(values))
            worst = max(worst, math.sqrt(overall / max(within, 1e-30)))
    return worst


def error_of_mean(series: np.ndarray) -> float:
    if not np.isfinite(series).all():
        return math.inf
    return float(series.std() / math.sqrt(min(effective_size(series, "mean"), series.size)))


def pareto_k(log_terms: np.ndarray) -> float:
    """The tail index of positive terms. Above 0.7 their mean is not to be trusted, and errs low."""
    if not np.isfinite(np.max(log_terms)):
        return math.inf
    ordered = np.sort(log_terms, axis=None) - np.max(log_terms)
    if np.quantile(ordered, 0.8) > -1e-6:  # no tail at all
        return 0.0
    largest = np.exp(ordered[-1 - math.ceil(min(len(ordered) / 5, 3 * math.sqrt(len(ordered)))) :])
    excess = largest[largest > largest[0]] - largest[0]
    count = len(excess)
    if count < 5 or (quartile := excess[int(count / 4 + 0.5) - 1]) < 1e-300:
        return math.inf
    # Zhang and Stephens (2009): the generalised Pareto's profile likelihood, averaged over a grid.
    points = 30 + math.isqrt(count)
    grid = 1 / excess[-1] + (1 - np.sqrt(points / np.arange(0.5, points))) / (3 * quartile)
    shapes = np.log1p(-np.outer(grid, excess)).mean(axis=1)
    best = softmax(count * (np.log(-grid / shapes) - shapes)) @ grid
    return float((np.log1p(-best * excess).sum() + 10 * 0.5) / (count + 10))  # ten points' worth of prior at 0.5
