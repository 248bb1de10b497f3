"""The learned lag prior, and the shift register's short cuts."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import TINY, arx_design, fit
from scipy import stats
from scipy.signal import butter, lfilter, sosfilt

import paclti
from paclti.api.problems import problem_of
from paclti.data.noise_level import row_weights
from paclti.linear import forecast, lti
from paclti.linear.families.kernel_fit import Kernel, fit_kernels
from paclti.linear.predictor import folded

SETTINGS = {"order": 30, "family": "arx", "lag_prior": "learned", "standardize": False}


@pytest.fixture(scope="module")
def seasonal():
    """A season of 24 rows in one output, and a dead time of 17 in the other."""
    rng = np.random.default_rng(0)
    x, first, second = rng.normal(size=(3, 1500))
    y = np.column_stack([lfilter([1], np.r_[1, np.zeros(23), -0.7], first), np.roll(x, 18) + 0.1 * second])
    return y, x[:, None]


def test_the_prior_is_the_gaussian_posterior_of_the_prior_rows(seasonal):
    y, x = seasonal
    problem = problem_of(y, x, SETTINGS)
    learned, (span,) = problem.lag_prior, problem.teaching
    design, rows = arx_design(np.hstack([x, y]), 30)[span.start : span.stop], slice(span.start, span.stop)
    drawn = paclti.certify(y, x, chains=1, draws=1000, **SETTINGS).trace["prior"]["impulse_response"].values[0]
    evidence = 0.0
    roots = learned.axes * learned.scales[:, None]
    for output, (root, noise) in enumerate(zip(roots, learned.noise, strict=True)):
        covariance = np.linalg.inv(np.linalg.inv(root @ root.T) + design.T @ design / noise**2)
        mean, own = covariance @ design.T @ y[rows, output] / noise**2, drawn[:, :, output].reshape(len(drawn), -1)
        standardised = (own - mean) / np.sqrt(np.diag(covariance))
        assert np.abs(standardised.mean(axis=0)).max() < 4.5 / np.sqrt(len(own))
        assert standardised.std(axis=0) == pytest.approx(1, abs=4.5 / np.sqrt(2 * len(own)))
        marginal = noise**2 * np.eye(span.rows) + design @ root @ root.T @ design.T
        evidence += stats.multivariate_normal(cov=marginal).logpdf(y[rows, output]) + span.rows / 2 * np.log(2 * np.pi)
    assert 0 < evidence - learned.log_evidence <= learned.parameters.sum()
    assert learned.noise == pytest.approx([1, 0.1], rel=0.1)
    lags, channels = np.unravel_index(np.linalg.norm(roots, axis=2).argmax(axis=1), (30, 3))
    assert channels.tolist() == [1, 0] and 23 <= 1 + lags[0] <= 30 and 16 <= 1 + lags[1] <= 22  # their half octaves


def test_the_fitted_scale_is_the_likeliest_on_a_grid():
    rng = np.random.default_rng(1)
    design, shapes = rng.normal(size=(200, 30)), np.triu(np.ones((30, 30)))
    y = design @ shapes @ (0.05 * rng.normal(size=30)) + 0.3 * rng.normal(size=200)
    kernel = Kernel(np.arange(30), shapes, np.zeros(30), np.full((30, 1), 8.0), 0.0)
    found = fit_kernels(np.linalg.qr(np.column_stack([design, y]), mode="r") / np.sqrt(200), 200, [kernel])

    thetas, covariance = np.linspace(-1.5, -0.3, 61), np.mean(y**2) * shapes @ shapes.T
    marginals = (found.noise**2 * np.eye(200) + np.exp(8 * each) * design @ covariance @ design.T for each in thetas)
    likelihood = np.array([stats.multivariate_normal(cov=each).logpdf(y) for each in marginals])
    density = likelihood + stats.norm.logpdf(thetas)
    assert found.hyperparameters == pytest.approx(1, abs=0.01)
    assert found.log_evidence + 1 - 100 * np.log(2 * np.pi) == pytest.approx(likelihood.max(), abs=0.1)
    ratio = found.axes * found.scales**2 @ found.axes.T / covariance
    assert np.log(ratio) / 8 == pytest.approx(thetas[np.argmax(density)], abs=0.02)


def test_a_slow_smooth_response_costs_few_parameters():
    """Its 80 gains are each too small to see. Least squares would add 80 in 600 to the noise's variance."""
    excess = []
    for seed in range(4):
        x, noise = np.random.default_rng(seed).normal(size=(2, 20_700))
        y = lfilter([0, 0.2], [1, -0.96], x) + noise
        cert = fit(y[:700], x[:700], order=80, lag_prior="learned", past_outputs=False, draws=500)
        excess.append(np.mean((y - noise - cert.predict(y, x))[700:] ** 2))
    assert np.mean(excess) < 25 / 600


