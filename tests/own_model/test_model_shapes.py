"""NumPyro models in the shapes that people write them, with no line of ours."""

import pickle
import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.contrib.control_flow import scan
from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO, autoguide
from scipy import stats
from scipy.signal import lfilter
from scipy.special import logsumexp

import paclti
from paclti.own_model.call import Argument, Call, OwnModel
from paclti.stepping.sites import ByRow

QUICK = {"chains": 2, "draws": 300, "warmup": 200}
MODELS = Path(__file__).parents[2] / "models"
NOISE = np.random.default_rng(0).normal(size=(2, 1000))
Y = 4 + lfilter([1], [1, -0.6], NOISE[0])


def codes(cert):
    return {each.code for each in cert.warnings}


def ar1(y, family=dist.Normal):
    level = numpyro.sample("level", dist.Normal(0, 10))
    slope = numpyro.sample("slope", dist.Normal(0, 1))
    numpyro.sample("obs", family(level + slope * y[:-1], 1.0), obs=y[1:])


def student(mean, scale):
    return dist.StudentT(3, mean, scale)


def wave(y):
    height = numpyro.sample("height", dist.HalfNormal(3))
    rate = numpyro.sample("rate", dist.Uniform(1, 2))
    numpyro.sample("y", dist.Normal(height * jnp.sin(rate * y[:-1]), 0.4), obs=y[1:])


def waves(rows=1000):
    y = np.zeros(rows)
    for t in range(1, rows):
        y[t] = 2 * np.sin(1.5 * y[t - 1]) + 0.4 * NOISE[0, t]
    return y


def conjugate(*series):
    """The mean and covariance of (level, slope) in `ar1`."""
    design = np.vstack([np.column_stack([np.ones(len(y) - 1), y[:-1]]) for y in series])
    covariance = np.linalg.inv(np.diag([0.01, 1]) + design.T @ design)
    return covariance @ design.T @ np.concatenate([y[1:] for y in series]), covariance


def gaussian_kl(first, second):
    ratio = np.linalg.solve(second[1], first[1])
    gap = first[0] - second[0]
    return (np.trace(ratio) - 2 - np.linalg.slogdet(ratio)[1] + gap @ np.linalg.solve(second[1], gap)) / 2


def assert_kl(cert, exact):
    found = cert.to_dict()["divergence"]
    assert found["kl"] == pytest.approx(exact, abs=4 * found["kl_mcse"]) and found["kl_mcse"] < 0.2


@pytest.fixture(scope="module")
def line():
    return paclti.certify_numpyro(ar1, Y, horizons=[3], log_likelihood=True, **QUICK)


@pytest.fixture(scope="module")
def curved():
    return paclti.certify_numpyro(wave, waves(), holdout=0.1, **QUICK)


def test_an_intercept_is_covered_by_every_bound_and_kept_in_the_file(line, tmp_path):
    assert_kl(line, gaussian_kl(conjugate(Y), conjugate(Y[:525])))
    assert line.reliable and all(1 < each.value < 10 for each in line.bounds.values())
    line.save(tmp_path / "run.nc")
    loaded = paclti.load(tmp_path / "run.nc")
    level, slope = (loaded.trace["posterior"][name].values for name in ("level", "slope"))
    np.testing.assert_allclose(loaded.predict(Y)[1:], level.mean() + slope.mean() * Y[:-1], atol=1e-8)
    ahead = np.mean(level * (1 + slope + slope**2)) + np.mean(slope**3) * Y[:-3]
    np.testing.assert_allclose(loaded.predict(Y, steps=3)[3:], ahead, atol=1e-8)
    errors = Y[525:] - level[..., None] - slope[..., None] * Y[524:-1]
    assert line.empirical_loss == pytest.approx(np.mean(errors**2)) and "You vouch" in line.verdict


