"""From a posterior to a trace that holds all that a certificate needs."""

import math

import numpy as np

from paclti import registry
from paclti.bounds.claim import Claim
from paclti.bounds.rule import Charges, Sample
from paclti.checks.drift import Yardstick
from paclti.checks.record import record_notices
from paclti.checks.sampler import heaviest_tail, unreliable_constants
from paclti.data.residuals import Residuals, settled_residuals
from paclti.evidence.predictors import Predictors
from paclti.families.family import Problem
from paclti.posteriors.posterior import Posterior
from paclti.results.findings import (
    DRAW,
    FORMAT,
    ONE_STEP,
    STORED_KINDS,
    Correlations,
    Findings,
    ModelFigures,
    horizon_key,
)
from paclti.results.summary import Candidate
from paclti.results.trace import Trace, saved_claims, statistics_group
from paclti.route.deployment import deployment
from paclti.route.description import describe
from paclti.route.groups import groups_for
from paclti.route.holdout import with_holdout
from paclti.route.horizons import horizon_claim
from paclti.route.likelihood import likelihood_notices
from paclti.route.model_free import model_free_facts
from paclti.systems.lti import response_difference

_CORRELATION_LAGS = 25
# The errors are judged against bounds without a divergence and at one confidence: neither says anything of them.
_USUAL_CHARGES = Charges(d2=1.0, kl=0.0, alpha=0.05)


def assess(problem: Problem, posterior: Posterior, selection: list[Candidate] | None = None) -> Trace:
    sample, draws = posterior.sample, posterior.draws
    averaged_loss = draws.scores.loss(problem.weights)
    residuals = settled_residuals(
        problem.record, draws.averaged, problem.weights, averaged_loss, problem.family.parameters_per_output
    )

    place = divmod(int(problem.rng(7).integers(draws.loss.size)), draws.loss.shape[1])
    drawn = draws.at(*place)
    models = dict(zip(STORED_KINDS, (drawn, posterior.most_likely, posterior.mean), strict=True))
    figures = {kind: _figures(model, draws) for kind, model in models.items()}

    rules = posterior.rules
    for_draw = {rule.for_one_draw: rules[rule.for_one_draw] for rule in rules.values()}
    claims = {
        ONE_STEP: Claim.of(sample, rules),
        DRAW: Claim.of(Sample(sample.prior, drawn, drawn, sample.terms), for_draw),
    }
    for steps in problem.settings.horizons or ():
        claims[horizon_key(steps)] = (
            claims[ONE_STEP] if steps == 1 else horizon_claim(sample, steps, problem.settings.bound, problem.alpha)
        )
    tail = heaviest_tail(claims[ONE_STEP].statistics["renyi"])
    loss = claims[ONE_STEP].empirical_loss
    usual = {name: loss + float(claims[ONE_STEP].margin(name, _USUAL_CHARGES).total) for name in rules}
    least = min(value for name, value in usual.items() if rules[name].assumes_process)
    is_settled = selection is not None or posterior.given_order is not None
    notices = record_notices(problem, draws, residuals, Yardstick(loss, least), chosen=is_settled)
    findings = Findings(
        format=FORMAT,
        description=describe(problem, posterior, selection),
        notices=[*notices, *posterior.notices, *likelihood_notices(problem, posterior), *unreliable_constants(tail)],
        claims=saved_claims(claims),
        divergence=None if posterior.is_gibbs else posterior.divergence,
        model_free=model_free_facts(claims[ONE_STEP], sample, residuals, Yardstick(loss, usual[registry.MODEL_FREE])),
        constants_pareto_k=tail,
        models=figures | {"average": ModelFigures(averaged_loss, 0.0)},
        draw_log_ratio=float(posterior.log_ratio[place]),
        identifiability=draws.evidence.identifiability(),
        error_covariance=draws.scores.covariance.tolist(),
        correlations=_correlations(residuals, problem.record.n_inputs),
        curve=posterior.curve,
        deployment=deployment(problem, draws, residuals),
    )
    trace = Trace.of(groups_for(problem, posterior, models) | {"statistics": statistics_group(claims)}, findings)
    return with_holdout(trace, problem) if problem.settings.holdout else trace


def _figures(model: Predictors, draws: Predictors) -> ModelFigures:
    difference = response_difference(model.averaged, draws.averaged)
    return ModelFigures(model.loss.item(), math.sqrt(draws.evidence.mean_square(difference)))


def _correlations(residuals: Residuals, inputs: int) -> Correlations:
    both = np.hstack([residuals.errors, residuals.signals[:, :inputs]])
    unit = (both - both.mean(axis=0)) / both.std(axis=0).clip(1e-300)
    outputs, lags = residuals.errors.shape[1], range(1, min(_CORRELATION_LAGS, len(unit) - 1) + 1)
    table = np.stack([unit[lag:, :outputs].T @ unit[:-lag] / len(unit) for lag in lags], axis=-1)
    return Correlations(len(unit), [[row[index].tolist(), *row[outputs:].tolist()] for index, row in enumerate(table)])
