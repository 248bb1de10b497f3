import inspect
import json
import math
import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from oracles import QUICK, TINY, codes, draw_predictions, real_record

import paclti
from paclti.common.settings import SETTINGS
from paclti.inference.traces import arviz


def test_the_summary_keeps_the_contract(cert):
    summary = json.loads(json.dumps(cert.to_dict(), allow_nan=False))
    keys = """format method family order inputs outputs prior_rows rows_scored segments inverse_temperature confidence
    evidence bound empirical_loss output_variance true_loss offsets settings divergence constants bounds sampler
    warnings"""
    assert set(keys.split()) <= set(summary)
    assert list(summary["bounds"]) == ["renyi", "weighted", "kl", "model-free"]
    assert (summary["prior_rows"], summary["rows_scored"], summary["settings"]["washout"]) == (475, 475, 50)
    assert summary["empirical_loss"] == pytest.approx(float(cert.trace["posterior"]["loss"].mean()))
    for bound in cert.bounds.values():
        assert bound.value == pytest.approx(cert.empirical_loss + bound.r_n)
        assert 0.25 < summary["true_loss"] < bound.value


def test_the_renyi_bound_is_the_theorems_formula(cert):
    summary = cert.to_dict()
    (K, G1, G2, delta, least), N = summary["constants"].values(), summary["rows_scored"]
    assert cert.empirical_loss < least <= cert.bounds["renyi"].value
    assert (K, delta) == pytest.approx((0.25 * math.sqrt(8), 0.025))
    d2 = math.exp(summary["divergence"]["log_d2"])
    assert cert.bounds["renyi"].r_n == pytest.approx(K / math.sqrt(delta * N) * d2 * (G1 + 4 * G2 / math.sqrt(N)))


@pytest.mark.parametrize("rows", [10**4, 10**5])
@pytest.mark.long
def test_on_a_long_record_the_margins_are_those_of_white_errors(plant, rows):
    N = rows // 2
    settings = {"washout": 0, "prior_scale": 2, "prior_inverse_temperature": 2.0 * N, "inverse_temperature": N / 2}
    cert = paclti.certify(*plant.simulate(rows), order=2, generator=plant, **settings, **QUICK)
    found = paclti.renyi_divergence(cert.trace)
    assert cert.empirical_loss / 0.25 == pytest.approx(1, abs=3 * math.sqrt(2 / N))
    # At θ_true, in units of the noise floor, g = s² = β = 1, v = 2 and g₁ = b = 0. A draw's response is off by about
    # √(6/N) in all. That enters v to second order, but g, a sum of absolute values over some 15 lags, to first.
    white = {
        "renyi": (math.sqrt(8 / (0.025 * N)) * found.d2 * (1 + 2 / math.sqrt(N)), 4 * math.sqrt(15 * 6 / N)),
        "weighted": (1 / N + found.d2 * math.sqrt(2 / (0.05 * N)), 0.01),
        "kl": (2 * math.sqrt((found.kl + math.log(1 / (0.95 * 0.05))) / N), 0.03),  # η is foreseen for a KL of 0.5
    }
    for name, (least, excess) in white.items():
        assert least <= cert.bounds[name].r_n / 0.25 <= least * (1 + excess), name


def test_trace_matrices_reproduce_the_loss_in_the_users_units(mimo_cert, mimo_data):
    (y, x), summary, posterior = mimo_data, mimo_cert.to_dict(), mimo_cert.trace["posterior"]
    errors = (y - draw_predictions(mimo_cert, y, x, 1, 7))[-summary["rows_scored"] :] @ np.transpose(
        summary["settings"]["weights"]
    )
    assert posterior["loss"].values[1, 7] == pytest.approx(np.mean(np.sum(errors**2, axis=1)), rel=1e-9)
    A, B, K, C = (posterior[name].values[1, 7] for name in "ABKC")
    np.testing.assert_allclose(posterior["impulse_response"].sel(lag=3).values[1, 7], C @ A @ A @ np.hstack([B, K]))


@pytest.mark.long
def test_an_impulse_pins_the_timing():
    x = np.random.default_rng(0).normal(size=600)
    y = 2 * np.roll(x, 3) + 0.01 * np.random.default_rng(1).normal(size=600)
    lattice = paclti.certify(y, x, order=1, delay=2, standardize=False, **QUICK)
    np.testing.assert_allclose(lattice.predict(2 * np.eye(8)[4], np.eye(8)[1]), 2 * np.eye(8)[4], atol=0.01)
    for settings in (
        {"order": 3, **TINY},
        {"order": 1, "delay": 3, "feedthrough": True, **TINY},
    ):
        cert = paclti.certify(y, x, past_outputs=False, standardize=False, **settings)
        np.testing.assert_allclose(cert.predict(np.zeros(8), np.eye(8)[1]), 2 * np.eye(8)[4], atol=0.01)


