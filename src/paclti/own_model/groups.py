"""The groups of a trace that come from the user's own model, and its leave-future-out scores."""

import functools
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress

import jax
import numpy as np
import xarray as xr

from paclti.common.errors import InputError
from paclti.common.kinds import PyTree
from paclti.core.losses import Losses
from paclti.core.predictors import Predictors
from paclti.core.problem import Problem
from paclti.core.scores import FutureScores, from_draws, rows_to_score
from paclti.data.record import Record, Span
from paclti.inference.ladder import Ladder
from paclti.inference.target import Values
from paclti.inference.traces import DRAW, Groups, Variables, draws_group, group
from paclti.own_model.call import Call, OwnModel
from paclti.own_model.draws import ModelDraws, Program, Runner
from paclti.posteriors.predictive import gaussian_noise, predictive_groups
from paclti.stepping.sites import is_latent

_BASE_DRAWS = 100
_CHECKED_ROWS = 200  # that are saved, to tell the model from another after loading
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
    densities = (
        batch.over(record.origin.dataset, (*split.prior, *split.scored), runner.log_densities).sum(axis=-1)
        for batch in ModelDraws(runner, pooled).batches(size)
    )
    return from_draws(split, zip(np.split(log_weights, range(size, len(log_weights), size)), densities, strict=True))


def model_groups(problem: Problem, runner: Runner, latent: Values, posterior: Losses, prior: Losses) -> Groups:
    spans = problem.record.split.scored
    groups = predictions(problem, runner, {"posterior": posterior, "prior": prior}, spans)
    flat = np.concatenate([each.reshape(*each.shape[:2], -1) for each in latent.values()], axis=-1)
    groups["latent"] = group({"values": ((*DRAW, "latent"), flat)})
    if isinstance(posterior.predictors, ModelDraws) and not posterior.predictors.linear:
        rows = max(problem.record.origin.dataset.segments, key=len)[: 2 * runner.model.call.start + _CHECKED_ROWS]
        errors = posterior.predictors.select(np.s_[:1, :1]).errors(rows, 0)[0]
        groups["model_check"] = group({"rows": (("row", "channel"), rows), "errors": (("row", "output"), errors)})
    if not problem.settings.log_likelihood:
        return groups
    if not runner.sites:
        raise InputError(
            "The model's likelihood is a bare factor, with no term for each row. Leave log_likelihood out."
        )
    draws = ModelDraws(runner, latent)
    dataset = problem.record.origin.dataset
    batches = list(draws.batches(max(1, _SCORED_VALUES // runner.longest)))
    by_row = np.concatenate([each.over(dataset, spans, runner.log_densities) for each in batches])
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


def require_same_model(draws: ModelDraws, check: xr.Dataset) -> None:
    """The `model_check` group holds the record's first rows, and the first draw's errors on them."""
    other = InputError(
        "This is not the certificate's model: it predicts otherwise. Give that one, with its model_kwargs."
    )
    try:
        errors = draws.select(np.s_[:1, :1]).errors(check["rows"].values, 0)[0]
    except Exception as error:  # the user's code may raise anything
        raise other from error
    if not np.allclose(errors, check["errors"].values, rtol=1e-4, atol=1e-6 * np.abs(check["rows"].values).max()):
        raise other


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
            with suppress(NotImplementedError):  # a distribution of the user's own may have no sampler
                return draws.over(record.origin.dataset, spans, functools.partial(runner.noise, rng=rng))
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
