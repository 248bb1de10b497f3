"""A user's own NumPyro model with an ordinary likelihood, and a Bayes temperature that is Bayesian."""

import warnings

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS, autoguide
from oracles import QUICK, arx_design, codes, fit, loop_predictions
from scipy import stats
from scipy.signal import lfilter
from scipy.special import logsumexp

import paclti
from paclti.inference.traces import arviz

pytestmark = pytest.mark.versions
Y = lfilter([1], [1, -0.6], np.random.default_rng(0).normal(size=400))[:, None]
GRID = np.linspace(-1.5, 1.5, 30001)


def record(a):
    for name, matrix in paclti.armax_matrices(a).items():
        numpyro.deterministic(name, matrix)


def model(y, x):
    a = numpyro.sample("a", dist.Normal(0, 0.5).expand([1]).to_event(1))
    record(a)
    numpyro.sample("y", dist.Normal(a[0] * y[:-1, 0], 1.0), obs=y[1:, 0])


def log_posterior(rows, kept=True):
    """On the grid, and normalised as a density."""
    y = Y[:rows, 0]
    found = stats.norm.logpdf(GRID, 0, 0.5) + GRID * (y[1:] @ y[:-1]) - GRID**2 * (y[:-1] @ y[:-1]) / 2
    found = np.where(kept, found, -1e4)
    return found - logsumexp(found) - np.log(1e-4)


def assert_divergences(cert, log_density, kept=True):
    log_ratio = np.where(kept, log_density - log_posterior(400 - cert.to_dict()["rows_scored"], kept), 0)
    mass, found = np.where(kept, np.exp(log_density) * 1e-4, 0), paclti.renyi_divergence(cert.trace)
    assert found.kl == pytest.approx(mass @ log_ratio, abs=4 * found.kl_mcse) and found.kl_mcse < 0.06
    assert (
        found.log_d2 == pytest.approx(logsumexp(log_ratio, b=mass) / 2, abs=4 * found.log_d2_mcse)
        and found.log_d2_mcse < 0.06
    )


def exact_draws(count=1000):
    precision = 4 + Y[:-1, 0] @ Y[:-1, 0]
    return {"a": np.random.default_rng(1).normal(Y[1:, 0] @ Y[:-1, 0] / precision, precision**-0.5, (count, 1))}


@pytest.fixture(scope="module")
def sampled():
    labels = {"dims": {"a": ["term"]}, "coords": {"term": ["first"]}}
    return paclti.certify_numpyro(
        model, Y, horizons=[2], log_likelihood=True, target_accept_prob=0.97, **labels, **QUICK
    )


def test_the_ordinary_posterior_against_quadrature_with_all_that_a_certificate_offers(sampled, tmp_path):
    assert_divergences(sampled, log_posterior(400))
    assert sampled.reliable and 1 < sampled.bounds["kl"].value < 1.8 and np.isfinite(sampled.bounds["renyi"].r_n)
    assert sampled.trace["sample_stats"]["acceptance_rate"].mean() > 0.95 and "You vouch" in sampled.verdict
    sampled.save(tmp_path / "run.nc")
    loaded = paclti.load(tmp_path / "run.nc")
    a = loaded.trace["posterior"]["a"].sel(term="first")
    np.testing.assert_allclose(loaded.predict(Y)[1:], a.mean().item() * Y[:-1])
    assert loaded.horizons[2].value > loaded.bounds["kl"].value and not loaded.monitor().update(0.0)
    assert paclti.bound(loaded.trace).to_dict() == sampled.to_dict() and loaded.diagnose().rungs


def test_arviz_checks_the_predictions(sampled):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if arviz().__version__.startswith("0."):
            pit = arviz().loo_pit(sampled.trace, y="y1_scored")
            arviz().plot_ts(sampled.trace, y="y1_scored", num_samples=5)
        else:
            pit = arviz().loo_pit(sampled.brief_trace, var_names=["y1_scored"])["y1_scored"]
    plt.close("all")
    assert stats.kstest(np.ravel(pit), "uniform").pvalue > 0.001


def test_the_users_own_draws_are_the_ones_certified():
    cert = paclti.certify_numpyro(model, Y, posterior=exact_draws(), **QUICK)
    np.testing.assert_allclose(cert.trace["posterior"]["a"].values[0], exact_draws()["a"])
    assert_divergences(cert, log_posterior(400))


