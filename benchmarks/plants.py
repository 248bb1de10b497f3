"""The first-order figures of random plants, beside a direct least-squares fit, and the PI loops tuned from them.

python benchmarks/plants.py [COUNT [KIND ...]]
"""

import sys

import numpy as np
from common import header, machine, row
from processes import first_order, gaussian, slow
from scipy.optimize import least_squares
from scipy.signal import lfilter

import paclti

ROWS = 4000


def random_plant(rng):
    """(gain, time constant, dead time, second time constant or 0) for each input, and a record."""
    inputs, is_second_order = rng.integers(1, 4), rng.random() < 0.3
    lags = np.exp(rng.uniform(np.log(5), np.log(150), inputs))
    gains = rng.choice([-1, 1], inputs) * rng.uniform(1, 3, inputs)
    pairs = list(
        zip(
            gains,
            lags,
            rng.integers(0, 61, inputs),
            is_second_order * lags * rng.uniform(0.1, 0.5, inputs),
            strict=True,
        )
    )
    if rng.random() < 0.5:  # steps, at other times for each input
        x = np.column_stack(
            [np.roll(np.repeat(rng.choice([-1.0, 0, 1], ROWS // 200), 200), rng.integers(200)) for _ in pairs]
        )
    else:
        x = np.column_stack([np.repeat(rng.choice([-1.0, 1], ROWS), max(2, int(lag / 2)))[:ROWS] for lag in lags])
    y = sum(response(x[:, index], *pair) for index, pair in enumerate(pairs))
    return pairs, y + 0.1 * y.std() * (gaussian(rng, ROWS) if rng.random() < 0.5 else slow(rng, ROWS, 0.9)), x


def response(x, gain, lag, dead_time, second=0):
    whole, part = divmod(dead_time, 1)
    y = (1 - part) * first_order(x, gain, lag, int(whole)) + part * first_order(x, gain, lag, int(whole) + 1)
    return lfilter([1 - np.exp(-1 / second)], [1, -np.exp(-1 / second)], y) if second else y


def direct_fit(pairs, y, x):
    """It starts at the truth, which no user could."""

    def misfit(flat):
        return y - flat[-1] - sum(response(x[:, index], *each) for index, each in enumerate(flat[:-1].reshape(-1, 3)))

    start = np.append([(gain, lag, dead_time + 0.01) for gain, lag, dead_time, _ in pairs], 0)
    return (
        least_squares(misfit, start, bounds=(np.append([(-np.inf, 0.1, 0)] * len(pairs), -np.inf), np.inf))
        .x[:-1]
        .reshape(-1, 3)
    )


def step_test(rng, rest=None):
    """One input: three steps, or one after `rest` rows."""
    lag = np.exp(rng.uniform(np.log(15), np.log(150)))
    pair = rng.choice([-1, 1]) * rng.uniform(1, 3), lag, int(rng.integers(0, 25)), 0
    hold = int(lag * rng.uniform(1.5, 4)) + 30
    x = (
        np.repeat([0.0, 1.0, 0.2, 0.7], [20, hold, hold, hold])
        if rest is None
        else np.r_[np.zeros(rest), np.ones(3 * hold)]
    )
    return pair, x


def measured(rng, y, share=0.02):
    noise = gaussian(rng, len(y)) if rng.random() < 0.5 else slow(rng, len(y), 0.9)
    return 20 + y + share * np.ptp(y) * noise


def cold_start(rng):
    """The input is on from the first row, and the plant is not yet warm."""
    pair, x = step_test(rng)
    x = x[20:]
    return [pair], measured(rng, response(x, *pair)), x[:, None]


def single_step(rng):
    pair, x = step_test(rng, rest=int(np.exp(rng.uniform(0, np.log(101)))))
    return [pair], measured(rng, response(x, *pair), 0.01), x[:, None]


def nonlinear(rng):
    """The local gain falls by a fifth over the range. The truth is the chord's, which lies midway."""
    pair, x = step_test(rng)
    return [pair], measured(rng, response(x + 0.1 * x * (1 - x), *pair), 0.01), x[:, None]


def quantised(rng):
    pair, x = step_test(rng, rest=10 if rng.random() < 0.5 else None)
    y = response(x, *pair)
    step = np.ptp(y) / rng.uniform(20, 100)
    return [pair], step * np.round(measured(rng, y, 0.002) / step), x[:, None]


def drifting(rng):
    pair, x = step_test(rng)
    y = response(x, *pair)
    return (
        [pair],
        measured(rng, y, 0.01) + 0.1 * np.ptp(y) * np.cumsum(gaussian(rng, len(y))) / np.sqrt(len(y)),
        x[:, None],
    )


def thermostat(rng):
    """A relay about a set point that is lowered at night."""
    pair = 2.0, rng.uniform(10, 40), int(rng.integers(0, 4)), 0
    pole, noise = np.exp(-1 / pair[1]), 0.03 * slow(rng, 2000, 0.95)
    state, x, y = 0.0, np.zeros(2000), np.zeros(2000)
    for t in range(5, 2000):
        state = pole * state + (1 - pole) * pair[0] * x[t - 1 - pair[2]]
        y[t] = state + noise[t]
        error = (1.2 if t % 240 < 160 else 0.6) - y[t]
        x[t] = x[t - 1] if abs(error) < 0.05 else error > 0
    return [pair], y, x[:, None]


KINDS = {
    "random plants": random_plant,
    "cold start": cold_start,
    "one step after 1 to 100 rows": single_step,
    "mild nonlinearity": nonlinear,
    "quantised sensor": quantised,
    "drift": drifting,
    "thermostat": thermostat,
}


def is_stable(proportional, integral_time, pair):
    poles = [np.exp(-1 / each) for each in (pair[1], pair[3]) if each]
    numerator = np.r_[np.zeros(pair[2] + 1), pair[0] * np.prod(1 - np.array(poles))]
    loop = np.convolve(numerator, proportional * np.array([1 + 1 / integral_time, -1]))
    return np.abs(np.roots(np.polynomial.polynomial.polyadd(np.poly([*poles, 1]), loop))).max() < 1


def study(make, count):
    given, missed, covered, far, errors, direct_errors, stable = ([] for _ in range(7))
    for rng in map(np.random.default_rng, range(count)):
        pairs, y, x = make(rng)
        # The figures do not depend on the predictor, so the quickest one serves.
        plant = paclti.certify(y, x, order=2, family="arx", chains=1, draws=50).plant()
        direct = direct_fit(pairs, y, x)
        for index, pair in enumerate(pairs):
            mean, lower, upper = np.array(plant.first_order)[:3, :, 0, index].T
            truth = np.array([pair[0], *((np.nan, np.nan) if pair[3] else pair[1:3])])
            given.append(np.isfinite(mean).all())
            missed.append(not given[-1] and np.all(np.abs(direct[index, :2] / pair[:2] - 1) < 0.1))
            if given[-1]:
                covered.append(np.where(np.isnan(truth), np.nan, (lower <= truth) & (truth <= upper)))
                far.append(np.any((np.maximum(lower - truth, truth - upper) > 0.2 * np.abs(truth))[:2]))
                errors.append(abs(mean[0] / truth[0] - 1))
                direct_errors.append(abs(direct[index, 0] / truth[0] - 1))
            if np.isfinite(plant.pi.gain_margin[0, index]):
                stable.append(is_stable(plant.pi.proportional_gain[0, index], plant.pi.integral_time[0, index], pair))
    shares = " / ".join(f"{each:.0%}" for each in np.nanmean(covered, axis=0)) if covered else "-"
    accuracy = f"{np.median(errors):.1%} ({np.median(direct_errors):.1%})" if errors else "-"
    return f"{sum(given)} of {len(given)}", sum(missed), shares, sum(far), accuracy, f"{sum(stable)} of {len(stable)}"


def main(count, kinds):
    header(
        "record",
        "pairs with figures",
        "none, though a direct fit is within 10%",
        "90% intervals cover: gain / lag / dead time",
        "off by over 20%",
        "the gain's median error (direct fit)",
        "stable PI loops",
    )
    for name, make in KINDS.items():
        if not kinds or make.__name__ in kinds:
            row(name, *map(str, study(make, count)))


if __name__ == "__main__":
    machine()
    main(int(sys.argv[1]) if sys.argv[1:] else 100, sys.argv[2:])
