"""Jumps must speed a chain up without moving its target, however poor their proposals are."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from paclti.inference.diagnostics import effective_size, error_of_mean
from paclti.inference.kernel import proposal
from paclti.inference.modes import Coordinates, Mode, find_modes
from paclti.inference.nuts import Sampler
from paclti.inference.run import Run


def banana(position, data):
    """x ~ N(0, 1) and y | x ~ N(bend · x², ¼), with a fifth of the mass moved by `gap`; NaN beyond x = `wall`."""
    bend, gap, wall = data

    def log_density(x, y):
        return -0.5 * x**2 - 2 * (y - bend * x**2) ** 2

    x, y = position
    both = jnp.logaddexp(np.log(0.8) + log_density(x, y), np.log(0.2) + log_density(x + gap, y))
    return jnp.where(x < wall, -both, jnp.nan)


@pytest.fixture(scope="module")
def run():
    sampler = Sampler(banana)

    def run(bend=1.0, gap=0.0, wall=np.inf, hints=()):
        data = np.array(bend), np.array(gap), np.array(wall)
        modes = find_modes(sampler.energy(data), [np.array([0.1, 0.1])])
        asked = Run((4, 1500), 200, np.random.SeedSequence(0), lambda steps: None, np.reshape(hints, (-1, 2)))
        chains = sampler.sample(data, modes, asked)
        return np.moveaxis(chains.positions, -1, 0)

    return run


def assert_mean(series, expected):
    assert series.mean() == pytest.approx(expected, abs=4 * error_of_mean(series * 1.0))


@pytest.mark.parametrize("misleading", [False, True])
@pytest.mark.long
def test_a_curved_ridge_has_its_exact_moments(run, misleading):
    hints = np.random.default_rng(0).normal([1.0, 1.0], 0.3, (1500, 2)) if misleading else ()
    x, y = run(hints=hints)
    for series, expected in ((x, 0), (x**2, 1), (y, 1), ((y - x**2) ** 2, 0.25), (x > 2, stats.norm.sf(2))):
        assert_mean(series, expected)


def test_jumps_make_the_draws_of_a_gaussian_nearly_independent(run):
    x, y = run(bend=0.0)
    assert effective_size(x**2 + 4 * y**2) > 0.75 * x.size  # NUTS alone reaches about 0.4


def test_hints_lead_to_a_mode_that_the_search_missed_and_do_not_set_its_weight(run):
    assert run(gap=30.0)[0].min() > -15
    hints = np.random.default_rng(0).normal(size=(1500, 2)) + np.array([[0, 1], [-30, 1]] * 750)
    far = run(gap=30.0, hints=hints)[0] < -15
    assert error_of_mean(far * 1.0) < 0.02
    assert_mean(far, 0.2)


def test_no_jump_lands_where_the_potential_is_not_finite(run):
    x, _ = run(wall=1.0)
    assert x.max() < 1
    assert_mean(x, stats.truncnorm.mean(-np.inf, 1))


@pytest.mark.parametrize("size", [1, 3])
def test_the_proposal_is_drawn_from_the_density_that_it_reports(size):
    rng = np.random.default_rng(size)
    modes = [Mode(rng.normal(size=size), 0.0, np.eye(size) + 0.4 * rng.normal(size=(size, size))) for _ in range(3)]
    coordinates = Coordinates(rng.normal(size=size), np.triu(np.ones((size, size))))
    mixture = proposal(modes, coordinates, coordinates.centre + rng.gamma(2, size=(900, size)) @ coordinates.root.T)
    # Importance sampling of a Gaussian finds the constant that the density leaves out.
    points, unit = mixture.draw(100_000, rng), stats.multivariate_t(np.zeros(size), df=8)
    log_density = mixture.log_density(points) + unit.logpdf(np.zeros(size))
    assert_mean(np.exp(stats.norm.logpdf(points, 1).sum(axis=1) - log_density)[None], 1)


def test_a_few_far_points_repeated_still_give_a_proposal():
    seen = np.repeat(1e9 * np.random.default_rng(0).normal(size=(2, 4)), 100, axis=0)
    mixture = proposal([Mode(np.zeros(4), 0.0, np.eye(4))], Coordinates(np.zeros(4), np.eye(4)), seen)
    assert np.isfinite(mixture.log_density(mixture.draw(100, np.random.default_rng(0)))).all()