def test_the_trace_holds_the_models_own_likelihood_and_prior(line):
    level, slope = (line.trace["posterior"][name].values[1, 7] for name in ("level", "slope"))
    expected = stats.norm.logpdf(Y[525:], level + slope * Y[524:-1])
    np.testing.assert_allclose(line.trace["log_likelihood"]["obs"].values[1, 7], expected)
    assert set(line.trace["log_prior"]) == {"level", "slope"}
    assert line.trace["log_prior"]["slope"].values[1, 7] == pytest.approx(stats.norm.logpdf(slope))
    simulated = line.trace["posterior_predictive"]["obs"].values[1, 7]
    assert stats.kstest(simulated - level - slope * Y[524:-1], "norm").pvalue > 0.001


def test_the_leave_future_out_score_is_the_exact_one(line):
    exact = 0
    for t in range(525, 1000):
        mean, covariance = conjugate(Y[:t])
        row = np.array([1, Y[t - 1]])
        exact += stats.norm.logpdf(Y[t], row @ mean, np.sqrt(1 + row @ covariance @ row))
    table = paclti.compare_models({"line": line, "arx": paclti.certify(Y, order=2, family="arx")})
    found = table.to_dict()["models"]
    assert found["line"]["elpd"] == pytest.approx(exact, abs=0.5) and not found["line"]["beats"] + found["arx"]["beats"]
    assert "arx" in repr(table) and "arx" in table._repr_html_() and len(table.plot().get_yticks()) == 2
    with pytest.raises(paclti.InputError, match="different data"):
        paclti.compare_models({"line": line, "other": paclti.certify(Y + 1, order=2, family="arx")})


def test_a_nonlinear_model_has_the_model_free_bound_and_says_what_it_lacks(curved):
    assert curved.reliable and 0.16 < curved.bounds["model-free"].value < 0.3 and curved.skill["last"].shown
    assert not np.isfinite(curved.bounds["renyi"].value) and "not linear" in dict(curved.warnings)["not_linear"]
    assert "model-free" in curved.details() and curved.to_html() and curved.diagnose().rungs
    for lacking in (curved.plant, curved.model):
        with pytest.raises(paclti.InputError, match="not linear"):
            lacking()
    linear = paclti.certify(waves(), order=2, family="arx", holdout=0.1)
    found = paclti.compare_models({"line": linear, "wave": curved}).to_dict()["models"]
    assert found["wave"]["beats"] == ["line"] and not found["line"]["beats"] and found["line"]["rank"] == 1


def test_a_saved_nonlinear_certificate_needs_its_model_only_to_predict(curved, tmp_path):
    y = waves()
    curved.save(tmp_path / "run.nc")
    bare = paclti.load(tmp_path / "run.nc")
    assert bare.to_dict() == curved.to_dict() and repr(bare) == repr(curved)
    with pytest.raises(paclti.InputError, match="model=model"):
        bare.predict(y)
    with pytest.raises(paclti.InputError, match="not the certificate's model"):
        paclti.load(tmp_path / "run.nc", model=ar1)
    whole = paclti.load(tmp_path / "run.nc", model=wave)
    predicted = whole.predict(y)
    np.testing.assert_allclose(predicted, curved.predict(y))
    np.testing.assert_allclose(predicted[1:], 2 * np.sin(1.5 * y[:-1]), atol=0.2)
    band = whole.predict_interval(y)
    assert np.mean((band.lower <= y) & (y <= band.upper)) == pytest.approx(0.9, abs=0.03)
    watch = whole.monitor()
    assert not any(watch.update(value) for value in y[:100])
    watch = pickle.loads(pickle.dumps(watch))
    assert np.ravel(watch.predict()) == pytest.approx(predicted[100])
    assert any(watch.update(value) for value in 3 * NOISE[1, :100]) and whole.validate(y).loss < 0.2


def reading(future):
    def model(y):
        slope = numpyro.sample("slope", dist.Normal(0, 1).expand([2]))
        numpyro.sample("y", dist.Normal(slope[0] * y[:-1] + slope[1] * future(y), 1.0), obs=y[1:])

    return model


