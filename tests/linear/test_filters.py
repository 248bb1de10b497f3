"""Filters give the errors of a plain loop, by whichever route their length takes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paclti.data.trend import Trend
from paclti.linear.filters import Framing, Systems
from paclti.linear.lti import StateSpace, apply_responses


@settings(max_examples=40, deadline=None, derandomize=True)
@given(*[st.integers(1, 3)] * 3, st.sampled_from([1, 2, 12, 40, 150]), st.sampled_from([1, 7, 200]))
def test_responses_are_applied_from_rest(members, outputs, channels, lags, rows):
    rng = np.random.default_rng(0)
    heads, signal = rng.normal(size=(members, lags, outputs, channels)), rng.normal(size=(rows, channels))
    plain = [sum(heads[:, lag] @ signal[row - lag] for lag in range(min(lags, row + 1))) for row in range(rows)]
    np.testing.assert_allclose(apply_responses(heads, signal), np.stack(plain, axis=1), atol=1e-10)


@pytest.mark.parametrize("pole", [0.0, 0.95])
@pytest.mark.parametrize("draws", [1, 3])
def test_weighted_errors_are_those_of_the_recursion(pole, draws):
    rng = np.random.default_rng(1)
    gains, intercept, rows = (
        rng.normal(size=(1, draws, 2, 3)),
        rng.normal(size=(1, draws, 2)),
        rng.normal(size=(600, 3)),
    )
    unit = np.broadcast_to(np.eye(2), (1, draws, 2, 2))
    system = StateSpace(pole * unit, gains, unit, np.zeros((1, draws, 2, 3)))
    predictors = Systems(system, Framing(np.zeros(3), Trend.none(3), np.zeros(3, int)), intercept)
    state, errors = np.zeros((draws, 2)), []
    for row in rows:
        errors.append(row[1:] - state - intercept[0])
        state = pole * state + gains[0] @ row
    for weights in (np.eye(2), np.array([[0.0, 2.0]]), np.array([[1.0, 0.0]])):
        expected = np.stack(errors, axis=1) @ weights.T
        np.testing.assert_allclose(predictors.weighted_errors(rows, 0, weights), expected, atol=1e-5)
