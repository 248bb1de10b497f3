"""Models with a latent for each row: the filters' accuracy and speed beside NumPyro's NUTS on the model as written.

python benchmarks/latent_states.py [accuracy] [draws] [gradient] [whole] [scaling] [forecast] [coverage]

`draws` needs: pip install funsor; `gradient` needs: pip install dynamax
"""

import json
import subprocess
import sys
import tempfile
import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from common import header, row, run
from numpyro.contrib.control_flow import scan
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import log_density
from scipy import stats
from scipy.signal import lfilter

import paclti

numpyro.enable_x64()
REPEATS = 100
POLE = 0.95
SEASON = 4


def scale(name):
    return numpyro.sample(name, dist.HalfNormal(1))


def innovations(name, rows):
    with numpyro.plate(f"{name}_time", rows):
        return numpyro.sample(name, dist.Normal(0, 1))


def autoregression(rows):
    """Non-centred, which is the form in which NUTS does best."""
    steps = scale("q") * innovations("steps", rows)
    return numpyro.sample("mean", dist.Normal(0, 2)) + jax.lax.scan(lambda h, e: (POLE * h + e,) * 2, 0.0, steps)[1]


def level(y):
    numpyro.sample("y", dist.Normal(scale("q") * jnp.cumsum(innovations("steps", len(y))), scale("r")), obs=y)


def trend_and_season(y):
    slope = jnp.cumsum(0.1 * scale("bend") * innovations("bends", len(y)))
    trend = jnp.cumsum(slope + scale("q") * innovations("steps", len(y)))

    def turn(last, shock):
        now = shock - last.sum()
        return jnp.append(now, last[:-1]), now

    season = jax.lax.scan(turn, jnp.zeros(SEASON - 1), scale("s") * innovations("shocks", len(y)))[1]
    numpyro.sample("y", dist.Normal(trend + season, scale("r")), obs=y)


def volatility(y):
    numpyro.sample("y", dist.Normal(0, jnp.exp(autoregression(len(y)) / 2)), obs=y)


def counts(y):
    numpyro.sample("y", dist.Poisson(jnp.exp(autoregression(len(y)))), obs=y)


def regime_parameters():
    stay = numpyro.sample("stay", dist.Beta(8, 2))
    return jnp.array([[stay, 1 - stay], [1 - stay, stay]]), numpyro.sample("gap", dist.HalfNormal(3)), scale("r")


def regimes(y):
    moves, gap, noise = regime_parameters()

    def step(state, reading):
        state = numpyro.sample("state", dist.Categorical(moves[state]), infer={"enumerate": "parallel"})
        numpyro.sample("y", dist.Normal(gap * state, noise), obs=reading)
        return state, None

    scan(step, 0, y)


def regimes_by_hand(y):
    """The forward recursion, written out for this one model."""
    moves, gap, noise = regime_parameters()

    def step(belief, reading):
        joint = belief @ moves * jnp.exp(dist.Normal(gap * jnp.arange(2), noise).log_prob(reading))
        return joint / joint.sum(), jnp.log(joint.sum())

    numpyro.factor("y", jax.lax.scan(step, jnp.array([1.0, 0.0]), y)[1].sum())


def simulated(model, rows, seed=0):
    rng = np.random.default_rng(seed)
    steps, noise, bends, shocks = rng.normal(size=(4, rows))
    hidden = lfilter([0.2], [1, -POLE], steps)
    if model is level:
        return np.cumsum(0.1 * steps) + 0.5 * noise
    if model is trend_and_season:
        trend = np.cumsum(np.cumsum(0.01 * bends) + 0.1 * steps)
        return trend + lfilter([0.05], np.ones(SEASON), shocks) + 0.5 * noise
    if model is regimes:
        return 2 * (np.cumsum(rng.random(rows) < 0.05) % 2) + 0.7 * noise
    return noise * np.exp(hidden / 2) if model is volatility else rng.poisson(np.exp(1 + hidden))


def sampled(model, y, draws=500, chains=2):
    """The parameters' draws, and the seconds with compiling."""
    started = time.perf_counter()
    mcmc = MCMC(
        NUTS(model),
        num_warmup=min(draws, 1000),
        num_samples=draws,
        num_chains=chains,
        chain_method="sequential",
        progress_bar=False,
    )
    mcmc.run(jax.random.key(0), jnp.asarray(y))
    found = {name: np.asarray(each) for name, each in mcmc.get_samples(group_by_chain=True).items() if each.ndim == 2}
    return found, time.perf_counter() - started


