"""r_N for draws made elsewhere, and ArviZ's everyday calls on ours."""

import warnings

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpyro.infer import MCMC, NUTS
from oracles import QUICK, TINY, arx_design, codes, draw_predictions, exact_divergences, fit
from scipy import stats

import paclti
from paclti.inference.traces import arviz, as_trace, draws_group, groups_of

pytestmark = pytest.mark.versions

LAMBDA, SCALE, SHAPE = 4.0, 0.4, (2, 1000)


@pytest.fixture(scope="module")
def data(plant):
    return plant.simulate(300)


def exact_rung(y, x, temperature):
    """Both poles at 0, and Gaussian gains."""
    design = arx_design(np.hstack([x, y]), 2)
    covariance = np.linalg.inv(np.eye(4) / SCALE**2 + 2 * temperature * design.T @ design / len(y))
    mean = covariance @ (2 * temperature * design.T @ y[:, 0] / len(y))
    gains = np.random.default_rng(int(100 * temperature)).multivariate_normal(mean, covariance, SHAPE)
    B, K = np.split(gains.reshape(*SHAPE, 2, 2), 2, axis=-1)
    A, C = np.broadcast_to(np.eye(2, k=1), (*SHAPE, 2, 2)), np.broadcast_to(np.eye(1, 2), (*SHAPE, 1, 2))
    return {"A": A, "B": B, "K": K, "C": C, "loss": np.mean((gains @ design.T - y[:, 0]) ** 2, axis=-1)}


@pytest.fixture(scope="module")
def ladder(data):
    return {each: exact_rung(*data, each) for each in (0.0, 0.25, 1.0, LAMBDA, 2 * LAMBDA)}


def traces(ladder):
    return {each: as_trace({"posterior": draws_group(values)}) for each, values in ladder.items()}


def test_an_exact_ladder_gives_the_closed_form_and_a_whole_certificate(plant, data, ladder, tmp_path):
    y, x = data
    cert = paclti.bound(traces(ladder), inverse_temperature=LAMBDA, y=y, x=x, generator=plant, bound="weighted")
    log_d2, kl, _ = exact_divergences([arx_design(np.hstack([x, y]), 2)], 0, y[:, 0], 0, 0, LAMBDA, SCALE)
    found = cert.to_dict()["divergence"]
    assert (found["log_d2"], found["kl"]) == pytest.approx((log_d2, kl), abs=4 * found["kl_mcse"])
    keywords = {"prior_fraction": 0, "washout": 0, "standardize": False, "prior_scale": SCALE, "generator": plant}
    ours = paclti.certify(y, x, order=2, family="arx", inverse_temperature=LAMBDA, **keywords)
    for name in ("renyi", "weighted", "kl"):
        assert cert.bounds[name].value == pytest.approx(
            ours.bounds[name].value, abs=3 * (cert.bounds[name].mcse + ours.bounds[name].mcse)
        )
    assert cert.reliable and "you vouch that their prior has not seen the scored rows" in cert.verdict
    cert.save(tmp_path / "run.nc")
    loaded = paclti.load(tmp_path / "run.nc")
    assert loaded.to_html().count("<img") == 9 and len(loaded.diagnose().rungs) == 5
    np.testing.assert_allclose(loaded.predict(y, x), ours.predict(y, x), atol=0.15)
    assert paclti.bound(loaded.trace).to_dict() == cert.to_dict()


def test_a_ladders_sample_time_is_checked_and_kept(data, ladder):
    keywords = {"inverse_temperature": LAMBDA, "y": data[0], "x": data[1]}
    assert paclti.bound(traces(ladder), sample_time=0.5, **keywords).model().to_scipy("predictor").dt == 0.5
    with pytest.raises(paclti.InputError, match="sample_time must be a positive number"):
        paclti.bound(traces(ladder), sample_time=0, **keywords)


def without(name):
    return lambda values: {key: each for key, each in values.items() if key != name}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda values: values | {"A": values["A"] + np.eye(2)}, "unstable"),
        (lambda values: values | {"loss": 1.001 * values["loss"]}, "`loss` that is not ours"),
        (without("C"), "no variable `C`"),
        (lambda values: values | {"K": values["K"][..., 0]}, "`K` of shape"),
        (lambda values: {name: np.repeat(each[:, :1], 50, axis=1) for name, each in values.items()}, "stuck"),
    ],
)
def test_bad_draws_are_refused_by_name(data, ladder, change, message):
    changed = {each: change(values) for each, values in ladder.items()}
    with pytest.raises(paclti.InputError, match=message):
        paclti.bound(traces(changed), inverse_temperature=LAMBDA, y=data[0], x=data[1])


def test_missing_rungs_no_overlap_and_shifted_data(data, ladder):
    y, x = data
    for dropped, message in ((0.0, r"0 \(the prior\)"), (LAMBDA, "no rung at λ = 4"), (2 * LAMBDA, "2λ = 8")):
        with pytest.raises(paclti.InputError, match=message):
            paclti.bound(traces(without(dropped)(ladder)), inverse_temperature=LAMBDA, y=y, x=x)
    with pytest.raises(paclti.InputError, match="do not overlap"):
        far = {each: exact_rung(y, x, each) for each in (0, 5000, 10000)}
        paclti.bound(traces(far), inverse_temperature=5000, y=y, x=x)
    moved = {each: without("loss")(exact_rung(y + 3, x, each)) for each in (0.0, 0.03, *list(ladder)[1:])}
    cert = paclti.bound(traces(moved), inverse_temperature=LAMBDA, y=y + 3, x=x)
    assert "offsets_mismatch" in codes(cert) and not cert.reliable
    with pytest.warns(RuntimeWarning, match="stuck"):
        assert paclti.renyi_divergence({each: {"loss": np.ones((2, 50))} for each in (0, 1, 2)}, 1).log_d2 == np.inf


