"""The sampled posterior and its divergences against closed forms, quadrature and plain NumPyro."""

import itertools

import jax
import numpy as np
import pytest
from numpyro.infer import MCMC, NUTS
from oracles import QUICK, TINY, arx_design, dense_lattice, exact_divergences, lattice_design

import paclti
from paclti.inference.diagnostics import error_of_mean
from paclti.inference.modes import find_modes
from paclti.inference.nuts import Sampler
from paclti.inference.run import Run

pytestmark = pytest.mark.versions

PLAIN = {"standardize": False, "washout": 0, "prior_scale": 1.5, "prior_inverse_temperature": 60.0}


@pytest.fixture(scope="module")
def short(plant):
    return plant.simulate(200, seed=5)


@pytest.mark.parametrize("fraction", [0, 0.5])
def test_arx_matches_the_closed_form(short, fraction):
    y, x = short
    cert = paclti.certify(y, x, order=3, family="arx", prior_fraction=fraction, inverse_temperature=90.0, **PLAIN)
    log_d2, kl, loss = exact_divergences(
        [arx_design(np.hstack([x, y]), 3)], 0, y[:, 0], int(200 * fraction), 60, 90, 1.5
    )
    found = paclti.renyi_divergence(cert.trace)
    assert (found.log_d2, found.kl) == pytest.approx((log_d2, kl), rel=1e-8)
    assert cert.empirical_loss == pytest.approx(loss, abs=4 * cert.to_dict()["empirical_loss_mcse"])


@pytest.mark.parametrize(
    ("order", "fraction"), [(1, 0), (1, 0.5), *(pytest.param(2, each, marks=pytest.mark.long) for each in (0, 0.5))]
)
def test_the_ladder_matches_quadrature(short, order, fraction):
    y, x = short
    cert = paclti.certify(y, x, order=order, prior_fraction=fraction, inverse_temperature=90.0, **PLAIN)
    spread = cert.to_dict()["settings"]["pole_scale"]
    grid = np.array(list(itertools.product(np.linspace(-3.6, 3.6, 361 if order == 1 else 73), repeat=order)))
    designs = [lattice_design(u, np.hstack([x, y])) for u in grid]
    log_d2, kl, loss = exact_divergences(
        designs, -np.sum((grid / spread) ** 2, axis=1) / 2, y[:, 0], int(200 * fraction), 60, 90, 1.5
    )
    found = paclti.renyi_divergence(cert.trace)
    assert abs(found.log_d2 - log_d2) < min(0.1, 4 * found.log_d2_mcse + 1e-3)
    assert abs(found.kl - kl) < 4 * found.kl_mcse + 1e-3
    assert cert.empirical_loss == pytest.approx(loss, abs=4 * cert.to_dict()["empirical_loss_mcse"])


