"""The bound on the log score: how often it fails, what it shows on real records, and what it costs.

python benchmarks/scores.py [failures] [models] [field] [cost]
"""

import tempfile
import time
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from common import field_windows, header, row, run
from processes import LIGHT, gaussian, spikes
from scipy import stats
from scipy.signal import lfilter

import paclti

REPEATS = 100
ROWS = 1000
OUTCOMES = 200  # drawn for each row, to find what was to be expected of it
LAGS = 4


def hedged_gain(ours, theirs):
    """From log densities."""
    return np.logaddexp(np.log(0.98) + ours - theirs, np.log(0.02))


def rows_of(cert):
    """The prior rows and the scored rows."""
    summary = cert.to_dict()
    first = summary["scored"]["first"] - 1
    return slice(first - summary["prior_rows"], first), slice(first, None)


def last_value(y, prior):
    """The baseline's distribution for each row."""
    return stats.norm(np.r_[0, y[:-1]], np.sqrt(np.mean(np.diff(y, prepend=0)[prior] ** 2)))


class Fixed:
    """An autoregression with Gaussian or Cauchy noise."""

    def __init__(self, pole, law, size):
        self.pole, self.law, self.size = pole, law, size

    def start(self):
        return 0.0

    def predict(self, state, x):
        return self.law(self.pole * state, self.size)

    def update(self, state, y, x):
        return y[0]


def failures():
    """The truth is the gain that was to be expected on the scored rows, each given its past."""
    header("forecaster and noise", "shown", "fails", "gain ÷ truth, median")
    for name, pole, noise, ours in (
        ("equal to its baseline", 1.0, gaussian, Fixed(1.0, stats.norm, 1.0)),
        ("Gaussian, with rare spikes", 0.5, spikes, Fixed(0.5, stats.norm, 1.0)),
        ("Gaussian, with Cauchy noise", 0.5, lambda rng, rows: rng.standard_cauchy(rows), Fixed(0.5, stats.norm, 3.0)),
        ("Cauchy, with Cauchy noise", 0.5, lambda rng, rows: rng.standard_cauchy(rows), Fixed(0.5, stats.cauchy, 1.0)),
    ):
        found = []
        for rng in map(np.random.default_rng, range(REPEATS)):
            y = lfilter([1], [1, -pole], noise(rng, ROWS))
            cert = paclti.certify_model(ours, y)
            (prior, scored), before = rows_of(cert), np.r_[0, y[:-1]]
            outcomes = pole * before + noise(rng, (OUTCOMES, ROWS))
            gains = hedged_gain(ours.predict(before, None).logpdf(outcomes), last_value(y, prior).logpdf(outcomes))
            found.append((cert.scores["log"]["last"].gain, gains[:, scored].mean()))
        tally(name, found)


def tally(name, found):
    gains, truths = np.transpose(found)
    ratio = f"{np.median(gains / truths):.2f}" if np.any(gains > 0) else "-"
    row(name, np.sum(gains > 0), np.sum(gains > truths), ratio)


def garch_sizes(errors, floor, shock, memory, first):
    return jnp.sqrt(jax.lax.scan(lambda v, e: (floor + shock * e**2 + memory * v, v), first, errors)[1])


def student_garch(errors):
    """Its noise for these errors."""
    floor = numpyro.sample("floor", dist.HalfNormal(0.3))
    shock, memory, _ = numpyro.sample("shares", dist.Dirichlet(jnp.array([1.0, 4.0, 1.0])))
    return numpyro.sample("freedom", dist.Gamma(2, 0.1)), garch_sizes(errors, floor, shock, memory, 1.0)


def returns(y):
    freedom, sizes = student_garch(y)
    numpyro.sample("obs", dist.StudentT(freedom + 1, 0, sizes), obs=y)


def counts(y):
    base, echo = numpyro.sample("base", dist.HalfNormal(3)), numpyro.sample("echo", dist.Uniform())
    numpyro.sample("obs", dist.Poisson(base + echo * y[:-1]), obs=y[1:])


def returns_case(rng):
    """The rows, outcomes that each might have had, and the log density of those under a draw."""
    y, sizes, variance = rng.standard_t(6, ROWS), np.ones(ROWS), 1.0
    for t in range(ROWS):
        sizes[t] = variance**0.5
        y[t] *= sizes[t]
        variance = 0.05 + 0.1 * y[t] ** 2 + 0.8 * variance
    outcomes = sizes * rng.standard_t(6, (OUTCOMES, ROWS))

    def ours(draw):
        own = garch_sizes(y, draw["floor"].item(), *draw["shares"].values[:2].tolist(), 1.0)
        return stats.t.logpdf(outcomes, draw["freedom"].item() + 1, scale=own)

    return y, ours, lambda baseline: baseline.logpdf(outcomes)