def test_three_steps_and_repeating_from_the_settings(example):
    whole = paclti.certify(*example, order=3, **TINY)
    trace = paclti.sample(*example, order=3, **TINY)
    assert paclti.bound(trace).to_dict() == whole.to_dict()
    laxer = paclti.bound(trace, confidence=0.8)
    assert laxer.bounds["renyi"].r_n == pytest.approx(whole.bounds["renyi"].r_n / 2)
    assert laxer.bounds["kl"].r_n < whole.bounds["kl"].r_n
    again = paclti.certify(*example, order=3, family="arx", **whole.to_dict()["settings"])
    assert again.to_dict() == whole.to_dict()


def test_the_same_seed_gives_the_same_certificate(plant, example, cert):
    assert paclti.certify(*example, order=2, generator=plant, **QUICK).to_dict() == cert.to_dict()
    assert paclti.certify(*example, order=2, generator=plant, seed=1, **QUICK).empirical_loss != cert.empirical_loss


@pytest.mark.parametrize("bound", ["renyi", "weighted", "kl"])
def test_auto_temperature_is_the_highest_within_two_percent_of_the_least_bound(plant, example, bound):
    settings = {"order": 3, "family": "arx", "generator": plant, "bound": bound, "prior_fraction": 0.1}
    settings |= {"chains": 2, "draws": 300}
    best, slack = paclti.certify(*example, **settings), 1 if bound == "renyi" else 1.02
    bayes = paclti.certify(*example, inverse_temperature="bayes", **settings)
    assert bound == "renyi" or best.inverse_temperature <= bayes.inverse_temperature
    for factor in (0.2, 5):
        other = paclti.certify(*example, inverse_temperature=factor * best.inverse_temperature, **settings)
        noise = sum(each.bounds[bound].mcse + each.to_dict()["empirical_loss_mcse"] for each in (best, other))
        assert best.bounds[bound].value < slack * other.bounds[bound].value + 2 * noise
        if factor > 1 and other.inverse_temperature < bayes.inverse_temperature:
            assert other.bounds[bound].value > best.bounds[bound].value


def test_bayes_temperature(example):
    cert = paclti.certify(*example, order=3, inverse_temperature="bayes", **TINY)
    assert cert.inverse_temperature == pytest.approx(475 / (2 * 0.25), rel=4 * math.sqrt(2 / 400))


def test_units_offsets_and_dtypes_do_not_matter(example):
    y, x = (np.round(1000 * each) for each in example)
    base = paclti.certify(y, x, order=3, **TINY)
    narrow = y[:, 0].astype(np.float32), x.astype(int)
    assert paclti.certify(*narrow, order=3, **TINY).to_dict() == base.to_dict()
    np.testing.assert_array_equal(narrow[0], y[:, 0])
    moved = paclti.certify(1e-9 * y + 1, 1e4 * x - 1e12, order=3, **TINY)
    for name, bound in base.bounds.items():
        assert moved.bounds[name].value == pytest.approx(1e-18 * bound.value, rel=1e-3, abs=0)


@pytest.mark.long
def test_a_series_with_no_input():
    source = paclti.Generator(A=[[0.8]], K=[[0.5]], C=[[1.0]], noise_cov=[[2.0]])
    cert = paclti.certify(source.simulate(1500)[0][:, 0], order=1, generator=source, **QUICK)
    assert 2 < cert.to_dict()["true_loss"] < cert.bounds["kl"].value < 2.6
    assert set(cert.trace["posterior"].data_vars) == {"loss", "impulse_response", "A", "K", "C"}


def test_prior_rows_are_counted_through_the_segments(plant):
    y, x = map(list, zip(*(plant.simulate(rows, seed=rows) for rows in (100, 300, 200)), strict=True))
    y[2][150] = np.nan
    cert = paclti.certify(y, x, order=2, washout=10, **TINY)
    summary = cert.to_dict()
    assert (summary["prior_rows"], summary["rows_scored"], summary["segments"]) == (279, 280, 3)
    assert "1 row(s)" in dict(cert.warnings)["gaps"]
    pieces = [(y[1], x[1], 199), (y[2][:150], x[2][:150], 10), (y[2][151:], x[2][151:], 10)]
    errors = np.concatenate(
        [(part - draw_predictions(cert, part, inputs, 0, 3))[first:] for part, inputs, first in pieces]
    )
    assert cert.trace["posterior"]["loss"].values[0, 3] == pytest.approx(np.mean(errors**2))


