"""Predictors' losses on a record, row by row. The model-free bound, skill and the checks need nothing else."""

import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary, ref

import numpy as np

from paclti.common.settings import Settings
from paclti.common.threads import in_threads
from paclti.core.evidence import Constants, Evidence
from paclti.core.predictors import DrawIndex, Predictors, errors_over, running_totals, squared
from paclti.core.residuals import Scores, score
from paclti.data.record import Record, Span, count_rows, last_rows
from paclti.data.rows import CHUNK_ROWS

Result = TypeVar("Result")
_BATCH_VALUES = 2**19  # held at once by one thread
_WORK_BUDGET = 3e6  # values, for all draws' constants
_ROWS_BUDGET = 4e6  # errors, for all draws on the scored rows
_MOST_RUN = 400  # draws: the mean of their losses is then known to a twentieth of their spread
_MOST_FOR_AN_OUTPUT = 200  # draws, since there may be many outputs
_USUAL_HISTORY = 500  # rows, to size a batch by
PLANNING_ROWS = 2**16  # the last prior rows; more would cost memory and hardly change a plan
_PLANNING_DRAWS = (32, 400)  # on few rows the draws differ much, and a plan would hang on the seed
_PLANNING_VALUES = 400_000  # draws × rows × channels, to bound the time
_MOST_SPREAD = 1.4  # so that `optimism` stays under 2; beyond it, 1 + p/n is too rough to correct by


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
        return min(self.spread, _MOST_SPREAD) ** 2

    @property
    def expected(self) -> np.ndarray:
        """`averaged`, at the level to expect of draws on new rows. They err by `spread` more than their average."""
        return self.averaged * min(self.spread, _MOST_SPREAD) * self.optimism


