"""How often the model-free bound fails on processes outside the theory of the other bounds.

python benchmarks/model_free_coverage.py [PROCESS ...]
"""

import sys

import numpy as np
from common import header, machine, row
from processes import garch, gaussian, second_order, spikes
from scipy.signal import lfilter

import paclti

REPEATS = 100
FRESH_ROWS = 10**5
START_UP = 200


def daily(rng, rows):
    return gaussian(rng, rows) * (1 + 0.7 * np.sin(2 * np.pi * (np.arange(rows) / 48 + rng.random())))


def as_it_is(x):
    return x


PROCESSES = {  # the noise, and what the plant does to its input first
    "GARCH": (garch, as_it_is),
    "Student": (lambda rng, rows: rng.standard_t(3, rows) / 3**0.5, as_it_is),
    "saturating": (gaussian, lambda x: 2 * np.clip(x, -0.7, 0.7)),
    "daily": (daily, as_it_is),
    "spikes": (spikes, as_it_is),
    "drift": (gaussian, lambda x: x * np.linspace(1, 2, len(x))),
}


def simulate(name, rows, rng):
    noise, entry = PROCESSES[name]
    x = rng.standard_normal(rows + START_UP)
    y = second_order(entry(x), noise(rng, len(x)))
    return y[START_UP:], x[START_UP:]


def true_errors(cert, y, x):
    """The draws' capped and plain error on the scored rows of fresh records (record, row)."""
    summary = cert.to_dict()
    width, scored = summary["model_free"]["stretch_rows"], summary["rows_scored"]
    y, x = y - summary["offsets"]["outputs"], x - summary["offsets"]["inputs"]
    capped, plain = [], []
    for response in cert.trace["posterior"]["impulse_response"].values[:, ::5, :, 0].reshape(-1, summary["order"], 2):
        errors = lfilter([1, *-response[:, 1]], [1], y) - lfilter([0, *response[:, 0]], [1], x)
        means = (errors[:, -(scored // width) * width :] ** 2).reshape(-1, width).mean(axis=1)
        capped.append(np.minimum(means, summary["model_free"]["cap"]).mean())
        plain.append(means.mean())
    return np.mean(capped), np.mean(plain)


def cell(name, rows):
    rng = np.random.default_rng([rows, REPEATS])
    fresh = np.stack([simulate(name, rows, rng) for _ in range(FRESH_ROWS // rows)], axis=1)
    found = []
    for repeat in range(REPEATS):
        y, x = simulate(name, rows, np.random.default_rng([rows, repeat]))
        cert = paclti.certify(y, x, order=2, family="arx", bound="model-free", chains=2, draws=100, seed=repeat)
        (capped, plain), value = true_errors(cert, *fresh), cert.bounds["model-free"].value
        found.append((capped > value, plain > value, cert.reliable, capped > value and cert.reliable, value / plain))
    *counts, ratios = np.transpose(found)
    row(name, f"{rows:,}", *(int(each.sum()) for each in counts), f"{np.median(ratios):.2f}")


if __name__ == "__main__":
    machine()
    header(
        "process", "rows", "fails, capped", "fails, uncapped", "steady", "steady and fails", "bound ÷ uncapped error"
    )
    for process in sys.argv[1:] or PROCESSES:
        for length in (400, 2000):
            cell(process, length)
