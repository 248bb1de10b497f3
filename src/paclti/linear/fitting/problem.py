"""The problem for one of our families: its size, its noise and its lag prior. Nothing is compiled for it."""

from dataclasses import replace

import numpy as np

from paclti.common import values
from paclti.common.assumptions import DECISIVE_NATS
from paclti.common.errors import InputError
from paclti.common.settings import DEFAULT_FAMILY, MOST_GAINS, Settings
from paclti.common.threads import available_bytes
from paclti.core.preparation import FEWEST_ROWS, settled
from paclti.core.problem import Problem
from paclti.data.record import count_rows
from paclti.data.regression import lagged_rows
from paclti.linear.families.arx import Arx
from paclti.linear.families.family import Family, FamilyProblem
from paclti.linear.families.lag_prior import advantage, learn_lag_prior
from paclti.linear.named_families import family_named

_COLDEST = 1e9  # times the Bayes temperature; beyond it the loss of a draw is lost in rounding


def family_problem(plain: Problem) -> FamilyProblem:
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


def _with_own_noise(problem: FamilyProblem) -> FamilyProblem:
    """That of a least-squares fit at an ARX model's own order, if the rows are enough to tell."""
    family = problem.family
    record = problem.record
    columns = family.order * family.n_driving + family.n_static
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
    if min(map(count_rows, split)) < FEWEST_ROWS:
        if not is_asked:
            return problem
        raise InputError(
            f"lag_prior='learned' needs {FEWEST_ROWS} prior rows and as many scored rows that have {family.order} "
            "rows before them. Give a longer record, or lower the order."
        )
    table = lagged_rows(record, replace(problem, record=record).teaching, family.order)
    learned = learn_lag_prior(table, family)
    if is_asked or advantage(learned, table, family, problem.scaled_weights) > DECISIVE_NATS:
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
