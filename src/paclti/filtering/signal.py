"""Where a step stops being linear in its state and its noise. The last linear values are the signal."""

import math
from collections.abc import Collection, Sequence

import jax.numpy as jnp

from paclti.stepping.axes import ELEMENTWISE
from paclti.stepping.graph import Equation, Node, ancestors, sources_of

# They are linear in all their real operands together.
_LINEAR = frozenset(
    """add add_any broadcast_in_dim concatenate convert_element_type copy cumsum dynamic_slice dynamic_update_slice
    gather neg pad reduce_sum reshape rev scatter scatter-add select_n slice split squeeze stack sub tile transpose
    unstack""".split()  # noqa: SIM905
)
_PRODUCTS = ("mul", "dot_general")
_QUOTIENTS = {"div": 0, "triangular_solve": 1}  # with the operand in which each is linear


def affine_nodes(wanted: Sequence[Node], random: Collection[Node], basis: Collection[Node]) -> set[Node]:
    """Of the `random` nodes behind the `wanted` ones, those that are affine in the `basis`."""
    found = set(basis)
    for equation in ancestors(wanted):
        places = [place for place, node in enumerate(equation.inputs) if node in random]
        is_real = all(jnp.issubdtype(node.dtype, jnp.floating) for node in equation.outputs)
        if (
            places
            and is_real
            and all(equation.inputs[each] in found for each in places)
            and _is_linear(equation, places)
        ):
            found.update(equation.outputs)
    return found


def _is_linear(equation: Equation, places: list[int]) -> bool:
    name = equation.name
    return name in _LINEAR or (name in _PRODUCTS and len(places) == 1) or places == [_QUOTIENTS.get(name)]


def signal_of(arrays: Sequence[Node], affine: set[Node]) -> list[Node]:
    """The affine nodes through which the arrays depend on the state: the logarithm of a rate, say, and not the rate."""
    return sorted(sources_of(arrays, affine) & affine, key=lambda node: node.order)


def acts_by_column(arrays: Sequence[Node], signal: Sequence[Node], random: Collection[Node], columns: int) -> bool:
    """Whether each column of the arrays depends on just that element of each node of the signal, or on its only one."""
    between = [each for each in ancestors(arrays, signal, inline=True) if any(node in random for node in each.inputs)]
    keeps_order = ELEMENTWISE | {"broadcast_in_dim", "reshape", "squeeze"}
    sizes = {math.prod(node.shape) for node in [*signal, *(each.outputs[0] for each in between)]}
    return sizes <= {1, columns} and all(each.name in keeps_order for each in between)
