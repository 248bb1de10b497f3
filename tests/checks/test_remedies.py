"""Following a warning's remedy, on the case that raised it, ends the warning."""

import numpy as np
import pandas as pd
import pytest
from oracles import QUICK, closed_loop, codes, first_order_response, fit, two_resonances
from scipy.signal import lfilter

import paclti
from paclti.linear.state_space import search

SHORT_CHAINS = {"draws": 15, "warmup": 10}


def remedy_cases():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 2000))
    late = np.roll(x, 20) + 0.1 * noise
    both = np.column_stack([100 * (np.roll(x, 1) + noise), rng.normal(size=2000)])
    weekly = noise + np.tile(rng.normal(size=30), 67)[:2000]
    walk = np.cumsum(noise)
    yield "residuals_correlated", "order='auto'", (np.roll(x, 5) + 0.1 * noise, x), {}, {"order": "auto"}
    yield "delay_suspected", "delay of 19", (late, x), {}, {"delay": 19}
    yield "season_suspected", "seasons=[30]", (weekly,), {}, {"seasons": [30]}
    yield "feedthrough_helps", "feedthrough=True", (x + 0.5 * noise, x), {}, {"feedthrough": True}
    yield "output_dominates", "weights='noise'", (both, x), {}, {"weights": "noise"}
    yield "nonstationary", "difference=1", (walk,), {}, {"difference": 1}
    yield (
        "heavy_tails",
        "bound='model-free'",
        (noise * np.repeat(rng.choice([1, 3], 100), 20),),
        {"bound": "kl"},
        {"bound": "model-free"},
    )
    yield "vacuous", "bound='kl'", (np.roll(x, 1) + noise, x), {"bound": "renyi", "prior_fraction": 0}, {"bound": "kl"}
    yield (
        "not_bayesian",
        "inverse_temperature='bayes'",
        (late, x),
        {"log_likelihood": True, "inverse_temperature": 1.0},
        {"inverse_temperature": "bayes"},
    )
    plant = paclti.running_example()
    y, u = plant.simulate(1000)
    yield "generator_mismatch", "leave it out", (3 * y, u), {"generator": plant}, {"generator": None}
    yield "limits_exceeded", "leave them out", (30 * y, u), {"limits": plant.limits()}, {"limits": None}
    steps = np.repeat(rng.choice([-1.0, 1.0], 50), 40)
    level = first_order_response(steps, 2, 30, 0) + 0.3 * noise
    cure = {"order": 100, "past_outputs": False}
    yield "poor_simulation", "past_outputs=False", (level, steps), {"order": 1, "holdout": 0.3}, cure
    office_hours = pd.bdate_range("2025-01-06", periods=2000, freq="bh")
    yield "calendar_joined", "sample_time=3600", (pd.Series(noise, office_hours),), {}, {"sample_time": 3600}


@pytest.mark.parametrize(
    ("code", "remedy", "data", "before", "after"), list(remedy_cases()), ids=[each[0] for each in remedy_cases()]
)
def test_following_a_remedy_ends_its_warning(code, remedy, data, before, after):
    assert remedy in dict(fit(*data, **before).warnings)[code]
    cured = fit(*data, **before | after)
    assert code not in codes(cured) or (cured.reliable and "stands against this" in dict(cured.warnings)[code])


def data_remedy_cases():
    x, noise, other = np.random.default_rng(0).normal(size=(3, 2000))
    y = np.roll(x, 1) + 0.3 * noise
    is_lost = np.arange(2000) == 700
    slow = np.convolve(x, np.ones(30))[:2000]
    sluggish = lfilter([1], [1, -0.8], np.random.default_rng(1).normal(size=10_000))
    yield "outliers", "by NaN", (np.where(is_lost, -1234.5, y), x), (np.where(is_lost, np.nan, y), x)
    yield "replayed_input", "Keep one experiment", ([y, np.roll(x, 1) + 0.3 * other], [x, x]), (y, x)
    yield "slow_sensor", "only the measured rows", (np.repeat(slow[::10], 10), x), (slow[::10], x[::10])
    yield "poor_excitation", "Leave one of them out", (y, np.column_stack([x, 2 * x])), (y, x)
    yield "no_skill", "More rows", (sluggish[:400],), (sluggish,)
    yield "repeated_rows", "each row once", ([y, y[500:]],), (y,)
    yield "unchecked", "longer record", (y[:45], x[:45]), (y[:200], x[:200])
    louder = np.roll(x, 1) + noise * np.repeat([0.1, 0.3], 1000)
    yield "unsteady_errors", "steady stretch", (louder, x), (louder[1000:], x[1000:])
    minutes = pd.date_range("2025-01-06", periods=500, freq="min").repeat(4)
    by_unit = pd.MultiIndex.from_arrays([np.tile(list("abcd"), 500), minutes])
    yield "times_repeat", "by unit and time", (pd.Series(noise, minutes),), (pd.Series(noise, by_unit),)
    yield "feedback", "test signal", closed_loop(0), closed_loop(5)


