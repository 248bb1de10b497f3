"""A user's model as `Predictors`.

A pass over the record runs the model as it is written. New rows and paths take its recursion, which has a state of
fixed size. A model that has no such recursion keeps all its rows as its state, and is run on them.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from paclti.common.errors import InputError
from paclti.core.predicted import Predicted, Support
from paclti.core.predictors import DrawIndex, OnHistory, Paths, Predictors, State, over
from paclti.data.dataset import Dataset
from paclti.data.record import Span
from paclti.inference.target import Values
from paclti.own_model.runner import Runner, block_for, keys_for
from paclti.own_model.stepper import BLOCK_OF_DRAWS, Drawing, Stepped, Stepper
from paclti.stepping.rules import NoStepError

_SHORTEST_TRACE = 1031  # rows. A prime, so that no other axis of a model is likely to be as long
_SAME = 1e-6  # of the errors' RMS, and in nats: by how much a recursion may differ from its model
_KEPT_VALUES = 2**23  # of errors further ahead, which are costly and are asked for again
_STATE = "carry_"


class Steppers:
    """A model's recursions, for each horizon and length. They are made when they are first needed."""

    def __init__(self, runner: Runner) -> None:
        self._made: dict[int, Stepper] = {}
        self._runner = runner
        self.obstacle = runner.model.call.no_step
        self.errors_ahead: dict[tuple[int, int, bytes], np.ndarray] = {}

    def for_rows(self, rows: int, steps: int) -> Stepper | None:
        """None if the model has no recursion, for the reason in `obstacle`."""
        if not self.obstacle and (steps not in self._made or self._made[steps].most_rows < rows):
            length = _SHORTEST_TRACE
            while length < 2 * max(rows, 1.25 * self._runner.longest, 4 * self._runner.model.call.start):
                length *= 4
            try:
                self._made[steps] = Stepper(self._runner, length, steps)
            except NoStepError as error:
                self.obstacle = f"its data go through {error.operation}, which mixes their rows"
            except Exception as error:  # the user's code may raise anything on a length that it was not written for
                self.obstacle = f"it cannot be traced on more rows ({type(error).__name__})"
            if self.obstacle and steps in self._made:
                raise InputError(
                    f"The model cannot go on beyond {self._made[steps].most_rows:,} rows: {self.obstacle}."
                )
        return None if self.obstacle else self._made[steps]


