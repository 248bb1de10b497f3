"""Linear predictors as `Predictors`: batches of state-space systems, and single impulse responses."""

import math
from abc import abstractmethod
from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from paclti.common.batches import is_shared
from paclti.common.kinds import Json
from paclti.common.threads import cached_in_threads
from paclti.core.losses import Losses
from paclti.core.predictors import DrawIndex, OnHistory, Predictors
from paclti.data.record import Record
from paclti.data.trend import Trend
from paclti.linear.forecast import carried_forward, errors_ahead, mean_prediction
from paclti.linear.generator import SLOWEST_POLE
from paclti.linear.lti import (
    TAIL_TOLERANCE,
    Response,
    StateSpace,
    apply_response,
    apply_responses,
    delayed,
    first_terms,
    full_response,
    is_short,
    spectral_radius,
)
from paclti.linear.predictor import complement, error_filter, folded, on_undifferenced

_INTEGRATES = 1e-8  # an error filter that passes less of a constant has no level
IMPULSE_LAGS = 20  # of a response, that a trace holds
_SHORT_SEGMENT = 256  # rows. Those between gaps are padded to a few lengths, which share their transforms
_LENGTH_STEP = 32
_BATCH = 50  # draws whose responses are held at once


@dataclass(frozen=True, eq=False)
class Framing:
    """How a linear predictor reads rows: less `offsets` and `trend`, and with each channel `delays` rows late."""

    offsets: np.ndarray
    trend: Trend
    delays: np.ndarray
    difference: int = 0  # how often it differences the outputs first. A stored system holds that in its own states

    @classmethod
    def of(cls, record: Record) -> "Framing":
        origin = record.origin
        return cls(origin.offsets, origin.trend, record.delays, origin.trend.difference)


