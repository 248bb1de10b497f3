"""The sites of a NumPyro model, read row by row."""

import copy
import inspect
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.distributions.batch_util import promote_batch_shape

from paclti.common.kinds import PyTree
from paclti.inference.loss_model import bare

Site = dict[str, Any]  # as NumPyro traces it
Sites = dict[str, Site]


def signature_of(function: Callable[..., object]) -> inspect.Signature:
    """Of the model inside any of NumPyro's handlers."""
    while isinstance(function, handlers.Messenger) and function.fn:
        function = function.fn
    return inspect.signature(function)


def is_scanned(site: Site) -> bool:
    return bool(site.get("_control_flow_done"))


def with_stacked_distributions(sites: Sites) -> Sites:
    return {
        name: site | {"fn": stacked(site["fn"])} if site["type"] == "sample" and is_scanned(site) else site
        for name, site in sites.items()
    }


def stacked(distribution: Any) -> dist.Distribution:
    """NumPyro's `scan` gives a distribution its time axis, but not those inside it, such as a Student's chi-square."""

    def is_distribution(part: object) -> bool:
        return isinstance(part, dist.Distribution)

    def inner(part: Any) -> Any:
        return stacked(part) if distribution is not bare(distribution) else promote_batch_shape(stacked(part))

    whole = copy.copy(distribution)
    for name, part in vars(distribution).items():
        if is_distribution(part):
            vars(whole)[name] = inner(part)
        elif isinstance(part, list | tuple) and part and all(map(is_distribution, part)):
            vars(whole)[name] = list(map(inner, part))
    if isinstance(whole, dist.MixtureSameFamily | dist.MixtureGeneral):
        whole._batch_shape = whole.mixing_distribution.batch_shape
    elif isinstance(whole, dist.TransformedDistribution):
        shape = whole.base_dist.shape()
        whole._batch_shape = jnp.broadcast_shapes(whole.batch_shape, shape[: len(shape) - whole.event_dim])
    return whole


def is_latent(site: Site) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def is_observed(site: Site) -> bool:
    return site["type"] == "sample" and site["is_observed"]


def log_density_of(site: Site) -> jax.Array:
    """What the site adds to the model's."""
    return jnp.sum(scale_of(site) * site["fn"].log_prob(site["value"]))


def scale_of(site: Site) -> PyTree:
    return 1.0 if site["scale"] is None else site["scale"]


def centre_of(distribution: Any) -> jax.Array | None:
    """Its mean or, where it has none, its median. None if NumPyro can give neither."""
    distribution = bare(distribution)
    centred = dist.Cauchy | dist.StudentT | dist.MultivariateStudentT
    if isinstance(distribution, centred):
        return jnp.asarray(distribution.loc)
    if isinstance(distribution, dist.CategoricalProbs | dist.CategoricalLogits):  # NumPyro gives NaN
        return jnp.asarray(distribution.probs) @ jnp.arange(jnp.shape(distribution.probs)[-1], dtype=float)
    for read in (lambda: distribution.mean, lambda: distribution.icdf(0.5)):
        # A mean may divide by zero, and a quantile may need TensorFlow Probability, which refuses whole numbers.
        with suppress(NotImplementedError, ZeroDivisionError, ImportError, TypeError):
            return jnp.asarray(read())
    return None


class Range(NamedTuple):
    """The values that a distribution can give. An end that is unlimited, or that moves, is None."""

    least: float | None
    most: float | None
    is_whole: bool


def ranges_of(distribution: Any) -> list[Range]:
    """One for all its columns or, if it says so itself, one for each."""
    law = bare(distribution)
    if own := getattr(law, "ranges", None):
        return list(own)
    support = law.support
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    ends = (
        (0, 1)
        if support is dist.constraints.boolean
        else (getattr(support, name, None) for name in ("lower_bound", "upper_bound"))
    )
    least, most = (float(each) if isinstance(each, int | float) and math.isfinite(each) else None for each in ends)
    return [Range(least, most, bool(support.is_discrete))]


