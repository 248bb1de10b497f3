"""Saving, predicting, single models and export."""

import json

import h5netcdf
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from oracles import ROOT, TINY, draw_predictions, loop_predictions
from scipy import signal

import paclti
from paclti.inference.traces import arviz, groups_of


@pytest.fixture(scope="module")
def frame(example):
    index = pd.date_range("2024-01-01", periods=1000, freq="2s")
    return pd.DataFrame({"flow m³/h": example[1][:, 0], "T °C": example[0][:, 0] + 20}, index)


@pytest.fixture(scope="module")
def named(frame):
    return paclti.certify(frame[["T °C"]], frame[["flow m³/h"]], order=5, **TINY)


def test_saving_keeps_everything_and_opens_in_plain_arviz(named, frame, tmp_path):
    named.save(tmp_path / "run.nc")
    loaded = paclti.load(tmp_path / "run.nc")
    loaded.save(tmp_path / "run.nc")
    assert loaded.to_dict() == named.to_dict() == paclti.bound(loaded.trace).to_dict()
    for name, group in groups_of(named.trace).items():
        xr.testing.assert_identical(group, groups_of(loaded.trace)[name])
    pd.testing.assert_frame_equal(loaded.predict(frame, frame), named.predict(frame, frame))
    assert arviz().from_netcdf(tmp_path / "run.nc")["posterior"]["B"]["input"].values.tolist() == ["flow m³/h"]


def test_format_1_still_opens(plant):
    loaded = paclti.load(ROOT / "tests" / "files" / "format1.nc")
    expected = json.loads((ROOT / "tests" / "files" / "format1.json").read_text(encoding="utf-8"))
    assert loaded.to_dict() == expected["summary"]
    np.testing.assert_allclose(loaded.predict(expected["y"], expected["x"]), expected["predictions"])
    assert loaded.model("draw").loss_bound == pytest.approx(expected["draw_bound"])
    assert paclti.bound(loaded.trace).bounds["kl"].value == pytest.approx(loaded.bounds["kl"].value, rel=1e-3)
    assert len(loaded.diagnose().rungs) == loaded.to_dict()["sampler"]["rungs"]


def test_a_failed_save_loses_nothing(named, tmp_path, monkeypatch):
    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "run.nc").write_text("earlier work")
    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(paclti.InputError, match="No space left"):
        named.save(tmp_path / "run.nc")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier work"]


def test_foreign_and_newer_files_are_refused(named, tmp_path):
    (tmp_path / "other.nc").write_text("y,u\n1,2\n")
    with pytest.raises(paclti.InputError, match="not a paclti certificate"):
        paclti.load(tmp_path / "other.nc")
    named.save(tmp_path / "new.nc")
    with h5netcdf.File(tmp_path / "new.nc", "r+") as file:
        file.attrs["paclti_format"] = 99
    with pytest.raises(paclti.InputError, match="Upgrade"):
        paclti.load(tmp_path / "new.nc")


def test_predict_is_the_mean_of_the_draws_predictions(mimo_cert, mimo_data):
    y, x = (each[:25] for each in mimo_data)
    each = [draw_predictions(mimo_cert, y, x, *index) for index in np.ndindex(2, 200)]
    np.testing.assert_allclose(mimo_cert.predict(y, x), np.mean(each, axis=0), rtol=1e-10)


def test_predictions_keep_labels_match_names_and_restart_at_gaps(named, frame):
    whole = named.predict(frame["T °C"], frame[["T °C", "flow m³/h"]])
    assert whole.name == "T °C" and whole.index.equals(frame.index)
    assert named.to_dict()["settings"]["sample_time"] == 2
    skipped = frame.drop(frame.index[500])
    np.testing.assert_allclose(named.predict(skipped, skipped)[500:], named.predict(frame[501:], frame[501:]))
    with pytest.raises(paclti.InputError, match="no column 'flow m³/h'"):
        named.predict(frame, frame.rename(columns={"flow m³/h": "flow"}))
    with pytest.raises(paclti.InputError, match="sample time 4"):
        named.predict(frame[::2], frame[::2])


