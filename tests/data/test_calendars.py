"""One saved clock places the record's rows, and every later one."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import codes, fit
from scipy.signal import lfilter

import paclti

STEPS = ["5ms", "s", "7min", "h", "D", "B", "W", "SMS", "MS", "ME", "QS", "QE", "YS"]


def series(index, seed=0, period=4):
    noise = np.random.default_rng(seed).normal(size=len(index))
    return pd.Series(lfilter([0.2], [1, -0.5], noise) + 3 * (np.arange(len(index)) % period), index, name="y")


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.sampled_from(STEPS), st.sampled_from([None, "UTC", "Europe/Berlin"]), st.integers(110, 200), st.integers(12, 40)
)
def test_a_forecast_has_the_dates_that_follow_and_the_phase_that_they_have(step, zone, rows, window):
    whole = series(pd.date_range("1990-03-05" if step != "YS" else "1900", periods=rows + 60, freq=step, tz=zone))
    cert = fit(whole[:rows], order=1, seasons=[4])
    end = rows + 50
    ahead = cert.forecast(whole[end - window : end], steps=6).mean
    assert list(ahead.index) == list(whole.index[end : end + 6])
    np.testing.assert_allclose(ahead, whole[end : end + 6], atol=1.2)
    later = whole[rows + 1 : end]
    expected = cert.predict(later.to_numpy(), start=rows + 1)
    spellings = [later, later.set_axis(later.index.astype(str))] + ([later.tz_convert("UTC")] if zone else [])
    for each in spellings:
        np.testing.assert_allclose(cert.predict(each), expected)


def test_rows_that_cannot_be_placed_in_a_season_are_refused():
    y = series(pd.RangeIndex(400)).to_numpy()
    cert = fit(y[:300], seasons=[4])
    np.testing.assert_allclose(cert.predict(y)[310:], cert.predict(y[301:], start=301)[9:], atol=1e-6)
    with pytest.raises(paclti.InputError, match="start="):
        cert.predict(y[301:])


@pytest.mark.parametrize("clock", ["local", "elapsed"])
def test_the_prior_rows_choose_the_clock_that_a_daily_season_follows(clock):
    times = pd.date_range("2025-03-10", periods=2000, freq="h", tz="Europe/Berlin")
    hours = (times if clock == "local" else times.tz_convert("UTC")).hour
    y = pd.Series(5.0 * ((hours >= 8) & (hours < 17)) + 0.1 * np.random.default_rng(0).normal(size=2000), times)
    cert = fit(y, seasons=[24])
    assert cert.to_dict()["settings"]["season_clock"] == clock and cert.empirical_loss < 0.012
    assert "season_clock" in codes(fit(y[600:], seasons=[24]))


def test_a_plant_that_runs_on_unseen_at_night_is_not_joined_across_it():
    times = pd.date_range("2025-01-06", periods=24 * 6 * 60, freq="10min")
    x, noise = np.random.default_rng(0).normal(size=(2, len(times)))
    log = pd.DataFrame({"u": x, "y": lfilter([0, 0.2], [1, -0.9], x) + lfilter([0.02], [1, -0.9], noise)}, times)
    by_day = log.between_time("06:00", "17:50")
    cert = fit(by_day.y, by_day.u)
    assert cert.empirical_loss < 0.0005 and cert.to_dict()["segments"] > 20
    assert cert.plant().gain.mean.item() == pytest.approx(2, rel=0.1)


def test_a_model_is_not_certified_on_the_rows_that_it_was_fitted_to(example):
    with pytest.raises(paclti.InputError, match="was fitted to rows"):
        paclti.certify_model(fit(*example), *example)


def test_columns_are_picked_by_name(example):
    frame = pd.DataFrame({"note": "-", "valve": example[1][:, 0], "level": example[0][:, 0]})
    cert = fit(frame, outputs="level", inputs=["valve"])
    assert cert.bounds == fit(frame.level, frame.valve).bounds
