"""Whether stated rates and errors are the real ones.

python benchmarks/calibration.py [monitor] [plant] [ranks] [guide]
"""

import timeit

import numpy as np
from common import header, row, run
from processes import LIGHT, first_order, garch, gaussian
from scipy import stats
from scipy.signal import lfilter
from scipy.special import logsumexp

import paclti

DENOMINATOR = [1, -1.4, 0.65]


def record(rng, rows, noise):
    x = rng.standard_normal(rows)
    return lfilter([0, 1, -0.58], DENOMINATOR, x) + lfilter([0.5], DENOMINATOR, noise), x


def slow_record(rng, rows, gain=1.0):
    x = np.repeat(rng.choice([-1.0, 1.0], rows // 40), 40)
    return first_order(x, gain, 30, 3) + lfilter([0.05], [1, -0.9], gaussian(rng, rows)), x


def monitor():
    """30 certificates of 3,000 rows, and ten new records for each."""
    header("errors", "false alarms in 300 runs of 5,000 rows", "median stretch", "median rows to see a quadrupling")
    for name, noise, order in (
        ("independent", gaussian, 2),
        ("GARCH", garch, 2),
        ("correlated (order too low)", gaussian, 1),
    ):
        alarms, stretches, delays = 0, [], []
        for rng in map(np.random.default_rng, range(30)):
            cert = paclti.certify(*record(rng, 3000, noise(rng, 3000)), order=order, family="arx", chains=2, draws=100)
            alarms += sum(cert.validate(*record(rng, 5000, noise(rng, 5000))).alarm_row is not None for _ in range(10))
            louder = noise(rng, 3000) * np.repeat([1, 2], [200, 2800])
            delays.append((cert.validate(*record(rng, 3000, louder)).alarm_row or np.inf) - 200)
            stretches.append(cert.monitor().stretch_rows)
        row(name, alarms, f"{np.median(stretches):.0f}", f"{np.median(delays):.0f}")
    header("steps ahead", "false alarms in 100 runs of 5,000 rows", "halved gains are seen in")
    for steps in (1, 5, 20, 60):
        alarms, seen = 0, 0
        for rng in map(np.random.default_rng, range(20)):
            slow = paclti.certify(*slow_record(rng, 5000), order=10, horizons=[steps], **LIGHT)
            alarms += sum(slow.validate(*slow_record(rng, 5000), steps=steps).alarm_row is not None for _ in range(5))
            seen += slow.validate(*slow_record(rng, 5000, 0.5), steps=steps).alarm_row is not None
        row(steps, alarms, f"{seen} of 20")
    model, watch, (y, x), state = cert.model(), cert.monitor(), np.zeros((2, 1)), np.zeros(1)
    A, B, K, C = model.A, model.B, model.K, model.C
    plain = min(timeit.repeat(lambda: (C @ state, A @ state + B @ x + K @ y), number=5000))
    watched = min(timeit.repeat(lambda: (watch.predict(x), watch.update(y, x)), number=5000))
    print(f"\nA row, predicted and then watched, costs {watched / plain:.1f} plain steps.")


def plant():
    covered, pole = [], 0.7 + 0.4j
    for rng in map(np.random.default_rng, range(200)):
        data = record(rng, 1000, gaussian(rng, 1000))
        found = paclti.certify(*data, order=2, family="arx", inverse_temperature="bayes", chains=1, draws=500).plant()
        lower, upper = found.poles.lower[0], found.poles.upper[0]
        gain = found.gain.lower.item() < 0.42 / 0.25 < found.gain.upper.item()
        covered.append([gain, lower.real < pole.real < upper.real, lower.imag < pole.imag < upper.imag])
    header("90% interval of", "gain", "pole, real part", "pole, imaginary part")
    row("covers in 200 runs", *(f"{each:.0%}" for each in np.mean(covered, axis=0)))


def ranks():
    """Simulation-based calibration of NUTS: the truth is drawn from the prior, and its rank must be uniform."""
    found, rows, noise = [], 200, 0.5
    settings = {"order": 1, "past_outputs": False, "standardize": False, "prior_fraction": 0, "washout": 0}
    settings |= {"max_pole": 0.9, "inverse_temperature": rows / (2 * noise**2), "chains": 1, "draws": 200, "warmup": 60}
    for seed in range(100):
        rng = np.random.default_rng(seed)
        A, C = (float(each[0, 0]) for each in paclti.stable_predictor(rng.normal(size=(1, 1)), 0.9))
        first, x = C * rng.normal(), rng.normal(size=rows)
        y = lfilter([0, first], [1, -A], x) + noise * rng.normal(size=rows)
        drawn = (
            paclti.certify(y, x, seed=seed, **settings).trace["posterior"]["impulse_response"].values[0, :, :2, 0, 0]
        )
        found.append(np.mean(drawn < [first, first * A], axis=0))
    header("rank of", "in each fifth, of 100", "p-value of uniformity")
    for name, own in zip(("h₁", "h₂"), np.transpose(found), strict=True):
        counts = np.histogram(own, 5, (0, 1))[0]
        row(name, counts.tolist(), f"{stats.chisquare(counts).pvalue:.2f}")


def by_quadrature(cert, y, x):
    """ln D̄₂ of a guide's kept draws, with the prior from a plain recursion and its normaliser from a grid over u."""
    summary, drawn = cert.to_dict(), cert.trace["unconstrained_posterior"]
    settings, start = summary["settings"], summary["settings"]["washout"]
    z, stop = np.hstack([x, y]), len(y) - summary["rows_scored"]
    weight, scales = settings["prior_inverse_temperature"] / (stop - start), ("pole_scale", "prior_scale")
    of_u, of_gains = (stats.norm(0, settings[name]) for name in scales)

    def designs(us):
        (s1, s2), (c1, c2) = np.tanh(us.T), 1 / np.cosh(us.T)
        A = settings["max_pole"] * np.array([[-s2 * s1, c2], [c2 * s1, s2]]).transpose(2, 0, 1)
        effects, found = np.zeros((len(us), 2, 2)), []
        for now in z[:stop]:
            found.append(effects.reshape(-1, 4))
            effects = A.mT @ effects + np.stack([c1, 0 * c1], axis=1)[..., None] * now
        return np.stack(found[start:], axis=1)

    u, gains = (drawn[name].values.reshape(4000, -1) for name in ("u", "gains"))
    errors = y[start:stop, 0] - np.einsum("dtg,dg->dt", designs(u), gains)
    log_prior = of_u.logpdf(u).sum(axis=1) + of_gains.logpdf(gains).sum(axis=1) - weight * np.sum(errors**2, axis=1)
    axis, step = np.linspace(-2.5, 2.5, 126, retstep=True)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    design = of_gains.std() * designs(grid)
    precision, pull = np.eye(4) + 2 * weight * design.mT @ design, 2 * weight * y[start:stop, 0] @ design
    peak = np.sum(pull * np.linalg.solve(precision, pull[..., None])[..., 0], axis=1) / 2
    marginal = of_u.logpdf(grid).sum(axis=1) + peak - np.linalg.slogdet(precision)[1] / 2
    log_z = logsumexp(marginal) + 2 * np.log(step) - weight * np.sum(y[start:stop] ** 2)
    log_ratio = cert.trace["sample_stats"]["lp"].values.ravel() - log_prior + log_z - np.log(summary["guide"]["kept"])
    return (logsumexp(log_ratio) - np.log(len(log_ratio))) / 2


def guide():
    """A Laplace guide on the running example. The cut differs a little between seeds, which counts as spread."""
    generator = paclti.running_example()
    data = generator.simulate(1000, seed=0)
    settings = {"order": 2, "generator": generator, "bound": "weighted", "standardize": False}
    header("gains", "mean ln D̄₂ over 20 seeds", "by quadrature", "its spread", "mean reported error")
    settings |= {"inverse_temperature": paclti.certify(*data, **settings).inverse_temperature, "method": "laplace"}
    for exact in (True, False):
        found = []
        for seed in range(20):
            cert = paclti.certify(*data, exact_gains=exact, seed=seed, **settings)
            divergence = paclti.renyi_divergence(cert.trace)
            found.append((divergence.log_d2, divergence.log_d2_mcse, by_quadrature(cert, *data)))
        values, errors, independent = np.transpose(found)
        row(
            "exact" if exact else "approximated",
            f"{values.mean():.3f}",
            f"{independent.mean():.3f}",
            f"{values.std(ddof=1):.4f}",
            f"{errors.mean():.4f}",
        )


if __name__ == "__main__":
    run(monitor, plant, ranks, guide)
