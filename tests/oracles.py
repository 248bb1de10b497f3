"""Independent routes to the numbers under test: plain loops, dense algebra and quadrature."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.special import logsumexp

import paclti

ROOT = Path(__file__).resolve().parent.parent
MODELS = ROOT / "models"
RECORDS = Path(os.environ.get("PACLTI_DATA", ROOT.parent / "shared" / "data"))
QUICK = {"chains": 2, "draws": 200, "warmup": 100}
TINY = {"family": "arx", "chains": 2, "draws": 50}


def real_file(name):
    if not (RECORDS / name).exists():
        pytest.skip(f"the real records are not in {RECORDS}")
    return RECORDS / name


def real_record(name):
    frame = pd.read_csv(real_file(f"{name}.csv"))
    return frame.filter(regex="^y").to_numpy(), frame.filter(regex="^u").to_numpy()


def codes(cert):
    return {notice.code for notice in cert.warnings}


def says(cert, *words):
    return any(word in notice.message for notice in cert.warnings for word in words)


def fit(y, x=None, **settings):
    return paclti.certify(y, x, **{"order": 2, **TINY, **settings})


def two_resonances():
    """Both in one input's path. Order 2 has room for one, so the weaker is a local optimum."""
    rng = np.random.default_rng(0)
    x, lags = rng.normal(size=1200), np.arange(60)
    response = 0.9**lags * (np.sin(0.5 * lags) + 0.8 * np.sin(2.6 * lags))
    return np.convolve(x, response)[:1200] + 0.3 * rng.normal(size=1200), x


def two_inputs(rows=1200, seed=0, index=None):
    """Gains of 2 and −0.5, and a noise variance of 0.01."""
    u, w, e = np.random.default_rng(seed).normal(size=(3, rows))
    y = lfilter([0, 1], [1, -0.8], 0.4 * u - 0.1 * w) + lfilter([0.1], [1, -0.8], e)
    return pd.DataFrame({"u": u, "w": w, "y": y}, index)


def first_order_response(x, gain, time_constant, dead_time):
    pole = np.exp(-1 / time_constant)
    return lfilter(np.r_[np.zeros(dead_time + 1), gain * (1 - pole)], [1, -pole], x)


def closed_loop(dither):
    """A plant of gain 2 under a proportional controller, with a test signal of this relative size."""
    noise, test_signal = 0.1 * np.random.default_rng(3).normal(size=(2, 2000))
    y = lfilter([1], [1, -0.6], noise + 0.2 * dither * np.roll(test_signal, 1))
    return y, np.round(-1.5 * y + dither * test_signal, 3)


def loop_predictions(A, B, K, C, D, y, x):
    state, rows = np.zeros(len(A)), []
    for y_now, x_now in zip(y, x, strict=True):
        rows.append(C @ state + D @ x_now)
        state = A @ state + B @ x_now + K @ y_now
    return np.array(rows)


def draw_predictions(cert, y, x, chain, draw, group="posterior"):
    """One draw of the trace run by a plain loop, as the documentation says it acts."""
    summary, posterior = cert.to_dict(), cert.trace[group]
    states, offsets = posterior["A"].shape[-1], summary["offsets"]
    shapes = {"B": (states, x.shape[1]), "K": (states, y.shape[1]), "D": (y.shape[1], x.shape[1])}
    m = {n: posterior[n].values[chain, draw] if n in posterior else np.zeros(shapes[n]) for n in "ABKCD"}
    late = np.zeros(x.shape)
    for column, delay in enumerate(np.broadcast_to(summary["settings"]["delay"], x.shape[1])):
        late[delay:, column] = (x - offsets["inputs"])[: len(x) - delay, column]
    return loop_predictions(**m, y=y - offsets["outputs"], x=late) + offsets["outputs"]


def dense_lattice(u, max_pole):
    states, outputs = u.shape
    stacked = np.vstack([np.zeros((outputs, states)), np.eye(states)])
    for j, row in enumerate(u):
        size = np.linalg.norm(row)
        v, c = (np.tanh(size) * row / size if size else row), 1 / np.cosh(size)
        section = np.block([[-v, c], [np.eye(outputs) - np.outer(v, v) / (1 + c), v[:, None]]])
        stacked[j : j + outputs + 1] = section @ stacked[j : j + outputs + 1]
    return max_pole * stacked[outputs:], stacked[:outputs]


def lattice_design(u, z):
    """The regressors of the gains, for one output and one or two states, by transfer functions."""
    A, C = dense_lattice(np.reshape(u, (-1, 1)), 0.99)
    if len(A) == 1:
        return lfilter([0, C[0, 0]], [1, -A[0, 0]], z, axis=0)
    denominator, second = [1, -np.trace(A), np.linalg.det(A)], C @ (A - np.trace(A) * np.eye(2))
    return np.hstack([lfilter([0, C[0, i], second[0, i]], denominator, z, axis=0) for i in range(2)])


def gaussian_log_z(design, y, first_scored, prior_temperature, temperature, scale):
    """ln E exp(−λ₀ L̂₀ − λ L̂) over N(0, scale²) gains, and the mean of L̂ under that tilt."""
    weights = np.full(len(y), temperature / (len(y) - first_scored))
    weights[:first_scored] = prior_temperature / max(first_scored, 1)
    precision = np.eye(design.shape[1]) / scale**2 + 2 * design.T @ (weights[:, None] * design)
    mean = np.linalg.solve(precision, 2 * design.T @ (weights * y))
    errors, late = y - design @ mean, design[first_scored:]
    log_z = -weights @ errors**2 - mean @ mean / (2 * scale**2) - np.linalg.slogdet(scale**2 * precision)[1] / 2
    return log_z, np.mean(errors[first_scored:] ** 2) + np.trace(np.linalg.solve(precision, late.T @ late)) / len(late)


def exact_divergences(designs, log_weights, y, first_scored, prior_temperature, temperature, scale):
    """ln D̄₂, KL and E L̂, summed over a quadrature grid of designs."""
    found = np.array(
        [
            [gaussian_log_z(each, y, first_scored, prior_temperature, k * temperature, scale) for each in designs]
            for k in range(3)
        ]
    )
    joint = found[..., 0] + log_weights
    at_zero, once, twice = logsumexp(joint, axis=1)
    loss = np.exp(joint[1] - once) @ found[1, :, 1]
    return (twice + at_zero) / 2 - once, -temperature * loss - once + at_zero, loss


def arx_design(z, order):
    return np.hstack([np.vstack([np.zeros((lag, z.shape[1])), z[:-lag]]) for lag in range(1, order + 1)])
