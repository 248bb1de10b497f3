"""Further horizons, differences and seasons, and the held-out test."""

import numpy as np
import pandas as pd
import pytest
from oracles import QUICK, TINY, codes, draw_predictions, real_record
from scipy import signal

import paclti
from paclti.api.studies.coverage import posterior_true_loss


def draw_ahead(cert, y, x, index, steps):
    """By a plain loop: from each row's state, the predictor is fed its own outputs."""
    A, B, K, C = (cert.trace["posterior"][name].values[index] for name in "ABKC")
    offsets = cert.to_dict()["offsets"]
    y, x, states = y - offsets["outputs"], x - offsets["inputs"], np.zeros((len(y), len(A)))
    for time in range(1, len(y)):
        states[time] = A @ states[time - 1] + B @ x[time - 1] + K @ y[time - 1]
    for _ in range(steps - 1):
        states = np.vstack([np.zeros(len(A)), states[:-1] @ (A + K @ C).T + x[:-1] @ B.T])
    return states @ C.T + offsets["outputs"]


@pytest.mark.parametrize("keywords", [QUICK | {"draws": 50}, TINY | {"difference": 1}, TINY | {"difference": 2}])
def test_the_horizons_loss_and_prediction_by_plain_loops(example, keywords):
    y, x = (part[:400] for part in example)
    cert = paclti.certify(y, x, order=2, horizons=[4], **keywords)
    each = np.array([draw_ahead(cert, y, x, index, 4) for index in np.ndindex(2, 50)])
    scored = cert.to_dict()["rows_scored"]
    assert cert.horizons[4].empirical_loss == pytest.approx(np.mean((y - each)[:, -scored:] ** 2))
    np.testing.assert_allclose(cert.predict(y, x, steps=4), each.mean(axis=0), atol=1e-8)
    assert cert.horizons[4].value > cert.horizons[4].empirical_loss > cert.empirical_loss


@pytest.mark.parametrize("keywords", [{"bound": "kl"}, {"bound": "weighted", "difference": 1}, {"bound": "renyi"}])
@pytest.mark.long
def test_a_horizons_bound_covers_the_error_on_a_long_record(plant, example, keywords, tmp_path):
    cert = paclti.certify(*example, order=3, generator=plant, horizons=[1, 5], **keywords, **TINY)
    y, x = plant.simulate(40000, seed=1)
    squared = np.mean([(y - draw_ahead(cert, y, x, (0, draw), 5)) ** 2 for draw in range(3)], axis=0)
    assert posterior_true_loss(cert, plant, 5) == pytest.approx(squared.mean(), rel=0.15)
    assert posterior_true_loss(cert, plant, 5) < cert.horizons[5].value
    assert posterior_true_loss(cert, plant) == pytest.approx(plant.true_loss(cert.model("average")), rel=0.05)
    assert cert.horizons[1].value == cert.bounds[cert.bound].value
    cert.save(tmp_path / "run.nc")
    assert paclti.load(tmp_path / "run.nc").horizons == cert.horizons == paclti.bound(cert.trace).horizons


def test_a_model_free_horizon_has_its_own_cap_and_memory(plant):
    cert = paclti.certify(*plant.simulate(4000), order=3, bound="model-free", horizons=[9], **TINY)
    assert cert._own.assessment.claims["steps_9"].rules["model-free"].plan.memory >= 8
    assert cert.to_dict()["horizons"]["9"]["cap"] > cert.to_dict()["model_free"]["cap"]
    assert posterior_true_loss(cert, plant, 9) < cert.horizons[9].value < 1.6 * cert.horizons[9].empirical_loss


def test_the_holdout_is_unseen_and_its_figures_are_the_plain_ones(example):
    y, x = example
    cert, alone = paclti.certify(y, x, order=3, holdout=0.3, **TINY), paclti.certify(y[:700], x[:700], order=3, **TINY)
    held = cert.to_dict()["holdout"]
    assert cert.bounds == alone.bounds
    errors, free = (y - alone.predict(y, x))[700:], alone.simulate(x[700:], initial=(y[:700], x[:700]))
    fits = [100 * (1 - np.linalg.norm(each) / y[700:].std() / 300**0.5) for each in (errors, y[700:] - free.mean)]
    assert (held["rows"], held["within_bound"], held["alarm_row"]) == (300, True, None)
    assert [held["loss"], *held["fit"]["one_step"], *held["fit"]["simulation"]] == pytest.approx(
        [np.mean(errors**2), *fits]
    )
    curves = cert.trace["holdout"]
    np.testing.assert_allclose(curves["simulated"], free.mean)
    assert held["band_coverage"] == [np.mean((curves["lower"].values < y[700:]) & (y[700:] < curves["upper"].values))]
    assert held["band_coverage"] == pytest.approx([0.9], abs=0.08)
    broken = paclti.certify(y * np.where(np.arange(1000) < 800, 1, 4)[:, None], x, order=3, holdout=0.3, **TINY)
    assert 800 <= broken.to_dict()["holdout"]["alarm_row"] < 850
    assert "past_outputs=False" in dict(broken.warnings)["poor_simulation"]


def test_a_simulation_can_start_steady(cert):
    steady = cert.simulate(np.full(30, 2.0), initial="steady").mean
    np.testing.assert_allclose(steady, cert.simulate(np.full(300, 2.0)).mean[-1])


