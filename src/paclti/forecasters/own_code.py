"""Any forecaster that a user wrote, as `Predictors`. It sees each outcome only after it has predicted it."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Protocol, runtime_checkable

import numpy as np

from paclti.common.errors import InputError
from paclti.core.predicted import Predicted, Support, levels_of
from paclti.core.predictors import Predictors, Single, State
from paclti.forecasters.distributions import RowDistribution, is_distribution

_REPEATED_ROWS = 20
_SETTLED = 2.0  # times its usual loss: a learner that errs less than that has settled. A judgement


@runtime_checkable
class Forecaster(Protocol):
    """What `certify_model` needs of a forecaster of your own. Keep what it learns in the state, or in itself.

    `x` and `y` are one row's inputs and outputs, as 1-D arrays. Where an output is missing, `update` gets the
    forecaster's own prediction in its place.

    Examples
    --------
    >>> class LastValue:
    ...     def start(self):
    ...         return 0.0
    ...     def predict(self, state, x):
    ...         return state
    ...     def update(self, state, y, x):
    ...         return y
    >>> cert = paclti.certify_model(LastValue(), y)
    """

    def start(self) -> Any:
        """The state before the first row."""

    def predict(self, state: Any, x: np.ndarray) -> Any:
        """A value for each output, or their distribution, from SciPy or NumPyro."""

    def update(self, state: Any, y: np.ndarray, x: np.ndarray) -> Any:
        """The state after this row."""


@contextmanager
def _at_row(method: str, row: int) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the user's code may raise anything
        raise InputError(
            f"The forecaster's {method} failed at row {row + 1:,}: {error!r}. Correct it for that row."
        ) from error


class _Last(dict[bytes, Predicted]):
    """It keeps only the last entry."""

    def __setitem__(self, key: bytes, value: Predicted) -> None:
        self.clear()
        super().__setitem__(key, value)


class _LearningInItself:
    """A forecaster that changes its own attributes, with a copy of it as part of each state."""

    def __init__(self, unused: Forecaster) -> None:
        self._unused = unused

    def start(self) -> tuple[Forecaster, Any]:
        own = copy.deepcopy(self._unused)
        return own, own.start()

    def predict(self, state: tuple[Forecaster, Any], x: np.ndarray) -> Any:
        return state[0].predict(state[1], x)

    def update(self, state: tuple[Forecaster, Any], y: np.ndarray, x: np.ndarray) -> tuple[Forecaster, Any]:
        return state[0], state[0].update(state[1], y, x)


class OwnCode(Single):
    """Its state is the user's object, which no file can hold, and all rows so far, from which that is made again."""

    takes_gaps = True
    is_taken_as_quantile = True

    def __init__(self, code: Forecaster, inputs: int, outputs: int, steps: int = 1) -> None:
        self._code = code
        self._inputs = inputs
        self._outputs = outputs
        self.steps = steps
        self._passes: dict[bytes, Predicted] = {}  # so that it runs over each segment of a record once
        self._further: dict[int, OwnCode] = {}
        self.settled_after = 0

    def inspect(self, rows: np.ndarray, step: int) -> None:
        """Learns from a pass over these rows whether it gives distributions, and for how long it is still learning."""
        unused = self._code
        with suppress(TypeError, copy.Error):  # such as one that holds a lock
            self._code = copy.deepcopy(unused)
        with _at_row("start", 0):
            first = copy.deepcopy(self._code.start())
        predicted = self.predicted(rows, step)
        if not self._repeats(first, rows[:_REPEATED_ROWS], predicted.mean[0, :_REPEATED_ROWS]):
            if self._code is unused:
                raise InputError(
                    "The forecaster learns outside its state, and cannot be copied, so a second pass would know the "
                    "outcomes. Keep all that it learns in the state."
                )
            self._code = _LearningInItself(unused)
        self.has_distribution, self.support = predicted.has_distribution, predicted.support
        losses = np.nansum((predicted.outcomes - predicted.mean[0]) ** 2, axis=1)
        early, late = np.array_split(losses, 2)
        self.settled_after = int(np.argmax(np.cumsum(np.append(0, early - _SETTLED * late.mean()))))

    def _repeats(self, first: Any, rows: np.ndarray, means: np.ndarray) -> bool:
        """Whether the first state still gives the first predictions, now that the forecaster has seen every row."""
        try:
            return np.array_equal(self._advanced([first], rows, 0)[1], means)
        except InputError:
            return False

    def settling(self, sizes: np.ndarray, weights: np.ndarray, loss: float) -> int:
        return self.settled_after + self.steps - 1

    def ahead(self, steps: int) -> Predictors:
        """Fed its own predictions."""
        if steps == self.steps:
            return self
        further = OwnCode(self._code, self._inputs, self._outputs, steps)
        further.settled_after, further._passes = self.settled_after, type(self._passes)()
        return self._further.setdefault(steps, further)

    def predicted(self, rows: np.ndarray, step: int) -> Predicted:
        if (key := rows.tobytes()) not in self._passes:
            self._passes[key] = self.run(self.start(), rows, step + np.arange(len(rows)))[1]
        return self._passes[key]

    def for_new_rows(self) -> "OwnCode":
        """The same, without what it has kept of the record."""
        fresh = copy.copy(self)
        fresh._passes, fresh._further = _Last(), {}
        return fresh

    def start(self) -> State:
        return {"rows": np.zeros((0, self._inputs + self._outputs))}

    def run(self, state: State, rows: np.ndarray, steps: np.ndarray) -> tuple[State, Predicted]:
        earlier = state["rows"]
        if "own" in state:
            states = copy.deepcopy(state["own"])  # it may change a state in place
        else:
            with _at_row("start", 0):
                first = self._code.start()
            states = self._advanced([first, *(copy.deepcopy(first) for _ in range(self.steps - 1))], earlier, 0)[0]
        states, means, distributions = self._advanced(states, rows, max(int(steps[0]), len(earlier)))
        mean, outcomes = np.array(means)[None], rows[:, self._inputs :]
        if any(distributions) and not all(distributions):
            row = int(steps[0]) + distributions.index(None) + 1
            raise InputError(
                f"The forecaster gave plain values at row {row:,}, and distributions at others. Give one kind."
            )
        predicted = (
            _Distributions(mean, outcomes, distributions)
            if all(distributions) and self.steps == 1
            else Predicted(mean, outcomes)
        )
        return {"rows": np.vstack([earlier, rows]), "own": states}, predicted

    def _advanced(
        self, states: list[Any], rows: np.ndarray, first: int
    ) -> tuple[list[Any], list[np.ndarray], list[Any]]:
        """State j has had its own predictions in place of the last j outcomes."""
        means, distributions = [], []
        for number, row in enumerate(rows, first):
            x, y = row[: self._inputs], row[self._inputs :]
            found = [self._prediction(each, x, number) for each in states]
            means.append(found[-1][0])
            distributions.append(found[-1][1])
            known, *simulated = states
            going_on = [copy.deepcopy(known), *simulated[:-1]] if simulated else []
            with _at_row("update", number):
                fed = [
                    self._code.update(each, mean.copy(), x.copy())
                    for each, (mean, _) in zip(going_on, found, strict=False)
                ]
                states = [self._code.update(known, np.where(np.isnan(y), found[0][0], y), x.copy()), *fed]
        return states, means, distributions

    def _prediction(self, state: Any, x: np.ndarray, row: int) -> tuple[np.ndarray, RowDistribution | None]:
        with _at_row("predict", row):
            given = self._code.predict(state, x.copy())
            distribution = RowDistribution(given) if is_distribution(given) else None
            mean = np.array(distribution.mean if distribution else given, dtype=float)
        if mean.size != self._outputs or not np.isfinite(mean).all():
            raise InputError(
                f"The forecaster's prediction for row {row + 1:,} is {mean.tolist()!r:.80}, but it must be "
                f"{self._outputs} finite number(s), one for each output. Before it has learned, let it give a guess."
            )
        return mean.ravel(), distribution


