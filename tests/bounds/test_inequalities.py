"""The steps of the proofs, by simulation on short records where they are nearly tight."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from scipy.linalg import toeplitz
from scipy.special import logsumexp

from paclti.bounds import kl
from paclti.bounds.renyi import Renyi
from paclti.bounds.rule import Charges, Sample
from paclti.core.evidence import Terms
from paclti.linear.constants import in_series
from paclti.linear.lti import Response
from paclti.linear.process import Noise, Process, independent_fourth_moments

RUNS = 200000


def setting(H, law, rows, segments=1):
    """The constants and terms for a scalar error Σ H_k ξ(t−k), with its Toeplitz matrix and some noise."""
    noise = Noise(law)
    process = Process(Response.exact(np.ones((1, 1, 1))), independent_fourth_moments(np.array([noise.kurtosis])))
    terms = Terms((rows,) * segments, law == "gaussian", 1.0, noise.kurtosis, 1.0)
    matrix = np.tril(toeplitz(np.pad(H, (0, rows))[:rows]))
    draws = noise.draw(np.random.default_rng(0), (RUNS, segments, rows))
    return in_series(np.reshape(H, (-1, 1, 1)).astype(float), process), terms, matrix, draws


def psi_at(constants, etas, terms):
    return np.array([kl.psi(constants, eta, terms) for eta in etas])


def projected(errors, matrix):
    """Q for the past that hurts most: it takes out the errors' strongest direction."""
    worst = np.linalg.svd(matrix)[0][:, 0]
    return np.sum(errors**2, axis=-1) - (errors @ worst) ** 2


@pytest.mark.parametrize(("H", "law"), [([1.0], "gaussian"), ([1.0, 0.8, 0.5], "gaussian"), ([1.0, -0.5], "laplace")])
def test_the_lemma_holds_and_is_nearly_tight(H, law):
    constants, _, matrix, draws = setting(H, law, 24)
    Q = projected(draws[:, 0] @ matrix.T, matrix)
    deficit = 24 * constants.true_loss - Q.mean()
    assert 0.7 * constants.beta < deficit <= constants.beta + 4 * stats.sem(Q)
    assert 0.7 * 24 * constants.v < Q.var() <= 24 * constants.v


@pytest.mark.parametrize(("H", "rows", "segments"), [([1.0], 50, 1), ([1.0, 0.9], 4, 1), ([1.0, 0.5], 2, 8)])
def test_the_l2_step_of_the_renyi_bound(H, rows, segments):
    constants, terms, matrix, draws = setting(H, "gaussian", rows, segments)
    gap = constants.true_loss - projected(draws @ matrix.T, matrix).sum(axis=1) / terms.rows
    statistics = Renyi().statistics(Sample(SimpleNamespace(constants=constants), None, None, terms))
    promised = Renyi().margin(statistics, Charges(d2=1.0, kl=0.0, alpha=0.05), terms).total * np.sqrt(0.025)
    assert np.sqrt(np.mean(gap**2)) <= promised
    g, g1, root = np.sum(H), np.arange(len(H)) @ H, np.sqrt(terms.rows)
    assert promised == pytest.approx(np.sqrt(3) / root * (g**2 + 2 * segments * g * (g + g1) / root))
    if len(H) == 1:
        assert np.sqrt(np.mean(gap**2)) > 0.6 * promised


@pytest.mark.parametrize(("H", "segments"), [([1.0], 1), ([1.0, 0.7], 1), ([1.0, 0.7], 4)])
def test_gaussian_psi_against_the_closed_form(H, segments):
    constants, terms, matrix, _ = setting(H, "gaussian", 12, segments)
    etas, spectrum = terms.rows * np.array([0.002, 0.02, 0.2, 2]), np.linalg.eigvalsh(matrix @ matrix.T)
    exact = etas * constants.true_loss - segments / 2 * np.log1p(2 * np.outer(etas, spectrum) / terms.rows).sum(axis=1)
    psi = psi_at(constants, etas, terms)
    assert np.all(exact <= psi)
    assert np.all(exact[:2] > 0.85 * psi[:2])


