"""A posterior in service: one predictor, whose distribution for each row is the mixture of its draws'."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from paclti.common.errors import InputError
from paclti.core.deployment import Deployment, Edge, ErrorShape
from paclti.core.predicted import Band, Gaussian, Predicted
from paclti.core.predictors import Average, Paths, Predictors, Single, State

_PATHS = (20, 2048)  # of a forecast: the fewest and the most. The most give its 90% limits to 3% of its half-width
_STEADY_ROWS = 500  # after which a model with fixed inputs is taken to have settled; a judgement


class Outlook(NamedTuple):
    """The mean and the band of each of the next rows, as (step, output)."""

    mean: np.ndarray
    band: Band


class Mixture(Single):
    """Its `run` takes missing inputs too. They hold their last value."""

    has_distribution = True
    deployment: Deployment
    has_own_noise = False  # if not, its noise is that of the record's errors

    @property
    def tracked(self) -> np.ndarray:
        """The horizons of its `Predicted.bands`. The first is its own."""
        return np.array([self.steps])

    @property
    def error_shape(self) -> ErrorShape:
        return ErrorShape() if self.has_own_noise else self.deployment.shape

    @property
    def edges(self) -> list[Edge]:
        return [] if self.has_own_noise else self.deployment.edges

    @abstractmethod
    def ahead(self, steps: int, average: Predictors | None = None) -> "Mixture":
        """`average` is the predictor for that horizon, if it has been worked out."""

    @abstractmethod
    def forecast(self, state: State, rows: np.ndarray, steps: np.ndarray, level: float) -> Outlook:
        """For rows whose outputs are NaN."""

    @abstractmethod
    def at_rest(self, row: np.ndarray, step: int, is_steady: bool) -> State:
        """The state before this row, of a plant that stands at its offsets or `is_steady` at the row's inputs."""

    def resumed(self, stored: State) -> State:
        """From the arrays that were saved of a state."""
        return stored


class _Pooled(Predicted):
    """The mean of the draws' means, with the band of their mixture."""

    has_distribution = True

    def __init__(self, draws: Predicted, doubt: np.ndarray | None) -> None:
        super().__init__(draws.mean.mean(axis=0, keepdims=True), draws.outcomes)
        self._draws = draws
        self.doubt = doubt

    def drawn(self, seed: int, is_common: bool = False) -> np.ndarray:
        return self._draws.drawn(seed, is_common)[seed % len(self._draws.mean)][None]

    def bands(self, level: float) -> Band:
        return self._draws.bands(level)


