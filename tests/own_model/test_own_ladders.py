import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from oracles import QUICK, arx_design, exact_divergences, loop_predictions

import paclti


@pytest.mark.long
def test_the_ladder_runs_on_any_model_with_constrained_sites():
    def model(factor):
        rates = numpyro.sample("rates", dist.Gamma(2.0, 1.0).expand([2]))
        numpyro.deterministic("loss", factor * rates.sum())

    found = paclti.renyi_divergence(
        paclti.sample_ladder(model, 2.0, inverse_temperature=10.0), inverse_temperature=10.0
    )
    log_z = {k: -4 * np.log(1 + 20 * k) for k in (1, 2)}
    assert found.log_d2 == pytest.approx(log_z[2] / 2 - log_z[1], abs=4 * found.log_d2_mcse)
    assert found.log_d2_mcse < 0.1


def test_a_model_without_a_loss_is_refused():
    with pytest.raises(paclti.InputError, match="records no scalar loss"):
        paclti.sample_ladder(lambda: numpyro.sample("a", dist.Normal()), inverse_temperature=1.0)


@pytest.mark.long
def test_an_own_prior_sampled_jointly_matches_the_closed_form(plant):
    def prior(shapes):
        return {
            name: 0.7 * numpyro.sample(name, dist.Normal().expand(shape).to_event(2)) for name, shape in shapes.items()
        }

    y, x = plant.simulate(200)
    settings = {"family": "arx", "standardize": False, "washout": 0, "prior_inverse_temperature": 50.0}
    cert = paclti.certify(y, x, order=2, prior=prior, inverse_temperature=100.0, **settings, **QUICK)
    log_d2, kl, _ = exact_divergences([arx_design(np.hstack([x, y]), 2)], 0, y[:, 0], 100, 50, 100, 0.7)
    found = paclti.renyi_divergence(cert.trace)
    assert found.log_d2 == pytest.approx(log_d2, abs=4 * found.log_d2_mcse)
    assert found.kl == pytest.approx(kl, abs=4 * found.kl_mcse)
    assert plant.true_loss(cert.model("mean")) < cert.model("mean").loss_bound


def test_a_prior_of_the_wrong_shape_is_told_the_right_one(example):
    with pytest.raises(paclti.InputError, match=r"'B' of shape \(2, 1\)"):
        paclti.certify(*example, order=2, family="arx", prior=lambda shapes: {"B": jnp.zeros(3)})


def test_the_building_block_matches_a_loop(plant, example):
    (y, x), best = example, plant.true_predictor()
    ours = paclti.one_step_predictions(best.A, np.hstack([best.B, best.K]), best.C, np.hstack([x, y]))
    np.testing.assert_allclose(ours, loop_predictions(best.A, best.B, best.K, best.C, best.D, y, x), atol=1e-5)