@pytest.mark.long
def test_an_mcmc_object_a_hand_written_guide_and_autoguides():
    mcmc = MCMC(NUTS(model), num_warmup=200, num_samples=1000, progress_bar=False)
    mcmc.run(jax.random.key(0), Y, None)

    def guide(y, x):
        numpyro.sample("a", dist.Normal(numpyro.param("loc", jnp.zeros(1)), 0.03).to_event(1))

    guides = {"mine": (guide, {"loc": jnp.array([0.6])}), "trained": autoguide.AutoNormal, "mode": "laplace"}
    found = paclti.compare(Y, model=model, posterior=mcmc, guides=guides, chains=2, draws=1000)
    assert found["mine"].to_dict()["guide"]["kept"] > 0.999 and found["trained"].plot.training()
    assert_divergences(found["mine"], stats.norm.logpdf(GRID, 0.6, 0.03))
    for name in ("nuts", "mode"):
        assert_divergences(found[name], log_posterior(400))
    assert found["trained"].to_dict()["guide"]["kl_to_gibbs"] < 0.1
    for refused, message in (((guide, {}), "params lacks 'loc'"), ((autoguide.AutoDelta, None), "no density")):
        with pytest.raises(paclti.InputError, match=message):
            paclti.certify_numpyro(model, Y, guide=refused[0], params=refused[1], **QUICK)


@pytest.mark.long
def test_unstable_draws_are_left_out_and_counted():
    def with_pole(y, x):
        """Its likelihood is a bare factor, so the predictor is the one that it records."""
        a = numpyro.sample("a", dist.Normal(0, 0.5).expand([1]).to_event(1))
        for name in "AK":
            numpyro.deterministic(name, a[None])
        numpyro.deterministic("C", jnp.ones((1, 1)))
        numpyro.factor("y", -jnp.sum((y[1:, 0] - a[0] * y[:-1, 0]) ** 2) / 2)

    cap = float(np.quantile(exact_draws()["a"], 0.7))
    cert, kept = paclti.certify_numpyro(with_pole, Y, max_pole=cap, chains=2), np.abs(GRID) <= cap
    assert cert.trace["posterior"]["A"].max() <= cap and "unstable_draws" in codes(cert)
    assert cert.to_dict()["stable_share"] == pytest.approx(np.exp(log_posterior(400))[kept].sum() * 1e-4, abs=0.05)
    assert_divergences(cert, log_posterior(400, kept), kept)


@pytest.mark.long
def test_reported_errors_hold_over_twenty_seeds():
    def guide(y, x):
        numpyro.sample("a", dist.Normal(jnp.array([0.6]), 0.03).to_event(1))

    errors = []
    for seed in range(20):
        sampled, guided = paclti.compare(Y, model=model, guides=[(guide, {})], seed=seed, **QUICK).values()
        for found, log_density in ((sampled, log_posterior(400)), (guided, stats.norm.logpdf(GRID, 0.6, 0.03))):
            log_ratio, mass = (
                log_density - log_posterior(400 - found.to_dict()["rows_scored"]),
                np.exp(log_density) * 1e-4,
            )
            own = paclti.renyi_divergence(found.trace)
            errors.append(
                [
                    (own.kl - mass @ log_ratio) / own.kl_mcse,
                    (own.log_d2 - logsumexp(log_ratio, b=mass) / 2) / own.log_d2_mcse,
                ]
            )
    assert np.all(np.sqrt(np.mean(np.reshape(errors, (20, 4)) ** 2, axis=0)) < 1 + 4 / np.sqrt(40))


def ignores_its_arguments(y, x):
    model(Y, x)


def scales_its_matrices(y, x):
    a = numpyro.sample("a", dist.Normal(0, 0.5).expand([1]).to_event(1))
    record(a / y.std())
    numpyro.sample("y", dist.Normal(a[0] * y[:-1, 0], 1.0), obs=y[1:, 0])


def records_another(y, x):
    a = numpyro.sample("a", dist.Normal(0, 0.5).expand([1]).to_event(1))
    record(-a)
    numpyro.sample("y", dist.Normal(a[0] * y[:-1, 0], 1.0), obs=y[1:, 0])


