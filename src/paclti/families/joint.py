"""The plain Gibbs model over u and the gains together, with the base prior or the user's own."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.typing import ArrayLike

from paclti.errors import InputError
from paclti.families.family import Family
from paclti.families.marginal import Parameters, Scales
from paclti.kinds import PyTree

Shapes = dict[str, tuple[int, int]]
Prior = Callable[[Shapes], dict[str, ArrayLike]]


def parameter_shapes(family: Family) -> Shapes:
    states = family.n_states
    outputs = family.n_outputs
    shapes = {
        "u": (family.n_lattice // outputs, outputs),
        "B": (states, family.n_inputs),
        "K": (states, family.n_driving - family.n_inputs),
        "D": (outputs, family.n_direct),
    }
    return {name: shape for name, shape in shapes.items() if min(shape)}


def base_prior(scales: Scales) -> Prior:
    def prior(shapes: Shapes) -> dict[str, ArrayLike]:
        spread = {name: scales.u if name == "u" else scales.gains for name in shapes}
        return {
            name: numpyro.sample(name, dist.Normal(0, spread[name]).expand(shapes[name]).to_event(2)) for name in shapes
        }

    return prior


def joint_model(family: Family, max_pole: float, prior: Prior, data: tuple[PyTree, PyTree]) -> jax.Array:
    """π = prior × exp(−λ₀ L̂₀), for the family's `loss_data`. It records `loss`, and returns it to be tempered."""
    shapes = parameter_shapes(family)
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
    learned, loss = (family.loss(u, gains, part) for part in data)
    numpyro.factor("prior_rows", -learned)
    A, C = family.dynamics(u, max_pole)
    for name, value in zip(Parameters._fields, (u, gains, A, C), strict=True):
        numpyro.deterministic(f"paclti_{name}", jnp.asarray(value))
    return jnp.asarray(numpyro.deterministic("loss", loss))
