"""`paclti.filtered` against a dense Gaussian, a grid filter and enumeration."""

import itertools

import jax
import jax.numpy as jnp
import latent_models as models
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from latent_models import GAUSSIAN, MOVES, SCALES, dense, forward, innovations, likelihood, on_a_grid, scales
from numpyro import handlers
from numpyro.contrib.control_flow import scan
from numpyro.infer import MCMC, NUTS, Predictive
from scipy import special, stats
from scipy.signal import lfilter

import paclti

pytestmark = pytest.mark.versions
ROWS = 24


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def rows(*shape):
    return np.random.default_rng(0).normal(size=shape).cumsum(axis=0) / 2


def summed_out(model, y, values):
    return float(jax.jit(lambda y: likelihood(paclti.filtered(model), y, values))(y))


def smoothed(model, y, values, count):
    draws = {name: jnp.full(count, value) for name, value in values.items()}
    return Predictive(paclti.filtered(model).smoothed, draws, parallel=True)(jax.random.key(0), jnp.asarray(y))


@pytest.mark.parametrize("model", GAUSSIAN)
def test_a_linear_gaussian_state_is_summed_out_exactly(model):
    y = rows(ROWS, *GAUSSIAN[model])
    assert summed_out(model, y, SCALES) == pytest.approx(dense(model, y)[0], abs=1e-8)


@pytest.mark.long
@pytest.mark.parametrize("model", GAUSSIAN)
def test_smoothed_states_have_the_dense_posteriors_mean_and_spread(model):
    y, count = rows(ROWS, *GAUSSIAN[model]), 2000
    _, means, spreads = dense(model, y)
    drawn = smoothed(model, y, SCALES, count)
    for name, mean in means.items():
        assert np.abs((drawn[name].mean(axis=0) - mean) / spreads[name]).max() < 4.5 / count**0.5
        assert np.abs(drawn[name].std(axis=0) / spreads[name] - 1).max() < 4.5 / (2 * count) ** 0.5


def masked(y):
    level = numpyro.sample("level", dist.GaussianRandomWalk(models.STEP, len(y)))
    with handlers.mask(mask=~jnp.isnan(y)):
        numpyro.sample("y", dist.Normal(level, models.NOISE), obs=jnp.nan_to_num(y))


def imputed(y):
    level = numpyro.sample("level", dist.GaussianRandomWalk(models.STEP, len(y)))
    numpyro.sample("y", dist.Normal(level, models.NOISE), obs=jnp.nan_to_num(y), obs_mask=~jnp.isnan(y))


@pytest.mark.parametrize("model", [models.as_a_walk, masked, imputed])
def test_the_state_runs_on_across_missing_outputs(model):
    y = rows(ROWS)
    y[[0, 7, 8, 9, 23]] = np.nan
    seen = np.flatnonzero(~np.isnan(y))
    covariance = models.STEP**2 * np.minimum.outer(seen + 1, seen + 1) + models.NOISE**2 * np.eye(len(seen))
    assert summed_out(model, y, SCALES) == pytest.approx(stats.multivariate_normal(cov=covariance).logpdf(y[seen]))
    slope = jax.jit(jax.grad(lambda values: likelihood(paclti.filtered(model), y, values)))(SCALES)
    assert np.isfinite(list(slope.values())).all()


STATE = lfilter([0.2], [1, -0.9], np.random.default_rng(0).normal(size=1000))
LAWS = {
    "volatility": (lambda s: dist.StudentT(5.0, 0.0, jnp.exp(s)), lambda s: stats.t(5, 0, np.exp(s))),
    "counts": (lambda s: dist.Poisson(jnp.exp(1 + s)), lambda s: stats.poisson(np.exp(1 + s))),
    "large counts": (lambda s: dist.Poisson(jnp.exp(6 + s)), lambda s: stats.poisson(np.exp(6 + s))),
    "outliers": (lambda s: dist.StudentT(4.0, s, 0.3), lambda s: stats.t(4, s, 0.3)),
    "events": (lambda s: dist.Bernoulli(logits=3 * s), lambda s: stats.bernoulli(special.expit(3 * s))),
    "mean and scale": (lambda s: dist.Normal(s, jnp.exp(s / 2)), lambda s: stats.norm(s, np.exp(s / 2))),
}