@pytest.mark.parametrize(
    ("refused", "keywords", "message"),
    [
        (ignores_its_arguments, {}, "ignores its argument"),
        (scales_its_matrices, {}, "'K' depends on the data"),
        (lambda y: numpyro.factor("fit", -jnp.sum((y - numpyro.sample("a", dist.Normal())) ** 2)), {}, "no mean"),
        pytest.param(records_another, QUICK, "contradict", marks=pytest.mark.long),
        pytest.param(model, {"posterior": {"a": exact_draws()["a"] - 0.05}}, "other data", marks=pytest.mark.long),
    ],
)
def test_what_would_void_the_certificate_is_refused(refused, keywords, message):
    with pytest.raises(paclti.InputError, match=message):
        paclti.certify_numpyro(refused, Y, **keywords)


def test_a_likelihood_left_beside_a_loss_is_not_taken_for_prior():
    def with_loss(y):
        model(y, None)
        numpyro.deterministic("loss", jnp.mean(y**2))

    with pytest.raises(paclti.InputError, match="observes 'y'"):
        paclti.sample_ladder(with_loss, Y, inverse_temperature=5.0)


def test_armax_matrices_against_the_recursion():
    rng = np.random.default_rng(0)
    a, b, c = (0.2 * rng.normal(size=shape) for shape in ((3, 2, 2), (1, 2, 3), (2, 2, 2)))
    x, noise, y = rng.normal(size=(30, 3)), rng.normal(size=(30, 2)), np.zeros((30, 2))
    for t in range(30):
        terms = (
            own[k] @ series[t - 1 - k] for own, series in ((a, y), (b, x), (c, noise)) for k in range(min(len(own), t))
        )
        y[t] = sum(terms) + noise[t]
    matrices = {name: np.array(each) for name, each in paclti.armax_matrices(a, b, c).items()}
    np.testing.assert_allclose(loop_predictions(**matrices, D=np.zeros((2, 3)), y=y, x=x), y - noise, atol=1e-5)


@pytest.mark.long
def test_at_the_bayes_temperature_a_model_of_too_low_an_order_has_its_own_noise():
    x, noise = np.random.default_rng(0).normal(size=(2, 1500, 1))
    y = lfilter([0, 1, 0, 0, 2], [1], x, axis=0) + 0.3 * noise
    keywords = {"order": 1, "inverse_temperature": "bayes", "standardize": False, "log_likelihood": True}
    design = arx_design(np.hstack([x, y]), 1)[50:]
    variance = np.linalg.lstsq(design, y[50:], rcond=None)[1].item() / 1450
    cert = fit(y, x, draws=1000, **keywords)
    spread = cert.trace["posterior"]["B"].std().item()
    assert spread == pytest.approx(np.sqrt(variance * np.linalg.inv(design.T @ design)[0, 0]), rel=0.1)
    expected = -(np.log(2 * np.pi * variance) + 1) / 2
    assert cert.trace["log_likelihood"]["y"].mean().item() == pytest.approx(expected, abs=0.08)
    lattice = paclti.certify(y, x, max_pole=0.01, **keywords, **QUICK)
    assert lattice.inverse_temperature == pytest.approx(cert.inverse_temperature, rel=0.03)
    assert set(lattice.trace["log_prior"]) == {"gains", "poles", "prior_rows"}


def test_the_steady_state_gain_is_a_named_variable_and_the_prior_can_be_checked_first(cert, example):
    assert cert.trace["posterior"]["steady_state_gain"].mean().item() == pytest.approx(0.42 / 0.25, rel=0.15)
    checked = paclti.prior_predictive(*example, order=3, family="arx", chains=2, draws=50)
    np.testing.assert_array_equal(checked["prior"]["B"], fit(*example, order=3).trace["prior"]["B"])
    assert checked["observed_data"]["time"].max() == 524 and checked["prior_predictive"]["y"].shape[2:] == (300, 1)


@pytest.mark.long
def test_recorded_matrices_get_their_intercept_with_or_without_offsets():
    def with_intercept(y, x):
        a = numpyro.sample("a", dist.Normal(0, 0.5).expand([1]).to_event(1))
        intercept = numpyro.sample("intercept", dist.Normal(0, 5))
        record(a)
        numpyro.sample("y", dist.Normal(intercept + a[0] * y[:-1, 0], 1.0), obs=y[1:, 0])

    raised = Y + 5
    for keywords in ({}, {"offsets": "mean"}):
        cert = paclti.certify_numpyro(with_intercept, raised, **keywords, **QUICK)
        assert cert.reliable and 1 < cert.bounds["kl"].value < 1.8
        np.testing.assert_allclose(cert.predict(raised)[1:], 2 + 0.6 * raised[:-1], atol=0.3)
    assert abs(cert.trace["posterior"]["intercept"].mean()) < 0.2
