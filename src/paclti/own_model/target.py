"""A user's model as a target for the ladder.

π is the model's posterior given the prior rows, and U = ln p(θ, prior rows) − ln p(θ, all rows). Then π·exp(−tU) is π
at t = 0 and the ordinary posterior at t = 1. Priors may be scaled by the data, since π is given only the prior rows.
"""

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions.transforms import biject_to

from paclti.common.kinds import PyTree
from paclti.common.settings import Settings
from paclti.data.dataset import Dataset
from paclti.data.record import Record, Span
from paclti.inference.compiled import Compiled
from paclti.inference.loss_model import WIDEST
from paclti.inference.mbar import Tilt
from paclti.inference.modes import Mode, evidence_bound, explore, find_modes, gaussian_fit
from paclti.inference.nuts import Sampler
from paclti.inference.target import Draws, Target, Values
from paclti.own_model.call import OwnModel
from paclti.own_model.causality import Probed, near_centre
from paclti.own_model.runner import block_for, in_blocks
from paclti.stepping.sites import ByRow, Site, Sites, is_latent, is_observed, log_density_of, scale_of

_DESCENTS = 8  # few, because each of a user's gradients runs over the rows
MOST_KEPT = 2**23  # rows × draws, up to which deterministic sites with a value for each row stay in the trace


class Segments(NamedTuple):
    """Of one length. Rows that were padded, or whose outputs are missing, do not count."""

    rows: np.ndarray  # (segment, row, channel)
    counts: np.ndarray  # (segment, row)


class Portion(NamedTuple):
    """Some of the record. The priors are taken with its longest segment, and the others add their likelihood."""

    longest: Segments
    others: list[Segments]


def portion_of(model: OwnModel, dataset: Dataset, last: Span) -> Portion:
    """The record up to the end of `last`."""
    found = []
    for index, segment in enumerate(dataset.segments[: last.segment + 1]):
        stop = last.stop if index == last.segment else len(segment)
        rows = model.prepared(dataset.with_gaps(index, 0, stop) if model.call.takes_gaps else segment[:stop])
        is_whole = dataset.measured is None or model.call.takes_gaps
        counts = np.ones(len(rows), bool) if is_whole else np.isin(range(len(rows)), (dataset.measured or ())[index])
        found.append(Segments(rows[None], counts[None]))
    longest, *others = sorted(found, key=lambda each: -each.counts.size)

    def size_of(each: Segments) -> int:
        """Few sizes need few copies of the model. A likelihood that is not by rows cannot be padded."""
        return each.counts.size if model.call.other_likelihoods else 2 ** math.ceil(math.log2(each.counts.size))

    groups = []
    for size, alike in itertools.groupby((each for each in others if each.counts.size > model.call.start + 1), size_of):
        padded = [
            (
                np.pad(rows, ((0, 0), (0, size - counts.size), (0, 0)), "edge"),
                np.pad(counts, ((0, 0), (0, size - counts.size))),
            )
            for rows, counts in alike
        ]
        groups.append(Segments(*map(np.concatenate, zip(*padded, strict=True))))
    return Portion(longest, groups)


def whole_record(model: OwnModel, record: Record) -> Portion:
    dataset = record.origin.dataset
    return portion_of(model, dataset, Span(len(dataset.segments) - 1, 0, len(dataset.segments[-1])))


def _log_likelihood(model: OwnModel, sites: Sites, counts: PyTree) -> PyTree:
    total = sum(log_density_of(sites[name]) for name in model.call.other_likelihoods)
    for name, axis in model.call.time_axes.items():
        terms = ByRow(sites[name], axis).log_densities(scale=scale_of(sites[name]))
        total += jnp.where(counts[len(counts) - len(terms) :], terms, 0).sum()
    return total


def _log_prior(model: OwnModel, sites: Sites) -> PyTree:
    """With any factor that reads no data."""
    likelihoods = {*model.call.time_axes, *model.call.other_likelihoods}
    total = sum(log_density_of(site) for name, site in sites.items() if is_observed(site) and name not in likelihoods)
    for site in filter(is_latent, sites.values()):  # a support may depend on the data
        total += jnp.where(jnp.all(site["fn"].support(site["value"])), log_density_of(site), -jnp.inf)
    return total


