from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from oracles import QUICK, TINY, codes, real_record
from scipy.signal import lfilter

import paclti


def noises(rows=2000):
    return np.random.default_rng(0).normal(size=(2, rows))


def first_order(pole, e, x):
    return lfilter([0, 1], [1, -pole], x) + lfilter([1], [1, -pole], e)


def assert_rejected(cert, code):
    assert code in codes(cert)
    assert not cert.reliable
    assert "should not be relied on" in cert.verdict


def test_sound_data_get_no_warning(cert, mimo):
    assert cert.warnings == []
    assert cert.reliable
    assert paclti.certify(*mimo.simulate(2000), order=5, **TINY).warnings == []


@pytest.mark.parametrize("pole", [0.999, 1.0, 1.01])
def test_a_pole_near_or_beyond_one_gives_stable_draws_and_a_warning(pole):
    e, x = noises(1000)
    cert = paclti.certify(first_order(pole, e, x), x, order=1, **QUICK)
    assert np.abs(cert.trace["posterior"]["A"].values).max() <= 0.99
    assert_rejected(cert, "nonstationary")


def test_noise_that_triples_late_and_a_step_in_level_are_nonstationary():
    e, x = noises()
    late = np.arange(2000) >= 1500
    for y in (first_order(0.5, e * (1 + 2 * late), x), first_order(0.5, e, x) + 1.5 * late):
        assert_rejected(paclti.certify(y, x, order=2, **TINY), "nonstationary")


@pytest.mark.parametrize(
    ("name", "code"), [("gas_furnace", "nonstationary"), ("tclab", "nonstationary"), ("cascaded_tanks", "heavy_tails")]
)
def test_real_records_outside_the_theory(name, code):
    assert_rejected(paclti.certify(*real_record(name), order=4, **TINY), code)


def test_heavy_tails_clustered_volatility_and_a_false_claim_of_gaussian_noise():
    rng, (e, x) = np.random.default_rng(1), noises()
    volatility = np.exp(0.15 * lfilter([1], [1, -0.9], rng.normal(size=2000)))
    for noise, gaussian in (
        (rng.standard_t(3, 2000), False),
        (e * volatility, False),
        (rng.uniform(-1, 1, 2000), True),
    ):
        assert_rejected(
            paclti.certify(first_order(0.5, noise, x), x, order=2, gaussian=gaussian, **TINY), "heavy_tails"
        )


def test_advice_leaves_the_bound_standing(example):
    e, x = noises()
    cases = {
        "residuals_correlated": (example, {"order": 1}),
        "feedthrough_helps": ((first_order(0.5, e, x) + 2 * x, x), {"order": 2}),
        "poor_excitation": ((first_order(0.5, e, np.sin(np.arange(2000))), np.sin(np.arange(2000))), {"order": 3}),
        "output_dominates": ((np.column_stack([100 * first_order(0.5, e, x), x]), None), {"order": 2}),
    }
    for code, (data, settings) in cases.items():
        cert = paclti.certify(*data, **settings, **TINY)
        assert code in codes(cert)
        assert cert.reliable, cert.verdict


def test_an_inputs_only_predictor_is_not_blamed_for_coloured_errors():
    e, x = noises()
    cert = paclti.certify(
        lfilter([0, 4, 2], [1], x) + lfilter([1], [1, -0.8], e), x, order=2, past_outputs=False, **TINY
    )
    assert cert.warnings == []


def test_proportional_inputs_are_both_named(example):
    y, x = example
    cert = paclti.certify(y, pd.DataFrame({"valve": x[:, 0], "flow": -3 * x[:, 0]}), order=4, **TINY)
    (warning,) = cert.warnings
    assert warning.code == "poor_excitation"
    assert "'valve'" in warning.message and "'flow'" in warning.message
    assert cert.bounds["kl"].value < 0.5


def test_poles_at_the_cap():
    e, x = noises(1000)
    y = lfilter([0, 1], [1, -0.9], x) + 0.3 * e
    assert "pole_at_cap" in codes(paclti.certify(y, x, order=1, max_pole=0.3, past_outputs=False, **QUICK))


@pytest.mark.parametrize("change", [{"noise_cov": [[0.15]]}, {"B": [[-1.0], [-0.3]]}, {"output_mean": [1.0]}])
def test_a_wrong_generator_is_noticed(plant, example, change):
    assert_rejected(paclti.certify(*example, order=4, generator=plant.to_dict() | change, **TINY), "generator_mismatch")


def test_limits_are_checked_and_cost_more_than_the_generator(plant, example):
    assumed, known = (
        paclti.certify(*example, order=4, **given, **TINY)
        for given in ({"limits": plant.limits()}, {"generator": plant})
    )
    assert assumed.evidence == "assumed"
    assert "limits_exceeded" not in codes(assumed)
    assert all(assumed.bounds[name].r_n > known.bounds[name].r_n for name in ("renyi", "weighted", "kl"))
    for change in ({"l1": 1.0}, {"l1_moment": 0.0}):
        assert_rejected(
            paclti.certify(*example, order=4, limits=replace(plant.limits(), **change), **TINY), "limits_exceeded"
        )


def test_a_record_too_short_to_check(example):
    assert_rejected(paclti.certify(*(each[:40] for each in example), order=1, **TINY), "unchecked")


def test_replayed_inputs(plant):
    e, x = noises(600)
    cert = paclti.certify(
        [first_order(0.5, each, x[:300]) for each in e.reshape(2, -1)], [x[:300]] * 2, order=1, **TINY
    )
    assert_rejected(cert, "replayed_input")
