"""The figures that a loop is tuned from, soft sensors, and the monitor at a horizon."""

import control
import numpy as np
import pandas as pd
import pytest
from oracles import closed_loop, codes, first_order_response, fit, says, two_inputs
from scipy.signal import lfilter

import paclti
from paclti.certificate.alarm import Alarm
from paclti.plant.pairs import fit_lag, unit_step

X = ["u", "w"]


def steps(seed, rows=3000, gain=2.0):
    rng = np.random.default_rng(seed)
    x = np.repeat(rng.choice([-1.0, 0.0, 1.0], rows // 100), 100)
    return 30 + first_order_response(x, gain, 40, 25) + 0.1 * rng.normal(size=rows), x


@pytest.fixture(scope="module")
def stepped():
    return fit(*steps(0), order=60, horizons=[40], sample_time=0.5)


def test_a_step_response_gives_its_own_figures_back():
    times, truth = np.arange(400.0), np.array([[2.0, 30.0, 12.4], [2.2, 35.0, 11.0]])
    found = fit_lag(truth[:, :1] * unit_step(times, truth[:, 2:], truth[:, 1:2]))
    np.testing.assert_allclose(np.transpose(found[:3]), truth, rtol=1e-4)
    assert found.misfit.max() < 1e-5 < 0.05 < fit_lag(1 - np.exp(-times / 80)[None] * np.cos(times / 10)).misfit.item()


def test_first_order_figures_are_right_and_narrow_in_the_records_time_unit(stepped):
    plant = stepped.plant(level=0.999)
    for figure, truth, width in zip(plant.first_order, (2, 20, 12.5), (0.05, 1.5, 1.5), strict=False):
        assert figure.lower.item() < truth < figure.upper.item() < figure.lower.item() + width
    assert plant.dead_time.mean.item() == pytest.approx(12.5, abs=0.5) and plant.undefined == {}
    assert plant.gain.lower.item() < 2 < plant.gain.upper.item() and not says(stepped, "random walk")
    assert stepped.plot.step().lines[-1].get_label() == "first order" and "pole" not in str(plant)


def test_a_second_lag_is_not_taken_for_dead_time_and_a_resonance_is_a_poor_fit(cert):
    rng = np.random.default_rng(0)
    x = np.repeat(rng.choice([-1.0, 1.0], 100), 30)
    y = first_order_response(first_order_response(x, 2, 30, 9), 1, 12, 0) + 0.05 * rng.normal(size=3000)
    plant = fit(y, x, order=50).plant()
    assert plant.dead_time.mean.item() == pytest.approx(9.5, abs=1.5) and plant.first_order.dead_time.mean.item() > 15
    assert plant.first_order.gain.mean.item() == pytest.approx(2, rel=0.01)
    assert cert.plant().first_order.misfit.mean.item() > 0.05


def hidden_step():
    x = np.r_[0, np.full(800, 50.0)]
    return 21 + first_order_response(x, 0.7, 142, 0) + 0.1 * np.random.default_rng(0).normal(size=801), x


def twins():
    data = two_inputs()
    return data.y.to_numpy(), np.column_stack([data.u, data.u + 1e-3 * np.random.default_rng(1).normal(size=1200)])


def integrator():
    x, noise = np.random.default_rng(0).normal(size=(2, 1500))
    return np.cumsum(0.1 * np.roll(x, 1) + 0.05 * noise), x


def pi_loop():
    """The noise is the sensor's own, so a regression of any usual length is biased, and sure of itself."""
    noise, y, x = 0.1 * np.random.default_rng(0).normal(size=2000), np.zeros(2000), np.zeros(2000)
    state = integral = 0.0
    for row in range(3, 2000):
        state = 0.9 * state + 0.2 * x[row - 3]
        y[row] = state + noise[row]
        integral -= 0.03 * y[row]
        x[row] = round(integral - 0.5 * y[row], 2)
    return y, x


def sine():
    x = np.sin(np.arange(2300) / 12)
    y = first_order_response(x, 2, 30, 5) + 0.03 * np.random.default_rng(0).normal(size=2300)
    return y[300:], x.round(2)[300:]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (closed_loop(0), "feedback"),
        (pi_loop(), "feedback"),
        (sine(), "no slow moves"),
        (twins(), "moves together"),
        (integrator(), "integrate"),
    ],
)
def test_what_the_record_does_not_determine_is_undefined_with_its_reason(data, reason):
    cert = fit(*data)
    plant = cert.plant()
    assert np.isnan(plant.gain.mean).all() and np.isnan(plant.first_order.time_constant.mean).all()
    assert reason in plant.undefined["y1", "u1"] and reason in " ".join(str(cert).split())


@pytest.mark.parametrize("difference", [0, 1])
def test_a_disturbance_that_wanders_is_not_taken_for_an_integrator(difference):
    y, x = steps(0)
    drifting = y + np.cumsum(0.02 * np.random.default_rng(1).normal(size=len(y)))
    plant = fit(drifting, x, order=40, difference=difference).plant(level=0.999)
    for figure, truth, width in zip(plant.first_order, (2, 40, 25), (0.5, 12, 4), strict=False):
        assert figure.lower.item() < truth < figure.upper.item() < figure.lower.item() + width
    assert plant.gain.lower.item() < 2 < plant.gain.upper.item() and plant.undefined == {}