@pytest.fixture
def compilations():
    """It grows by one with each program that JAX is asked to compile."""
    seen = []

    def listen(event, seconds, **_):
        seen.extend([seconds] * event.endswith("jaxpr_to_mlir_module_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.long
def test_reported_error_matches_the_spread_over_seeds_and_nothing_recompiles(short, compilations):
    found, counts = [], set()
    for seed in range(20):
        trace = paclti.sample(*short, order=1, inverse_temperature=200.0, seed=seed, **PLAIN, **QUICK)
        found.append(paclti.renyi_divergence(trace))
        counts.add(len(compilations))
    ratio = np.mean([each.log_d2_mcse for each in found]) / np.std([each.log_d2 for each in found], ddof=1)
    assert 0.5 < ratio < 2
    assert len(counts) == 1


def test_rungs_and_record_lengths_share_one_compilation(plant, cert, compilations):
    paclti.sample(*plant.simulate(5000), order=2, prior_fraction=0, chains=1, draws=100, warmup=100)
    assert not compilations
    jax.jit(lambda value: value + 1)(1.0)
    assert compilations


@pytest.mark.long
def test_a_separate_joint_nuts_run_agrees(short):
    y, x = short
    cert = paclti.certify(y, x, order=2, inverse_temperature=90.0, **PLAIN)
    with jax.enable_x64(True):
        mcmc = MCMC(
            NUTS(paclti.gibbs_model(y, x, order=2, **PLAIN), dense_mass=True),
            num_warmup=400,
            num_samples=1200,
            progress_bar=False,
        )
        mcmc.run(jax.random.key(0), 90.0)
        joint = jax.tree.map(np.asarray, mcmc.get_samples())
    assert set(joint) == {"u", "A", "B", "K", "C", "loss"}
    first_lag = np.array([(dense_lattice(u, 0.99)[1] @ B).item() for u, B in zip(joint["u"], joint["B"], strict=True)])
    ours = cert.trace["posterior"]
    for mine, theirs in (
        (ours["loss"].values, joint["loss"]),
        (ours["impulse_response"].values[:, :, 0, 0, 0], first_lag),
    ):
        for power in (1, 2):
            first, second = (mine - mine.mean()) ** power, (theirs[None] - mine.mean()) ** power
            assert abs(first.mean() - second.mean()) < 4 * np.hypot(error_of_mean(first), error_of_mean(second))


@pytest.mark.parametrize(
    "settings",
    [TINY | {"order": 3, "weights": "noise"}, QUICK | {"order": 2}, QUICK | {"order": 2, "prior_fraction": 0}],
)
def test_the_scored_rows_never_touch_the_prior(plant, settings):
    y, x = plant.simulate(300)
    settings = settings | {"generator": plant, "inverse_temperature": 20.0}
    first = paclti.certify(y, x, **settings)
    scored = first.to_dict()["rows_scored"]
    y[-scored:], x[-scored:] = plant.simulate(scored, seed=9)
    second = paclti.certify(y, x, **settings)
    for name in ("A", "B", "K", "C"):
        np.testing.assert_array_equal(first.trace["prior"][name], second.trace["prior"][name])
    assert first.to_dict()["settings"] == second.to_dict()["settings"]
    assert not np.array_equal(first.trace["prior"]["loss"], second.trace["prior"]["loss"])


def test_jumps_give_separate_modes_their_true_weights():
    def potential(position, _):
        near, far = -0.5 * ((position[0] + 8) / 0.5) ** 2 - np.log(0.5), -0.5 * (position[0] - 8) ** 2
        return -jax.numpy.logaddexp(np.log(0.8) + near, np.log(0.2) + far)

    sampler = Sampler(potential)
    modes = find_modes(sampler.energy(()), [np.array([-7.0]), np.array([7.0])])
    chains = sampler.sample(
        (), modes, Run((2, 1000), 100, np.random.SeedSequence(0), lambda steps: None, np.zeros((0, 1)))
    )
    in_far = (chains.positions[..., 0] > 0).astype(float)
    assert error_of_mean(in_far) < 0.04
    assert in_far.mean() == pytest.approx(0.2, abs=4 * error_of_mean(in_far))


@pytest.mark.long
def test_the_number_of_cores_changes_no_figure(short, monkeypatch):
    found = []
    for cores in (1, 5):
        monkeypatch.setattr("paclti.common.threads.cores", lambda cores=cores: cores)
        found.append(paclti.certify(*short, order=2, **QUICK).to_dict())
    assert found[0] == found[1]


@pytest.mark.parametrize("family", ["state-space", "arx"])
@pytest.mark.parametrize(("draws", "helpers"), [(300, 300), (700, 500), (1301, 650)])
@pytest.mark.long
def test_only_the_posterior_has_all_the_draws(short, family, draws, helpers):
    cert = paclti.certify(*short, order=1, family=family, chains=2, draws=draws, inverse_temperature=90.0)
    posterior, ladder = cert.trace["posterior"], cert.trace["ladder"]
    assert [group.sizes["draw"] for group in (posterior, cert.trace["prior"], ladder)] == [draws, helpers, helpers]
    stored = ladder["loss"].values[ladder["inverse_temperature"].values.tolist().index(90.0)]
    np.testing.assert_array_equal(stored, posterior["loss"].values[:, :: draws // helpers][:, :helpers])
    assert paclti.bound(cert.trace).to_dict() == cert.to_dict()
