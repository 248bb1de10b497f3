"""The distribution of each row given the rows before it, which is what a filtered model observes."""

from abc import ABC, abstractmethod
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.distributions import constraints

from paclti.common.kinds import PyTree
from paclti.filtering.chain import Chain, Observation
from paclti.stepping.graph import Node
from paclti.stepping.sites import Range


class Filter(ABC):
    """It sums a chain's latents out. A `forecast` is its belief about one row's signal, with that row's context."""

    chain: Chain
    observation: Observation
    is_exact: bool
    kind: str

    @property
    @abstractmethod
    def states(self) -> int:
        """How many numbers the hidden state has or, if it is finite, how many values."""

    @abstractmethod
    def run(self, inputs: dict[Node, PyTree]) -> tuple[PyTree, jax.Array, dict[str, jax.Array]]:
        """Each step's forecast and log density, and the log density of any site that observes the first state."""

    @abstractmethod
    def log_density(self, forecast: PyTree, values: jax.Array) -> jax.Array: ...

    @abstractmethod
    def mean(self, forecast: PyTree) -> jax.Array: ...

    @abstractmethod
    def sample(self, forecast: PyTree, key: jax.Array) -> jax.Array: ...

    @abstractmethod
    def smoothed(self, inputs: dict[Node, PyTree], key: jax.Array) -> dict[str, jax.Array]:
        """A draw of the latents' noise, as `WithNoise` takes it, given all rows."""


class Marginal(dist.Distribution):
    """It has a batch axis of rows, and each row's outputs are one event. NaN is a missing output."""

    pytree_data_fields = ("forecasts",)
    pytree_aux_fields = ("filter",)

    def __init__(self, own: Filter, forecasts: PyTree, values: jax.Array, log_densities: jax.Array) -> None:
        self.filter = own
        self.forecasts = forecasts
        self._filtered = values, log_densities
        super().__init__(values.shape[:1], values.shape[1:], validate_args=False)

    @property
    def ranges(self) -> list[Range]:
        return [part.site.range for part in self.filter.observation.parts for _ in range(part.columns)]

    @property
    def support(self) -> Any:  # type: ignore[override]
        each = constraints.nonnegative_integer if all(each.is_whole for each in self.ranges) else constraints.real
        return constraints.independent(each, self.event_dim) if self.event_dim else each

    @property
    def mean(self) -> jax.Array:
        return jax.vmap(self.filter.mean)(self.forecasts).reshape(self.shape())

    @property
    def counted(self) -> jax.Array:
        """Which values no mask leaves out."""
        return jax.vmap(self.filter.observation.counted)(self.forecasts.context).reshape(self.shape())

    def log_prob(self, value: PyTree, intermediates: PyTree = None) -> jax.Array:
        values, log_densities = getattr(self, "_filtered", (None, None))
        if value is values:  # the filter has had to work these out already
            return jnp.asarray(log_densities)
        whole = jnp.broadcast_to(value, jnp.broadcast_shapes(jnp.shape(value), self.shape()))
        tables = whole.reshape(-1, *self.batch_shape, self.filter.observation.columns)
        found = jax.vmap(jax.vmap(self.filter.log_density), (None, 0))(self.forecasts, tables)
        return found.reshape(whole.shape[: whole.ndim - self.event_dim])

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        keys = jax.random.split(key, (*sample_shape, *self.batch_shape))
        keys = keys.reshape(-1, *keys.shape[len(sample_shape) :])
        drawn = jax.vmap(jax.vmap(self.filter.sample), (None, 0))(self.forecasts, keys)
        return drawn.reshape(self.shape(sample_shape))
