"""From a fit to a trace that holds all that a certificate needs."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from paclti.assessment.contests import contests
from paclti.assessment.deployment import deployment, in_service, last_rows_group
from paclti.assessment.description import asked_settings, describe, fingerprint, model_free_facts
from paclti.assessment.groups import groups_for
from paclti.assessment.holdout import on_holdout
from paclti.assessment.scoring import score_contests
from paclti.bounds.claim import Claim, chosen_bound, planned_rules
from paclti.bounds.rule import Sample
from paclti.certificate.assessment import (
    DRAW,
    FORMAT,
    ONE_STEP,
    STORED_KINDS,
    Assessment,
    Correlations,
    ModelFigures,
    horizon_key,
    output_key,
)
from paclti.certificate.codec import to_json
from paclti.certificate.trace import Trace, statistics_group
from paclti.checks.case import Case, Recorded
from paclti.checks.every import Scope, checked
from paclti.common.assumptions import Finding
from paclti.common.names import GIVEN
from paclti.common.threads import return_freed_memory
from paclti.core.losses import Losses
from paclti.core.matrices import Matrices
from paclti.core.residuals import Residuals
from paclti.inference.diagnostics import Estimate, heaviest_tail, unreliable_constants
from paclti.plant.fitting import PlantFit, fitting_plant, response_group
from paclti.posteriors.fit import Fit

_CORRELATION_LAGS = 25


def assess(fit: Fit, matrices: Matrices | None, plant: PlantFit | None = None) -> Trace:
    """`plant` is given if its fit has begun already. Only linear predictors that were fitted to the rows get one."""
    if plant is None and matrices and fit.method != GIVEN:
        with fitting_plant(fit.problem) as begun:
            return assess(fit, matrices, begun)
    problem = fit.problem
    sample = fit.sample
    draws = fit.draws
    place = divmod(int(problem.rng(7).integers(draws.loss.size)), draws.loss.shape[1])
    drawn = draws.at(*place)
    models = dict(zip(STORED_KINDS, (drawn, fit.most_likely, fit.mean), strict=True))
    figures = {kind: _figures(model, draws) for kind, model in models.items()}

    rules = fit.rules
    for_draw = {rule.for_one_draw: rules[rule.for_one_draw] for rule in rules.values()}
    claim = Claim.of(sample, rules)
    tail = heaviest_tail(claim.renyi_statistics)
    case = Case(problem, sample, claim, plant.recorded if plant else Recorded(problem), matrices)
    claims = {
        ONE_STEP: _assessed(case, Scope.FIT, *fit.findings, *unreliable_constants(tail)),
        DRAW: Claim.of(Sample(sample.prior, drawn, drawn, sample.terms), for_draw),
    }
    claims[ONE_STEP] = replace(claims[ONE_STEP], scores=score_contests(case, fit))
    ahead = {
        steps: case if steps == 1 else _variant(case, functools.partial(Losses.ahead, steps=steps))
        for steps in problem.settings.horizons or ()
    }
    for steps, each in ahead.items():
        claims[horizon_key(steps)] = claims[ONE_STEP] if steps == 1 else _assessed(each, Scope.EACH_CLAIM)
    if not np.array_equal(problem.weights, [[1]]):
        for output, row in enumerate(np.eye(problem.record.n_outputs)):
            alone = functools.partial(Losses.of_output, evidence=draws.evidence.with_weights(row[None]))
            claims[output_key(output)] = checked(_variant(case, alone), Scope.EACH_OUTPUT)
    served = deployment(case, ahead)
    pairs = plant.pairs if plant else []
    return_freed_memory()  # of the threads so far, before the largest arrays are made
    groups = groups_for(fit, models, matrices) | {"statistics": statistics_group(claims)}
    groups["last_rows"] = last_rows_group(problem, served)
    if tested := problem.settings.holdout and on_holdout(problem, in_service(case, served)):
        groups["holdout"] = tested.group
        for key, found in tested.findings.items():
            claims[key] = replace(claims[key], findings=(*claims[key].findings, *found))
    assessment = Assessment(
        format=FORMAT,
        description=describe(fit, matrices),
        claims=claims,
        divergence=fit.divergence,
        model_free=model_free_facts(case),
        constants_pareto_k=tail,
        models=figures | {"average": ModelFigures(draws.scores.loss(problem.weights), 0.0)},
        draw_log_ratio=float(fit.log_ratio[place]),
        identifiability=draws.evidence.identifiability(),
        error_covariance=draws.scores.covariance.tolist(),
        correlations=_correlations(case.residuals, problem.record.n_inputs),
        curve=fit.curve,
        deployment=served,
        held_out=tested.figures if tested else None,
        output_variances=np.diag(problem.record.origin.dataset.moments[1])[problem.record.n_inputs :].tolist(),
        plant=pairs,
        fingerprint=fingerprint(problem.dataset),
        asked=asked_settings(problem.settings),
        call=to_json(fit.call),
    )
    return Trace.of(groups | (response_group(case.recorded.record, pairs) if pairs else {}), assessment)


def _assessed(case: Case, widest: Scope, *others: Finding) -> Claim:
    return replace(checked(case, widest, *others), contests=contests(case))


def _variant(case: Case, changed: Callable[[Losses], Losses]) -> Case:
    """The same prior, posterior and divergence, with another error: that of a further horizon, or of one output."""
    problem = case.problem
    sample = case.sample
    prior, posterior, squared = map(changed, (sample.prior, sample.posterior, sample.squared))
    ahead = Sample(prior, posterior, squared, replace(posterior.evidence.terms, inflation=posterior.inflation))
    claim = Claim.of(ahead, planned_rules([chosen_bound(prior, problem.alpha)], prior, ahead.terms, problem.alpha))
    loss = Estimate.of_mean(posterior.affordable_on_rows.scored_losses())
    return Case(
        problem, ahead, replace(claim, empirical_loss=loss.value, loss_error=loss.error), case.recorded, case.matrices
    )


def _figures(model: Losses, draws: Losses) -> ModelFigures:
    return ModelFigures(model.loss.item(), draws.evidence.distance(model.average, draws.average))


def _correlations(residuals: Residuals, inputs: int) -> Correlations:
    both = np.hstack([residuals.errors, residuals.signals[:, :inputs]])
    unit = (both - both.mean(axis=0)) / both.std(axis=0).clip(1e-300)
    outputs = residuals.errors.shape[1]
    lags = range(1, min(_CORRELATION_LAGS, len(unit) - 1) + 1)
    table = np.stack([unit[lag:, :outputs].T @ unit[:-lag] / len(unit) for lag in lags], axis=-1)
    return Correlations(len(unit), [[row[index].tolist(), *row[outputs:].tolist()] for index, row in enumerate(table)])