def noise_reads_its_row(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("a", dist.Normal()) * y[:-1], 0.1 + y[1:] ** 2), obs=y[1:])


def observes_logarithms(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("a", dist.Normal()), 1.0), obs=jnp.log(9 + y))


def latent_path(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("path", dist.GaussianRandomWalk(0.3, len(y))), 1.0), obs=y)


def latent_in_scan(y):
    def step(level, value):
        level = numpyro.sample("state", dist.Normal(level, 1.0))
        numpyro.sample("y", dist.Normal(level, 1.0), obs=value)
        return level, None

    scan(step, 0.0, y)


def broadcasts(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("a", dist.Normal()) * y.reshape(-1, 1)[:-1], 1), obs=y.ravel()[1:])


def observes_twice(y):
    ar1(y)
    numpyro.sample("again", dist.Normal(0, 9), obs=y)


def scales_its_prior(y):
    numpyro.sample("spare", dist.HalfNormal(y.std()))
    ar1(y)


@pytest.mark.parametrize(
    ("model", "keywords", "message"),
    [
        (reading(lambda y: y[1:]), {}, "'y' reads the very row"),
        (reading(lambda y: y.mean()), {}, "'y' reads"),
        (reading(lambda y: y.max()), {}, "'y' reads"),
        (reading(lambda y: jnp.roll(y, -1)[1:]), {}, "'y' reads"),
        (reading(lambda y: jnp.linspace(0, 1, len(y) - 1)), {}, "how many rows"),
        (noise_reads_its_row, {}, "noise level of the site 'y'"),
        (observes_logarithms, {}, "one for one"),
        (latent_path, {}, "no parameter to learn"),
        (latent_in_scan, {}, "no parameter to learn"),
        (broadcasts, {}, "broadcast"),
        (observes_twice, {}, "observed="),
        (lambda y: ar1(Y), {}, "ignores its argument"),
        (scales_its_prior, {"prior_fraction": 0}, "'spare' depends on the data"),
        (lambda y, period: ar1(y), {"model_kwargs": {"perod": 3}}, "Did you mean 'period'"),
        (ar1, {"posterior": {"b": np.ones((100, 1))}}, "of another model"),
        (ar1, {"order": 2}, "'order' is not known"),
    ],
)
def test_what_would_make_the_bound_false_is_refused_before_sampling(model, keywords, message):
    with pytest.raises(paclti.InputError, match=message):
        paclti.certify_numpyro(model, Y[:400], **keywords)


@pytest.mark.long
def test_experiments_and_gaps_share_one_prior():
    first, second = Y[:600].copy(), Y[600:]
    first[[200, 333]] = np.nan
    cert = paclti.certify_numpyro(ar1, [first, second], chains=2)
    mean, covariance = conjugate(Y[:200], Y[201:333], Y[334:600], second)
    slope = cert.trace["posterior"]["slope"].values
    assert slope.mean() == pytest.approx(mean[1], abs=0.004) and slope.var() == pytest.approx(covariance[1, 1], rel=0.2)
    assert cert.to_dict()["segments"] == 2 and np.isfinite(cert.bounds["kl"].value)
    guided = paclti.certify_numpyro(ar1, [first, second], guide=autoguide.AutoMultivariateNormal, **QUICK)
    assert guided.to_dict()["guide"]["kl_to_gibbs"] < 0.15


