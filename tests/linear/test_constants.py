import numpy as np
import pytest
from oracles import MODELS
from scipy import stats

import paclti
from paclti.api.problems import problem_of
from paclti.linear.constants import limit_constants, process_constants
from paclti.linear.estimated import fit_autoregression
from paclti.linear.generator import process_of
from paclti.linear.lti import StateSpace, full_response
from paclti.linear.predictor import error_filter, predictor_response

LAGS = 400


def random_case(outputs, noise):
    rng = np.random.default_rng(outputs)

    def stable(size, radius):
        A = rng.normal(size=(size, size))
        return radius * A / np.abs(np.linalg.eigvals(A)).max()

    source = paclti.Generator(
        A=stable(3, 0.8), B=rng.normal(size=(3, 1)), K=rng.normal(size=(3, outputs)), C=rng.normal(size=(outputs, 3)),
        noise_cov=np.eye(outputs) + 0.3, input_cov=[[2.0]], noise=noise,
    )  # fmt: skip
    direct = np.eye(outputs, outputs + 1) * np.eye(1, outputs + 1)
    predictor = StateSpace(stable(2, 0.85), rng.normal(size=(2, outputs + 1)), rng.normal(size=(outputs, 2)), direct)
    return source, predictor, rng.normal(size=(outputs, outputs)), np.array([2] + [0] * outputs)


def error_response_by_loop(source, predictor, W, delay):
    """Kick each noise in turn, and watch the weighted error."""
    outputs, columns = source.n_outputs, []
    for kick in np.eye(1 + outputs):
        x, s, estimate, errors = np.zeros((LAGS, 1)), np.zeros(3), np.zeros(2), []
        x[0] = np.sqrt(2) * kick[0]
        for t in range(LAGS):
            e = np.linalg.cholesky(source.noise_cov) @ kick[1:] * (t == 0)
            y = source.C @ s + e
            z = np.append(x[t - delay] * (t >= delay), y)
            errors.append(W @ (y - predictor.C @ estimate - predictor.D @ z))
            s, estimate = source.A @ s + source.B @ x[t] + source.K @ e, predictor.A @ estimate + predictor.B @ z
        columns.append(errors)
    return np.stack(columns, axis=-1)


def brute_force(H):
    norms, lags = np.linalg.norm(H, 2, axis=(1, 2)), np.arange(LAGS)
    covariances = np.array([np.sum(np.einsum("kpm,kqm->pq", H[lag:], H[: LAGS - lag]) ** 2) for lag in lags])
    b = lags @ np.sum(H**2, axis=(1, 2))
    peak = np.linalg.norm(np.fft.rfft(H, 2**14, axis=0), 2, axis=(1, 2)).max()
    return {
        "true_loss": np.sum(H**2),
        "s2": 2 * covariances.sum() - covariances[0],
        "b": b,
        "beta": b + peak**2,
        "g": norms.sum(),
        "g1": lags @ norms,
    }


@pytest.mark.parametrize(("outputs", "noise"), [(1, "gaussian"), (2, "laplace"), (3, "uniform")])
def test_constants_are_tight_upper_bounds_on_brute_force_sums(outputs, noise):
    source, predictor, W, delays = random_case(outputs, noise)
    H = error_response_by_loop(source, predictor, W, 2)
    response = error_filter(predictor_response(predictor, delays))
    ours, assumed = process_constants(response, W, process_of(source)), limit_constants(response, W, source.limits())
    slack = {"beta": 0.2, "s2": 1e-3} | dict.fromkeys(("g", "g1"), 0.05 if outputs > 2 else 1e-6)
    for name, exact in brute_force(H).items():
        assert exact * (1 - 1e-12) <= getattr(ours, name) <= exact * (1 + slack.get(name, 1e-6)), name
        assert getattr(assumed, name) >= exact, name
    Gamma = np.einsum("kpm,kpn->mn", H, H)
    excess = {"laplace": 3 * np.sum(Gamma**2)}.get(noise, 0)  # γ − 2 is 3 for Laplace noise
    direct = np.trace(Gamma) ** 2 + 2 * np.sum(Gamma**2) + 3 * np.sum(np.diag(Gamma) ** 2)
    assert ours.v == pytest.approx(2 * ours.s2 + min(excess, direct), rel=1e-6)
    assert assumed.v >= ours.v


def test_constants_stay_upper_bounds_when_responses_are_cut_short():
    source, predictor, W, _ = random_case(2, "gaussian")
    process = process_of(source)._replace(response=full_response(source._loop, tolerance=0.1))
    ours = process_constants(error_filter(full_response(predictor, tolerance=0.1)), W, process)
    for name, exact in brute_force(error_response_by_loop(source, predictor, W, 0)).items():
        assert getattr(ours, name) >= exact, name


def test_fourth_moments_match_simulation():
    process = process_of(paclti.Generator.from_toml(MODELS / "closed_loop.toml"))
    rng = np.random.default_rng(0)
    fourth = (rng.choice([-1, 1], 10**5) ** 2 + rng.uniform(-(3**0.5), 3**0.5, 10**5) ** 2) ** 2
    assert process.fourth_moment == pytest.approx(fourth.mean(), abs=4 * stats.sem(fourth))
    assert process.gamma == 2


def test_the_autoregression_recovers_the_generators_constants(mimo):
    fitted = fit_autoregression(problem_of(*mimo.simulate(40000), {"order": 2}).record)
    best = mimo.true_predictor()
    response = error_filter(predictor_response(best.system._replace(A=0.5 * best.A), best.delays))
    estimated, known = (process_constants(response, np.eye(2), each) for each in (fitted.process, process_of(mimo)))
    error = np.sqrt(known.v / 40000) / known.true_loss
    assert estimated.true_loss == pytest.approx(known.true_loss, rel=4 * error)
    assert estimated.s2 == pytest.approx(known.s2, rel=8 * error)
    assert fitted.process.fourth_moment == pytest.approx(24, abs=0.5)
