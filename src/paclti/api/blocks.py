"""Building blocks for people who write their own NumPyro models."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.typing import ArrayLike

from paclti.api.entrance import takes_settings
from paclti.api.problems import problem_of
from paclti.common import values
from paclti.common.errors import InputError
from paclti.common.kinds import ArviZTrace, UserData
from paclti.common.progress import Progress
from paclti.common.threads import single_threaded_blas
from paclti.inference.ladder import Ladder, Sampling
from paclti.inference.loss_model import ModelTarget, refuse_likelihood
from paclti.inference.traces import as_trace, draws_group
from paclti.linear.families.family import FamilyProblem
from paclti.linear.families.joint import base_prior, joint_model
from paclti.linear.families.marginal import Scales
from paclti.linear.fitting.gibbs import target_with_own_noise
from paclti.linear.state_space.lattice import lattice


def _resolved(problem: FamilyProblem) -> FamilyProblem:
    """With the noise and the scales that `certify` would use. The search for them is spared where none is needed."""
    settings = problem.settings
    needs_noise = settings.inverse_temperature == "bayes"
    if settings.prior is None:
        needs_noise |= bool(problem.prior_temperature) and settings.prior_inverse_temperature == "bayes"
        if problem.given_scale and problem.given_pole_scale and not needs_noise:
            return replace(problem, scales=Scales(problem.given_scale, problem.given_pole_scale))
    elif not needs_noise:
        return problem
    problem, target = target_with_own_noise(problem)
    return problem if settings.prior else replace(problem, scales=target.scales)


class GibbsModel:
    """A NumPyro model that remembers its data and settings, so that `bound` can take it as `model=`."""

    __name__ = "gibbs_model"

    def __init__(self, problem: FamilyProblem) -> None:
        problem = _resolved(replace(problem, by_own_noise=False))  # its `loss` is what is certified
        self.problem = problem
        settings = problem.settings
        self._prior = settings.prior or base_prior(problem.scales or Scales(1.0, 1.0))
        asked = settings.inverse_temperature
        named = {"auto": 0.0, "bayes": problem.bayes_temperature}
        self.inverse_temperature = named[asked] if isinstance(asked, str) else asked
        self._data = jax.tree.map(np.array, problem.family.loss_data(problem))

    def __call__(self, inverse_temperature: ArrayLike | None = None) -> None:
        if jnp.result_type(float) != jnp.float64:
            warnings.warn(
                "The loss needs float64. Run this model under jax.enable_x64(True).", RuntimeWarning, stacklevel=2
            )
        fresh = jax.tree.map(lambda leaf: jnp.asarray(leaf.copy()), self._data)
        settings = self.problem.settings
        # A prior of the user's own may call its sites anything, so only then are the gains recorded apart.
        hidden = ["paclti_u", "paclti_A", "paclti_C", *([] if settings.prior else ["paclti_gains"])]
        with numpyro.handlers.block(hide=hidden), numpyro.handlers.trace() as sites:
            loss = joint_model(self.problem.family, settings.max_pole, self._prior, fresh)
        for name in "AC":
            if name not in sites:
                numpyro.deterministic(name, sites[f"paclti_{name}"]["value"])
        numpyro.factor(
            "gibbs", -loss * (self.inverse_temperature if inverse_temperature is None else inverse_temperature)
        )


def stable_predictor(u: ArrayLike, max_pole: float = 0.99) -> tuple[jax.Array, jax.Array]:
    """(A, C) from any real `u` of shape (states, outputs), with every pole within `max_pole`.

    Parameters
    ----------
    u
        The lattice parameters.
    max_pole
        The cap on the poles' radius.

    Returns
    -------
    tuple of jax.Array
        A, of shape (states, states), and C, of shape (outputs, states).

    Examples
    --------
    >>> A, C = paclti.stable_predictor(np.zeros((2, 1)))
    """
    if jnp.ndim(u) != 2:
        raise InputError(f"u must have shape (states, outputs), but has {jnp.shape(u)}. For one output use u[:, None].")
    return lattice(jnp.asarray(u) * 1.0, max_pole)


def one_step_predictions(A: ArrayLike, gains: ArrayLike, C: ArrayLike, signals: ArrayLike) -> jax.Array:
    """ŷ(t) = C ŝ(t) for ŝ(t+1) = A ŝ(t) + gains · signals(t), from rest.

    Parameters
    ----------
    A, C
        A stable pair, such as `stable_predictor` gives.
    gains
        [B K], of shape (states, channels).
    signals
        Of shape (time, channel): the inputs, then the outputs.

    Returns
    -------
    jax.Array
        The predictions, (time, output).

    Examples
    --------
    >>> predicted = paclti.one_step_predictions(np.zeros((1, 1)), np.ones((1, 2)), np.ones((1, 1)), np.hstack([x, y]))
    """

    def step(state: jax.Array, push: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jnp.matmul(A, state) + push, state

    driven = jnp.asarray(signals) @ jnp.asarray(gains).T
    return jax.lax.scan(step, jnp.zeros_like(driven[0]), driven)[1] @ jnp.asarray(C).T


def armax_matrices(
    a: ArrayLike | None = None, b: ArrayLike | None = None, c: ArrayLike | None = None
) -> dict[str, jax.Array]:
    """The predictor's matrices for y(t) = Σ a_k y(t−k) + Σ b_k x(t−k) + e(t) + Σ c_k e(t−k), with k from 1.

    Parameters
    ----------
    a, c
        (lags,) for one output, or (lags, outputs, outputs). Leave `c` out for ARX.
    b
        (lags,) for one input and output, (lags, inputs) for one output, or (lags, outputs, inputs).

    Returns
    -------
    dict of jax.Array
        "A" and "C", and those of "B" and "K" that exist. Record each with `numpyro.deterministic`.

    Examples
    --------
    >>> sorted(paclti.armax_matrices(a=[1.4, -0.65], b=[1.0]))
    ['A', 'B', 'C', 'K']
    """
    given = {name: jnp.asarray(each) * 1.0 for name, each in zip("abc", (a, b, c), strict=True) if each is not None}
    blocks = {
        name: each if each.ndim == 3 else each.reshape(len(jnp.atleast_1d(each)), 1, -1) for name, each in given.items()
    }
    outputs = max((each.shape[1] for each in blocks.values()), default=0)
    expected = {name: (outputs, each.shape[2] if name == "b" else outputs) for name, each in blocks.items()}
    if not blocks or any(each.shape[1:] != expected[name] for name, each in blocks.items()):
        raise InputError(
            f"The coefficients have the shapes { {name: each.shape for name, each in given.items()} }. Give at least "
            "one of a, b and c, each with its lags first, and for the same number of outputs."
        )
    states = outputs * max(map(len, blocks.values()))
    stacked = {name: each.reshape(-1, each.shape[2]) for name, each in blocks.items()}
    stacked = {name: jnp.pad(each, ((0, states - len(each)), (0, 0))) for name, each in stacked.items()}
    C = jnp.eye(outputs, states)
    matrices = {"A": jnp.eye(states, k=outputs) - (stacked["c"] @ C if "c" in stacked else 0), "C": C}
    if "b" in stacked:
        matrices["B"] = stacked["b"]
    if "a" in stacked or "c" in stacked:
        matrices["K"] = jnp.asarray(stacked.get("a", 0) + stacked.get("c", 0))
    return matrices


@takes_settings
def gibbs_model(y: UserData, x: UserData = None, **settings: Any) -> Callable[..., None]:
    """The plain joint Gibbs posterior, as a NumPyro model `model(inverse_temperature)`.

    It samples `u`, `B`, `K` and `D` (those that exist) for the standardised data, and records `A`, `C` and `loss`.
    The data and settings are those of `certify`; `inverse_temperature` is the model's default, and 0 if it is not
    given. Run it under `jax.enable_x64(True)`, and give a ladder of its traces to `bound` with `model=`.

    Parameters
    ----------
    y, x, settings
        As in `certify`, with a fixed order.

    Returns
    -------
    callable
        A NumPyro model of the density π · exp(−λ L̂), whose one argument is λ.

    Examples
    --------
    >>> model = paclti.gibbs_model(y, x, order=2, family="arx")
    """
    if settings.get("order", "auto") == "auto":
        raise InputError("gibbs_model needs a fixed order. Give a number.")
    return GibbsModel(problem_of(y, x, settings))


def sample_ladder(
    model: Callable[..., object],
    *arguments: object,
    inverse_temperature: float,
    chains: int = 4,
    draws: int = 500,
    warmup: int = 400,
    seed: int = 0,
    target_accept_prob: float | None = None,
    progress: bool | None = None,
) -> dict[float, ArviZTrace]:
    """Run NUTS on π·exp(−λ·loss) from λ = 0 to twice `inverse_temperature`, adding rungs until they overlap.

    Parameters
    ----------
    model, arguments
        `model(*arguments)` is any NumPyro model of the prior π that records its untempered loss with
        `numpyro.deterministic("loss", ...)`.
    inverse_temperature
        The λ of the posterior.
    chains, draws, warmup, seed, target_accept_prob, progress
        As in `certify`.

    Returns
    -------
    dict
        An ArviZ trace for each λ that was sampled. It goes to `renyi_divergence` or `bound`.

    Examples
    --------
    >>> model = paclti.gibbs_model(y, x, order=2, family="arx")
    >>> ladder = paclti.sample_ladder(model, inverse_temperature=20.0)  # doctest: +SKIP
    """
    goal = values.within("inverse_temperature", values.positive("inverse_temperature", inverse_temperature), 0, 1e100)
    sampling = Sampling(
        values.whole("chains", chains, 1, 64),
        values.whole("draws", draws, 10, 10**5),
        values.whole("warmup", warmup, 4, 10**5),
        values.whole("seed", seed, 0),
        None if target_accept_prob is None else values.share("target_accept_prob", target_accept_prob, 0.95),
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
