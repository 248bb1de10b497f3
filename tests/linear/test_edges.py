import jax
import numpy as np
import pytest

from paclti.inference.compiled import Compiled
from paclti.linear.state_space.edges import ringing, tiled

STATES, CHANNELS, LAGS = 20, 3, 150


def many_edges(count, rng):
    """Starts and ends in turn, each with a past of its own length."""
    edges = (
        rng.normal(size=(LAGS, count, CHANNELS)) * (np.arange(LAGS)[:, None] < rng.geometric(0.02, count))[..., None]
    )
    return edges, np.resize([1.0, -1.0], count)


def by_a_loop(A, seen, edges, weights):
    powers = np.array([seen @ np.linalg.matrix_power(A, lag) for lag in range(LAGS)])
    states = np.einsum("kea,kpi->eapi", edges, powers, optimize=True)
    return np.einsum("e,eapi,ebpj->aibj", weights, states, states, optimize=True)


def test_either_layout_gives_the_sum_over_all_edges_and_its_slope():
    rng = np.random.default_rng(0)
    edges, signs = many_edges(1500, rng)
    seen, probe = rng.normal(size=(2, STATES)), rng.normal(size=(CHANNELS, STATES) * 2)
    value_and_slope = Compiled(jax.value_and_grad(lambda A, tiles: (probe * ringing(A, seen, tiles)).sum()))
    turn = np.linalg.qr(rng.normal(size=(STATES, STATES)))[0]
    shift = np.eye(STATES, k=1)  # it forgets nothing for a block, and then all at once
    for early in (0.0, 0.3):
        weights = np.where(np.arange(len(signs)) < 600, early, 1.0)
        tiles = tiled(edges, signs, weights)
        for A in (shift, *(radius * turn for radius in (0.1, 0.45, 0.65, 0.75, 0.85, 0.98))):
            step = 1e-6 * rng.normal(size=A.shape)
            here, above, below = (
                np.sum(probe * by_a_loop(each, seen, edges, signs * weights)) for each in (A, A + step, A - step)
            )
            value, slope = value_and_slope(A, tiles)
            assert value == pytest.approx(here, rel=1e-11)
            if A is not shift:  # whose powers are 0 where their slopes are not
                assert np.sum(slope * step) == pytest.approx((above - below) / 2, rel=1e-5)


def test_a_fast_predictor_sums_no_more_for_ten_times_the_gaps():
    rng = np.random.default_rng(1)
    few, many = (tiled(*many_edges(count, rng), np.ones(count)).counts for count in (600, 6000))
    assert np.array_equal(few[:3], many[:3]) and few[0] < few[2]
