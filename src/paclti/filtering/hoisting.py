"""A loop over the rows, with all that is the same in every row worked out before it.

JAX does that for a loop's values, but not for its gradient. Nor does it see that a carry can be the same from the
second row on, as the states of a hidden Markov model are.
"""

from collections.abc import Iterable, Mapping, Sequence

import jax
import jax.numpy as jnp

from paclti.common.kinds import PyTree
from paclti.stepping.graph import Node, ancestors, evaluate, reached


def hoisted_scan(inputs: PyTree, outputs: PyTree, constants: PyTree, carry: PyTree, rows: PyTree) -> PyTree:
    """The results of a step whose graph leads from `inputs` (constants, carry, row) to `outputs` (carry, results)."""
    fixed_nodes, before, row_nodes = map(jax.tree.leaves, inputs)
    after, ends = jax.tree.leaves(outputs[0]), jax.tree.leaves(outputs)
    changing = reached(ends, [*before, *row_nodes])
    settling = {own: following for own, following in zip(before, after, strict=True) if following not in changing}
    moving = reached(ends, {*before, *row_nodes} - set(settling))
    read = dict.fromkeys(node for each in ancestors(ends) if moving.intersection(each.outputs) for node in each.inputs)
    still = reached(ends, [*fixed_nodes, *settling]) - moving
    once = [node for node in read if node in still and node not in changing]
    twice = [node for node in read if node in still and node in changing]

    fixed = _named(fixed_nodes, constants)
    fixed |= _named(once, _values(once, fixed))
    first = _values(twice, fixed | _named(before, carry))
    later = _values(twice, fixed | _named(settling, _values(list(settling.values()), fixed)))

    def step(both: PyTree, row: PyTree) -> PyTree:
        known = fixed | _named([*before, *twice, *row_nodes], (both, row))
        carry, results = jax.tree.unflatten(jax.tree.structure(outputs), evaluate(ends, known))
        return (carry, later), results

    return jax.lax.scan(step, (carry, first), rows)[1]


def _named(nodes: Iterable[Node], values: PyTree) -> dict[Node, PyTree]:
    return dict(zip(nodes, jax.tree.leaves(values), strict=True))


def _values(nodes: Sequence[Node], known: Mapping[Node, PyTree]) -> list[jax.Array]:
    return [jnp.asarray(value, node.dtype) for node, value in zip(nodes, evaluate(nodes, known), strict=True)]
