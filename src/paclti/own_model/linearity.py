"""The linear systems that a user's model amounts to, if it is affine and time-invariant in its data."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from paclti.common.batches import is_shared
from paclti.common.errors import InputError
from paclti.core.predictors import errors_over
from paclti.data.record import Record
from paclti.inference.target import Values
from paclti.linear.lti import StateSpace, apply_responses, impulse_response, shift_register
from paclti.linear.predictor import complement, matrix_shapes
from paclti.own_model.draws import ModelDraws
from paclti.own_model.runner import Runner

MOST_STATES = 50  # unless the response ends, as an autoregression's does
_WINDOW = (512, 4096)  # rows of an impulse experiment. In its first half the model's start dies away
_HANKEL_ROWS = 160  # over three times `MOST_STATES`, so that a higher rank shows
_NEGLIGIBLE = 1e-9  # of a response's largest term, or of its largest Hankel singular value
_SAME_RESPONSE = 0.01  # of the error's RMS
_SAME_ERRORS = 0.05  # likewise; the losses then differ by far less than any margin
_BATCH = 256


def recorded_systems(sites: Mapping[str, np.ndarray], inputs: int, outputs: int) -> StateSpace:
    """For flat draws. A matrix that is the same in every draw is kept once."""
    count = len(sites["A"])
    states = (sites["A"].shape[1:] or (1,))[0]
    found = []
    for name, shape in matrix_shapes(states, inputs, outputs).items():
        matrix = np.asarray(sites.get(name, np.zeros((count, *shape))), float)
        if matrix.shape[1:] != shape:
            raise InputError(
                f"The model records {name} with shape {matrix.shape[1:]}, but for {states} state(s), {inputs} "
                f"input(s) and {outputs} output(s) it must have {shape}. paclti.armax_matrices builds them."
            )
        found.append(np.broadcast_to(matrix[0], matrix.shape) if (matrix == matrix[0]).all() else matrix)
    A, B, K, C, D = found
    return StateSpace(A, np.concatenate([B, K], axis=-1), C, np.pad(D, ((0, 0), (0, 0), (0, outputs))))


@dataclass(frozen=True, eq=False)
class Impulses:
    """An impulse in each channel, on a plant that stands at the record's first row."""

    runner: Runner
    rows: np.ndarray  # the longest segment, prepared

    @property
    def _length(self) -> int:
        return int(np.clip(len(self.rows), *_WINDOW))

    @property
    def _sizes(self) -> np.ndarray:
        return np.where((spans := np.ptp(self.rows, axis=0)) > 0, spans, 1.0)

    def responses(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        """Each flat draw's response (lag, output, channel) of its predictions, and its error at a standstill."""
        still = np.repeat(self.rows[:1], self._length, axis=0)
        middle = self._length // 2
        base = self.runner.errors(values, still, len(still))
        columns = []
        for channel, size in enumerate(self._sizes):
            kicked = still.copy()
            kicked[middle, channel] += size
            columns.append((self.runner.errors(values, kicked, len(still)) - base)[:, middle:] / size)
        head = np.nan_to_num(complement(np.stack(columns, axis=-1)), nan=1e100).clip(-1e100, 1e100)
        head[:, 0, :, self.runner.model.call.inputs :] = 0
        return head, base[:, -1]

    def _in_sizes(self, head: np.ndarray) -> np.ndarray:
        """With every channel in units of its own range."""
        return head * self._sizes / self._sizes[self.runner.model.call.inputs :, None]

    def form(self, head: np.ndarray) -> "Form":
        """From a few draws' responses."""
        scaled = self._in_sizes(head)
        sizes = np.abs(scaled).max(axis=(0, 2, 3))
        last = int(np.flatnonzero(sizes > 1e-3 * _NEGLIGIBLE * max(sizes.max(), 1)).max(initial=1))
        if last < len(sizes) - 1 and not 0 < sizes[last] < 100 * _NEGLIGIBLE * sizes.max():
            return Form(lags=max(last, 1))
        blocks = min(_HANKEL_ROWS // head.shape[2], len(sizes) // 2 - 1)
        values = np.linalg.svd(_hankel(scaled, blocks, 1), compute_uv=False)
        return Form(states=max(1, int((values > _NEGLIGIBLE * values[:, :1]).sum(axis=1).max())))

    def realised(self, values: Values, form: "Form", recorded: StateSpace | None) -> tuple[StateSpace, np.ndarray]:
        """The flat draws' systems, and their errors at a standstill."""
        count = len(next(iter(values.values())))
        lags = 1 + (form.lags or 2 * (form.states + 2))
        pieces = []
        for first in range(0, count, _BATCH):
            head, at_rest = self.responses({name: each[first : first + _BATCH] for name, each in values.items()})
            pieces.append((head[:, :lags].copy(), at_rest.copy()))
        head, at_rest = map(np.concatenate, zip(*pieces, strict=True))
        if recorded or form.lags:
            return recorded or shift_register(head), at_rest
        A, B, C, _ = _balanced(self._in_sizes(head), form.states)
        outputs = self._sizes[self.runner.model.call.inputs :, None]
        return StateSpace(A, B / self._sizes, C * outputs, head[:, 0]), at_rest

    def responds_alike(self, values: Values, systems: StateSpace) -> bool:
        """Whether changes of the record's later half, small and large, move the model's errors as the systems say."""
        rows = self.rows[: _WINDOW[1]]
        middle = len(rows) // 2
        base = self.runner.errors(values, rows)
        heads = complement(impulse_response(systems, len(rows) - middle))
        usual = np.sqrt(np.mean(base[:, middle:] ** 2, axis=1, keepdims=True))
        for change in (rows[::-1] - rows, 10 * (rows[::-1] - rows.min(axis=0))):
            changed = rows + change * (np.arange(len(rows)) >= middle)[:, None]
            moved = (self.runner.errors(values, changed) - base)[:, middle:]
            misfit = moved - apply_responses(heads, change[middle:])
            if not (np.abs(misfit) <= _SAME_RESPONSE * usual + 1e-7 * np.abs(change).max()).all():
                return False
        return True

    def intercepts(self, systems: StateSpace, at_rest: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """(draw, output): what stable systems must add, when they are run on the recorded rows less `offsets`."""
        level = self.rows[0] + self.runner.model.call.offsets - offsets
        A = systems.A[0] if is_shared(systems.A) else systems.A
        inverse = np.linalg.inv(np.eye(A.shape[-1]) - A)
        predicted = (systems.C @ (inverse @ (systems.B @ level)[..., None]))[..., 0] + systems.D @ level
        return level[self.runner.model.call.inputs :] - predicted - at_rest


@dataclass(frozen=True)
class Form:
    """Either a response that ends after `lags`, or a system with `states`."""

    lags: int = 0
    states: int = 0


def _hankel(head: np.ndarray, blocks: int, first: int) -> np.ndarray:
    terms = head[:, first + np.add.outer(np.arange(blocks), np.arange(blocks))]
    return terms.transpose(0, 1, 3, 2, 4).reshape(len(head), blocks * head.shape[2], -1)


def _balanced(head: np.ndarray, states: int) -> StateSpace:
    """Ho and Kalman's realisation. A draw that needs fewer states leaves the others at zero."""
    outputs, channels = head.shape[2:]
    blocks = (head.shape[1] - 1) // 2
    left, values, right = np.linalg.svd(_hankel(head, blocks, 1), full_matrices=False)
    left, values, right = left[..., :states], values[:, :states], right[:, :states]
    is_needed = values > 1e-2 * _NEGLIGIBLE * values[:, :1]
    root = np.sqrt(values) * is_needed
    inverse = np.divide(1, root, out=np.zeros_like(root), where=is_needed)
    A = (left * inverse[:, None]).mT @ _hankel(head, blocks, 2) @ (right * inverse[..., None]).mT
    return StateSpace(A, (right * root[..., None])[..., :channels], (left * root[:, None])[:, :outputs], head[:, 0])


def errs_alike(draws: ModelDraws, record: Record) -> bool:
    """Whether the systems, run from rest, give the model's own errors on the scored rows."""
    assert draws.systems
    own, linear = (
        np.hstack(list(errors_over(each, record.origin.dataset, record.split.scored)))
        for each in (draws, draws.systems)
    )
    return bool((np.sum((own - linear) ** 2, axis=(0, 1)) <= _SAME_ERRORS**2 * np.sum(own**2, axis=(0, 1))).all())