class _Distributions(Predicted):
    has_distribution = True

    def __init__(self, mean: np.ndarray, outcomes: np.ndarray, rows: Sequence[RowDistribution]) -> None:
        super().__init__(mean, outcomes)
        self._rows = rows
        self._log_densities: np.ndarray | None = None
        is_whole = rows[0].is_whole
        # A count is taken to be one that cannot be negative if its lowest quantile says so.
        self.support = Support(
            0 if is_whole and (rows[0].quantiles(np.array([1e-12])) >= 0).all() else -np.inf, is_whole=is_whole
        )

    def log_densities(self) -> np.ndarray:
        if self._log_densities is None:
            pairs = zip(self._rows, self.outcomes, strict=True)
            self._log_densities = np.array([[np.nan if np.isnan(y).any() else own.log_density(y) for own, y in pairs]])
        return self._log_densities

    def drawn(self, seed: int, is_common: bool = False) -> np.ndarray:
        rng = np.random.default_rng(seed)
        return np.reshape([each.drawn(rng) for each in self._rows], self.mean.shape)

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        return np.stack([each.quantiles(levels) for each in self._rows], axis=1)[:, None]

    def covered(self, level: float) -> np.ndarray:
        if self.support.is_whole:
            return super().covered(level)
        low, _, high = self.quantiles(levels_of(level))[:, 0]
        return (low <= self.outcomes) & (self.outcomes <= high)