class ByPaths(Mixture):
    """For any predictors. It looks ahead by drawing paths, with Gaussian noise if they have none of their own."""

    def __init__(self, draws: Predictors, deployment: Deployment, covariance: np.ndarray) -> None:
        self.draws = draws.some(Average.MOST_DRAWS)
        self.deployment = deployment
        self.steps = draws.steps
        self.has_own_noise = draws.has_distribution
        self.support = draws.support
        self._covariance = covariance
        self._inputs = len(deployment.preprocessing.inputs)

    def ahead(self, steps: int, average: Predictors | None = None) -> "ByPaths":
        if steps == self.steps:
            return self
        further = self.draws.drawing_ahead(steps)
        return ByPaths(
            further, self.deployment, self._covariance * self.deployment.widening.at(np.array([steps])).mean()
        )

    def start(self) -> State:
        held = np.array(self.deployment.preprocessing.offsets[: self._inputs])
        return {**self.draws.start(), "held_inputs": held, "unclear": np.array(0)}

    def run(self, state: State, rows: np.ndarray, steps: np.ndarray) -> tuple[State, Predicted]:
        is_missing = np.isnan(rows)
        inputs = np.vstack([state["held_inputs"], rows[:, : self._inputs]])
        latest = np.maximum.accumulate(np.arange(len(inputs))[:, None] * ~np.isnan(inputs))
        inputs = np.take_along_axis(inputs, latest, axis=0)
        following, predicted = self.draws.run(state, np.hstack([inputs[1:], rows[:, self._inputs :]]), steps)
        if not predicted.has_distribution:
            predicted = Gaussian(predicted.mean, predicted.outcomes, self._covariance)
        doubt, unclear = self._doubt(is_missing, int(state["unclear"]))
        return {**following, "held_inputs": inputs[-1], "unclear": np.array(unclear)}, _Pooled(predicted, doubt)

    def resumed(self, stored: State) -> State:
        """A state file of format 1 holds the last rows in place of a state."""
        if "held_inputs" in stored:
            return stored
        rows = stored["window"][max(len(stored["window"]) - int(stored["seen"]), 0) :]
        return self.run(self.start(), rows, np.arange(len(rows)))[0] if len(rows) else self.start()

    def _doubt(self, is_missing: np.ndarray, unclear: int) -> tuple[np.ndarray | None, int]:
        """Nothing says how far a guess moves such a model. So each makes one later row count for nothing, beyond the
        rows whose latest output it is, up to as many as a fresh start would."""
        if not (unclear or is_missing.any()):
            return None, 0
        doubt = np.zeros((len(is_missing), is_missing.shape[1] - self._inputs))
        for row, missing in enumerate(is_missing):
            doubt[row] = np.inf if unclear or missing[: self._inputs].any() else 0
            longer = min(max(unclear + 1, self.steps), self.deployment.settling + self.steps)
            unclear = longer if missing.any() else max(unclear - 1, 0)
        return doubt, unclear

    def paths(self, state: State, rows: np.ndarray, steps: np.ndarray, count: int, seed: int) -> Paths:
        if not self.draws.path_rows:
            raise InputError(
                "These forecasts were made elsewhere, so no further ones can be made here. Use their own model."
            )
        if self.has_own_noise:
            return self.draws.paths(state, rows, steps, count, seed)
        return super().paths(state, rows, steps, count, seed)

    def forecast(self, state: State, rows: np.ndarray, steps: np.ndarray, level: float) -> Outlook:
        paths = self.paths(state, rows, steps, int(np.clip(self.draws.path_rows // len(rows), *_PATHS)), 0)
        if self.has_own_noise:
            return Outlook(paths.means.mean(axis=0), Band.of_draws(paths.values, level, self.support.is_whole))
        mean = self.run(state, rows, steps)[1].mean[0]
        size = np.sqrt(np.mean((paths.means - mean) ** 2, axis=0) + np.diag(self._covariance))
        return Outlook(mean, Band(mean, size, size))

    def at_rest(self, row: np.ndarray, step: int, is_steady: bool) -> State:
        level = np.array(self.deployment.preprocessing.offsets)
        level[self._inputs :] = np.where(self.support.is_whole, level[self._inputs :].round(), level[self._inputs :])
        rows = np.tile(level, (max(self.deployment.settling, 1), 1))
        rows = np.vstack([rows, np.tile(row, (_STEADY_ROWS * is_steady, 1))])
        return self.run(self.start(), rows, step + np.arange(-len(rows), 0))[0]


class WithOwnNoise(Mixture):
    """A model whose mean is linear and whose noise is not plain: the means of the one, and the bands of the other."""

    has_own_noise = True

    def __init__(self, linear: Mixture, own: ByPaths) -> None:
        self.linear_part = linear
        self.own = own
        self.deployment = linear.deployment
        self.steps = linear.steps
        self.support = own.support

    def ahead(self, steps: int, average: Predictors | None = None) -> Mixture:
        """A model that has no step cannot draw paths from every row, and gets the linear bands."""
        linear = self.linear_part.ahead(steps, average)
        try:
            return WithOwnNoise(linear, self.own.ahead(steps))
        except InputError:
            return linear

    def start(self) -> State:
        return self.linear_part.start() | self.own.start()

    def run(self, state: State, rows: np.ndarray, steps: np.ndarray) -> tuple[State, Predicted]:
        (first, exact), (second, predicted) = (each.run(state, rows, steps) for each in (self.linear_part, self.own))
        predicted.mean, predicted.doubt = exact.mean, exact.doubt
        return first | second, predicted

    def paths(self, state: State, rows: np.ndarray, steps: np.ndarray, count: int, seed: int) -> Paths:
        return self.own.paths(state, rows, steps, count, seed)

    def forecast(self, state: State, rows: np.ndarray, steps: np.ndarray, level: float) -> Outlook:
        exact, own = (each.forecast(state, rows, steps, level) for each in (self.linear_part, self.own))
        return Outlook(exact.mean, own.band)

    def at_rest(self, row: np.ndarray, step: int, is_steady: bool) -> State:
        return self.linear_part.at_rest(row, step, is_steady) | self.own.at_rest(row, step, is_steady)

    def resumed(self, stored: State) -> State:
        """One that was saved without the model's code has only the linear part, whose rows then start the other."""
        stored = self.linear_part.resumed(stored)
        if "held_inputs" in stored:
            return stored
        return stored | self.own.resumed(stored | {"window": stored["window"] + self.deployment.preprocessing.offsets})
