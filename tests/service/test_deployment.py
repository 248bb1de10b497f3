"""The plant's figures, the monitor, and models made elsewhere."""

import pickle
import subprocess
import sys

import control
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from oracles import TINY, codes, loop_predictions
from scipy import linalg, signal
from scipy.io import savemat

import paclti
from paclti.cli.main import commands

POLE = 0.7 + 0.4j
GAIN = 0.42 / 0.25


def test_the_plants_figures_by_hand(plant, example):
    figures = paclti.certify_model(plant.true_predictor(), *example, sample_time=0.5, delay=3).plant()
    continuous = np.log(POLE) / 0.5
    assert (figures.gain.mean.item(), figures.dead_time.mean.item()) == pytest.approx((GAIN, 1.5))
    np.testing.assert_allclose(figures.poles.mean, [POLE, POLE.conjugate()])
    found = [each.mean[0] for each in (figures.time_constants, figures.frequencies, figures.damping)]
    assert found == pytest.approx([-1 / continuous.real, abs(continuous), -continuous.real / abs(continuous)])


@pytest.mark.long
def test_the_plants_intervals_cover_at_the_bayes_temperature():
    runs, covered = 60, []
    for rng in map(np.random.default_rng, range(runs)):
        e, x = rng.normal(size=(2, 500))
        y = signal.lfilter([0, 1, -0.58], [1, -1.4, 0.65], x) + signal.lfilter([0.3], [1, -1.4, 0.65], e)
        found = paclti.certify(y, x, order=2, inverse_temperature="bayes", family="arx", chains=1, draws=400).plant()
        pairs = (found.gain, GAIN), (found.frequencies, abs(np.log(POLE)))
        covered.append([each.lower.flat[0] < truth < each.upper.flat[0] for each, truth in pairs])
    assert np.mean(covered, axis=0) == pytest.approx([0.9, 0.9], abs=3 * np.sqrt(0.09 / runs))


def test_a_step_plot_goes_on_until_a_slow_plant_settles():
    e, x = np.random.default_rng(0).normal(size=(2, 4000))
    y = signal.lfilter([0, 0.005], [1, -0.995], x) + signal.lfilter([1e-4], [1, -0.995], e)
    cert = paclti.certify(y, x, order=1, **TINY)
    assert cert.plot.step().lines[0].get_ydata()[-1] == pytest.approx(cert.plant().gain.mean.item(), rel=0.01)
    assert cert.plot.bode()[0, 0].lines[0].get_ydata()[0] == pytest.approx(0, abs=0.3)


def test_the_monitor_streams_the_batch_predictions_through_gaps_and_a_pickle(mimo_cert, mimo_data):
    y, x = (part[:300].copy() for part in mimo_data)
    y[120, 1], y[250:] = np.nan, y[250:] + 300
    watch, streamed = mimo_cert.monitor(), []
    for row in range(300):
        watch = pickle.loads(pickle.dumps(watch)) if row == 70 else watch
        streamed.append(watch.predict(x[row]))
        watch.update(dict(zip(("y2", "y1"), y[row, ::-1], strict=True)), x[row])
    bridged = np.where(np.isnan(y), streamed, y)
    np.testing.assert_allclose(streamed, mimo_cert.predict(bridged, x), rtol=1e-8)
    assert 250 <= watch.alarm_row == mimo_cert.validate(y, x).alarm_row < 260
    model = pickle.loads(pickle.dumps(mimo_cert.model("average")))
    np.testing.assert_allclose(model.predict(y, x), mimo_cert.predict(y, x))


def test_a_pickled_monitor_needs_no_sampler_and_no_trace(cert):
    script = """import pickle, sys; pickle.load(sys.stdin.buffer).update(1, 2)
sys.exit(any(name in sys.modules for name in ("jax", "arviz", "xarray")))"""
    assert subprocess.run([sys.executable, "-c", script], input=pickle.dumps(cert.monitor())).returncode == 0