@pytest.mark.parametrize("name", LAWS)
def test_quadrature_is_within_a_nat_of_a_grid_filter_on_a_thousand_rows(name):
    ours, theirs = LAWS[name]
    y = theirs(STATE).rvs(random_state=1)

    def model(y):
        steps = numpyro.sample("q", dist.HalfNormal(1)) * innovations(len(y))
        numpyro.sample("y", ours(jax.lax.scan(lambda s, e: (0.9 * s + e,) * 2, 0.0, steps)[1]), obs=y)

    def chances(grid):
        law = theirs(grid)
        return (law.pmf if hasattr(law, "pmf") else law.pdf)(y[:, None])

    def exact(q):
        return on_a_grid(0.9, q, chances, reach=3)

    value, slope = jax.jit(jax.value_and_grad(lambda q: likelihood(paclti.filtered(model), y, {"q": q})))(0.2)
    assert value == pytest.approx(exact(0.2), abs=1)
    # The posterior's sd is about 0.015, so a slope that is off by 15 would move its mean by a quarter of that.
    assert slope == pytest.approx((exact(0.201) - exact(0.199)) / 0.002, abs=15)


def test_the_likelihood_is_smooth_where_a_chain_may_start():
    """NUTS gets stuck where the value jumps by much more than its gradient says."""
    y = LAWS["volatility"][1](STATE).rvs(random_state=1)

    def model(y):
        walk = numpyro.sample("walk", dist.GaussianRandomWalk(numpyro.sample("q", dist.HalfNormal(1)), len(y)))
        numpyro.sample("y", LAWS["volatility"][0](walk), obs=y)

    at = jax.jit(jax.value_and_grad(lambda q: likelihood(paclti.filtered(model), y, {"q": q})))
    values, slopes = np.transpose([at(q) for q in np.linspace(2, 2.05, 51)])
    assert np.abs(np.diff(values) - 0.001 * slopes[1:]).max() < 0.1


@pytest.mark.parametrize("is_read_first", [False, True])
def test_a_lognormal_state_stays_positive_where_counts_are_often_0(is_read_first):
    y = stats.poisson(np.exp(2 * STATE)).rvs(random_state=1)

    def model(y):
        q = numpyro.sample("q", dist.HalfNormal(1))

        def step(rate, count):
            following = numpyro.sample("rate", dist.LogNormal(0.9 * jnp.log(rate), q))
            numpyro.sample("y", dist.Poisson(rate if is_read_first else following), obs=count)
            return following, None

        scan(step, 1.0, y)

    first, later = np.split(y, [int(is_read_first)])
    exact = on_a_grid(0.9, 0.4, lambda grid: stats.poisson(np.exp(grid)).pmf(later[:, None]))
    assert summed_out(model, y, {"q": 0.4}) == pytest.approx(exact + stats.poisson(1).logpmf(first).sum(), abs=1)


def regime(moves, state):
    return numpyro.sample("regime", dist.Categorical(jnp.asarray(moves)[state]), infer={"enumerate": "parallel"})


def observe(state, reading, name="y"):
    numpyro.sample(name, dist.Normal(2.0 * state, 1.0), obs=reading)


def two_regimes(y):
    def step(state, reading):
        observe(state := regime(MOVES, state), reading)
        return state, None

    scan(step, 0, y)


def carrying_the_chances(y):
    def step(chances, reading):
        observe(state := numpyro.sample("regime", dist.Categorical(chances)), reading)
        return jnp.asarray(MOVES)[state], None

    scan(step, jnp.asarray(MOVES[0]), y)


def with_a_first_row_apart(y):
    first = numpyro.sample("first", dist.Categorical(jnp.asarray(MOVES[0])))
    observe(first, y[0], "y0")

    def step(state, reading):
        observe(state := regime(MOVES, state), reading)
        return state, None

    scan(step, first, y[1:])


def observed_after_the_scan(y):
    first = numpyro.sample("first", dist.Categorical(jnp.asarray(MOVES[0])))
    later = scan(lambda state, _: (regime(MOVES, state),) * 2, first, None, length=len(y) - 1)[1]
    observe(jnp.append(first, later), y)


def by_flips(y):
    def step(state, reading):
        flips = numpyro.sample("flips", dist.Bernoulli(jnp.asarray(MOVES)[state, 1 - state]))
        observe(state := numpyro.deterministic("regime", (state + flips) % 2), reading)
        return state, None

    scan(step, 0, y)


@pytest.mark.parametrize(
    "model", [two_regimes, carrying_the_chances, with_a_first_row_apart, observed_after_the_scan, by_flips]
)
def test_a_finite_state_agrees_with_the_sum_over_all_paths(model):
    y, count = np.array([0.1, 2.5, 1.0, 2.0, -0.5, 0.9, 1.2, 3.0]), 4000
    paths = np.array(list(itertools.product([0, 1], repeat=len(y))))
    chances = MOVES[np.pad(paths, ((0, 0), (1, 0)))[:, :-1], paths] * stats.norm.pdf(y, 2 * paths)
    joint = chances.prod(axis=1)
    assert summed_out(model, y, {}) == pytest.approx(np.log(joint.sum()))
    drawn = Predictive(paclti.filtered(model).smoothed, num_samples=count, parallel=True)(jax.random.key(0), y)
    exact = (joint @ paths / joint.sum())[-7:]
    assert drawn["regime"].mean(axis=0)[-7:] == pytest.approx(exact, abs=4 * 0.5 / count**0.5)


