"""The default numbers, computed again with plain sums and the formulas as they are written."""

import math

import numpy as np
import pytest
from oracles import TINY
from scipy.signal import lfilter

import paclti
from paclti import Divergence
from paclti.bounds.claim import Claim
from paclti.bounds.kl import Kl, KlStatistics
from paclti.bounds.renyi import Weighted, WeightedStatistics
from paclti.core.evidence import Terms

LAGS = 200
TERMS = Terms(lengths=(300, 100), gaussian=False, variance=1.0, fourth_moment=3.0, scale=1.0, inflation=1.5)
DIVERGENCE = Divergence(log_d2=math.log(2), log_d2_mcse=0.01, kl=1.2, kl_mcse=0.1)


def test_the_weighted_margin_and_its_error_by_hand():
    statistics = WeightedStatistics(beta=np.array([[2.0, 4.0]]), v=np.array([[5.0, 15.0]]))
    bound = Claim(1.0, TERMS, {"weighted": Weighted()}, {"weighted": statistics}).bound("weighted", DIVERGENCE, 0.05, 9)
    spread = 2 * math.sqrt(1.5 * 10 / (0.05 * 400))
    assert (bound.r_n, bound.value) == pytest.approx((2 * 3 / 400 + spread, 1 + 2 * 3 / 400 + spread))
    assert bound.mcse == pytest.approx(2 / 400 / 2**0.5 + spread * (0.01 + 5 / 2**0.5 / 10 / 2), rel=1e-3)


def test_the_kl_margin_takes_the_best_eta_and_pays_its_share():
    rule, psi = Kl(etas=(10.0, 40.0, 160.0), shares=(0.5, 0.3, 0.2)), np.array([[[0.3, 3.0, 80.0]]])
    bound = Claim(1.0, TERMS, {"kl": rule}, {"kl": KlStatistics(psi)}).bound("kl", DIVERGENCE, 0.05, 9)
    assert (bound.r_n, bound.mcse) == pytest.approx(((3 + 1.2 + math.log(1 / 0.015)) / 40, 0.1 / 40))


def constants_by_sums(plant, B, K):
    """b, β and s² of an ARX predictor on the running example."""
    powers = [np.linalg.matrix_power(plant.A, k) for k in range(LAGS - 1)]
    from_input = np.array([0, *((plant.C @ power @ plant.B).item() for power in powers)])
    from_noise = 0.5 * np.array([1, *((plant.C @ power @ plant.K).item() for power in powers)])
    H = lfilter([1, *-K], [1], [from_input, from_noise])
    H[0, 1 : len(B) + 1] -= B
    b, covariances = np.arange(LAGS) @ np.sum(H**2, axis=0), sum(np.correlate(each, each, "full") for each in H)
    return b, b + np.sum(np.abs(np.fft.rfft(H, 2**13)) ** 2, axis=0).max(), np.sum(covariances**2)


def test_a_certificates_margins_from_its_own_draws(plant, example):
    settings = {"order": 3, "generator": plant, "prior_fraction": 0, "family": "arx", "chains": 2, "draws": 400}
    cert = paclti.certify(*example, inverse_temperature=300.0, **settings)
    colder = paclti.certify(*example, inverse_temperature=600.0, **settings)

    def constants(certificate):
        B, K = certificate.trace["posterior"]["impulse_response"].values.reshape(-1, 3, 2).transpose(2, 0, 1)
        return np.transpose([constants_by_sums(plant, *pair) for pair in zip(B, K, strict=True)])

    (b, beta, s2), squared_v = constants(cert), 2 * constants(colder)[2]
    N, divergence = cert.to_dict()["rows_scored"], cert.to_dict()["divergence"]
    etas = 2.0 ** np.arange(-4, 28) * math.sqrt(N) / plant.true_loss({"A": [[0.0]], "C": [[0.0]]})
    by_eta = (etas * b.mean() / N + etas**2 * s2.mean() / N + divergence["kl"] + math.log(32 / 0.05)) / etas
    assert cert.bounds["kl"].r_n == pytest.approx(by_eta.min(), rel=1e-4)
    weighted = beta.mean() / N + math.exp(divergence["log_d2"]) * math.sqrt(squared_v.mean() / (0.05 * N))
    # Two independent samples of v at 2λ are compared, under a square root.
    error = math.sqrt(2) * squared_v.std() / squared_v.mean() / math.sqrt(len(squared_v)) / 2
    assert cert.bounds["weighted"].r_n == pytest.approx(weighted, rel=4 * error)


@pytest.mark.long
def test_the_inflation_is_the_long_run_variance_over_that_of_independent_errors():
    rng, rows = np.random.default_rng(0), 40000
    x, noise = rng.normal(size=rows), rng.normal(size=rows) * np.repeat(rng.choice([1, 2], rows // 20), 20)
    y = lfilter([0, 1], [1, -0.5], x) + lfilter([1], [1, -0.5], noise)
    cert = paclti.certify(y, x, order=1, **TINY)
    squared = ((y - cert.predict(y, x)) ** 2)[-cert.to_dict()["rows_scored"] :]
    batches = np.array_split(squared, math.isqrt(len(squared)))
    long_run = np.var([batch.mean() for batch in batches], ddof=1) * len(squared) / len(batches)
    # v bounds the variance of one squared error from above: by 2s² + (γ − 2)‖Γ‖², with γ = kurtosis − 1 here.
    assert cert.to_dict()["inflation"] == pytest.approx(long_run / np.var(noise**2), rel=0.1)
    assert cert.to_dict()["inflation"] > 2