@pytest.mark.parametrize(
    ("code", "remedy", "before", "after"), list(data_remedy_cases()), ids=[each[0] for each in data_remedy_cases()]
)
def test_following_a_remedy_for_the_data_ends_its_warning(code, remedy, before, after):
    assert remedy in dict(fit(*before).warnings)[code]
    assert code not in codes(fit(*after))


def test_rows_like_those_to_come_pass_their_holdout():
    x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    y = np.roll(x, 1) + noise * np.where(np.arange(2000) < 1400, 0.3, 0.9)
    assert "like those to come" in dict(fit(y, x, holdout=0.3).warnings)["holdout_exceeded"]
    assert fit(y[1400:], x[1400:], holdout=0.3).warnings == []  # its free run is poor only by its noise


def test_a_models_own_offsets_end_their_mismatch():
    x, noise = np.random.default_rng(0).normal(size=(2, 1000))
    y = 5 + np.roll(x, 1) + 0.3 * noise
    wrong, right = ({"A": [[0]], "B": [[1]], "C": [[1]], "offsets": [0, level]} for level in (0, 5))
    assert "Give the offsets" in dict(paclti.certify_model(wrong, y, x).warnings)["offsets_mismatch"]
    assert paclti.certify_model(right, y, x).warnings == []


@pytest.mark.long
@pytest.mark.parametrize(
    ("code", "remedy", "case", "fault"),
    [
        ("pole_at_cap", "Raise the cap", {}, {"max_pole": 0.3}),
        ("not_converged", "Raise draws", {}, SHORT_CHAINS),
        (
            "divergence_unreliable",
            "Run them longer",
            {"prior_fraction": 0, "inverse_temperature": "bayes"},
            SHORT_CHAINS,
        ),
    ],
)
def test_following_a_remedy_for_the_sampler_ends_its_warning(code, remedy, case, fault):
    x, noise = np.random.default_rng(0).normal(size=(2, 1000))
    y = lfilter([0, 1], [1, -0.9], x) + 0.3 * noise
    settings = {"order": 1, "past_outputs": False, **QUICK, **case}
    assert remedy in dict(paclti.certify(y, x, **settings | fault).warnings)[code]
    assert code not in codes(paclti.certify(y, x, **settings))


@pytest.mark.long
def test_a_lower_cap_on_the_poles_makes_the_constants_reliable():
    x, noise = np.random.default_rng(0).normal(size=(2, 20_000))
    y = lfilter([0, 1], [1, -0.5], x) + 0.1 * noise
    # So vague a prior has a few poles near 1, whose constants outweigh all the others'.
    settings = {"order": 1, "past_outputs": False, "bound": "renyi", "prior_inverse_temperature": 10.0, **QUICK}
    assert "Lower max_pole" in dict(paclti.certify(y, x, **settings).warnings)["constants_unreliable"]
    cured = paclti.certify(y, x, max_pole=0.7, **settings)
    assert not {"constants_unreliable", "vacuous"} & codes(cured)


@pytest.mark.long
def test_another_seed_finds_a_better_optimum(monkeypatch):
    whole_search = search.search_prior

    def from_one_random_start(problem, energy_at, starts, rng):
        with monkeypatch.context() as patch:
            patch.setattr(search, "restarts", lambda dimension: 0)
            return whole_search(problem, energy_at, [rng.normal(size=2)], rng)

    monkeypatch.setattr(search, "search_prior", from_one_random_start)
    settings = {"order": 2, "past_outputs": False, "pole_scale": 1, **QUICK}
    fits = [paclti.certify(*two_resonances(), seed=seed, **settings) for seed in range(16)]
    warned = [cert for cert in fits if "Another seed" in dict(cert.warnings).get("local_optimum", "")]
    best = min(fits, key=lambda cert: cert.bounds["kl"].value)
    assert warned and "local_optimum" not in codes(best)
    assert all(best.bounds["kl"].value < 0.9 * cert.bounds["kl"].value for cert in warned)