def test_an_input_without_effect_has_no_timing():
    y, x = steps(0)
    idle = np.repeat(np.random.default_rng(5).choice([-1.0, 1.0], 60), 50)
    found = fit(y, np.column_stack([x, idle]), order=30).plant().first_order
    assert found.gain.mean[0] == pytest.approx([2, 0], abs=0.03)
    assert np.isnan(found.dead_time.mean[0]).tolist() == [False, True]


def test_one_step_after_one_row_of_rest_gives_figures_and_a_loop_with_its_margin():
    cert = fit(*hidden_step())
    plant = cert.plant()
    gain, lag, dead_time = (each.mean.item() for each in plant.first_order[:3])
    assert (gain, lag) == pytest.approx((0.7, 142), rel=0.02) and dead_time < 1 and plant.untuned == {}
    proportional, integral_time, closed_loop, margin = (each.item() for each in plant.pi)
    assert proportional == pytest.approx(lag / gain / (closed_loop + dead_time + 1)) and 2 <= margin < 3.2
    s = 1j * np.geomspace(1e-3, 3, 20_000)
    loop = proportional * (1 + 1 / (integral_time * s)) * gain * np.exp(-(dead_time + 1) * s) / (1 + lag * s)
    assert margin <= 1 / np.abs(loop[np.argmax(np.unwrap(np.angle(loop)) < -np.pi)]) < 1.6 * margin
    recorded, simulated = (line.get_ydata() for line in cert.plot.plant().lines)
    assert np.std(recorded - simulated) == pytest.approx(0.1, rel=0.1) and "PI" in str(cert)


def test_a_cold_start_is_not_taken_for_rest():
    x = np.repeat([1.0, 0.3, 0.8], 200)
    y = 21 + first_order_response(x, 2, 60, 8) + 0.03 * np.random.default_rng(0).normal(size=600)
    for figure, truth in zip(fit(y, x).plant(level=0.999).first_order, (2, 60, 8), strict=False):
        assert 0.6 * truth < figure.lower.item() < truth < figure.upper.item() < 1.4 * truth


def test_a_schedule_does_not_hide_a_thermostat():
    noise, y, x = 0.2 * np.random.default_rng(0).normal(size=720), np.zeros(720), np.zeros(720)
    for row in range(1, 720):
        y[row] = 0.8 * y[row - 1] + 0.4 * x[row - 1] + noise[row]
        x[row] = np.clip(2 + 1.5 * (4 - y[row]), 0, 5) * (6 <= row % 24 < 22)
    gain = fit(y, x, seasons=[24]).plant(level=0.99).gain
    assert np.isnan(gain.mean.item()) or gain.lower.item() < 2 < gain.upper.item()


def test_a_given_transfer_function_keeps_its_small_terms():
    x = np.random.default_rng(0).normal(size=600)
    y = lfilter([0, 2e-15, 1e-15], [1, -0.5], x + 0.01 * np.roll(x, 300))
    cert = paclti.certify_model(control.tf([2e-15, 1e-15], [1, -0.5, 0], True), y, x)
    assert cert.plant().gain.mean.item() == pytest.approx(6e-15, rel=1e-9, abs=0)


def test_the_experiments_that_those_reasons_name_settle_the_gain():
    dithered = fit(*closed_loop(5), order=1)
    assert dithered.plant().gain.mean.item() == pytest.approx(2, rel=0.25)
    assert "feedback" in codes(fit(*closed_loop(0))) and "feedback" not in codes(fit(*steps(0)))


@pytest.fixture(scope="module")
def laboratory():
    rng = np.random.default_rng(7)
    x = pd.Series(np.repeat(rng.choice([-1.0, 1.0], 231), 13)[:3000], name="u")
    y = pd.Series(first_order_response(x, 2, 6, 0) + 0.05 * rng.normal(size=3000), name="lab")
    return y, y.where(rng.random(3000) < 0.1), x


def test_a_soft_sensor_runs_on_and_is_scored_where_there_is_an_output(laboratory, tmp_path):
    y, sparse, x = laboratory
    fit(sparse, x, order=30, past_outputs=False, holdout=0.2).save(tmp_path / "run.nc")
    cert = paclti.load(tmp_path / "run.nc")
    errors, summary = (y - cert.predict(sparse, x))[50:], cert.to_dict()
    assert (summary["segments"], summary["holdout"]["rows"]) == (1, sparse[2400:].count())
    scored = errors[sparse.notna()].loc[:2399].iloc[-summary["rows_scored"] :]
    assert summary["loss_per_output"]["lab"] == pytest.approx(np.mean(scored**2))
    assert cert.bound == "model-free" and cert.reliable and np.mean(errors**2) < cert.bounds["model-free"].value < 0.02
    assert np.isinf(cert.bounds["kl"].value) and "most outputs are missing" in cert.bounds["kl"].doubts[0]
    assert cert.validate(sparse, x).loss == pytest.approx(np.mean(errors[sparse.notna()] ** 2))
    assert cert.plant().first_order.time_constant.mean.item() == pytest.approx(6, rel=0.05) and cert.to_html()
    watch, streamed = cert.monitor(), []
    for row in range(300):
        streamed.append(watch.predict(x[row]).item())
        watch.update(sparse[row], x[row])
    np.testing.assert_allclose(streamed, cert.predict(sparse, x)[:300], atol=1e-10)