def test_loud_spells_teach_the_prior_less_and_skew_does_not_bias_it():
    errors = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x, sizes = rng.normal(size=1600), np.where(np.arange(1600) % 200 < 160, 0.3, 3.0)
        y = np.convolve(x, np.r_[0, rng.normal(size=40)])[:1600] + sizes * (rng.exponential(size=1600) - 1)
        problem = problem_of(y, x, SETTINGS | {"order": 40, "past_outputs": False, "intercept": True})
        (span,), learned = problem.teaching, problem.lag_prior
        design = np.column_stack([arx_design(x[:, None], 40), np.ones(1600)])[span.start : span.stop]
        wanted, own = y[span.start : span.stop], sizes[span.start : span.stop]
        ideal = np.linalg.lstsq(design / own[:, None], wanted / own)[0]
        errors.append([learned.gains[0] - ideal, np.linalg.lstsq(design, wanted)[0] - ideal])
        assert learned.noise == pytest.approx(np.sqrt(np.mean((wanted - design @ ideal) ** 2)), rel=0.05)
    weighted, plain = np.mean(np.square(errors), axis=(0, 2))
    assert weighted < plain / 2
    assert abs(np.mean(errors, axis=0)[0, -1]) < 0.1  # the noise's median is 0.26 below its mean


def test_many_rows_go_unweighted():
    rng = np.random.default_rng(0)
    y = np.where(np.arange(1600) % 200 < 160, 0.3, 3.0) * rng.normal(size=1600)
    problem = problem_of(y, None, SETTINGS | {"order": 4})
    (span,) = problem.teaching
    assert np.sum(problem.lag_prior.table.root[:, 0] ** 2) == pytest.approx(np.mean(y[span.start : span.stop] ** 2))


def test_steady_noise_leaves_the_rows_unweighted():
    rng = np.random.default_rng(0)
    assert all(row_weights(rng.normal(size=(rows, outputs))) is None for rows in (30, 3000) for outputs in (1, 3))


def test_an_input_that_is_still_in_the_prior_rows_keeps_wide_gains_and_leaves_the_noise_alone():
    x, noise = np.random.default_rng(0).normal(size=(2, 800))
    x[:600] = 0
    y = np.roll(x, 15) * (np.arange(800) >= 15) + noise
    learned = problem_of(y, x, SETTINGS).lag_prior
    assert learned.noise == pytest.approx(1, abs=0.15)
    assert np.linalg.norm(learned.axes * learned.scales, axis=2)[0, :60:2] == pytest.approx(1, abs=0.15)


def test_fewer_rows_than_lags_still_give_the_noise():
    y = lfilter([1], [1, -0.8], np.random.default_rng(3).normal(size=(330, 2)), axis=0)
    problem = problem_of(y, None, SETTINGS | {"order": 50, "prior_fraction": 0.3})
    assert problem.record.split.prior_rows < 100
    assert problem.lag_prior.noise == pytest.approx(1, abs=0.3)


def test_the_prior_rows_choose_it_where_it_helps_and_the_settings_repeat_it(seasonal, example):
    cert = fit(*seasonal, order=30)
    summary = cert.to_dict()
    assert summary["settings"]["lag_prior"] == "learned" and isinstance(summary["settings"]["prior_scale"], float)
    again = paclti.certify(*seasonal, order=30, family="arx", **summary["settings"])
    assert again.bounds["kl"].value == pytest.approx(cert.bounds["kl"].value)
    assert cert.empirical_loss < fit(*seasonal, order=30, lag_prior="flat").empirical_loss
    for keywords in ({"order": 2}, {"order": 30, "prior_scale": 1.0}, {"order": 30, "prior_fraction": 0}):
        assert fit(*example, **keywords).to_dict()["settings"]["lag_prior"] == "flat"


def test_order_auto_finds_a_season_with_no_help(seasonal):
    cert = fit(seasonal[0][:, 0], order="auto")
    assert cert.to_dict()["order"] > 24 and cert.empirical_loss < 1.1 and cert.skill["last"].shown


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(1, 6), st.integers(0, 2), st.integers(1, 3), st.integers(0, 2))
def test_a_shared_shift_register_gives_what_plain_matrices_give(lags, inputs, outputs, difference):
    rng = np.random.default_rng(lags)
    head = 0.2 * rng.normal(size=(3, lags + 1, outputs, inputs + outputs))
    head[:, 0, :, inputs:] = 0
    shared = lti.shift_register(head)
    plain = lti.StateSpace(*map(np.array, shared))
    assert lti.register_response(shared) is not None and (lags * outputs == 1 or lti.register_response(plain) is None)
    ours, theirs = folded(shared, difference), folded(plain, difference)
    np.testing.assert_allclose(lti.impulse_response(ours, 12), lti.impulse_response(theirs, 12), atol=1e-12)
    signal = rng.normal(size=(15, inputs + outputs))
    intercepts = rng.normal(size=(3, outputs))
    np.testing.assert_allclose(
        *(forecast.free_runs(each, signal, 8, intercepts) for each in (ours, theirs)), atol=1e-10
    )
    assert lti.is_shared(ours.A)


def test_a_flat_prior_leaves_the_huge_gains_of_a_smooth_input_alone():
    rng = np.random.default_rng(0)
    x = sosfilt(butter(6, 0.05, output="sos"), rng.normal(size=2500))
    third_difference = np.convolve(x, [0, 1, -3, 3, -1])[:2500]
    noise = 0.3 * rng.normal(size=2500)
    y = third_difference / third_difference[500:].std() * 0.2 + x / x.std() + noise
    cert = paclti.certify(y[500:1500], x[500:1500], order=20, lag_prior="flat", **TINY)
    # Least squares would lose 40 gains over 950 rows, which is 4%. Shrinking the huge gains loses 10%.
    assert np.mean((y - cert.predict(y, x))[1500:] ** 2) < 1.06 * np.mean(noise[1500:] ** 2)
