"""Records that are meant to break the bounds and skill; and the coverage of soft sensors and single outputs.

python benchmarks/hard_cases.py [bounds] [skill] [sensors]
"""

import numpy as np
from common import MODELS, header, row, run
from processes import LIGHT, anchor_errors, draws_errors, first_order, garch, gaussian, second_order, slow, spikes

import paclti
from paclti.api.studies.coverage import posterior_true_loss

REPEATS = 100
FRESH = 100_000
START_UP = 300
REPLICAS = 20


# A process takes one generator for what is hidden and slow, and one for its innovations. Replicas of a record share the
# first, so their mean error is what was to be expected on the scored rows.


def plain(noise):
    def make(hidden, rng, rows):
        x = gaussian(rng, rows)
        return second_order(x, noise(hidden, rng, rows)), x

    return make


def still_then_lively(hidden, rng, rows):
    """In the long run the input stays lively."""
    x = gaussian(rng, rows) * np.where(np.arange(rows) < (600 + 2 * START_UP + 50) / 2, 0.01, 1)
    return second_order(x, gaussian(rng, rows)), x


def switching(hidden, rng, rows):
    """The level switches between 1 and 2 every 500 rows on average."""
    return gaussian(rng, rows) * (1 + (hidden.integers(2) + np.cumsum(hidden.random(rows) < 1 / 500)) % 2)


def clustered(hidden, rng, rows):
    """Stochastic volatility, with a memory of 30 rows."""
    return gaussian(rng, rows) * np.exp(0.5 * slow(hidden, rows, 0.97) - 0.25)


def slow_disturbance(hidden, rng, rows):
    x = gaussian(rng, rows)
    return first_order(x, 1, 3) + slow(rng, rows, 0.99), x


def slow_bias(hidden, rng, rows):
    """A sensor's bias whose time constant is 50 times the record's length. The long run sees its whole range."""
    x = gaussian(rng, rows)
    bias = np.repeat(gaussian(hidden, rows // 2000), 2000) if rows == FRESH else slow(hidden, rows, 1 - 1 / 50_000)
    return first_order(x, 1, 3) + 0.3 * gaussian(rng, rows) + bias, x


def visible(noise):
    return plain(lambda hidden, rng, rows: noise(rng, rows))


CASES = {  # the process, its rows, and the settings
    "input still on the prior rows": (still_then_lively, 600, {"order": 20}),
    "200 gains, 315 scored rows": (visible(gaussian), 680, {"order": 100, "lag_prior": "flat", "washout": 50}),
    "100 learned lags": (visible(gaussian), 1000, {"order": 100, "lag_prior": "learned"}),
    "40 learned lags, GARCH noise": (visible(garch), 2000, {"order": 40, "lag_prior": "learned"}),
    "order chosen, input still at first": (still_then_lively, 600, {}),
    "order chosen, 300 rows": (visible(gaussian), 300, {}),
    "rare spikes": (visible(spikes), 2000, {"order": 4}),
    "GARCH noise": (visible(garch), 2000, {"order": 4}),
    "volatility that clusters": (plain(clustered), 2000, {"order": 4}),
    "noise level that switches rarely": (plain(switching), 2000, {"order": 4}),
    "slow disturbance, 50 steps ahead": (slow_disturbance, 1000, {"order": 4, "horizons": [50]}),
    "slow sensor bias": (slow_bias, 1000, {"order": 4}),
}


def capped_error(cert, bound, y, x, scored):
    """As the verdict words it: each stretch counts as at most `cap`, and as at most `step_cap` above the anchor."""

    def stretches(errors):
        totals = np.cumsum(errors[:, scored], axis=1)
        return (totals[:, bound.stretch_rows :] - totals[:, : -bound.stretch_rows]) / bound.stretch_rows

    counted = np.minimum(stretches(draws_errors(cert, y, x, count=10)), bound.cap)
    if bound.step_cap:
        counted = np.minimum(counted, stretches(anchor_errors(cert, y, x)) + bound.step_cap)
    return counted.mean()


def once(make, rows, settings, seed, fresh):
    """Whether each claim is made, and whether it fails. A baseline's is held against the uncapped gain."""

    def record(innovations):
        made = make(np.random.default_rng([seed, 0]), np.random.default_rng([seed, innovations]), rows + START_UP)
        return [each[START_UP:] for each in made]

    cert = paclti.certify(*record(1), seed=seed, **settings | LIGHT)
    steps = settings.get("horizons", [1])[0]
    bound, skill = cert.horizons[steps] if steps > 1 else cert.bounds[cert.bound], cert.skill["last"]
    scored, replicas = slice(-cert.to_dict()["rows_scored"], None), [record(2 + each) for each in range(REPLICAS)]
    is_claimed = cert.to_dict().get("holds_as_recorded", False)
    one_step = cert.bounds[cert.bound]
    recorded = (
        is_claimed and np.mean([capped_error(cert, one_step, y, x, scored) for y, x in replicas]) > one_step.value
    )
    gain = np.mean(
        [np.mean(np.diff(y)[scored] ** 2) - draws_errors(cert, y, x, count=10)[:, scored].mean() for y, x in replicas]
    )
    long_run = draws_errors(cert, *fresh, count=10, steps=steps)[:, 1000:].mean()
    return (
        is_claimed,
        recorded,
        skill.recorded_gain > max(gain, 0),
        bound.reliable,
        bound.reliable and bound.value < long_run,
    )


def bounds():
    header(
        "case",
        "claimed for the scored rows",
        "fails as worded",
        "the baseline's claim fails",
        "stands for the long run",
        "and fails, uncapped",
    )
    for name, (make, rows, settings) in CASES.items():
        fresh = make(np.random.default_rng(REPEATS), np.random.default_rng(REPEATS + 1), FRESH)
        row(name, *np.sum([once(make, rows, settings, seed, fresh) for seed in range(REPEATS)], axis=0))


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


if __name__ == "__main__":
    run(bounds, skill, sensors)