@pytest.mark.long
def test_plain_mcmc_on_gibbs_model_gives_certifys_margins(data):
    keywords = {"order": 1, "inverse_temperature": 30.0, "prior_scale": 1.0}
    model, ours = paclti.gibbs_model(*data, **keywords), paclti.certify(*data, **keywords, **QUICK)
    with jax.enable_x64(True):

        @jax.jit
        def chain(key, *temperature):
            sampler = MCMC(NUTS(model, dense_mass=True), num_warmup=300, num_samples=800, progress_bar=False)
            sampler.run(key, *temperature)
            return sampler.get_samples(group_by_chain=True)

        drawn = {each: jax.tree.map(np.asarray, chain(jax.random.key(int(each)), each)) for each in (0.0, 30.0, 60.0)}
    for made in (traces(drawn), paclti.sample_ladder(model, inverse_temperature=30.0, **QUICK)):
        cert = paclti.bound(made, model=model)
        for name, bound in ours.bounds.items():
            assert cert.bounds[name].value == pytest.approx(
                bound.value, abs=3 * (bound.mcse + cert.bounds[name].mcse)
            ), name


def test_a_cut_or_edited_trace_is_refused(cert):
    groups = groups_of(cert.trace)
    for posterior in (
        groups["posterior"].isel(draw=slice(10)),
        groups["posterior"].assign(B=2 * groups["posterior"]["B"]),
    ):
        with pytest.raises(paclti.InputError, match="cut, thinned or edited"):
            paclti.bound(as_trace(groups | {"posterior": posterior}))


def test_an_edit_to_an_a_that_is_too_large_for_the_digest_is_refused(data):
    groups = groups_of(paclti.sample(*data, order=10, family="arx", chains=1, draws=3000))
    assert paclti.bound(as_trace(groups)).bounds["kl"].value < np.inf
    edited = groups["posterior"].assign(A=0.9 * groups["posterior"]["A"])
    for posterior in (edited, edited.drop_vars("impulse_response")):
        with pytest.raises(paclti.InputError, match="cut, thinned or edited"):
            paclti.bound(as_trace(groups | {"posterior": posterior}))


@pytest.mark.skipif(not hasattr(arviz(), "psense"), reason="prior sensitivity came with ArviZ 1")
def test_prior_sensitivity_tells_a_learned_prior_from_a_vague_one(data):
    def sensitivity(fraction):
        keywords = {"order": 2, "family": "arx", "inverse_temperature": "bayes", "log_likelihood": True}
        cert = paclti.certify(*data, prior_fraction=fraction, **keywords)
        return arviz().psense(cert.trace, var_names=["B"], group="prior")["B"].max()

    assert sensitivity(0) < 0.05 < sensitivity(0.5)


def test_the_log_likelihood_is_gaussian_and_serves_loo(data):
    y, x = data
    poor, good = (
        paclti.certify(y, x, order=order, inverse_temperature="bayes", log_likelihood=True, family="arx")
        for order in (1, 4)
    )
    rows = good.to_dict()["rows_scored"]
    expected = stats.norm.logpdf(
        y - draw_predictions(good, y, x, 1, 5), scale=np.sqrt(rows / (2 * good.inverse_temperature))
    )
    np.testing.assert_allclose(good.trace["log_likelihood"]["y"].values[1, 5], expected[-rows:, 0])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # ArviZ divides by the variance of the matrices' constant entries
        assert arviz().compare({"poor": poor.trace, "good": good.trace}).index[0] == "good"
    assert set(good.trace["log_prior"]) == {"gains", "prior_rows"} and "not_bayesian" not in codes(good)
    assert "not_bayesian" in codes(paclti.certify(y, x, order=1, inverse_temperature=1.0, log_likelihood=True, **TINY))


def test_the_base_prior_predicts_far_more_widely_than_the_learned_one(cert):
    base, learned = (
        cert.trace[f"{name}_predictive"]["y"].std(["chain", "draw"]).mean() for name in ("base_prior", "prior")
    )
    assert base > 2 * learned
    cert.plot.predictions(group="base_prior")
    plt.close("all")


def test_an_outputs_unit_does_not_change_how_well_another_is_learned():
    x, first, second = np.random.default_rng(0).normal(size=(3, 1500))
    y = np.column_stack([np.roll(x, 1) + 0.3 * first, 2 * np.roll(x, 1) + 0.1 * second])
    alike, unlike = (fit(y * [unit, 1], x, log_likelihood=True, draws=500) for unit in (1, 1e5))
    spreads = [each.trace["posterior"]["impulse_response"].values[..., 0, 1, 0].std() for each in (alike, unlike)]
    assert spreads == pytest.approx([0.1 / np.sqrt(1450)] * 2, rel=0.15)
    assert unlike.to_dict()["loss_per_output"]["y2"] == pytest.approx(0.01, rel=0.15)
