"""What each operation does to a series: the rules that turn a graph of whole arrays into one of rows."""

import math
from collections.abc import Iterable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from paclti.common.kinds import PyTree
from paclti.stepping.axes import ELEMENTWISE, SCATTERS, matching_axes, on_one_row, window_axis, with_one_row
from paclti.stepping.graph import IDENTITY, Equation, Link, Loop, Node, ancestors, concrete
from paclti.stepping.series import Accumulated, Accumulator, Derived, Operand, Read, Series, Source, piecewise

_LOOKUPS = ("gather", "dynamic_slice")
_ACCUMULATIONS = {"cumsum": (jnp.add, 0), "cumprod": (jnp.multiply, 1)}
_WIDEST_WINDOW = 2000  # rows that one row may look up at once; a judgement, above any usual number of lags


class NoStepError(Exception):
    """An operation mixes the rows of `operand` in a way that no recursion can follow."""

    def __init__(self, operation: str, operand: Node) -> None:
        super().__init__(operation)
        self.operation = operation
        self.operand = operand


class SeriesGraph:
    """Sorts the nodes behind `wanted` into series, early values and static ones.

    An early value, such as y[0], depends on the first `head` rows of the sources alone. A static one depends on none.
    Unless it `is_strict`, a read that wraps round to a source's last rows is taken to be overwritten or forgotten, as
    in jnp.roll(y, 1).at[0].set(0). The caller must then hold the recursion against the function itself.
    """

    def __init__(
        self, wanted: Sequence[Node], sources: Mapping[Node, int], is_strict: bool, early: Iterable[Node] = ()
    ) -> None:
        """`sources` gives each one's time axis. `early` are further inputs that only the start knows."""
        self.sources = [Source(node, axis) for node, axis in sources.items()]
        self.series: dict[Node, Series] = {each.node: each for each in self.sources}
        self.early = set(early)
        self.head = 0
        self._is_strict = is_strict
        self._shortest = min((each.length for each in self.sources), default=0)
        self._tables: dict[tuple[Node, int], Series] = {}
        equations = ancestors(wanted, inline=True)
        self._used = {*wanted, *(node for each in equations for node in each.inputs)}
        for equation in equations:
            if isinstance(equation, Loop):
                self._loop(equation)
            elif equation.name == IDENTITY:
                self._alias(equation)
            elif any(each in self.series for each in equation.inputs):
                self._operation(equation)
            elif self.early.intersection(equation.inputs):
                self.early.update(equation.outputs)

    def operand(self, node: Node, axis: int | None, shift: int = 0) -> Operand:
        """The node as it is read along `axis`, or whole."""
        own = self.series.get(node)
        if own and own.axis != axis:
            raise NoStepError("an operation across its rows", node)
        return node if axis is None else Read(own or self._along(node, axis), shift)

    def _along(self, node: Node, axis: int) -> Series:
        """For a node that is no series. What is the same in every row is not made into a table."""
        if (node, axis) not in self._tables:
            found = Series(node, axis)
            equation = node.equation
            is_simple = equation and (equation.name in ELEMENTWISE or equation.name in ("broadcast_in_dim", "reshape"))
            if equation and is_simple and (axes := matching_axes(equation, axis)):
                rule = self._same_row(equation, axis, axes)[0]
                if node in self.early or all(isinstance(each.series, Derived) for each in rule.reads):
                    found = rule
            if node in self.early and not isinstance(found, Derived):
                raise NoStepError(equation.name if equation else "a table", node)
            self._tables[node, axis] = found
        return self._tables[node, axis]

    def _same_row(self, equation: Equation, axis: int, axes: Sequence[int | None]) -> list[Derived]:
        operands = [self.operand(node, own) for node, own in zip(equation.inputs, axes, strict=True)]

        def output(place: int, node: Node) -> Derived:
            return Derived(node, axis, operands, compute=lambda _, *values: on_one_row(equation, axis, values)[place])

        return [output(*each) for each in enumerate(equation.outputs)]

    def _alias(self, equation: Equation) -> None:
        for source, node in zip(equation.inputs, equation.outputs, strict=True):
            if source in self.series:
                self.series[node] = self.series[source]
            elif source in self.early:
                self.early.add(node)

    def _operation(self, equation: Equation) -> None:
        running = {place: self.series[node] for place, node in enumerate(equation.inputs) if node in self.series}
        first = next(iter(running.values()))
        for axis in range(len(equation.outputs[0].shape)):
            axes = matching_axes(equation, axis)
            if axes and all(axes[place] == each.axis for place, each in running.items()):
                self.series |= zip(equation.outputs, self._same_row(equation, axis, axes), strict=True)
                return
        name, params, node = equation.name, equation.params, equation.outputs[0]
        found: Series | None
        if name == "slice" and (params["strides"] or [1] * len(node.shape))[first.axis] == 1:
            found = self._slice(node, first, params["start_indices"][first.axis], equation)
        elif name == "concatenate":
            starts = np.cumsum([0, *(each.shape[first.axis] for each in equation.inputs)]).tolist()
            pieces = [
                (start, self._piece(each, first.axis, start))
                for start, each in zip(starts, equation.inputs, strict=False)
            ]
            found = piecewise(node, first.axis, pieces)
        elif name == "pad" and not params["padding_config"][first.axis][2]:
            found = self._padded(equation, first)
        elif name in _ACCUMULATIONS and not params["reverse"]:
            found = self._accumulated(equation, first)
        elif name in SCATTERS:
            found = self._scattered(equation, running)
        elif name in _LOOKUPS and list(running) == [0]:
            found = self._looked_up(node, first, concrete(*_with_positions(equation)), name)
        else:
            raise NoStepError(name, first.node)
        if found:
            self.series[node] = found

    def _is_short(self, length: int) -> bool:
        return 2 * length <= self._shortest

    def _early(self, node: Node, source: Series, rows: int) -> None:
        """The node reads the first so many `rows` of the source."""
        if self._is_short(rows):
            self.head = max(self.head, rows + max(source.ahead, 0))
        elif self._is_strict:
            raise NoStepError("a read of its last rows", source.node)
        self.early.add(node)

    def _slice(self, node: Node, source: Series, start: int, equation: Equation) -> Series | None:
        axis = source.axis
        if self._is_short(node.shape[axis]):
            self._early(node, source, start + node.shape[axis])
            return None
        starts = list(equation.params["start_indices"])
        starts[axis] = 0
        changes = {
            "start_indices": tuple(starts),
            "limit_indices": with_one_row(equation.params["limit_indices"], axis),
        }
        return Derived(node, axis, [Read(source, start)], compute=lambda _, row: equation.apply([row], **changes)[0])

    def _piece(self, node: Node, axis: int, start: int) -> Operand:
        is_whole = node not in self.series and self._is_short(node.shape[axis])
        return node if is_whole else self.operand(node, axis, -start)

    def _padded(self, equation: Equation, source: Series) -> Series:
        axis, filling, node = source.axis, equation.inputs[1], equation.outputs[0]
        config = list(equation.params["padding_config"])
        before, after, _ = map(int, config[axis])
        config[axis] = (0, 0, 0)
        inner = Derived(
            node,
            axis,
            [Read(source, -before), self.operand(filling, None)],
            compute=lambda _, *values: equation.apply(values, padding_config=tuple(config))[0],
        )
        pieces: list[tuple[int, Operand]] = [(0, filling), (before, Read(inner)), (before + source.length, filling)]
        return piecewise(node, axis, pieces[before <= 0 : 2 + (after > 0)])

    def _accumulated(self, equation: Equation, source: Series) -> Series:
        combine, neutral = _ACCUMULATIONS[equation.name]
        node = equation.outputs[0]

        def advance(carries: list[PyTree], row: PyTree) -> tuple[list[PyTree], list[PyTree]]:
            total = [combine(carries[0], row)]
            return total, total

        initial = Node.of(np.full(source.row.shape, neutral, node.dtype))
        loop = Accumulator(node, source.axis, [Read(source)], initial=[initial], advance=advance)
        return Accumulated(node, source.axis, [Read(loop)], place=0)

    def _scattered(self, equation: Equation, running: Mapping[int, Series]) -> Series:
        """Such as z.at[0].set(first) and zeros.at[1:].add(z)."""
        operand, indices, updates = equation.inputs
        node = equation.outputs[0]
        indexed = list(equation.params["dimension_numbers"].scatter_dims_to_operand_dims)
        axes = (
            [running[0].axis]
            if 0 in running
            else [axis for axis in indexed if 2 in running and window_axis(equation, axis) == running[2].axis]
        )
        if not axes or len(indices.shape) > 1 or (place := concrete(indices)) is None:
            raise NoStepError(equation.name, next(iter(running.values())).node)
        axis = axes[0]
        start = int(place[indexed.index(axis)]) if axis in indexed else 0
        in_row = np.where(np.equal(indexed, axis), 0, place).astype(place.dtype)
        window = window_axis(equation, axis)
        count = 1 if window is None else updates.shape[window]
        new = self.operand(updates, None) if window is None else self._piece(updates, window, start)

        def compute(index: PyTree, old: PyTree, update: PyTree) -> PyTree:
            if isinstance(new, Node) and window is not None:
                update = jax.lax.dynamic_index_in_dim(update, jnp.maximum(index - start, 0), window)
            return equation.apply([old, in_row, update])[0]

        old = self.operand(operand, axis)
        pieces = [(0, old), (start, Read(Derived(node, axis, [old, new], compute=compute))), (start + count, old)]
        return piecewise(node, axis, pieces[start == 0 : 2 + (start + count < node.shape[axis])])

    def _looked_up(self, node: Node, source: Series, positions: np.ndarray | None, name: str) -> Series | None:
        """`positions` says which element of the source, counted flat, each element of the node is."""
        if positions is None:
            raise NoStepError(f"{name}, by an index that is not fixed", source.node)
        coordinates = list(np.unravel_index(positions.astype(int).clip(0), source.node.shape))
        times = coordinates[source.axis]
        if self._is_short(max(node.shape, default=1)):
            self._early(node, source, int(times.max(initial=0)) + 1)
            return None
        axis = int(np.argmax(node.shape))
        index = np.expand_dims(np.arange(node.shape[axis]), tuple(set(range(times.ndim)) - {axis}))
        coordinates[source.axis] = times - index
        usual = [each.take([node.shape[axis] // 2], axis) for each in coordinates]
        shifts = usual[source.axis]
        is_excused = (index + shifts < 0) & (not self._is_strict)
        is_regular = all(((each == own) | is_excused).all() for each, own in zip(coordinates, usual, strict=True))
        if not is_regular or np.ptp(shifts) > _WIDEST_WINDOW:
            raise NoStepError(f"{name}, by an index that does not advance with the rows", source.node)
        distinct = np.unique(shifts)
        usual[source.axis] = np.searchsorted(distinct, shifts)
        window = [Read(source, shift) for shift in distinct.tolist()]
        return Derived(node, axis, window, compute=lambda _, *rows: jnp.concatenate(rows, source.axis)[tuple(usual)])

    def _loop(self, whole: Loop) -> None:
        varying = whole.reached({*self.series, *self.early})
        running = [each for each in whole.inputs if each in self.series]
        if not running and self._is_short(whole.params["length"]):
            self.early.update(varying)
            return
        if not varying:
            return
        # What the loop gives beside, as a filter does its variances, goes on with it. A table of it would have an end.
        kept = self._used.union(varying)
        loop = whole.keeping([each for each in whole.results if each.outer in kept], [])
        culprit = (running or varying)[0]
        if whole.params["reverse"]:
            raise NoStepError("a scan in reverse", culprit)
        if any(each.final in varying and each.final in self._used for each in whole.carries):
            raise NoStepError("the last carry of a scan", culprit)
        lookups = self._lookups_in(loop)
        loop = loop.keeping(loop.results, [], known=lookups)
        operands = {each.inner: self.operand(each.outer, None) for each in loop.constants}
        operands |= {each.inner: self.operand(each.outer, 0) for each in loop.rows} | lookups
        for carry in loop.carries:
            self.operand(carry.initial, None)

        def advance(carries: list[PyTree], *values: PyTree) -> tuple[list[PyTree], list[PyTree]]:
            known = {each.before: value for each, value in zip(loop.carries, carries, strict=True)}
            for (node, operand), value in zip(operands.items(), values, strict=True):
                known[node] = value if isinstance(operand, Node) else value[0]
            carries, results = loop.once(known)
            return carries, [jnp.asarray(each)[None] for each in results]

        initial = [each.initial for each in loop.carries]
        accumulator = Accumulator(varying[-1], 0, list(operands.values()), initial=initial, advance=advance)
        for place, result in enumerate(loop.results):
            self.series[result.outer] = Accumulated(result.outer, 0, [Read(accumulator)], place=place)

    def _lookups_in(self, loop: Loop) -> dict[Node, Operand]:
        """Where the body indexes a series that it closes over, as y[t] does, that is made a row of the loop."""
        closed_over = {each.inner: each.outer for each in loop.constants if each.outer in self.series}
        ends = [*(each.after for each in loop.carries), *(each.inner for each in loop.results)]
        found: dict[Node, Operand] = {}
        for equation in ancestors(ends):
            if equation.name not in _LOOKUPS or (outer := closed_over.get(equation.inputs[0])) is None:
                continue
            inner, known = _with_positions(equation)
            stacked = Node((loop.params["length"], *inner.shape), inner.dtype)
            place = Node.of(known[equation.inputs[0]])
            constants = [each._replace(outer=place) if each.inner in known else each for each in loop.constants]
            stacked.equation = Loop.of(constants, loop.carries, loop.rows, [Link(stacked, inner)], params=loop.params)
            node = Node((loop.params["length"], *equation.outputs[0].shape), equation.outputs[0].dtype)
            looked_up = self._looked_up(node, self.series[outer], concrete(stacked), equation.name)
            if not looked_up or looked_up.axis:
                raise NoStepError(equation.name, outer)
            found[equation.outputs[0]] = Read(looked_up)
        return found


def _with_positions(lookup: Equation) -> tuple[Node, dict[Node, np.ndarray]]:
    """The same lookup in an array that holds its own flat positions, and that array."""
    table = lookup.inputs[0]
    node = Node(lookup.outputs[0].shape, np.int32)
    without_fill = {"fill_value": -1} if "fill_value" in lookup.params else {}
    node.equation = Equation(
        name=lookup.name,
        inputs=lookup.inputs,
        outputs=[node],
        params=lookup.params | without_fill,
        primitive=lookup.primitive,
    )
    return node, {table: np.arange(math.prod(table.shape), dtype=np.int32).reshape(table.shape)}
