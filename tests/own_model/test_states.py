"""A model with a latent for each row, from the record to a forecast and a monitor."""

import jax
import jax.numpy as jnp
import latent_models as models
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from latent_models import MOVES, NOISE, STEP, innovations
from numpyro.contrib.control_flow import scan
from oracles import QUICK, codes
from scipy.signal import lfilter
from statsmodels.tsa.statespace.structural import UnobservedComponents

import paclti

SHOCKS, READINGS = np.random.default_rng(0).normal(size=(2, 700))
Y = STEP * np.cumsum(SHOCKS) + NOISE * READINGS
Y[[150, 151, 400]] = np.nan


@pytest.fixture(scope="module")
def level():
    return paclti.certify_numpyro(models.as_a_sum, Y[:500], **QUICK)


@pytest.fixture(scope="module")
def kalman(level):
    """Statsmodels' smoother at the posterior's mean."""
    means = level.trace["posterior"][["r", "q"]].mean()
    return UnobservedComponents(Y[:500], "llevel").smooth([means["r"].item() ** 2, means["q"].item() ** 2])


def test_the_states_come_back_under_their_own_names(level, kalman):
    facts, paths = level.to_dict()["filter"], level.trace["posterior"]["level"]
    assert (facts["exact"], facts["sites"], facts["states"]) == (True, ["steps"], 1) and "gaps" not in codes(level)
    assert set(list(level.trace["posterior"].data_vars)[:2]) == {"q", "r"}
    np.testing.assert_allclose(paths.mean(["chain", "draw"])[10:], kalman.smoothed_state[0, 10:], atol=0.07)
    assert np.ravel(level.plot.states(names="level"))[0].get_ylabel() == "level"


def test_paths_go_on_as_kalmans_forecast_does(level, kalman):
    paths, expected = level.sample_paths(Y[:500], steps=20, paths=2000)[..., 0], kalman.get_forecast(20)
    np.testing.assert_allclose(paths.mean(axis=0), expected.predicted_mean, atol=4 * expected.se_mean[-1] / 2000**0.5)
    np.testing.assert_allclose(paths.std(axis=0), expected.se_mean, rtol=0.08)


def test_a_saved_model_is_watched_with_a_state_of_fixed_size(level, tmp_path):
    level.save(tmp_path / "run.nc")
    again = paclti.load(tmp_path / "run.nc", model=models.as_a_sum)
    watch = again.monitor()
    watch.run(Y[:600])
    watch.save(tmp_path / "state.json")
    resumed = again.monitor(state=tmp_path / "state.json")
    assert not resumed.run(Y[600:]).alarm
    np.testing.assert_allclose(resumed.forecast(steps=3).mean.values[:, 0], level.forecast(Y, steps=3).mean)
    assert len(resumed._watch.streams[1].position.state["rows"]) == 0


@pytest.mark.long
def test_a_stable_state_gets_the_papers_bound():
    def model(y):
        q, r = models.scales()
        state = jax.lax.scan(lambda last, move: (0.7 * last + move,) * 2, 0.0, q * innovations(len(y)))[1]
        numpyro.sample("y", dist.Normal(state, r), obs=y)

    cert = paclti.certify_numpyro(model, lfilter([1], [1, -0.7], SHOCKS) + READINGS, **QUICK)
    assert cert.bounds["model-free"].value < cert.bounds["renyi"].value < np.inf


@pytest.mark.long
def test_a_hidden_volatility_is_shown_to_beat_a_linear_model():
    def model(y):
        path = numpyro.sample("path", dist.GaussianRandomWalk(numpyro.sample("q", dist.HalfNormal(0.3)), len(y)))
        numpyro.sample("y", dist.Normal(0, jnp.exp(path)), obs=y)

    path = 1.2 * np.sin(np.arange(700) / 25)
    cert = paclti.certify_numpyro(model, np.exp(path) * READINGS, **QUICK)
    facts = cert.to_dict()["filter"]
    assert not facts["exact"] and facts["shift"] < 0.5 and cert.scores["log"]["arx"].shown
    assert not {"no_skill", "vacuous", "miscalibrated"} & codes(cert)
    assert np.std(cert.trace["posterior"]["path"].mean(["chain", "draw"]).values - path) < 0.25


@pytest.mark.long
def test_counts_under_hidden_regimes_are_forecast_as_counts():
    def model(y):
        busy = numpyro.sample("busy", dist.HalfNormal(20))

        def step(regime, count):
            regime = numpyro.sample("regime", dist.Categorical(jnp.asarray(MOVES)[regime]))
            numpyro.sample("y", dist.Poisson(1 + busy * regime), obs=count)
            return regime, None

        scan(step, 0, y)

    rng, regimes = np.random.default_rng(1), [0]
    for _ in range(599):
        regimes.append(rng.choice(2, p=MOVES[regimes[-1]]))
    y = np.append(rng.poisson(1 + 12 * np.array(regimes)), 15)
    cert = paclti.certify_numpyro(model, y, **QUICK)
    assert np.mean(cert.trace["posterior"]["regime"].mean(["chain", "draw"]).values[:-1].round() == regimes) > 0.98
    busy = [np.linalg.matrix_power(MOVES, steps)[1, 1] for steps in range(1, 7)]
    mean, lower, _ = cert.forecast(y, steps=6)
    np.testing.assert_allclose(mean, 1 + 12 * np.array(busy), rtol=0.1)
    paths = cert.sample_paths(y, steps=6)
    assert lower.min() >= 0 and np.array_equal(paths, paths.round())
