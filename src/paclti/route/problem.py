"""From checked data and settings to a `Problem`. Bad input is refused here, before anything is compiled."""

import math
from dataclasses import replace
from typing import TypeVar

import numpy as np

from paclti.common import values
from paclti.common.assumptions import LEVEL
from paclti.common.errors import InputError
from paclti.common.registry import MODEL_FREE
from paclti.common.settings import DEFAULT_FAMILY, MOST_GAINS, Settings
from paclti.common.threads import available_bytes
from paclti.core.problem import Problem
from paclti.data.dataset import Dataset
from paclti.data.pilot import fit_pilot, lags_that_matter
from paclti.data.prepare import record_of, structure_of, without_holdout
from paclti.data.record import count_rows
from paclti.data.regression import lagged_rows
from paclti.data.segments import running_on
from paclti.data.trend import Trend
from paclti.linear.evidence import evidence_for
from paclti.linear.families.arx import Arx
from paclti.linear.families.family import Family, FamilyProblem, family_named
from paclti.linear.families.lag_prior import advantage, learn_lag_prior
from paclti.route.other_models import baseline_of, opened, unseen_rows

AnyProblem = TypeVar("AnyProblem", bound=Problem)

_FEWEST_ROWS = 10
_DECISIVE = -math.log(LEVEL)  # nats, by which a learned lag prior must beat a flat one of the same order
_COLDEST = 1e9  # times the Bayes temperature; beyond it the loss of a draw is lost in rounding


def problem_of_rows(dataset: Dataset, settings: Settings, trend: Trend | None = None) -> Problem:
    """For any predictor. `trend` is that of a given model."""
    if not settings.past_outputs and dataset.inputs:
        dataset = running_on(dataset)
    if dataset.is_sparse and not evidence_for(settings).is_theorem:
        if not settings.prior_fraction:
            raise InputError(
                "With most outputs missing only the model-free bound can be given, and it needs prior rows. Raise "
                "prior_fraction above 0."
            )
        settings = replace(settings, bound=MODEL_FREE)
    structure = structure_of(dataset, settings)
    stated = evidence_for(settings).stated(settings, structure)
    record = record_of(without_holdout(dataset, settings.holdout), settings, structure, stated, trend)
    if settings.horizons and 2 * max(settings.horizons) > count_rows(record.split.scored):
        raise InputError(
            f"A horizon of {max(settings.horizons)} is too long for {count_rows(record.split.scored)} scored rows. "
            "Give at most half as many steps, or a longer record."
        )
    pilot = fit_pilot(record, structure, settings)
    timed = replace(dataset, sample_time=settings.sample_time or dataset.sample_time)
    against = {name: opened(each) for name, each in (settings.against or {}).items()}
    longest = max(map(len, dataset.segments))
    baselines = {name: baseline_of(each, timed, longest, name) for name, each in against.items()}
    unseen = {name: unseen_rows(each, record, f"The baseline {name!r}") for name, each in against.items()}
    return Problem(settings, dataset, record, structure, pilot, baselines, unseen)


def prepare(dataset: Dataset, settings: Settings) -> FamilyProblem:
    """For one of our families."""
    plain = problem_of_rows(dataset, settings)
    settings = plain.settings
    family = family_named(settings.family or DEFAULT_FAMILY, plain.structure, plain.structure.order)
    if family.n_gains > MOST_GAINS:
        raise InputError(
            f"This order and these channels make {family.n_gains} gains, and at most {MOST_GAINS} "
            "are supported. Lower the order, or use fewer channels."
        )
    if (needed := _bytes_needed(family, settings, plain.rows)) > (available := available_bytes()):
        raise InputError(
            f"{settings.chains} chains of {settings.draws:,} draws of this model need about {needed / 2**30:.1f} GiB, "
            f"and there are {available / 2**30:.1f}. Lower draws, chains or the order, or leave log_likelihood out."
        )
    problem = replace(FamilyProblem(**vars(plain)), structure=family)
    if settings.order != "auto":
        problem = _with_lag_prior(_with_own_noise(settled(problem, is_exact=isinstance(family, Arx))))
    for name in ("inverse_temperature", "prior_inverse_temperature"):
        values.within(f"For these data, {name}", getattr(settings, name), 0, _COLDEST * problem.bayes_temperature)
    return problem