def test_past_outputs_point_to_the_soft_sensor(laboratory):
    with pytest.raises(paclti.InputError, match="past_outputs=False"):
        fit(*laboratory[1:])


@pytest.mark.parametrize("fill", ["ffill", "interpolate"])
def test_a_slow_sensor_that_was_filled_in_is_noticed(laboratory, fill):
    y, _, x = laboratory
    cert = fit(getattr(y.where(y.index % 10 == 0), fill)(), x)
    assert says(cert, "every 10 rows") and np.isnan(cert.plant().gain.mean).all()
    assert "slow_sensor" not in codes(fit(y.round(1), x))


def test_halved_gains_are_seen_at_the_horizon_and_the_alarm_can_be_reset(stepped):
    assert all(stepped.validate(*steps(seed), steps=40).alarm_row is None for seed in range(1, 11))
    y, x = steps(1, 1000, gain=1.0)
    watch, ahead = stepped.monitor(steps=40), []
    for row in range(1000):
        ahead.append(watch.predict(x[row]).item())
        watch.update(y[row], x[row])
    np.testing.assert_allclose(ahead, stepped.predict(y, x, steps=40))
    assert watch.alarm_row is not None and watch.alarm_row == stepped.validate(y, x, steps=40).alarm_row
    watch.reset()
    assert not watch.update(np.nan, 0) and watch.update(np.inf, 0) and watch.alarm_row == 1001
    with pytest.raises(paclti.InputError, match="steps=1 or 40"):
        stepped.monitor(steps=7)


def test_false_alarms_come_no_more_often_than_stated():
    """Errors whose mean is exactly the bound, which is the worst case that the promise covers."""
    rng = np.random.default_rng(0)
    waits = [Alarm(1.0, 1, patience=100).first_among(rng.normal(size=5000) ** 2) for _ in range(200)]
    assert 100 < np.mean(waits) < 400


def test_certify_model_takes_what_people_have():
    data, new = two_inputs(), two_inputs(seed=1)
    vendor = control.tf([[[0.4], [-0.1]]], [[[1, -0.8], [1, -0.8]]], True)
    assert paclti.certify_model(vendor, new.y, new[X]).empirical_loss == pytest.approx(0.01 / 0.36, rel=0.3)
    static = paclti.certify_model(control.tf(2, 1), 2 * new.u + 0.1 * new.w, new.u, standardize=False)
    assert static.empirical_loss == pytest.approx(0.01 * np.mean(new.w[-575:] ** 2))
    data, new = (
        each.assign(y=each.y + 5 * np.sin(np.arange(start, start + 1200) * np.pi / 12)).set_axis(
            range(start, start + 1200)
        )
        for each, start in ((data, 0), (new, 1207))
    )
    for keywords in ({}, {"difference": 1, "delay": [0, 1]}):
        own = fit(data.y, data[X], seasons=[24], **keywords)
        for model in (own, own.model("map")):
            given = paclti.certify_model(model, new.y, new[X[::-1]])
            errors = (new.y - model.predict(new.y, new[X]))[-given.to_dict()["rows_scored"] :]
            assert given.empirical_loss == pytest.approx(np.mean(errors**2)) and given.empirical_loss < 0.05


def test_the_figures_do_not_depend_on_the_predictor_and_the_gain_is_one_number(example):
    low, other = fit(*example, order=1).plant(), fit(*example, order=8, washout=200, offsets="start").plant()
    np.testing.assert_allclose(low.first_order, other.first_order)
    np.testing.assert_array_equal(low.gain, low.first_order.gain)
    assert 1.68 - 0.3 < low.gain.lower.item() < 1.68 < low.gain.upper.item() < 1.68 + 0.3
    assert "SIMC" in low.untuned["y1", "u1"]


def test_a_second_lag_from_one_input_leaves_the_other_inputs_figures_sharp():
    rng = np.random.default_rng(0)
    x = np.repeat(rng.choice([-1.0, 1.0], (80, 2)), 25, axis=0)
    twice = lfilter([0.1], [1, -0.9], first_order_response(x[:, 0], 2, 12, 5))
    y = twice + first_order_response(x[:, 1], 1, 20, 15) + 0.1 * rng.normal(size=2000)
    found = fit(y, x, order=40).plant().first_order
    assert 17 < found.time_constant.lower[0, 1] < found.time_constant.upper[0, 1] < 23
    assert 13 < found.dead_time.lower[0, 1] < found.dead_time.upper[0, 1] < 17
    assert found.time_constant.upper[0, 0] < 25
