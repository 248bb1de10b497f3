"""A traced JAX function as a graph of arrays, any part of which can be evaluated on its own."""

import heapq
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from paclti.common.kinds import PyTree

_ORDER = itertools.count()
_PLAIN_CALLS = {"jit", "pjit", "closed_call", "core_call", "checkpoint", "remat", "remat2"}
_CALLS_WITH_OWN_DERIVATIVES = {"custom_jvp_call", "custom_vjp_call"}
IDENTITY = "identity"


@dataclass(eq=False)
class Node:
    """An array: a constant, an input, or a result of `equation`."""

    shape: tuple[int, ...]
    dtype: Any
    constant: PyTree = None
    equation: "Equation | None" = field(default=None, repr=False)
    order: int = field(default_factory=lambda: next(_ORDER))

    @classmethod
    def like(cls, array: PyTree) -> "Node":
        return cls(tuple(array.shape), array.dtype)

    @classmethod
    def of(cls, constant: PyTree) -> "Node":
        return cls(np.shape(constant), jax.typeof(constant).dtype, constant)

    @property
    def zeros(self) -> jax.Array:
        return jnp.zeros(self.shape, self.dtype)


@dataclass(eq=False, kw_only=True)
class Equation:
    name: str
    inputs: list[Node]
    outputs: list[Node]
    params: dict[str, Any] = field(default_factory=dict)
    primitive: Any = None
    inlined: list[Node] | None = None  # the same outputs without the call, where this is one with its own derivative
    order: int = field(default_factory=lambda: next(_ORDER))

    def apply(self, values: Sequence[PyTree], **changes: Any) -> list[PyTree]:
        """`changes` replace some of the primitive's parameters."""
        if self.name == IDENTITY:
            return list(values)
        found = self.primitive.bind(*values, **self.primitive.get_bind_params(self.params | changes))
        return list(found) if self.primitive.multiple_results else [found]

    def part(self, wanted: Collection[Node]) -> "Equation":
        """As much of it as the `wanted` outputs need."""
        return self

    def reached(self, marked: set[Node]) -> list[Node]:
        """The outputs that depend on a `marked` input."""
        return self.outputs if marked.intersection(self.inputs) else []


class Link(NamedTuple):
    """An array outside a loop, and what stands for it, or for one row of it, in the loop's body."""

    outer: Node
    inner: Node


class Carry(NamedTuple):
    initial: Node
    before: Node
    after: Node
    final: Node


@dataclass(eq=False, kw_only=True)
class Loop(Equation):
    """A `jax.lax.scan`."""

    constants: list[Link]
    carries: list[Carry]
    rows: list[Link]
    results: list[Link]

    @classmethod
    def of(
        cls, constants: list[Link], carries: list[Carry], rows: list[Link], results: list[Link], **others: Any
    ) -> "Loop":
        return cls(
            name="scan",
            inputs=[*(each.outer for each in constants + rows), *(each.initial for each in carries)],
            outputs=[*(each.final for each in carries), *(each.outer for each in results)],
            constants=constants,
            carries=carries,
            rows=rows,
            results=results,
            **others,
        )

    def once(self, known: Mapping[Node, PyTree]) -> tuple[list[PyTree], list[PyTree]]:
        """The next carries and this row's results, from the values of the body's inputs."""
        found = evaluate([*(each.after for each in self.carries), *(each.inner for each in self.results)], known)
        carries = [jnp.asarray(value, each.before.dtype) for value, each in zip(found, self.carries, strict=False)]
        return carries, found[len(carries) :]

    def apply(self, values: Sequence[PyTree], **changes: Any) -> list[PyTree]:
        remaining = iter(values)
        constants = {each.inner: next(remaining) for each in self.constants}
        rows = [next(remaining) for _ in self.rows]
        initial = [jnp.asarray(next(remaining), each.before.dtype) for each in self.carries]
        varying = [*(each.before for each in self.carries), *(each.inner for each in self.rows)]

        def body(carries: list[PyTree], row: list[PyTree]) -> tuple[list[PyTree], list[PyTree]]:
            return self.once(constants | dict(zip(varying, [*carries, *row], strict=True)))

        final, results = jax.lax.scan(body, initial, rows, self.params["length"], self.params["reverse"])
        return [*final, *results]

    def part(self, wanted: Collection[Node]) -> "Loop":
        results = [each for each in self.results if each.outer in wanted]
        return self.keeping(results, [each for each in self.carries if each.final in wanted])

    def keeping(self, results: list[Link], carries: list[Carry], known: Collection[Node] = ()) -> "Loop":
        """With these, and whatever else they need. The `known` nodes of the body are taken as given."""
        while True:
            used = sources_of([*(each.inner for each in results), *(each.after for each in carries)], known)
            needed = [each for each in self.carries if each in carries or each.before in used]
            if len(needed) == len(carries):
                break
            carries = needed
        constants, rows = ([each for each in links if each.inner in used] for links in (self.constants, self.rows))
        return Loop.of(constants, needed, rows, results, params=self.params, order=self.order)

    def reached(self, marked: set[Node]) -> list[Node]:
        inner = {each.inner for each in self.constants + self.rows if each.outer in marked}
        inner |= {each.before for each in self.carries if each.initial in marked}
        ends = [*(each.after for each in self.carries), *(each.inner for each in self.results)]
        found = reached_in_loop(ends, inner, [(each.after, each.before) for each in self.carries])
        finals = [each.final for each in self.carries if each.before in found]
        return [*finals, *(each.outer for each in self.results if each.inner in found)]


