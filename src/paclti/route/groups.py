"""The groups of a trace. docs/files.md describes them."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from paclti.divergence.traces import DRAW, Groups, Variables, draws_group, group, ladder_variables
from paclti.evidence.predictors import Predictors
from paclti.families.family import IMPULSE_LAGS, Problem
from paclti.posteriors.posterior import Posterior, RungTrace, SiteLabels
from paclti.route.likelihood import likelihood_groups
from paclti.route.predictive import predictive_groups
from paclti.systems.differences import folded
from paclti.systems.forecast import steady_state_gains
from paclti.systems.lti import StateSpace, first_terms


def groups_for(problem: Problem, posterior: Posterior, models: Mapping[str, Predictors]) -> Groups:
    lags = IMPULSE_LAGS if posterior.foreign else problem.family.impulse_lags + problem.settings.difference
    details = posterior.details
    groups = {
        "posterior": _predictor_group(problem, posterior.draws, lags, details.sites),
        "sample_stats": draws_group(details.sample_stats | {"log_ratio": posterior.log_ratio}),
        "prior": _predictor_group(problem, posterior.sample.prior, lags, posterior.prior.sites),
        "models": _models_group(problem, models),
    }
    if details.parameters:
        flat = {"u": details.parameters.u, "gains": details.parameters.gains}
        groups["unconstrained_posterior"] = draws_group({name: each for name, each in flat.items() if each.size})
    if posterior.prior.u.size:
        groups["unconstrained_prior"] = draws_group({"u": posterior.prior.u})
    if posterior.ladder:
        groups["sample_stats_prior"] = draws_group(posterior.ladder[0.0].sample_stats)
        groups["ladder"] = _ladder_group(posterior.ladder)
    if problem.settings.log_likelihood:
        groups |= likelihood_groups(problem, posterior)
    if len(details.training):
        groups["training"] = group({"objective": (("step",), details.training)})
    if posterior.foreign and posterior.foreign.labels:
        groups |= {name: _labelled(groups[name], posterior.foreign.labels) for name in ("posterior", "prior")}
    sources = {"posterior": posterior.draws, "prior": posterior.sample.prior, "base_prior": posterior.prior.base}
    return groups | predictive_groups(problem, sources, problem.record.split.scored, posterior.draws.scores.covariance)


def _labelled(held: xr.Dataset, labels: SiteLabels) -> xr.Dataset:
    """With the user's own dimensions and coordinates. One whose name we use for another purpose gets an underscore."""
    ours = {axis for axis in map(str, held.dims) if "_dim_" not in axis}
    for site, axes in labels.dimensions.items():
        if site in held and held[site].dims[2:] == tuple(f"{site}_dim_{axis}" for axis in range(len(axes))) and axes:
            names = {axis: f"{axis}_" if axis in ours else axis for axis in axes}
            coordinates = {names[axis]: labels.coordinates[axis] for axis in axes if axis in labels.coordinates}
            own = group({site: ((*DRAW, *names.values()), held[site].values)}, coordinates)
            held = held.drop_dims(held[site].dims[2:]).assign(own.data_vars)
    return held


def _labels(problem: Problem) -> dict[str, list[str]]:
    data = problem.record.dataset
    driving = problem.family.n_driving
    names = {"input": data.inputs, "output": data.outputs, "past_output": data.outputs, "channel": data.names[:driving]}
    return {axis: list(each) for axis, each in names.items()}


def _matrices(problem: Problem, system: StateSpace, axes: tuple[str, ...]) -> Variables:
    """Only those that the predictor has, because empty variables crash ArviZ's plots."""
    family = problem.family
    B, K = np.split(system.B[..., : family.n_driving], [family.n_inputs], axis=-1)
    parts = {
        "A": (("state", "from_state"), system.A),
        "B": (("state", "input"), B),
        "K": (("state", "past_output"), K),
        "C": (("output", "state"), system.C),
        "D": (("output", "input"), system.D[..., : family.n_direct]),
    }
    return {name: ((*axes, *own), each) for name, (own, each) in parts.items() if each.size}


def _models_group(problem: Problem, models: Mapping[str, Predictors]) -> xr.Dataset:
    systems = [model.flat() for model in models.values()]
    stacked = folded(StateSpace(*map(np.concatenate, zip(*systems, strict=True))), problem.settings.difference)
    return group(_matrices(problem, stacked, ("model",)), {**_labels(problem), "model": list(models)})


def _predictor_group(problem: Problem, draws: Predictors, lags: int, others: Mapping[str, np.ndarray]) -> xr.Dataset:
    system = folded(draws.system, problem.settings.difference)
    response = first_terms(system.reshaped(-1), lags, problem.family.n_driving)
    own: Variables = {
        "loss": (DRAW, draws.loss),
        "impulse_response": (
            (*DRAW, "lag", "output", "channel"),
            response.reshape(*draws.loss.shape, *response.shape[1:]),
        ),
    }
    if problem.record.n_inputs and not problem.settings.difference:
        gains = steady_state_gains(system.reshaped(-1))
        own["steady_state_gain"] = (*DRAW, "output", "input"), gains.reshape(*draws.loss.shape, *gains.shape[1:])
    ours = group(own | _matrices(problem, system, DRAW), {**_labels(problem), "lag": np.arange(1, lags + 1)})
    # A name must be free, and NetCDF allows no slash in one.
    renamed = {(f"{name}_" if name in ours else name).replace("/", "."): values for name, values in others.items()}
    return ours.assign(draws_group(renamed).data_vars)


def _ladder_group(ladder: Mapping[float, RungTrace]) -> xr.Dataset:
    rungs = list(ladder.values())
    axes = ("rung", *DRAW)
    unsampled = np.full(rungs[0].loss.shape, np.nan)
    variables: Variables = {
        "inverse_temperature": (("rung",), np.array(list(ladder))),
        "loss": (axes, np.stack([rung.loss for rung in rungs])),
    }
    for name in ("diverging", "lp", "energy"):
        variables[name] = axes, np.stack([rung.sample_stats.get(name, unsampled) for rung in rungs])
    if any(not rung.tilt.slope.size and not np.array_equal(rung.tilt.level, rung.loss) for rung in rungs):
        variables["tempered"] = axes, np.stack([rung.tilt.level for rung in rungs])
    return group(variables | ladder_variables({at: rung.tilt for at, rung in ladder.items()}))


def prior_groups(problem: Problem, prior: Predictors, base_prior: Predictors | None) -> Groups:
    lags = problem.family.impulse_lags + problem.settings.difference
    sources = {"prior": prior, "base_prior": base_prior}
    predictive = predictive_groups(problem, sources, problem.record.learning_spans, problem.pilot.noise)
    return {"prior": _predictor_group(problem, prior, lags, {})} | predictive