def likelihood(model, y, values):
    sites = log_density(paclti.filtered(model), (y,), {}, values)[1]
    return sites["y"]["fn"].log_prob(sites["y"]["value"]).sum()


def on_a_grid(chances):
    grid = np.linspace(-4, 4, 801)
    moves = stats.norm.pdf(grid, POLE * grid[:, None], 0.2)
    belief, total = np.eye(801)[400], 0.0
    for each in chances(grid):
        belief = belief @ (moves / moves.sum(axis=1, keepdims=True)) * each
        total, belief = total + np.log(belief.sum()), belief / belief.sum()
    return total


def accuracy():
    """The exact filters are held against dense algebra and enumeration in the tests."""
    header("1,000 rows", "nats from a grid filter", "the largest gap of a posterior mean, in sd", "the joint run's ESS")
    for model, mean, chances in (
        (volatility, 0.0, lambda y, grid: stats.norm.pdf(y[:, None], 0, np.exp(grid / 2))),
        (counts, 1.0, lambda y, grid: stats.poisson.pmf(y[:, None], np.exp(1 + grid))),
    ):
        y = simulated(model, 1000)
        gap = likelihood(model, jnp.asarray(y), {"q": 0.2, "mean": mean}) - on_a_grid(lambda grid: chances(y, grid))  # noqa: B023
        joint, ours = (sampled(each, y, draws=3000)[0] for each in (model, paclti.filtered(model)))
        apart = max(abs(ours[name].mean() - each.mean()) / each.std() for name, each in joint.items())
        row(model.__name__, f"{gap:.2f}", f"{apart:.2f}", f"{min(map(effective_sample_size, joint.values())):.0f}")


def level_as_a_walk(y):
    walk = numpyro.sample("level", dist.GaussianRandomWalk(scale("q"), len(y)))
    numpyro.sample("y", dist.Normal(walk, scale("r")), obs=y)


def volatility_as_a_walk(y):
    """With Student noise, as NumPyro's own example has it."""
    walk = numpyro.sample("volatility", dist.GaussianRandomWalk(scale("q"), len(y)))
    numpyro.sample("y", dist.StudentT(numpyro.sample("freedom", dist.Exponential(0.1)), 0, jnp.exp(walk)), obs=y)


def draws_a_second(model, y):
    """Of the parameter that mixes worst in one chain of NumPyro's NUTS: without compiling, and with it."""
    started, kernel = time.perf_counter(), NUTS(model)
    first = kernel.init(jax.random.key(0), 1000, None, (y,), {})

    def step(state, _):
        state = kernel.sample(state, (y,), {})
        return state, {name: each for name, each in state.z.items() if not each.ndim}

    chain = jax.jit(lambda state: jax.lax.scan(step, state, length=2000)[1]).lower(first).compile()
    compiled = time.perf_counter()
    least = min(effective_sample_size(np.asarray(each)[None, 1000:]) for each in chain(first).values())
    return least / (time.perf_counter() - np.array([compiled, started]))


def draws():
    """The 1,000 iterations of warm-up are counted."""
    header("1,000 rows", "effective draws a second: as written", "filtered", "ratio", "with compiling")
    for model, source in (
        (level_as_a_walk, level),
        (level, level),
        (trend_and_season, trend_and_season),
        (volatility_as_a_walk, volatility),
        (volatility, volatility),
        (counts, counts),
        (regimes, regimes),
        (regimes_by_hand, regimes),
    ):
        y = jnp.asarray(simulated(source, 1000))
        theirs = draws_a_second(model, y)
        ours = draws_a_second(paclti.filtered(regimes if model is regimes_by_hand else model), y)
        row(model.__name__, *(f"{each:.3g}" for each in (theirs[0], ours[0], *ours / theirs)))


