"""A NumPyro model with an ordinary likelihood, as a target for the ladder.

π is the model's posterior given the prior rows, and U = ln p(θ, prior rows) − ln p(θ, all rows). Then π·exp(−tU) is π
at t = 0 and the ordinary posterior at t = 1.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.infer.util import constrain_fn, log_density, potential_energy, unconstrain_fn

from paclti.divergence.tilt import Tilt
from paclti.errors import InputError
from paclti.kinds import PyTree
from paclti.sampling.compiled import TRACING, Compiled
from paclti.sampling.modes import Mode, explore, find_modes
from paclti.sampling.nuts import Sampler
from paclti.sampling.target import Draws, Target
from paclti.sampling.user_model import WIDEST

Model = Callable[[Any, Any], Any]
Sites = dict[str, Any]

_BLOCK = 500  # draws in one compiled call
_DESCENTS = 8
_NUDGE = 0.37  # of a signal's spread
_PER_ROW = (
    "The site {!r} depends on the data that are passed: its shape, or whether it exists. Every latent site must be the "
    "same for any number of rows, so sum out those that belong to single rows."
)


class Rows(NamedTuple):
    y: np.ndarray
    x: np.ndarray | None

    def first(self, count: int) -> "Rows":
        return Rows(self.y[:count], None if self.x is None else self.x[:count])


class OrdinaryTarget(Target):
    """NUTS moves all the model's latent sites together, in their unconstrained form."""

    def __init__(self, model: Model, rows: Rows, prior_rows: int, seed: int) -> None:
        self._seed = seed
        self._rows = rows, rows.first(prior_rows) if prior_rows else rows
        before = model if prior_rows else handlers.block(model, hide_fn=lambda site: site.get("is_observed", False))
        self.shapes, zeros = _latent_shapes(model, rows)
        with TRACING, jax.enable_x64(True):
            flat, unravel = ravel_pytree({name: jnp.zeros(shape) for name, shape in zeros.items()})
        self.dimension = flat.size
        self._candidates = [np.zeros(self.dimension)]

        def potentials(position: jax.Array, both: tuple[Rows, Rows]) -> tuple[jax.Array, jax.Array]:
            """Given all rows, and given the prior rows."""
            sites = unravel(position)
            return potential_energy(model, both[0], {}, sites), potential_energy(before, both[1], {}, sites)

        def potential(position: jax.Array, data: PyTree) -> jax.Array:
            temperature, both = data
            late, early = potentials(position, both)
            # Masked first, because 0 × ∞ would make the prior's potential NaN.
            return early + temperature * jnp.where(temperature > 0, late - early, 0)

        def completed(position: jax.Array, both: tuple[Rows, Rows]) -> PyTree:
            late, early = potentials(position, both)
            sites = constrain_fn(model, both[0], {}, unravel(position), return_deterministic=True)
            log_prior = log_density(before, both[1], {}, {name: sites[name] for name in self.shapes})[0]
            return late - early, log_prior, sites

        def unconstrained(values: jax.Array, rows: Rows) -> jax.Array:
            pieces = jnp.split(values, np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes.values()])[:-1])
            sites = {
                name: piece.reshape(shape) for (name, shape), piece in zip(self.shapes.items(), pieces, strict=True)
            }
            return ravel_pytree(unconstrain_fn(model, rows, {}, sites))[0]

        self.sampler = Sampler(potential)
        self._completed = Compiled(lambda block, both: jax.lax.map(lambda each: completed(each, both), block))
        self._unconstrained = Compiled(lambda block, rows: jax.lax.map(lambda each: unconstrained(each, rows), block))
        require_honest_model(model, rows, prior_rows)
        self.sampler.prepare(self.dimension, self.data(0.0))

    def data(self, inverse_temperature: float) -> PyTree:
        return np.array(inverse_temperature, dtype=float), self._rows

    def modes(self, inverse_temperature: float) -> list[Mode]:
        """The prior's are searched first, and those of later rungs start from them."""
        energy = self.sampler.energy(self.data(inverse_temperature))
        if inverse_temperature in (0, 1):
            self._candidates = explore(energy, self._candidates, np.random.default_rng([self._seed, 2]), _DESCENTS)
        return find_modes(energy, self._candidates, widest=WIDEST)

    def complete(self, positions: np.ndarray, inverse_temperature: float, rng: np.random.Generator) -> Draws:
        tempered, _, sites = self.evaluate(np.concatenate(positions))
        shape = positions.shape[:2]
        values = {name: each.reshape(*shape, *each.shape[1:]) for name, each in sites.items()}
        return Draws(Tilt.of_loss(tempered.reshape(shape)), tempered.reshape(shape), values)

    def evaluate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, Sites]:
        """For flat positions: U, ln π of the constrained sites less its normaliser, and every site's value."""
        return self._completed.in_blocks(positions, _BLOCK, self._rows)

    def positions_of(self, sites: Mapping[str, np.ndarray]) -> np.ndarray:
        """From the values (draw, ...) of the latent sites."""
        flat = np.hstack([np.reshape(sites[name], (len(sites[name]), -1)) for name in self.shapes], dtype=float)
        return self._unconstrained.in_blocks(flat, _BLOCK, self._rows[0])


def sites_of(model: Model, rows: Rows, values: Mapping[str, object] | None = None) -> Sites:
    """One run of the model, at these values of its latent sites or else at a draw from its prior."""
    with TRACING, jax.enable_x64(True):
        seeded = handlers.substitute(handlers.seed(model, 0), data=dict(values or {}))
        return handlers.trace(seeded).get_trace(*jax.tree.map(np.array, rows))


