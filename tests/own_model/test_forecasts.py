"""A NumPyro model forecasts from its own distribution, and is held to no limit of our families."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from oracles import QUICK, fit
from scipy import stats

import paclti

pytestmark = pytest.mark.long
RNG = np.random.default_rng(0)


def arrivals(y):
    base, share = numpyro.sample("base", dist.HalfNormal(2)), numpyro.sample("share", dist.Uniform())
    numpyro.sample("y", dist.Poisson(base + share * y[:-1]), obs=y[1:])


@pytest.fixture(scope="module")
def counts():
    rng, y = np.random.default_rng(0), [0]
    for _ in range(2498):
        y.append(rng.poisson(0.2 + 0.7 * y[-1]))
    y = np.array([*y, 9])
    return y, paclti.certify_numpyro(arrivals, y, horizons=[2], **QUICK)


def test_the_next_count_has_the_models_own_law(counts):
    y, cert = counts
    draws = cert.trace["posterior"]
    rates = (draws["base"] + 9 * draws["share"]).values.ravel()
    paths = cert.sample_paths(y, steps=1, paths=4000)[:, 0, 0]
    expected = stats.poisson.cdf(np.arange(20)[:, None], rates).mean(axis=1)
    np.testing.assert_allclose(np.mean(paths <= np.arange(20)[:, None], axis=1), expected, atol=2 / 4000**0.5)
    _, lower, upper = cert.predict_interval(y)
    assert lower.min() == 0 and np.array_equal(upper, upper.round())
    assert cert.horizons[2].empirical_loss == pytest.approx((1 + 0.7**2) * cert.empirical_loss, rel=0.2)


def test_counts_are_ranked_and_scored_by_probabilities(counts):
    y, cert = counts
    assert paclti.compare_models({"arx": fit(y), "true": cert}).models["true"].beats == ["arx"]
    assert cert.scores["log"]["arx"].shown


def test_a_term_in_time_goes_on_beyond_the_record():
    def model(y, rows):
        slope = numpyro.sample("slope", dist.Normal(0, 1))
        numpyro.sample("y", dist.Normal(slope * jnp.arange(rows), 1.0), obs=y)

    y = 0.1 * np.arange(300) + RNG.normal(size=300)
    cert = paclti.certify_numpyro(model, y, length_name="rows", **QUICK)
    np.testing.assert_allclose(cert.forecast(y, steps=40).mean, 0.1 * np.arange(300, 340), atol=0.4)


def test_forty_series_with_one_shared_slope():
    def model(y):
        slope = numpyro.sample("slope", dist.Normal(0, 1))
        numpyro.sample("y", dist.Normal(slope * y[:-1], 1.0).to_event(1), obs=y[1:])

    y = RNG.normal(size=(400, 40))
    cert = paclti.certify_numpyro(model, y, **QUICK)
    assert cert.empirical_loss == pytest.approx(40, rel=0.05) and cert.forecast(y, steps=2).mean.shape == (2, 40)
    with pytest.raises(paclti.InputError, match="16"):
        fit(y)


def test_the_prior_check_gives_the_prior_as_written_beside_the_learned_one():
    def model(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("level", dist.Normal(0, 50)), 1.0).expand([len(y)]), obs=y)

    trace = paclti.prior_predictive(RNG.normal(size=400), model=model, **QUICK)
    assert trace["prior"]["level"].std().item() == pytest.approx(50, rel=0.2)
    assert trace["learned_prior"]["level"].std().item() == pytest.approx(220**-0.5, rel=0.25)
