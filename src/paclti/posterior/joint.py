"""The plain Gibbs model over u and the gains together, with the base prior or the user's own."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from paclti.errors import InputError
from paclti.posterior.arx import scored_and_prior_forms, shift_register
from paclti.posterior.model import loss_at
from paclti.posterior.problem import Problem
from paclti.posterior.state_space import LossTables
from paclti.systems.lattice import lattice
from paclti.systems.structure import Structure

Shapes = dict[str, tuple[int, int]]
Prior = Callable[[Shapes], dict[str, Any]]


def parameter_shapes(structure: Structure) -> Shapes:
    states, outputs = structure.n_states, structure.n_outputs
    shapes = {
        "u": (structure.n_lattice // outputs, outputs),
        "B": (states, structure.n_inputs),
        "K": (states, structure.n_driving - structure.n_inputs),
        "D": (outputs, structure.n_direct),
    }
    return {name: shape for name, shape in shapes.items() if min(shape)}


def base_prior(prior_scale: float) -> Prior:
    def prior(shapes: Shapes) -> dict[str, Any]:
        spread = {name: 1.0 if name == "u" else prior_scale for name in shapes}
        return {
            name: numpyro.sample(name, dist.Normal(0, spread[name]).expand(shapes[name]).to_event(2)) for name in shapes
        }

    return prior


def loss_data(problem: Problem) -> tuple[Any, Any]:
    """What `two_losses` needs: the data of λ₀ L̂₀, and of L̂."""
    if problem.structure.family == "arx":
        scored, prior = scored_and_prior_forms(problem)
        return np.sqrt(problem.prior_temperature) * prior, scored
    tables = LossTables(problem)
    return tables.tempered(problem.prior_temperature, 0, 1.0), tables.tempered(0, 1, 1.0)


def two_losses(structure: Structure, u: jax.Array, gains: jax.Array, data: tuple[Any, Any]) -> list[jax.Array]:
    if structure.family == "arx":
        return [jnp.sum((form @ jnp.append(gains, -1)) ** 2) for form in data]
    return [loss_at(structure, u, gains, part) for part in data]


def dynamics(structure: Structure, u: jax.Array, max_pole: Any) -> tuple[Any, Any]:
    if structure.family == "arx":
        return shift_register(structure)
    return lattice(u.reshape(structure.order, structure.n_outputs), max_pole)


def joint_model(structure: Structure, max_pole: float, prior: Prior, data: tuple[Any, Any]) -> jax.Array:
    """π = prior × exp(−λ₀ L̂₀). It records `loss`, and returns it for the caller to temper."""
    shapes = parameter_shapes(structure)
    drawn = prior(dict(shapes))
    for name, shape in shapes.items():
        if not isinstance(drawn, dict) or name not in drawn or jnp.shape(drawn[name]) != shape:
            raise InputError(
                f"The prior must return a dict with an array {name!r} of shape {shape}. "
                f"It is called with all the shapes that it must fill: {shapes}."
            )
    u = jnp.ravel(drawn["u"]) if "u" in shapes else jnp.zeros(0)
    gains = jnp.hstack([drawn[name] for name in "BK" if name in shapes]).ravel()
    if "D" in shapes:
        gains = jnp.append(gains, drawn["D"])
    learned, loss = two_losses(structure, u, gains, data)
    numpyro.factor("prior_rows", -learned)
    A, C = dynamics(structure, u, max_pole)
    for name, value in {"u": u, "gains": gains, "A": A, "C": C}.items():
        numpyro.deterministic(f"paclti_{name}", jnp.asarray(value))
    return jnp.asarray(numpyro.deterministic("loss", loss))