@dataclass(frozen=True, eq=False)
class Losses:
    """‖W(y − ŷ)‖² of each draw, with the record and the W of `evidence`. What is costly is computed on first use."""

    evidence: Evidence
    predictors: Predictors
    loss: np.ndarray  # (chain, draw): the mean over the scored rows
    log_weights: np.ndarray | None = None  # for draws that stand in for those of another density

    @classmethod
    def of(cls, evidence: Evidence, predictors: Predictors) -> "Losses":
        unscored = cls(evidence, predictors, np.zeros(predictors.shape))
        return replace(unscored, loss=unscored.scored_losses())

    @property
    def record(self) -> Record:
        return self.evidence.record

    @property
    def steps(self) -> int:
        return self.predictors.steps

    def at(self, chain: int, draw: int) -> "Losses":
        index = np.s_[chain : chain + 1, draw : draw + 1]
        return Losses(self.evidence, self.predictors.select(index), self.loss[index])

    def likeliest(self, log_density: np.ndarray) -> "Losses":
        return self.at(*divmod(int(np.argmax(log_density)), self.loss.shape[1]))

    def with_weights(self, log_weights: np.ndarray) -> "Losses":
        return replace(self, log_weights=log_weights)

    def some(self, count: int) -> "Losses":
        """About `count` of the draws, and at least one a chain."""
        return self._thinned(math.ceil(self.loss.size / count))

    @cached_property
    def affordable_on_rows(self) -> "Losses":
        """As many as may be run over the scored rows. On a long record they hardly differ, so a few suffice."""
        affordable = _ROWS_BUDGET / (count_rows(self.record.split.scored) * self.record.n_outputs)
        return self._thinned(self._step_for(min(_MOST_RUN, affordable)))

    def ahead(self, steps: int) -> "Losses":
        """Some of the draws, as they predict `steps` ahead. Their `loss` is still that of one step."""
        some = self._thinned(self._step_for((self.predictors.linear or self.predictors).most_ahead))
        return replace(some, predictors=some.predictors.ahead(steps))

    def of_output(self, evidence: Evidence) -> "Losses":
        """Some of the draws, under the weights of `evidence`. Their `loss` is still that of all outputs."""
        return replace(self._thinned(self._step_for(_MOST_FOR_AN_OUTPUT)), evidence=evidence)

    def scored_losses(self) -> np.ndarray:
        """From the rows themselves."""
        rows = count_rows(scored := self.record.split.scored)
        return self.totals(scored, np.array([rows]))[..., 0] / rows

    def by_row(self, predictors: Predictors, spans: Sequence[Span]) -> Iterator[np.ndarray]:
        """Pieces (draw, row) of the loss of any predictors, such as a baseline, on this record."""
        return map(squared, errors_over(predictors, self.record.origin.dataset, spans, self.evidence.weights))

    def totals(self, spans: Sequence[Span], marks: np.ndarray) -> np.ndarray:
        """(chain, draw, mark): the loss, summed over the spans' first `marks[i]` rows."""
        errors = len(self.evidence.weights)
        longest = max(map(len, self.record.dataset.segments))
        values = (min(count_rows(spans), longest, CHUNK_ROWS) + min(longest, _USUAL_HISTORY)) * errors
        size = self.predictors.batch_size(_BATCH_VALUES // (values * self.record.n_channels), longest)

        def of_batch(place: DrawIndex) -> np.ndarray:
            return running_totals(self.by_row(self.predictors.select(place), spans), marks)

        sums = in_threads(of_batch, self.predictors.batch_places(size), most=8)
        return np.concatenate(sums).reshape(*self.loss.shape, -1)

    @cached_property
    def average(self) -> Predictors:
        return self.predictors.average

    def averaged_errors(self, spans: Sequence[Span]) -> Iterator[np.ndarray]:
        """The averaged predictor's loss, in pieces (1, row)."""
        return self.by_row(self.average, spans)

    @cached_property
    def scores(self) -> Scores:
        """The averaged predictor's."""
        return score(self.record, self.average, self.evidence.weights)

    @cached_property
    def on_prior_rows(self) -> PriorRows:
        record = self.record
        spans = last_rows(record.split.prior, PLANNING_ROWS)
        affordable = _PLANNING_VALUES // (count_rows(spans) * record.n_outputs * record.n_channels)
        draws = self.some(int(np.clip(affordable, *_PLANNING_DRAWS)))
        by_draw = np.diff(draws.totals(spans, np.arange(count_rows(spans) + 1)))
        return PriorRows(np.hstack(list(self.averaged_errors(spans)))[0], np.concatenate(by_draw))

    @cached_property
    def constants(self) -> Constants:
        """Of every `thinning`-th draw, for the bounds that assume a linear process."""
        return self.evidence.constants_of(self.predictors.thinned(self.thinning))

    @cached_property
    def thinning(self) -> int:
        """A slow process, or a slow predictor, makes each draw's constants costly."""
        return self._step_for(float(np.clip(_WORK_BUDGET / self.evidence.cost_of(self.predictors), 100, 2000)))

    @property
    def inflation(self) -> float:
        """By how much the averaged predictor's loss varies more than the constants say."""
        if self.evidence.is_theorem or self.evidence.obstacle:
            return 1.0
        return max(1.0, self.scores.long_run_variance / self.evidence.constants_of(self.average).v.item())

    def reweighted(self, values: np.ndarray) -> np.ndarray:
        """From a figure for each draw of `constants`, a series with its weighted mean and that mean's error."""
        if self.log_weights is None:
            return values
        log_weights = self.log_weights[:, :: self.thinning]
        weights = np.exp(log_weights - log_weights.max())
        weights /= weights.mean()
        mean = np.mean(weights * values)
        return mean + weights * (values - mean)

    def _step_for(self, usual: float) -> int:
        """To keep about `usual` draws, or more in proportion if more than the default were asked for."""
        return math.ceil(self.loss.size / (usual * max(1.0, self.evidence.settings.draws / Settings.draws)))

    def _thinned(self, step: int) -> "Losses":
        log_weights = None if self.log_weights is None else self.log_weights[:, ::step]
        return Losses(self.evidence, self.predictors.thinned(step), self.loss[:, ::step], log_weights)


def remembered(function: Callable[..., Result]) -> Callable[..., Result]:
    """Keeps results for as long as the first argument lives, because each costs a pass over the rows."""
    results = WeakKeyDictionary[Losses, dict[Hashable, Result]]()

    @functools.wraps(function)
    def remembering(losses: Losses, *others: Hashable) -> Result:
        own = results.setdefault(losses, {})
        key = tuple(ref(each) if isinstance(each, Losses) else each for each in others)  # so that none is kept alive
        if key not in own:
            own[key] = function(losses, *others)
        return own[key]

    return remembering
