"""The quick fit by which order="auto" ranks state-space predictors of one output."""

import numpy as np
import pytest
from scipy.optimize import least_squares
from scipy.signal import lfilter

from paclti.api.problems import problem_of


@pytest.mark.parametrize("settings", [{}, {"feedthrough": True}, {"past_outputs": False}])
def test_the_least_loss_is_that_of_a_plain_search_from_the_truth(settings):
    e, x = np.random.default_rng(0).normal(size=(2, 2, 600))
    y = 3 * (lfilter([0, 1, 0.5], [1, -1.2, 0.5], x) + lfilter([1, -0.9, 0.4], [1, -1.2, 0.5], e))
    problem = problem_of(
        list(y), list(x), {"order": 2, "offsets": {"u1": 0, "y1": 0}, "prior_fraction": 0.7} | settings
    )
    reads_outputs, acts_at_once = settings.get("past_outputs", True), settings.get("feedthrough", False)

    def errors(terms):
        denominator = [1, *terms[:2]]
        predicted = lfilter([0, *terms[2:4]], denominator, x) + acts_at_once * terms[6] * x
        predicted += reads_outputs * lfilter([0, *terms[4:6]], denominator, y)
        return np.concatenate(
            [(y - predicted)[segment, start:stop] for segment, start, stop in problem.record.split.prior]
        )

    with np.errstate(over="ignore"):  # a trial step may be unstable
        wanted = np.mean(least_squares(errors, [-0.9, 0.4, 3, 1.5, 0.3, -0.1, 0]).fun ** 2)
    assert problem.family.least_loss(problem) == pytest.approx(wanted, rel=2e-4)
