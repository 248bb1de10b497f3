"""Users' NumPyro models: the bound's coverage, the comparison of models, and time and memory.

python benchmarks/own_models.py [coverage] [equals] [field] [speed] [long_record]
"""

import resource
import tempfile
import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from common import field_windows, header, row, run
from numpyro.infer import MCMC, NUTS
from processes import LIGHT, gaussian

import paclti

REPEATS = 100
QUICK = {"chains": 2, "draws": 250, "progress": False}


def linear(y):
    level, slope = numpyro.sample("weights", dist.Normal(0, 3).expand([2]))
    numpyro.sample("obs", dist.Normal(level + slope * y[:-1], numpyro.sample("noise", dist.HalfNormal(2))), obs=y[1:])


def nonlinear(y):
    height, rate = numpyro.sample("weights", dist.Uniform(1, 3).expand([2]))
    mean = height * jnp.sin(rate * y[:-1])
    numpyro.sample("obs", dist.Normal(mean, numpyro.sample("noise", dist.HalfNormal(2))), obs=y[1:])


def counts(y):
    base, slope = numpyro.sample("weights", dist.Normal(0, 2).expand([2]))
    numpyro.sample("obs", dist.Poisson(jnp.exp(base + slope * jnp.log1p(y[:-1]))), obs=y[1:])


KINDS = {  # the mean from the weights and the last output, the true weights, and the noise about a mean
    linear: (lambda w, y: w[0] + w[1] * y, (1.6, 0.6), lambda rng, mean: rng.normal(mean)),
    nonlinear: (lambda w, y: w[0] * np.sin(w[1] * y), (2, 1.5), lambda rng, mean: rng.normal(mean, 0.4)),
    counts: (lambda w, y: np.exp(w[0] + w[1] * np.log1p(y)), (0.6, 0.6), lambda rng, mean: rng.poisson(mean)),
}


def simulated(model, rows, seed):
    (mean, weights, noise), rng, y = KINDS[model], np.random.default_rng(seed), [1]
    for _ in range(rows + 100):
        y.append(noise(rng, mean(weights, y[-1])))
    return np.array(y[101:])


def coverage():
    """The truth is the draws' uncapped error on 200,000 fresh rows."""
    jax.config.update("jax_compilation_cache_dir", tempfile.mkdtemp())
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    header("model, 2,000 rows", "stands", "fails", "bound ÷ true error, median", "and largest")
    for model, (mean, _, _) in KINDS.items():
        fresh, found = simulated(model, 200_000, REPEATS), []
        for seed in range(REPEATS):
            cert = paclti.certify_numpyro(model, simulated(model, 2000, seed), seed=seed, **QUICK)
            draws = cert.trace["posterior"]["weights"].values.reshape(-1, 2)[::10]
            truth = np.mean([np.mean((fresh[1:] - mean(each, fresh[:-1])) ** 2) for each in draws])
            found.append((cert.reliable, cert.bounds[cert.bound].value / truth))
        stands, ratios = np.transpose(found)
        row(model.__name__, int(stands.sum()), np.sum(ratios < 1), f"{np.median(ratios):.2f}", f"{ratios.max():.2f}")


def equals():
    """Each of two models reads its own sensor of one input, and the sensors are equally good."""
    shown = 0
    for rng in map(np.random.default_rng, range(REPEATS)):
        x = gaussian(rng, 2000)
        y = np.r_[0, x[:-1]] + 0.5 * gaussian(rng, 2000)
        both = {name: paclti.certify(y, x + 0.5 * gaussian(rng, 2000), order=2, **LIGHT) for name in "ab"}
        shown += any(each.beats for each in paclti.compare_models(both).models.values())
    print(f"\nOf two equally good models, one is shown to lead in {shown} runs of {REPEATS}.")


def autoregression(y, has_tails):
    weights = numpyro.sample("weights", dist.Normal(0, 1).expand([5]))
    mean = weights[0] + sum(weights[lag] * y[4 - lag : -lag] for lag in range(1, 5))
    noise = numpyro.sample("noise", dist.HalfNormal(1))
    law = (
        dist.StudentT(numpyro.sample("freedom", dist.Gamma(2, 0.1)), mean, noise)
        if has_tails
        else dist.Normal(mean, noise)
    )
    numpyro.sample("obs", law, obs=y[4:])


def field():
    header("window", "Student's lead", "in standard errors", "shown", "the other way")
    for name, y, _, cut in field_windows():
        y = ((y - y[: cut // 2].mean()) / y[: cut // 2].std())[:cut, 0]
        both = {
            kind: paclti.certify_numpyro(autoregression, y, model_kwargs={"has_tails": kind == "student"}, chains=2)
            for kind in ("student", "normal")
        }
        student, normal = map(paclti.compare_models(both).models.get, both)
        lead = student.elpd - normal.elpd
        errors = lead / max(student.standard_error, normal.standard_error)
        row(name, f"{lead:.1f}", f"{errors:.1f}", "yes" if student.beats else "-", "yes" if normal.beats else "-")


def speed():
    header("model, 2,000 rows", "the user's NUTS, s", "with posterior=, s", "without, s")
    for model in KINDS:
        y, times = simulated(model, 2000, 0), [time.perf_counter()]
        mcmc = MCMC(
            NUTS(model), num_warmup=1000, num_samples=1000, num_chains=4, chain_method="sequential", progress_bar=False
        )
        mcmc.run(jax.random.key(0), jnp.array(y))
        jax.block_until_ready(mcmc.get_samples())
        for posterior in (mcmc, None):
            times.append(time.perf_counter())
            paclti.certify_numpyro(model, y, posterior=posterior)
        row(model.__name__, *(f"{each:.1f}" for each in np.diff([*times, time.perf_counter()])))


def long_record():
    """Run it alone, since the peak is the process's."""
    started = time.perf_counter()
    cert = paclti.certify_numpyro(nonlinear, simulated(nonlinear, 100_000, 0))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"\n100,000 rows: {time.perf_counter() - started:.0f} s, {peak:.0f} MiB; the bound stands: {cert.reliable}.")


if __name__ == "__main__":
    run(long_record, coverage, equals, field, speed)