def _latent(sites: Sites) -> Sites:
    return {name: site for name, site in sites.items() if site["type"] == "sample" and not site["is_observed"]}


def _latent_shapes(model: Model, rows: Rows) -> tuple[dict[str, tuple[int, ...]], dict[str, tuple[int, ...]]]:
    """Constrained, and unconstrained."""
    shapes = {}
    unconstrained = {}

    def inspect(rows: Rows) -> None:
        for name, site in _latent(handlers.trace(handlers.seed(model, 0)).get_trace(*rows)).items():
            if site["fn"].support.is_discrete:
                raise InputError(f"The site {name!r} is discrete, and NUTS cannot move it. Sum it out of the model.")
            shapes[name] = jnp.shape(site["value"])
            unconstrained[name] = biject_to(site["fn"].support).inverse_shape(shapes[name])

    try:
        with TRACING, jax.enable_x64(True):
            jax.eval_shape(inspect, rows)
    except InputError:
        raise
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(
            f"The model failed when it was called as model(y, x): {error}. Both are JAX arrays of shape "
            "(time, channel), and x is None without inputs. Use jax.numpy on them, and "
            "take their length from them."
        ) from error
    if not shapes:
        raise InputError("The model samples nothing. Draw its parameters with numpyro.sample.")
    return shapes, unconstrained


def recorded_matrices(model: Model, rows: Rows) -> dict[str, np.ndarray]:
    """Ones in the shape of each matrix of the predictor that the model records."""
    _latent_shapes(model, rows)  # refuses a model that cannot be called
    with TRACING, jax.enable_x64(True):
        shapes = jax.eval_shape(lambda rows: next(_probes(model, [rows], jnp.array(0))).matrices, rows)
    if not {"A", "C"} <= set(shapes) or not set("BKD") & set(shapes):
        raise InputError(
            "The model does not record its predictor. Record A, C and whichever of B, K and D exist with "
            "numpyro.deterministic; paclti.armax_matrices gives them for ARX and ARMAX coefficients."
        )
    return {name: np.ones(each.shape) for name, each in shapes.items()}


def require_honest_model(model: Model, rows: Rows, prior_rows: int) -> None:
    """Refuses what would show that π has seen the scored rows. Passing is no proof that it has not."""
    probe = Compiled(lambda variants, key: list(_probes(model, variants, key)))
    late = np.arange(len(rows.y))[:, None] >= prior_rows
    moved = jax.tree.map(lambda each: each + _NUDGE * late * (each + each.std()), rows)
    variants = [rows, rows._replace(y=moved.y), moved, rows.first(prior_rows or len(rows.y))]
    try:
        base, *others = probe(variants, np.array(0))
    except InputError:
        raise
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(
            f"The model failed on the first {prior_rows:,} rows alone: {error}. Let it read the data only from its "
            "arguments, and take their length from them."
        ) from error
    if np.array_equal(base.likelihood, others[0].likelihood) or (
        prior_rows and np.array_equal(base.likelihood, others[-1].likelihood)
    ):
        raise InputError(
            "The model ignores its argument y, so its posterior given the prior rows would have seen the scored rows "
            "too. Let it observe the y that it is called with, and no data from outside."
        )
    for other in others:
        for name, value in (base.priors | base.matrices).items():
            if not np.allclose((other.priors | other.matrices)[name], value, rtol=1e-9, atol=0, equal_nan=True):
                raise InputError(
                    f"The site {name!r} depends on the data that are passed, so the prior rows alone would not "
                    "give the same model. Use fixed numbers in priors and matrices, such as a scale known beforehand."
                )


class _Probe(NamedTuple):
    priors: dict[str, jax.Array]  # each latent site's log density
    matrices: dict[str, jax.Array]
    likelihood: jax.Array


def _probes(model: Model, variants: list[Rows], seed: jax.Array) -> Iterator[_Probe]:
    """The model on each variant of the data, at one value of its latent sites, in the middle of their supports."""
    values: Sites = {}
    known: set[str] = set()

    def value_of(site: Sites) -> PyTree:
        if site["type"] == "sample" and not site["is_observed"]:
            transform = biject_to(site["fn"].support)
            shape = transform.inverse_shape(site["fn"].shape())
            own = transform(0.1 + 0.1 * jnp.cos(seed + jnp.arange(np.prod(shape, dtype=int))).reshape(shape))
            if values.setdefault(site["name"], jnp.asarray(own)).shape == jnp.shape(own):
                return values[site["name"]]
            raise InputError(_PER_ROW.format(site["name"]))
        return None

    for rows in variants:
        sites = handlers.trace(handlers.substitute(handlers.seed(model, 0), substitute_fn=value_of)).get_trace(*rows)
        if odd := set(_latent(sites)) ^ (known or set(values)):
            raise InputError(_PER_ROW.format(min(odd)))
        known = set(values)
        densities = {
            name: jnp.sum(site["fn"].log_prob(site["value"]))
            for name, site in sites.items()
            if site["type"] == "sample"
        }
        yield _Probe(
            priors={name: densities[name] for name in values},
            matrices={name: jnp.asarray(sites[name]["value"]) for name in "ABKCD" if name in sites},
            likelihood=jnp.asarray(sum(each for name, each in densities.items() if name not in values)),
        )
