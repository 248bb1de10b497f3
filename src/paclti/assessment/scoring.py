"""Our whole forecasts against each baseline's, in each score, on the scored rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from paclti.assessment.contests import Opponent, opponents
from paclti.bounds.score import ScoreContest, planned_wager
from paclti.checks.case import Case
from paclti.common.assumptions import Assumption, departure
from paclti.common.errors import InputError
from paclti.common.names import NUMPYRO
from paclti.core.baselines import Autoregression
from paclti.core.predictors import Predictors, WithNoise, errors_over, over
from paclti.core.proper_scores import Differences, Log, Score, score_named
from paclti.data.record import Record, Span, count_rows, last_rows
from paclti.posteriors.fit import Fit

_DRAWS = 64
_BATCH_VALUES = 2**16  # draws × rows × outputs at once. A summary may be some dozens of times as large
_PLANNING_ROWS = 2000
_PLANNING_DRAWS = 8
_TRAINED = departure(
    "trained_parameters",
    Assumption.BLIND_PRIOR,
    "the noise has parameters that were trained on the scored rows",
    "numpyro.param gives them no prior",
    "Give them priors with numpyro.sample.",
)


def score_contests(case: Case, fit: Fit) -> dict[str, dict[str, ScoreContest]]:
    record = case.record
    draws, prior = case.draws.affordable_on_rows.predictors, case.sample.prior.predictors
    has_distribution = draws.has_distribution or not draws.is_taken_as_quantile
    scores = {
        name: score_named(name) for name in [*[Log.name] * has_distribution, *(case.problem.settings.scores or ())]
    }
    for name, score in scores.items():
        if score.needs_distribution and not has_distribution:
            raise InputError(
                f"The score {name!r} needs a distribution, and these forecasts are plain values. Use 'absolute'."
            )
    if not (scores and record.split.prior):
        return {}
    if has_distribution and not draws.has_distribution:
        covariance = (
            _covariance(case.sample.prior.average, record, record.split.prior)
            * case.sample.prior.on_prior_rows.optimism
        )
        draws, prior = WithNoise(draws, covariance), WithNoise(prior, covariance)
    rivals = opponents(case)
    if fit.method == NUMPYRO and "arx" not in rivals:
        arx = Autoregression.fitted(record, case.problem.structure)
        rivals["arx"] = Opponent(arx, record.split.from_row(arx.history))
    found: dict[str, dict[str, ScoreContest]] = {name: {} for name in scores}
    for rival, (theirs, split) in rivals.items():
        if min(map(count_rows, split)) <= 2 * record.n_outputs:
            continue
        if has_distribution or not theirs.is_taken_as_quantile:
            inflation = theirs.optimism if isinstance(theirs, Autoregression) else 1.0
            theirs = WithNoise(theirs, _covariance(theirs, record, split.prior) * inflation, draws.support.is_whole)
        rows = count_rows(split.scored)
        nats = case.problem.parameters / 3 - math.log(case.problem.alpha)  # about what a Bayes posterior's KL comes to
        for name, score in scores.items():
            earlier = _differences(
                score, prior.some(_PLANNING_DRAWS), theirs, record, last_rows(split.prior, _PLANNING_ROWS)
            )
            wager = planned_wager(Differences(*map(np.hstack, zip(*earlier, strict=True))), rows, nats)
            some = draws.some(_DRAWS)
            longest = max(map(len, record.dataset.segments))
            size = some.batch_size(_BATCH_VALUES // (min(rows, longest) * record.n_outputs), longest)
            batches = (_differences(score, batch, theirs, record, split.scored) for batch in some.batches(size))
            found[name][rival] = replace(
                ScoreContest.of(batches, wager, rows), findings=(_TRAINED,) * fit.has_trained_noise
            )
    return found


def _covariance(one: Predictors, record: Record, spans: Sequence[Span]) -> np.ndarray:
    """Of its errors on the last of these rows. With few rows for its size, it is drawn towards its diagonal."""
    errors = np.hstack(list(errors_over(one, record.origin.dataset, last_rows(spans, 10 * _PLANNING_ROWS))))[0]
    covariance = errors.T @ errors / len(errors)
    share = min(1.0, (len(covariance) - 1) / len(errors) + 1e-12)
    return (1 - share) * covariance + share * np.diag(np.diag(covariance)) + 1e-300 * np.eye(len(covariance))


def _differences(
    score: Score, ours: Predictors, theirs: Predictors, record: Record, spans: Sequence[Span]
) -> Iterator[Differences]:
    dataset = record.origin.dataset

    def summaries(predictors: Predictors) -> Iterator[np.ndarray]:
        return over(predictors, dataset, spans, lambda rows, step: score.summary(predictors.predicted(rows, step)))

    outcomes = over(theirs, dataset, spans, lambda rows, _: rows[None, :, record.n_inputs :])
    return map(score.differences, summaries(ours), summaries(theirs), outcomes)
