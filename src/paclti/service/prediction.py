"""Predictions of new rows by any predictor, with bands."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from paclti.certificate.bands import BAND_LEVEL, MOST_STEPS, Prediction, Tracker
from paclti.certificate.deployment import Deployment, noise_sizes
from paclti.certificate.trace import Trace
from paclti.common import values
from paclti.common.errors import InputError, not_linear
from paclti.common.kinds import UserData
from paclti.common.settings import SavedSettings
from paclti.core.predictors import Predictors, errors_over
from paclti.data import arrays
from paclti.data.dataset import Dataset
from paclti.data.panels import panel_rows
from paclti.data.record import Preprocessing, Span, measured_parts
from paclti.linear.filters import Linear, linear_form
from paclti.linear.forecast import carried_forward
from paclti.linear.lti import apply_response
from paclti.service.new_data import Given, Matcher

_SPREAD_WORK = 2e7  # errors, for the draws whose spread a band takes in


class Errors(NamedTuple):
    """On the rows of new data that are scored."""

    values: np.ndarray  # (row, output)
    rows: np.ndarray  # counted through all experiments
    since_start: np.ndarray


@dataclass(frozen=True, eq=False)
class Forecaster:
    """One predictor, `average`, and draws that show its spread."""

    average: Predictors
    draws: Predictors
    error_covariance: np.ndarray
    deployment: Deployment
    horizons: tuple[int, ...]  # at these, the prediction is the mean of the draws' own

    @classmethod
    def of(
        cls, draws: Predictors, covariance: ArrayLike, deployment: Deployment, settings: SavedSettings
    ) -> "Forecaster":
        return cls(draws.average, draws, np.array(covariance), deployment, tuple(settings.horizons or ()))

    @property
    def preprocessing(self) -> Preprocessing:
        return self.deployment.preprocessing

    @property
    def matcher(self) -> Matcher:
        return Matcher(self.preprocessing)

    @property
    def linear(self) -> Linear:
        if not self.average.linear:
            raise not_linear()
        return linear_form(self.average)

    @cached_property
    def certified(self) -> dict[int, Predictors]:
        """For each horizon, the predictor whose error the certificate bounds."""
        return {1: self.average} | {steps: self.draws.ahead(steps).average for steps in self.horizons if steps > 1}

    def ahead(self, steps: int) -> Predictors:
        return self.certified[steps] if steps > 1 and steps in self.horizons else self.average.ahead(steps)

    def carried(self, steps: int) -> np.ndarray:
        """(step, output, output): how a one-step error moves later outputs."""
        if steps == 1:
            return np.eye(len(self.error_covariance))[None]
        return carried_forward(self.linear.on_rows[0], steps)

    def noise_sizes(self, steps: int) -> np.ndarray:
        return noise_sizes(self.carried(steps), self.error_covariance, self.deployment.widening)

    def predict(self, y: UserData, x: UserData, steps: int, start: int | None) -> UserData:
        predictor = self.ahead(values.whole("steps", steps, 1, MOST_STEPS))
        experiments = self.matcher.experiments(y, x, start)
        return self._like(y, experiments, [[self._predicted(predictor, given)] for given in experiments])[0]

    def interval(self, y: UserData, x: UserData, steps: int, level: float, start: int | None) -> Prediction:
        steps = values.whole("steps", steps, 1, MOST_STEPS)
        level = values.share("level", level, BAND_LEVEL)
        experiments = self.matcher.experiments(y, x, start)
        results = []
        for given in experiments:
            mean = self._predicted(self.ahead(steps), given)
            sd = self._error_sizes(given, steps)
            tracker = Tracker.starting(np.array([steps]), level, self.deployment.shape, mean.shape[1])
            sizes = np.abs(given.rows[:, -mean.shape[1] :] - mean) / sd
            half = sd * np.reshape([tracker.add(each[None]) for each in sizes], sd.shape)
            results.append([mean, mean - half, mean + half])
        return Prediction(*self._like(y, experiments, results))

    def errors(self, experiments: Sequence[Given], washout: int | str, predictor: Predictors) -> Errors:
        """Wherever there is an output after each segment's washout."""
        dataset = self.matcher.dataset(experiments)
        lengths = enumerate(map(len, dataset.segments))
        spans = [Span(index, self.preprocessing.first_scored(length, washout), length) for index, length in lengths]
        scored = measured_parts(spans, dataset)
        firsts = np.cumsum([0, *(len(given.rows) for given in experiments)])
        since_start = np.array([row for span in scored for row in range(span.start, span.stop)], int)
        before = [firsts[place.experiment] + place.row for place in (dataset.place(span.segment) for span in scored)]
        pieces = [np.zeros((0, len(dataset.outputs))), *(each[0] for each in errors_over(predictor, dataset, scored))]
        return Errors(
            np.concatenate(pieces),
            np.repeat(before, [span.rows for span in scored]).astype(int) + since_start,
            since_start,
        )

    def start_up(self, first: int, rows: int, steps: int) -> np.ndarray:
        """(row, output): at most the sd that the unknown past before a start adds, from `first` rows after it on.

        A prediction `steps` ahead carries that many one-step errors forward.
        """
        outputs = len(self.error_covariance)
        one_step = np.array(self.deployment.start_up[first : first + rows]).reshape(-1, outputs)
        if not len(one_step):
            return np.zeros((rows, outputs))
        return apply_response(
            np.abs(self.carried(min(steps, rows))), np.pad(one_step, ((0, rows - len(one_step)), (0, 0)))
        )

    def affordable(self, rows: int) -> Predictors:
        """Of the draws."""
        work = rows * len(self.error_covariance) * len(self.preprocessing.offsets)
        return self.draws.some(int(np.clip(_SPREAD_WORK / max(work, 1), 20, 200)))

    def _by_run(self, given: Given, compute: Callable[[Dataset, Span], np.ndarray]) -> np.ndarray:
        """(row, output). The predictor restarts after a gap, whose rows get NaN."""
        dataset = self.matcher.dataset([given])
        found = np.full((len(given.rows), len(dataset.outputs)), np.nan)
        for index, run in enumerate(given.runs):
            found[run.start : run.stop] = compute(dataset, Span(index, 0, run.stop - run.start))
        return found

    def _predicted(self, predictor: Predictors, given: Given) -> np.ndarray:
        def predicted(dataset: Dataset, span: Span) -> np.ndarray:
            errors = np.concatenate([each[0] for each in errors_over(predictor, dataset, [span])])
            return dataset.segments[span.segment][:][:, len(dataset.inputs) :] - errors

        return self._by_run(given, predicted)

    def _error_sizes(self, given: Given, steps: int) -> np.ndarray:
        """The model's own sd of each error: of its noise in that season, its draws, and the past that it lacks."""
        draws = self.affordable(len(given.rows)).ahead(min(steps, len(given.rows)))

        def variance(dataset: Dataset, span: Span) -> np.ndarray:
            spread = np.concatenate([each.var(axis=0) for each in errors_over(draws, dataset, [span])])
            return spread + self.start_up(0, span.rows, steps) ** 2

        noise = self.noise_sizes(steps)[-1] * self.deployment.shape.seasonal(self.preprocessing.trend, given.steps)
        return np.sqrt(noise**2 + self._by_run(given, variance))

    def _like(self, y: UserData, experiments: Sequence[Given], results: list[list[np.ndarray]]) -> list[Any]:
        """Each experiment's results, shaped like y."""
        shaped = [
            [self.matcher.like(given.y, each, given.y.index if arrays.is_pandas(given.y) else None) for each in own]
            for given, own in zip(experiments, results, strict=True)
        ]
        if arrays.is_pandas(y) and (units := panel_rows(y)):
            order = np.argsort(np.concatenate(units))
            return [pd.concat(each).iloc[order].set_axis(y.index) for each in zip(*shaped, strict=True)]
        is_several = arrays.is_several(y) or len(shaped) > 1
        return [list(each) for each in zip(*shaped, strict=True)] if is_several else shaped[0]


def forecaster_of(trace: Trace, draws: Predictors | None = None) -> Forecaster:
    """For the averaged predictor. A model that is not linear is not in the trace, and comes as `draws`."""
    assessment = trace.assessment
    if trace.is_linear:
        draws = trace.systems("posterior")
    elif draws is None:
        raise InputError(
            "This certificate's model is not linear, and a file holds no code. To predict with it, give the model "
            "again: paclti.load(path, model=model), with any model_kwargs."
        )
    return Forecaster.of(draws, assessment.error_covariance, assessment.deployment, assessment.description.settings)