def test_a_vacuous_bound_says_so(example):
    cert = paclti.certify(*example, order=2, bound="renyi", prior_fraction=0, **TINY)
    assert cert.bounds["renyi"].vacuous
    assert "vacuous" in codes(cert) and "vacuous" in cert.verdict


def test_too_few_draws_are_flagged_with_a_cure(example):
    cert = paclti.certify(*example, order=2, chains=2, draws=15, warmup=10)
    assert "not_converged" in codes(cert)
    assert not cert.reliable
    assert any("Raise draws" in advice for advice in cert.diagnose().advice)


def test_optimal_beats_the_best_gibbs_posterior(plant):
    source = paclti.Generator(**plant.to_dict() | {"noise_cov": [[4.0]]})
    settings = {
        "order": 1,
        "family": "arx",
        "prior_fraction": 0,
        "prior_scale": 0.5,
        "generator": source,
        "bound": "renyi",
    }
    cert = paclti.certify(*source.simulate(200000), method="optimal", **settings)
    found, bound = cert.to_dict()["optimal"], cert.bounds["renyi"]
    assert bound.value == pytest.approx(found["tau"], rel=1e-3)
    assert bound.value < found["gibbs"]["value"]
    assert float(cert.trace["posterior"]["loss"].max()) < found["tau"]
    prior_loss = cert.trace["prior"]["loss"].values.ravel()
    price, squares = (
        bound.r_n / math.exp(cert.to_dict()["divergence"]["log_d2"]),
        np.maximum(found["tau"] - prior_loss, 0) ** 2,
    )
    assert squares.mean() == pytest.approx(price**2, abs=4 * squares.std() / math.sqrt(len(squares)))
    assert "Best Gibbs" in cert.details()


def test_order_auto_finds_a_late_response():
    e, x = np.random.default_rng(0).normal(size=(2, 1500))
    y = np.roll(x, 6) + 0.5 * np.roll(x, 7) + 0.1 * e
    assert paclti.certify(y, x, order="auto", lag_prior="flat", **TINY).to_dict()["settings"]["delay"] == 5
    cert = paclti.certify(y, x, order="auto", **TINY)
    assert cert.empirical_loss < 0.012 and 5 <= cert.plant().dead_time.mean.item() < 6
    assert cert.to_dict()["candidates"] == 1
    assert "chosen" in cert.details()
    assert "residuals_correlated" in codes(paclti.certify(y, x, order=1, **TINY))


@pytest.mark.long
def test_order_auto_sees_only_prior_rows_or_pays_the_union_bound(plant, example):
    y, x = example
    first = paclti.certify(y, x, order="auto", generator=plant, **QUICK).to_dict()
    assert {row["family"] for row in first["selection"]} == {"arx", "state-space"}
    assert (first["family"], first["order"]) == ("state-space", 2)
    changed = paclti.certify(np.vstack([y[:525], -y[525:]]), x, order="auto", generator=plant, **QUICK)
    assert changed.to_dict()["selection"] == first["selection"]
    paid = paclti.certify(y, x, order="auto", prior_fraction=0, **TINY).to_dict()
    assert paid["candidates"] >= 16 * len(paid["selection"])
    assert paid["constants"]["delta"] == pytest.approx(0.025 / paid["candidates"])


@pytest.mark.long
def test_a_high_order_that_predicts_no_better_than_arx_is_not_sampled():
    found = paclti.certify(*real_record("robot_arm"), **QUICK).to_dict()
    assert found["family"] == "arx"
    assert max(row["order"] for row in found["selection"] if row["family"] == "state-space") == 6


@pytest.mark.long
def test_hair_dryer():
    y, x = real_record("hair_dryer")
    cert = paclti.certify(y[:700], x[:700], order=4)
    error, health = np.mean((y - cert.predict(y, x))[700:] ** 2), cert.to_dict()["sampler"]
    assert error < 1.1 * 0.001493
    assert error < cert.bounds["kl"].value < 2 * error
    assert health["r_hat"] < 1.01 and health["divergences"] == 0
    assert cert.bounds["renyi"].mcse < 0.1 * cert.bounds["renyi"].r_n < math.inf