def test_the_monitor_sees_a_quadrupling_soon_and_a_dead_sensor_at_once(plant):
    cert, delays = paclti.certify(*plant.simulate(3000), order=6, **TINY), []
    noisy = paclti.Generator(**plant.to_dict() | {"noise_cov": [[1.0]]})
    for seed in range(1, 12):
        assert cert.validate(*plant.simulate(1000, seed)).alarm_row is None
        delays.append(cert.validate(*noisy.simulate(500, seed)).alarm_row - 50)
    assert np.median(delays) <= 50
    y, x = plant.simulate(300, 1)
    y[200:] = 50
    assert cert.validate(y, x).alarm_row < 203 and "clearly above" in " ".join(str(cert.validate(y, x)).split())


def test_a_given_predictor_has_no_divergence_and_a_close_bound(plant, tmp_path):
    y, x = plant.simulate(3000)
    true = plant.true_predictor()
    for evidence in ({}, {"generator": plant}):
        cert = paclti.certify_model(true, y, x, horizons=[3], **evidence)
        errors = (y - loop_predictions(true.A, true.B, true.K, true.C, true.D, y, x))[-cert.to_dict()["rows_scored"] :]
        assert cert.empirical_loss == pytest.approx(np.mean(errors**2))
        assert 0.25 < cert.bounds["kl"].value < 1.3 * 0.25
        assert cert.reliable and cert.to_dict()["divergence"]["kl"] == 0 and "You vouch" in cert.verdict
    cert.save(tmp_path / "run.nc")
    assert paclti.load(tmp_path / "run.nc").to_html().count("<img") == 8
    assert paclti.bound(cert.trace).to_dict() == cert.to_dict() and cert.diagnose().ok
    shifted = paclti.certify_model(true, y + 1, x)
    assert "offsets_mismatch" in codes(shifted) and not shifted.bounds["kl"].reliable


def test_every_form_of_one_system_gives_its_simulation_error(plant, example, tmp_path):
    (y, x), system = example, control.ss(plant.A, plant.B, plant.C, 0, 0.5)
    logarithm = linalg.logm(np.block([[plant.A, plant.B], [np.eye(1, 3, 2)]])).real / 0.5
    matrices = {"A": plant.A, "B": plant.B, "C": plant.C, "D": plant.D}
    (tmp_path / "model.toml").write_text("".join(f"{name} = {value.tolist()}\n" for name, value in matrices.items()))
    savemat(tmp_path / "model.mat", matrices | {"Ts": 0.5})
    forms = [
        system,
        control.tf(system),
        signal.dlti([1, -0.58], [1, -1.4, 0.65]),
        tmp_path / "model.toml",
        tmp_path / "model.mat",
    ]
    forms += [kind(logarithm[:2, :2], logarithm[:2, 2:], plant.C, 0) for kind in (control.ss, signal.StateSpace)]
    expected = np.mean((y[:, 0] - signal.lfilter([0, 1, -0.58], [1, -1.4, 0.65], x[:, 0]))[-475:] ** 2)
    for form in forms:
        cert = paclti.certify_model(form, y, x, sample_time=0.5, standardize=False)
        assert cert.empirical_loss == pytest.approx(expected)
    assert "simulation error" in cert.verdict
    pd.DataFrame({"u1": x[:, 0], "y1": y[:, 0]}).to_csv(tmp_path / "data.csv", index=False)
    flags = [
        str(tmp_path / "model.mat"),
        str(tmp_path / "data.csv"),
        "--outputs=y1",
        "--inputs=u1",
        "--no-standardize",
        "--full",
    ]
    assert CliRunner().invoke(commands, ["certify-model", *flags]).stdout.strip() == cert.details()


@pytest.mark.parametrize(
    ("system", "keywords", "message"),
    [
        (control.tf(1, [1, -1], True), {}, "unstable.*Predictor"),
        (control.tf(1, [1, -0.5], 2), {"sample_time": 1}, "sample time 2, but the data have 1"),
        (control.tf(1, [1, 1]), {}, "continuous.*sample_time"),
        (control.ss(0.5, [[1, 1]], 1, [[0, 0]], True), {}, "2 input"),
        (3, {}, "python-control or SciPy"),
        (control.tf(1, [1, -0.5], True), {"order": 2}, "'order' is not known"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(example, system, keywords, message):
    with pytest.raises(paclti.InputError, match=message):
        paclti.certify_model(system, *example, **keywords)


def test_a_model_is_no_prior(example):
    with pytest.raises(paclti.InputError, match="certify_model"):
        paclti.certify(*example, order=2, prior=control.tf(1, [1, -0.5], True))