def test_k_steps_forecast_and_simulation_agree_with_feeding_predictions_back(mimo_cert, mimo_data):
    y, x = (each[:60].copy() for each in mimo_data)
    ahead, forecast = mimo_cert.predict(y, x, steps=4), mimo_cert.forecast(y[:50], x[:50], x[50:54])
    for time in range(50, 54):
        y[time] = mimo_cert.predict(y, x)[time]
    np.testing.assert_allclose(forecast.mean, y[50:54])
    np.testing.assert_allclose(ahead[53], y[53])
    assert np.all((forecast.upper - forecast.lower)[1:] > (forecast.upper - forecast.lower)[0])
    simulated = mimo_cert.simulate(x).mean
    np.testing.assert_allclose(mimo_cert.predict(simulated, x), simulated)


def test_a_forecast_continues_the_index(frame):
    cert = paclti.certify(frame["T °C"], order=2, **TINY)
    assert cert.forecast(frame["T °C"], steps=3).mean.index[-1] == frame.index[-1] + pd.Timedelta("6s")


@pytest.mark.parametrize("steps", [1, 5])
def test_intervals_cover_new_data(cert, plant, steps):
    y, x = plant.simulate(4000, seed=8)
    _, lower, upper = cert.predict_interval(y, x, steps=steps, level=0.8)
    # The noise's variance is estimated from 475 rows, which moves the coverage by about 0.015.
    assert np.mean((lower < y) & (y < upper)) == pytest.approx(0.8, abs=0.06)


def test_validate(cert, plant):
    y, x = plant.simulate(3000, seed=8)
    found = cert.validate(y, x)
    assert found.loss == pytest.approx(np.mean((y - cert.predict(y, x))[50:] ** 2))
    assert found.within_bound
    assert "clearly above" in str(cert.validate(2 * y, x))


@pytest.mark.parametrize("kind", ["draw", "map", "mean", "average"])
def test_single_models(cert, plant, example, kind):
    model, (y, x) = cert.model(kind), example
    predicted = loop_predictions(model.A, model.B, model.K, model.C, model.D, y, x)
    np.testing.assert_allclose(model.predict(y, x), predicted, atol=1e-8)
    assert model.empirical_loss == pytest.approx(np.mean((y - predicted)[-475:] ** 2))
    truth = plant.true_loss(model)
    assert truth == pytest.approx(plant.true_loss({name: getattr(model, name) for name in "ABKC"}))
    assert truth < model.loss_bound < 0.4
    assert model.gap_bound == pytest.approx(model.loss_bound - model.empirical_loss)
    assert 0 < model.distance_bound < np.inf
    np.testing.assert_array_equal(cert.model(kind).A, model.A)


def test_the_most_likely_arx_model_is_the_ridge_solution(example):
    from oracles import arx_design

    (y, x), settings = example, {"prior_fraction": 0, "washout": 0, "standardize": False, "inverse_temperature": 30.0}
    model, design = paclti.certify(y, x, order=2, **settings, **TINY).model("map"), arx_design(np.hstack([x, y]), 2)
    ridge = np.linalg.solve(design.T @ design + np.eye(4) * 1000 / 60, design.T @ y)
    np.testing.assert_allclose(np.hstack([model.B, model.K]).ravel(), ridge.ravel())
    assert model.distance_bound == np.inf


def test_exported_predictor_and_plant_behave_as_the_model(mimo_cert, mimo_data):
    model = mimo_cert.model("map")
    z = np.hstack(mimo_data[::-1])[:80] - model.offsets
    predictor, plant = model.to_scipy("predictor"), model.to_control("plant")
    assert predictor.dt == plant.dt == 0.5
    np.testing.assert_allclose(
        signal.dlsim(predictor, z)[1] + model.offsets[2:], model.predict(*(each[:80] for each in mimo_data))
    )
    simulated = signal.dlsim((plant.A, plant.B, plant.C, plant.D, 1), z[:, :2])[1] + model.offsets[2:]
    np.testing.assert_allclose(model.predict(simulated, mimo_data[1][:80]), simulated)
    assert plant.input_labels == ["u1", "u2"]
