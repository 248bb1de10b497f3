"""The description of a fit, for its summary."""

from dataclasses import replace
from importlib.metadata import version
from pathlib import PurePath

import numpy as np

from paclti.bounds.anchored import AnchoredModelFree
from paclti.bounds.claim import chosen_bound
from paclti.bounds.model_free import ModelFree
from paclti.certificate.assessment import Fingerprint
from paclti.certificate.summary import JSON_FORMAT, Description, ModelFreeFacts, Offsets, ScoredRows
from paclti.checks.case import Case
from paclti.checks.drift import wandering_outputs
from paclti.checks.errors import FEWEST_ERRORS
from paclti.common.kinds import Json
from paclti.common.names import MODEL_FREE, NONLINEAR
from paclti.common.settings import DEFAULT_FAMILY, SavedSettings, Settings, plain
from paclti.core.matrices import Matrices
from paclti.core.problem import Problem
from paclti.core.residuals import persistence_loss
from paclti.data.clock import Times, seconds
from paclti.data.dataset import Dataset
from paclti.data.landmarks import checksum
from paclti.data.record import washout_rows
from paclti.data.times import index_of
from paclti.inference.diagnostics import Estimate
from paclti.posteriors.fit import Fit


def describe(fit: Fit, matrices: Matrices | None) -> Description:
    problem = fit.problem
    record = problem.record
    draws = fit.draws
    W = problem.weights
    inputs = record.n_inputs
    loss = Estimate.of_mean(draws.loss)
    evidence = draws.evidence
    origin = record.origin
    family, order = _family_and_order(fit, matrices)
    return Description(
        format=JSON_FORMAT,
        method=fit.method,
        family=family,
        order=order,
        inputs=record.dataset.inputs,
        outputs=record.dataset.outputs,
        prior_rows=record.split.prior_rows,
        rows_scored=problem.rows,
        segments=len({span.segment for span in record.split.scored}),
        inverse_temperature=fit.inverse_temperature,
        confidence=problem.settings.confidence,
        evidence=evidence.name,
        bound=chosen_bound(fit.sample.prior, problem.alpha),
        empirical_loss=loss.value,
        empirical_loss_mcse=loss.error,
        output_variance=float(np.trace(W @ origin.dataset.moments[1][inputs:, inputs:] @ W.T)),
        persistence_loss=persistence_loss(record, W),
        loss_per_output=dict(zip(record.dataset.outputs, np.diag(draws.scores.covariance).tolist(), strict=True)),
        true_loss=float(draws.constants.true_loss.mean()) + evidence.bias_of(draws.predictors)
        if evidence.knows_process
        else None,
        offsets=Offsets(origin.offsets[:inputs].tolist(), origin.offsets[inputs:].tolist()),
        settings=_resolved(fit),
        candidates=problem.candidates,
        share=problem.share,
        custom_prior=problem.settings.prior is not None or not problem.family_name,
        process=evidence.facts,
        sampler=fit.health,
        guide=fit.guide,
        optimal=fit.optimal,
        selection=problem.selection,
        stable_share=fit.stable_share,
        filter=fit.filter,
        steps=draws.steps,
        scored=_scored_rows(problem),
    )


def _scored_rows(problem: Problem) -> ScoredRows:
    dataset = problem.dataset
    spans = problem.record.split.scored
    numbers, labels = [], []
    for span, row in ((spans[0], spans[0].start), (spans[-1], spans[-1].stop - 1)):
        experiment, first, _ = dataset.place(span.segment)
        numbers.append(sum(len(each.rows) for each in dataset.experiments[:experiment]) + first + row + 1)
        times = dataset.experiments[experiment].times if dataset.experiments else None
        index = index_of(times.part(first + row, first + row + 1)) if times and not times.are_counts else None
        labels.append(None if index is None else str(index[0]).removesuffix(" 00:00:00"))
    return ScoredRows(first=numbers[0], last=numbers[1], first_time=labels[0], last_time=labels[1])


def _family_and_order(fit: Fit, matrices: Matrices | None) -> tuple[str, int]:
    if name := fit.problem.family_name:
        return name, fit.problem.structure.order
    return (DEFAULT_FAMILY, matrices.states(fit.draws.predictors)) if matrices else (NONLINEAR, 0)


def model_free_facts(case: Case) -> ModelFreeFacts:
    """Whether the errors are steady depends on the bound's value, and is settled with it."""
    rule = case.claim.rules[MODEL_FREE]
    assert isinstance(rule, ModelFree | AnchoredModelFree)
    plan = rule.plan
    excess = case.claim.excess(MODEL_FREE)
    return ModelFreeFacts(
        cap=plan.cap if plan else None,
        capped_share=min(1.0, excess / case.loss) if plan else None,
        stretches=int(plan.count) if plan else 0,
        stretch_rows=plan.rows if plan else None,
        memory=plan.memory if plan else None,
        steady=False,
        exact=True,
        within_range=case.residuals.rows >= FEWEST_ERRORS and bool(wandering_outputs(case)),
        reasons=[rule.obstacle] if isinstance(rule, ModelFree) and rule.obstacle else [],
    )


def fingerprint(dataset: Dataset) -> Fingerprint:
    times = [each.times for each in dataset.experiments if each.times and not each.times.are_counts]
    ends = [_wall_time(each, value) for each in times for value in (0, np.nan_to_num(each.values[-1:].item()))]
    return Fingerprint(
        sources=[PurePath(each.label).name.replace("the data", "data in memory") for each in dataset.experiments],
        rows=sum(len(each.rows) for each in dataset.experiments),
        period=[float(min(ends)), float(max(ends))] if ends else [],
        sha256=checksum(each.rows for each in dataset.experiments),
        version=version("paclti"),
    )


def _wall_time(times: Times, value: float) -> float:
    one = times._replace(values=np.array([[value]]))
    return seconds(one.dates.tz_localize(None)).item() if times.dated else times.origin + value


def _resolved(fit: Fit) -> SavedSettings:
    problem = fit.problem
    settings = problem.settings
    record = problem.record
    washouts = {washout_rows(len(segment), settings.washout) for segment in record.dataset.segments}
    delays = record.delays[: record.n_inputs].tolist()
    return replace(
        settings.saved(),
        chains=fit.draws.loss.shape[0],
        draws=fit.draws.loss.shape[1],
        delay=tuple(delays) if len(set(delays)) > 1 else max(delays, default=0),
        weights=None if settings.weights is None else problem.weights.tolist(),
        **problem.chosen_settings,
        washout=washouts.pop() if len(washouts) == 1 and min(washouts) >= record.unsettled_rows else settings.washout,
        objective="bound" if fit.guide and fit.guide.objective == "bound" else "elbo",
        exact_gains=bool(problem.has_exact_gains and fit.guide),
        against={name: given for name, each in problem.baselines.items() if (given := each.as_setting())} or None,
        season_clock=("local" if record.origin.trend.local else "elapsed") if settings.seasons else "auto",
        sample_time=settings.sample_time or record.dataset.sample_time,
    )


def asked_settings(settings: Settings) -> Json:
    """Those that differ from their defaults, where JSON can hold them. Functions and baselines are left out."""

    given = {
        name: getattr(settings, name) if name in ("generator", "limits") else value
        for name, value in settings.as_given.items()
    }
    return {
        name: plain(value)
        for name, value in given.items()
        if name not in ("against", "executor", "progress") and not callable(value)
    }