def counts_case(rng):
    y = np.zeros(ROWS, int)
    for t in range(1, ROWS):
        y[t] = rng.poisson(1 + 0.6 * y[t - 1])
    before = np.r_[0, y[:-1]]
    outcomes = rng.poisson(1 + 0.6 * before, (OUTCOMES, ROWS))

    def ours(draw):
        return stats.poisson.logpmf(outcomes, draw["base"].item() + draw["echo"].item() * before)

    return y, ours, lambda baseline: np.log((baseline.cdf(outcomes + 0.5) - baseline.cdf(outcomes - 0.5)).clip(1e-300))


def models():
    """Likewise for posteriors, which pay their KL."""
    jax.config.update("jax_compilation_cache_dir", tempfile.mkdtemp())
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    header("model", "shown", "fails", "gain ÷ truth, median")
    for name, model, case in (("Student-GARCH", returns, returns_case), ("counts", counts, counts_case)):
        found = []
        for seed in range(REPEATS):
            y, ours, theirs = case(np.random.default_rng(seed))
            cert = paclti.certify_numpyro(model, y, seed=seed, chains=2, draws=150, progress=False)
            prior, scored = rows_of(cert)
            baseline = theirs(last_value(y, prior))
            draws = (cert.trace["posterior"].isel(chain=0, draw=each) for each in range(0, 150, 15))
            truth = np.mean([hedged_gain(ours(draw), baseline)[:, scored].mean() for draw in draws])
            found.append((cert.scores["log"]["last"].gain, truth))
        tally(name, found)


def arx(y, x, resolution=None):
    """With Gaussian noise or, given the readings' resolution, with Student-GARCH noise.

    That is no smaller than their rounding, or it would collapse on readings that repeat.
    """
    z = jnp.column_stack([y, x])
    past = jnp.hstack([z[LAGS - lag : -lag] for lag in range(1, LAGS + 1)])
    gains = numpyro.sample("gains", dist.Normal(0, 1).expand([past.shape[1]]))
    mean = numpyro.sample("level", dist.Normal(0, 1)) + past @ gains
    size = numpyro.sample("size", dist.LogNormal(-1, 1.5))
    noise = dist.Normal(mean, size)
    if resolution:
        freedom, sizes = student_garch((y[LAGS:] - mean) / size)
        noise = dist.StudentT(freedom + 1, mean, jnp.sqrt((size * sizes) ** 2 + resolution**2 / 12))
    numpyro.sample("obs", noise, obs=y[LAGS:])


def field():
    """On all 2,250 rows of each window. `compare_models` sets it against the same mean with Gaussian noise."""
    header("window", "lead in compare_models", "at least", "the certificate's gain over its ARX", "at least")
    found = []
    for name, y, x, _ in field_windows():
        half = len(y) // 2
        y, x = ((each - each[:half].mean(axis=0)) / each[:half].std(axis=0) for each in (y[:, 0], x))
        fits = {
            kind: paclti.certify_numpyro(arx, y, x, model_kwargs={"resolution": step}, chains=2, draws=500)
            for kind, step in (("garch", float(np.diff(np.unique(y[:half])).min())), ("gaussian", None))
        }
        table, score = paclti.compare_models(fits), fits["garch"].scores["log"]["arx"]
        lead = (table.models["garch"].elpd - table.models["gaussian"].elpd) / table.rows
        found.append((lead, table.models["garch"].leads.get("gaussian", np.nan), score.measured_gain, score.gain))
        row(name, *(f"{each:.3f}".replace("nan", "-") for each in found[-1]))
    for name, (measured, least) in zip(
        ("compare_models", "the certificate"), np.reshape(np.transpose(found), (2, 2, -1)), strict=True
    ):
        margin = np.median((measured - least)[least > 0])
        print(f"\nBy {name} it is shown on {np.sum(least > 0)} of {len(least)}, with a median margin of {margin:.3f}.")


def cost():
    """The time that the scores take within a certificate."""
    from paclti.assessment import assess

    header("certificate", "seconds", "of which the log score")
    y, x = paclti.running_example().simulate(2000)
    for name, make in {
        "ARX": lambda: paclti.certify(y, x, **LIGHT | {"chains": 4, "draws": 1000}),
        "state-space": lambda: paclti.certify(y, x, order=2),
        "Student-GARCH": lambda: paclti.certify_numpyro(returns, returns_case(np.random.default_rng(0))[0]),
    }.items():
        spent = []

        def timed(*arguments, own=assess.score_contests, spent=spent):
            begun = time.perf_counter()
            found = own(*arguments)
            spent.append(time.perf_counter() - begun)
            return found

        started = time.perf_counter()
        with mock.patch.object(assess, "score_contests", timed):
            make()
        seconds = time.perf_counter() - started
        row(name, f"{seconds:.1f}", f"{sum(spent) / seconds:.1%}")


if __name__ == "__main__":
    run(failures, models, field, cost)
