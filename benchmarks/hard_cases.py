"""Records that are meant to break the bounds and skill; and the coverage of soft sensors, outputs and ordinary models.

python benchmarks/hard_cases.py [bounds] [skill] [sensors] [ordinary]
"""

import numpy as np
from common import MODELS, header, row, run
from processes import LIGHT, draws_errors, first_order, garch, gaussian, second_order, slow, spikes
from scipy.signal import lfilter

import paclti
from paclti.api.studies.coverage import posterior_true_loss

REPEATS = 100
FRESH = 100_000
START_UP = 300


def plain(noise):
    def make(rng, rows, is_fresh):
        x = gaussian(rng, rows)
        return second_order(x, noise(rng, rows)), x

    return make


def still_then_lively(rng, rows, is_fresh):
    """The truth is the error under the lively input."""
    x = gaussian(rng, rows) * (1 if is_fresh else np.where(np.arange(rows) < (rows + START_UP + 50) / 2, 0.01, 1))
    return second_order(x, gaussian(rng, rows)), x


def switching(rng, rows):
    """The level switches between 1 and 2 every 500 rows on average."""
    return gaussian(rng, rows) * (1 + (rng.integers(2) + np.cumsum(rng.random(rows) < 1 / 500)) % 2)


def slow_disturbance(rng, rows, is_fresh):
    x = gaussian(rng, rows)
    return first_order(x, 1, 3) + slow(rng, rows, 0.99), x


