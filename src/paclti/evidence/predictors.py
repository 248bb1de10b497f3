"""Draws of predictors, with what the evidence and the record say of them."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from paclti.data.rows import CHUNK_ROWS
from paclti.data.split.record import Span, count_rows, last_rows
from paclti.data.statistics.filtering import running_totals, squared_errors
from paclti.data.statistics.residuals import Scores, score
from paclti.evidence.constants import Constants
from paclti.evidence.evidence import TYPICAL_LAGS, Evidence
from paclti.settings import Settings
from paclti.systems.horizon import errors_ahead, mean_prediction
from paclti.systems.lti import Response, StateSpace, full_response, is_shared
from paclti.systems.predictor import complement, error_filter
from paclti.threads import in_threads

_BATCH_VALUES = 2**19
_WORK_BUDGET = 3e6
_MOST_RUN = 400
_MOST_AHEAD = 200
_ROWS_BUDGET = 4e6
PLANNING_ROWS = 2**16
_PLANNING_DRAWS = (32, 400)  # on few rows the draws differ much, and a plan would hang on the seed
_PLANNING_VALUES = 400_000


class PriorRows(NamedTuple):
    """The prior's weighted squared errors on the last prior rows. All that a bound must choose comes from them."""

    averaged: np.ndarray  # (row,)
    draws: np.ndarray  # (draw, row)

    @property
    def spread(self) -> float:
        """With p parameters and n rows it is about 1 + p/n."""
        return float(self.draws.mean() / self.averaged.mean())

    @property
    def optimism(self) -> float:
        """A fit errs by `spread` too little on its own rows, and by that factor more on new ones."""
        return min(self.spread, 1.4) ** 2

    @property
    def expected(self) -> np.ndarray:
        """`averaged`, at the level to expect of draws on new rows. They err by `spread` more than their average."""
        return self.averaged * self.optimism**1.5


