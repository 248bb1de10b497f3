"""The states that were summed out: their smoothed paths, and how far an approximate filter is from the model."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers

from paclti.common.assumptions import Finding, advice
from paclti.common.kinds import PyTree
from paclti.filtering.model import PARTICLE_GAP, Filtered
from paclti.inference.compiled import TRACING
from paclti.inference.target import Values
from paclti.own_model.call import OwnModel, with_wide_carries
from paclti.own_model.runner import Program, block_for, in_blocks, keys_for
from paclti.own_model.target import MOST_KEPT
from paclti.posteriors.fit import FilterFacts, SiteLabels

_COMPARED_DRAWS = 16
_COMPARED_ROWS = 1000
_PARTICLES = 500
_NOTABLE_SHIFT = 0.5  # posterior standard deviations; a judgement


class StatePaths(NamedTuple):
    values: Values  # (chain, draw, ...)
    axes: dict[str, int]  # of time, for each site that has one
    rows: dict[str, np.ndarray]  # which of them are kept

    def labelled(self, labels: SiteLabels | None) -> SiteLabels:
        """With each kept row's number, or with the user's own label for it."""
        dimensions, coordinates = (dict(each) for each in labels or SiteLabels({}, {}))
        given: Any = dict(coordinates)
        for name, axis in self.axes.items():
            own: Any = dimensions.setdefault(name, [f"{name}_dim_{each}" for each in range(self.values[name].ndim - 2)])
            if axis < len(own):
                has_labels = len(given.get(own[axis], ())) > self.rows[name][-1]
                coordinates[own[axis]] = (
                    np.asarray(given[own[axis]])[self.rows[name]] if has_labels else self.rows[name]
                )
        return SiteLabels(dimensions, coordinates)  # type: ignore[arg-type]


def _filtered(model: OwnModel) -> Filtered:
    assert isinstance(model.program, Filtered)
    return model.program


def _recorded(model: OwnModel, program: Callable[..., object], draw: PyTree, rows: PyTree) -> dict[str, jax.Array]:
    """The deterministic sites that `program` adds to the filtered model's own."""
    values, seed = draw
    key = jax.random.wrap_key_data(seed, impl="threefry2x32")
    sites = model.run(rows, lambda site: values[site["name"]], key, program=program)
    return {name: jnp.asarray(site["value"]) for name, site in sites.items() if site["type"] == "deterministic"}


def smoothed_paths(model: OwnModel, latent: Values, others: Values, rows: np.ndarray, seed: int) -> StatePaths:
    """One for each draw. On a long record only every so many rows are kept. `others` are in the trace already."""
    shape = next(iter(latent.values())).shape[:2]
    flat = {name: np.concatenate(each) for name, each in latent.items()}
    draws = flat, keys_for(flat, seed)
    whole = functools.partial(_recorded, model, _filtered(model).smoothed)
    with TRACING, jax.enable_x64(True):
        one = jax.tree.map(lambda each: each[0], draws)
        longer, shorter = (jax.eval_shape(functools.partial(whole, rows=own.copy()), one) for own in (rows, rows[:-1]))
    sites = {name: each for name, each in longer.items() if name not in {*others, *model.call.long_sites} and each.size}
    grows = {name: np.flatnonzero(np.not_equal(each.shape, shorter[name].shape)) for name, each in sites.items()}
    axes = {name: int(each[0]) for name, each in grows.items() if len(each)}
    step = math.ceil(max(each.size for each in sites.values()) * math.prod(shape) / MOST_KEPT)
    kept = {name: np.arange(sites[name].shape[axis])[::-step][::-1] for name, axis in axes.items()}

    def thinned(draw: PyTree, rows: PyTree) -> dict[str, jax.Array]:
        found = whole(draw, rows)
        return {name: found[name].take(kept[name], axes[name]) if name in axes else found[name] for name in sites}

    program = Program(jax.vmap(thinned, (0, None)), model)
    found = in_blocks(lambda block: program(block, rows), draws, block_for(len(rows)))
    return StatePaths({name: found[name].reshape(*shape, *found[name].shape[1:]) for name in sites}, axes, kept)


def filter_facts(model: OwnModel, latent: Values, rows: np.ndarray, seed: int) -> FilterFacts:
    with TRACING, jax.enable_x64(True), handlers.block():
        positional, by_name = model.arguments(rows.copy() if model.call.arrays != "traced" else jnp.array(rows))
        with with_wide_carries():
            analysis = _filtered(model).analysis(*positional, **by_name)
    own = analysis and analysis.filter
    facts = FilterFacts(
        exact=not own or own.is_exact,
        sites=list(model.call.summed_out),
        states=own.states if own else 0,
        kind=own.kind if own else "none",
    )
    return facts if facts.exact else _beside_particles(facts, model, latent, rows, seed)


def _beside_particles(facts: FilterFacts, model: OwnModel, latent: Values, rows: np.ndarray, seed: int) -> FilterFacts:
    """With δ the log likelihood of the model less the filter's, no posterior mean is off by more than about sd(δ)
    posterior standard deviations. Two runs at each draw tell that from the particles' own noise."""
    flat = {name: np.concatenate(each) for name, each in latent.items()}
    picked = np.linspace(0, len(next(iter(flat.values()))) - 1, _COMPARED_DRAWS).astype(int)
    twice = {name: each[np.tile(picked, 2)] for name, each in flat.items()}
    program = functools.partial(_filtered(model).beside_particles, _PARTICLES)

    def gap(draw: PyTree, rows: PyTree) -> jax.Array:
        return _recorded(model, program, draw, rows)[PARTICLE_GAP].sum()

    compiled = Program(lambda draws, rows: jax.lax.map(lambda draw: gap(draw, rows), draws), model)
    compared = rows[:_COMPARED_ROWS]
    gaps = compiled((twice, keys_for(twice, seed)), compared).reshape(2, -1)
    if not np.isfinite(gaps).all():
        return replace(facts, compared_rows=len(compared), gap=math.inf, shift=math.inf, shift_error=math.inf)
    # What δ varies by goes with the rows, so the first ones stand for all.
    products = np.prod(gaps - gaps.mean(axis=1, keepdims=True), axis=0) * (len(rows) / len(compared)) ** 2
    variance, error = products.sum() / (len(products) - 1), products.std(ddof=1) / math.sqrt(len(products))
    shift = math.sqrt(max(variance, 0))
    unbiased = gaps.mean() + np.var(gaps[0] - gaps[1]) / 4  # the logarithm of an unbiased estimate errs low
    return replace(
        facts,
        compared_rows=len(compared),
        gap=float(unbiased),
        shift=shift,
        shift_error=math.sqrt(shift**2 + error) - shift,
    )


def filter_findings(facts: FilterFacts) -> Iterator[Finding]:
    if (
        facts.shift is not None
        and facts.shift_error is not None
        and facts.shift - 2 * facts.shift_error > _NOTABLE_SHIFT
    ):
        yield advice(
            "filter_approximate",
            f"The filter that sums out {', '.join(map(repr, facts.sites))} is a poor approximation here: a particle "
            f"filter shows that a parameter's mean may be {facts.shift:.2g} standard deviations from that of the model "
            "as it is written. The bounds hold for the filtered model. For the parameters, check with NUTS on the "
            "whole model.",
        )
