"""Columns that were not named, dropouts, and clocks as people save them."""

import numpy as np
import pandas as pd
import pytest
from oracles import codes, first_order_response, fit

import paclti

RNG = np.random.default_rng(0)
FLOW = np.repeat(RNG.choice([0.0, 4.0, 8.0], 40), 25)
LOG = pd.DataFrame({"flow": FLOW, "depth": 70 + first_order_response(FLOW, 0.5, 8, 0) + 0.05 * RNG.normal(size=1000)})


def read(folder, text, **options):
    (folder / "log.csv").write_text(text, encoding="utf-8")
    return paclti.read_data(folder / "log.csv", **{"outputs": "depth", "inputs": "flow"} | options)


def lag(cert):
    return cert.plant().first_order.time_constant.mean.item()


@pytest.mark.parametrize(
    "column",
    [
        ["3.10.2"] * 1000,
        ["0.5"] * 990 + ["offline"] * 10,
        pd.date_range("2024-01-01", periods=1000).day_name(),
        [f"#{each % 7}" for each in range(1000)],
        ["−1 µm"] * 1000,
    ],
    ids=["a version", "text at the end", "weekdays", "tags", "UTF-8"],
)
@pytest.mark.parametrize("place", [0, 2])
def test_a_column_that_is_not_named_changes_nothing(tmp_path, column, place):
    wider = LOG.copy()
    wider.insert(place, "other", column)
    found = read(tmp_path, wider.to_csv(index=False))
    assert len(found.segments) == 1
    np.testing.assert_allclose(found.segments[0][:], LOG)


def test_a_header_that_comes_again_is_passed_over(tmp_path):
    timed = LOG.set_axis(pd.date_range("2024-01-01", periods=1000, freq="min", name="time"))
    found = read(tmp_path, timed[:400].to_csv() + timed[400:].to_csv(), time="time")
    assert (found.rows, len(found.segments)) == (1000, 1)


def test_an_unnamed_clock_gives_the_sample_time_and_an_index_left_by_a_filter_does_not(tmp_path):
    assert read(tmp_path, LOG.set_axis(pd.Index(2.5 * np.arange(1000), name="Time")).to_csv()).sample_time == 2.5
    thinned = LOG.set_axis(4 * np.arange(1000))
    assert lag(fit(thinned.depth, thinned.flow)) == pytest.approx(8, rel=0.1)


def test_midnight_as_24_00(tmp_path):
    ends = pd.date_range("2024-01-01", periods=1000, freq="h")
    times = [f"{each:%Y-%m-%d} {each.hour + 1:02}:00" for each in ends]
    found = read(tmp_path, LOG.assign(time=times).to_csv(index=False), time="time")
    assert (found.rows, len(found.segments), found.sample_time) == (1000, 1, 3600)


def test_times_that_end_in_utc_run_through_a_change_of_clock(tmp_path):
    times = pd.date_range("2024-10-10", periods=1000, freq="h").strftime("%Y-%m-%d %H:%M:%S UTC")
    found = read(tmp_path, LOG.assign(time=times).to_csv(index=False), time="time", time_zone="Europe/Oslo")
    assert (found.rows, len(found.segments)) == (1000, 1)


def test_a_jittered_log_in_the_hour_that_comes_twice(tmp_path):
    exact = pd.date_range("2024-10-25", periods=1000, freq="5min", tz="Europe/Oslo")
    times = (exact + pd.to_timedelta(np.random.default_rng(1).integers(15, size=1000), "s")).tz_localize(None)
    found = read(tmp_path, LOG.assign(time=times).to_csv(index=False), time="time", time_zone="Europe/Oslo")
    assert (found.rows, len(found.segments)) == (1000, 1)


@pytest.mark.parametrize("share", [0.004, 0.08, 0.2])
def test_a_dropout_is_refused_however_often_it_comes_and_the_remedy_works(share):
    holed = LOG.assign(depth=LOG.depth.mask(np.random.default_rng(1).random(1000) < share, 0))
    with pytest.raises(paclti.InputError, match=r"missing=\{'depth': 0\}"):
        fit(holed.depth, holed.flow)
    cert = fit(holed.depth, holed.flow, order=1, missing={"depth": 0})
    assert "gaps" in codes(cert) and lag(cert) == pytest.approx(8, rel=0.15)


def test_a_pulse_that_the_output_follows_is_no_dropout():
    flow = 0.05 * np.random.default_rng(1).normal(size=1000)
    flow[200:220] = flow[700:720] = 6
    depth = first_order_response(flow, 0.5, 8, 0) + 0.02 * np.random.default_rng(2).normal(size=1000)
    assert lag(fit(depth, flow)) == pytest.approx(8, rel=0.15)


@pytest.mark.parametrize(("rows", "start"), [(400, 10), (3000, 700)])
def test_one_long_pulse_is_a_dropout_only_if_the_output_ignores_it(rows, start):
    valve = np.where(np.arange(rows) < 0.6 * rows, 40.0, 43.0)
    pulsed = np.where((np.arange(rows) >= start) & (valve == 40), 100, valve)
    noise = 0.5 * np.random.default_rng(0).normal(size=rows)
    assert fit(first_order_response(pulsed - 40, 0.5, rows / 20, 0) + noise, pulsed).empirical_loss < 0.6
    with pytest.raises(paclti.InputError, match="missing=100"):
        fit(first_order_response(valve - 40, 0.5, rows / 20, 0) + noise, pulsed)


def test_a_dropout_in_new_data_is_bridged_with_a_warning():
    cert = fit(LOG.depth, LOG.flow)
    holed = LOG.assign(depth=LOG.depth.mask(LOG.index.isin([300, 600, 997]), 0))
    with pytest.warns(RuntimeWarning, match="depth"):
        found = cert.forecast(holed.depth, holed.flow, FLOW[:5]).mean
    np.testing.assert_allclose(found, cert.forecast(LOG.depth, LOG.flow, FLOW[:5]).mean, atol=0.1)
