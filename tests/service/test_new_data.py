"""New data are matched to the certificate by name and by time."""

import io

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from oracles import TINY

import paclti
from paclti.cli.main import commands

DATES = pd.date_range("2024-03-04 21:00", periods=400, freq="min", name="t")


@pytest.fixture(scope="module")
def frame(example):
    y, x = (part[:400, 0] for part in example)
    return pd.DataFrame({"u": x, "w": np.random.default_rng(1).normal(size=400), "y (°C)": y}, DATES)


@pytest.fixture(scope="module")
def folder(frame, tmp_path_factory):
    folder = tmp_path_factory.mktemp("new")
    frame[:390].to_csv(folder / "dated.csv")
    data = paclti.read_data(folder / "dated.csv", outputs="y", inputs=["u", "w"], time="t")
    paclti.certify(data, order=2, **TINY).save(folder / "run.nc")
    return folder


def predict(folder, *flags, file="dated.csv"):
    return CliRunner().invoke(commands, ["predict", *map(str, [folder / "run.nc", folder / file, *flags])])


def test_the_command_keeps_dates_and_matches_names(folder, frame):
    table = pd.read_csv(io.StringIO(predict(folder, "--time", "t").stdout), parse_dates=["time"])
    assert table.time.tolist() == DATES[:390].tolist()
    assert predict(folder, "--inputs", "w,u").stdout == predict(folder).stdout
    cert, data = paclti.load(folder / "run.nc"), paclti.read_data(folder / "dated.csv", outputs="y", inputs=["w", "u"])
    np.testing.assert_allclose(cert.predict(data)["y (°C)"], table["y (°C)"])
    frame.rename(columns={"y (°C)": "y (°F)"}).to_csv(folder / "other.csv")
    for flags in ((), ("--outputs", "4")):
        assert "units differ" in predict(folder, *flags, file="other.csv").stderr


def test_a_future_must_follow_the_record(folder, frame):
    cert, past = paclti.load(folder / "run.nc"), frame[:390]
    assert cert.forecast(past, past, frame[390:]).mean.index.equals(DATES[390:])
    for future in (frame[:10], frame[391:], frame[391:392], frame[390:].drop(DATES[395])):
        with pytest.raises(paclti.InputError, match=r"one step after|skips after row 5"):
            cert.forecast(past, past, future)
    frame[:10].to_csv(folder / "stale.csv")
    assert "one step after" in predict(folder, "--time", "t", "--future", folder / "stale.csv").stderr


def test_numbered_columns_are_matched_too(frame):
    x, y = frame[["u", "w"]].set_axis([0, 1], axis=1), frame["y (°C)"]
    for order in ([0, 1], [1, 0]):
        cert = paclti.certify(y, x[order], order=2, **TINY)
        pd.testing.assert_series_equal(cert.predict(y, x[order[::-1]]), cert.predict(y, x[order].to_numpy()))


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
@pytest.mark.parametrize("frequency", ["B", "MS", "ME", "QS", "bh", "D", "10min"])
def test_a_forecast_continues_the_calendar_of_a_record_with_a_gap(example, frequency, zone):
    dates = pd.date_range("1995-01-02 09:00", periods=300, freq=frequency, tz=zone)
    y = pd.Series(example[0][:270, 0], dates[:270]).drop(dates[100])
    assert paclti.certify(y, order=1, **TINY).forecast(y, steps=30).mean.index.tolist() == dates[270:].tolist()
