"""A recursion over rows: its state, and the step that takes it from one row to the next.

Each series is computed as late as its readers allow. So a state holds only the carries of loops, the earlier rows of
sources and loops that are still to be read, and the early values.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from paclti.common.kinds import PyTree
from paclti.stepping.graph import Node, evaluate, reached
from paclti.stepping.rules import NoStepError, SeriesGraph
from paclti.stepping.series import Accumulated, Accumulator, Derived, Operand, Read, Series, Source


class State(NamedTuple):
    step: PyTree
    carries: list[list[PyTree]]
    lines: list[PyTree]  # earlier rows, the newest first
    early: list[PyTree]
    heads: list[PyTree]  # the first rows of the sources that are drawn, where the early values have read them


class Recursion:
    """At step t an output that is a `Read` has its row t + shift. Steps begin at `first`, which may be negative."""

    def __init__(self, graph: SeriesGraph, outputs: Sequence[Operand], draws_sources: bool) -> None:
        """If it `draws_sources`, it asks for each source's rows when it needs them. If not, it gets row t at step t."""
        self._outputs = outputs
        self.head = graph.head
        self._offsets = _offsets_of(outputs)
        self._series = sorted(self._offsets, key=lambda each: each.order)
        self.sources = [each for each in graph.sources if each in self._offsets]
        self.leads: dict[Series, int] = {
            each: max(self._offsets[each]) for each in self._series if isinstance(each, Accumulator)
        }
        for source in self.sources:
            if (lead := max(self._offsets[source])) > 0 and not draws_sources:
                raise NoStepError("a read of a later row", source.node)
            self.leads[source] = lead if draws_sources else 0
        self.first = -max([0, *self.leads.values()])
        self._loops = [each for each in self._series if isinstance(each, Accumulator)]
        for each in self._series:
            if isinstance(each, Accumulated):
                self.leads[each] = self.leads[each.reads[0].series]
        self._lines: list[Series] = [
            each
            for each in self._series
            if isinstance(each, Source | Accumulated) and min(self._offsets[each]) < self.leads[each]
        ]
        self._tables = [
            (each, offset) for each in self._series if type(each) is Series for offset in sorted(self._offsets[each])
        ]
        operands = [*outputs, *(operand for each in self._series for operand in each.operands)]
        whole = sorted({each for each in operands if isinstance(each, Node)}, key=lambda node: node.order)
        self._early = [node for node in whole if node in graph.early]
        self._constants = [node for node in whole if node not in graph.early]
        self._initial = [*self._early, *(node for each in self._loops for node in each.initial)]
        self.read_at_start = [each for each in graph.sources if reached(self._initial, [each.node]) & {*self._initial}]
        self._pinned = [each for each in self.sources if each in self.read_at_start and draws_sources]
        # For each array of the state, whether it starts from the sources' first rows.
        carries = [[node in graph.early for node in each.initial] for each in self._loops]
        flags = State(False, carries, [False] * len(self._lines), [True] * len(self._early), [True] * len(self._pinned))
        self.starts_early: list[bool] = jax.tree.leaves(flags)
        longest = max((each.length for each in graph.sources), default=0)
        switches = any(2 * each.switches_at > longest for each in self._series if isinstance(each, Derived))
        # Whether it goes on as it is beyond the length at which the function was traced.
        self.is_endless = not self._tables and not switches

    def constants(self, inputs: Mapping[Node, PyTree]) -> list[PyTree]:
        """From the values of the function's static inputs, as in `tables`."""
        return [jnp.asarray(each) for each in evaluate(self._constants, inputs)]

    def tables(self, inputs: Mapping[Node, PyTree], steps: int) -> list[PyTree]:
        """With an entry for each of so many steps from the first. Beyond a table's ends its end rows stand in."""
        found = []
        wholes = evaluate([table.node for table, _ in self._tables], inputs)
        for (table, offset), whole in zip(self._tables, wholes, strict=True):
            rows = jnp.expand_dims(jnp.moveaxis(jnp.asarray(whole), table.axis, 0), 1 + table.axis)
            start = self.first + offset
            before, after = max(-start, 0), max(start + steps - table.length, 0)
            rows = jnp.concatenate(
                [*[rows[:1].repeat(before, 0)] * bool(before), rows, *[rows[-1:].repeat(after, 0)] * bool(after)]
            )
            found.append(rows[start + before :][:steps])
        return found

    def start(self, inputs: Mapping[Node, PyTree], heads: Sequence[PyTree]) -> State:
        """`heads` has the first `head` rows of each source in `read_at_start`."""
        known = dict(inputs)
        for source, rows in zip(self.read_at_start, heads, strict=True):
            known[source.node] = jax.lax.dynamic_update_slice_in_dim(source.node.zeros, rows, 0, source.axis)
        found = evaluate(self._initial, known)
        values = {node: jnp.asarray(value, node.dtype) for node, value in zip(self._initial, found, strict=True)}
        depths = [self.leads[each] - min(self._offsets[each]) for each in self._lines]
        return State(
            step=jnp.asarray(self.first, int),
            carries=[[values[node] for node in each.initial] for each in self._loops],
            lines=[
                jnp.zeros((depth, *each.row.shape), each.row.dtype)
                for depth, each in zip(depths, self._lines, strict=True)
            ],
            early=[values[node] for node in self._early],
            heads=[heads[self.read_at_start.index(each)] for each in self._pinned],
        )

    def step(
        self, constants: Sequence[PyTree], state: State, tables: Sequence[PyTree], fresh: Sequence[PyTree]
    ) -> tuple[State, list[PyTree]]:
        """`tables` has this step's entry of each table, and `fresh` the next row of each of `sources`."""
        whole = dict(zip([*self._constants, *self._early], [*constants, *state.early], strict=True))
        rows: dict[tuple[Series, int], PyTree] = dict(zip(self._tables, tables, strict=True))
        carries = dict(zip(self._loops, state.carries, strict=True))
        lines = dict(zip(self._lines, state.lines, strict=True))

        def values(operands: Sequence[Operand], offset: int) -> list[PyTree]:
            return [
                whole[each] if isinstance(each, Node) else rows[each.series, offset + each.shift] for each in operands
            ]

        newest: PyTree
        for series in self._series:
            if isinstance(series, Derived):
                for offset in sorted(self._offsets[series]):
                    rows[series, offset] = series.compute(state.step + offset, *values(series.operands, offset))
            if series not in self.leads:
                continue
            lead = self.leads[series]
            index = state.step + lead
            if isinstance(series, Accumulator):
                advanced, newest = series.advance(carries[series], *values(series.operands, lead))
                if self.first + lead < 0:
                    advanced = [jnp.where(index >= 0, *pair) for pair in zip(advanced, carries[series], strict=True)]
                carries[series] = advanced
            elif isinstance(series, Accumulated):
                newest = values(series.operands, lead)[0][series.place]
            else:
                assert isinstance(series, Source)
                newest = fresh[self.sources.index(series)]
                if series in self._pinned:
                    head = state.heads[self._pinned.index(series)]
                    own = jax.lax.dynamic_index_in_dim(head, jnp.maximum(index, 0), series.axis)
                    newest = jnp.where(index < self.head, own, newest)
            rows[series, lead] = newest
            if series in lines:
                rows |= {
                    (series, offset): lines[series][lead - offset - 1] for offset in self._offsets[series] - {lead}
                }
                lines[series] = jnp.concatenate([jnp.asarray(newest)[None], lines[series][:-1]])
        following = state._replace(step=state.step + 1, carries=list(carries.values()), lines=list(lines.values()))
        return following, values(self._outputs, 0)


def _offsets_of(outputs: Sequence[Operand]) -> dict[Series, set[int]]:
    """For each series, which of its rows step t reads, as offsets from t."""
    offsets: dict[Series, set[int]] = {}
    waiting: set[Series] = set()

    def ask(reads: Sequence[Read], at: set[int]) -> None:
        for series, shift in reads:
            offsets.setdefault(series, set()).update(each + shift for each in at)
            waiting.add(series)

    ask([each for each in outputs if isinstance(each, Read)], {0})
    while waiting:
        series = max(waiting, key=lambda each: each.order)
        waiting.remove(series)
        # A loop runs once a step, at the latest row that anyone asks of it.
        ask(series.reads, {max(offsets[series])} if isinstance(series, Accumulator | Accumulated) else offsets[series])
    return offsets