def settled(problem: AnyProblem, is_exact: bool) -> AnyProblem:
    """Under an automatic washout, a row is used only once the predictor has the past that it needs.

    It `is_exact` if that is just as many rows as its order.
    """
    settings = problem.settings
    record = problem.record
    family = problem.structure
    reach = family.order
    if not is_exact:
        if len(record.dataset.segments) == 1:  # such a predictor forgets gradually, and one start costs little
            return problem
        if record.split.prior:
            reach = max(reach, lags_that_matter(problem.pilot.table, family, cost=math.log(problem.pilot.table.rows)))
    if settings.washout != "auto":
        return problem
    later = record.settled_after(reach + int(record.delays.max()) + settings.difference)
    has_too_few_prior_rows = bool(record.split.prior) and later.split.prior_rows < _FEWEST_ROWS
    if has_too_few_prior_rows or count_rows(later.split.scored) < _FEWEST_ROWS:
        raise InputError(
            f"Too few rows follow {later.unsettled_rows} rows without a gap, which this predictor needs to settle. "
            "Give longer stretches, lower the order or, if every stretch starts at rest, state the washout."
        )
    return replace(problem, record=later)


def _with_own_noise(problem: FamilyProblem) -> FamilyProblem:
    """That of a least-squares fit at an ARX model's own order, if the rows are enough to tell."""
    family = problem.family
    record = problem.record
    columns = family.order * family.n_driving + family.n_direct
    if not isinstance(family, Arx) or (rows := count_rows(record.learning_spans)) < 2 * columns:
        return problem
    table = lagged_rows(record, record.learning_spans, family.order)
    _, standardised = table.fit(table.regressors(family, family.order), family.output_channels)
    residual = standardised * record.scales[record.n_inputs :]
    return problem.with_noise(residual.T @ residual * rows / (rows - columns))


def may_learn_lags(problem: FamilyProblem) -> bool:
    settings = problem.settings
    if settings.lag_prior != "auto":
        return settings.lag_prior == "learned"
    return bool(problem.prior_temperature) and settings.prior is None and settings.prior_scale == "auto"


def _with_lag_prior(problem: FamilyProblem) -> FamilyProblem:
    """A learned lag prior, if it is asked for or explains the prior rows better than a flat one."""
    family = problem.family
    record = problem.record
    if not (isinstance(family, Arx) and may_learn_lags(problem)):
        return problem
    record = record.settled_after(family.order + int(record.delays.max()) + problem.settings.difference)
    split = record.split
    is_asked = problem.settings.lag_prior == "learned"
    if min(map(count_rows, split)) < _FEWEST_ROWS:
        if not is_asked:
            return problem
        raise InputError(
            f"lag_prior='learned' needs {_FEWEST_ROWS} prior rows and as many scored rows that have {family.order} "
            "rows before them. Give a longer record, or lower the order."
        )
    table = lagged_rows(record, split.prior, family.order)
    learned = learn_lag_prior(table, family)
    if is_asked or advantage(learned, table, family, problem.scaled_weights) > _DECISIVE:
        rescaling = learned.noise * record.scales[record.n_inputs :] / np.sqrt(np.diag(problem.pilot.noise))
        noise = problem.pilot.noise * np.outer(rescaling, rescaling)
        return replace(problem.with_noise(noise), record=record, lag_prior=learned)
    return problem


def _bytes_needed(family: Family, settings: Settings, rows: int) -> int:
    """Roughly, for a usual ladder and for the copies that the trace and its file take."""
    own_dynamics = family.n_states**2 if family.has_free_poles else 0
    response = family.impulse_lags * family.n_outputs * family.n_channels
    by_row = rows * (1 + family.n_outputs) if settings.log_likelihood else 0
    values_per_draw = 50 + 10 * family.n_gains + 5 * own_dynamics + 4 * (response + by_row)
    return 8 * settings.chains * settings.draws * values_per_draw
