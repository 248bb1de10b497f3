"""What an earlier release saved opens whole."""

import json
import pickle

import numpy as np
import pytest
from oracles import ROOT

import paclti
from paclti.divergence.traces import arviz

pytestmark = pytest.mark.versions

FILES = ROOT / "tests" / "files"


def test_format_1_gives_every_figure_that_its_release_gave(plant, tmp_path):
    expected = json.loads((FILES / "format1_guide.json").read_text(encoding="utf-8"))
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
    expected, loaded = (
        json.loads((FILES / "format2.json").read_text(encoding="utf-8")),
        paclti.load(FILES / "format2.nc"),
    )
    y, x = (part[:30] for part in plant.simulate(400))
    assert loaded.to_dict() == expected["summary"]
    np.testing.assert_allclose(loaded.predict(y, x, steps=3), expected["predict"], atol=1e-10)
    assert paclti.bound(loaded.trace, confidence=0.8).horizons[3].value == pytest.approx(expected["lax"])
    assert loaded.to_html().count("<img") == 11


def test_format_3_gives_the_figures_that_it_was_saved_with(mimo):
    expected, loaded = (
        json.loads((FILES / "format3.json").read_text(encoding="utf-8")),
        paclti.load(FILES / "format3.nc"),
    )
    y, x = (part[:30] for part in mimo.simulate(400))
    assert loaded.to_dict() == expected["summary"]
    np.testing.assert_allclose(loaded.predict(y, x, steps=3), expected["predict"], atol=1e-10)
    laxer = paclti.bound(loaded.trace, confidence=0.8)
    found = [laxer.bounds["kl"].value, laxer.per_output["y2"].value, laxer.horizons[3].skill["before"].gain]
    assert found == pytest.approx(expected["lax"])


def test_a_monitor_that_an_earlier_release_pickled_goes_on():
    expected = json.loads((FILES / "monitor2.json").read_text(encoding="utf-8"))
    watch = pickle.loads((FILES / "monitor2.pickle").read_bytes())
    watch.update(0.3, -0.2)
    assert watch.predict(1.0) == pytest.approx(expected)
    assert watch.update(np.inf, 0.0)
