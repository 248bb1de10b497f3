"""The comparison with a baseline."""

import json
import math

import numpy as np
import pytest
from oracles import codes, fit, two_inputs
from scipy.signal import lfilter

import paclti

X = ["u", "w"]
SLUGGISH = {
    "A": [[0]],
    "B": [[0.3, 0]],
    "K": [[0.8]],
    "C": [[1]],
    "offsets": [0, 0, 0],
}  # errs by 0.03 for the best 0.01


@pytest.fixture(scope="module")
def data():
    return two_inputs(2000)


@pytest.fixture(scope="module")
def rivals(data):
    return fit(data.y, data[X], horizons=[7], against={"day": 5, "old": SLUGGISH})


def test_each_baselines_error_by_hand_and_a_gain_below_the_true_one(data, rivals):
    y, rows = data.y.to_numpy(), rivals.to_dict()["rows_scored"]
    one_step = lfilter([1, -0.8], [1], y) - lfilter([0, 0.3], [1], data.u)
    expected = {
        1: {"last": y - np.roll(y, 1), "day": y - np.roll(y, 5), "old": one_step},
        7: {"last": y - np.roll(y, 7), "day": y - np.roll(y, 10), "old": lfilter(0.8 ** np.arange(7), [1], one_step)},
    }
    for steps, skills in ((1, rivals.skill), (7, rivals.horizons[7].skill)):
        for name, errors in expected[steps].items():
            assert skills[name].baseline_loss == pytest.approx(np.mean(errors[-rows:] ** 2))
    old = rivals.skill["old"]
    assert old.shown and 0.01 < old.gain < 0.02 and old.share == pytest.approx(old.gain / old.baseline_loss)
    assert "beats repeating the last value by at least" in rivals.verdict and "capped" in rivals.verdict


def test_the_settings_repeat_the_comparison_and_a_file_keeps_it(data, rivals, tmp_path):
    again = paclti.certify(
        data.y, data[X], order=2, family="arx", **json.loads(json.dumps(rivals.to_dict()["settings"]))
    )
    assert again.skill["old"].gain == pytest.approx(rivals.skill["old"].gain)
    rivals.save(tmp_path / "run.nc")
    assert paclti.load(tmp_path / "run.nc").skill == rivals.skill
    assert paclti.bound(rivals.trace, confidence=0.5).skill["old"].gain > rivals.skill["old"].gain


def test_a_random_walk_shows_no_skill():
    cert = fit(np.random.default_rng(0).normal(size=1500).cumsum(), bound="model-free")
    assert not cert.skill["last"].shown and -0.2 < cert.skill["last"].share < 0 and "no_skill" in codes(cert)


def test_without_prior_rows_nothing_is_shown_even_after_saving(data, tmp_path):
    fit(data.y, data[X], prior_fraction=0).save(tmp_path / "run.nc")
    skill = paclti.load(tmp_path / "run.nc").skill["last"]
    assert (skill.shown, skill.reliable, skill.share) == (False, False, -math.inf)


def test_a_predictor_of_inputs_alone_is_held_against_the_mean(data):
    cert = fit(data.y, data[X], order=20, past_outputs=False)
    assert cert.skill["mean"].baseline_loss == pytest.approx(np.mean((data.y[1025:] - data.y[50:1025].mean()) ** 2))
    assert cert.skill["mean"].shown and "always predicting the mean" in cert.verdict


def test_a_glitch_in_our_input_cancels_a_small_lead():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    y, sensors = np.r_[0, x[:-1]] + 0.5 * rng.normal(size=2000), x[:, None] + [0.3, 0.5] * rng.normal(size=(2000, 2))
    ours, theirs = ({"A": [[0]], "B": [gains], "C": [[1]], "offsets": [0, 0, 0]} for gains in ([0.8, 0], [0, 0.8]))
    assert paclti.certify_model(ours, y, sensors, against={"other": theirs}).skill["other"].shown
    for row in (500, 1500):
        glitched = sensors + 10 * np.outer(np.arange(2000) == row, [1, 0])
        assert not paclti.certify_model(ours, y, glitched, against={"other": theirs}).skill["other"].shown


def test_two_fixed_models_on_new_data(data, rivals):
    new, old = two_inputs(2000, seed=1), paclti.certify_model(SLUGGISH, data.y, data[X])
    by_matrices, by_certificate = (rivals.validate(new.y, new[X[::-1]], against=each).skill for each in (SLUGGISH, old))
    assert by_matrices.shown and 0.01 < by_matrices.gain < 0.02
    assert by_certificate.gain == pytest.approx(by_matrices.gain)
    assert not old.validate(new.y, new[X], against=rivals).skill.shown
    several = rivals.validate(new.y, new[X], against={"itself": rivals, "last": 1}).skill
    assert not several["itself"].shown and several["last"].shown