def whole_shape(site: Site) -> tuple[int, ...]:
    """Of an observed site's value and distribution, broadcast together."""
    return jnp.broadcast_shapes(jnp.shape(site["value"]), site["fn"].shape())


class ByRow(NamedTuple):
    """An observed site, whose values run through time along `axis`."""

    site: Site
    axis: int

    def table(self, values: PyTree) -> jax.Array:
        """As (row, column)."""
        rows = jnp.moveaxis(jnp.broadcast_to(values, whole_shape(self.site)), self.axis, 0)
        return rows.reshape(len(rows), -1).astype(float)

    def errors(self) -> jax.Array:
        return self.table(self.site["value"] - centre_of(self.site["fn"]))

    def log_densities(self, value: PyTree = None, scale: PyTree = 1.0) -> jax.Array:
        """(row,): of the observed values, or of another `value`."""
        return self.terms(value, scale).sum(axis=1)

    def terms(self, value: PyTree = None, scale: PyTree = 1.0) -> jax.Array:
        """(row, term): the same before the sum. There is a term for each column, unless the columns are one event."""
        distribution = self.site["fn"]
        shape = whole_shape(self.site)
        terms = _terms(distribution, self.site["value"] if value is None else value)
        terms = _along_batch(scale, distribution) * terms
        rows = jnp.moveaxis(jnp.broadcast_to(terms, shape[: len(shape) - bare(distribution).event_dim]), self.axis, 0)
        return rows.reshape(len(rows), -1)

    def log_masses(self) -> jax.Array:
        """(row,): of the values within a half of the observed ones. NaN unless the distribution has a `cdf`."""
        law, value = bare(self.site["fn"]), self.site["value"]
        with suppress(NotImplementedError):
            if not law.event_dim:
                own = ranges_of(law)[0]
                below = jnp.where(
                    value - 0.5 <= (-math.inf if own.least is None else own.least), 0, law.cdf(value - 0.5)
                )
                mass = self.table(law.cdf(value + 0.5) - below)
                # Far out in a tail the difference is lost in rounding, and the density there is as good.
                return jnp.where(mass > 1e-12, jnp.log(mass), self.table(law.log_prob(value))).sum(axis=1)
        return jnp.full(len(self.table(value)), jnp.nan)

    def unmasked_log_density(self) -> jax.Array:
        """Of all its values together, as if no mask left any out."""
        return jnp.sum(bare(self.site["fn"]).log_prob(self.site["value"]))

    def counted(self) -> jax.Array:
        """(row, column): false where a mask leaves the value out of the likelihood."""
        return self.table(_unmasked(self.site["fn"])) > 0

    def drawn(self, key: jax.Array) -> jax.Array:
        """(row, column): a draw from the distribution."""
        distribution = bare(self.site["fn"])
        shape = whole_shape(self.site)
        return self.table(distribution.expand(shape[: len(shape) - distribution.event_dim]).sample(key))


def _unmasked(distribution: Any) -> jax.Array:
    """With the axes of its values. A distribution that masks some values by itself says which, as `counted`."""
    if distribution is bare(distribution):
        return jnp.asarray(getattr(distribution, "counted", True))
    found = _unmasked(distribution.base_dist)
    if isinstance(distribution, dist.MaskedDistribution):
        return found & jnp.reshape(distribution._mask, jnp.shape(distribution._mask) + (1,) * distribution.event_dim)
    return found


def _along_batch(values: PyTree, distribution: dist.Distribution) -> jax.Array:
    """From the distribution's batch shape to that of the bare one."""
    return jnp.reshape(values, jnp.shape(values) + (1,) * (distribution.event_dim - bare(distribution).event_dim))


def _terms(distribution: Any, value: PyTree) -> jax.Array:
    """The log density before `to_event` sums it."""
    if distribution is bare(distribution):
        return distribution.log_prob(value)
    terms = _terms(distribution.base_dist, value)
    if isinstance(distribution, dist.MaskedDistribution):
        return jnp.where(_along_batch(distribution._mask, distribution), terms, 0)
    return terms