@dataclass(frozen=True, eq=False)
class Predictors:
    """In the user's units. Arrays start with (chain, draw). What is costly is computed on first use."""

    evidence: Evidence
    system: StateSpace
    loss: np.ndarray  # on the scored rows
    steps: int = 1  # how far ahead they predict
    log_weights: np.ndarray | None = None  # for draws that stand in for those of another density

    @classmethod
    def one(cls, evidence: Evidence, system: StateSpace, loss: float | None = None) -> "Predictors":
        if loss is None:
            loss = score(evidence.record, full_response(system).head, evidence.weights).loss(evidence.weights)
        return cls(evidence, system.reshaped(1, 1), np.full((1, 1), loss))

    def flat(self, step: int = 1) -> StateSpace:
        """Every `step`-th draw of each chain, as one batch."""
        return self._thinned(step).system.reshaped(-1)

    def at(self, chain: int, draw: int) -> "Predictors":
        system = StateSpace(*(matrix[chain, draw] for matrix in self.system))
        return Predictors.one(self.evidence, system, self.loss[chain, draw])

    def with_weights(self, log_weights: np.ndarray) -> "Predictors":
        return replace(self, log_weights=log_weights)

    def likeliest(self, log_density: np.ndarray) -> "Predictors":
        return self.at(*divmod(int(np.argmax(log_density)), self.loss.shape[1]))

    @property
    def thinning(self) -> int:
        """`constants` has every this many-th draw. A slow process makes each one costly."""
        return self._step_for(float(np.clip(_WORK_BUDGET / self.evidence.values_per_draw, 100, 2000)))

    def _step_for(self, usual: float) -> int:
        """To keep about `usual` draws, or more in proportion if more than the default were asked for."""
        return math.ceil(self.loss.size / (usual * max(1.0, self.evidence.settings.draws / Settings.draws)))

    def some(self, count: int) -> "Predictors":
        """About `count` of the draws, and at least one a chain."""
        return self._thinned(math.ceil(self.loss.size / count))

    @cached_property
    def affordable_on_rows(self) -> "Predictors":
        """As many as may be run over the scored rows. On a long record they hardly differ, so a few suffice."""
        record = self.evidence.record
        affordable = _ROWS_BUDGET / (count_rows(record.split.scored) * record.n_outputs)
        return self._thinned(self._step_for(min(_MOST_RUN, affordable)))

    def ahead(self, steps: int) -> "Predictors":
        """Some of the draws, as they predict `steps` ahead. Their `loss` is still that of one step."""
        return replace(self._thinned(self._step_for(_MOST_AHEAD)), steps=steps)

    def of_output(self, evidence: Evidence) -> "Predictors":
        """Some of the draws, under the weights of `evidence`. Their `loss` is still that of all outputs."""
        return replace(self._thinned(self._step_for(_MOST_AHEAD)), evidence=evidence)

    def scored_losses(self) -> np.ndarray:
        """From the rows themselves."""
        rows = count_rows(scored := self.evidence.record.split.scored)
        return self.totals(scored, np.array([rows]))[..., 0] / rows

    def _thinned(self, step: int) -> "Predictors":
        system = StateSpace(*(matrix[:, ::step] for matrix in self.system))
        log_weights = None if self.log_weights is None else self.log_weights[:, ::step]
        return replace(self, system=system, loss=self.loss[:, ::step], log_weights=log_weights)

    def error_filters(self, draws: StateSpace) -> Response:
        return errors_ahead(error_filter(full_response(draws)), self.steps, self.evidence.settings.difference)

    def totals(self, spans: Sequence[Span], marks: np.ndarray) -> np.ndarray:
        """(chain, draw, mark): the weighted squared error, summed over the spans' first `marks[i]` rows."""
        draws = self.flat()
        record = self.evidence.record
        values = (min(count_rows(spans), CHUNK_ROWS) + TYPICAL_LAGS) * record.n_outputs * record.n_channels
        batches = np.array_split(
            np.arange(self.loss.size), min(self.loss.size, math.ceil(self.loss.size * values / _BATCH_VALUES))
        )

        def of_batch(batch: np.ndarray) -> np.ndarray:
            filters = self.evidence.weights @ self.error_filters(draws.take(batch)).head
            return running_totals(squared_errors(record.in_user_units().window, filters, spans), marks)

        return np.concatenate(in_threads(of_batch, batches, most=8)).reshape(*self.loss.shape, -1)

    def averaged_errors(self, spans: Sequence[Span]) -> Iterator[np.ndarray]:
        """The averaged predictor's weighted squared error, in pieces (1, row)."""
        window = self.evidence.record.in_user_units().window
        return squared_errors(window, (self.evidence.weights @ complement(self.averaged))[None], spans)

    @cached_property
    def on_prior_rows(self) -> PriorRows:
        record = self.evidence.record
        spans = last_rows(record.split.prior, PLANNING_ROWS)
        affordable = _PLANNING_VALUES // (count_rows(spans) * record.n_outputs * record.n_channels)
        draws = self.some(int(np.clip(affordable, *_PLANNING_DRAWS)))
        by_draw = np.diff(draws.totals(spans, np.arange(count_rows(spans) + 1)))
        return PriorRows(np.hstack(list(self.averaged_errors(spans)))[0], np.concatenate(by_draw))

    @cached_property
    def remembered(self) -> dict[Hashable, Any]:
        """For results that several bounds need of these draws."""
        return {}

    @cached_property
    def constants(self) -> Constants:
        draws = self.flat(self.thinning)
        order = np.arange(len(draws.A))
        if not is_shared(draws.A):  # a batch costs as much as its slowest member, so like goes with like
            order = np.argsort(np.linalg.norm(np.linalg.matrix_power(draws.A, 64), axis=(1, 2)), kind="stable")
        size = int(np.clip(_BATCH_VALUES // self.evidence.values_per_draw, 1, 64))
        found = Constants(*(np.empty(len(order)) for _ in Constants._fields))

        def fill(batch: np.ndarray) -> None:
            constants = self.evidence.constants(self.error_filters(draws.take(batch)))
            for whole, part in zip(found, constants, strict=True):
                whole[batch] = part

        in_threads(fill, np.array_split(order, math.ceil(len(order) / size)))
        return Constants(*(values.reshape(len(self.loss), -1) for values in found))

    def reweighted(self, values: np.ndarray) -> np.ndarray:
        """From a figure for each draw of `constants`, a series with its weighted mean and that mean's error."""
        if self.log_weights is None:
            return values
        log_weights = self.log_weights[:, :: self.thinning]
        weights = np.exp(log_weights - log_weights.max())
        weights /= weights.mean()
        mean = np.mean(weights * values)
        return mean + weights * (values - mean)

    @cached_property
    def averaged(self) -> np.ndarray:
        """The response of the predictor that predicts the mean of the draws' predictions."""
        return mean_prediction(self.flat(), self.steps, self.evidence.settings.difference)

    @cached_property
    def scores(self) -> Scores:
        """The averaged predictor's."""
        return score(self.evidence.record, self.averaged, self.evidence.weights)

    @property
    def inflation(self) -> float:
        return 1.0 if self.evidence.is_theorem else self.evidence.inflation(complement(self.averaged), self.scores)
