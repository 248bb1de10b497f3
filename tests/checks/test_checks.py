import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from oracles import QUICK, TINY, codes, real_record
from scipy import stats
from scipy.signal import lfilter

import paclti
from paclti.api.problems import problem_of
from paclti.checks.drift import plant_drift
from paclti.core.residuals import settled_residuals
from paclti.linear.filters import Filter, Framing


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
@pytest.mark.long
def test_a_pole_near_or_beyond_one_gives_stable_draws_and_a_warning(pole):
    e, x = noises(1000)
    cert = paclti.certify(first_order(pole, e, x), x, order=1, bound="kl", **QUICK)
    assert np.abs(cert.trace["posterior"]["A"].values).max() <= 0.99
    assert_rejected(cert, "nonstationary")


def test_noise_that_triples_late_and_a_step_in_level_disown_the_bound():
    e, x = noises()
    late = np.arange(2000) >= 1500
    assert_rejected(paclti.certify(first_order(0.5, e * (1 + 2 * late), x), x, order=2, **TINY), "nonstationary")
    assert_rejected(paclti.certify(first_order(0.5, e, x) + 4 * late, x, order=2, **TINY), "unsteady_errors")


def test_a_change_that_the_bound_covers_does_not_disown_it():
    e, x = noises()
    y = first_order(0.5, e, x) + 1.5 * (np.arange(2000) >= 1500)
    cert = paclti.certify(y, x, order=2, **TINY)
    assert cert.reliable and np.mean((y - cert.predict(y, x))[1500:] ** 2) < cert.bounds[cert.bound].value


def drifting(seed, rows, gain, noise):
    e, x = np.random.default_rng(seed).normal(size=(2, rows))
    return first_order(0.5, np.linspace(*noise, rows) * e, np.linspace(*gain, rows) * x), x


def test_a_drifting_gain_is_seen_on_a_short_record_and_its_final_error_is_foreseen():
    ratios = []
    for seed in range(8):
        cert = paclti.certify(*drifting(seed, 200, gain=(1, 2.5), noise=(0.4, 0.4)), order=1, **TINY)
        assert_rejected(cert, "nonstationary")
        assert not cert.to_dict()["model_free"]["steady"]
        final = paclti.Generator(A=[[0.5]], B=[[2.5]], K=[[0.5]], C=[[1.0]], noise_cov=[[0.16]], input_cov=[[1.0]])
        stated = re.search(r"makes the squared error (\S+) by the last row", dict(cert.warnings)["nonstationary"])
        ratios.append(float(stated[1]) / final.true_loss(cert.model("average")))
    assert np.mean(ratios) == pytest.approx(1, abs=3 * np.std(ratios, ddof=1) / np.sqrt(len(ratios)))


@pytest.mark.long
def test_growing_noise_does_not_pass_for_a_drifting_plant():
    def p_value(seed):
        problem = problem_of(*drifting(seed, 400, gain=(1, 1), noise=(0.1, 2)), {"order": 1, "family": "arx"})
        true = Filter(np.array([[[0, 1]], [[-1, -0.5]]]), np.zeros(1), Framing.of(problem.record))
        residuals = settled_residuals(problem.record, true, problem.weights, 1.0, 2)
        return plant_drift(residuals, problem.record, problem.weights).p_value

    assert stats.kstest(list(map(p_value, range(150))), "uniform").pvalue > 0.001


def test_a_clear_but_slight_drift_leaves_the_bound_standing():
    assert paclti.certify(*drifting(0, 4000, gain=(1, 1.2), noise=(1, 1)), order=1, **TINY).reliable


@pytest.mark.parametrize(
    ("name", "code"), [("gas_furnace", "nonstationary"), ("tclab", "nonstationary"), ("cascaded_tanks", "heavy_tails")]
)
def test_real_records_outside_the_theory(name, code):
    assert_rejected(paclti.certify(*real_record(name), order=4, bound="kl", **TINY), code)


def test_heavy_tails_clustered_volatility_and_a_false_claim_of_gaussian_noise():
    rng, (e, x) = np.random.default_rng(1), noises()
    volatility = np.exp(0.15 * lfilter([1], [1, -0.9], rng.normal(size=2000)))
    for noise, gaussian in (
        (rng.standard_t(3, 2000), False),
        (e * volatility, False),
        (rng.uniform(-1, 1, 2000), True),
    ):
        assert_rejected(
            paclti.certify(first_order(0.5, noise, x), x, order=2, gaussian=gaussian, bound="kl", **TINY), "heavy_tails"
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
