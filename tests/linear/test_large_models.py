"""What keeps high orders and many channels affordable."""

import re
from concurrent.futures import CancelledError
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
from oracles import QUICK, TINY, codes, dense_lattice
from scipy.signal import lfilter

import paclti
from paclti.api.problems import problem_of
from paclti.common import progress
from paclti.inference.compiled import Compiled
from paclti.inference.traces import arviz, groups_of
from paclti.linear.state_space.lattice import lattice
from paclti.storage import packing


@pytest.mark.long
def test_the_pole_scale_follows_the_prior_rows_alone():
    e, x = np.random.default_rng(0).normal(size=(2, 1000))

    def scale(y, **keywords):
        problem = problem_of(y, x, {"order": 2, "past_outputs": False, "standardize": False} | keywords)
        return problem.family.target(problem).spread

    short, resonant = (lfilter([0, 1, 1], poles, x) + 0.1 * e for poles in ([1], [1, -1.8, 0.95]))
    assert (scale(short), scale(resonant)) == (0.63, 1)
    assert scale(np.r_[short[:525], resonant[525:]]) == 0.63
    assert (scale(short, prior_fraction=0), scale(short, pole_scale=0.2)) == (1, 0.2)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.long
def test_many_dimensions_stay_off_the_cap(seed):
    """The noise has zeros on the unit circle, so the best predictor's poles lie beyond any cap."""
    e, x = np.random.default_rng(seed).normal(size=(2, 1500, 2))
    y = lfilter([1, -1, 1], [1], e, axis=0) + lfilter([0, 1], [1, -0.5], x, axis=0)
    problem = problem_of(y, x, {"order": 7, "max_pole": 0.9})
    A = problem.family.matrices(problem.family.target(problem).modes(0)[0].position, 0.9)[0]
    assert np.abs(np.linalg.eigvals(A)).max() < 0.9 * 0.997

    named = problem_of(y, x, {"order": 7, "max_pole": 0.9, "family": "state-space"})
    assert named.family.least_loss(named) < problem.family.least_loss(problem) == np.inf


def test_a_given_pole_scale_is_the_fixed_priors_spread(example):
    cert = paclti.certify(*example, order=2, pole_scale=0.2, prior_fraction=0, inverse_temperature=0.01, **QUICK)
    u = cert.trace["unconstrained_prior"]["u"].values
    assert u.std() == pytest.approx(0.2, rel=4 / np.sqrt(2 * u.size))
    assert cert.trace["unconstrained_posterior"]["u"].values.std() == pytest.approx(0.2, rel=0.2)


@pytest.mark.parametrize("order", [1, 3, 5])
def test_a_padded_lattice_is_that_of_the_lower_order(order):
    u = np.random.default_rng(0).normal(size=(order, 2))
    A, C = Compiled(lattice)(np.pad(u, ((0, 5 - order), (0, 0))), np.array(0.9), np.array(order))
    expected_A, expected_C = dense_lattice(u, 0.9)
    np.testing.assert_allclose(A, np.pad(expected_A, (0, 5 - order)), atol=1e-12)
    np.testing.assert_allclose(C, np.pad(expected_C, ((0, 0), (0, 5 - order))), atol=1e-12)


@pytest.mark.long
def test_a_packed_file_is_smaller_and_loads_whole(mimo_cert, mimo_data, tmp_path, monkeypatch):
    for number, cert in enumerate((mimo_cert, paclti.certify(*mimo_data, order=8, **TINY))):
        # New names each time: ArviZ 1.x holds a file open, and would read the replaced one again.
        whole, packed = tmp_path / f"whole{number}.nc", tmp_path / f"packed{number}.nc"
        cert.save(whole)
        with monkeypatch.context() as patch:
            patch.setattr(packing, "LARGEST_WHOLE", 0)
            cert.save(packed)
        assert packed.stat().st_size < 0.8 * whole.stat().st_size
        for name, group in groups_of(paclti.load(packed).trace).items():
            xr.testing.assert_allclose(group, groups_of(cert.trace)[name], rtol=1e-10, atol=1e-12)
        assert paclti.bound(arviz().from_netcdf(packed)).to_dict() == cert.to_dict()


def test_arx_draws_share_their_shift_register_in_the_file(mimo_data, tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "LARGEST_WHOLE", 0)
    paclti.certify(*mimo_data, order=8, **TINY).save(tmp_path / "run.nc")
    stored = xr.load_dataset(tmp_path / "run.nc", group="posterior")
    assert (stored["A"].shape, stored["C"].shape) == ((16, 16), (2, 16))


@pytest.mark.parametrize("method", ["nuts", "laplace"])
@pytest.mark.long
def test_fewer_draws_than_dimensions_give_a_certificate_that_disowns_itself(mimo_data, method):
    cert = paclti.certify(*mimo_data, order=6, method=method, chains=1, draws=10, warmup=20)
    assert "not_converged" in codes(cert) and not cert.reliable
    assert cert.model("map").empirical_loss < 1.1 * cert.empirical_loss


def test_a_long_job_says_so_before_it_compiles(capsys, monkeypatch):
    def interrupt(problem):
        raise KeyboardInterrupt

    monkeypatch.setattr("paclti.linear.fitting.gibbs._target", interrupt)
    y, x = np.split(np.random.default_rng(0).normal(size=(3000, 8)), 2, axis=1)
    for order, is_long in ((2, False), (30, True)):
        with pytest.raises(KeyboardInterrupt):
            paclti.certify(y, x, order=order, chains=1, draws=10000)
        assert ("minutes. A lower order" in capsys.readouterr().err) == is_long


@pytest.mark.parametrize(("guess", "pace", "minutes"), [(60, 0.2, []), (60, 1.1, ["20"]), (1800, 1.1, ["30"])])
def test_a_job_that_is_slower_than_guessed_says_so_once(guess, pace, minutes, capsys, monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    shown = progress.Progress(None)
    shown.expect(1000, guess, "Use fewer.")
    clock.now += 100  # compiling is no part of the pace
    for _ in range(2):
        with shown.stage("Sampling", 500) as tick:
            for _ in range(50):
                clock.now += 10 * pace
                tick(10)
    assert re.findall(r"roughly (\d+) minutes. Use fewer.", capsys.readouterr().err) == minutes


def test_progress_gives_the_time_left_and_stops_work_that_outlives_it(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", -1)
    with progress.Progress(True).stage("Sampling", 4) as tick:
        tick(1)
    assert "Sampling: 25% done, 00:00 left" in capsys.readouterr().err
    with pytest.raises(CancelledError):
        tick(1)
