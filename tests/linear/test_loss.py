from dataclasses import astuple

import numpy as np
import pytest
from oracles import QUICK, dense_lattice, loop_predictions, real_record, two_resonances
from scipy.signal import butter, lfilter, sosfilt

import paclti
from paclti import Predictor
from paclti.api.problems import problem_of
from paclti.data.dataset import Dataset
from paclti.data.record import Origin, Record, split_rows
from paclti.data.regression import lagged_rows
from paclti.data.trend import Trend
from paclti.inference.compiled import Compiled
from paclti.linear.families.arx import Arx
from paclti.linear.families.marginal import Parameters, Scales
from paclti.linear.state_space.family import Lattice
from paclti.linear.state_space.lag_loss import forgetting_rows, lag_sums, lag_table
from paclti.linear.state_space.model import Tempered, loss_at
from paclti.linear.state_space.root_loss import (
    RowTable,
    WhitenedTable,
    row_table,
    whitened_sums,
    whitened_table,
    whitener_for,
)
from paclti.linear.state_space.tables import LossTables
from paclti.linear.state_space.target import LatticeTarget, programs

pytestmark = pytest.mark.versions

CASES = {
    "one channel": (Lattice(3, 0, 1), [300]),
    "many states": (Lattice(9, 1, 1), [300]),
    "longer than the memory": (Lattice(2, 1, 1), [40000]),
    "feedthrough and segments": (Lattice(3, 2, 2, True, True), [90, 7, 200, 55]),
    "inputs only, many segments": (Lattice(2, 2, 1, False, True), [9] * 60),
    "gaps at random": (Lattice(3, 2, 2), list(np.random.default_rng(0).geometric(0.03, 70))),
}


