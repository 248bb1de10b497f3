"""A user's model as a recursion over rows, with a state of fixed size. It serves new rows, and draws paths."""

import operator
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from paclti.common.kinds import PyTree
from paclti.inference.compiled import TRACING, Compiled
from paclti.inference.target import Values
from paclti.own_model.runner import Runner, in_blocks
from paclti.stepping.graph import Node, traced
from paclti.stepping.recursion import Recursion, State
from paclti.stepping.row_sites import RowSite
from paclti.stepping.rules import SeriesGraph
from paclti.stepping.sites import ByRow

BLOCK_OF_DRAWS = 64
_BLOCK_OF_ROWS = 256
# A prediction further ahead is the mean of so many paths for each draw, which adds at most a sixteenth to its error.
_PATHS_AHEAD = 16


class Drawing(NamedTuple):
    """What is asked of the distributions, beside their means."""

    is_asked: PyTree = False
    is_common: PyTree = False  # whether all rows have the same random numbers
    is_fed_back: PyTree = False  # whether a drawn value takes the place of a missing output


class Stepped(NamedTuple):
    """(draw, row, output), but for the log densities, which have no outputs' axis."""

    mean: PyTree
    drawn: PyTree
    log_densities: PyTree


class Carry(NamedTuple):
    known: State  # after the rows so far
    simulated: State  # (j, path): after those of j + 1 rows ago, and then as many that were drawn


