"""The monitor never passes over a row in silence, and its bands keep to what the record can have."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from oracles import fit, two_inputs
from scipy.signal import lfilter

import paclti
from paclti.cli.main import commands

LOG = two_inputs(1800, index=pd.date_range("2025-03-03", periods=1800, freq="10min", name="time"))
FIRST, SECOND = LOG[1000:1200], LOG[1200:1400]


@pytest.fixture(scope="module")
def fitted():
    return fit(LOG.y[:1000], LOG[["u", "w"]][:1000], against={"daily": 144})


@pytest.fixture
def night(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fitted.save("run.nc")

    def run(rows, flags="--json"):
        (tmp_path / "rows.csv").write_text(rows if isinstance(rows, str) else rows.to_csv())
        return CliRunner().invoke(commands, f"watch run.nc rows.csv --state site.json {flags}".split())

    return run


def test_the_night_after_the_record_is_scored_from_its_first_row(fitted):
    watch = fitted.monitor()
    report = watch.run(FIRST[:3])
    expected = np.mean((fitted.predict(LOG.y, LOG[["u", "w"]]) - LOG.y)[1000:1003] ** 2)
    assert report.rows_scored == 3 and report.loss == pytest.approx(expected)
    assert len(watch.forecast(FIRST[["u", "w"]][3:9]).mean) == 6


def test_times_that_come_again_with_other_values_are_refused(fitted):
    watch = fitted.monitor()
    watch.run(FIRST)
    with pytest.raises(paclti.InputError, match="other values"):
        watch.run(SECOND.set_axis(FIRST.index))
    assert watch.run(SECOND).rows_scored == 200


def test_a_row_in_the_far_future_does_not_hide_the_next_night(fitted):
    watch = fitted.monitor()
    watch.run(FIRST.set_axis([*FIRST.index[:-1], FIRST.index[-1] + pd.Timedelta(days=9000)]))
    watch.reset()
    report = watch.run(SECOND)
    assert (report.rows_new, report.rows_skipped) == (200, 0) and not report.alarm


def test_late_rows_are_counted_and_are_no_success(night):
    night(FIRST.drop(FIRST.index[50:70]))
    late = night(FIRST[50:70])
    assert late.exit_code == 2 and json.loads(late.stdout)["rows_late"] == 20
    again = night(FIRST[100:])
    assert again.exit_code == 0 and json.loads(again.stdout)["rows_skipped"] == 100


def test_rows_without_times_are_not_counted_twice(fitted):
    watch, rows = fitted.monitor(), FIRST.reset_index(drop=True)
    assert [watch.run(rows).rows_new for _ in range(2)] == [200, 0]


def test_a_half_written_last_line_raises_no_alarm(night):
    text = FIRST.to_csv()
    done = night(text[: text.rindex(",") - 3])
    assert done.exit_code == 0 and json.loads(done.stdout)["rows_scored"] == 199


def test_a_failed_forecast_is_told_beside_an_alarm_and_leaves_no_stale_file(night, tmp_path):
    (tmp_path / "ahead.csv").write_text("yesterday's forecast")
    done = night(FIRST.assign(y=FIRST.y * 30), "--forecast 3 --future none.csv --out ahead.csv")
    assert done.exit_code and "none.csv" in done.stderr and "ALARM" in done.output
    assert not (tmp_path / "ahead.csv").exists()


def test_a_frozen_input_that_hardly_acts_raises_the_alarm():
    log = LOG.assign(y=lfilter([1], [1, -0.5], np.random.default_rng(1).normal(size=1800)))
    report = fit(log.y[:1000], log.u[:1000]).monitor().run(log[1000:].assign(u=0.25))
    assert "'u' is frozen" in report.alarm.reason


def test_skill_is_the_error_over_that_of_the_best_baseline(fitted):
    report = fitted.monitor().run(LOG[1000:])
    assert report.baselines == {1: "last"}
    assert report.skill[1] == pytest.approx(report.loss / np.mean(LOG.y.diff()[1000:] ** 2), rel=0.02)


def test_the_state_is_strict_json_and_pandas_na_is_a_gap(fitted, tmp_path):
    watch = fitted.monitor()
    assert not watch.update(pd.NA, [0.0, 0.0]) and not watch.update(0.1, [pd.NA, 0.0])
    watch.save(tmp_path / "state.json")
    assert json.loads((tmp_path / "state.json").read_text(), parse_constant=pytest.fail)["paclti_monitor"] == 2


def test_a_forecast_is_that_of_a_monitor_that_has_seen_the_history(fitted):
    history, future = LOG[1100:1500].reset_index(drop=True), LOG[["u", "w"]][1500:1530].to_numpy()
    watch = fitted.monitor()
    watch.run(history)
    for ours, its in zip(fitted.forecast(history.y, history[["u", "w"]], future), watch.forecast(future), strict=True):
        np.testing.assert_allclose(np.ravel(ours), np.ravel(its), atol=1e-9)


def test_paths_have_the_mean_and_the_spread_of_the_true_process(fitted):
    paths = fitted.sample_paths(LOG.y, LOG[["u", "w"]], np.zeros((10, 2)), paths=4000)[..., 0]
    np.testing.assert_allclose(paths.std(axis=0), 0.1 * np.sqrt(np.cumsum(0.64 ** np.arange(10))), rtol=0.1)
    np.testing.assert_allclose(
        paths.mean(axis=0), fitted.forecast(LOG.y, LOG[["u", "w"]], np.zeros((10, 2))).mean, atol=0.02
    )


def test_bands_stay_sane_where_the_noise_follows_the_season():
    daylight = np.tile(np.maximum(0, 1 - np.abs(np.arange(24) - 12) / 6), 50)
    power = 500 * daylight * np.random.default_rng(0).beta(4, 2, 1200)
    _, lower, upper = fit(power, order="auto", seasons=24).forecast(power, steps=48, start=0)
    assert lower.min() == 0 and 400 < upper.max() < 750 and upper[daylight[:48] == 0].max() < 50


def test_the_band_of_rare_demand_includes_none():
    rng = np.random.default_rng(0)
    demand = np.where(rng.random(900) < 0.06, rng.integers(2, 9, 900), 0.0)
    assert not fit(demand).forecast(demand, steps=10).lower.any()