def likelihood_of_others(
    model: OwnModel, portion: Portion, values: Mapping[str, PyTree], is_trained: bool = True
) -> PyTree:
    def one(segment: PyTree) -> PyTree:
        rows, counts = segment
        return _log_likelihood(model, model.run(rows, lambda site: values[site["name"]], is_trained=is_trained), counts)

    if model.call.arrays == "traced":
        return sum(jax.lax.map(one, group).sum() for group in portion.others)
    return sum(one(segment) for group in portion.others for segment in zip(*group, strict=True))


class _Prior(NamedTuple):
    """π at one position."""

    values: dict[str, PyTree]  # of the latent sites
    log_joint: PyTree  # the model's own log density of them and the prior rows
    log_density: PyTree  # of the position, less its normaliser
    log_jacobian: PyTree


class Evaluated(NamedTuple):
    tempered: np.ndarray  # U
    log_prior: np.ndarray  # ln π of the constrained sites, less its normaliser
    sites: Values


class OwnModelTarget(Target):
    """NUTS moves all the model's latent sites together, in the unconstrained form that the prior rows give them."""

    def __init__(self, probed: Probed, record: Record, settings: Settings) -> None:
        self.model = model = probed.model
        self._seed = settings.seed
        dataset = record.origin.dataset
        self.whole = whole_record(model, record)
        self._has_prior_rows = bool(record.split.prior)
        self.early = early = portion_of(model, dataset, record.split.prior[-1]) if record.split.prior else self.whole
        self._portions = early, self.whole
        self._passed = self._portions if model.call.arrays == "traced" else None
        # Parameters that were trained on all rows stay out of π, unless the predictions are made with them.
        self._trains_prior = probed.trained_mean
        self._keeps_long_sites = self.whole.longest.counts.size * settings.chains * settings.draws <= MOST_KEPT
        centre = {name: each[0] for name, each in near_centre(model, early.longest.rows[0])[0].items()}
        self._free_shapes = {name: each.shape for name, each in centre.items()}
        self._candidates = [np.concatenate([each.ravel() for each in centre.values()])]
        self.dimension = len(self._candidates[0])
        self._widest_part: Mode | None = None
        self._hints: list[np.ndarray] = []
        self.sampler = Sampler(self._potential)
        self.sampler.prepare(self.dimension, self.data(0.0))
        self._evaluated = Compiled(jax.vmap(self._evaluate_one, (0, None)))
        self._positions = Compiled(jax.vmap(self._position_of, (0, None)))
        self._block = block_for(dataset.rows)

    def start_near(self, position: np.ndarray) -> None:
        """A further start for the rungs that have seen the scored rows."""
        self._hints = [position] if np.isfinite(position).all() else []

    def data(self, inverse_temperature: float) -> PyTree:
        return np.array(inverse_temperature, dtype=float), self._passed

    def modes(self, inverse_temperature: float) -> list[Mode]:
        """Later rungs start from the prior's optima, so that they stay where π has been sampled."""
        energy = self.sampler.energy(self.data(inverse_temperature))
        rng = np.random.default_rng([self._seed, 2])
        if self._widest_part:
            return [gaussian_fit(energy, self._widest_part, rng)]
        centre = self._candidates[0]
        if inverse_temperature == 0 or not self._has_prior_rows:
            self._candidates = explore(energy, self._candidates, rng, _DESCENTS)
        if inverse_temperature == 0:
            # In a funnel the density has no peak, or one that holds no mass.
            fitted = gaussian_fit(energy, Mode(centre, 0.0, 0.1 * np.eye(self.dimension)), rng)
            peaks = find_modes(energy, self._candidates, widest=WIDEST)
            if evidence_bound(energy, fitted, rng) > evidence_bound(energy, peaks[0], rng) + 1:
                self._widest_part = fitted
                return [fitted]
            return peaks
        return find_modes(energy, self._candidates + self._hints, widest=WIDEST)

    def complete(self, positions: np.ndarray, inverse_temperature: float, rng: np.random.Generator) -> Draws:
        tempered, _, sites = self.evaluate(np.concatenate(positions))
        shape = positions.shape[:2]
        values = {name: each.reshape(*shape, *each.shape[1:]) for name, each in sites.items()}
        return Draws(Tilt.of_loss(tempered.reshape(shape)), tempered.reshape(shape), values)

    def evaluate(self, positions: np.ndarray) -> Evaluated:
        """For flat positions."""
        found = in_blocks(lambda block: self._evaluated(block, self._passed), positions, self._block)
        return found._replace(tempered=np.nan_to_num(found.tempered, nan=1e100, posinf=1e100))

    def positions_of(self, values: Values) -> np.ndarray:
        """From flat draws of the latent sites."""
        latent = {name: np.asarray(values[name], float) for name in self._free_shapes}
        return in_blocks(lambda block: self._positions(block, self._passed), latent, 256)

    def site_of_coordinate(self) -> list[str]:
        return [name for name, shape in self._free_shapes.items() for _ in range(math.prod(shape))]

    def _given_prior_rows(self, position: jax.Array, early: Portion) -> _Prior:
        sizes = [math.prod(shape) for shape in self._free_shapes.values()]
        pieces = jnp.split(position, np.cumsum(sizes)[:-1])
        free = {
            name: piece.reshape(shape) for (name, shape), piece in zip(self._free_shapes.items(), pieces, strict=True)
        }

        def constrained(site: Site) -> PyTree:
            return biject_to(site["fn"].support)(free[site["name"]])

        sites = self.model.run(early.longest.rows[0], constrained, is_trained=self._trains_prior)
        values = {name: sites[name]["value"] for name in free}
        stretches = {
            name: biject_to(sites[name]["fn"].support).log_abs_det_jacobian(free[name], values[name]) for name in free
        }
        log_joint = _log_prior(self.model, sites)
        if self._has_prior_rows:
            log_joint += _log_likelihood(self.model, sites, early.longest.counts[0])
            log_joint += likelihood_of_others(self.model, early, values, self._trains_prior)
        # NumPyro scales a site's Jacobian with the site, and the user's own draws must be of the same density.
        scaled = sum(jnp.mean(scale_of(sites[name])) * jnp.sum(stretches[name]) for name in free)
        return _Prior(values, log_joint, log_joint + scaled, sum(jnp.sum(each) for each in stretches.values()))

    def _given_all_rows(self, values: Mapping[str, PyTree], whole: Portion) -> tuple[PyTree, Sites]:
        sites = self.model.at(whole.longest.rows[0], values)
        likelihood = _log_likelihood(self.model, sites, whole.longest.counts[0])
        return _log_prior(self.model, sites) + likelihood + likelihood_of_others(self.model, whole, values), sites

    def _potential(self, position: jax.Array, data: PyTree) -> jax.Array:
        temperature, passed = data
        early, whole = passed or self._portions
        prior = self._given_prior_rows(position, early)

        def tempered() -> jax.Array:
            return temperature * (prior.log_joint - self._given_all_rows(prior.values, whole)[0])

        # A branch, so that the scored rows cost π nothing, and cannot reach it even as a NaN.
        return jax.lax.cond(temperature > 0, tempered, lambda: jnp.zeros(())) - prior.log_density

    def _evaluate_one(self, position: jax.Array, passed: PyTree) -> Evaluated:
        early, whole = passed or self._portions
        prior = self._given_prior_rows(position, early)
        log_joint, sites = self._given_all_rows(prior.values, whole)
        left_out = () if self._keeps_long_sites else self.model.call.long_sites
        recorded: PyTree = {
            name: jnp.asarray(site["value"])
            for name, site in sites.items()
            if site["type"] == "deterministic" and name not in left_out
        }
        return Evaluated(prior.log_joint - log_joint, prior.log_density - prior.log_jacobian, prior.values | recorded)

    def _position_of(self, values: Mapping[str, PyTree], passed: PyTree) -> jax.Array:
        rows = (passed or self._portions)[0].longest.rows[0]
        sites = self.model.run(rows, lambda site: values[site["name"]], is_trained=self._trains_prior)
        return jnp.concatenate(
            [biject_to(sites[name]["fn"].support).inv(values[name]).ravel() for name in self._free_shapes]
        )
