"""The groups of a trace. docs/files.md describes them."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from paclti.core.losses import Losses
from paclti.core.matrices import Matrices
from paclti.core.problem import Problem
from paclti.core.scores import scores_group
from paclti.inference.target import Values
from paclti.inference.traces import DRAW, Groups, Variables, draws_group, group, ladder_variables
from paclti.posteriors.fit import Fit, RungTrace, SiteLabels
from paclti.posteriors.predictive import gaussian_noise, predictive_groups


def _likelihood_group(fit: Fit) -> xr.Dataset:
    """The errors count as independent between outputs, unless they were whitened together."""
    problem = fit.problem
    noise = problem.pilot.noise
    draws = fit.draws
    whitening = np.linalg.inv(np.linalg.cholesky(noise if problem.settings.noise_weights else np.diag(np.diag(noise))))
    whitened = replace(draws, evidence=draws.evidence.with_weights(whitening))
    squared = np.diff(whitened.totals(problem.record.split.scored, np.arange(problem.rows + 1)))
    log_volume = np.linalg.slogdet(whitening / math.sqrt(2 * math.pi))[1]
    return group({"y": ((*DRAW, "scored_row"), log_volume - squared / 2)})


def groups_for(fit: Fit, models: Mapping[str, Losses], matrices: Matrices | None) -> Groups:
    problem = fit.problem
    sources = {"posterior": fit.draws, "prior": fit.sample.prior}
    groups = {
        "posterior": _draws_group(problem, fit.draws, fit.sites, matrices, fit.shows_matrices),
        "sample_stats": draws_group(fit.sample_stats | {"log_ratio": fit.log_ratio}),
        "prior": _draws_group(problem, fit.sample.prior, fit.prior_sites, matrices, fit.shows_matrices),
        **(matrices.groups(problem, sources, models) if matrices else {}),
        **fit.groups,
    }
    if fit.labels:
        groups |= {name: _labelled(groups[name], fit.labels) for name in sources}
    if fit.scores:
        paid = fit.scores._replace(kl=fit.scores.kl - math.log(problem.share))
        groups["scores"] = scores_group(paid, problem.record, problem.dataset)
    if fit.ladder:
        groups["sample_stats_prior"] = draws_group(fit.ladder[0.0].sample_stats)
        groups["ladder"] = _ladder_group(fit.ladder)
    # Unless the model has its own noise, that is taken to be Gaussian.
    if problem.settings.log_likelihood and "log_likelihood" not in groups:
        groups["log_likelihood"] = _likelihood_group(fit)
    if "posterior_predictive" not in groups:
        noise = gaussian_noise(problem.record, fit.draws.scores.covariance)
        groups |= predictive_groups(
            problem, {**sources, "base_prior": fit.base_prior}, problem.record.split.scored, noise
        )
    return groups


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


def _draws_group(
    problem: Problem, draws: Losses, sites: Values, matrices: Matrices | None, shows_matrices: bool = True
) -> xr.Dataset:
    ours = draws_group({"loss": draws.loss})
    if matrices:
        ours = ours.assign(matrices.variables(problem, draws, shows_matrices).data_vars)
    # A name must be free, and NetCDF allows no slash in one.
    renamed = {(f"{name}_" if name in ours else name).replace("/", "."): values for name, values in sites.items()}
    if problem.family_name or not sites:
        return ours.assign(draws_group(renamed).data_vars)
    return draws_group(renamed).assign(_that_vary(ours).data_vars)


def _that_vary(ours: xr.Dataset) -> xr.Dataset:
    """Beside a user's own sites. A constant would only fill ArviZ's tables with an R-hat of NaN."""
    if "impulse_response" not in ours:
        return ours
    response = np.abs(ours["impulse_response"].values).max(axis=(0, 1, 3, 4))
    ours = ours.isel(lag=slice(1 + int(np.flatnonzero(response > 1e-9 * response.max()).max(initial=0))))
    derived = [name for name in ("impulse_response", "steady_state_gain") if name in ours]
    spreads = {name: ours[name].std(DRAW) / np.abs(ours[name].values).max() for name in derived}
    return ours.drop_vars([name for name, each in spreads.items() if not (each > 1e-9).all()])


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


def prior_groups(problem: Problem, prior: Losses, base_prior: Losses | None, matrices: Matrices) -> Groups:
    sources = {"prior": prior, "base_prior": base_prior}
    predictive = predictive_groups(
        problem, sources, problem.record.learning_spans, gaussian_noise(problem.record, problem.pilot.noise)
    )
    return {"prior": _draws_group(problem, prior, {}, matrices)} | predictive
