"""The sampler's straight coordinates, against finite differences and against sampling in u itself."""

import numpy as np
import pytest
from oracles import dense_lattice

from paclti.api.problems import problem_of
from paclti.inference.diagnostics import error_of_mean
from paclti.inference.modes import Mode
from paclti.inference.run import Run
from paclti.linear.state_space.chart import Chart
from paclti.linear.state_space.family import Lattice
from paclti.linear.state_space.lattice import unwound
from paclti.linear.state_space.straightening import Straightened

SHAPES = [(1, 1), (5, 1), (4, 2), (5, 3), (3, 3), (2, 4)]


@pytest.mark.parametrize("shape", SHAPES)
def test_coordinates_lead_back_to_u_and_the_jacobian_is_that_of_differences(shape):
    rng = np.random.default_rng(shape)
    chart, excesses = Chart.around(*dense_lattice(0.5 * rng.normal(size=shape), 1.0)), []
    for u in 0.5 * rng.normal(size=(5, *shape)):
        x = chart.coordinates(*dense_lattice(u, 1.0))
        located = chart.locate(x)
        np.testing.assert_allclose(unwound(located.stacked), u, atol=1e-6)
        np.testing.assert_allclose(located.lengths, np.linalg.norm(u, axis=1), atol=1e-6)
        steps = 1e-6 * np.eye(u.size).reshape(-1, *shape)
        ahead, behind = ([chart.coordinates(*dense_lattice(each, 1.0)) for each in u + s] for s in (steps, -steps))
        excesses.append(located.log_jacobian + np.linalg.slogdet(np.subtract(ahead, behind) / 2e-6)[1])
    assert np.ptp(excesses) < 1e-3


def test_an_unstable_pair_has_no_density():
    chart = Chart.around(*dense_lattice(np.array([[0.5]]), 1.0))
    assert np.isneginf(chart.locate(np.array([[9.0], [0.1]])).log_jacobian).tolist() == [True, False]


@pytest.mark.long
def test_sampling_in_the_chart_gives_the_density_of_u(mimo_data):
    """On so short a record the posterior is wide, and a wrong Jacobian would show."""
    problem = problem_of(*(part[:150] for part in mimo_data), {"order": 2, "feedthrough": True, "weights": "noise"})
    target = problem.family.target(problem)
    data, modes = target.data(0), target.modes(0)
    run = Run((2, 1000), 150, np.random.SeedSequence(0), lambda steps: None, np.zeros((0, target.dimension)))
    plain = target.sampler.sample(data, modes, run)
    charted = Straightened.around(modes[0], problem.family, data).sample(modes, run)
    potentials = target.sampler.energy(data)(charted.positions[0])[0]
    np.testing.assert_allclose(charted.statistics["lp"][0], -potentials, atol=1e-5)
    for first, second in zip(*(np.moveaxis(each.positions, -1, 0) for each in (plain, charted)), strict=True):
        for power in (1, 2):
            ours, theirs = (first - first.mean()) ** power, (second - first.mean()) ** power
            assert abs(ours.mean() - theirs.mean()) < 4 * np.hypot(error_of_mean(ours), error_of_mean(theirs))


@pytest.mark.parametrize("size", [4.0, 30.0])
def test_no_chart_is_used_around_poles_at_the_cap(size):
    mode = Mode(np.full(16, size), 0.0, np.eye(16))
    straightened = Straightened.around(mode, Lattice(8, 1, 2), None)
    assert not straightened.helps(lambda u: (np.sum((u - size) ** 4, axis=1), None), mode)


@pytest.mark.parametrize(("widths_to_the_cap", "is_used"), [(1.8, False), (4.0, True)])
def test_no_chart_is_used_where_draws_would_run_off_it(widths_to_the_cap, is_used, monkeypatch):
    """With one state the pole is ±tanh u, so this density is Gaussian in the chart and skewed in u."""
    monkeypatch.setattr("paclti.linear.state_space.straightening._HARMLESS_NATS", 0)
    best = np.array([2.0])
    width = (1 - np.tanh(best)) / widths_to_the_cap
    mode = Mode(best, 0.0, np.diag(width * np.cosh(best) ** 2))

    def energy(u):
        return np.sum(((np.tanh(u) - np.tanh(best)) / width) ** 2, axis=1) / 2, None

    assert Straightened.around(mode, Lattice(1, 1, 1), None).helps(energy, mode) == is_used