def gradient():
    from dynamax.hidden_markov_model import hmm_filter
    from dynamax.linear_gaussian_ssm.inference import lgssm_filter, make_lgssm_params

    def kalman(moves, reads, noises):
        def theirs(values, y):
            covariance = noises(values) @ noises(values).T + 1e-12 * jnp.eye(len(moves))
            noise = jnp.eye(1) * values["r"] ** 2
            given = make_lgssm_params(jnp.zeros(len(moves)), covariance, moves, covariance, reads[None], noise)
            return lgssm_filter(given, y[:, None]).marginal_loglik

        return theirs

    def forward(values, y):
        moves = jnp.array([[1, 0], [0, 1]]) * (2 * values["stay"] - 1) + 1 - values["stay"]
        chances = dist.Normal(values["gap"] * jnp.arange(2), values["r"]).log_prob(y[:, None])
        return hmm_filter(moves[0], moves, chances).marginal_loglik

    def of_the_trend(values):
        return (
            jnp.zeros((5, 3))
            .at[(0, 0, 1, 2), (0, 1, 1, 2)]
            .set([values["q"], *[0.1 * values["bend"]] * 2, values["s"]])
        )

    structural = jax.scipy.linalg.block_diag(jnp.array([[1.0, 1], [0, 1]]), jnp.vstack([-jnp.ones(3), jnp.eye(2, 3)]))
    header("a gradient on 1,000 rows", "ours, µs", "Dynamax, µs", "log likelihoods differ by")
    for model, values, theirs in (
        (level, {"q": 0.1, "r": 0.5}, kalman(jnp.eye(1), jnp.ones(1), lambda values: jnp.eye(1) * values["q"])),
        (
            trend_and_season,
            {"q": 0.1, "r": 0.5, "bend": 0.1, "s": 0.05},
            kalman(structural, jnp.array([1.0, 0, 1, 0, 0]), of_the_trend),
        ),
        (regimes, {"stay": 0.95, "gap": 2.0, "r": 0.7}, forward),
    ):
        y, times, heights = jnp.asarray(simulated(model, 1000)), [], []
        for each in (lambda values, y, model=model: likelihood(model, y, values), theirs):
            compiled = jax.jit(jax.value_and_grad(each))
            heights.append(compiled(values, y)[0])
            started = time.perf_counter()
            for _ in range(200):
                jax.block_until_ready(compiled(values, y))
            times.append(f"{(time.perf_counter() - started) / 200 * 1e6:.0f}")
        row(model.__name__, *times, f"{abs(heights[0] - heights[1]):.1g}")


def whole():
    y = simulated(level, 2000)
    started = time.perf_counter()
    paclti.certify_numpyro(level, y)
    ours = time.perf_counter() - started
    print(
        f"\nA local level on 2,000 rows: our certificate {ours:.0f} s, four plain chains "
        f"{sampled(level, y, 1000, 4)[1]:.0f} s."
    )


def scaling():
    """Each in a process of its own, for its peak memory."""
    script = (
        "import json, resource, sys, time, paclti, latent_states as own; started = time.perf_counter();"
        "paclti.certify_numpyro(own.level, own.simulated(own.level, int(sys.argv[1])));"
        "print(json.dumps([time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]))"
    )
    header("a local level, rows", "seconds", "peak MiB")
    for rows in (1000, 10_000, 100_000):
        done = subprocess.run(
            [sys.executable, "-c", script, str(rows)], cwd=sys.path[0], capture_output=True, check=True
        )
        row(f"{rows:,}", *(f"{each:.0f}" for each in json.loads(done.stdout)))


def forecast():
    header("2,000 rows", "fit, s", "a forecast of 24 steps, s", "from 10 times the history, s")
    for model in (level, counts):
        y, times = simulated(model, 20_000), [time.perf_counter()]
        cert = paclti.certify_numpyro(model, y[:2000])
        for rows in (2000, 20_000):
            times.append(time.perf_counter())
            cert.forecast(y[:rows], steps=24)
        row(model.__name__, *(f"{each:.2f}" for each in np.diff([*times, time.perf_counter()])))


def coverage():
    """The truth is the uncapped error of some of the draws on 20,000 fresh rows."""
    jax.config.update("jax_compilation_cache_dir", tempfile.mkdtemp())
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    header("model, 600 rows", "filter", "stands", "fails", "bound ÷ true error, median")
    for model in (level, counts, regimes):
        fresh, found = jnp.asarray(simulated(model, 20_000, REPEATS)), []

        @jax.jit
        def error(values, model=model, fresh=fresh):
            site = log_density(paclti.filtered(model), (fresh,), {}, values)[1]["y"]
            return jnp.mean((site["value"] - site["fn"].mean) ** 2)

        for seed in range(REPEATS):
            cert = paclti.certify_numpyro(
                model, simulated(model, 600, seed), seed=seed, chains=2, draws=150, progress=False
            )
            held = cert.trace["posterior"]
            own = [name for name in ("q", "r", "mean", "stay", "gap") if name in held]
            truth = np.mean([error({name: held[name].values[0, draw] for name in own}) for draw in range(0, 150, 15)])
            found.append((cert.reliable, cert.bounds[cert.bound].value / truth))
        stands, ratios = np.transpose(found)
        row(
            model.__name__,
            cert.to_dict()["filter"]["kind"],
            int(stands.sum()),
            np.sum(ratios < 1),
            f"{np.median(ratios):.2f}",
        )


if __name__ == "__main__":
    run(accuracy, draws, gradient, whole, scaling, forecast, coverage)
