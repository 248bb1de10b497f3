"""A model in service: its bands, its monitor's state, the nightly job and a refit."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import ROOT, fit
from scipy.signal import lfilter

import paclti
from paclti.cli.main import commands


def log(rows=4000, gain=1.0, seed=0):
    u, noise = np.random.default_rng(seed).normal(size=(2, rows))
    y = lfilter([0, gain], [1, -0.7], u) + lfilter([0.3], [1, -0.7], noise)
    return pd.DataFrame({"u": u, "y": y}, pd.date_range("2025-01-01", periods=rows, freq="h", name="t"))


LOG = log()


@pytest.fixture(scope="module")
def served():
    return fit(LOG.y[:1500], LOG.u[:1500], horizons=[6])


@pytest.mark.parametrize("steps", [1, 6])
def test_a_band_keeps_its_coverage_when_the_noise_grows(served, steps):
    y = LOG.y + np.linspace(0, 2, 4000) * np.random.default_rng(1).standard_t(3, 4000)
    _, lower, upper = served.predict_interval(y, LOG.u, steps=steps)
    assert np.mean((lower <= y) & (y <= upper)) == pytest.approx(0.9, abs=0.02)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.lists(st.integers(1501, 1899), max_size=4, unique=True), st.integers(0, 30))
def test_pieces_with_overlaps_and_restarts_give_what_one_pass_gives(served, tmp_path_factory, cuts, overlap):
    rows = LOG[1500:1900].drop(LOG.index[1700:1703])
    rows.iloc[::41, 1] = np.nan
    whole = served.monitor()
    expected = whole.run(rows)
    state = tmp_path_factory.mktemp("state") / "site.json"
    served.monitor().save(state)
    reports = []
    for first, last in zip([1500, *sorted(cuts)], [*sorted(cuts), 1900], strict=True):
        watch = served.monitor(state=state)
        if len(piece := rows.loc[LOG.index[max(first - overlap, 1500)] : LOG.index[last - 1]]):
            reports.append(watch.run(piece).by_row)
        watch.save(state)
    np.testing.assert_array_equal(pd.concat(reports).to_numpy(float), expected.by_row.to_numpy(float))
    np.testing.assert_array_equal(watch.forecast(LOG.u[1900:1905]), whole.forecast(LOG.u[1900:1905]))


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (
            lambda y: (y + 3 * np.random.default_rng(0).normal(size=len(y))).mask(np.arange(len(y)) % 20 == 0),
            "outgrown",
        ),
        (lambda y: y * np.nan, "absent"),
        (lambda y: 0 * y + y.iloc[0], "frozen"),
    ],
    ids=["gaps", "absent", "frozen"],
)
def test_the_monitor_does_not_go_blind(served, fault, reason):
    rows = LOG[1500:2500].assign(u=lambda frame: frame.u.where(frame.index < frame.index[480], 0.0))
    rows["y"] = lfilter([0, 1], [1, -0.7], rows.u) + lfilter(
        [0.3], [1, -0.7], np.random.default_rng(2).normal(size=1000)
    )
    rows.loc[rows.index[500:], "y"] = fault(rows.y[500:])
    report = served.monitor().run(rows)
    assert reason in report.alarm.reason and 500 <= report.alarm.row < 650 and len(report.plot()) == 2


def test_a_state_belongs_to_one_certificate_and_its_first_format_opens(served, cert, tmp_path):
    served.monitor().save(tmp_path / "site.json")
    with pytest.raises(paclti.InputError, match="another certificate"):
        cert.monitor(state=tmp_path / "site.json")
    stored = paclti.Monitor.load(ROOT / "tests" / "files" / "state1.json")
    assert stored.run(LOG[1590:1700]).rows_skipped == 10 and stored.alarm is None
    assert stored.predict(LOG.iloc[1700]).item() == pytest.approx(0.7 * LOG.y.iloc[1699] + LOG.u.iloc[1699], abs=0.1)


def test_the_nightly_job_and_a_refit(tmp_path, monkeypatch):
    def run(*arguments):
        return CliRunner().invoke(commands, list(arguments), catch_exceptions=False)

    monkeypatch.chdir(tmp_path)
    changed = pd.concat([LOG[:1600], log(gain=2.0)[1600:]])
    for name, rows in {
        "log": changed[:1500],
        "one": changed[1500:1501],
        "days": changed[1490:1600],
        "later": changed[1600:],
    }.items():
        rows.to_csv(f"{name}.csv", date_format="%d.%m.%Y %H:%M")
    run("certify", "log.csv", "--outputs=y", "--inputs=u", "--time=t", "--family=arx", "--draws=50", "--out=run.nc")
    watch = "watch", "run.nc", "--state=site.json", "--json"
    assert json.loads(run(*watch, "one.csv").stdout)["rows_new"] == 1
    script = [sys.executable, "-X", "importtime", "-m", "paclti", *watch, "days.csv"]
    result = subprocess.run(script, capture_output=True, text=True, check=True)
    found = json.loads(result.stdout)
    assert (found["rows_new"], found["rows_skipped"], found["alarm"]) == (99, 11, None)
    assert " jax\n" not in result.stderr and " xarray\n" not in result.stderr
    assert run(*watch, "later.csv").exit_code == run(*watch, "later.csv").exit_code == 3
    refitted = json.loads(run("refit", "run.nc", "later.csv", "--json").stdout)
    assert refitted["skill"]["previous"]["shown"] and refitted["settings"]["draws"] == 50
