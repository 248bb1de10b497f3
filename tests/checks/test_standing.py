"""Every statement is judged on its own errors, against its own value."""

import math

import numpy as np
import pytest
from oracles import codes, fit, two_inputs
from scipy.signal import dlti, lfilter

import paclti
from paclti.common.assumptions import Assumption, advice, departure, doubts
from paclti.inference.modes import Mode
from paclti.linear.state_space.target import LatticeTarget

X = ["u", "w"]


def test_a_finding_disowns_only_what_assumes_it_and_only_past_its_value():
    drift = departure("nonstationary", Assumption.STEADY_ERRORS, "it drifts", "", "", loss=2.0)
    findings, steady = [drift, advice("gaps", "")], frozenset({Assumption.STEADY_ERRORS})
    assert doubts(steady, 1.9, findings) == [drift]
    assert doubts(steady, 2.1, findings) == doubts(frozenset({Assumption.CONVERGED}), 1.9, findings) == []


@pytest.mark.parametrize(("noise", "stands"), [(0.0, True), (0.3, False)])
def test_a_holdout_that_clearly_breaks_the_bound_disowns_it(noise, stands):
    data = two_inputs(2000)
    data.loc[1400:, "y"] += noise * np.random.default_rng(1).normal(size=600)
    cert = fit(data.y, data[X], holdout=0.3, bound="model-free", horizons=[3])
    assert (cert.reliable, cert.horizons[3].reliable, "holdout_exceeded" not in codes(cert)) == (stands,) * 3
    assert cert.to_dict()["holdout"]["horizons"]["3"]["within_bound"] == stands


def test_experiments_that_are_not_independent_disown_every_bound():
    data, rng = two_inputs(), np.random.default_rng(0)
    replayed = [lfilter([0, 1], [1, -0.7], data.u[:80]) + 0.03 * rng.normal(size=80) for _ in range(8)]
    y = data.y.to_numpy()
    for cert in (fit(replayed, [data.u[:80].to_numpy()] * 8), fit([y, y]), fit([y[:800], y[400:]])):
        assert not any(bound.reliable for bound in cert.bounds.values()) and not cert.skill["last"].shown


def test_a_horizon_with_too_few_independent_errors_does_not_stand():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    cert = fit(lfilter([0, 1], [1, -0.5], x) + lfilter([0.2], [1, -0.98], rng.normal(size=1000)), x, horizons=[50])
    assert any("too few independent errors" in reason for reason in cert.horizons[50].doubts)


def test_one_outputs_drift_leaves_the_others_bound_standing():
    first, second = two_inputs(2000), two_inputs(2000)
    second["y"] += np.where(second.index > 1500, 0.4, 0.05) * np.random.default_rng(5).normal(size=2000)
    y = np.column_stack([first.y, second.y - first.y])
    cert = fit(y, first[X], weights=[1, 3])
    assert not cert.reliable and not cert.per_output["y2"].reliable and cert.per_output["y1"].reliable
    assert cert.per_output["y1"].empirical_loss == pytest.approx(cert.to_dict()["loss_per_output"]["y1"], rel=0.03)
    assert cert.per_output["y1"].value > 0.01


def test_segments_too_short_for_a_stretch_still_count():
    rng, pieces = np.random.default_rng(0), []
    for rows, noise in ([(300, 1.0)] + [(4, 1.5)] * 15) * 8:
        x = rng.normal(size=rows + 1)
        pieces.append(np.column_stack([np.r_[(np.r_[0, x[:-1]] + noise * rng.normal(size=rows + 1))[:-1], np.nan], x]))
    true = {"A": [[0]], "B": [[1]], "K": [[1e-9]], "C": [[1]], "offsets": [0, 0]}
    cert = paclti.certify_model(true, *np.concatenate(pieces).T, bound="model-free", washout=1)
    assert cert.bounds["model-free"].r_n > 0.05 * cert.empirical_loss > 0.05


def test_a_given_models_offsets_do_not_see_the_scored_rows():
    data, model = two_inputs(), dlti([0.4], [1, -0.8], dt=1)
    first, second = (paclti.certify_model(model, y, data.u).to_dict() for y in (data.y, data.y + (data.index >= 700)))
    assert first["offsets"] == second["offsets"]


def test_an_edited_trace_is_not_saved(example, tmp_path):
    cert = fit(*example)
    cert.trace["posterior"]["B"].values[...] *= 3
    with pytest.raises(paclti.InputError, match="edited"):
        cert.save(tmp_path / "edited.nc")


def test_chains_that_stray_from_the_priors_optima_withhold_the_divergence(example, monkeypatch):
    target = LatticeTarget.__new__(LatticeTarget)
    target._prior_modes, target._unvisited = ([Mode(np.array([at]), 0.0, np.eye(1))] for at in (0.0, 10.0))
    home, away = np.zeros((2, 100, 1)), np.where(np.arange(100) < 5, 10.0, 0.0).reshape(1, 100, 1)
    assert target.strays([home, away]) and not target.strays([home, home]) and not target.strays([away, away])
    monkeypatch.setattr("paclti.inference.target.Target.strays", lambda self, rungs: True)
    cert = fit(*example)
    assert math.isinf(cert.bounds["kl"].value) and not cert.reliable and not cert.skill["last"].shown
    with pytest.warns(RuntimeWarning, match="never visited"):
        assert math.isinf(paclti.renyi_divergence(cert.trace, cert.inverse_temperature).kl)


def test_a_pulse_train_gets_a_verdict():
    pulses = np.zeros(3000)
    pulses[np.cumsum(np.random.default_rng(0).integers(15, 25, 120))] = 1
    assert not fit(pulses).reliable