def record_of(structure, lengths, rng, washout=3):
    segments = tuple(rng.normal(size=(rows, structure.n_channels)).cumsum(axis=0) % 5 for rows in lengths)
    dataset = Dataset(segments, ("u",) * structure.n_inputs, ("y",) * structure.n_outputs)
    size = structure.n_channels
    origin = Origin(dataset, Trend.none(size), np.zeros(size))
    return Record(
        dataset, split_rows(lengths, 0.4, washout), np.zeros(size), np.ones(size), np.zeros(size, int), True, origin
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
    sums = tuple(lag_sums(record.window, spans, forgetting_rows(0.99), record.n_channels) for spans in parts)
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
        for weights in ((0.25, 1.0), (1.0, 0.0)):
            for table in tables(structure, record, weights):
                found = loss(u, gains, Tempered(table, W, 1.0, 0.99))
                assert found == pytest.approx(np.dot(weights, [early, late]), abs=tolerance)

    arx = Arx(*astuple(structure))
    gains = rng.normal(size=arx.n_gains)
    form = arx.least_squares_form(lagged_rows(record, record.split.scored, arx.order), W)
    expected = loop_loss(arx, *arx.dynamics(None, 0.99), gains, record, record.split.scored, W)
    assert np.sum((form @ np.append(gains, -1)) ** 2) == pytest.approx(expected, abs=tolerance)


@pytest.mark.long
@pytest.mark.parametrize("case", ["feedthrough and segments", "gaps at random"])
def test_both_potentials_agree_and_their_gradients_match_differences(case):
    (structure, lengths), rng = CASES[case], np.random.default_rng(2)
    record, u, step = record_of(structure, lengths, rng), 1.5 * rng.normal(size=6), 1e-6 * rng.normal(size=6)
    values = []
    for table in tables(structure, record, (20.0, 7.0)):
        energy = programs(structure)[0].energy(Tempered(table, np.array([[1.0, 0.3], [0, 2]]), Scales(1.7, 0.6), 0.99))
        value, gradient = energy(u)
        assert gradient @ step == pytest.approx((energy(u + step)[0] - energy(u - step)[0]) / 2, rel=1e-5)
        values.append(value)
    assert values[0] == pytest.approx(values[1], rel=1e-10)


@pytest.mark.parametrize("structure", [Lattice(3, 2, 2, True, True), Lattice(2, 2, 1, False, True)])
@pytest.mark.long
def test_the_whitened_form_equals_a_plain_recursion_and_has_its_gradient(structure):
    rng = np.random.default_rng(3)
    record, W = record_of(structure, [300, 70, 400], rng, washout=16), rng.normal(size=(structure.n_outputs,) * 2)
    whitener = whitener_for(record, lagged_rows(record, record.split.prior, 8), structure, 0.99)
    parts = [whitened_sums(record, spans, forgetting_rows(0.99), structure, whitener) for spans in record.split]
    loss = Compiled(lambda u, gains, data: loss_at(structure, u, gains, data))
    for spread, weights in ((0.3, (0.25, 1.0)), (3.0, (0.25, 1.0)), (1.0, (0.0, 1.0))):
        data = Tempered(whitened_table(structure, whitener, parts, weights), W, Scales(1.7, 0.6), 0.99)
        u, gains = spread * rng.normal(size=structure.n_lattice), rng.normal(size=structure.n_gains)
        A, C = dense_lattice(u.reshape(structure.order, -1), 0.99)
        expected = np.dot(weights, [loop_loss(structure, A, C, gains, record, spans, W) for spans in record.split])
        assert loss(u, gains, data) == pytest.approx(expected, rel=1e-8)
    energy, step = programs(structure)[0].energy(data), 1e-6 * rng.normal(size=len(u))
    assert energy(u)[1] @ step == pytest.approx((energy(u + step)[0] - energy(u - step)[0]) / 2, rel=1e-5)


def smooth_plant(rows):
    """A smooth input through a resonance, read to seven digits."""
    rng = np.random.default_rng(4)
    x = sosfilt(butter(2, 0.02, output="sos"), rng.normal(size=rows + 500))
    y = lfilter([0, 1], [1, -1.9, 0.91], x)
    return (y + 1e-7 * y.std() * rng.normal(size=len(y)))[500:], x[500:]


def two_tones(rows):
    angles = np.arange(rows)[:, None] * [0.1, 0.37]
    return np.sin(angles + 1).sum(axis=1) + 1e-8 * np.random.default_rng(0).normal(size=rows), np.sin(angles).sum(
        axis=1
    )


@pytest.mark.long
@pytest.mark.parametrize("make", [smooth_plant, two_tones])
def test_a_long_nearly_noise_free_record_keeps_its_digits(monkeypatch, make):
    monkeypatch.setattr("paclti.linear.state_space.search.restarts", lambda dimension: 0)
    problem = problem_of(*make(8000), {"order": 3})
    target, rng = LatticeTarget(problem), np.random.default_rng(0)
    assert make is two_tones or isinstance(target.data(0).table, WhitenedTable)  # tones may take either form
    draws = target.complete(target.modes(0)[0].position[None, None], problem.bayes_temperature, rng)
    A, C, gains = (draws.values[name][0, 0] for name in ("A", "C", "gains"))
    record = problem.record
    expected = loop_loss(problem.family, A, C, gains, record, record.split.scored, problem.scaled_weights)
    assert expected < 1e-11  # of the output's variance
    assert draws.loss[0, 0] == pytest.approx(expected, rel=1e-5, abs=0)


@pytest.mark.long
def test_the_whitened_prior_reads_no_scored_row():
    y, x = smooth_plant(8000)
    changed = np.r_[y[:-100], 2 * y[-100:]]
    problems = [problem_of(each, x, {"order": 3, "bound": "model-free"}) for each in (y, changed)]
    sampler, tables = programs(problems[0].family)[0], list(map(LossTables, problems))
    for weights, is_same in (((1, 0), True), ((1, 1), False)):
        first, second = (np.hstack(sampler.energy(each.tempered(*weights))(np.full(3, 0.4))) for each in tables)
        assert np.array_equal(first, second) == is_same


def test_the_rows_are_kept_where_whitening_would_lose_digits(monkeypatch):
    def table_of(data, **settings):
        return LossTables(problem_of(*data, {"order": 3} | settings)).tempered(1, 1).table

    assert isinstance(table_of(smooth_plant(8000), washout=2), RowTable)
    assert isinstance(table_of(smooth_plant(4000)), RowTable)
    monkeypatch.setattr("paclti.linear.state_space.root_loss._LENGTHS", (2,))  # too short to whiten two tones
    assert isinstance(table_of(two_tones(8000)), RowTable)


@pytest.mark.long
def test_the_loss_keeps_its_digits_on_a_nearly_noise_free_record(monkeypatch):
    monkeypatch.setattr("paclti.linear.state_space.search.restarts", lambda dimension: 0)  # any good optimum will do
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


@pytest.mark.long
def test_at_too_low_an_order_every_seed_finds_the_stronger_resonance():
    fits = [paclti.certify(*two_resonances(), order=2, past_outputs=False, seed=seed, **QUICK) for seed in range(5)]
    assert max(each.empirical_loss for each in fits) < 1.5  # the weaker one leaves 2.0
