"""What a trace holds of linear predictors: their matrices and responses. docs/files.md describes them."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from scipy import stats

from paclti.core.losses import Losses
from paclti.core.problem import Problem
from paclti.inference.traces import DRAW, Groups, Variables, draws_group, group, without_repeats
from paclti.linear.families.family import Family
from paclti.linear.families.marginal import Parameters, Scales
from paclti.linear.filters import IMPULSE_LAGS, systems_of
from paclti.linear.forecast import steady_state_gains
from paclti.linear.lti import StateSpace, first_terms
from paclti.linear.predictor import folded


def linear_variables(problem: Problem, draws: Losses, with_matrices: bool) -> xr.Dataset:
    """For a group of draws. It is empty unless they are linear."""
    if not (systems := systems_of(draws)):
        return xr.Dataset()
    family = problem.structure
    lags = family.impulse_lags + problem.settings.difference if isinstance(family, Family) else IMPULSE_LAGS
    flat = systems.folded.flat
    response = first_terms(flat, lags, family.n_driving)
    own: Variables = {
        "impulse_response": ((*DRAW, "lag", "output", "channel"), response.reshape(*systems.shape, *response.shape[1:]))
    }
    if problem.record.n_inputs and not problem.settings.difference:
        gains = steady_state_gains(flat)
        own["steady_state_gain"] = (*DRAW, "output", "input"), gains.reshape(*systems.shape, *gains.shape[1:])
    own |= _matrices(problem, systems.folded.system, DRAW) if with_matrices else {}
    if family.has_intercept and systems.intercept is not None:
        own["intercept"] = (*DRAW, "output"), systems.intercept
    return group(own, {**_labels(problem), "lag": np.arange(1, lags + 1)})


def linear_groups(problem: Problem, sources: Mapping[str, Losses], models: Mapping[str, Losses]) -> Groups:
    """The single `models`, and the systems that were derived from a user's model. There are none unless linear."""
    groups = {"models": _models_group(problem, models)} if all(map(systems_of, models.values())) else {}
    for name, draws in sources.items():
        if (systems := systems_of(draws)) and systems.intercept is not None and not problem.family_name:
            variables = _matrices(problem, systems.system, DRAW) | {"intercept": ((*DRAW, "output"), systems.intercept)}
            held = group(variables, _labels(problem))
            groups[f"{name}_predictors"] = held.assign({each: without_repeats(held[each]) for each in "AC"})
    return groups


def parameter_groups(posterior: Parameters, prior: Parameters) -> Groups:
    """Of our own families, in the coordinates that are sampled."""
    drawn = {
        "unconstrained_posterior": {"u": posterior.u, "gains": posterior.gains},
        "unconstrained_prior": {"u": prior.u},
    }
    present = {name: {key: each for key, each in own.items() if each.size} for name, own in drawn.items()}
    return {name: draws_group(own) for name, own in present.items() if own}


def log_prior_group(log_prior: np.ndarray, parameters: Parameters, scales: Scales | None) -> xr.Dataset:
    """The whole or its parts, and never both, because psense adds them up. `prior_rows` has any learned lag prior."""
    if scales is None:
        return draws_group({"parameters": log_prior})
    parts = {"gains": stats.norm.logpdf(parameters.gains, scale=scales.gains).sum(axis=-1)}
    if parameters.u.size:
        parts["poles"] = stats.norm.logpdf(parameters.u, scale=scales.u).sum(axis=-1)
    return draws_group(parts | {"prior_rows": log_prior - sum(parts.values())})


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
