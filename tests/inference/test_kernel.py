"""Our sampler on a plain potential, and the compiler option that keeps its answers right."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from paclti.inference import compiled
from paclti.inference.diagnostics import error_of_mean
from paclti.inference.modes import Mode
from paclti.inference.nuts import Sampler
from paclti.inference.run import Run


@pytest.mark.long
def test_the_sampler_gives_two_far_modes_their_weights_and_widths():
    def potential(position, data):
        near, far = -2 * jnp.sum((position + 8) ** 2) + 2 * np.log(2), -0.5 * jnp.sum((position - 8) ** 2)
        return -jnp.logaddexp(np.log(0.8) + near, np.log(0.2) + far)

    modes = [Mode(np.full(2, centre), 0.0, np.eye(2)) for centre in (-8.0, 8.0)]
    run = Run((1, 4000), 200, np.random.SeedSequence(0), lambda count: None, np.zeros((0, 2)))
    positions, statistics = Sampler(potential).sample(np.zeros(()), modes, run)
    first, diverging = positions[..., 0], statistics["diverging"]
    for series, expected in ((1.0 * (first > 0), 0.2), ((np.abs(first) - 8) ** 2, 0.8 * 0.25 + 0.2)):
        assert series.mean() == pytest.approx(expected, abs=4 * error_of_mean(series))
    assert error_of_mean(1.0 * (first > 0)) < 0.02
    assert not diverging.any()


def test_every_program_is_compiled_with_the_option_that_prevents_wrong_answers(monkeypatch):
    asked, compile_ = [], jax.stages.Lowered.compile
    monkeypatch.setattr(
        jax.stages.Lowered, "compile", lambda self, options: asked.append(options) or compile_(self, options)
    )
    left, right = np.random.default_rng(0).normal(size=(2, 64, 40, 40))
    found = compiled.Compiled(jax.vmap(lambda a, b: jnp.sum(a @ b, axis=0)))(left, right)
    np.testing.assert_allclose(found, (left @ right).sum(axis=1), atol=1e-10)
    assert asked[0]["xla_cpu_experimental_ynn_fusion_type"] == ""
    if jax.__version__ == "0.10.2":  # the version that is known to need it must also accept it
        assert "xla_cpu_experimental_ynn_fusion_type" in asked[-1]