def test_bands_widen_where_the_errors_are_not_white():
    e, slow, x = np.random.default_rng(0).normal(size=(3, 20000))
    y = (
        signal.lfilter([0, 1], [1, -0.9], x)
        + signal.lfilter([0.1], [1, -0.9], e)
        + signal.lfilter([0.05], [1, -0.995], slow)
    )
    cert = paclti.certify(y[:10000], x[:10000], order=1, **TINY)
    _, lower, upper = cert.simulate(x[10000:])
    assert np.mean((lower < y[10000:]) & (y[10000:] < upper)) > 0.8


@pytest.fixture(scope="module")
def seasonal():
    e, x = np.random.default_rng(0).normal(size=(2, 3000))
    pattern = np.tile(np.random.default_rng(1).normal(size=24), 125)
    y = 100 + 3 * pattern + np.cumsum(0.8 + 0.1 * e + 0.5 * np.roll(x, 1))
    return pd.DataFrame({"y": y, "u": x}, pd.date_range("2024", periods=3000, freq="h"))


def test_seasons_and_a_drift_are_carried_everywhere(seasonal, tmp_path):
    early = seasonal[:2000].drop(seasonal.index[500:507])
    assert (
        "seasons=[24]"
        in dict(paclti.certify(early.y, early.u, order=2, difference=1, **TINY).warnings)["season_suspected"]
    )
    paclti.certify(early.y, early.u, order=1, difference=1, seasons=[24], **TINY).save(tmp_path / "run.nc")
    cert, y, u = paclti.load(tmp_path / "run.nc"), seasonal.y, seasonal.u
    whole = cert.predict(y, u)
    assert cert.reliable and "season_suspected" not in codes(cert)
    assert np.mean((y - whole)[2000:] ** 2) < cert.bounds["kl"].value < 0.02
    assert cert.to_dict()["persistence_loss"] == pytest.approx(np.mean(np.diff(y) ** 2), rel=0.05)
    for late in (cert.predict(y[2005:], u[2005:]), cert.predict(y.values[2005:], u.values[2005:], start=2005)):
        np.testing.assert_allclose(late[5:], whole[2010:])
    by_dates = cert.simulate(u[2005:2030]).mean.to_numpy().ravel()
    np.testing.assert_allclose(cert.simulate(u.values[2005:2030], start=2005).mean, by_dates)
    with pytest.raises(paclti.InputError, match="start must be a whole number"):
        cert.simulate(u.values, start=0.5)
    ahead = cert.forecast(y[:2500], u[:2500], u[2500:2530])
    assert ahead.mean.iloc[-1] == pytest.approx(cert.predict(y, u, steps=30).iloc[2529])
    model, watch = cert.model(), cert.monitor(start=0)
    baseline = model.baseline(3000)
    exported = (
        signal.dlsim(model.to_scipy("predictor"), seasonal[["u", "y"]].to_numpy() - baseline)[1] + baseline[:, 1:]
    )
    np.testing.assert_allclose(exported[:, 0], model.predict(y, u))
    for row in range(60):
        assert watch.predict(u.iloc[row]) == pytest.approx(whole.iloc[row])
        watch.update(y.iloc[row], u.iloc[row])


@pytest.mark.long
def test_a_differenced_draw_predicts_y_itself(seasonal):
    y, x = np.cumsum(np.diff(seasonal[["y"]], axis=0)[:600] - 0.8, axis=0), seasonal[["u"]].to_numpy()[1:601]
    cert = paclti.certify(y, x, order=2, difference=1, **QUICK)
    errors = (y - draw_predictions(cert, y, x, 1, 2))[-cert.to_dict()["rows_scored"] :]
    assert cert.trace["posterior"]["loss"].values[1, 2] == pytest.approx(np.mean(errors**2))
    assert np.isnan(cert.plant().gain.mean).all() and "may integrate" in " ".join(str(cert).split())


def test_hair_dryer_thirty_steps_ahead():
    y, x = real_record("hair_dryer")
    cert = paclti.certify(y[:700], x[:700], order=3, delay=2, horizons=[30], **TINY)
    assert 1 < cert.horizons[30].value / np.mean((y - cert.predict(y, x, steps=30))[700:] ** 2) <= 2


def test_vic_elec_with_a_difference_and_a_day():
    cert = paclti.certify(*real_record("vic_elec"), order="auto", difference=1, seasons=48, holdout=0.3, **TINY)
    assert cert.to_dict()["holdout"]["loss"] < 3600


def test_the_holdouts_alarm_waits_for_a_new_experiment_to_settle():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 3000))
    y = signal.lfilter([0, 1], [1, -0.9], x) + signal.lfilter([0.01], [1, -0.9], rng.normal(size=x.shape))
    cert = paclti.certify(
        [y[0, 1000:], y[1, 2500:]], [x[0, 1000:], x[1, 2500:]], order=1, washout=0, holdout=0.2, **TINY
    )
    held = cert.trace["holdout"]
    assert held["squared_error"][0] > 100 * cert.bounds["kl"].value and not held["settled"][0]
    assert cert.to_dict()["holdout"]["alarm_row"] is None
