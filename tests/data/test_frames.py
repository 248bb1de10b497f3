"""Data as people hold them, and one way to apply a certificate to new ones."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from oracles import codes, fit, says, two_inputs
from scipy.signal import lfilter

import paclti
from paclti.service.prediction import scored_errors

pytestmark = pytest.mark.versions
X = ["u", "w"]


def hours(rows, **options):
    return pd.date_range("2025-01-06", periods=rows, freq="h", name="time", **options)


def seasonal(rows, index=None):
    data = two_inputs(rows, index=index)
    return data.assign(y=data.y + 5 * np.sin(2 * np.pi * np.arange(rows) / 24))


def test_every_kind_of_frame_gives_the_same_certificate_and_keeps_its_names():
    data = two_inputs(400, index=hours(400)).drop(hours(400)[200])
    expected, table = fit(data.y, data[X]), data.reset_index()
    arrow_backed = table.convert_dtypes(dtype_backend="pyarrow").set_index("time")
    for y, x, swapped in (
        (pl.from_pandas(table[["time", "y"]]), pl.from_pandas(table[X]), pl.from_pandas(table[X[::-1]])),
        (pa.table(table[["y"]]), pa.table(table[["time", *X]]), pa.table(table[X[::-1]])),
        (pa.record_batch(table[["time", "y"]]), pa.record_batch(table[X]), pa.record_batch(table[X[::-1]])),
        (data.y.to_xarray(), data[X].to_xarray(), data[X[::-1]].to_xarray().to_dataarray()),
        (arrow_backed.y, arrow_backed[X], arrow_backed[X[::-1]]),
    ):
        assert fit(y, x).to_dict() == expected.to_dict()
        found = expected.predict(data.y.to_numpy(), swapped)
        np.testing.assert_allclose(found[:200], expected.predict(data.y, data[X])[:200])


def test_a_panel_is_several_experiments_in_either_order_and_in_a_long_table(tmp_path):
    units = {name: two_inputs(300, seed, hours(300)) for seed, name in enumerate("AB")}
    expected = fit([each.y for each in units.values()], [each[X] for each in units.values()])
    panel = pd.concat(units, names=["unit"])
    by_time = panel.swaplevel().sort_index()
    by_time.to_csv(tmp_path / "long.csv")
    read = {"outputs": "y", "inputs": X, "time": "time"}
    for data in (
        (panel.y, panel[X]),
        (by_time.y, by_time[X]),
        [paclti.read_data(tmp_path / "long.csv", experiment="unit", **read)],
    ):
        assert fit(*data).bounds["kl"].value == pytest.approx(expected.bounds["kl"].value)
    pd.testing.assert_series_equal(
        expected.predict(by_time.y, by_time[X]).xs("B", level="unit"),
        expected.predict(units["B"].y, units["B"][X]),
        check_freq=False,
    )
    for refused in (lambda: paclti.read_data(tmp_path / "long.csv", **read), lambda: fit(by_time.y.droplevel("unit"))):
        with pytest.raises(paclti.InputError, match="experiment="):
            refused()


def test_a_panel_of_many_short_units_goes_by_the_name_of_its_time():
    panel = pd.concat({unit: two_inputs(20, unit) for unit in range(30)})
    with pytest.raises(paclti.InputError, match="either could be the time"):
        fit(panel.y, panel[X])
    named = panel.rename_axis(["engine", "cycle"])
    assert fit(named.y, named[X]).empirical_loss < 0.015


def test_the_end_of_summer_time_is_left_to_the_time_zone(tmp_path):
    local = pd.date_range("2024-10-20", periods=400, freq="h", tz="Europe/Berlin", name="t").tz_localize(None)
    two_inputs(400, index=local).to_csv(tmp_path / "log.csv")
    with pytest.raises(paclti.InputError, match="time_zone="):
        paclti.read_data(tmp_path / "log.csv", outputs="y", time="t")
    data = paclti.read_data(tmp_path / "log.csv", outputs="y", time="t", time_zone="Europe/Berlin")
    assert (len(data.segments), data.rows, data.sample_time) == (1, 400, 3600)


def test_scattered_gaps_put_no_start_up_error_in_the_loss():
    data = two_inputs(index=hours(1200))[np.random.default_rng(1).random(1200) > 0.1]
    for order in (2, "auto"):
        cert = fit(data.y, data[X], order=order)
        assert cert.empirical_loss < 0.012 and says(cert, "run but not scored")


def test_a_band_just_after_a_gap_is_widened_for_the_unknown_past():
    y = pd.Series(lfilter([0.1], [1, -1.8, 0.95], np.random.default_rng(5).normal(size=1200)))
    cert, ends = fit(y), np.arange(300, 1190, 15)
    bands = np.array([cert.forecast(y[:end].mask(y.index[:end] == end - 2), steps=1)[1:] for end in ends])[..., 0]
    assert np.mean((bands[:, 0] <= y[ends]) & (y[ends] <= bands[:, 1])) == pytest.approx(
        0.9, abs=3 * np.sqrt(0.09 / len(ends))
    )
    settled = cert.forecast(y[:300], steps=1)
    assert (settled.upper - settled.lower).item() == pytest.approx(2 * 1.645 * 0.1, rel=0.1)


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(12, 4812), hours(4800, tz="Europe/Berlin"), pd.Index(7 + np.arange(4800) / 3)]
)
def test_seasons_stay_in_phase(index):
    data = seasonal(4800, index)
    cert, later = fit(data.y.iloc[:1000], data[X].iloc[:1000], seasons=[24]), data.iloc[4001:]
    if isinstance(index, pd.DatetimeIndex):
        later = later.tz_convert("America/New_York")
    elif index.dtype.kind == "f":
        later = later.set_axis(later.index + 8 * 10**7)
    assert cert.validate(later.y, later[X]).loss < 0.013
    assert np.mean((cert.simulate(later[X]).mean.y - later.y).iloc[50:] ** 2) < 0.05
    watch = cert.monitor()
    assert not any(watch.update(row, row) for _, row in later.iloc[:200].iterrows())
    if isinstance(index, pd.DatetimeIndex):
        local = later.tz_convert("Europe/Berlin").tz_localize(None)
        assert cert.validate(local.y, local[X]).loss == pytest.approx(cert.validate(later.y, later[X]).loss)


def test_an_input_that_repeats_with_the_season_is_refused():
    schedule = 1.0 * (np.arange(1000) % 24 >= 8)
    with pytest.raises(paclti.InputError, match="repeats with the season"):
        fit(np.roll(schedule, 1) + np.random.default_rng(0).normal(size=1000), schedule, seasons=[24])


@pytest.mark.parametrize("first", [315, -300])
def test_a_placeholder_inside_a_trend_is_noticed(first):
    y = np.linspace(first, 420, 790) + np.random.default_rng(0).normal(size=790)
    assert "outliers" not in codes(fit(y)) | codes(fit((y + 200 * (np.arange(790) // 100 % 2)).round(1)))
    y[[0, 5, 73, 74, 789]] = -99.99
    with pytest.raises(paclti.InputError, match=r"missing=-99\.99"):
        fit(y)
    assert "gaps" in codes(fit(y, missing=-99.99)) and "gaps" not in codes(fit(y, real=-99.99))


def test_a_copy_that_was_rounded_or_has_another_unit_is_noticed():
    y, other = (two_inputs(800, seed).y.to_numpy() for seed in (0, 1))
    assert "repeated_rows" not in codes(fit([y, other]))
    cert = fit([y, np.r_[y[500:].round(3), other[:400]] + 1e-3])
    assert "repeated_rows" in codes(cert) and not any(bound.reliable for bound in cert.bounds.values())


def test_typographic_minus_signs_and_an_unused_binary_column(tmp_path):
    data = two_inputs(40).round(3).assign(note="steady run", time=hours(40))
    (tmp_path / "minus.csv").write_text(data.to_csv(index=False).replace(",-", ",\u2212"), encoding="utf-8")
    data.assign(blob=b"\xff\xfe").to_parquet(tmp_path / "blob.parquet")
    for name in ("minus.csv", "blob.parquet"):
        np.testing.assert_array_equal(
            paclti.read_data(tmp_path / name, outputs="y", inputs="w").segments[0][:], data[["w", "y"]]
        )


@settings(max_examples=12, phases=[Phase.generate], deadline=None, derandomize=True, database=None)
@given(
    delay=st.sampled_from([0, [1, 3], 70]),
    difference=st.integers(0, 2),
    seasons=st.sampled_from([None, [24]]),
    weights=st.sampled_from([None, [3]]),
    gaps=st.sets(st.integers(1, 898), max_size=3),
    index=st.sampled_from([None, pd.RangeIndex(5, 905), hours(900, tz="Europe/Berlin"), pd.Index(np.arange(900) / 7)]),
)
@pytest.mark.long
def test_the_fit_and_every_later_use_agree_row_for_row(
    tmp_path_factory, delay, difference, seasons, weights, gaps, index
):
    data, path = seasonal(900, index), tmp_path_factory.mktemp("agree") / "run.nc"
    data.iloc[sorted(gaps)] = np.nan
    cert = fit(data.y, data[X], delay=delay, difference=difference, seasons=seasons, weights=weights)
    cert.save(path)
    summary, predicted = cert.to_dict(), cert.predict(data.y, data[X])
    pd.testing.assert_series_equal(paclti.load(path).predict(data.y, data[X]), predicted)
    model = cert._service
    errors = scored_errors(model, model.matcher.experiments(data.y, data[X], None), "auto", model.average)
    assert cert.validate(data.y, data[X]).rows == len(errors.rows) == summary["prior_rows"] + summary["rows_scored"]
    np.testing.assert_allclose(errors.values[:, 0], (data.y - predicted).iloc[errors.rows], atol=1e-9)
    assert np.mean(errors.values[-summary["rows_scored"] :] ** 2) == pytest.approx(summary["loss_per_output"]["y"])
    watch, streamed = cert.monitor(start=0), []
    for u, w, y in data.to_numpy():
        streamed.append(watch.predict([u, w]).item())
        watch.update(y, [u, w])
    unbridged = errors.rows[errors.rows < min(gaps, default=900)]
    np.testing.assert_allclose(np.array(streamed)[unbridged], predicted.iloc[unbridged], atol=1e-8)


def test_a_frames_time_column_places_its_rows():
    y = np.random.default_rng(0).normal(size=600)
    frame = pd.DataFrame({"stamp": pd.date_range("2025", periods=600, freq="min"), "y": y})
    quick = {"outputs": "y", "order": 1, "family": "arx", "draws": 50}
    assert paclti.certify(frame.drop(range(300, 310)).reset_index(drop=True), **quick).to_dict()["segments"] == 2
    with pytest.raises(paclti.InputError, match="backwards"):
        paclti.certify(frame[::-1].reset_index(drop=True), **quick)


def test_an_input_that_drops_to_zero_is_refused_unless_it_only_starts_there():
    x = 20 + np.random.default_rng(0).normal(size=600)
    quick = {"order": 1, "family": "arx", "draws": 50}
    y = np.random.default_rng(1).normal(size=600)
    with pytest.raises(paclti.InputError, match="missing=0"):
        paclti.certify(y, np.where(np.isin(range(600), [100, 400]), 0, x), **quick)
    assert paclti.certify(y, np.where(np.arange(600) < 10, 0, x), **quick).to_dict()["segments"] == 1
