from dataclasses import astuple

import numpy as np
import pytest
from oracles import dense_lattice, loop_predictions, real_record

from paclti.api.entrance import problem_of
from paclti.data.dataset import Dataset
from paclti.data.lags import lag_sums, memory
from paclti.data.record import Origin, Record, split_rows
from paclti.data.regression import lagged_rows
from paclti.families.arx import Arx
from paclti.families.marginal import Parameters, Scales
from paclti.families.state_space.family import Lattice
from paclti.families.state_space.lag_loss import lag_table
from paclti.families.state_space.model import Tempered, loss_at
from paclti.families.state_space.row_loss import row_table
from paclti.families.state_space.target import LatticeTarget, programs
from paclti.sampling.compiled import Compiled
from paclti.systems.predictor import Predictor
from paclti.systems.trend import Trend

CASES = {
    "one channel": (Lattice(3, 0, 1), [300]),
    "many states": (Lattice(9, 1, 1), [300]),
    "longer than the memory": (Lattice(2, 1, 1), [40000]),
    "feedthrough and segments": (Lattice(3, 2, 2, True, True), [90, 7, 200, 55]),
    "inputs only, many segments": (Lattice(2, 2, 1, False, True), [9] * 60),
}


def record_of(structure, lengths, rng):
    segments = tuple(rng.normal(size=(rows, structure.n_channels)).cumsum(axis=0) % 5 for rows in lengths)
    dataset = Dataset(segments, ("u",) * structure.n_inputs, ("y",) * structure.n_outputs)
    size = structure.n_channels
    origin = Origin(dataset, Trend.none(size), np.zeros(size))
    return Record(
        dataset, split_rows(lengths, 0.4, 3), np.zeros(size), np.ones(size), np.zeros(size, int), True, origin
    )


def loop_loss(structure, A, C, gains, record, spans, weights):
    one = Predictor.from_system(
        structure.assemble(Parameters(None, gains, A, C), np.ones(structure.n_channels)), (0,) * structure.n_inputs
    )
    errors = []
    for segment, start, stop in spans:
        x, y = np.split(record.window(segment, 0, stop), [structure.n_inputs], axis=1)
        errors.append((y - loop_predictions(one.A, one.B, one.K, one.C, one.D, y, x))[start:])
    return np.mean(np.sum((np.concatenate(errors) @ weights.T) ** 2, axis=1))


def tables(structure, record, weights):
    parts = (record.split.prior, record.split.scored)
    sums = tuple(lag_sums(record, spans, memory(0.99)) for spans in parts)
    return lag_table(structure, sums, weights), row_table(record, parts, weights)


@pytest.mark.parametrize("case", CASES)
def test_every_form_of_the_loss_equals_a_plain_recursion(case):
    (structure, lengths), rng = CASES[case], np.random.default_rng(1)
    record, W = record_of(structure, lengths, rng), rng.normal(size=(structure.n_outputs,) * 2)
    tolerance = 1e-9 * np.trace(W @ record.dataset.moments[1][structure.n_inputs :, structure.n_inputs :] @ W.T)
    loss = Compiled(lambda u, gains, data: loss_at(structure, u, gains, data))
    for spread in (0.3, 3.0):  # the larger puts poles at the cap
        u, gains = spread * rng.normal(size=structure.n_lattice), rng.normal(size=structure.n_gains)
        A, C = dense_lattice(u.reshape(structure.order, -1), 0.99)
        early, late = (loop_loss(structure, A, C, gains, record, spans, W) for spans in record.split)
        for table in tables(structure, record, (0.25, 1.0)):
            assert loss(u, gains, Tempered(table, W, 1.0, 0.99)) == pytest.approx(0.25 * early + late, abs=tolerance)

    arx = Arx(*astuple(structure))
    gains = rng.normal(size=arx.n_gains)
    form = arx.least_squares_form(lagged_rows(record, record.split.scored, arx.order), W)
    expected = loop_loss(arx, *arx.dynamics(None, 0.99), gains, record, record.split.scored, W)
    assert np.sum((form @ np.append(gains, -1)) ** 2) == pytest.approx(expected, abs=tolerance)


def test_both_potentials_agree_and_their_gradients_match_differences():
    (structure, lengths), rng = CASES["feedthrough and segments"], np.random.default_rng(2)
    record, u, step = record_of(structure, lengths, rng), 1.5 * rng.normal(size=6), 1e-6 * rng.normal(size=6)
    values = []
    for table in tables(structure, record, (20.0, 7.0)):
        energy = programs(structure)[0].energy(Tempered(table, np.array([[1.0, 0.3], [0, 2]]), Scales(1.7, 0.6), 0.99))
        value, gradient = energy(u)
        assert gradient @ step == pytest.approx((energy(u + step)[0] - energy(u - step)[0]) / 2, rel=1e-5)
        values.append(value)
    assert values[0] == pytest.approx(values[1], rel=1e-10)


def test_the_loss_keeps_its_digits_on_a_nearly_noise_free_record(monkeypatch):
    monkeypatch.setattr("paclti.families.state_space.search.restarts", lambda dimension: 0)  # any good optimum will do
    problem = problem_of(*real_record("robot_arm"), {"order": 6})
    target, rng = LatticeTarget(problem), np.random.default_rng(0)
    draws = target.complete(np.tile(target.modes(0)[0].position, (1, 3, 1)), problem.bayes_temperature, rng)
    for index in range(3):
        A, C, gains = (draws.values[name][0, index] for name in ("A", "C", "gains"))
        expected = loop_loss(
            problem.family, A, C, gains, problem.record, problem.record.split.scored, problem.scaled_weights
        )
        assert expected < 1e-6
        assert draws.loss[0, index] == pytest.approx(expected, rel=1e-4, abs=0)
