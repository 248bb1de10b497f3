"""The groups of a trace. docs/files.md describes them."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from paclti.divergence.traces import DRAW, Groups, Variables, draws_group, group, ladder_variables
from paclti.evidence.predictors import Predictors
from paclti.families.family import IMPULSE_LAGS, Problem
from paclti.posteriors.posterior import Posterior, RungTrace
from paclti.route.likelihood import likelihood_groups
from paclti.systems.differences import folded
from paclti.systems.lti import StateSpace, apply_responses, first_terms, impulse_response

_PREDICTIVE_ROWS = 300
_PREDICTIVE_DRAWS = 25  # a chain


def groups_for(problem: Problem, posterior: Posterior, models: Mapping[str, Predictors]) -> Groups:
    lags = IMPULSE_LAGS if posterior.given_order else problem.family.impulse_lags + problem.settings.difference
    groups = {
        "posterior": _predictor_group(problem, posterior.draws, lags, posterior.hyperparameters),
        "sample_stats": draws_group(posterior.sample_stats | {"log_ratio": posterior.log_ratio}),
        "prior": _predictor_group(problem, posterior.sample.prior, lags, posterior.prior_hyperparameters),
        "models": _models_group(problem, models),
    }
    if posterior.parameters:
        flat = {"u": posterior.parameters.u, "gains": posterior.parameters.gains}
        groups["unconstrained_posterior"] = draws_group({name: each for name, each in flat.items() if each.size})
    if posterior.prior_u is not None and posterior.prior_u.size:
        groups["unconstrained_prior"] = draws_group({"u": posterior.prior_u})
    if posterior.ladder:
        groups["sample_stats_prior"] = draws_group(posterior.ladder[0.0].sample_stats)
        groups["ladder"] = _ladder_group(posterior.ladder)
    if problem.settings.log_likelihood:
        groups |= likelihood_groups(problem, posterior)
    return groups | _predictive_groups(problem, posterior)


def _labels(problem: Problem) -> dict[str, list[str]]:
    data, driving = problem.record.dataset, problem.family.n_driving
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
    ours = group(own | _matrices(problem, system, DRAW), {**_labels(problem), "lag": np.arange(1, lags + 1)})
    # A name must be free, and NetCDF allows no slash in one.
    renamed = {(f"{name}_" if name in ours else name).replace("/", "."): values for name, values in others.items()}
    return ours.assign(draws_group(renamed).data_vars)


def _ladder_group(ladder: Mapping[float, RungTrace]) -> xr.Dataset:
    rungs, axes = list(ladder.values()), ("rung", *DRAW)
    unsampled = np.full(rungs[0].loss.shape, np.nan)
    variables: Variables = {
        "inverse_temperature": (("rung",), np.array(list(ladder))),
        "loss": (axes, np.stack([rung.loss for rung in rungs])),
    }
    for name in ("diverging", "lp", "energy"):
        variables[name] = axes, np.stack([rung.sample_stats.get(name, unsampled) for rung in rungs])
    return group(variables | ladder_variables({at: rung.tilt for at, rung in ladder.items()}))


def _predictive_groups(problem: Problem, posterior: Posterior) -> Groups:
    """The last scored rows, and some draws' one-step predictions of them plus Gaussian noise."""
    record, rng, noise = problem.record, problem.rng(8), posterior.draws.scores.covariance
    segment, start, stop = max(reversed(record.split.scored), key=lambda span: min(span.rows, _PREDICTIVE_ROWS))
    start, inputs = max(start, stop - _PREDICTIVE_ROWS), record.n_inputs
    seen = record.in_user_units().window(segment, max(0, start - len(posterior.draws.averaged)), stop)
    raw = record.origin.dataset.segments[segment][start:stop]
    labels = {**_labels(problem), "time": np.arange(start, stop)}
    groups = {"observed_data": group({"y": (("time", "output"), raw[:, inputs:])}, labels)}
    if inputs:
        groups["constant_data"] = group({"x": (("time", "input"), raw[:, :inputs])}, labels)
    left_out = raw[:, inputs:] - seen[start - stop :, inputs:]  # what the predictor does not see of the outputs
    sources = {"posterior": posterior.draws, "prior": posterior.sample.prior, "base_prior": posterior.base_prior}
    for name, draws in sources.items():
        if draws is None:
            continue
        chains, count = draws.loss.shape
        step = max(1, count // _PREDICTIVE_DRAWS)
        predicted = apply_responses(impulse_response(draws.flat(step), len(seen)), seen)[:, start - stop :] + left_out
        predicted += rng.multivariate_normal(np.zeros(len(noise)), noise, predicted.shape[:2], check_valid="ignore")
        groups[f"{name}_predictive"] = group(
            {"y": ((*DRAW, "time", "output"), predicted.reshape(chains, -1, *predicted.shape[1:]))},
            labels | {"draw": np.arange(0, count, step)},
        )
    return groups
