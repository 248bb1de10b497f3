"""A posterior as a trace that holds all that `bound` and `renyi_divergence` need."""

import json
from dataclasses import asdict
from typing import Any

import numpy as np

from paclti.bounds.ingredients import Estimate, ingredients
from paclti.bounds.residuals import Residuals, Scores, settled_residuals
from paclti.data.record import washout_rows
from paclti.divergence.traces import PlainTrace, draws_group
from paclti.posterior.problem import Problem
from paclti.settings import GUIDES
from paclti.workflow import assess, groups
from paclti.workflow.gibbs import GibbsFit, Posterior
from paclti.workflow.single import STORED_KINDS, pick_models

_CORRELATION_LAGS = 25


def build_trace(fit: GibbsFit, posterior: Posterior, selection: list[dict[str, Any]] | None) -> PlainTrace:
    problem, prior = fit.problem, fit.ladder.rungs[0.0]
    with fit.progress.stage("Computing the bounds and checking their assumptions"):
        averaged, scores = fit.averaged(posterior.draws)
        averaged_loss = float(np.trace(problem.weights @ scores.covariance @ problem.weights.T))
        residuals = settled_residuals(problem.record, averaged, problem.weights, averaged_loss)
        constants = fit.constants(posterior.draws)
        parts = ingredients(fit.prior_constants, constants, posterior.squared_v, fit.evidence.terms)
        models, figures = pick_models(fit, posterior, averaged)

        drawn = groups.predictor_group(fit, posterior.draws)
        # Resampled draws look independent, so the chains that they came from are judged instead.
        judged = groups.predictor_group(fit, fit.rung.draws) if posterior.method == "optimal" else drawn
        chained = bool(fit.target.dimension) and posterior.method not in GUIDES
        health, unsettled = assess.sampler_health(
            fit, judged.variables["loss"][1], judged.variables["impulse_response"][1], chained
        )
        notices = assess.data_notices(fit, posterior, averaged, scores, residuals)
        notices += unsettled + assess.fitting_notices(fit, posterior, parts.prior_pareto_k)

        summary = _description(fit, posterior, scores) | {"sampler": health} | posterior.details
        if problem.settings.generator:
            summary["true_loss"] = float(constants.true_loss.mean())
        if selection:
            summary["selection"] = selection
        metadata = json.dumps(
            {
                "format": 1,
                "summary": summary,
                "notices": notices,
                "terms": fit.evidence.terms,
                "ingredients": parts,
                "divergence": None if posterior.draws is fit.rung.draws else asdict(posterior.divergence),
                "models": figures | {"average": {"empirical_loss": averaged_loss}},
                "error_covariance": scores.covariance.tolist(),
                "correlations": _correlations(residuals, problem.record.n_inputs),
                "curve": fit.curve,
            }
        )
        flat = {name: posterior.draws.values[name] for name in ("u", "gains")}
        return PlainTrace(
            {
                "posterior": drawn,
                "sample_stats": draws_group(posterior.statistics | {"log_ratio": posterior.log_ratio}),
                "prior": groups.predictor_group(fit, prior.draws),
                "sample_stats_prior": draws_group(prior.statistics),
                "unconstrained_posterior": draws_group({name: each for name, each in flat.items() if each.size}),
                "ladder": groups.ladder_group(fit),
                "models": groups.models_group(fit, models, STORED_KINDS),
                **groups.predictive_groups(fit, posterior.draws, scores.covariance, len(averaged)),
            },
            metadata,
        )


def _description(fit: GibbsFit, posterior: Posterior, scores: Scores) -> dict[str, Any]:
    problem, loss = fit.problem, Estimate.of_mean(posterior.draws.loss)
    record, inputs = problem.record, problem.record.n_inputs
    covariance = record.dataset.moments[1][inputs:, inputs:]
    return {
        "format": 1,
        "method": posterior.method,
        "family": problem.structure.family,
        "order": problem.structure.order,
        "inputs": record.dataset.inputs,
        "outputs": record.dataset.outputs,
        "prior_rows": record.split.prior_rows,
        "rows_scored": problem.rows,
        "segments": len(record.split.scored),
        "inverse_temperature": fit.inverse_temperature,
        "confidence": problem.settings.confidence,
        "evidence": problem.settings.evidence,
        "bound": problem.settings.bound,
        "empirical_loss": loss.value,
        "empirical_loss_mcse": loss.error,
        "output_variance": float(np.trace(problem.weights @ covariance @ problem.weights.T)),
        "persistence_loss": scores.persistence,
        "loss_per_output": dict(zip(record.dataset.outputs, np.diag(scores.covariance).tolist(), strict=True)),
        "true_loss": None,
        "offsets": {"inputs": record.offsets[:inputs].tolist(), "outputs": record.offsets[inputs:].tolist()},
        "settings": _resolved(problem, getattr(fit.target, "prior_scale", "auto"), posterior.method),
        "candidates": problem.candidates,
        "custom_prior": problem.settings.prior is not None,
        "process": fit.evidence.description,
    }


def _resolved(problem: Problem, prior_scale: float | str, method: str) -> dict[str, Any]:
    """The keywords that the summary does not hold at its top, in a form that `certify` takes."""
    settings, record = problem.settings, problem.record
    washouts = {washout_rows(span.rows, settings.washout) for span in record.whole}
    delays = record.delays[: record.n_inputs].tolist()
    as_given = ("past_outputs", "feedthrough", "prior_fraction", "max_pole", "standardize", "gaussian")
    return {name: getattr(settings, name) for name in (*as_given, "chains", "draws", "warmup", "seed")} | {
        "delay": delays if len(set(delays)) > 1 else max(delays, default=0),
        "weights": None if settings.weights is None else problem.weights.tolist(),
        "prior_inverse_temperature": problem.prior_temperature,
        "prior_scale": prior_scale,
        "washout": washouts.pop() if len(washouts) == 1 else settings.washout,
        "generator": settings.generator and settings.generator.to_dict(),
        "limits": settings.limits and settings.limits.to_dict(),
        "objective": settings.objective if method in GUIDES and method != "laplace" else "elbo",
        "exact_gains": settings.exact_gains and method in GUIDES,
        "sample_time": settings.sample_time or record.dataset.sample_time,
    }


def _correlations(residuals: Residuals, inputs: int) -> dict[str, Any]:
    """Of each error with its own past and with each input's past, as [output][source][lag − 1]."""
    both = np.hstack([residuals.errors, residuals.signals[:, :inputs]])
    unit = (both - both.mean(axis=0)) / both.std(axis=0).clip(1e-300)
    outputs, lags = residuals.errors.shape[1], range(1, min(_CORRELATION_LAGS, len(unit) - 1) + 1)
    table = np.stack([unit[lag:, :outputs].T @ unit[:-lag] / len(unit) for lag in lags], axis=-1)
    return {
        "rows": len(unit),
        "values": [[row[index].tolist(), *row[outputs:].tolist()] for index, row in enumerate(table)],
    }