@pytest.mark.parametrize(
    ("H", "law", "segments"), [([1.0], "laplace", 1), ([1.0, 0.6], "uniform", 1), ([1.0, 0.6], "two-point", 3)]
)
def test_the_first_psi_by_simulation(H, law, segments):
    constants, terms, matrix, draws = setting(H, law, 10, segments)
    gap = constants.true_loss - projected(draws @ matrix.T, matrix).sum(axis=1) / terms.rows
    etas = terms.rows * np.array([0.01, 0.05, 0.2, 0.5])
    measured = logsumexp(np.outer(etas, gap), axis=1) - np.log(RUNS)
    psi = np.array([kl.psi_by_projection(constants, eta, terms) for eta in etas])
    assert np.all(measured <= psi + 4 * etas * stats.sem(gap))
    assert measured[0] > 0.8 * psi[0]  # at small η the start-up term is all there is


def test_any_noise_psi_is_nearly_tight_where_its_variance_term_rules():
    rows, step, spike = 10**6, 1e-4, 50.0  # ξ² is `spike` once in that many rows, and otherwise 0
    white = Process(Response.exact(np.ones((1, 1, 1))), independent_fourth_moments(np.array([spike])))
    exact = rows * (step + np.log1p(np.expm1(-step * spike) / spike))
    terms = Terms((rows,), False, 1.0, spike, 1.0)
    psi = psi_at(in_series(np.ones((1, 1, 1)), white), np.array([rows * step]), terms).item()
    assert 0.75 * psi < exact <= psi


def test_any_noise_psi_is_the_formula_at_its_best_block_length():
    constants, terms, *_ = setting([1.0, 0.6], "laplace", 12, 2)
    L, v, beta, N = constants.true_loss, constants.v, constants.beta, 24
    for eta in (0.5, 8.0, 300.0):
        options = [
            eta * 2 * np.ceil(12 / w) * beta / N + eta**2 / N * min((np.expm1(u) - u) / u**2 * v, (v + w * L**2) / 2)
            for w in range(1, 13)
            for u in [eta * w * L / N]
        ]
        assert kl.psi_by_projection(constants, eta, terms).item() == pytest.approx(min(options))


def test_bennett_is_an_upper_bound_at_both_ends():
    u = np.array([0, 1e-9, 9e-4, 1e-2, 5.0, 199.0])
    exact = np.where(u < 0.1, 1 / 2 + u / 6 + u**2 / 24 + u**3 / 120, (np.expm1(u) - u) / np.maximum(u, 0.1) ** 2)
    assert np.all(kl.bennett(u) >= exact * (1 - 1e-12))
    np.testing.assert_allclose(kl.bennett(u), exact, rtol=1e-4)


@pytest.mark.parametrize("H", [[1.0], [1.0, 0.5], [1.0, -0.9, 0.3]])
def test_the_second_psi_by_enumeration_for_every_past(H):
    rows = 10
    constants, terms, matrix, _ = setting(H, "two-point", rows)
    errors = np.array(list(itertools.product([-1.0, 1.0], repeat=rows))) @ matrix.T
    directions = np.random.default_rng(0).normal(size=(12, rows))
    closest = -np.inf
    for eta in rows * np.array([0.003, 0.02, 0.06]):
        bound = kl.psi_by_short_blocks(constants, eta, terms)
        for past in [np.zeros(rows), *(size * each for size in (0.1, 1, 3) for each in directions)]:
            gaps = constants.true_loss - np.mean((errors + past) ** 2, axis=1)
            exact = logsumexp(eta * gaps) - np.log(len(gaps))
            assert exact <= bound < np.inf
            closest = max(closest, exact / bound)
    assert closest > 0.5 or len(H) == 1  # two-point noise alone has a constant square


def test_the_second_psi_is_nearly_tight_for_rare_spikes():
    rows, step, spike = 1000, 1e-3, 50.0
    white = Process(Response.exact(np.ones((1, 1, 1))), independent_fourth_moments(np.array([spike])))
    exact = rows * (step + np.log1p(np.expm1(-step * spike) / spike))
    terms = Terms((rows,), False, 1.0, spike, 1.0)
    psi = kl.psi_by_short_blocks(in_series(np.ones((1, 1, 1)), white), rows * step, terms).item()
    assert 0.95 * psi < exact <= psi
