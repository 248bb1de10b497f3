"""The groups of a trace that come from the user's own model, and its leave-future-out scores."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import jax
import numpy as np
import xarray as xr

from paclti.common.errors import InputError
from paclti.common.kinds import PyTree
from paclti.core.losses import Losses
from paclti.core.predictors import Predictors, over
from paclti.core.problem import Problem
from paclti.core.scores import FutureScores, Weighed, from_draws, has_whole_outputs, rows_to_score
from paclti.data.record import Record, Span
from paclti.inference.ladder import Ladder
from paclti.inference.target import Values
from paclti.inference.traces import DRAW, Groups, Variables, draws_group, group
from paclti.own_model.call import Call, OwnModel
from paclti.own_model.draws import ModelDraws
from paclti.own_model.runner import Program, Runner
from paclti.posteriors.model_check import model_check
from paclti.posteriors.predictive import gaussian_noise, predictive_groups
from paclti.stepping.sites import is_latent

_BASE_DRAWS = 500
_SCORED_VALUES = 2**21  # draws × rows, held at once


def future_scores(runner: Runner, ladder: Ladder, record: Record) -> FutureScores:
    """From the draws of all rungs, each with its weight under π."""
    split = rows_to_score(record)
    rungs = [ladder.rungs[at].draws.values for at in ladder.tilts]
    pooled = {
        name: np.concatenate([np.concatenate(each[name]) for each in rungs])[None] for name in runner.model.call.shapes
    }
    with np.errstate(divide="ignore"):
        log_weights = np.log(ladder.pooled().mbar.weights(0.0)).clip(-1e100)
    size = max(1, _SCORED_VALUES // runner.longest)
    draws = ModelDraws(runner, pooled)
    is_whole = all(each.is_whole for each in runner.model.call.columns)
    needs_masses = has_whole_outputs(record) and not is_whole

    def batches() -> Iterator[Weighed]:
        for batch, weights in zip(
            draws.batches(size), np.split(log_weights, range(size, len(log_weights), size)), strict=True
        ):
            read = functools.partial(batch.over, record.origin.dataset, (*split.prior, *split.scored))
            yield Weighed(
                weights, read(runner.log_densities).sum(axis=-1), read(runner.log_masses) if needs_masses else None
            )

    return from_draws(split, batches())._replace(is_whole=bool(np.any(draws.support.is_whole)))


def model_groups(problem: Problem, runner: Runner, latent: Values, posterior: Losses, prior: Losses) -> Groups:
    spans = problem.record.split.scored
    groups = predictions(problem, runner, {"posterior": posterior, "prior": prior}, spans)
    flat = np.concatenate([each.reshape(*each.shape[:2], -1) for each in latent.values()], axis=-1)
    groups["latent"] = group({"values": ((*DRAW, "latent"), flat)})
    if isinstance(posterior.predictors, ModelDraws):
        groups["model_check"] = model_check(posterior.predictors, problem.record)
    if not problem.settings.log_likelihood:
        return groups
    if not runner.sites:
        raise InputError(
            "The model's likelihood is a bare factor, with no term for each row. Leave log_likelihood out."
        )
    draws = ModelDraws(runner, latent)
    dataset = problem.record.origin.dataset
    batches = list(draws.batches(max(1, _SCORED_VALUES // runner.longest)))
    by_row = np.nan_to_num(
        np.concatenate([each.over(dataset, spans, runner.log_densities) for each in batches]), neginf=-np.inf
    )
    by_site: Variables = {
        _name(site): ((*DRAW, "scored_row"), by_row[..., index].reshape(*draws.shape, -1))
        for index, site in enumerate(runner.sites)
    }
    rows = runner.model.prepared(max(dataset.segments, key=len)[:])
    call = runner.model.call
    others = [runner.details(each.flat, rows).others for each in batches]
    matrices = set("ABKCD") - set(call.shapes) if call.records_matrices else set()
    priors = [name for name in others[0] if name not in {*call.other_likelihoods, *matrices}]
    log_prior = {_name(name): np.concatenate([each[name] for each in others]).reshape(draws.shape) for name in priors}
    return groups | {"log_likelihood": group(by_site), "log_prior": draws_group(log_prior)}


def latent_of(held: xr.Dataset, call: Call) -> Values:
    """From the `latent` group."""
    flat = held["values"].values
    pieces = np.split(flat, np.cumsum([math.prod(shape) for shape in call.shapes.values()])[:-1], axis=-1)
    return {
        name: each.reshape(*flat.shape[:2], *shape)
        for (name, shape), each in zip(call.shapes.items(), pieces, strict=True)
    }


def predictions(
    problem: Problem, runner: Runner, sources: Mapping[str, Losses | None], spans: Sequence[Span]
) -> Groups:
    """With the model's own noise. What a site observes of the outputs is there under its own name too."""
    record = problem.record
    gaussian = gaussian_noise(record, problem.pilot.noise)

    def noise(draws: Predictors, spans: Sequence[Span], rng: np.random.Generator) -> np.ndarray:
        if isinstance(draws, ModelDraws):

            def drawn(rows: np.ndarray, step: int) -> np.ndarray:
                predicted = draws.predicted(rows, step)
                return predicted.drawn(int(rng.integers(2**62))) - predicted.outcomes

            with suppress(InputError):  # a distribution of the user's own may have no sampler
                return np.concatenate(list(over(draws, record.origin.dataset, spans, drawn)), axis=1)
        return gaussian(draws, spans, rng)

    groups = predictive_groups(problem, sources, spans, noise)
    for site in runner.sites:
        columns = enumerate(runner.model.call.columns)
        outputs = [index for index, each in columns if each.site == site and each.is_output]
        for name, held in groups.items():
            if outputs and "y" in held and _name(site) not in held.variables:
                scored = _name(f"{record.dataset.outputs[outputs[0]]}_scored")
                own = held["y"].isel(output=outputs[0], drop=True) if len(outputs) == 1 else held["y"]
                groups[name] = held.assign({_name(site): held[scored] if len(outputs) == 1 and scored in held else own})
    return groups


def base_prior(runner: Runner, rows: np.ndarray, rng: np.random.Generator) -> ModelDraws | None:
    """Draws of the model's priors as they are written. None if one of them is improper."""
    model: OwnModel = runner.model

    def one(seed: PyTree, rows: PyTree) -> PyTree:
        sites = model.run(rows, lambda site: None, jax.random.wrap_key_data(seed, impl="threefry2x32"))
        return {name: site["value"] for name, site in sites.items() if is_latent(site)}

    try:
        values = Program(jax.vmap(one, (0, None)), model)(
            rng.integers(2**32, size=(_BASE_DRAWS, 2), dtype=np.uint32), rows
        )
    except NotImplementedError:
        return None
    return ModelDraws(runner, {name: each[None] for name, each in values.items()})


def _name(site: str) -> str:
    """NetCDF allows no slash."""
    return site.replace("/", ".")
