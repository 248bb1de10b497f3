"""Any NumPyro model with a loss, as a target for the ladder."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.distributions import Unit
from numpyro.distributions.transforms import biject_to
from numpyro.infer.util import constrain_fn, potential_energy

from paclti.common.errors import InputError
from paclti.common.kinds import PyTree
from paclti.inference.compiled import TRACING, Compiled
from paclti.inference.mbar import Tilt
from paclti.inference.modes import Mode, explore, find_modes
from paclti.inference.nuts import Sampler
from paclti.inference.target import Draws, Target

WIDEST = 1e3  # a mode's sd, along a direction in which the potential is flat
_DESCENTS = 24  # at most, in the search for modes


class ModelTarget(Target):
    """`model(arguments)` defines the prior, and records `numpyro.deterministic("loss", ...)`.

    NUTS moves all its latent sites together, in their unconstrained form.
    """

    def __init__(self, model: Callable[[Any], object], arguments: PyTree, seed: int) -> None:
        self._arguments = arguments
        self._seed = seed
        with TRACING, jax.enable_x64(True):
            flat, unravel = ravel_pytree(_unconstrained_zeros(model, arguments))
        self.dimension = flat.size

        def tempered(inverse_temperature: jax.Array, arguments: PyTree) -> None:
            with handlers.trace() as sites:
                model(arguments)
            # Masked first, because 0 × ∞ would make the prior's potential NaN.
            loss = jnp.where(inverse_temperature > 0, sites["loss"]["value"], 0)
            numpyro.factor("paclti_tempering", -inverse_temperature * loss)

        def values(positions: jax.Array, arguments: PyTree) -> PyTree:
            def one(position: jax.Array) -> PyTree:
                return constrain_fn(model, (arguments,), {}, unravel(position), return_deterministic=True)

            return jax.lax.map(one, positions)

        self.sampler = Sampler(lambda position, data: potential_energy(tempered, data, {}, unravel(position)))
        self.sampler.prepare(self.dimension, self.data(0.0))
        self._values = Compiled(values)
        self._candidates = [np.zeros(self.dimension)]

    def data(self, inverse_temperature: float) -> PyTree:
        return np.array(inverse_temperature, dtype=float), self._arguments

    def modes(self, inverse_temperature: float) -> list[Mode]:
        energy = self.sampler.energy(self.data(inverse_temperature))
        self._candidates = explore(energy, self._candidates, np.random.default_rng([self._seed, 2]), _DESCENTS)
        return find_modes(energy, self._candidates, widest=WIDEST)

    def complete(self, positions: np.ndarray, inverse_temperature: float, rng: np.random.Generator) -> Draws:
        chains = [self._values(chain, self._arguments) for chain in positions]
        values = {name: np.stack([chain[name] for chain in chains]) for name in chains[0]}
        loss = values.pop("loss")
        return Draws(Tilt.of_loss(loss), loss, values)


def refuse_likelihood(model: Callable[..., object], arguments: tuple[Any, ...]) -> None:
    """Whatever the model observes is part of the prior, which must not see the rows that the loss scores.

    The last row of the data is a scored one. Where no argument moves the loss, the data are out of reach, and only a
    `numpyro.factor` is taken to be meant as prior.
    """

    def terms(given: tuple[Any, ...]) -> tuple[Any, dict[str, Any]]:
        with TRACING, jax.enable_x64(True):
            sites = handlers.trace(handlers.seed(model, 0)).get_trace(*given)
            observed = {name: site for name, site in sites.items() if site.get("is_observed")}
            densities = {name: np.sum(site["fn"].log_prob(site["value"])) for name, site in observed.items()}
        return sites, densities

    sites, densities = terms(arguments)
    if not densities or "loss" not in sites:
        return
    suspects = [name for name in densities if not isinstance(sites[name]["fn"], Unit)]
    leaves, tree = jax.tree.flatten(arguments)
    moved = [_with_last_row_moved(leaf) for leaf in leaves]
    moved_sites, moved_densities = terms(jax.tree.unflatten(tree, moved))
    if not np.array_equal(moved_sites["loss"]["value"], sites["loss"]["value"], equal_nan=True):
        suspects = [name for name in densities if moved_densities[name] != densities[name]]
    if suspects:
        raise InputError(
            f"The model observes {suspects[0]!r} beside its loss, so its prior would see the scored rows and the "
            "divergence would come out too small. Take that likelihood out. To learn the prior from earlier rows, "
            "observe those alone, and pass the whole record as the model's arguments."
        )


def _with_last_row_moved(leaf: object) -> PyTree:
    if not (isinstance(leaf, np.ndarray) and leaf.ndim and leaf.size and leaf.dtype.kind == "f"):
        return leaf
    return np.concatenate([leaf[:-1], leaf[-1:] + 0.1 * (leaf.std() or 1)])


def _unconstrained_zeros(model: Callable[[Any], object], arguments: PyTree) -> dict[str, jax.Array]:
    shapes: dict[str, tuple[int, ...]] = {}

    def inspect(arguments: PyTree) -> None:
        sites = handlers.trace(handlers.seed(model, 0)).get_trace(arguments)
        if "loss" not in sites or jnp.ndim(sites["loss"]["value"]):
            raise InputError(
                "The model records no scalar loss. End it with numpyro.deterministic('loss', value), "
                "and do not multiply that value by the inverse temperature."
            )
        for name, site in sites.items():
            if site["type"] == "sample" and not site["is_observed"]:
                if site["fn"].support.is_discrete:
                    raise InputError(
                        f"The site {name!r} is discrete, and NUTS cannot move it. Sum it out of the model."
                    )
                shapes[name] = biject_to(site["fn"].support).inverse_shape(jnp.shape(site["value"]))

    jax.eval_shape(inspect, arguments)
    if not shapes:
        raise InputError("The model samples nothing. Draw its parameters with numpyro.sample.")
    return {name: jnp.zeros(shape) for name, shape in shapes.items()}


def bare(distribution: dist.Distribution) -> dist.Distribution:
    """Without `to_event`, `expand` and `mask`."""
    wrappers = dist.Independent | dist.ExpandedDistribution | dist.MaskedDistribution
    return bare(distribution.base_dist) if isinstance(distribution, wrappers) else distribution
