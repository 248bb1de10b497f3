import math

import numpy as np
import pytest
from scipy.signal import lfilter

import paclti
from paclti.inference.diagnostics import pareto_k
from paclti.inference.traces import as_trace, draws_group

DIMENSION = 4


def rung(temperature, rng, correlation=0.0, draws=1000):
    """Anyone's trace of N(0, I) × exp(−λ‖θ‖²), as autocorrelated chains."""
    white = rng.normal(size=(2, draws + 200, DIMENSION))
    theta = lfilter([math.sqrt(1 - correlation**2)], [1, -correlation], white, axis=1)[:, 200:]
    return as_trace({"posterior": draws_group({"loss": np.sum(theta**2, axis=-1) / (1 + 2 * temperature)})})


def exact(temperature):
    log_z = [-DIMENSION / 2 * math.log(1 + 2 * k * temperature) for k in (1, 2)]
    return log_z[1] / 2 - log_z[0], -temperature * DIMENSION / (1 + 2 * temperature) - log_z[0]


def test_estimates_and_their_errors_are_calibrated_under_autocorrelation():
    found = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        each = paclti.renyi_divergence({t: rung(t, rng, 0.8) for t in (0, 1.0, 4.0, 11.0)}, inverse_temperature=5.0)
        found.append([[each.log_d2, each.kl], [each.log_d2_mcse, each.kl_mcse]])
    estimates, errors = np.transpose(found, (1, 0, 2))
    spread = estimates.std(axis=0, ddof=1)
    assert np.all(np.abs(estimates.mean(axis=0) - exact(5.0)) < 4 * spread / math.sqrt(20))
    assert np.all((errors.mean(axis=0) > spread / 2) & (errors.mean(axis=0) < 2 * spread))


@pytest.mark.parametrize(("temperatures", "remedy"), [((1.0, 2.0), "rung at 0"), ((0.0, 1.0), "rung at 2λ = 2")])
def test_a_missing_rung_is_named(temperatures, remedy):
    with pytest.raises(paclti.InputError, match=remedy):
        paclti.renyi_divergence({t: rung(t, np.random.default_rng(0)) for t in temperatures}, inverse_temperature=1.0)


def test_one_trace_or_no_loss_is_refused():
    with pytest.raises(paclti.InputError, match="harmonic mean"):
        paclti.renyi_divergence(rung(1.0, np.random.default_rng(0)), inverse_temperature=1.0)
    without = as_trace({"posterior": draws_group({"theta": np.zeros((2, 50))})})
    with pytest.raises(paclti.InputError, match="no variable `loss`"):
        paclti.renyi_divergence({0: without, 2: without}, inverse_temperature=1.0)


def test_no_overlap_gives_no_number():
    rng = np.random.default_rng(0)
    with pytest.warns(RuntimeWarning, match="Add rungs between"):
        found = paclti.renyi_divergence({t: rung(t, rng) for t in (0, 500.0, 1000.0)}, inverse_temperature=500.0)
    assert (found.log_d2, found.kl, found.reliable) == (math.inf, math.inf, False)


def test_mislabelled_temperatures_give_no_number():
    rng = np.random.default_rng(0)
    with pytest.warns(RuntimeWarning, match="mislabelled"):
        found = paclti.renyi_divergence({t: rung(t / 5, rng) for t in (0, 1.0, 2.0)}, inverse_temperature=1.0)
    assert found.log_d2 == math.inf


def test_our_own_trace_agrees_with_its_rungs_taken_as_anyones(cert):
    ours, ladder = paclti.renyi_divergence(cert.trace), cert.trace["ladder"]
    assert ours.log_d2 == cert.to_dict()["divergence"]["log_d2"]
    rungs = {
        float(t): {"loss": loss} for t, loss in zip(ladder["inverse_temperature"], ladder["loss"].values, strict=True)
    }
    plain = paclti.renyi_divergence(rungs, inverse_temperature=cert.inverse_temperature)
    assert plain.log_d2 == pytest.approx(ours.log_d2, abs=4 * math.hypot(ours.log_d2_mcse, plain.log_d2_mcse))


@pytest.mark.parametrize("k", [0.3, 1.0])
def test_pareto_k_has_the_same_sign_under_both_arviz_generations(k):
    assert pareto_k(k * np.random.default_rng(0).exponential(size=20000)) == pytest.approx(k, abs=0.25)
