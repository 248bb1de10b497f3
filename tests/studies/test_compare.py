import numpy as np
import pytest
from oracles import QUICK, arx_design, codes

import paclti
from paclti.posteriors.guides.training import has_settled

SETTINGS = {"order": 2, "family": "arx", "standardize": False, "washout": 0, "prior_scale": 1.0}


@pytest.fixture(scope="module")
def quadratic(example):
    return paclti.compare(*example, prior_inverse_temperature=300.0, inverse_temperature=600.0, **SETTINGS)


@pytest.mark.parametrize("guide", ["full", "laplace", "flow"])
def test_rich_guides_recover_the_closed_form(quadratic, guide):
    exact, found = (paclti.renyi_divergence(quadratic[name].trace) for name in ("nuts", guide))
    assert found.log_d2 == pytest.approx(exact.log_d2, abs=4 * found.log_d2_mcse + 0.02)
    assert found.kl == pytest.approx(exact.kl, abs=4 * found.kl_mcse + 0.02)
    assert quadratic[guide].to_dict()["guide"]["kl_to_gibbs"] < 0.05
    assert "not_converged" not in codes(quadratic[guide])


def test_diagonal_shows_the_mean_field_gap(quadratic, example):
    y, x = example
    design = arx_design(np.hstack([x, y]), 2)
    precision = np.eye(4) + 2 * design.T @ (np.repeat([300 / 500, 600 / 500], 500)[:, None] * design)
    gap = (np.log(np.diag(precision)).sum() - np.linalg.slogdet(precision)[1]) / 2
    assert gap > 0.5
    assert quadratic["diagonal"].to_dict()["guide"]["kl_to_gibbs"] == pytest.approx(gap, abs=0.1)


def test_the_table_and_the_json(quadratic):
    assert list(quadratic.to_dict()["posteriors"]) == ["nuts", "diagonal", "full", "laplace", "flow"]
    assert "full approximates the gains" in str(quadratic)
    assert "<table>" in quadratic._repr_html_()
    assert len(quadratic.plot()) == 2


def test_a_guide_too_wide_for_the_prior_gets_no_renyi_bound(plant):
    slow = paclti.Generator(**plant.to_dict() | {"input_A": [[0.95]], "input_B": [[1.0]], "input_C": [[0.95]]})
    cert = paclti.certify(*slow.simulate(1000), method="diagonal", inverse_temperature=1.0, **SETTINGS | {"order": 4})
    assert "divergence_unreliable" in codes(cert)
    assert cert.bounds["renyi"].r_n == np.inf
    assert cert.to_dict()["divergence"]["log_d2"] is None
    assert np.isfinite(cert.bounds["kl"].r_n)


@pytest.mark.parametrize("exact_gains", [False, True])
def test_state_space_guides_come_close_to_nuts(plant, example, exact_gains):
    found = paclti.compare(*example, order=2, generator=plant, guides="full", exact_gains=exact_gains, **QUICK)
    assert found["full"].bounds["kl"].value == pytest.approx(found["nuts"].bounds["kl"].value, rel=0.1)
    guide, gibbs = (paclti.renyi_divergence(found[name].trace) for name in ("full", "nuts"))
    assert guide.kl == pytest.approx(gibbs.kl, abs=4 * np.hypot(guide.kl_mcse, gibbs.kl_mcse) + 0.1)


@pytest.mark.parametrize("bound", ["kl", "renyi"])
def test_training_on_the_bound_beats_the_elbo_at_a_bad_temperature(plant, example, bound):
    settings = SETTINGS | {"method": "full", "generator": plant, "inverse_temperature": 2e5, "bound": bound}
    elbo, trained = (paclti.certify(*example, objective=objective, **settings) for objective in ("elbo", "bound"))
    assert trained.bounds[bound].r_n < 0.8 * elbo.bounds[bound].r_n


def test_training_that_is_still_improving_has_not_settled():
    noise = np.random.default_rng(0).normal(size=1500)
    assert has_settled(noise)
    assert not has_settled(noise - np.linspace(0, 10, 1500))
    assert not has_settled(np.full(1500, np.nan))
