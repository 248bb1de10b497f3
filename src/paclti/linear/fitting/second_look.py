"""`order="auto"` chooses on the prior rows. If all rows call for another model, one of a short list is taken.

The list is fixed without the scored rows. So by the union bound every statement still holds, if each model on it gets
a share of 1 − confidence, and the shares add up to 1.
"""

import math
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from paclti.common.assumptions import LARGE_FACTOR
from paclti.common.errors import InputError
from paclti.core.preparation import Preparation
from paclti.core.problem import Candidate
from paclti.data.record import SHORT_DELAY, Span, Split, count_rows, last_rows
from paclti.data.regression import LaggedRows, lagged_rows, static_columns
from paclti.linear.families.arx import Arx
from paclti.linear.families.family import FamilyProblem
from paclti.linear.fitting.problem import family_problem

_ORDERS = (1, 2, 4, 8, 16, 32, 64)  # of plain ARX models
_FIRST_SHARE = 0.9  # it widens the first choice's bound by under 1%
_LONG_SHARE = 0.05  # of the long ARX model under a learned lag prior
_PLAIN_SHARE = (1 - _FIRST_SHARE - _LONG_SHARE) / len(_ORDERS)
# Of the error. A judgement: the best of several plain models wins a little by luck, which is not worth the wider bound.
_NOTABLY = 0.97
_MOST_ROWS = 20_000  # the last ones, to bound the time


def after_second_look(
    first: FamilyProblem, long: FamilyProblem | None, preparation: Preparation, longest: int, handicap: float
) -> FamilyProblem:
    """No order beyond the `longest` is tried. The first choice's error counts `handicap` times."""
    plain = _best_plain(first, preparation, longest)
    lags = max(each.record.unsettled_rows for each in (first, long, plain) if each)
    spans = _all_rows(first, lags)
    values = count_rows(spans) * first.record.n_outputs
    plain_errors = _errors(plain, spans, first) if plain else _Errors(math.inf, math.inf)

    def judged(problem: FamilyProblem) -> float:
        """A prior that fails on the scored rows gives a wide bound that does not stand, so its model must be better."""
        errors = _errors(problem, spans, first)
        return errors.expected * (_NOTABLY**-2 if errors.of_prior > LARGE_FACTOR * plain_errors.of_prior else 1)

    own = handicap * judged(first)
    rivals = []
    if plain and plain_errors.expected < _NOTABLY * own:
        rivals.append((plain_errors.expected, _with_share(plain, _PLAIN_SHARE)))
    # Any lead will do here: a small one at one step often comes from slow effects, which count for much further ahead.
    if long and not first.lag_prior and (loss := judged(long)) < own:
        rivals.append((loss, _with_share(long, _LONG_SHARE)))
    if not rivals:
        return _with_share(first, _FIRST_SHARE)
    loss, best = min(rivals, key=lambda each: each[0])
    family, delay = best.family, tuple(best.record.delays[: best.record.n_inputs].tolist())
    kind = "learned" if best.lag_prior else "flat"
    parameters = round(best.effective_parameters * family.n_outputs)
    taken = Candidate(family.name, family.order, delay, loss, parameters, -values * math.log(own / loss), True, kind)
    table = [*(replace(each, chosen=False) for each in first.selection or ()), taken]
    return replace(best, selection=table)


def _with_share(problem: FamilyProblem, share: float) -> FamilyProblem:
    settings = problem.settings
    return replace(problem, settings=replace(settings, confidence_share=settings.confidence_share * share))


def _all_rows(problem: FamilyProblem, lags: int) -> tuple[Span, ...]:
    split = problem.record.settled_after(lags).split
    return tuple(last_rows([*split.prior, *split.scored], _MOST_ROWS))


def _cross_validated(loss: float, parameters: float, values: int) -> float:
    """The loss to expect on new rows, by Craven and Wahba's generalised cross-validation."""
    return loss / (1 - parameters / values) ** 2 if parameters < values else math.inf


def _best_plain(first: FamilyProblem, preparation: Preparation, longest: int) -> FamilyProblem | None:
    """By least squares. Its lags find a short dead time by themselves."""
    family, record = first.family, first.record
    is_given = preparation.settings.delay is not None
    delays = np.where(is_given | (record.delays > SHORT_DELAY), record.delays, 0)
    orders = [each for each in _ORDERS if each <= longest]
    spans = _all_rows(first, orders[-1] + int(record.delays.max()))
    table = lagged_rows(replace(record, delays=delays), spans, orders[-1])
    static = static_columns(family)
    lagged = table.columns(range(1, orders[-1] + 1), range(family.n_driving))
    errors = table.nested_residuals(static + lagged, family.output_channels) @ first.scaled_weights.T

    def expected(order: int) -> float:
        width = len(static) + order * family.n_driving
        return _cross_validated(float(np.sum(errors[width:] ** 2)), width, table.rows)

    model = {"order": min(orders, key=expected), "delay": tuple(delays[: record.n_inputs].tolist())}
    with suppress(InputError):  # too few rows are left for that order
        return family_problem(preparation.problem(family="arx", lag_prior="flat", **model))
    return None


class _Errors(NamedTuple):
    expected: float  # of the posterior's mean, on new rows
    of_prior: float  # of the prior's mean, on the scored rows. NaN if that would need sampling


def _errors(problem: FamilyProblem, spans: tuple[Span, ...], first: FamilyProblem) -> _Errors:
    """With the outputs weighed as in the `first` choice."""
    family, record = problem.family, problem.record
    values = count_rows(spans) * family.n_outputs
    if not isinstance(family, Arx):
        on_all = replace(problem, record=replace(record, split=Split(spans, spans)))
        return _Errors(_cross_validated(family.least_loss(on_all), family.n_gains + family.n_lattice, values), math.nan)
    given = family.target(problem).conditional(np.zeros((1, 0)))
    weights = first.scaled_weights * (record.scales / first.record.scales)[record.n_inputs :]

    def loss(temperature: float, table: LaggedRows) -> float:
        gains = given.gains(temperature, np.zeros((1, family.n_gains)))[0][0]
        return float(family.loss(None, gains, family.least_squares_form(table, weights)))

    table = lagged_rows(record, spans, family.order)
    root = given.root[0] @ given.axes[0] * np.sqrt(given.tilt.moments(problem.bayes_temperature)[1])
    design = family.least_squares_form(table, problem.scaled_weights)[:, :-1]
    determined = table.rows / problem.noise_variance * float(np.sum((design @ root) ** 2))
    determined += problem.lag_prior.hyperparameters if problem.lag_prior else 0  # fitted to half of these rows
    return _Errors(
        _cross_validated(loss(problem.bayes_temperature, table), determined, values),
        loss(0.0, lagged_rows(record, last_rows(record.split.scored, _MOST_ROWS), family.order)),
    )
