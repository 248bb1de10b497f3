"""Plants and records of the kinds that industry has."""

import numpy as np
import pytest
from oracles import TINY, codes, real_record
from scipy.signal import lfilter

import paclti


def step_test(seed):
    x = np.repeat([0, 1, 0.5], [50, 300, 250])
    noise = 0.002 * np.random.default_rng(seed).normal(size=600)
    return lfilter([0, 0.02], [1, -0.99], x) + lfilter([1], [1, -0.99], noise), x


@pytest.mark.long
def test_a_step_test_gives_the_plants_gain():
    bands = []
    for seed in range(20):
        cert = paclti.certify(*step_test(seed), order=1, family="arx", draws=100)
        bands.append(np.ravel(cert.plant().gain))
    middle, low, high = np.transpose(bands)
    assert np.median(middle) == pytest.approx(2, rel=0.03)
    assert np.sum((low < 2) & (high > 2)) >= 15


def test_offsets_by_rule_and_by_name():
    y, x = step_test(0)
    prior = slice(50, 50 + (len(y) - 50) // 2)
    for offsets, expected in (
        ("mean", [x[prior].mean(), y[prior].mean()]),
        ("start", [0, y[0]]),
        ({"u1": 1, "y1": 2}, [1, 2]),
    ):
        summary = paclti.certify(y, x, order=1, offsets=offsets, **TINY).to_dict()
        assert summary["offsets"]["inputs"] + summary["offsets"]["outputs"] == pytest.approx(expected)
        assert summary["settings"]["offsets"] == offsets


@pytest.mark.long
def test_a_slow_stationary_plant_is_seldom_disowned():
    disowned = 0
    for rng in map(np.random.default_rng, range(20)):
        x = np.repeat(rng.choice([-1.0, 1.0], 20), 100)
        y = lfilter([0, 0.02], [1, -0.98], x) + lfilter([1], [1, -0.98], 0.02 * rng.normal(size=2000))
        disowned += not paclti.certify(y, x, order=1, **TINY).reliable
    assert disowned <= 2


@pytest.mark.long
def test_a_very_high_order_on_clean_data_stands(plant):
    assert all(paclti.certify(*plant.simulate(2000, seed), order=100, **TINY).reliable for seed in range(3))


def test_a_dead_time_of_forty_rows():
    e, x = np.random.default_rng(0).normal(size=(2, 3000))
    y = lfilter([*[0] * 41, 1], [1, -0.7], x) + lfilter([0.1], [1, -0.7], e)
    assert paclti.certify(y, x, order="auto", lag_prior="flat", **TINY).to_dict()["settings"]["delay"] == 40
    found = paclti.certify(y, x, order="auto", **TINY)
    assert found.plant().dead_time.mean.item() == pytest.approx(40, abs=0.05)
    assert 0.01 < found.bounds["kl"].value < 0.013
    assert "lag of 41 rows" in dict(paclti.certify(y, x, order=2, **TINY).warnings)["delay_suspected"]


def test_a_late_echo_of_an_input_that_acts_at_once_is_no_delay():
    e, x = np.random.default_rng(0).normal(size=(2, 3000))
    y = lfilter([0, 1, *[0] * 19, 0.4], [1, -0.7], x) + lfilter([0.1], [1, -0.7], e)
    assert "delay_suspected" not in codes(paclti.certify(y, x, order=2, **TINY))


def test_no_skill_on_a_slow_series():
    y = lfilter([1], [1, -0.98], np.random.default_rng(0).normal(size=2000))
    cert = paclti.certify(y, order=1, **TINY)
    assert "no_skill" in codes(cert) and cert.reliable


@pytest.mark.parametrize(("rows", "most"), [(1000, 0.32), (10000, 0.075)])
@pytest.mark.long
def test_the_kl_margin_on_the_running_example(plant, rows, most):
    certificates = [paclti.certify(*plant.simulate(rows, seed), order=4, **TINY) for seed in range(7)]
    assert np.median([each.bounds["kl"].r_n / each.empirical_loss for each in certificates]) <= most


@pytest.mark.long
def test_the_monte_carlo_error_covers_the_spread_between_seeds(example):
    """Each seed chooses λ on its own draws, so any gain from that choice is included."""
    keywords = {"order": 3, "family": "arx", "chains": 2}
    bounds = [paclti.certify(*example, draws=100, seed=seed, **keywords).bounds["kl"] for seed in range(20)]
    precise = paclti.certify(*example, draws=5000, **keywords).bounds["kl"]
    errors = np.array([(each.value - precise.value) / each.mcse for each in bounds])
    assert 0.4 < np.sqrt(np.mean(errors**2)) < 1.5
    assert errors.mean() > -3 / np.sqrt(20)


@pytest.mark.long
def test_real_noise_far_below_the_signal_is_accepted():
    cert = paclti.certify(*real_record("emps"), order=6, bound="model-free", **TINY)
    assert 1e-15 < cert.empirical_loss < cert.bounds["model-free"].value < 1e-14


@pytest.mark.parametrize("bound", ["kl", pytest.param("model-free", marks=pytest.mark.long)])
@pytest.mark.parametrize("name", ["gas_furnace", pytest.param("tclab", marks=pytest.mark.long), "flutter"])
def test_nothing_stands_on_a_record_that_changes(name, bound):
    y, x = (part[: int(0.7 * len(part))] for part in real_record(name))
    cert = paclti.certify(y, x, order="auto", bound=bound, **TINY)
    assert not cert.reliable and "bound stands" not in cert.verdict
    assert np.isfinite(cert.bounds[bound].value)
