"""Simulated plants and noises that the benchmarks share."""

import numpy as np
from scipy.signal import lfilter

POLES = [1, -1.4, 0.65]
LIGHT = {"family": "arx", "chains": 2, "draws": 50, "progress": False}


def gaussian(rng, rows):
    return rng.standard_normal(rows)


def garch(rng, rows):
    """GARCH(1,1) with 0.12 and 0.85, of unit variance."""
    noise, variance = np.empty(rows), 1.0
    for time, shock in enumerate(rng.standard_normal(rows).tolist()):
        noise[time] = value = variance**0.5 * shock
        variance = 0.03 + 0.12 * value**2 + 0.85 * variance
    return noise


def spikes(rng, rows):
    return gaussian(rng, rows) * np.where(rng.random(rows) < 0.002, 15, 1)


def slow(rng, rows, pole):
    """A stationary first-order process of unit variance."""
    return lfilter([(1 - pole**2) ** 0.5], [1, -pole], gaussian(rng, rows), zi=[pole * rng.normal()])[0]


def second_order(x, noise):
    return lfilter([0, 1, -0.5], POLES, x) + lfilter([0.5], POLES, noise)


def first_order(x, gain, time_constant, dead_time=0):
    pole = np.exp(-1 / time_constant)
    return lfilter(np.r_[np.zeros(dead_time + 1), gain * (1 - pole)], [1, -pole], x)


def draws_errors(cert, y, x, count=20, steps=1):
    """(draw, row): the squared errors of some of a one-output ARX certificate's draws, by plain filters."""
    responses, intercepts = _draws(cert, "posterior")
    some = slice(None, None, len(responses) // count)
    return _errors(cert, responses[some], intercepts[some], y, x, steps)


def anchor_errors(cert, y, x):
    """Likewise, of the prior's averaged predictor."""
    return _errors(cert, *(each.mean(axis=0, keepdims=True) for each in _draws(cert, "prior")), y, x, 1)


def _draws(cert, group):
    held = cert.trace[group]
    responses = np.concatenate(held["impulse_response"].values[..., 0, :])
    return responses, held["intercept"].values.ravel() if "intercept" in held else np.zeros(len(responses))


def _errors(cert, responses, intercepts, y, x, steps):
    summary, found = cert.to_dict(), []
    y, x = y - summary["offsets"]["outputs"], x - summary["offsets"]["inputs"]
    late = np.zeros(1 + summary["settings"]["delay"])
    for response, intercept in zip(responses, intercepts, strict=True):
        own = np.r_[1, -response[:, 1:].ravel()]
        errors = lfilter(own, [1], y) - lfilter(np.r_[late, response[:, 0]], [1], x) - intercept
        found.append(lfilter(lfilter([1], own, np.eye(steps)[0]), [1], errors) ** 2)
    return np.array(found)
