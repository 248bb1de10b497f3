"""From checked data and settings to a `Problem`. Bad input is refused here, before anything is compiled."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from paclti.common.errors import InputError, seen_before
from paclti.common.settings import Settings
from paclti.core.problem import Problem, Rival
from paclti.core.proper_scores import score_named
from paclti.data.dataset import Dataset
from paclti.data.pilot import Pilot, fit_pilot, lags_that_matter, order_for_pilot
from paclti.data.prepare import (
    Centred,
    Stated,
    at_operating_point,
    centred,
    delays_of,
    leaves_offsets_open,
    split_for,
    taught_by_washout,
    without_holdout,
)
from paclti.data.record import Record, Split, count_rows
from paclti.data.rows import Rows
from paclti.data.structure import Structure
from paclti.data.trend import Trend

AnyProblem = TypeVar("AnyProblem", bound=Problem)
FEWEST_ROWS = 10  # on either side of the split


class Against(NamedTuple):
    rival: Rival
    seen_rows: Callable[[Rows], int]  # how many of these, from the first, it was fitted to


class Preparation:
    """It gives the problem for any order and delay. order="auto" asks for several, and no step is done twice."""

    def __init__(
        self,
        dataset: Dataset,
        settings: Settings,
        structure: Structure,
        stated: Stated | None,
        trend: Trend | None,
        against: Mapping[str, Against],
        is_ours: bool,
    ) -> None:
        """`trend` is that of a given model. It `is_ours` if one of our families is to be fitted."""
        for name in settings.scores or ():
            score_named(name)
        if settings.scores and not settings.prior_fraction:
            raise InputError("Scores are planned on the prior rows, and there are none. Raise prior_fraction above 0.")
        self.settings = settings
        self._dataset = dataset
        self._structure = structure
        self._fitted = fitted = without_holdout(dataset, settings.holdout)
        self._baselines = {name: each.rival for name, each in against.items()}
        self._seen = {name: list(map(each.seen_rows, fitted.segments)) for name, each in against.items()}

        def first_guess(split: Split) -> Centred:
            first = centred(fitted, split, settings, stated, trend)
            return taught_by_washout(first, structure, settings) if is_ours and settings.is_bayesian else first

        self._centred = functools.cache(first_guess)
        self._is_open = functools.cache(lambda split: leaves_offsets_open(self._centred(split), structure))
        self._is_ours = is_ours
        self._piloted: dict[Hashable, tuple[Record, Pilot]] = {}

    def problem(self, **model: Any) -> Problem:
        """`model` may give other settings that shape the model alone, such as its order and its delay."""
        settings = replace(self.settings, **model)
        structure = replace(self._structure, order=model.get("order", self._structure.order))
        delays = delays_of(self._fitted, settings)
        split = split_for(self._fitted, settings, structure, int(delays.max()))
        if settings.horizons and 2 * max(settings.horizons) > count_rows(split.scored):
            raise InputError(
                f"A horizon of {max(settings.horizons)} is too long for {count_rows(split.scored)} scored rows. "
                "Give at most half as many steps, or a longer record."
            )
        is_open = (
            self._is_ours and settings.may_learn_offsets and (self.settings.order == "auto" or self._is_open(split))
        )
        structure = replace(structure, has_intercept=bool(settings.intercept or is_open))
        if (key := (order_for_pilot(structure), structure.has_intercept, *delays)) not in self._piloted:
            record = at_operating_point(self._centred(split), delays, structure)
            self._piloted[key] = record, fit_pilot(record, structure, settings)
        record, pilot = self._piloted[key]
        problem = Problem(settings, self._dataset, record, structure, pilot, self._baselines, self._seen)
        if share := self._centred(split).still_share:
            problem = replace(problem, still_share=share)
        for name, seen in self._seen.items():
            if not problem.unseen(seen):
                raise seen_before(f"The baseline {name!r}")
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
    has_too_few_prior_rows = bool(record.split.prior) and later.split.prior_rows < FEWEST_ROWS
    if has_too_few_prior_rows or count_rows(later.split.scored) < FEWEST_ROWS:
        raise InputError(
            f"Too few rows follow {later.unsettled_rows} rows without a gap, which this predictor needs to settle. "
            "Give longer stretches, lower the order or, if every stretch starts at rest, state the washout."
        )
    return replace(problem, record=later)
