"""The default model is an ordinary Bayesian fit to all rows, and it is one plant wherever it is read."""

import numpy as np
import pandas as pd
import pytest
from oracles import first_order_response, fit, says, two_inputs
from scipy.signal import cont2discrete, dlsim, lfilter
from statsmodels.datasets import elnino

import paclti
from paclti.api.problems import problem_of
from paclti.linear.fitting import second_look

GAIN, LAG, DEAD = 1.8, 60, 5


def oven(power, seed=0):
    return 30 + first_order_response(power, GAIN, LAG, DEAD) + 0.1 * np.random.default_rng(seed).normal(size=len(power))


@pytest.mark.parametrize("rest", [2, 30])
def test_a_step_in_the_first_rows_gives_one_plant(rest):
    power = np.repeat([0.0, 10.0], [rest, 500 - rest])
    y = oven(power)
    cert = fit(y, power, order="auto")
    mean, lower, upper = (each[-1] for each in cert.forecast(y, power, np.full(400, 4.0)))
    assert lower < 30 + 4 * GAIN < upper and mean == pytest.approx(30 + 4 * GAIN, abs=0.5) and upper - lower < 4
    printed = cert.plant().gain.mean.item()
    assert printed == pytest.approx(GAIN, rel=0.03)
    assert cert.plant().to_control().dcgain() == pytest.approx(printed, rel=0.01)
    assert cert.model().to_control("plant").dcgain() == pytest.approx(printed, rel=0.1)


@pytest.mark.parametrize("rows", [190, 232, 270])
def test_a_long_dead_time_in_a_short_test_with_a_coarse_sensor_is_found(rows):
    power = np.repeat([0.0, 10.0], [10, rows - 10])
    y = first_order_response(power, GAIN, 26, 20) + 0.05 * np.random.default_rng(0).normal(size=rows)
    assert fit(np.round(2 * y) / 2, power, order="auto").plant().dead_time.mean.item() == pytest.approx(20, abs=1)


def test_on_a_short_record_the_chosen_model_predicts_as_well_as_a_plain_one():
    """A heater acts within its row, which no predictor foresees. Many lags would only fit its few switches."""
    ratios = []
    for rng in map(np.random.default_rng, range(4)):
        rows = np.arange(180)
        heater = ((rows > 35) & (rows < 84)) * (1 + 0.02 * rng.normal(size=180))
        weather = np.sin(2 * np.pi * rows[:, None] / 48 + [0, 1]) + 0.1 * rng.normal(size=(180, 2))
        x = np.column_stack([heater, weather])
        y = lfilter([1, 1], [1, -0.4], heater) + lfilter([0.05], [1, -0.98], x.sum(axis=1))
        y += 0.01 * rng.normal(size=180)
        chosen, plain = (fit(y[:135], x[:135], order=order, intercept=True).predict(y, x) for order in ("auto", 2))
        ratios.append(np.mean((y - chosen)[135:] ** 2) / np.mean((y - plain)[135:] ** 2))
    assert np.exp(np.mean(np.log(ratios))) < 1.1


def test_inputs_before_gives_the_plant_of_a_log_that_begins_at_the_step():
    power = np.full(500, 10.0)
    plant = fit(oven(power), power, order="auto", inputs_before=0).plant()
    simulated = dlsim(plant.to_scipy(), power)[1][:, 0]
    np.testing.assert_allclose(simulated, first_order_response(power, GAIN, LAG, DEAD), atol=0.4)
    with pytest.raises(paclti.InputError, match="inputs_before"):
        fit(oven(power), inputs_before=0)


def test_the_default_temperature_is_bayes_also_on_a_short_record():
    log = two_inputs(160)
    default, bayes = (fit(log.y, log[["u", "w"]], **more) for more in ({}, {"inverse_temperature": "bayes"}))
    assert default.inverse_temperature == bayes.inverse_temperature
    assert fit(log.y, log[["u", "w"]], bound="renyi").inverse_temperature < bayes.inverse_temperature


def test_the_intercept_is_in_the_trace_and_in_the_exported_model():
    log = two_inputs(800) + np.array([0, 0, 50])
    cert = fit(log.y, log[["u", "w"]], order=1, intercept=True)
    draws, offsets = cert.trace["posterior"].mean(["chain", "draw"]), cert.to_dict()["offsets"]
    centred = log.to_numpy() - [*offsets["inputs"], *offsets["outputs"]]
    by_hand = centred @ draws["impulse_response"].values[0].ravel() + draws["intercept"].item() + offsets["outputs"]
    np.testing.assert_allclose(np.ravel(cert.predict(log))[1:], by_hand[:-1], atol=1e-8)
    model = cert.model("mean")
    np.testing.assert_allclose(np.ravel(model.predict(log))[1:], by_hand[:-1], atol=0.01)