class Linear(OnHistory):
    """The error is a filter on the rows, plus a constant `bias`."""

    framing: Framing

    @property
    @abstractmethod
    def error_filter(self) -> Response:
        """For each draw in turn, on the signals as they are framed."""

    @property
    @abstractmethod
    def bias(self) -> np.ndarray:
        """(draw, output)."""

    @property
    def linear(self) -> "Linear":
        return self

    @property
    def outputs(self) -> int:
        return self.bias.shape[1]

    @property
    def usual_lags(self) -> int:
        """Of a response, where it is known to be long."""
        return 0

    def by_cost(self) -> np.ndarray:
        return np.arange(np.prod(self.shape))

    @cached_in_threads
    def on_rows(self) -> np.ndarray:
        """(draw, lag, output, channel): `error_filter` as it acts on centred rows, neither delayed nor differenced."""
        outputs, channels = self.error_filter.head.shape[-2:]
        undifferenced = on_undifferenced(self.error_filter, channels - outputs, self.framing.difference)
        return delayed(undifferenced.head, self.framing.delays)

    @property
    def history(self) -> int:
        return self.on_rows.shape[1] - 1

    def centred(self, rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        framing = self.framing
        return rows - framing.offsets - (0 if framing.trend.is_flat else framing.trend.at(steps))

    def errors(self, rows: np.ndarray, step: int) -> np.ndarray:
        return self.weighted_errors(rows, step, np.eye(self.bias.shape[1]))

    def weighted_errors(self, rows: np.ndarray, step: int, weights: np.ndarray) -> np.ndarray:
        z = self.centred(rows, step + np.arange(len(rows)))
        outputs = weights.shape[1]
        if self.framing.trend.difference:  # it has no level of its own, so it starts from the first row's
            z[:, -outputs:] -= z[0, -outputs:].copy()
        heads = self.on_rows[:, : len(z)]
        if is_short(heads) or len(heads) == 1:
            errors = (
                apply_responses(weights @ heads, z) if is_short(heads) else apply_response(weights @ heads[0], z)[None]
            )
        else:
            errors = self._by_spectra(z, weights)
        return errors + (self.bias @ weights.T)[:, None] if self.bias.any() else errors

    def _by_spectra(self, z: np.ndarray, weights: np.ndarray) -> np.ndarray:
        rows = len(z) if len(z) > _SHORT_SEGMENT else -(-len(z) // _LENGTH_STEP) * _LENGTH_STEP
        heads = self.on_rows[:, :rows]
        size = next_fast_len(heads.shape[1] + rows, real=True)
        if (spectra := self._spectra.get(key := (rows, weights.tobytes()))) is None:
            if rows > _SHORT_SEGMENT:
                self._spectra.clear()
            spectra = self._spectra[key] = rfft(np.moveaxis(weights @ heads, 1, -1), size)
        return irfft(np.einsum("decf,cf->def", spectra, rfft(z.T, size)), size)[..., : len(z)].mT

    def last_error(self, window: np.ndarray) -> np.ndarray:
        """One predictor's error on the last of some centred rows."""
        return self._backwards @ window[len(window) - self.history - 1 :].ravel() + self.bias[0]

    @cached_in_threads
    def sensitivity(self) -> np.ndarray:
        """(lag, output, channel): how far a wrong value moves one predictor's prediction so many rows later."""
        return np.abs(complement(self.on_rows[0]))

    def settling(self, sizes: np.ndarray, weights: np.ndarray, loss: float) -> int:
        """Until a start-up error is under a tenth of the noise."""
        head = complement(linear_form(self.average).error_filter.head[0])
        energy = np.sum((weights @ head * sizes) ** 2, axis=(1, 2))
        from_each_lag_on = np.cumsum(energy[::-1])
        return int(np.sum(from_each_lag_on > 0.01 * loss)) + int(self.framing.delays.max())

    @cached_in_threads
    def _backwards(self) -> np.ndarray:
        head = self.on_rows[0]
        return np.ascontiguousarray(head[::-1].transpose(1, 0, 2).reshape(head.shape[1], -1))

    @cached_in_threads
    def _spectra(self) -> dict[tuple[int, bytes], np.ndarray]:
        """Pieces of a record have few sizes, so the filters are transformed once."""
        return {}


def linear_form(predictors: Predictors) -> Linear:
    assert isinstance(predictors.linear, Linear)
    return predictors.linear


def _ahead(errors: Response, bias: np.ndarray, steps: int, difference: int) -> tuple[Response, np.ndarray]:
    if steps > 1 and bias.any():
        bias = np.einsum("dkab,db->da", carried_forward(errors.head, steps, difference), bias)
    return errors_ahead(errors, steps, difference), bias


@dataclass(frozen=True, eq=False)
class Filter(Linear):
    """One predictor, by the response (lag, output, channel) of its error."""

    head: np.ndarray
    constant: np.ndarray  # (output,): what is added to the error
    framing: Framing
    steps: int = 1

    @property
    def shape(self) -> tuple[int, ...]:
        return 1, 1

    def select(self, index: DrawIndex) -> Self:
        return self

    @property
    def error_filter(self) -> Response:
        return Response.exact(self.head[None])

    @property
    def bias(self) -> np.ndarray:
        return self.constant[None]

    def ahead(self, steps: int) -> "Filter":
        """Fed its own predictions."""
        errors, bias = _ahead(self.error_filter, self.bias, steps, self.framing.difference)
        return Filter(errors.head[0], bias[0], self.framing, steps)


@dataclass(frozen=True, eq=False)
class Systems(Linear):
    """Draws of state-space predictors. Every array starts with (chain, draw)."""

    system: StateSpace
    framing: Framing
    intercept: np.ndarray | None = None  # what is added to each one-step prediction
    steps: int = 1
    slowest_pole: float = 0.0  # where it may be so slow that responses are costly

    @classmethod
    def one(cls, system: StateSpace, framing: Framing) -> "Systems":
        return cls(system.reshaped(1, 1), framing)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.system.B.shape[:2]

    @property
    def flat(self) -> StateSpace:
        return self.system.reshaped(-1)

    def select(self, index: DrawIndex) -> Self:
        B = self.system.B[index]

        def of(matrices: np.ndarray) -> np.ndarray:
            is_one = not any(np.array(matrices.strides[:2]) * (np.array(matrices.shape[:2]) > 1))
            return np.broadcast_to(matrices[0, 0], (*B.shape[:2], *matrices.shape[2:])) if is_one else matrices[index]

        system = StateSpace(of(self.system.A), B, of(self.system.C), self.system.D[index])
        return replace(self, system=system, intercept=None if self.intercept is None else self.intercept[index])

    def ahead(self, steps: int) -> Self:
        return replace(self, steps=steps)

    @cached_in_threads
    def _errors(self) -> tuple[Response, np.ndarray]:
        outputs = self.system.C.shape[-2]
        bias = (
            np.zeros((math.prod(self.shape), outputs))
            if self.intercept is None
            else -self.intercept.reshape(-1, outputs)
        )
        return _ahead(error_filter(full_response(self.flat)), bias, self.steps, self.framing.difference)

    @property
    def error_filter(self) -> Response:
        return self._errors[0]

    @cached_in_threads
    def bias(self) -> np.ndarray:
        outputs = self.system.C.shape[-2]
        if self.intercept is None:
            return np.zeros((math.prod(self.shape), outputs))
        if self.steps == 1:
            return -self.intercept.reshape(-1, outputs)
        return np.concatenate([batch._errors[1] for batch in self.batches(_BATCH)])

    @cached_in_threads
    def average(self) -> Filter:
        """The mean of the draws' own predictions `steps` ahead. That is what a bound on the draws covers."""
        head = complement(mean_prediction(self.flat, self.steps, self.framing.difference))
        return Filter(head, self.bias.mean(axis=0), self.framing, self.steps)

    @property
    def at_mean(self) -> "Systems | None":
        mean = StateSpace(*(matrix.mean(axis=(0, 1)) for matrix in self.system))
        return Systems.one(mean, self.framing) if spectral_radius(mean.A) <= SLOWEST_POLE else None

    def invariants(self, lags: int = IMPULSE_LAGS, channels: int | None = None) -> np.ndarray:
        """The first terms of the impulse response, which do not depend on the state basis."""
        return first_terms(self.flat, lags, channels).reshape(*self.shape, -1)

    @cached_in_threads
    def folded(self) -> "Systems":
        """With any differencing in its own states, as it is stored and used on new data."""
        system = folded(self.system, self.framing.difference)
        return replace(self, system=system, framing=replace(self.framing, difference=0))

    @property
    def usual_lags(self) -> int:
        return int(math.log(TAIL_TOLERANCE) / math.log(self.slowest_pole)) if self.slowest_pole else 0

    def by_cost(self) -> np.ndarray:
        A = self.flat.A
        if is_shared(A):
            return super().by_cost()
        return np.argsort(np.linalg.norm(np.linalg.matrix_power(A, 64), axis=(1, 2)), kind="stable")


def systems_of(losses: Losses) -> Systems | None:
    """None if the draws are not linear."""
    return linear if isinstance(linear := losses.predictors.linear, Systems) else None


def without_intercept(predictor: Linear) -> tuple[np.ndarray, np.ndarray]:
    """The nearest offsets that take in one predictor's intercept, and what is left of it, as a drift is."""
    at_rest = predictor.on_rows[0].sum(axis=0)
    left, sizes, right = np.linalg.svd(at_rest, full_matrices=False)
    has_level = sizes > _INTEGRATES
    along = left.T @ predictor.bias[0]
    shift = -right[has_level].T @ (along / sizes.clip(_INTEGRATES))[has_level]
    return predictor.framing.offsets + shift, -left[:, ~has_level] @ along[~has_level]


def at_own_offsets(predictor: Predictors) -> Filter:
    """One predictor, which differs only in how it starts."""
    assert isinstance(predictor, Filter)
    offsets, left = without_intercept(predictor)
    return replace(predictor, constant=-left, framing=replace(predictor.framing, offsets=offsets))


@dataclass(frozen=True, eq=False)
class Baseline:
    """A fixed predictor, by its response (lag, output, channel) to the user's channels less `offsets` and `trend`."""

    response: np.ndarray
    offsets: np.ndarray | None  # None if it has none of its own
    trend: Trend
    intercept: np.ndarray | None = None

    def predictors(self, offsets: np.ndarray, steps: int) -> Filter:
        _, outputs, channels = self.response.shape
        framing = Framing(offsets if self.offsets is None else self.offsets, self.trend, np.zeros(channels, int))
        constant = np.zeros(outputs) if self.intercept is None else -self.intercept
        return Filter(complement(self.response), constant, framing).ahead(steps)

    def as_setting(self) -> Json:
        """In plain values that `against` takes."""
        offsets = None if self.offsets is None else self.offsets.tolist()
        trend = {name: value for name, value in asdict(self.trend).items() if value is not None}
        intercept = {} if self.intercept is None else {"intercept": self.intercept.tolist()}
        return {"response": self.response.tolist(), "offsets": offsets, "trend": trend} | intercept
