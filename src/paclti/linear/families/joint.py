"""The plain Gibbs model over u and the gains together, with the base prior or the user's own."""

import functools
from collections.abc import Callable
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.typing import ArrayLike

from paclti.common.errors import InputError
from paclti.common.kinds import PyTree
from paclti.inference.compiled import on_device
from paclti.inference.loss_model import ModelTarget
from paclti.inference.target import Draws
from paclti.linear.families.family import Family, FamilyProblem
from paclti.linear.families.marginal import Parameters, Scales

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
        "intercept": (outputs, int(family.has_intercept)),
    }
    return {name: shape for name, shape in shapes.items() if min(shape)}


def gains_of(drawn: dict[str, PyTree], xp: ModuleType) -> PyTree:
    """From arrays of `parameter_shapes`, with any leading axes."""
    blocks = [[drawn[name] for name in names if name in drawn] for names in (("B", "K"), ("D", "intercept"))]
    joined = [xp.concatenate(each, axis=-1) for each in blocks if each]
    return xp.concatenate([each.reshape(*each.shape[:-2], -1) for each in joined], axis=-1)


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
    gains = gains_of({name: drawn[name] for name in shapes}, jnp)
    learned, loss = (family.loss(u, gains, part) for part in data)
    numpyro.factor("prior_rows", -learned)
    A, C = family.dynamics(u, max_pole)
    for name, value in zip(Parameters._fields, (u, gains, A, C), strict=True):
        numpyro.deterministic(f"paclti_{name}", jnp.asarray(value))
    return jnp.asarray(numpyro.deterministic("loss", loss))


class OwnPriorTarget(ModelTarget):
    def __init__(self, problem: FamilyProblem, prior: Prior) -> None:
        model = functools.partial(joint_model, problem.family, problem.settings.max_pole, prior)
        super().__init__(model, on_device(problem.family.loss_data(problem)), problem.settings.seed)

    def complete(self, positions: np.ndarray, inverse_temperature: float, rng: np.random.Generator) -> Draws:
        draws = super().complete(positions, inverse_temperature, rng)
        ours = {name: draws.values[f"paclti_{name}"] for name in Parameters._fields}
        theirs = {
            name: each for name, each in draws.values.items() if name.removeprefix("paclti_") not in (*ours, *"BKD")
        }
        return draws._replace(values=ours | theirs)