def test_an_input_that_wakes_in_the_scored_rows_is_learned_and_paid_for():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1200) * (np.arange(1200) > 650)
    y = lfilter([0, 0, 0, 2], [1], x) + lfilter([0.1], [1, -0.5], rng.normal(size=1200))
    cert = fit(y[:1000], x[:1000], order="auto")
    assert np.mean((cert.predict(y, x) - y)[1000:] ** 2) < 1.3 * 0.01
    assert cert.to_dict()["share"] < 0.02
    assert not cert.plant().first_order.dead_time.mean.item() > 4


@pytest.mark.parametrize(
    ("long", "plain", "taken", "share"),
    [(1.001, 0.98, "first", 0.9), (0.999, 0.98, "long", 0.05), (0.99, 0.96, "plain", 0.05 / 7)],
)
def test_the_second_look_takes_any_lead_of_the_long_model_and_a_clear_one_of_a_plain_model(
    monkeypatch, long, plain, taken, share
):
    def kind(problem):
        return "long" if problem.lag_prior else "plain" if problem.family.name == "arx" else "first"

    losses = {"first": 1.0, "long": long, "plain": plain}
    monkeypatch.setattr(second_look, "_errors", lambda problem, *_: second_look._Errors(losses[kind(problem)], 1.0))
    chosen = problem_of(*paclti.running_example().simulate(2000), {})
    assert (kind(chosen), chosen.alpha) == (taken, pytest.approx(0.05 * share))


def test_a_first_choice_whose_prior_fails_on_the_scored_rows_gives_way_to_a_plain_model_that_is_as_good():
    """The sea's level seemed pinned in its first thirty years, and then it rose."""
    sea = elnino.load_pandas().data.drop(columns="YEAR").to_numpy().ravel()
    cert = fit(sea, order="auto", seasons=12)
    long = fit(sea, order=84, lag_prior="learned", intercept=True, seasons=12)
    assert cert.reliable and not long.reliable
    assert cert.bounds["model-free"].value < long.bounds["model-free"].value / 1.5
    assert cert.empirical_loss < 1.03 * long.empirical_loss


def test_a_share_of_the_confidence_is_a_higher_confidence():
    y = two_inputs().y
    shared, strict = fit(y, confidence_share=0.2), fit(y, confidence=0.99)
    assert shared.bounds["model-free"].value == pytest.approx(strict.bounds["model-free"].value)


def test_differences_keep_the_slope_of_a_noisy_line():
    line = 0.2 * np.arange(850.0)
    y = line[:800] + 3 * np.random.default_rng(1).normal(size=800)
    assert fit(y, order="auto", difference=1).forecast(y, steps=50).mean[-1] == pytest.approx(line[-1], abs=4)


def test_a_linear_step_up_and_down_is_not_said_to_wander_or_change():
    power = np.repeat([0.0, 10.0, 0.0], [15, 150, 160])
    assert not any(says(fit(oven(power, seed), power, order="auto"), "random walk", "change") for seed in range(3))


def second_order(damping):
    """Its transfer function, and the figures from a test of it."""
    b, a, _ = cont2discrete(([3 * 0.08**2], [1, 2 * damping * 0.08, 0.08**2]), 1)
    u = np.repeat([0.0, 1, 0, 1, -1, 0], 200)
    y = lfilter(b[0], a, u) + 0.05 * np.random.default_rng(0).normal(size=len(u))
    return b[0], a, fit(y, u, order="auto").plant()


def test_a_plant_that_rings_gets_no_pi_settings():
    plant = second_order(0.2)[2]
    assert plant.untuned and plant.first_order.misfit.mean.item() > 0.05


def test_the_gain_margin_holds_on_the_true_plant_of_second_order():
    b, a, plant = second_order(0.8)
    proportional, integral_time, _, margin = (each.item() for each in plant.pi)
    controller = 0.95 * margin * proportional * np.array([1 + 1 / integral_time, -1])
    poles = np.roots(np.polyadd(np.convolve(a, [1, -1]), np.convolve(b, controller)))
    assert margin >= 2 and np.abs(poles).max() < 1


def test_a_linear_plant_that_was_not_at_rest_before_its_first_step_is_not_called_nonlinear():
    valve = np.repeat([1.0, 0, -1, 1, 0, 1], [2, 200, 200, 200, 200, 200])
    flow = first_order_response(valve, 3, 30, 40) + 0.1 * np.random.default_rng(0).normal(size=len(valve))
    gain = fit(flow, valve, order="auto").plant().gain
    assert gain.lower.item() < 3 < gain.upper.item()


def test_steps_whose_gains_disagree_are_called_nonlinear():
    valve = np.repeat([1.0, 2, 4, 6, 3, 1], 200)
    flow = lfilter([0, 0.1], [1, -0.9], valve**2 - 1) + 0.1 * np.random.default_rng(0).normal(size=1200)
    text = str(fit(pd.Series(flow, name="flow"), pd.Series(valve, name="valve"), order="auto").plant())
    assert "linear" in text and "integrate" not in text