def test_a_regime_that_remembers_two_rows():
    def model(y):
        def step(carry, reading):
            state = regime(MOVES, carry[0])
            numpyro.sample("y", dist.Normal(2.0 * state - carry[1], 1.0), obs=reading)
            return (state, carry[0]), None

        scan(step, (0, 0), y)

    y = rows(ROWS)
    triples = np.array(list(itertools.product([0, 1], repeat=3)))
    follows = (triples[:, None, :2] == triples[None, :, 1:]).all(axis=-1)
    moves = follows * MOVES[triples[:, None, 0], triples[None, :, 0]]
    exact = forward(moves, np.eye(8)[0], stats.norm.pdf(y[:, None], 2 * triples[:, 0] - triples[:, 2]))
    assert summed_out(model, y, {}) == pytest.approx(exact)


@pytest.mark.parametrize(
    ("use", "named"),
    [
        (lambda level, y: numpyro.sample("y", dist.Normal(level - level.mean(), 1), obs=y), "reduce_sum"),
        (lambda level, y: numpyro.sample("y", dist.Normal(level[::-1], 1), obs=y), "rev"),
        (lambda level, y: numpyro.sample("y", dist.Normal(level - level[-1], 1), obs=y), "last rows"),
        (lambda level, y: numpyro.factor("fit", -((y - level) ** 2)), "row by row"),
        (lambda level, y: numpyro.factor("fit", -((y - level) ** 2).sum()), "row by row"),
        (lambda level, y: numpyro.sample("y", dist.Normal(0, 1), obs=y - level), "row by row"),
    ],
)
def test_what_cannot_be_filtered_is_refused_by_site_and_operation(use, named):
    def model(y):
        use(numpyro.sample("level", dist.GaussianRandomWalk(1.0, len(y))), y)

    with pytest.raises(paclti.InputError, match=f"'level'.*{named}"):
        likelihood(paclti.filtered(model, sites="level"), rows(ROWS), {})


def test_a_state_with_heavy_tails_is_refused():
    def model(y):
        steps = numpyro.sample("steps", dist.StudentT(3.0).expand([len(y)]))
        numpyro.sample("y", dist.Normal(steps.cumsum(), 1), obs=y)

    with pytest.raises(paclti.InputError, match=r"'steps'.*StudentT"):
        likelihood(paclti.filtered(model), rows(ROWS), {})


def test_a_model_without_such_latents_stays_as_it_is():
    def model(y):
        months = numpyro.sample("months", dist.Normal(0, 1).expand([12]))
        numpyro.sample("y", dist.Normal(months[np.arange(len(y)) % 12], scales()[1]), obs=y)

    values = SCALES | {"months": jnp.arange(12.0)}
    assert likelihood(paclti.filtered(model), rows(ROWS), values) == likelihood(model, rows(ROWS), values)


@pytest.mark.long
def test_numpyros_own_nuts_in_single_precision_finds_the_posterior_of_quadrature():
    y = np.random.default_rng(0).normal(size=(2, 200)) * [[0.3], [0.5]]
    y = y[0].cumsum() + y[1]
    grid = np.linspace(0.05, 0.8, 60)
    sizes, axes = np.linalg.eigh(np.minimum.outer(*[np.arange(1.0, 201)] * 2))
    variances = grid[:, None, None] ** 2 * sizes + grid[:, None] ** 2
    log_weights = (
        -(np.log(variances) + (y @ axes) ** 2 / variances).sum(axis=-1) / 2 - np.add.outer(grid**2, grid**2) / 2
    )
    weights = special.softmax(log_weights)
    with jax.enable_x64(False):
        mcmc = MCMC(NUTS(paclti.filtered(models.as_a_scan)), num_warmup=300, num_samples=2000, progress_bar=False)
        mcmc.run(jax.random.key(0), y.astype(np.float32))
        draws = {name: np.array(each, float) for name, each in mcmc.get_samples().items()}
    assert set(draws) == {"q", "r"}
    for name, marginal in (("q", weights.sum(axis=1)), ("r", weights.sum(axis=0))):
        assert draws[name].mean() == pytest.approx(marginal @ grid, abs=4 * draws[name].std() / 500**0.5)


def test_second_derivatives_agree_with_differences_of_the_gradient():
    y = rows(60)

    def height(sizes):
        return likelihood(paclti.filtered(models.as_a_sum), y, {"q": sizes[0], "r": sizes[1]})

    at, slope = jnp.array([0.3, 0.9]), jax.jit(jax.grad(height))
    differences = [(slope(at + step) - slope(at - step)) / 0.02 for step in 0.01 * np.eye(2)]
    np.testing.assert_allclose(jax.jit(jax.hessian(height))(at), differences, rtol=0.02)