@dataclass(frozen=True, eq=False)
class ModelDraws(OnHistory):
    runner: Runner
    values: Values  # of the latent sites, as (chain, draw, ...)
    systems: Predictors | None = None  # the same predictors, if they are linear
    steps: int = 1

    has_distribution = True
    most_ahead = BLOCK_OF_DRAWS

    @property
    def shape(self) -> tuple[int, ...]:
        return next(iter(self.values.values())).shape[:2]

    @functools.cached_property
    def flat(self) -> Values:
        return {name: np.concatenate(each).astype(float) for name, each in self.values.items()}

    def select(self, index: DrawIndex) -> Self:
        values = {name: each[index] for name, each in self.values.items()}
        return replace(self, values=values, systems=self.systems and self.systems.select(index))

    outputs = property(lambda self: len(self.runner.model.call.columns))
    takes_gaps = property(lambda self: self.runner.model.call.takes_gaps)
    has_plain_noise = property(lambda self: self.runner.model.call.has_plain_noise)
    rows_to_start = property(lambda self: self.runner.model.call.start)
    linear = property(lambda self: self.systems)

    @property
    def support(self) -> Support:  # type: ignore[override]
        call = self.runner.model.call
        ends = [
            (-np.inf if each.least is None else each.least, np.inf if each.most is None else each.most)
            for each in call.columns
        ]
        least, most = np.transpose(ends) + call.offsets[call.inputs :]
        return Support(least, most, np.array([each.is_whole for each in call.columns]))

    @property
    def path_rows(self) -> int:  # type: ignore[override]
        """Without a recursion each step of a path runs over the whole history, and perhaps without being compiled."""
        if self._stepper(0):
            return 2_000_000
        return 10_000 if self.runner.model.call.arrays == "traced" else 2400

    @property
    def counts_from_start(self) -> bool:
        return self.runner.model.call.memory is None and not self.systems

    def batch_size(self, affordable: int, rows: int) -> int:
        """A compiled call takes a fixed number of draws, so fewer would waste it."""
        block = BLOCK_OF_DRAWS if self.steps > 1 else block_for(rows)
        return block * max(1, affordable // block)

    def invariants(self) -> np.ndarray:
        return self.systems.invariants() if self.systems else super().invariants()

    def settling(self, sizes: np.ndarray, weights: np.ndarray, loss: float) -> int:
        call = self.runner.model.call
        return (call.memory or call.start) + self.steps - 1

    def ahead(self, steps: int) -> Predictors:
        """In closed form if they are linear."""
        return self.systems.ahead(steps) if self.systems and steps > 1 else self.drawing_ahead(steps)

    def drawing_ahead(self, steps: int) -> Predictors:
        if steps > 1 and not self._stepper(0):
            raise InputError(
                f"This model cannot predict each row from {steps} rows earlier, because "
                f"{_steppers(self.runner).obstacle}. Write its lags as slices of y, or with scan; or leave horizons "
                "and steps out. It can still forecast."
            )
        return replace(self, steps=steps, systems=self.systems if steps == 1 else None)

    def _stepper(self, rows: int) -> Stepper | None:
        return _steppers(self.runner).for_rows(rows, self.steps)

    def errors(self, rows: np.ndarray, step: int) -> np.ndarray:
        model = self.runner.model
        model.require_whole(rows)
        if self.steps > 1:
            return self._errors_ahead(rows)
        prepared = model.prepared(rows)
        errors = np.array(self.runner.errors(self.flat, prepared))
        outputs = prepared[: model.call.start, model.call.inputs :]
        errors[:, : len(outputs)] = outputs - _before_the_start(outputs)
        return errors

    def _errors_ahead(self, rows: np.ndarray) -> np.ndarray:
        kept = _steppers(self.runner).errors_ahead
        table = np.hstack([each.reshape(len(each), -1) for each in self.flat.values()])
        keys = [(self.steps, hash(rows.tobytes()), each.tobytes()) for each in table]
        found = {key: kept[key] for key in keys if key in kept}
        if new := [place for place, key in enumerate(keys) if key not in found]:
            predicted = self.select(divmod(np.array([new]), self.shape[1])).predicted(rows, 0)
            found |= zip([keys[place] for place in new], predicted.outcomes - predicted.mean, strict=True)
            if (len(kept) + len(new)) * rows.size > _KEPT_VALUES:
                kept.clear()
            kept.update(found)
        return np.stack([found[key] for key in keys])

    def start(self) -> State:
        return super().start() | {"count": np.array(0)}

    def run(self, state: State, rows: np.ndarray, steps: np.ndarray) -> tuple[State, Predicted]:
        self.runner.model.require_whole(rows)
        if not self._stepper(int(state["count"]) + len(rows)):
            following, means = super().run(state, rows, steps)
            return state | following, _OnHistory(self, means, following["rows"])
        following, stepped = self._stepped(state, rows, keys_for(self.flat, 0), Drawing())
        return following, _ByRecursion(self, state, rows, stepped)

    def _stepped(self, state: State, rows: np.ndarray, keys: np.ndarray, drawing: Drawing) -> tuple[State, Stepped]:
        """The state's rows are all so far while the start still reads them, and then those that a delay holds back."""
        model = self.runner.model
        call = model.call
        count = int(state["count"])
        stepper = self._stepper(count + len(rows))
        assert stepper
        whole = np.vstack([state["rows"].reshape(-1, rows.shape[1]), rows])
        prepared = model.prepared(whole)
        opening = max(stepper.head, call.start)
        if count < opening:
            first = prepared[: call.start, call.inputs :]
            first[:] = np.where(np.isnan(first) & (not call.takes_gaps), _before_the_start(first), first)
            carry, stepped = stepper.advance(self.flat, stepper.start(self.flat, prepared), prepared, keys, drawing)
            stepped.mean[:, : len(first)] = stepped.drawn[:, : len(first)] = _before_the_start(first)
            stepped = Stepped(*(each[:, count:] for each in stepped))
        else:
            carry = [state[f"{_STATE}{place}"] for place in range(sum(name.startswith(_STATE) for name in state))]
            carry, stepped = stepper.advance(self.flat, carry, prepared[-len(rows) :], keys, drawing)
        kept = whole if count + len(rows) < opening else whole[max(len(whole) - max(call.delays), 0) :]
        following = {"rows": kept, "count": np.array(count + len(rows))}
        offsets = call.offsets[call.inputs :]
        found = stepped._replace(mean=stepped.mean + offsets, drawn=stepped.drawn + offsets)
        return following | {f"{_STATE}{place}": each for place, each in enumerate(carry)}, found

    def paths(self, state: State, rows: np.ndarray, steps: np.ndarray, count: int, seed: int) -> Paths:
        self.runner.model.require_whole(rows)
        draws = np.prod(self.shape)
        owners = np.arange(count) % draws if count >= draws else np.linspace(0, draws - 1, count).astype(int)
        each = self.select(divmod(owners[None], self.shape[1]))
        if self._stepper(int(state["count"]) + len(rows)):
            own = {name: value[owners] if name.startswith(_STATE) else value for name, value in state.items()}
            stepped = each._stepped(own, rows, keys_for(each.flat, seed), Drawing(True, False, True))[1]
            return Paths(stepped.drawn, stepped.mean)
        call = self.runner.model.call
        whole = np.vstack([state["rows"].reshape(-1, rows.shape[1]), rows])
        paths = np.tile(np.nan_to_num(self.runner.model.prepared(whole)), (count, 1, 1))
        means = []
        for row, own_seed in enumerate(
            np.random.default_rng(seed).integers(2**62, size=len(rows)), len(whole) - len(rows)
        ):
            paths[:, row, call.inputs :] = paths[:, row - 1, call.inputs :]
            errors, noise = self.runner.along_paths(each.flat, paths[:, : row + 1], own_seed)
            means.append(paths[:, row, call.inputs :] - errors)
            paths[:, row, call.inputs :] += noise
        offsets = call.offsets[call.inputs :]
        return Paths(paths[:, -len(rows) :, call.inputs :] + offsets, np.stack(means, axis=1) + offsets)

    def over(
        self, dataset: Dataset, spans: Sequence[Span], read: Callable[[Values, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """(draw, row, ...): what a method of the runner gives on the rows of `spans`."""
        pieces = over(self, dataset, spans, lambda rows, _: read(self.flat, self.runner.model.prepared(rows)))
        return np.concatenate(list(pieces), axis=1)


def _steppers(runner: Runner) -> Steppers:
    if runner.steppers is None:
        runner.steppers = Steppers(runner)
    return runner.steppers


def prepare_steps(runner: Runner) -> None:
    """So that the recursion compiles while the chains run."""
    if stepper := _steppers(runner).for_rows(0, 1):
        try:
            stepper.prepare()
        except Exception as error:  # such as a distribution of the user's own that has no sampler
            _steppers(runner).obstacle = f"its distribution cannot be taken one row at a time ({type(error).__name__})"


def why_no_step(draws: ModelDraws, rows: np.ndarray) -> str:
    """Empty if the recursion gives what the model itself does on these rows. If it does not, it is given up."""
    steppers = _steppers(draws.runner)
    if draws._stepper(len(rows)):
        start = draws.runner.model.call.start
        predicted = draws.predicted(rows, 0)
        errors = draws.errors(rows, 0)[:, start:]
        densities = draws.runner.log_densities(draws.flat, draws.runner.model.prepared(rows)).sum(axis=-1)[:, start:]
        pairs = [
            ((predicted.outcomes - predicted.mean)[:, start:], errors, np.sqrt(np.nanmean(errors**2))),
            (predicted.log_densities()[:, start:], densities, 1.0),
        ]
        if not all(
            np.allclose(own, wanted, rtol=_SAME, atol=_SAME * size, equal_nan=True) for own, wanted, size in pairs
        ):
            steppers.obstacle = "its first rows read its last ones, or it uses the number of rows"
    return steppers.obstacle


def _before_the_start(outputs: np.ndarray) -> np.ndarray:
    """The rows that start a recursion are predicted by the last one that is known, and the very first by zero."""
    known = np.vstack([np.zeros((1, outputs.shape[1])), outputs[:-1]])[: len(outputs)]
    return np.take_along_axis(known, np.maximum.accumulate(np.arange(len(known))[:, None] * ~np.isnan(known)), axis=0)


class _ByRecursion(Predicted):
    has_distribution = True

    def __init__(self, draws: ModelDraws, before: State, rows: np.ndarray, stepped: Stepped) -> None:
        super().__init__(stepped.mean, rows[:, -draws.outputs :])
        self.support = draws.support
        self._draws, self._before, self._rows, self._stepped = draws, before, rows, stepped

    def log_densities(self) -> np.ndarray:
        return self._stepped.log_densities

    def drawn(self, seed: int, is_common: bool = False) -> np.ndarray:
        keys = keys_for(self._draws.flat, seed)
        return self._draws._stepped(self._before, self._rows, keys, Drawing(True, is_common))[1].drawn


class _OnHistory(Predicted):
    has_distribution = True

    def __init__(self, draws: ModelDraws, means: Predicted, history: np.ndarray) -> None:
        """The history ends with these rows, and has its gaps filled in."""
        super().__init__(means.mean, means.outcomes)
        self.support = draws.support
        self._draws, self._history = draws, history
        self._own = np.s_[:, -len(means.outcomes) :]

    def log_densities(self) -> np.ndarray:
        runner = self._draws.runner
        return runner.log_densities(self._draws.flat, runner.model.prepared(self._history)).sum(axis=-1)[self._own]

    def drawn(self, seed: int, is_common: bool = False) -> np.ndarray:
        runner = self._draws.runner
        outputs = self._history[:, -self._draws.outputs :]
        try:
            return (outputs + runner.noise(self._draws.flat, runner.model.prepared(self._history), seed))[self._own]
        except NotImplementedError:
            raise InputError(
                "The model's distribution has no `sample`, so it gives no bands and no paths. Add one."
            ) from None
