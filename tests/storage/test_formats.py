"""What an earlier release saved opens whole."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from oracles import ROOT

import paclti
from paclti.inference.traces import arviz

pytestmark = pytest.mark.versions

FILES = ROOT / "tests" / "files"


def figures_of(name):
    """What the release that saved this file gave for it."""
    return json.loads((FILES / f"{name}.json").read_text(encoding="utf-8"))


def test_format_1_gives_every_figure_that_its_release_gave(plant, tmp_path):
    expected = figures_of("format1_guide")
    y, x = (part[:30] for part in plant.simulate(600))
    paclti.load(FILES / "format1_guide.nc").save(tmp_path / "again.nc")
    for path in (FILES / "format1_guide.nc", tmp_path / "again.nc"):
        loaded = paclti.load(path)
        assert loaded.to_dict() == expected["summary"]
        np.testing.assert_allclose(loaded.predict(y, x, steps=3), expected["predict"], atol=1e-10)
        assert {kind: loaded.model(kind).loss_bound for kind in expected["models"]} == pytest.approx(expected["models"])
        for trace in (loaded.trace, arviz().from_netcdf(path)):
            laxer = paclti.bound(trace, confidence=0.8, bound="weighted").to_dict()
            assert laxer["verdict"] == expected["lax"]["verdict"]
            for name, bound in expected["lax"]["bounds"].items():
                assert {key: laxer["bounds"][name][key] for key in bound} == pytest.approx(bound, rel=1e-4)
    assert loaded.to_html().count("<img") == 9


def test_format_2_gives_the_figures_that_it_was_saved_with(plant):
    expected = figures_of("format2")
    loaded = paclti.load(FILES / "format2.nc")
    y, x = (part[:30] for part in plant.simulate(400))
    assert loaded.to_dict() == expected["summary"]
    np.testing.assert_allclose(loaded.predict(y, x, steps=3, start=0), expected["predict"], atol=1e-10)
    assert paclti.bound(loaded.trace, confidence=0.8).horizons[3].value == pytest.approx(expected["lax"])
    assert loaded.to_html().count("<img") == 11


def test_format_3_gives_the_figures_that_it_was_saved_with(mimo):
    expected = figures_of("format3")
    loaded = paclti.load(FILES / "format3.nc")
    y, x = (part[:30] for part in mimo.simulate(400))
    assert loaded.to_dict() == expected["summary"]
    np.testing.assert_allclose(loaded.predict(y, x, steps=3), expected["predict"], atol=1e-10)
    laxer = paclti.bound(loaded.trace, confidence=0.8)
    found = [laxer.bounds["kl"].value, laxer.per_output["y2"].value, laxer.horizons[3].skill["before"].gain]
    assert found == pytest.approx(expected["lax"])


def test_a_monitor_that_an_earlier_release_pickled_goes_on():
    expected = figures_of("monitor2")
    watch = paclti.Monitor.load(FILES / "monitor2.pickle")
    watch.update(0.3, -0.2)
    assert watch.predict(1.0) == pytest.approx(expected)
    assert watch.update(np.inf, 0.0)


def test_a_monitor_of_the_third_release_goes_on_with_or_without_its_certificate(plant, tmp_path):
    expected = figures_of("monitor3")
    y, x = (each[:, 0] for each in plant.simulate(640, seed=3))
    times = pd.date_range("2025-01-06", periods=640, freq="h")
    rows = pd.DataFrame({"u": x, "y": y + 5 + 2 * np.sin(np.arange(640) * np.pi / 6)}, times)
    cert = paclti.load(FILES / "monitor3.nc")
    for watch in (paclti.Monitor.load(FILES / "monitor3.pickle"), cert.monitor(state=FILES / "monitor3.pickle")):
        assert watch.run(rows[600:621]).rows_skipped == 20 and watch.rows == expected["rows"]
        assert watch.predict(rows.iloc[621]) == pytest.approx(expected["predict"])
    (tmp_path / "other.pickle").write_bytes(pickle.dumps(print))
    with pytest.raises(paclti.InputError, match=r"builtins\.print"):
        paclti.Monitor.load(tmp_path / "other.pickle")


def test_format_4_gives_the_figures_that_it_was_saved_with():
    expected = figures_of("format4")
    loaded = paclti.load(FILES / "format4.nc")
    y, x = (np.array(each) for each in expected["rows"])
    assert loaded.to_dict() == expected["summary"] and paclti.compare_models({"a": loaded, "b": loaded}).rows > 100
    np.testing.assert_allclose(loaded.predict(y, x, steps=3), expected["predict"], atol=1e-10)
    np.testing.assert_allclose(loaded.plant().gain, expected["gain"])
    assert paclti.bound(loaded.trace, confidence=0.8).bounds["model-free"].value == pytest.approx(expected["lax"])


def test_format_3_keeps_its_plant():
    expected = figures_of("monitor3")
    np.testing.assert_allclose(paclti.load(FILES / "monitor3.nc").plant().gain, expected["gain"], rtol=0.03)


@pytest.fixture
def hourly(plant):
    y, x = (each[:, 0] for each in plant.simulate(460, seed=4))
    return pd.DataFrame({"u": x, "y": y + 3}, pd.date_range("2025-01-06", periods=460, freq="h"))


def assert_goes_on(watch, hourly, expected):
    assert watch.run(hourly[430:450]).rows_skipped == 10 and watch.rows == expected["rows"]
    assert watch.predict(hourly.iloc[450]) == pytest.approx(expected["predict"])


def test_a_monitor_that_the_fourth_release_pickled_goes_on(hourly):
    expected = figures_of("monitor4")
    assert_goes_on(paclti.Monitor.load(FILES / "monitor4.pickle"), hourly, expected)
    assert_goes_on(pickle.loads((FILES / "monitor4.pickle").read_bytes()), hourly, expected)


def test_format_5_and_its_monitors_state_give_the_figures_that_they_were_saved_with(hourly):
    expected = figures_of("format5")
    loaded = paclti.load(FILES / "format5.nc")
    assert loaded.to_dict() == expected["summary"]
    np.testing.assert_allclose(loaded.predict(hourly.y, hourly[["u"]], steps=3)[-20:], expected["predict"], atol=1e-10)
    assert paclti.bound(loaded.trace, confidence=0.8).scores["absolute"]["last"].gain == pytest.approx(expected["lax"])
    for watch in (paclti.Monitor.load(FILES / "state2.json"), loaded.monitor(state=FILES / "state2.json")):
        assert_goes_on(watch, hourly, expected["monitor"])


def test_a_pickle_with_an_array_of_objects_is_refused(tmp_path):
    (tmp_path / "objects.pickle").write_bytes(pickle.dumps(np.array([None, "text"], dtype=object)))
    with pytest.raises(paclti.InputError):
        paclti.Monitor.load(tmp_path / "objects.pickle")
