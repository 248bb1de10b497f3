"""Certified scores, against closed forms and simulation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import fit
from scipy import stats
from scipy.signal import lfilter

import paclti
from paclti.bounds.score import ScoreContest, planned_wager
from paclti.core.proper_scores import Differences, hedged_log_loss, score_named

POLE = 0.3
Y = lfilter([1], [1, -POLE], np.random.default_rng(0).normal(size=6000))
LAST = np.sqrt(2 / (1 + POLE))  # the RMS error of the last value, where ours is 1


def test_each_gain_is_near_its_closed_form_and_certified_from_below():
    cert = fit(Y, order=1, scores=["absolute", "crps", "pinball:0.9"])
    sizes = {"absolute": np.sqrt(2 / np.pi), "crps": np.pi**-0.5, "pinball:0.9": stats.norm.pdf(stats.norm.ppf(0.9))}
    for name, truth in ({name: size * (LAST - 1) for name, size in sizes.items()} | {"log": np.log(LAST)}).items():
        score = cert.scores[name]["last"]
        assert score.shown and truth / 2 < score.gain < truth and score.measured_gain == pytest.approx(truth, rel=0.15)


def test_the_log_score_has_no_unit_and_survives_saving(tmp_path):
    fit(Y[:2000] * 1e4).save(tmp_path / "run.nc")
    large, small = (each.scores["log"]["last"] for each in (paclti.load(tmp_path / "run.nc"), fit(Y[:2000] / 1e4)))
    assert large.gain == pytest.approx(small.gain, abs=1e-3)


@pytest.mark.parametrize("law", [stats.norm(), stats.cauchy()], ids=["normal", "cauchy"])
def test_the_claim_fails_no_more_often_than_it_may(law):
    def differences(outcomes):
        return hedged_log_loss(stats.t.logpdf(outcomes, 3)[None], stats.t.logpdf(outcomes, 4, 1, 1.5)[None])

    alpha, runs, rng = 0.2, 300, np.random.default_rng(0)
    truth = -differences(law.ppf((np.arange(10**5) + 0.5) / 10**5)).values.mean()
    wager = planned_wager(differences(law.rvs(400, rng)), 400, -np.log(alpha))
    gains = [ScoreContest.of([[differences(law.rvs(400, rng))]], wager, 400).gain(0, alpha).gain for _ in range(runs)]
    assert np.sum(np.array(gains) > truth) <= stats.binom.ppf(0.999, runs, alpha)
    assert np.median(gains) > truth / 2 > 0


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.sampled_from(["absolute", "pinball:0.05", "pinball:0.7", "crps"]), st.integers(0, 999), st.floats(-1e9, 1e9))
def test_no_outcome_passes_a_scores_ceiling(name, seed, outcome):
    shape = (2, 3, 4, 2, 32) if name == "crps" else (2, 3, 4, 2)
    ours, theirs = np.sort(np.random.default_rng(seed).standard_cauchy(shape))
    found = Differences(*score_named(name).differences(ours, theirs, np.full((1, 4, 2), outcome)))
    assert np.all(found.values <= found.ceilings + 1e-6)


def test_a_lead_between_models_is_certified_from_below():
    x = np.random.default_rng(1).normal(size=3000)
    y = np.r_[0, x[:-1]] + Y[:3000]
    table = paclti.compare_models({"blind": fit(y, order=4), "informed": fit(y, x), "twin": fit(y, x, seed=1)})
    measured = (table.models["informed"].elpd - table.models["blind"].elpd) / table.rows
    assert 0.6 * measured < table.models["informed"].leads["blind"] < measured
    assert table.models["informed"].beats == ["blind"] and not table.models["blind"].beats


def test_an_unknown_score_is_refused_with_the_known_ones():
    with pytest.raises(paclti.InputError, match="crps"):
        fit(Y, scores=["crsp"])
