"""In many dimensions the chains take long steps and short trees, unless that makes them diverge."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import digamma

from paclti.inference.diagnostics import error_of_mean
from paclti.inference.modes import find_modes
from paclti.inference.nuts import Sampler
from paclti.inference.run import Run

SIZE, SHAPE = 20, 4.0


def log_gammas(position, wall):
    return jnp.where(position[0] < wall, jnp.sum(jnp.exp(position) - SHAPE * position), jnp.inf)


@pytest.fixture(scope="module")
def sample():
    sampler = Sampler(log_gammas)

    def sample(wall, is_helper):
        modes = find_modes(sampler.energy(np.array(wall)), [np.ones(SIZE)])
        run = Run((2, 1500), 150, np.random.SeedSequence(0), lambda steps: None, np.zeros((0, SIZE)), is_helper)
        return sampler.sample(np.array(wall), modes, run)

    return sample


@pytest.mark.parametrize("is_helper", [False, True])
def test_short_trees_leave_a_skewed_density_exact(sample, is_helper):
    positions, statistics = sample(np.inf, is_helper)
    assert statistics["n_steps"].max() == 7
    for series, expected in ((positions.mean(axis=-1), digamma(SHAPE)), (np.exp(positions).mean(axis=-1), SHAPE)):
        assert series.mean() == pytest.approx(expected, abs=4 * error_of_mean(series))


def test_divergences_bring_back_short_steps(sample):
    free, walled = (sample(wall, False).statistics for wall in (np.inf, 2.3))
    assert walled["step_size"].mean() < 0.8 * free["step_size"].mean()
