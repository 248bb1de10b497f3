import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import autoguide
from oracles import QUICK, arx_design, codes
from scipy import stats

import paclti
from paclti.inference.cut import cut_guide, log_ceiling
from paclti.inference.guides import has_settled

pytestmark = pytest.mark.versions

SETTINGS = {"order": 2, "family": "arx", "standardize": False, "washout": 0, "prior_scale": 1.0}
TEMPERATURES = {"prior_inverse_temperature": 300.0, "inverse_temperature": 600.0}


@pytest.fixture(scope="module")
def quadratic(example):
    return paclti.compare(*example, guides=["diagonal", "full", "laplace"], **TEMPERATURES, **SETTINGS)


@pytest.mark.parametrize("guide", ["full", "laplace", pytest.param("flow", marks=pytest.mark.long)])
def test_rich_guides_recover_the_closed_form(quadratic, guide, example):
    if guide not in quadratic:
        quadratic = paclti.compare(*example, guides=guide, **TEMPERATURES, **SETTINGS)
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
    assert list(quadratic.to_dict()["posteriors"]) == ["nuts", "diagonal", "full", "laplace"]
    assert str(quadratic).count("+-") > 20 and "whitening" in str(quadratic)
    assert len(quadratic["full"].plot.training().lines[0].get_ydata()) == 1500
    assert "full approximates the gains" in str(quadratic)
    assert "<table>" in quadratic._repr_html_()
    assert len(quadratic.plot()) == 2


def test_the_cut_divergence_and_its_error_against_quadrature():
    """q = N(0.5, 1.6²) against π = N(0, 1), whose D̄₂ is infinite without the cut."""
    guide, grid, errors = stats.norm(0.5, 1.6), np.linspace(-12, 12, 240001), []
    mass, on_grid = guide.pdf(grid) * 1e-4, guide.logpdf(grid) - stats.norm.logpdf(grid)
    for seed in range(60):
        draws = guide.rvs(5000, random_state=seed)
        pilot, log_ratio = np.split(guide.logpdf(draws) - stats.norm.logpdf(draws), [1000])
        inside = on_grid <= log_ceiling(pilot)
        found, share = cut_guide(pilot, log_ratio, (1, 1), 0.0).divergence, mass @ inside
        log_d2 = 0.5 * np.log(mass[inside] @ np.exp(on_grid[inside]) / share**2)
        kl = mass[inside] @ on_grid[inside] / share - np.log(share)
        errors.append([(found.log_d2 - log_d2) / found.log_d2_mcse, (found.kl - kl) / found.kl_mcse])
    assert np.mean(errors, axis=0) == pytest.approx([0, 0], abs=4 / np.sqrt(60))
    assert np.std(errors, axis=0) == pytest.approx([1, 1], abs=4 / np.sqrt(120))


@pytest.mark.long
def test_a_guide_too_wide_for_the_prior_is_cut_and_keeps_the_renyi_bound(plant):
    slow = paclti.Generator(**plant.to_dict() | {"input_A": [[0.95]], "input_B": [[1.0]], "input_C": [[0.95]]})
    cert = paclti.certify(*slow.simulate(1000), method="diagonal", inverse_temperature=1.0, **SETTINGS | {"order": 4})
    summary, log_ratio = cert.to_dict(), cert.trace["sample_stats"]["log_ratio"].values
    assert 0.5 < summary["guide"]["kept"] < 1 and np.isfinite(cert.bounds["renyi"].r_n)
    assert 0.5 * np.log(np.exp(log_ratio).mean()) == pytest.approx(summary["divergence"]["log_d2"], abs=0.05)


def of_size(size):
    def guide():
        scale = numpyro.param("scale", np.ones(size), constraint=dist.constraints.positive)
        numpyro.sample("w", dist.Normal(numpyro.param("loc", np.zeros(size)), scale).to_event(1))

    return guide


