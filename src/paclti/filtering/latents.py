"""Which of a model's sites are latents for each row, and the model as a function of their noise."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.primitives import Messenger

from paclti.common.errors import InputError, suggestion
from paclti.common.kinds import PyTree
from paclti.inference.loss_model import bare
from paclti.stepping.sites import (
    Site,
    Sites,
    is_latent,
    is_observed,
    is_scanned,
    whole_shape,
    with_stacked_distributions,
)

Run = Callable[[], object]  # a model, with its arguments

_NORMALS = dist.Normal | dist.MultivariateNormal | dist.LowRankMultivariateNormal | dist.GaussianRandomWalk
# A latent has one value for each row if it is this near to the record's length. On a record of over `_FEW_ROWS`,
# half its length will do. Both are judgements, so that twelve months' effects on two years of rows are no state.
_NEARLY = 2
_FEW_ROWS = 120


@dataclass(frozen=True)
class Latent:
    """A site to sum out."""

    name: str
    shape: tuple[int, ...]
    dtype: Any
    axis: int | None  # of time. None for the first value of a finite state, where that is a site of its own
    law: str  # the name of its distribution
    is_gaussian: bool  # whether it is a function of standard normal noise
    choices: int  # how many values it has, if it is finite; otherwise 0
    is_scanned: bool

    @property
    def zeros(self) -> jax.Array:
        return jnp.zeros(self.shape, self.dtype)


class Survey(NamedTuple):
    """What one abstract run of a model shows."""

    latents: list[Latent]
    parameters: dict[str, PyTree]  # the shapes of the other latent sites, and of `numpyro.param` sites
    rows: int  # of the longest observed site


def time_axis(site: Site) -> int | None:
    """The longest of a site's axes, unless `scan` made one."""
    shape = whole_shape(site)
    return None if not shape else 0 if is_scanned(site) else shape.index(max(shape))


def survey(run: Run, names: Collection[str] | None) -> Survey:
    """`names` are the sites to sum out. By default they are told by their length."""
    found = []

    def any_value(site: Site) -> PyTree:
        if not is_latent(site):
            return None
        distribution = site["fn"]
        zeros = jnp.zeros(
            distribution.shape(site["kwargs"]["sample_shape"]), int if distribution.support.is_discrete else float
        )
        return distribution.support.feasible_like(zeros).astype(zeros.dtype)

    def inspect() -> dict[str, PyTree]:
        sites = sites_of(handlers.substitute(handlers.seed(run, 0), substitute_fn=any_value))
        lengths = {
            name: whole_shape(site)[axis]
            for name, site in sites.items()
            if site["type"] == "sample" and (axis := time_axis(site)) is not None
        }
        rows = max((size for name, size in lengths.items() if is_observed(sites[name])), default=0)
        unobserved = [name for name, site in sites.items() if is_latent(site)]
        for name in set(names or ()) - set(unobserved):
            raise InputError(f"The model has no latent site {name!r} to sum out.{suggestion(name, unobserved)}")
        if names and not rows and any(map(is_observed, sites.values())):  # so that such a likelihood is refused
            rows = max(lengths.get(name, 0) for name in names)
        by_length = [name for name in unobserved if _is_as_long(lengths.get(name, 0), rows)]
        latents = [_latent(sites[name], time_axis(sites[name])) for name in (by_length if names is None else names)]
        if any(each.choices for each in latents):
            others = [_latent(sites[name], None) for name in unobserved if name not in {each.name for each in latents}]
            latents += [each for each in others if each.choices]
        found.append((latents, rows))
        return {
            name: site["value"]
            for name, site in sites.items()
            if (is_latent(site) or site["type"] == "param") and name not in {each.name for each in latents}
        }

    parameters = jax.eval_shape(inspect)
    latents, rows = found[0]
    return Survey(latents, parameters, rows)


def _is_as_long(length: int, rows: int) -> bool:
    return rows > 2 * _NEARLY and (length >= rows - _NEARLY or (rows > _FEW_ROWS and 2 * length > rows))


def _latent(site: Site, axis: int | None) -> Latent:
    law = bare(site["fn"])
    choices = 0
    if isinstance(law, dist.CategoricalProbs | dist.CategoricalLogits | dist.BernoulliProbs | dist.BernoulliLogits):
        choices = len(law.enumerate_support(expand=False))
    value = jnp.asarray(site["value"])
    name = type(law).__name__
    return Latent(site["name"], value.shape, value.dtype, axis, name, _is_gaussian(law), choices, is_scanned(site))


def _is_gaussian(distribution: Any) -> bool:
    law = bare(distribution)
    return _is_gaussian(law.base_dist) if isinstance(law, dist.TransformedDistribution) else isinstance(law, _NORMALS)


def sites_of(run: Run) -> Sites:
    """Of one run, which no handler outside sees."""
    with handlers.block():
        return with_stacked_distributions(handlers.trace(run).get_trace())


def _from_noise(distribution: Any, noise: jax.Array) -> jax.Array:
    law = bare(distribution)
    if isinstance(law, dist.Normal):
        return law.loc + law.scale * noise
    if isinstance(law, dist.GaussianRandomWalk):
        return jnp.cumsum(jnp.expand_dims(law.scale, -1) * noise, axis=-1)
    if isinstance(law, dist.GaussianStateSpace):  # its base repeats the covariance for every row, as if it changed
        return law.transforms[0](noise @ law.scale_tril.mT)
    if isinstance(law, dist.TransformedDistribution):
        value = _from_noise(law.base_dist, noise)
        for transform in law.transforms:
            value = transform(value)
        return value
    return law.loc + (law.scale_tril * noise[..., None, :]).sum(axis=-1)


class WithNoise(Messenger):
    """Sets each Gaussian latent to what its standard normal `noise` gives, and any other to that array itself."""

    def __init__(self, run: Callable[..., Any], latents: Collection[Latent], noise: Mapping[str, PyTree]) -> None:
        self._latents = {each.name: each for each in latents if each.name in noise}
        self._noise = noise
        super().__init__(run)

    def process_message(self, msg: Site) -> None:
        if msg["type"] == "control_flow":
            self._enter_scan(msg)
        elif msg["type"] == "sample" and not is_scanned(msg) and (latent := self._named(msg["name"])):
            noise = self._noise[latent.name]
            msg["value"] = _from_noise(msg["fn"], noise) if latent.is_gaussian else noise

    def _named(self, name: str) -> Latent | None:
        """Inside a `scan`, a site does not yet have the prefix of a scope outside it."""
        scoped = (each for whole, each in self._latents.items() if each.is_scanned and whole.endswith(f"/{name}"))
        return self._latents.get(name) or next(scoped, None)

    def _enter_scan(self, message: Site) -> None:
        step, initial, rows, length, reverse = message["args"]
        length = len(jax.tree.leaves(rows)[0]) if length is None else length
        own = {
            name: self._noise[name]
            for name, each in self._latents.items()
            if each.is_scanned and each.shape[0] == length
        }
        if own:

            def with_noise(carry: PyTree, row: PyTree) -> PyTree:
                return WithNoise(step, self._latents.values(), row[1])(carry, row[0])

            message["args"] = with_noise, initial, (rows, own), length, reverse
            message["has_noise"] = True