@pytest.mark.long
def test_a_var_in_scan_with_a_site_called_a_and_a_plate_called_d():
    def var(data, covariates=None):
        with numpyro.plate("D", 2):
            level = numpyro.sample("C", dist.Normal(0, 5))
        A = numpyro.sample("A", dist.Normal(0, 1).expand([2, 2]).to_event(2))
        root = numpyro.sample("root", dist.LKJCholesky(2))

        def step(before, t):
            numpyro.sample("obs", dist.MultivariateNormal(level + A @ before, scale_tril=root), obs=data[t])
            return data[t], None

        scan(step, data[0], jnp.arange(1, len(data)))

    y = np.column_stack([Y, 0.5 * np.roll(Y, 1) + NOISE[1]])
    cert = paclti.certify_numpyro(var, y, **QUICK)
    drawn = cert.trace["posterior"].mean(["chain", "draw"])
    np.testing.assert_allclose(cert.predict(y)[1:], drawn["C"].values + y[:-1] @ drawn["A"].values.T, atol=1e-8)
    assert cert.reliable and 2 < cert.bounds["kl"].value < 3


def holt_winters(y, period):
    rates = numpyro.sample("rates", dist.Beta(2, 4).expand([2]))
    noise = numpyro.sample("noise", dist.HalfNormal(jnp.std(y)))

    def step(state, t):
        level, season = state
        error = numpyro.sample("pred", dist.Normal(level + season[0], noise)) - level - season[0]
        return (level + rates[0] * error, jnp.append(season[1:], season[0] + rates[1] * error)), None

    start = y[:period].mean()
    with numpyro.handlers.condition(data={"pred": y}):
        scan(step, (start, y[:period] - start), jnp.arange(len(y)))


@pytest.mark.long
def test_holt_winters_under_condition_with_the_users_own_draws():
    level, season, y = 50.0, [3.0, -1.0, 0.0, -2.0], []
    for error in NOISE[0]:
        y.append(level + season[0] + error)
        level, season = level + 0.3 * error, [*season[1:], season[0] + 0.25 * error]
    mcmc = MCMC(NUTS(holt_winters), num_warmup=300, num_samples=600, progress_bar=False)
    mcmc.run(jax.random.key(0), jnp.array(y), 4)
    cert = paclti.certify_numpyro(holt_winters, np.array(y), model_kwargs={"period": 4}, posterior=mcmc, **QUICK)
    np.testing.assert_allclose(cert.trace["posterior"]["rates"].values[0], mcmc.get_samples()["rates"], rtol=1e-5)
    assert 1 < cert.bounds["model-free"].value < 1.6 and np.isfinite(cert.bounds["renyi"].value)
    assert np.mean((y - cert.predict(np.array(y)))[525:] ** 2) == pytest.approx(np.mean(NOISE[0, 525:] ** 2), rel=0.02)


@pytest.mark.long
def test_an_armax_that_observes_its_residuals_gets_its_plant():
    def armax(y, x):
        a, b, c = numpyro.sample("abc", dist.Uniform(-1, 1).expand([3]))

        def step(error, row):
            error = row[0] - a * row[1] - b * row[2] - c * error
            return error, error

        errors = jax.lax.scan(step, 0.0, (y[1:], y[:-1], x[:-1]))[1]
        numpyro.sample("error", dist.Normal(0, numpyro.sample("noise", dist.HalfNormal(2))), obs=errors)

    y = lfilter([0, 0.8], [1, -0.6], NOISE[1]) + lfilter([1, 0.5], [1, -0.6], 0.3 * NOISE[0])
    cert = paclti.certify_numpyro(armax, y, NOISE[1], **QUICK)
    a, b, c = np.moveaxis(cert.trace["posterior"]["abc"].values, -1, 0)
    np.testing.assert_allclose(cert.trace["posterior"]["steady_state_gain"].values[..., 0, 0], b / (1 - a), rtol=1e-6)
    np.testing.assert_allclose(
        cert.trace["posterior"]["impulse_response"].values[..., 2, 0, 1], (a + c) * c**2, atol=1e-8
    )
    assert cert.plant().gain.mean.item() == pytest.approx(2, rel=0.1) and cert.model().loss_bound < 0.2


