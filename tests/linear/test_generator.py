import numpy as np
import pytest
from oracles import MODELS, loop_predictions
from scipy import stats

import paclti
from paclti.linear.generator import process_of
from paclti.linear.lti import StateSpace, full_response, impulse_response
from paclti.linear.process import LAWS, Noise


def test_running_example_has_its_stated_figures(plant):
    assert plant.noise_floor() == 0.25
    assert plant.true_loss({"A": [[0.0]], "C": [[0.0]]}) == pytest.approx(2.556, abs=1e-3)
    assert paclti.Generator.from_toml(MODELS / "running_example.toml").limits() == plant.limits()


@pytest.mark.parametrize("path", sorted(MODELS.glob("*.toml")), ids=lambda path: path.stem)
def test_true_loss_matches_a_long_simulation(path):
    source = paclti.Generator.from_toml(path)
    best, (y, x) = source.true_predictor(), source.simulate(20000, seed=3)
    assert source.true_loss(best) == pytest.approx(source.noise_floor(), rel=1e-8)
    worse = {"A": 0.8 * best.A, "B": best.B, "K": 0.5 * best.K, "C": best.C, "D": best.D + 0.1}
    batches = np.sum((y - loop_predictions(**worse, y=y, x=x)) ** 2, axis=1).reshape(20, -1).mean(axis=1)
    assert source.true_loss(worse) == pytest.approx(batches.mean(), abs=4 * stats.sem(batches))


def test_feedback_colour_and_feedthrough_follow_their_equations(plant):
    extras = {"D": [[0.4]], "feedback": [[-0.3]], "input_A": [[0.5]], "input_B": [[1.0]], "input_C": [[0.7]]}
    source = paclti.Generator(**plant.to_dict() | extras | {"noise": "two-point", "output_mean": [9.0]})
    (y, x), best = source.simulate(400), source.true_predictor()
    e = y - 9 - loop_predictions(best.A, best.B, best.K, best.C, best.D, y - 9, x)
    np.testing.assert_allclose(np.abs(e[100:]), 0.5, atol=1e-6)
    coloured, r, w = x[1:, 0] + 0.3 * (y[:-1, 0] - 9), 0.0, []
    for value in coloured:
        w.append(value - 0.7 * r)
        r = 0.5 * r + w[-1]
    np.testing.assert_allclose(np.abs(w[100:]), 1, atol=1e-6)


def test_the_first_row_is_already_stationary():
    source = paclti.Generator.from_toml(MODELS / "slow_pole.toml")
    firsts = np.array([source.simulate(1, seed)[0].item() for seed in range(400)])
    assert firsts.var() == pytest.approx(process_of(source).covariance[1, 1], rel=4 * np.sqrt(2 / 400))


@pytest.mark.parametrize("law", LAWS)
def test_noise_has_unit_variance_and_its_stated_kurtosis(law):
    noise = Noise(law, 12)
    draws = noise.draw(np.random.default_rng(0), (200000,))
    for power, expected in ((1, 0), (2, 1), (4, noise.kurtosis)):
        assert np.mean(draws**power) == pytest.approx(expected, abs=4 * stats.sem(draws**power) + 1e-12)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"A": [[1.1, 0], [0, 0.2]]}, "A is unstable"),
        ({"K": [[0.5]]}, "K must have 2 row"),
        ({"B": [[1.0], [2.0, 3.0]]}, "B must be"),
        ({"noise_cov": [[-1.0]]}, "noise_cov is not a covariance"),
        ({"nosie": "uniform"}, "'nosie'.*'noise'"),
        ({"noise": "student", "df": 4}, "df must be above 4"),
        ({"df": 7}, "only Student"),
        ({"input_A": [[0.5]]}, "input_B is missing"),
        ({"feedback": [[5.0]]}, "feedback"),
    ],
)
def test_a_bad_generator_names_the_key(plant, change, named):
    with pytest.raises(paclti.InputError, match=named):
        paclti.Generator.from_dict(plant.to_dict() | change)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_generator_file_opens_as_editors_save_it(tmp_path, plant, encoding):
    text = "# at 20 °C\n" + (MODELS / "running_example.toml").read_text(encoding="utf-8")
    (tmp_path / "g.toml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert paclti.Generator.from_toml(tmp_path / "g.toml").to_dict() == plant.to_dict()


def test_tails_bound_what_a_short_response_leaves_out():
    system = StateSpace(np.array([[0.9, 2.0], [0, -0.85]]), np.eye(2), np.array([[1.0, -1.0]]), np.zeros((1, 2)))
    short, whole = full_response(system, tolerance=0.05), np.abs(impulse_response(system, 2000))
    rest = whole[len(short.head) :]
    assert rest.sum() > 0.01
    assert np.all(short.tail >= rest.sum(axis=0))
    assert np.all(short.tail_moment >= np.einsum("k,kij->ij", np.arange(len(short.head), 2000), rest))
