"""Arrays that run through time, each as a rule for one of its rows. A row keeps its time axis, with size 1."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp

from paclti.common.kinds import PyTree
from paclti.stepping.axes import with_one_row
from paclti.stepping.graph import Node

_ORDER = itertools.count()


class Read(NamedTuple):
    """For its row i, the reader takes row i + `shift` of this series."""

    series: "Series"
    shift: int = 0


Operand = Read | Node  # a node is taken whole


@dataclass(eq=False)
class Series:
    """On its own it is a table: an array that is known beforehand, and is read at each row."""

    node: Node
    axis: int
    operands: Sequence[Operand] = ()
    order: int = field(default_factory=lambda: next(_ORDER), kw_only=True)

    def __post_init__(self) -> None:
        self.reads = [each for each in self.operands if isinstance(each, Read)]
        # Row i depends on no later row of a source than i + `ahead`.
        self.ahead: int = max((each.shift + each.series.ahead for each in self.reads), default=0)

    @property
    def length(self) -> int:
        return self.node.shape[self.axis]

    @property
    def row(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(with_one_row(self.node.shape, self.axis), self.node.dtype)


class Source(Series):
    """Its rows are handed to the recursion one at a time."""


@dataclass(eq=False)
class Derived(Series):
    compute: Callable[..., PyTree] = field(kw_only=True)  # from the row's index and the operands' values
    switches_at: int = field(default=0, kw_only=True)  # the last row at which it takes up another rule


@dataclass(eq=False)
class Accumulator(Series):
    """A loop over the rows. Its own row is a list, from which `Accumulated` series take theirs."""

    initial: Sequence[Node] = field(kw_only=True)
    advance: Callable[..., tuple[list[PyTree], list[PyTree]]] = field(kw_only=True)  # from the carries and operands


@dataclass(eq=False)
class Accumulated(Series):
    place: int = field(kw_only=True)  # in the row of the accumulator that it reads


def piecewise(node: Node, axis: int, pieces: Sequence[tuple[int, Operand]]) -> Derived:
    """Each piece holds from its first row on. One that is a node is a short array of rows, or a single value."""
    shape = with_one_row(node.shape, axis)

    def compute(index: PyTree, *values: PyTree) -> PyTree:
        found = None
        for (first, operand), value in zip(pieces, values, strict=True):
            if isinstance(operand, Node) and operand.shape and operand.shape[axis] > 1:
                value = jax.lax.dynamic_index_in_dim(value, jnp.maximum(index - first, 0), axis)
            found = value if found is None else jnp.where(index >= first, value, found)
        return jnp.broadcast_to(jnp.asarray(found, node.dtype), shape)

    return Derived(node, axis, [operand for _, operand in pieces], compute=compute, switches_at=pieces[-1][0])
