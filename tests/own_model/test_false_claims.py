"""Ways in which a model, a guide or the data could get a bound or a rank that is false."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from oracles import QUICK, codes, fit
from scipy.signal import lfilter

import paclti

Y = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=600))


def slope():
    return numpyro.sample("slope", dist.Normal(0, 1))


def autoregression(y):
    numpyro.sample("y", dist.Normal(slope() * y[:-1], 1.0), obs=y[1:])


def peeks_on_marked_rows(y, x):
    numpyro.sample("y", dist.Normal(slope() * jnp.where(x[1:] > 0, y[1:], y[:-1]), 1.0), obs=y[1:])


def starts_at_the_variance(y, x):
    memory = numpyro.sample("memory", dist.Uniform())
    _, variances = jax.lax.scan(lambda last, now: (memory * last + (1 - memory) * now**2 + 0.1, last), y.var(), y)
    numpyro.sample("y", dist.Normal(0, jnp.sqrt(variances)), obs=y)


@pytest.mark.parametrize("model", [peeks_on_marked_rows, starts_at_the_variance])
def test_a_leak_is_refused_before_any_sampling(model, monkeypatch):
    monkeypatch.setattr("paclti.api.numpyro_model.OwnLadder", pytest.fail)
    with pytest.raises(paclti.InputError, match="later"):
        paclti.certify_numpyro(model, Y, np.isin(np.arange(600), [137, 455]) * 1.0)


def test_rounded_copies_of_the_fitted_rows_are_not_new():
    with pytest.raises(paclti.InputError, match="fitted"):
        paclti.certify_model(fit(Y), Y.round(3))


def test_an_input_that_is_the_last_output_is_not_known_ahead():
    noisy = Y[:-1] + 0.01 * np.random.default_rng(1).normal(size=599)
    cert = fit(Y[1:], noisy, feedthrough=True, past_outputs=True, horizons=[5])
    assert "input_not_known_ahead" in codes(cert) and not cert.horizons[5].reliable


@pytest.mark.long
def test_a_guide_pays_its_divergence_and_is_ranked_by_its_own_score():
    def guide(y):
        numpyro.sample("slope", dist.Normal(numpyro.param("centre", 0.0), 0.01))

    guides = {"wrong": (guide, {"centre": 0.6}), "scaled": (numpyro.handlers.scale(guide, 0.01), {"centre": 0.6})}
    fits = paclti.compare(Y, model=autoregression, guides=guides, **QUICK)
    wrong, scaled = (fits[name].to_dict()["divergence"]["kl"] for name in guides)
    assert wrong > 5 and scaled == pytest.approx(wrong, abs=0.5)
    assert paclti.compare_models({name: fits[name] for name in ("nuts", "wrong")}).models["wrong"].difference > 10


@pytest.mark.long
def test_draws_that_miss_a_correlation_are_not_taken_for_the_posterior():
    def model(y):
        first, second = numpyro.sample("lags", dist.Normal(0, 10).expand([2]))
        numpyro.sample("y", dist.Normal(first * y[1:-1] + second * y[:-2], 1.0), obs=y[2:])

    past = np.column_stack([Y[1:-1], Y[:-2]])
    centre, widths = np.linalg.lstsq(past, Y[2:])[0], np.sum(past**2, axis=0) ** -0.5
    with pytest.raises(paclti.InputError, match="posterior"):
        paclti.certify_numpyro(model, Y, posterior={"lags": np.random.default_rng(0).normal(centre, widths, (2000, 2))})


@pytest.mark.long
def test_whole_inputs_and_a_prior_without_a_mean():
    def model(y, x):
        noise = numpyro.sample("noise", dist.InverseGamma(0.5, 0.1))
        numpyro.sample("y", dist.Normal(slope() * x**2, noise), obs=y)

    x = np.random.default_rng(1).integers(4, size=300)
    cert = paclti.certify_numpyro(model, x**2 + 0.1 * np.random.default_rng(2).normal(size=300), x, **QUICK)
    later = np.linspace(0, 3, 30)
    np.testing.assert_allclose(cert.predict(later**2, later), later**2, atol=0.05)
