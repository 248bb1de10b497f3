"""The core needs only each row's error: a predictor with no matrices gets the model-free bound."""

from dataclasses import dataclass

import numpy as np
import pytest

from paclti.bounds.claim import Claim, planned_rules
from paclti.bounds.rule import Sample
from paclti.core.evidence import Evidence
from paclti.core.losses import Losses
from paclti.core.predictors import Predictors
from paclti.data.arrays import as_dataset
from paclti.inference.divergence import Divergence
from paclti.route.elsewhere import Reads, problem_for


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


def test_three_methods_give_losses_in_pieces_and_a_bound():
    noise, y = 0.5 * np.random.default_rng(0).normal(size=70_000), np.zeros(70_000)
    for row in range(1, len(y)):
        y[row] = np.tanh(-2 * y[row - 1]) + noise[row]
    problem = problem_for(as_dataset(y), Reads(past_outputs=True, feedthrough=False), {}, None)
    evidence = Evidence(problem.record, problem.settings, problem.weights)
    losses = Losses.of(evidence, Saturating(np.array([[-2.0, -1.9, -2.1]])))
    assert losses.loss[0, 0] == pytest.approx(np.mean(noise[-problem.rows :] ** 2))
    rules = planned_rules(["model-free"], losses, evidence.terms, alpha=0.05)
    claim = Claim.of(Sample(losses, losses, losses, evidence.terms), rules)
    assert 0.25 < claim.bound("model-free", Divergence(0.0, 0.0, 0.0, 0.0), 0.05, 1.0).value < 0.265
