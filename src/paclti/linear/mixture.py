"""Linear predictors in service, where all that looks ahead has a closed form.

With N_j the response of the outputs to a one-step error e, the error k steps ahead is Σ_{j<k} N_j e(t − j).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from paclti.common.errors import InputError
from paclti.core.deployment import FAR_LONGER, Deployment
from paclti.core.mixture import Mixture, Outlook
from paclti.core.predicted import Band, Predicted
from paclti.core.predictors import Paths, Predictors, State
from paclti.linear.filters import Filter, Systems, linear_form
from paclti.linear.forecast import carried_forward, delay_inputs, free_runs, run_on
from paclti.linear.lti import apply_response, apply_responses, shortened
from paclti.linear.predictor import complement

_LARGEST_DOUBT = 2.0  # standard deviations of a signal: a guess of a missing value is seldom further off
_SPREAD_DRAWS = (20, 100)  # the fewest and the most whose spread a band takes in
_SPREAD_VALUES = 100_000  # in their gains, which a monitor's file holds


@dataclass(frozen=True, eq=False)
class LinearMixture(Mixture):
    """Its state has the last centred rows with guesses for what was missing, at most the sd of each guess's error, the
    last one-step errors with the newest first, and the count of its rows."""

    TRACKED = np.array([*range(1, 25), 48, 96])  # up to a day of quarter hours. Others are interpolated

    one_step: Filter  # the averaged predictor
    own: Filter  # the same, or the one for a further horizon
    draws: Systems | None  # some, for their spread
    deployment: Deployment
    covariance: np.ndarray

    @classmethod
    def of(
        cls, average: Filter, draws: Systems | None, deployment: Deployment, covariance: np.ndarray
    ) -> "LinearMixture":
        if draws:
            draws = draws.some(int(np.clip(_SPREAD_VALUES // draws.system.B[0, 0].size, *_SPREAD_DRAWS)))
        short = _short(average)
        return cls(short, short, draws, deployment, covariance)

    @property
    def steps(self) -> int:  # type: ignore[override]
        return self.own.steps

    @property
    def tracked(self) -> np.ndarray:
        return self.TRACKED if self.steps == 1 else super().tracked

    def ahead(self, steps: int, average: Predictors | None = None) -> "LinearMixture":
        own = linear_form(average) if average else self.one_step.ahead(steps)
        assert isinstance(own, Filter)
        return replace(self, own=_short(own))

    @cached_property
    def _inputs(self) -> int:
        return len(self.deployment.preprocessing.inputs)

    @cached_property
    def _largest_doubts(self) -> np.ndarray:
        """Before format 4 the channels' sizes were not saved."""
        sizes = self.deployment.channel_sizes or [
            *[1.0] * self._inputs,
            *FAR_LONGER * np.sqrt(np.diag(self.covariance)),
        ]
        return _LARGEST_DOUBT * np.array(sizes)

    def start(self) -> State:
        shape = max(self.one_step.history, self.own.history, 1) + 1, len(self._largest_doubts)
        errors = np.zeros((self.tracked[-1], len(self.covariance)))
        return {"window": np.zeros(shape), "doubts": np.zeros(shape), "errors": errors, "seen": np.array(0)}

    def resumed(self, stored: State) -> State:
        """An earlier release kept windows of other lengths."""
        fresh = self.start()
        found = {
            name: np.concatenate([fresh[name], stored[name]])[-len(fresh[name]) :] for name in ("window", "doubts")
        }
        return stored | found | {"errors": np.concatenate([stored["errors"], fresh["errors"]])[: len(fresh["errors"])]}

    def _baseline(self, steps: np.ndarray) -> np.ndarray:
        framing = self.one_step.framing
        return framing.offsets[None] if framing.trend.is_flat else framing.offsets + framing.trend.at(steps)

    def run(self, state: State, rows: np.ndarray, steps: np.ndarray) -> tuple[State, Predicted]:
        inputs, count = self._inputs, len(rows)
        baseline = self._baseline(steps)
        z = np.concatenate([state["window"], rows - baseline])
        if not state["seen"] and self.one_step.framing.trend.difference:  # it has no level but the first row's
            z[:-count, inputs:] = np.nan_to_num(z[-count, inputs:])
        doubts, moved = state["doubts"], None
        if np.count_nonzero(np.isnan(rows)) or np.count_nonzero(doubts):
            doubts = self._bridge(z, doubts)
            moved = apply_response(self.own.sensitivity, doubts)[-count:].clip(0)
        errors = _last_errors(self.one_step, z, count)
        own = errors if self.steps == 1 else _last_errors(self.own, z, count)
        following = {
            "window": z[count:],
            "doubts": doubts[-len(state["doubts"]) :],
            "errors": np.concatenate([errors[::-1], state["errors"]])[: len(state["errors"])],
            "seen": np.asarray(state["seen"] + count),
        }
        predicted = _Predicted(
            self, state, rows, steps, z, errors, (z[-count:, inputs:] + baseline[:, inputs:] - own)[None]
        )
        predicted.doubt = moved
        return following, predicted

    def _bridge(self, z: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        """Fills in what is missing: an input holds its last value, and an output is predicted. Returns the doubts."""
        inputs, sensitivity = self._inputs, self.one_step.sensitivity
        doubts = np.isnan(z) * self._largest_doubts
        doubts[: len(earlier)] = earlier
        noise = np.sqrt(np.diag(self.covariance))
        for row in np.flatnonzero(np.isnan(z).any(axis=1)):
            is_missing = np.isnan(z[row])
            z[row, is_missing] = z[row - 1, is_missing]
            z[row, inputs:] -= is_missing[inputs:] * self.one_step.last_error(z[: row + 1])
            moved = np.einsum("koc,kc->o", sensitivity, doubts[row::-1][: len(sensitivity)])
            doubts[row, inputs:] = np.minimum(doubts[row, inputs:], noise + moved)
        return doubts

    def _carried(self, count: int) -> np.ndarray:
        """N_0 … N_{count−1}. The plant that a stable predictor implies may itself be unstable, and then overflows."""
        with np.errstate(over="ignore", invalid="ignore"):
            return carried_forward(self.one_step.on_rows[0], count)

    @cached_property
    def _tracked_carried(self) -> np.ndarray:
        return self._carried(self.tracked[-1])

    def _shares(self, carried: np.ndarray) -> np.ndarray:
        """(j, output): what the one-step error j rows earlier adds to the variance."""
        return np.einsum("kij,jl,kil->ki", carried, self.covariance, carried)

    def _seasonal(self, steps: np.ndarray) -> np.ndarray:
        """(row, output): the factor on each row's one-step noise."""
        factors = self.deployment.shape.seasonal(self.deployment.preprocessing.trend, steps)
        return np.broadcast_to(factors, (len(steps), len(self.covariance)))

    def _start_up(self, seen: int, rows: int, carried: np.ndarray) -> np.ndarray:
        """(row, output): at most the sd that the unknown past adds, for rows that follow so many `seen` ones."""
        one_step = np.reshape(self.deployment.start_up[seen : seen + rows], (-1, len(self.covariance)))
        whole = np.pad(one_step, ((0, rows - len(one_step)), (0, 0)))
        return apply_response(np.abs(carried[:rows]), whole) if len(one_step) else whole

    @cached_property
    def _draws_ahead(self) -> Systems | None:
        return self.draws and self.draws.ahead(self.steps)

    def _from_first_row(self, z: np.ndarray) -> np.ndarray:
        """The draws start at rest. For a model of differences, any level is rest."""
        has_no_level = (np.arange(z.shape[1]) >= self._inputs) * bool(self.one_step.framing.trend.difference)
        return z - has_no_level * z[0]

    def _bands(self, predicted: "_Predicted") -> Band:
        count, horizons, carried = len(predicted.outcomes), self.tracked, self._tracked_carried
        errors = np.concatenate([predicted.before["errors"][::-1], predicted.one_step_errors])
        squares = self._seasonal(np.append(predicted.steps[0] + np.arange(-len(carried), 0), predicted.steps)) ** 2
        ahead = variance = np.zeros(predicted.outcomes.shape)
        centres, variances = [], []
        for lag, (response, share) in enumerate(zip(carried, self._shares(carried), strict=True)):
            earlier = slice(len(carried) - lag, len(carried) - lag + count)
            ahead, variance = ahead + errors[earlier] @ response.T, variance + squares[earlier] * share
            if lag + 1 in horizons:
                centres.append(predicted.outcomes - ahead)
                variances.append(variance)
        centres[0] = predicted.mean[0]
        variance = np.stack(variances, axis=1) * self.deployment.widening.at(horizons)
        if predicted.doubt is not None:
            variance += np.minimum(predicted.doubt, self._largest_doubts[self._inputs :])[:, None] ** 2
        earliest = max(int(predicted.before["seen"]) - self.steps, 0)
        rows = int(predicted.before["seen"]) - earliest + count
        variance[:, 0] += self._start_up(earliest, rows, carried[: self.steps])[-count:] ** 2
        if draws := self._draws_ahead:
            z = self._from_first_row(predicted.z)
            variance[:, 0] += (apply_responses(draws.on_rows[:, : len(z)], z)[:, -count:] + draws.bias[:, None]).var(
                axis=0
            )
        sizes = _root(variance)
        return Band(np.stack(centres, axis=1), sizes, sizes)

    def _free_runs(self, state: State, rows: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The averaged predictor's (step, output), and by how much each draw's differs from the draws' mean."""
        baseline = self._baseline(steps)
        known = len(state["window"])
        z = np.concatenate([state["window"], np.nan_to_num(rows - baseline)])
        mean = run_on(complement(self.one_step.on_rows), z, known, -self.one_step.bias)[0] + baseline[:, self._inputs :]
        if not self.draws:
            return mean, np.zeros((1, *mean.shape))
        signals = delay_inputs(self._from_first_row(z), self.one_step.framing.delays)
        runs = free_runs(self.draws.flat, signals, known, -self.draws.bias)
        return mean, runs - runs.mean(axis=0)

    def forecast(self, state: State, rows: np.ndarray, steps: np.ndarray, level: float) -> Outlook:
        count = len(rows)
        carried = self._carried(count)
        with np.errstate(over="ignore", invalid="ignore"):
            mean, apart = self._free_runs(state, rows, steps)
            shares = self._shares(carried)
            if self.deployment.shape.by_phase:
                noise = _convolved(shares[:, :, None] * np.eye(shares.shape[1]), self._seasonal(steps) ** 2)
            else:
                noise = shares.cumsum(axis=0)
            unknown = self._start_up(int(state["seen"]), count, carried)
            if state["doubts"].any():
                moved = apply_response(self.one_step.sensitivity, np.pad(state["doubts"], ((0, count), (0, 0))))
                unknown = unknown + apply_response(np.abs(carried), moved[-count:])
            sizes = _root(noise * self.deployment.widening.at(np.arange(1, count + 1)) + apart.var(axis=0) + unknown**2)
        return Outlook(mean, Band(mean, sizes, sizes))

    def paths(self, state: State, rows: np.ndarray, steps: np.ndarray, count: int, seed: int) -> Paths:
        rng = np.random.default_rng(seed)
        zeros = np.zeros(len(self.covariance))
        errors = rng.multivariate_normal(
            zeros, self.covariance, (count, len(rows)), check_valid="ignore"
        ) * self._seasonal(steps)
        carried = self._carried(len(rows))
        with np.errstate(over="ignore", invalid="ignore"):
            mean, apart = self._free_runs(state, rows, steps)
            noise = np.stack([_convolved(carried, each) for each in errors])
            widening = np.sqrt(self.deployment.widening.at(np.arange(1, len(rows) + 1)))
            values = mean + apart[np.arange(count) % len(apart)] + widening * noise
        return Paths(values, values - errors)

    def at_rest(self, row: np.ndarray, step: int, is_steady: bool) -> State:
        """The past is then known, so no start-up is allowed for."""
        state = self.start() | {"seen": np.array(len(self.deployment.start_up) + 1)}
        if not is_steady:
            return state
        total, inputs = self.one_step.on_rows[0].sum(axis=0), self._inputs
        if self.one_step.framing.trend.difference or np.linalg.matrix_rank(total[:, inputs:], tol=1e-12) < len(total):
            raise InputError("This plant integrates, so it has no steady state. Give initial=(y, x), of measured rows.")
        held = (row - self._baseline(np.array([step]))[0])[:inputs]
        outputs = -np.linalg.solve(total[:, inputs:], total[:, :inputs] @ held + self.one_step.bias[0])
        return state | {"window": state["window"] + np.append(held, outputs)}


class _Predicted(Predicted):
    """Its bands are worked out only if they are asked for, and then for many rows at once."""

    has_distribution = True

    def __init__(
        self,
        model: LinearMixture,
        before: State,
        rows: np.ndarray,
        steps: np.ndarray,
        z: np.ndarray,
        errors: np.ndarray,
        mean: np.ndarray,
    ) -> None:
        super().__init__(mean, rows[:, -mean.shape[-1] :])
        self.model = model
        self.before = before
        self.rows = rows
        self.steps = steps
        self.z = z
        self.one_step_errors = errors

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Sequence[Self]:
        if len(pieces) == 1:
            return pieces
        rows, steps = (np.concatenate([getattr(each, name) for each in pieces]) for name in ("rows", "steps"))
        return [pieces[0].model.run(pieces[0].before, rows, steps)[1]]  # type: ignore[list-item]

    def bands(self, level: float) -> Band:
        with np.errstate(over="ignore", invalid="ignore"):
            return self.model._bands(self)


def _last_errors(predictor: Filter, z: np.ndarray, count: int) -> np.ndarray:
    if count == 1:
        return predictor.last_error(z)[None]
    return apply_response(predictor.on_rows[0], z)[-count:] + predictor.bias


def _convolved(response: np.ndarray, signal: np.ndarray) -> np.ndarray:
    """`apply_response` for a response that may grow. A transform would then drown the first rows in rounding."""
    if np.abs(response).max() < 1e6 * np.abs(response[0]).max():
        return apply_response(response, signal)
    return np.array([np.einsum("koc,kc->o", response[: row + 1], signal[row::-1]) for row in range(len(signal))])


def _root(variances: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.sqrt(variances), nan=np.inf, posinf=np.inf)


def _short(predictor: Filter) -> Filter:
    """Without the lags that are lost in rounding."""
    return replace(predictor, head=shortened(predictor.head))