@pytest.mark.long
def test_counts_keep_their_integers_and_are_drawn_as_counts():
    def counts(y):
        base = numpyro.sample("base", dist.Normal(0, 2))
        slope = numpyro.sample("slope", dist.Normal(0, 1))
        table = jnp.log1p(jnp.arange(200))
        numpyro.sample("obs", dist.Poisson(jnp.exp(base + slope * table[y[:-1]])), obs=y[1:])

    rng, y = np.random.default_rng(0), [3]
    for _ in range(1500):
        y.append(rng.poisson(np.exp(0.6 + 0.6 * np.log1p(y[-1]))))
    cert = paclti.certify_numpyro(counts, np.array(y), **QUICK)
    drawn = cert.trace["posterior_predictive"]["obs"].values
    assert cert.reliable and np.mean(y) < cert.bounds["model-free"].value < 1.5 * np.mean(y)
    assert np.array_equal(drawn, drawn.round()) and drawn.min() >= 0
    checked = paclti.prior_predictive(np.array(y), model=counts, **QUICK)
    assert checked["prior_predictive"]["obs"].std() > 2 * checked["learned_prior_predictive"]["obs"].std()


@pytest.mark.long
def test_the_models_that_come_with_the_project():
    local_level = runpy.run_path(str(MODELS / "local_level.py"))["local_level"]
    cert = paclti.certify_numpyro(local_level, 20 + 0.5 * np.cumsum(NOISE[1]) + NOISE[0], **QUICK)
    steady = 1 + (0.25 + np.sqrt(0.25**2 + 1)) / 2  # the Riccati equation's solution, and the noise
    assert cert.empirical_loss == pytest.approx(steady, rel=0.2) and np.isfinite(cert.bounds["renyi"].value)
    network = runpy.run_path(str(MODELS / "recurrent_network.py"))["recurrent_network"]
    y = np.zeros(1000)
    for t in range(1, 1000):
        y[t] = -np.tanh(3 * y[t - 1]) + 0.4 * NOISE[0, t]
    cert = paclti.certify_numpyro(network, y, **QUICK)
    assert 0.16 < cert.bounds["model-free"].value < 0.3 and cert.reliable and not cert.monitor().update(0.1)


@pytest.mark.long
def test_a_fixed_prior_with_constrained_sites_against_quadrature():
    y = lfilter([0.05], [1, -0.6], NOISE[0, :200])

    def model(y):
        a, noise = numpyro.sample("a", dist.Uniform(-1, 1)), numpyro.sample("noise", dist.Uniform(0.02, 0.2))
        numpyro.sample("y", dist.Normal(a * y[:-1], noise), obs=y[1:])

    a, noise = np.meshgrid(np.linspace(-1, 1, 400), np.linspace(0.02, 0.2, 600))
    squares = y[1:] @ y[1:] - 2 * a * (y[1:] @ y[:-1]) + a**2 * (y[:-1] @ y[:-1])
    log_mass = -199 * np.log(noise) - squares / (2 * noise**2)
    log_mass -= logsumexp(log_mass)
    exact = np.sum(np.exp(log_mass) * log_mass) + np.log(log_mass.size)
    found = paclti.compare(y, model=model, guides=["full"], prior_fraction=0, chains=2)
    assert_kl(found["nuts"], exact)
    assert found["full"].to_dict()["divergence"]["kl"] == pytest.approx(exact, abs=0.3)


@pytest.mark.long
def test_numpy_on_the_data_an_improper_prior_a_subsampling_plate_and_a_support_from_the_data():
    def model(y):
        level = numpyro.sample("level", dist.ImproperUniform(dist.constraints.real, (), ()))
        slope = numpyro.sample("slope", dist.Normal(0, 1))
        noise = numpyro.sample("noise", dist.Uniform(0, 3 * float(np.diff(y).std())))
        with numpyro.plate("rows", len(y) - 1, subsample_size=50) as picked:
            numpyro.sample(
                "y", dist.Normal(level + slope * jnp.array(y[:-1])[picked], noise), obs=jnp.array(y[1:])[picked]
            )

    cert = paclti.certify_numpyro(model, Y, **QUICK)
    mean, covariance = conjugate(Y)
    slope = cert.trace["posterior"]["slope"].values
    assert slope.mean() == pytest.approx(mean[1], abs=0.01) and slope.var() == pytest.approx(covariance[1, 1], rel=0.35)