def slow_bias(rng, rows, is_fresh):
    """A sensor's bias whose time constant is 50 times the record's length."""
    x = gaussian(rng, rows)
    bias = np.repeat(gaussian(rng, rows // 2000 + 1), 2000)[:rows] if is_fresh else slow(rng, rows, 1 - 1 / 50_000)
    return first_order(x, 1, 3) + 0.3 * gaussian(rng, rows) + bias, x


CASES = {  # the process, its rows, and the settings
    "input still on the prior rows": (still_then_lively, 600, {"order": 20}),
    "200 gains, 315 scored rows": (plain(gaussian), 680, {"order": 100, "lag_prior": "flat", "washout": 50}),
    "100 learned lags": (plain(gaussian), 1000, {"order": 100, "lag_prior": "learned"}),
    "rare spikes": (plain(spikes), 2000, {"order": 4}),
    "GARCH noise": (plain(garch), 2000, {"order": 4}),
    "noise level that switches rarely": (plain(switching), 2000, {"order": 4}),
    "slow disturbance, 50 steps ahead": (slow_disturbance, 1000, {"order": 4, "horizons": [50]}),
    "slow sensor bias": (slow_bias, 1000, {"order": 4}),
}


def bounds():
    header(
        "case",
        "temperature",
        *(f"{name} {what}" for name in ("kl", "model-free") for what in ("stands", "stands and fails")),
    )
    for name, (make, rows, settings) in CASES.items():
        fresh, steps = make(np.random.default_rng(REPEATS), FRESH, True), settings.get("horizons", [1])[0]
        for temperature in ("auto", "bayes"):
            found = []
            for seed in range(REPEATS):
                y, x = (each[START_UP:] for each in make(np.random.default_rng(seed), rows + START_UP, False))
                cert = paclti.certify(y, x, inverse_temperature=temperature, seed=seed, **settings | LIGHT)
                truth = draws_errors(cert, *fresh, count=10, steps=steps)[:, START_UP:].mean()
                claims = [cert.horizons[steps]] if steps > 1 else [cert.bounds["kl"], cert.bounds["model-free"]]
                found.append([[each.reliable, each.reliable and each.value < truth] for each in claims])
            row(name, temperature, *[*np.sum(found, axis=0).ravel(), "-", "-"][:4])


def skill():
    def random_walk(rng):
        return paclti.certify(gaussian(rng, 2000).cumsum(), order=4, **LIGHT).skill["last"]

    def equal_models(rng, glitches):
        """Each reads its own sensor of one input. The sensors err equally, but ours may do so in rare glitches."""
        x = gaussian(rng, 2000)
        sensors = x[:, None] + 0.5 * rng.normal(size=(2000, 2))
        y = np.r_[0, x[:-1]] + 0.5 * gaussian(rng, 2000)
        if rate := glitches / 2000:
            noise = 0.3 * gaussian(rng, 2000)
            sensors[:, 0] = x + noise + 0.4 * gaussian(rng, 2000) * (rng.random(2000) < rate) / rate**0.5
        ours, theirs = ({"A": [[0]], "B": [gains], "C": [[1]], "offsets": [0, 0, 0]} for gains in ([0.8, 0], [0, 0.8]))
        return paclti.certify_model(ours, y, sensors, against={"other": theirs}).skill["other"]

    header("comparison", f"skill is shown, of {REPEATS}")
    for name, once in {
        "a random walk, against its last value": random_walk,
        "equal models": lambda rng: equal_models(rng, 0),
        "equal models, with 20 glitches expected in our input": lambda rng: equal_models(rng, 20),
        "with 8": lambda rng: equal_models(rng, 8),
        "with 4": lambda rng: equal_models(rng, 4),
    }.items():
        row(name, sum(once(np.random.default_rng(seed)).shown for seed in range(REPEATS)))


def sensors():
    def soft(rng, rows):
        x = np.repeat(rng.choice([-1.0, 1.0], rows // 13 + 1), 13)[:rows]
        return first_order(x, 2, 9.5) + 0.1 * slow(rng, rows, 0.8), x

    fresh, found = soft(np.random.default_rng(REPEATS), FRESH), []
    for rng in map(np.random.default_rng, range(REPEATS)):
        y, x = soft(rng, 4000)
        cert = paclti.certify(np.where(rng.random(4000) < 0.1, y, np.nan), x, order=40, past_outputs=False, **LIGHT)
        truth = draws_errors(cert, *fresh, count=10)[:, START_UP:].mean()
        found.append((cert.reliable, cert.bounds["model-free"].value < truth))
    header("statement", "stands", "fails")
    row("a soft sensor, from a tenth of 4,000 rows", *np.sum(found, axis=0))
    plant, found = paclti.Generator.from_toml(MODELS / "mimo.toml"), []
    for seed in range(REPEATS):
        cert = paclti.certify(*plant.simulate(1000, seed), order=4, **LIGHT)
        truths = [posterior_true_loss(cert, plant, weights=each[None]) for each in np.eye(2)]
        found.append(
            [(each.reliable, each.value < truth) for each, truth in zip(cert.per_output.values(), truths, strict=True)]
        )
    for name, counts in zip(cert.per_output, np.sum(found, axis=0), strict=True):
        row(f"the output {name} alone, of two", *counts)


def ordinary():
    """An AR(2) model in NumPyro. Its divergences are held against quadrature in the tests."""
    import numpyro
    import numpyro.distributions as dist

    def model(y, x):
        a = numpyro.sample("a", dist.Normal(0, 0.5).expand([2]).to_event(1))
        sigma = numpyro.sample("sigma", dist.HalfNormal(1))
        for name, matrix in paclti.armax_matrices(a).items():
            numpyro.deterministic(name, matrix)
        numpyro.sample("y", dist.Normal(a[0] * y[1:-1, 0] + a[1] * y[:-2, 0], sigma), obs=y[2:, 0])

    plant = paclti.Generator(A=[[1.2, 1], [-0.5, 0]], K=[[1.2], [-0.5]], C=[[1, 0]], noise_cov=[[0.25]])
    ratios = []
    for seed in range(REPEATS):
        y = lfilter([0.5], [1, -1.2, 0.5], gaussian(np.random.default_rng(seed), 2000 + START_UP))[START_UP:]
        cert = paclti.certify_numpyro(model, y, chains=2, draws=250, seed=seed)
        ratios.append([each.value / posterior_true_loss(cert, plant) for each in cert.bounds.values()])
    header("an ordinary model, 2,000 rows", *cert.bounds)
    row("fails (bound ÷ truth)", *(f"{np.sum(each < 1)} ({np.median(each):.2f})" for each in np.transpose(ratios)))


if __name__ == "__main__":
    run(bounds, skill, sensors, ordinary)
