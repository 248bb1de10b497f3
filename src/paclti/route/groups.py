"""The groups of a trace. docs/files.md describes them."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from paclti.core.losses import Losses
from paclti.core.problem import Problem
from paclti.core.scores import scores_group
from paclti.divergence.traces import DRAW, Groups, Variables, draws_group, group, ladder_variables
from paclti.families.family import IMPULSE_LAGS, Family
from paclti.posteriors.posterior import Fit, RungTrace, SiteLabels
from paclti.results.trace import without_repeats
from paclti.route.likelihood import likelihood_groups
from paclti.route.predictive import gaussian_noise, predictive_groups
from paclti.systems.differences import folded
from paclti.systems.filters import Systems, systems_of
from paclti.systems.forecast import steady_state_gains
from paclti.systems.lti import StateSpace, first_terms


def groups_for(problem: Problem, posterior: Fit, models: Mapping[str, Losses]) -> Groups:
    lags = _impulse_lags(problem)
    is_derived = bool(posterior.foreign and not posterior.foreign.has_own_matrices)
    details = posterior.details
    groups = {
        "posterior": _predictor_group(problem, posterior.draws, lags, details.sites, is_derived),
        "sample_stats": draws_group(details.sample_stats | {"log_ratio": posterior.log_ratio}),
        "prior": _predictor_group(problem, posterior.sample.prior, lags, posterior.prior.sites, is_derived),
    }
    if systems_of(posterior.draws):
        groups["models"] = _models_group(problem, models)
    for name, draws in (("posterior", posterior.draws), ("prior", posterior.sample.prior)):
        if (systems := systems_of(draws)) and systems.intercept is not None:
            groups[f"{name}_predictors"] = _derived_group(problem, systems)
    if posterior.scores:
        groups["scores"] = scores_group(posterior.scores, problem.record)
    if details.parameters:
        flat = {"u": details.parameters.u, "gains": details.parameters.gains}
        groups["unconstrained_posterior"] = draws_group({name: each for name, each in flat.items() if each.size})
    if posterior.prior.u.size:
        groups["unconstrained_prior"] = draws_group({"u": posterior.prior.u})
    if posterior.ladder:
        groups["sample_stats_prior"] = draws_group(posterior.ladder[0.0].sample_stats)
        groups["ladder"] = _ladder_group(posterior.ladder)
    if problem.settings.log_likelihood and not posterior.own_groups:
        groups |= likelihood_groups(problem, posterior)
    if len(details.training):
        groups["training"] = group({"objective": (("step",), details.training)})
    if posterior.foreign and posterior.foreign.labels:
        groups |= {name: _labelled(groups[name], posterior.foreign.labels) for name in ("posterior", "prior")}
    if posterior.own_groups:
        return groups | posterior.own_groups
    sources = {"posterior": posterior.draws, "prior": posterior.sample.prior, "base_prior": posterior.prior.base}
    return groups | predictive_groups(
        problem, sources, problem.record.split.scored, gaussian_noise(problem.record, posterior.draws.scores.covariance)
    )


def _impulse_lags(problem: Problem) -> int:
    family = problem.structure
    return family.impulse_lags + problem.settings.difference if isinstance(family, Family) else IMPULSE_LAGS


def _derived_group(problem: Problem, systems: Systems) -> xr.Dataset:
    assert systems.intercept is not None
    held = group(
        _matrices(problem, systems.system, DRAW) | {"intercept": ((*DRAW, "output"), systems.intercept)},
        _labels(problem),
    )
    return held.assign({name: without_repeats(held[name]) for name in "AC"})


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
    driving = problem.structure.n_driving
    names = {"input": data.inputs, "output": data.outputs, "past_output": data.outputs, "channel": data.names[:driving]}
    return {axis: list(each) for axis, each in names.items()}


def _matrices(problem: Problem, system: StateSpace, axes: tuple[str, ...]) -> Variables:
    """Only those that the predictor has, because empty variables crash ArviZ's plots."""
    family = problem.structure
    B, K = np.split(system.B[..., : family.n_driving], [family.n_inputs], axis=-1)
    parts = {
        "A": (("state", "from_state"), system.A),
        "B": (("state", "input"), B),
        "K": (("state", "past_output"), K),
        "C": (("output", "state"), system.C),
        "D": (("output", "input"), system.D[..., : family.n_direct]),
    }
    return {name: ((*axes, *own), each) for name, (own, each) in parts.items() if each.size}


def _models_group(problem: Problem, models: Mapping[str, Losses]) -> xr.Dataset:
    each = [systems for model in models.values() if (systems := systems_of(model))]
    stacked = StateSpace(*map(np.concatenate, zip(*(systems.flat for systems in each), strict=True)))
    variables = _matrices(problem, folded(stacked, problem.settings.difference), ("model",))
    if each[0].intercept is not None:
        variables["intercept"] = ("model", "output"), -np.concatenate([systems.bias for systems in each])
    return group(variables, {**_labels(problem), "model": list(models)})


def _predictor_group(
    problem: Problem, draws: Losses, lags: int, others: Mapping[str, np.ndarray], is_derived: bool = False
) -> xr.Dataset:
    """Matrices that are derived from a user's model are kept apart."""
    own: Variables = {"loss": (DRAW, draws.loss)}
    if systems := systems_of(draws):
        system = folded(systems.system, problem.settings.difference)
        response = first_terms(system.reshaped(-1), lags, problem.structure.n_driving)
        own["impulse_response"] = (
            (*DRAW, "lag", "output", "channel"),
            response.reshape(*draws.loss.shape, *response.shape[1:]),
        )
        if problem.record.n_inputs and not problem.settings.difference:
            gains = steady_state_gains(system.reshaped(-1))
            own["steady_state_gain"] = (*DRAW, "output", "input"), gains.reshape(*draws.loss.shape, *gains.shape[1:])
        own |= {} if is_derived else _matrices(problem, system, DRAW)
    ours = group(own, {**_labels(problem), "lag": np.arange(1, lags + 1)})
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


def prior_groups(problem: Problem, prior: Losses, base_prior: Losses | None) -> Groups:
    lags = _impulse_lags(problem)
    sources = {"prior": prior, "base_prior": base_prior}
    predictive = predictive_groups(
        problem, sources, problem.record.learning_spans, gaussian_noise(problem.record, problem.pilot.noise)
    )
    return {"prior": _predictor_group(problem, prior, lags, {})} | predictive
