"""What an earlier release saved opens whole."""

import json

import numpy as np
import pytest
from oracles import ROOT

import paclti
from paclti.divergence.traces import arviz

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
                assert laxer["bounds"][name] == pytest.approx(bound, rel=1e-4)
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