def test_a_guide_of_the_wrong_size_is_refused_for_that(example):
    with pytest.raises(paclti.InputError, match=r"samples 3 number.*the model has 4"):
        paclti.certify(*example, method=of_size(3), **SETTINGS)


def by_hand(model):
    return of_size(numpyro.handlers.trace(numpyro.handlers.seed(model, 0)).get_trace()["w"]["value"].size)


@pytest.mark.long
def test_the_users_own_guides_recover_the_closed_form(example):
    guides = {
        "low rank": autoguide.AutoLowRankMultivariateNormal,
        "by hand": by_hand,
        "of its own size": of_size(4),
        "mode": autoguide.AutoLaplaceApproximation,
    }
    found = paclti.compare(
        *example, guides=guides, prior_inverse_temperature=300.0, inverse_temperature=600.0, **SETTINGS
    )
    exact = paclti.renyi_divergence(found["nuts"].trace)
    for name in guides:
        own = paclti.renyi_divergence(found[name].trace)
        assert own.log_d2 == pytest.approx(exact.log_d2, abs=4 * own.log_d2_mcse + 0.05), name
    assert found["low rank"].to_dict()["method"] == "AutoLowRankMultivariateNormal"


@pytest.mark.parametrize("guide", [autoguide.AutoDelta, autoguide.AutoDAIS, lambda: None, lambda model: lambda: None])
def test_a_guide_without_a_density_is_refused(example, guide):
    with pytest.raises(paclti.InputError, match=r"no density|No guide"):
        paclti.certify(*example, method=guide, **SETTINGS)


@pytest.mark.long
def test_guides_under_a_prior_with_a_hyperparameter(plant):
    def prior(shapes):
        width = numpyro.sample("width", dist.LogNormal(-0.5, 0.3))
        return {
            name: numpyro.sample(name, dist.Normal(0, width).expand(shape).to_event(2))
            for name, shape in shapes.items()
        }

    found = paclti.compare(
        *plant.simulate(300), order=1, family="arx", prior=prior, guides=[autoguide.AutoNormal], **QUICK
    )
    gibbs, guide = (paclti.renyi_divergence(each.trace) for each in found.values())
    assert guide.kl == pytest.approx(gibbs.kl, abs=4 * np.hypot(guide.kl_mcse, gibbs.kl_mcse) + 0.1)
    for each in found.values():
        assert all(each.trace[group]["width"].min() > 0 for group in ("prior", "posterior"))


@pytest.mark.parametrize("exact_gains", [False, None])
@pytest.mark.long
def test_state_space_guides_come_close_to_nuts(plant, example, exact_gains):
    found = paclti.compare(*example, order=2, generator=plant, guides="full", exact_gains=exact_gains, **QUICK)
    assert found["full"].bounds["kl"].value == pytest.approx(found["nuts"].bounds["kl"].value, rel=0.1)
    guide, gibbs = (paclti.renyi_divergence(found[name].trace) for name in ("full", "nuts"))
    assert guide.kl == pytest.approx(gibbs.kl, abs=4 * np.hypot(guide.kl_mcse, gibbs.kl_mcse) + 0.1)


@pytest.mark.parametrize("bound", ["kl", "renyi"])
@pytest.mark.long
def test_training_on_the_bound_beats_the_elbo_at_a_bad_temperature(plant, example, bound):
    settings = SETTINGS | {"method": "full", "generator": plant, "inverse_temperature": 2e5, "bound": bound}
    elbo, trained = (paclti.certify(*example, objective=objective, **settings) for objective in ("elbo", "bound"))
    assert trained.bounds[bound].r_n < 0.8 * elbo.bounds[bound].r_n


def test_training_that_is_still_improving_has_not_settled():
    noise = np.random.default_rng(0).normal(size=1500)
    assert has_settled(noise)
    assert not has_settled(noise - np.linspace(0, 10, 1500))
    assert not has_settled(np.full(1500, np.nan))