@pytest.mark.versions
def test_arviz_works_on_the_trace(cert):
    names = ["loss", "impulse_response"]
    assert arviz().summary(cert.trace, var_names=names)["r_hat"].astype(float).max() < 1.1
    arviz().plot_trace(cert.trace, var_names=["loss"])
    arviz().plot_pair(cert.trace, var_names=["loss", "B"])
    arviz().plot_energy(cert.trace)
    whole = cert.brief_trace
    assert len(arviz().summary(cert.brief_trace)) == 6
    arviz().plot_trace(whole)
    arviz().plot_pair(whole)
    (getattr(arviz(), "plot_ppc_dist", None) or arviz().plot_ppc)(cert.trace)
    plt.close("all")
    assert cert.trace["posterior_predictive"]["y"].shape[2:] == cert.trace["observed_data"]["y"].shape


def test_editors_see_every_keyword():
    assert set(inspect.signature(paclti.certify).parameters) >= set(SETTINGS)


def test_every_public_argument_is_documented():
    entries = re.findall(r"^([\w, ]+)\n    ", inspect.getdoc(paclti.certify).split("Returns\n")[0], re.MULTILINE)
    assert set(", ".join(entries).split(", ")) == set(inspect.signature(paclti.certify).parameters)
    assert all(getattr(paclti, name).__doc__ for name in paclti.__all__)


ROWS = np.random.default_rng(0).normal(size=(200, 2))
Y, X = ROWS.T


@pytest.mark.parametrize(
    ("y", "x", "settings", "message"),
    [
        (Y, X[:150], {}, "200 rows and x has 150"),
        (Y[None], X, {}, "transpose"),
        (np.ones(200), X, {}, "output 'y1' is constant"),
        (Y, pd.DataFrame({"a": X, "valve": 4.0}), {}, "input 'valve' is constant"),
        (pd.Series([*Y[:-1], "oops"]), X, {}, "'oops' in row 200"),
        (np.append(Y[:-1], np.inf), X, {}, "Row 200.*infinite"),
        (Y + 1j, X, {}, "real number"),
        (np.roll(X, 1), X, {"standardize": False}, "no noise"),
        (pd.Series(Y), pd.Series(X, index=range(1, 201)), {}, "different indexes"),
        ([Y, Y], X, {}, "2 experiment"),
        *[(Y[:rows], X[:rows], {"order": 5}, r"needs at least \d+") for rows in (0, 1, 3, 19)],
        (Y, X, {"confidence": 95}, "give 0.95"),
        (Y, X, {"order": 0}, "order must be"),
        (Y, X, {"order": 500}, "from 1 to 30"),
        (Y, X, {"max_pole": 1.0}, "max_pole"),
        (Y, X, {"inverse_temperature": 1e300}, "inverse_temperature must be between"),
        *[(Y, X, {"weights": [size]}, "weights must be between") for size in (1e200, 1e-200)],
        (Y, X, {"prior_scale": 1e-300}, "prior_scale must be between"),
        (Y, X, {"offsets": {"y1": 1e300}}, "that of 'y1' must be between"),
        (Y, X, {"lag_prior": "learned"}, "family='arx'"),
        (Y, X, {"against": 48}, "give each baseline a name"),
        (Y, X, {"against": {"week": 5000}}, "baseline 'week'"),
        (Y, X, {"target_accept_prob": 95}, "give 0.95"),
        (Y, X, {"confidance": 0.9}, "Did you mean 'confidence'"),
        (Y, X, {"weights": [1, 2]}, "1 output"),
        (Y, X, {"delay": [1, 2]}, "2 numbers for 1 input"),
        (Y, None, {"past_outputs": False}, "needs inputs"),
        (ROWS, None, {"generator": paclti.running_example()}, "generator has 1 input"),
        (Y, X, {"generator": paclti.running_example(), "weights": "noise", "prior_fraction": 0}, "needs prior rows"),
        (Y, X, {"limits": {"l1": 1, "l1_moment": 1, "fourth_moment": 8}}, "'gamma' is missing"),
    ],
)
def test_bad_input_gets_a_clear_message(y, x, settings, message):
    with pytest.raises(paclti.InputError, match=message):
        paclti.certify(y, x, **{"order": 2} | settings)


@pytest.mark.parametrize("late", [0, 30])
def test_the_chosen_model_is_the_one_that_its_settings_name(plant, late):
    y, x = plant.simulate(900)
    x = np.roll(x, -late, axis=0)
    chosen = paclti.certify(y, x, lag_prior="flat", **TINY)
    found = chosen.to_dict()
    named = paclti.certify(y, x, order=found["order"], **TINY | found["settings"])
    assert abs(found["settings"]["delay"] - late) <= 1 and named.bounds == chosen.bounds