@pytest.mark.long
def test_a_centred_funnel_is_sampled_and_bad_draws_are_diagnosed_by_site():
    def funnel(y):
        spread = numpyro.sample("spread", dist.HalfCauchy(1))
        slopes = numpyro.sample("slopes", dist.Normal(0, spread).expand([6]))
        mean = sum(slopes[lag] * y[5 - lag : -1 - lag] for lag in range(6))
        numpyro.sample("y", dist.Normal(mean, 1.0), obs=y[6:])

    cert = paclti.certify_numpyro(funnel, NOISE[0], **QUICK)
    assert cert.empirical_loss == pytest.approx(np.mean(NOISE[0, 525:] ** 2), rel=0.02)
    stuck = dict(zip(("level", "slope"), np.random.default_rng(0).normal(size=(2, 2, 200)) * 0.02, strict=True))
    stuck["level"] += [[1.6], [3.0]]
    stuck["slope"] += 0.6
    cert = paclti.certify_numpyro(ar1, Y, posterior=stuck, **QUICK)
    assert not cert.reliable and "'level'" in cert.diagnose().advice[0] and "order" not in repr(cert.diagnose())


@pytest.mark.long
def test_all_four_guides_and_how_narrow_each_is():
    found = paclti.compare(Y, model=ar1, model_kwargs={"family": student}, **QUICK)
    assert list(found) == ["nuts", "diagonal", "full", "laplace", "flow"] and "Pareto k" in repr(found)
    covariance = conjugate(Y)[1]
    mean_field = np.sqrt(1 - covariance[0, 1] ** 2 / covariance[0, 0] / covariance[1, 1])
    assert found["diagonal"].to_dict()["guide"]["width"] == pytest.approx(mean_field, rel=0.3)
    assert "narrow_guide" in codes(found["diagonal"]) - codes(found["laplace"])


@pytest.mark.long
def test_trained_parameters_are_used_and_paid_for():
    def with_noise(y):
        noise = numpyro.param("noise", 5.0, constraint=dist.constraints.positive)
        numpyro.sample("y", dist.Normal(numpyro.sample("slope", dist.Normal(0, 1)) * y[:-1], noise), obs=y[1:])

    def with_level(y):
        mean = numpyro.param("level", 0.0) + numpyro.sample("slope", dist.Normal(0, 1)) * y[:-1]
        numpyro.sample("y", dist.Normal(mean, 1.0), obs=y[1:])

    cert = paclti.certify_numpyro(with_noise, Y - 4, guide=autoguide.AutoNormal, **QUICK)
    assert cert.reliable and cert.to_dict()["guide"]["kl_to_gibbs"] < 0.2
    guide = autoguide.AutoNormal(with_level)
    trained = SVI(with_level, guide, numpyro.optim.Adam(0.005), Trace_ELBO()).run(
        jax.random.key(0), 6000, Y, progress_bar=False
    )
    cert = paclti.certify_numpyro(with_level, Y, guide=guide, params=trained, **QUICK)
    assert cert.empirical_loss < 1.1 and not cert.reliable and "trained_parameters" in codes(cert)


@pytest.mark.long
def test_a_scaled_likelihood_is_the_one_that_given_draws_are_held_against():
    def tempered(y):
        slope = numpyro.sample("slope", dist.Normal(0, 1))
        with numpyro.handlers.scale(scale=0.1):
            numpyro.sample("y", dist.Normal(slope * y[:-1], 1.0), obs=y[1:])

    y = Y - 4

    def draws(scale):
        precision = 1 + scale * y[:-1] @ y[:-1]
        return {"slope": np.random.default_rng(0).normal(scale * y[1:] @ y[:-1] / precision, precision**-0.5, 1000)}

    assert paclti.certify_numpyro(tempered, y, posterior=draws(0.1), **QUICK).reliable
    with pytest.raises(paclti.InputError, match="other data"):
        paclti.certify_numpyro(tempered, y, posterior=draws(1.0), **QUICK)


