"""Building blocks for people who write their own NumPyro models."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from paclti import values
from paclti.api.entrance import problem_of, takes_settings
from paclti.api.gibbs_model import GibbsModel
from paclti.divergence.traces import as_trace, draws_group
from paclti.errors import InputError
from paclti.families.state_space.lattice import lattice
from paclti.progress import Progress
from paclti.sampling.ladder import Ladder, Sampling
from paclti.sampling.user_model import ModelTarget, refuse_likelihood
from paclti.threads import single_threaded_blas


def stable_predictor(u: ArrayLike, max_pole: float = 0.99) -> tuple[jax.Array, jax.Array]:
    """(A, C) from any real `u` of shape (states, outputs), with every pole within `max_pole`."""
    if jnp.ndim(u) != 2:
        raise InputError(f"u must have shape (states, outputs), but has {jnp.shape(u)}. For one output use u[:, None].")
    return lattice(jnp.asarray(u) * 1.0, max_pole)


def one_step_predictions(A: ArrayLike, gains: ArrayLike, C: ArrayLike, signals: ArrayLike) -> jax.Array:
    """ŷ(t) = C ŝ(t) for ŝ(t+1) = A ŝ(t) + gains · signals(t), from rest.

    `gains` is [B K], and `signals` is (time, channel): the inputs, then the outputs.
    """

    def step(state: jax.Array, push: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jnp.matmul(A, state) + push, state

    driven = jnp.asarray(signals) @ jnp.asarray(gains).T
    return jax.lax.scan(step, jnp.zeros_like(driven[0]), driven)[1] @ jnp.asarray(C).T


@takes_settings
def gibbs_model(y: Any, x: Any = None, **settings: Any) -> Callable[..., None]:
    """The plain joint Gibbs posterior, as a NumPyro model `model(inverse_temperature)`.

    It samples `u`, `B`, `K` and `D` (those that exist) for the standardised data, and records `A`, `C` and `loss`.
    The data and settings are those of `certify`; `inverse_temperature` is the model's default, and 0 if it is not
    given. Run it under `jax.enable_x64(True)`, and give a ladder of its traces to `bound` with `model=`.
    """
    problem = problem_of(y, x, settings)
    if problem.settings.order == "auto":
        raise InputError("gibbs_model needs a fixed order. Give a number.")
    return GibbsModel(problem)


def sample_ladder(
    model: Callable[..., Any],
    *arguments: Any,
    inverse_temperature: float,
    chains: int = 4,
    draws: int = 500,
    warmup: int = 400,
    seed: int = 0,
    progress: bool | None = None,
) -> dict[float, Any]:
    """Run NUTS on π·exp(−λ·loss) from λ = 0 to twice `inverse_temperature`, adding rungs until they overlap.

    `model(*arguments)` is any NumPyro model of the prior π that records its untempered loss with
    `numpyro.deterministic("loss", ...)`. The result {λ: trace} goes to `renyi_divergence` or `bound`.
    `chains`, `draws`, `warmup`, `seed` and `progress` are as in `certify`.
    """
    goal = values.within("inverse_temperature", values.positive("inverse_temperature", inverse_temperature), 0, 1e100)
    sampling = Sampling(
        values.whole("chains", chains, 1, 64),
        values.whole("draws", draws, 10, 10**5),
        values.whole("warmup", warmup, 4, 10**5),
        values.whole("seed", seed, 0),
    )
    if isinstance(model, GibbsModel):
        arguments = (0.0,)  # the ladder does the tempering
    # Copies, because an array that float64 code has closed over breaks the caller's float32 code.
    copies = jax.tree.map(lambda leaf: np.array(leaf) if isinstance(leaf, np.ndarray | jax.Array) else leaf, arguments)
    if not isinstance(model, GibbsModel):
        refuse_likelihood(model, copies)
    with single_threaded_blas():
        ladder = Ladder(ModelTarget(lambda _: model(*copies), (), sampling.seed), sampling, Progress(progress))
        reported = ladder.span(goal)
    traces = {}
    for temperature in ladder.tilts:
        rung = reported if temperature == goal else ladder.rungs[temperature]
        posterior = draws_group(rung.draws.values | {"loss": rung.draws.loss})
        traces[temperature] = as_trace({"posterior": posterior, "sample_stats": draws_group(rung.statistics)})
    return traces
