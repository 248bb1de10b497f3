"""The first-order figures of random plants, beside a direct least-squares fit, and the PI loops tuned from them.

python benchmarks/plants.py [COUNT]
"""

import sys

import numpy as np
from common import header, machine, row
from processes import first_order, gaussian, slow
from scipy.optimize import least_squares
from scipy.signal import lfilter

import paclti
from paclti.results.plant import POOR_FIT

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


def simc_is_stable(figures, pair):
    """Skogestad's rule, with the closed loop's time constant at the dead time, to which the sampling adds a row."""
    gain, lag, dead_time = figures[0], figures[1], figures[2] + 1
    proportional, integral_time = lag / (gain * 2 * dead_time), min(lag, 8 * dead_time)
    poles = [np.exp(-1 / each) for each in (pair[1], pair[3]) if each]
    numerator = np.r_[np.zeros(pair[2] + 1), pair[0] * np.prod(1 - np.array(poles))]
    loop = np.convolve(numerator, proportional * np.array([1 + 1 / integral_time, -1]))
    return np.abs(np.roots(np.polynomial.polynomial.polyadd(np.poly([*poles, 1]), loop))).max() < 1


def main(count):
    given, covered, errors, direct_errors, stable = ([] for _ in range(5))
    for rng in map(np.random.default_rng, range(count)):
        pairs, y, x = random_plant(rng)
        found, direct = paclti.certify(y, x, order="auto", family="arx").plant().first_order, direct_fit(pairs, y, x)
        for index, pair in enumerate(pairs):
            mean, lower, upper = np.array(found)[:3, :, 0, index].T
            given.append(np.isfinite(mean).all())
            if given[-1]:
                truth = np.array([pair[0], *((np.nan, np.nan) if pair[3] else pair[1:3])])
                covered.append(np.where(np.isnan(truth), np.nan, (lower <= truth) & (truth <= upper)))
                scale = np.array([abs(truth[0]), truth[1], 1])
                errors.append(np.abs(mean - truth) / scale)
                direct_errors.append(np.abs(direct[index] - truth) / scale)
                stable += [simc_is_stable(mean, pair)] if found.misfit.mean[0, index] <= POOR_FIT else []
    header("", "gain", "time constant", "dead time")
    row("the 90% interval covers", *(f"{each:.0%}" for each in np.nanmean(covered, axis=0)))
    for name, own in (("median error", errors), ("that of the direct fit", direct_errors)):
        gain, lag, dead_time = np.nanmedian(own, axis=0)
        row(name, f"{gain:.2%}", f"{lag:.2%}", f"{dead_time:.2f} rows")
    print(
        f"\nFigures are given for {sum(given)} of {len(given)} pairs. "
        f"{sum(stable)} of {len(stable)} PI loops are stable."
    )


if __name__ == "__main__":
    machine()
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