def ancestors(wanted: Iterable[Node], known: Collection[Node] = (), inline: bool = False) -> list[Equation]:
    """The equations that give the `wanted` nodes from the `known` ones, in an order in which they can run."""
    live: set[Node] = set()
    queued: dict[int, Equation] = {}
    latest_first: list[int] = []

    def need(nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node not in known and (equation := node.equation):
                live.add(node)
                if equation.order not in queued:
                    queued[equation.order] = equation
                    heapq.heappush(latest_first, -equation.order)

    need(wanted)
    found = []
    while latest_first:
        equation = queued[-heapq.heappop(latest_first)].part(live)
        if inline and equation.inlined:
            equation = replace(equation, name=IDENTITY, inputs=equation.inlined)
        found.append(equation)
        need(equation.inputs)
    return found[::-1]


def sources_of(wanted: Sequence[Node], known: Collection[Node] = ()) -> set[Node]:
    """The `wanted` nodes, and all that they are computed from."""
    return {*wanted, *(node for each in ancestors(wanted, known) for node in each.inputs)}


def evaluate(wanted: Sequence[Node], known: Mapping[Node, PyTree]) -> list[PyTree]:
    values = dict(known)
    for equation in ancestors(wanted, known):
        found = equation.apply([values.get(node, node.constant) for node in equation.inputs])
        for node, value in zip(equation.outputs, found, strict=True):
            values.setdefault(node, value)
    return [values.get(node, node.constant) for node in wanted]


def concrete(node: Node, known: Mapping[Node, np.ndarray] | None = None) -> np.ndarray | None:
    """Its value, if that follows from constants and the `known` nodes alone."""
    known = known or {}
    leaves = [each for each in sources_of([node], known) if not each.equation and each not in known]
    if any(each.constant is None or isinstance(each.constant, jax.core.Tracer) for each in leaves):
        return None
    if not node.equation:
        return np.asarray(known.get(node, node.constant))
    with jax.core.eval_context():
        return np.asarray(
            jax.jit(lambda *given: evaluate([node], dict(zip(known, given, strict=True)))[0])(*known.values())
        )


def reached(wanted: Iterable[Node], marked: Iterable[Node]) -> set[Node]:
    """The `marked` nodes, and those among the `wanted` ones and their ancestors that depend on them."""
    found = set(marked)
    for equation in ancestors(wanted):
        found.update(equation.reached(found))
    return found


def reached_in_loop(wanted: Sequence[Node], marked: set[Node], carried: Collection[tuple[Node, Node]]) -> set[Node]:
    """Likewise, where the first node of each `carried` pair becomes the second in the next round."""
    while True:
        found = reached(wanted, marked)
        further = {before for after, before in carried if after in found} - marked
        if not further:
            return found
        marked = marked | further


def traced(function: Callable[..., PyTree], *arguments: PyTree) -> tuple[PyTree, PyTree]:
    """The function's arguments and its result, each with a node in place of every array."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    inputs = [Node.like(each) for each in closed.in_avals]
    outputs = _linked(closed, inputs)
    like = jax.tree.structure
    return jax.tree.unflatten(like(arguments), inputs), jax.tree.unflatten(like(shapes), outputs)


def _linked(closed: Any, inputs: Sequence[Node]) -> list[Node]:
    """The outputs of a jaxpr, whose calls are dissolved."""
    jaxpr = getattr(closed, "jaxpr", closed)
    nodes = dict(zip(jaxpr.constvars, map(Node.of, getattr(closed, "consts", ())), strict=True))
    nodes |= zip(jaxpr.invars, inputs, strict=True)

    def read(variables: Sequence[Any]) -> list[Node]:
        return [
            Node(each.aval.shape, each.aval.dtype, each.val) if _is_literal(each) else nodes[each] for each in variables
        ]

    for each in jaxpr.eqns:
        name = each.primitive.name
        operands = read(each.invars)
        called = each.params.get("jaxpr") or each.params.get("call_jaxpr")
        if name in _PLAIN_CALLS:
            nodes |= zip(each.outvars, _linked(called, operands), strict=True)
            continue
        outputs = [Node.like(variable.aval) for variable in each.outvars]
        equation: Equation
        if name == "scan":
            equation = _loop(each.params, operands, outputs)
        else:
            inlined = _linked(called, operands) if name in _CALLS_WITH_OWN_DERIVATIVES else None
            equation = Equation(
                name=name,
                inputs=operands,
                outputs=outputs,
                params=dict(each.params),
                primitive=each.primitive,
                inlined=inlined,
            )
        for node in outputs:
            node.equation = equation
        nodes |= zip(each.outvars, outputs, strict=True)
    return read(jaxpr.outvars)


def _loop(params: Mapping[str, Any], operands: list[Node], outputs: list[Node]) -> Loop:
    """Constants, carries and rows are told apart by their shapes, because JAX's own record of them keeps changing."""
    inner = [Node.like(each) for each in params["jaxpr"].in_avals]
    given = list(map(Link, operands, inner))
    made = list(map(Link, outputs, _linked(params["jaxpr"], inner)))
    whole = [each for each in given if each.outer.shape == each.inner.shape]
    carried = [each for each in made if each.outer.shape == each.inner.shape]
    constants = whole[: len(whole) - len(carried)]
    carries = [
        Carry(start.outer, start.inner, end.inner, end.outer)
        for start, end in zip(whole[len(constants) :], carried, strict=True)
    ]
    return Loop.of(constants, carries, given[len(whole) :], made[len(carried) :], params=dict(params))


def _is_literal(variable: object) -> bool:
    return isinstance(variable, Literal)