class Stepper:
    """For flat draws and prepared rows. It predicts each row `steps` ahead.

    It is made from the model at one `length`, and serves up to so many rows unless its recursion is endless.
    """

    def __init__(self, runner: Runner, length: int, steps: int = 1) -> None:
        """Raises `NoStepError`, or whatever the model does on so many rows."""
        self._runner = runner
        self._call = call = runner.model.call
        self.steps = steps
        self._sites: dict[str, RowSite] = {}
        self._channels = len(call.offsets)
        with TRACING, jax.enable_x64(True):
            values = {name: jax.ShapeDtypeStruct(tuple(shape), float) for name, shape in call.shapes.items()}
            (self._values, rows), arrays = traced(
                self._arrays, values, jax.ShapeDtypeStruct((length, self._channels), float)
            )
            graph = SeriesGraph(jax.tree.leaves(arrays), {rows: 0}, is_strict=False)
            operands = [site.operands(graph, arrays[name], site.length - length) for name, site in self._sites.items()]
        self._counts = list(map(len, operands))
        self._recursion = Recursion(graph, [each for own in operands for each in own], draws_sources=False)
        self.head = max(self._recursion.head, 1)
        self._length = length
        self.most_rows = np.inf if self._recursion.is_endless else length // 2
        # Its tables are worked out in every call, so on a long record the calls must be few.
        self._block = _BLOCK_OF_ROWS if self._recursion.is_endless else max(_BLOCK_OF_ROWS, length // 32)
        self._start = Compiled(jax.vmap(self._start_of, (0, None)))
        self._advance = Compiled(jax.vmap(self._advanced, (0, 0, 0, None, None, None)))

    def prepare(self) -> None:
        """Begin to compile, in the background. Some distributions' samplers take seconds."""
        values = {name: np.zeros((BLOCK_OF_DRAWS, *shape)) for name, shape in self._call.shapes.items()}
        head = np.zeros((self.head, self._channels))
        self._start.prepare(values, head)
        with TRACING, jax.enable_x64(True):
            shapes = jax.eval_shape(jax.vmap(self._start_of, (0, None)), values, head)
        carry = [np.zeros(each.shape, each.dtype) for each in shapes]
        keys, rows = np.zeros((BLOCK_OF_DRAWS, 2), np.uint32), np.zeros((self._block, self._channels))
        self._advance.prepare(values, carry, keys, rows, np.array(0), jax.tree.map(np.array, Drawing()))

    def start(self, values: Values, rows: np.ndarray) -> list[np.ndarray]:
        """From the first rows. Until there are `head` of them, the last stands in for the others."""
        head = np.pad(rows[: self.head], ((0, max(self.head - len(rows), 0)), (0, 0)), mode="edge")
        head = head if self._call.takes_gaps else np.nan_to_num(head)
        return in_blocks(lambda block: self._start(block, head), values, BLOCK_OF_DRAWS)

    def advance(
        self, values: Values, carry: list[np.ndarray], rows: np.ndarray, keys: np.ndarray, drawing: Drawing
    ) -> tuple[list[np.ndarray], Stepped]:
        flags = jax.tree.map(np.array, drawing)

        def of_block(draws: PyTree) -> PyTree:
            values, carry, keys = draws
            found = []
            for first in range(0, len(rows), self._block):
                own = rows[first : first + self._block]
                padded = np.pad(own, ((0, self._block - len(own)), (0, 0)))
                carry, stepped = self._advance(values, carry, keys, padded, np.array(len(own)), flags)
                found.append(jax.tree.map(operator.itemgetter(np.s_[:, : len(own)]), stepped))
            return carry, jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *found)

        return in_blocks(of_block, (values, carry, keys), BLOCK_OF_DRAWS)

    def _arrays(self, values: PyTree, rows: PyTree) -> dict[str, list[PyTree]]:
        sites = self._runner.model.at(rows, values)
        found = {}
        for name in self._runner.sites:
            self._sites[name], found[name] = RowSite.taken_apart(sites[name], self._call.time_axes[name])
        return found

    def _inputs(self, values: Mapping[str, PyTree]) -> dict[Node, PyTree]:
        return {node: values[name] for name, node in self._values.items()}

    def _bound(self, values: Mapping[str, PyTree]) -> tuple[list[PyTree], list[PyTree]]:
        inputs, recursion = self._inputs(values), self._recursion
        return recursion.constants(inputs), recursion.tables(inputs, self._length - recursion.first)

    def _step(self, bound: PyTree, state: State, row: jax.Array) -> tuple[State, dict[str, ByRow]]:
        constants, tables = bound
        entries = [each[state.step - self._recursion.first] for each in tables]
        following, arrays = self._recursion.step(constants, state, entries, [row[None]] * len(self._recursion.sources))
        remaining = iter(arrays)
        parts = zip(self._sites.items(), self._counts, strict=True)
        return following, {name: site.one_row([next(remaining) for _ in range(count)]) for (name, site), count in parts}

    def _first_carry(self, values: PyTree, head: jax.Array) -> Carry:
        recursion = self._recursion
        state = recursion.start(self._inputs(values), [head[: recursion.head]] * len(recursion.read_at_start))
        if recursion.first:
            bound = self._bound(values)
            state = jax.lax.fori_loop(recursion.first, 0, lambda _, own: self._step(bound, own, 0 * head[0])[0], state)
        return Carry(
            state, jax.tree.map(lambda each: jnp.broadcast_to(each, (self.steps - 1, _PATHS_AHEAD, *each.shape)), state)
        )

    def _start_of(self, values: PyTree, head: jax.Array) -> list[jax.Array]:
        return jax.tree.leaves(self._first_carry(values, head))

    def _foreseen(self, bound: PyTree, state: State, row: jax.Array, key: jax.Array | None) -> jax.Array:
        """The outputs' mean or, with a key, a draw. A site may observe a residual, so that is taken at outputs of 0."""
        sites = self._step(bound, state, row.at[self._call.inputs :].set(0))[1]
        if key is None:
            return -self._runner.by_output({name: each.errors() for name, each in sites.items()}, 1)[0]
        parts = zip(sites.items(), jax.random.split(key, len(sites)), strict=True)
        return self._runner.by_output(
            {name: each.drawn(own) - each.table(each.site["value"]) for (name, each), own in parts}, 1
        )[0]

    def _advanced(
        self, values: PyTree, leaves: list[PyTree], seed: PyTree, rows: jax.Array, count: PyTree, drawing: Drawing
    ) -> tuple[list[jax.Array], Stepped]:
        inputs = self._call.inputs
        bound = self._bound(values)
        structure = jax.tree.structure(
            jax.eval_shape(self._first_carry, values, jnp.zeros((self.head, self._channels)))
        )
        key = jax.random.wrap_key_data(seed, impl="threefry2x32")
        # The paths behind a prediction further ahead must be a fixed function of the draw.
        bits = jax.lax.bitcast_convert_type(sum(jnp.sum(each) for each in values.values()), jnp.uint32)
        own_key = jax.random.wrap_key_data(bits, impl="threefry2x32")

        def one_row(index: PyTree, loop: tuple[Carry, Stepped]) -> tuple[Carry, Stepped]:
            (known, simulated), results = loop
            row = rows[index]
            guess = mean = self._foreseen(bound, known, row, None)
            origin = known
            if self.steps > 1:
                origin = jax.tree.map(lambda each: each[-1, seed[0] % _PATHS_AHEAD], simulated)
                mean, simulated = self._simulated(bound, known, simulated, row, jax.random.fold_in(own_key, known.step))
            row_key = jax.random.fold_in(key, jnp.where(drawing.is_common, 0, known.step))
            drawn = jax.lax.cond(drawing.is_asked, lambda: self._foreseen(bound, origin, row, row_key), lambda: mean)
            stand_in = jnp.where(drawing.is_fed_back, drawn, jnp.nan if self._call.takes_gaps else guess)
            outputs = jnp.where(jnp.isnan(row[inputs:]), stand_in, row[inputs:])
            known, sites = self._step(bound, known, row.at[inputs:].set(outputs))
            log_density = sum(
                jnp.where(each.counted().all(), each.log_densities()[0], jnp.nan) for each in sites.values()
            )
            found = Stepped(mean, drawn, log_density)
            return Carry(known, simulated), jax.tree.map(lambda whole, each: whole.at[index].set(each), results, found)

        table = jnp.zeros((len(rows), self._channels - inputs))
        carry, results = jax.lax.fori_loop(
            0, count, one_row, (jax.tree.unflatten(structure, leaves), Stepped(table, table, table[:, 0]))
        )
        return jax.tree.leaves(carry), results

    def _simulated(
        self, bound: PyTree, known: State, simulated: State, row: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, State]:
        """The mean of this row given the outputs `steps` rows ago, and the paths after it. New ones branch off."""
        means = jax.vmap(lambda state: self._foreseen(bound, state, row, None))(
            jax.tree.map(operator.itemgetter(-1), simulated)
        )

        def drawn_on(state: State, key: jax.Array) -> State:
            return self._step(bound, state, row.at[self._call.inputs :].set(self._foreseen(bound, state, row, key)))[0]

        going_on = jax.tree.map(lambda new, old: jnp.roll(old, 1, axis=0).at[0].set(new), known, simulated)
        keys = jax.random.split(key, (self.steps - 1, _PATHS_AHEAD))
        return means.mean(axis=0), jax.vmap(jax.vmap(drawn_on))(going_on, keys)