@pytest.mark.long
def test_a_model_with_a_term_in_time_is_run_from_the_records_first_row():
    def cycle(y):
        height = numpyro.sample("height", dist.Normal(0, 5))
        numpyro.sample("y", dist.Normal(height * jnp.sin(jnp.arange(len(y))), 1.0), obs=y)

    y = 3 * np.sin(np.arange(1000)) + NOISE[0]
    cert = paclti.certify_numpyro(cycle, y[:800], **QUICK)
    with pytest.raises(paclti.InputError, match="record followed by the new rows"):
        cert.predict(y[800:])
    watch = cert.monitor()
    assert not watch.run(y[:800]) and watch.run(y[800:990]).loss == pytest.approx(
        np.mean(NOISE[0, 800:990] ** 2), rel=0.03
    )
    assert watch.predict().item() == pytest.approx(cert.predict(y)[990])


SCANNED = {
    "student": lambda mean: dist.StudentT(6.0, mean, 1.0),
    "negative binomial": lambda mean: dist.NegativeBinomial2(mean, 3.0),
    "zero-inflated": lambda mean: dist.ZeroInflatedPoisson(0.3, mean),
    "log-normal": lambda mean: dist.LogNormal(jnp.log(mean), 0.3),
    "asymmetric": lambda mean: dist.AsymmetricLaplace(mean, 1.0, 0.7),
    "mixture": lambda mean: dist.MixtureSameFamily(
        dist.Categorical(jnp.array([0.3, 0.7])), dist.Normal(jnp.stack([mean, mean + 2]), 1.0)
    ),
}


@pytest.mark.parametrize("name", SCANNED)
def test_a_distribution_inside_scan_gives_each_rows_own_mean_and_noise(name):
    def model(y):
        scale = numpyro.sample("scale", dist.HalfNormal(1))
        start = jnp.float32(1)  # as a network's state often is
        scan(lambda last, value: (numpyro.sample("y", SCANNED[name](scale * last), obs=value), None), start, y)

    rows = np.tile([[5.0], [1.0]], (2000, 1))
    call = Call(y=Argument("y", is_flat=True), x=[], inputs=0, offsets=[0], delays=[0])
    with jax.enable_x64(True):
        by_row = ByRow(OwnModel(model, {}, call).at(jnp.array(rows), {"scale": 1.0})["y"], 0)
        errors, noise = (np.asarray(each)[1::2] for each in (by_row.errors(), by_row.drawn(jax.random.key(0)) - rows))
    law = SCANNED[name](5.0)
    np.testing.assert_allclose(errors, 1 - law.mean, rtol=1e-5)
    assert abs(noise.mean() + 1 - law.mean) < 4 * np.sqrt(law.variance / len(noise))
    assert noise.var() == pytest.approx(law.variance, rel=0.25)  # four standard errors, at a kurtosis of 9


@pytest.mark.long
def test_a_frames_columns_go_to_the_parameters_of_their_names():
    def model(day, sales, price):
        effects = numpyro.sample("effects", dist.Normal(0, 3).expand([2]))
        slope = numpyro.sample("slope", dist.Normal(0, 3))
        numpyro.sample("obs", dist.Normal(effects[day] + slope * price, 1.0), obs=sales)

    x = pd.DataFrame({"price": NOISE[1], "day": np.arange(1000) % 2})
    cert = paclti.certify_numpyro(model, 3 * x.day - 2 * x.price + NOISE[0], x, **QUICK)
    means = cert.trace["posterior"].mean(("chain", "draw"))
    np.testing.assert_allclose([*means["effects"].values, means["slope"]], [0, 3, -2], atol=4 / np.sqrt(500))
