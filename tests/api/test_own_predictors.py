"""The core needs only each row's error: a predictor with no matrices goes from its draws to a saved certificate."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats

import paclti
from paclti.api.problems import Reads, problem_for
from paclti.core.evidence import without_matrices
from paclti.core.losses import Losses
from paclti.core.predictors import Predictors
from paclti.data.arrays import as_dataset
from paclti.posteriors.fit import Fit


@dataclass(frozen=True, eq=False)
class Saturating(Predictors):
    slopes: np.ndarray  # (chain, draw)
    history = 1

    @property
    def shape(self):
        return self.slopes.shape

    def select(self, index):
        return Saturating(self.slopes[index])

    def errors(self, rows, step):
        before = np.vstack([0 * rows[:1], rows[:-1]])
        return rows - np.tanh(self.slopes.reshape(-1, 1, 1) * before)


def simulated(rows, seed, slope=-2.0):
    noise, y = 0.5 * np.random.default_rng(seed).normal(size=rows), np.zeros(rows)
    for row in range(1, rows):
        y[row] = np.tanh(slope * y[row - 1]) + noise[row]
    return y, noise


def losses_on(problem, slopes):
    return Losses.of(problem.evidence(without_matrices("it saturates")), Saturating(slopes))


def test_three_methods_give_losses_in_pieces_and_a_bound():
    y, noise = simulated(70_000, 0)
    problem = problem_for(as_dataset(y), Reads(), {})
    losses = losses_on(problem, np.array([[-2.0, -1.9, -2.1]]))
    assert losses.loss[0, 0] == pytest.approx(np.mean(noise[-problem.rows :] ** 2))
    assert 0.25 < paclti.Certificate._of(Fit.of(problem, losses)).bounds["model-free"].value < 0.265


def test_draws_without_matrices_reach_a_saved_certificate_that_predicts_and_watches(tmp_path):
    y, noise = simulated(5000, 1)
    problem = problem_for(as_dataset(y), Reads(), {"holdout": 0.2, "against": {"two ago": 2}})
    prior, posterior = stats.norm(-1.9, 0.2), stats.norm(-2.0, 0.1)
    earlier, later = (each.rvs((2, 200), random_state=0) for each in (prior, posterior))
    kl = np.log(2) + (0.1**2 + 0.1**2) / (2 * 0.2**2) - 0.5
    divergence = paclti.Divergence(np.inf, np.inf, kl, 0.0)
    log_ratio = posterior.logpdf(later) - prior.logpdf(later)
    cert = paclti.Certificate._of(
        Fit.of(problem, losses_on(problem, earlier), losses_on(problem, later), divergence, log_ratio)
    )
    assert cert.reliable and cert.bound == "model-free" and 0.25 < cert.bounds["model-free"].value < 0.32
    assert all(each.shown for each in cert.skill.values()) and set(cert.skill) == {"last", "two ago"}
    assert cert.to_dict()["holdout"]["loss"] == pytest.approx(np.mean(noise[-1000:] ** 2), rel=0.01)
    assert all(isinstance(each, paclti.Statement) for each in (*cert.bounds.values(), *cert.skill.values()))
    cert.save(tmp_path / "run.nc")
    loaded = paclti.load(tmp_path / "run.nc")
    assert (loaded.bounds, loaded.skill, loaded.details()) == (cert.bounds, cert.skill, cert.details())
    assert "Rely on it?" in loaded.to_html() and paclti.bound(loaded.trace, confidence=0.8).reliable
    new, new_noise = simulated(1500, 2)
    np.testing.assert_allclose(cert.predict(new)[1:], (new - new_noise)[1:], atol=0.02)
    assert cert.validate(new).alarm_row is None and cert.monitor().run(simulated(300, 3, slope=2.0)[0])
