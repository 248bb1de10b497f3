"""A filter's loop over the rows as one CPU kernel, wherever it is differentiated.

XLA otherwise runs such a loop one small operation at a time, which is 5 to 20 times slower. Asking for one kernel is
experimental, and some operations cannot be put in one. So each kind of step is first tried beside the plain loop.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from jax.custom_derivatives import SymbolicZero
from jax.experimental.xla_metadata import set_xla_metadata
from jax.flatten_util import ravel_pytree

from paclti.common.kinds import PyTree
from paclti.filtering.hoisting import hoisted_scan
from paclti.stepping.graph import Equation, ancestors, traced

LARGEST_ARRAY = 2**13  # values, in a step: on larger ones XLA's own operations take more time than calling them
_SMALL_TABLE = 256  # values; a judgement
_TRIAL_ROWS = 8
_is_fusable: dict[str, bool] = {}

# From (constants, carry, row) to (carry, (the row's log density, anything else)).
Step = Callable[[PyTree, PyTree, PyTree], tuple[PyTree, tuple[jax.Array, PyTree]]]
Flat = Callable[..., tuple[jax.Array, PyTree]]


def fused_scan(step: Step, constants: PyTree, carry: PyTree, rows: PyTree) -> tuple[jax.Array, PyTree]:
    """What the step gives at each row. It must close over no array that is being traced."""
    carry = jax.tree.map(lambda each: jnp.asarray(each, jnp.result_type(each)), carry)
    leaves, structure = jax.tree.flatten((constants, carry, rows))
    inputs, outputs = traced(step, constants, carry, jax.tree.map(lambda each: each[0], rows))
    equations = ancestors(jax.tree.leaves(outputs))
    for equation in filter(_is_small_gather, equations):
        equation.primitive = _GatherBySum(equation.primitive)

    def loop(*leaves: PyTree) -> tuple[jax.Array, PyTree]:
        return hoisted_scan(inputs, outputs, *jax.tree.unflatten(structure, leaves))

    work = (
        math.prod(each.inputs[0].shape) * math.prod(each.outputs[0].shape[-1:])
        for each in equations
        if each.name == "dot_general"
    )
    if jax.default_backend() != "cpu" or max(work, default=0) > LARGEST_ARRAY:
        return loop(*leaves)
    kind = repr([(each.name, [(node.shape, node.dtype) for node in each.inputs]) for each in equations])
    few_rows = jax.tree.map(lambda each: each[:_TRIAL_ROWS], rows)
    shapes = [
        jax.ShapeDtypeStruct(jnp.shape(each), jnp.result_type(each))
        for each in jax.tree.leaves((constants, carry, few_rows))
    ]

    def is_fusable(moving: tuple[bool, ...]) -> bool:
        if (key := f"{kind}{moving}") not in _is_fusable:
            _is_fusable[key] = _agrees(loop, shapes, moving)
        return _is_fusable[key]

    return _with_own_gradient(loop, is_fusable)(*leaves)


def _in_one_kernel(function: Callable[..., list[jax.Array]], arrays: Sequence[PyTree]) -> list[jax.Array]:
    """`function(*arrays)`, for real results. A batch runs member by member, since a batched kernel was not tried.

    XLA aborts the process if a kernel has an argument that it does not use. So all go in as one array, whose first
    value, a zero, is added to each result.
    """
    flat, unflatten = ravel_pytree([jnp.zeros(()), *arrays])

    def kernel(flat: jax.Array) -> list[jax.Array]:
        zero, *own = unflatten(flat)
        return [each + zero.astype(each.dtype) for each in function(*own)]

    def marked(flat: jax.Array) -> list[jax.Array]:
        return set_xla_metadata(jax.jit(kernel)(flat), xla_cpu_small_call="true", inlineable="false")

    # A second derivative, as a Laplace guide takes, goes through the plain operations.
    fused = jax.custom_jvp(sequential_vmap(marked))
    fused.defjvp(lambda at, along: jax.jvp(kernel, at, along))
    return fused(flat)


def _pulled_back(function: Callable[..., PyTree], moving: Sequence[bool], cotangent: PyTree, *leaves: PyTree) -> PyTree:
    """The vector-Jacobian product, by the `moving` leaves alone."""

    def of_moving(own: list[PyTree]) -> PyTree:
        remaining = iter(own)
        return function(*(next(remaining) if moves else leaf for leaf, moves in zip(leaves, moving, strict=True)))

    return jax.vjp(of_moving, [leaf for leaf, moves in zip(leaves, moving, strict=True) if moves])[1](cotangent)[0]


def _fused_value(loop: Flat, leaves: Sequence[PyTree]) -> jax.Array:
    return _in_one_kernel(lambda *own: [loop(*own)[0]], leaves)[0]


def _fused_gradient(loop: Flat, moving: Sequence[bool], cotangent: jax.Array, leaves: Sequence[PyTree]) -> PyTree:
    return _in_one_kernel(functools.partial(_pulled_back, lambda *own: loop(*own)[0], moving), [cotangent, *leaves])


def _with_own_gradient(loop: Flat, is_fusable: Callable[[tuple[bool, ...]], bool]) -> Flat:
    """Only the log densities take the kernels. Whatever else is asked for comes from the plain loop."""
    function = jax.custom_vjp(loop)

    def forward(*given: Any) -> PyTree:
        leaves, moving = [each.value for each in given], tuple(each.perturbed for each in given)
        log_densities, others = loop(*leaves)
        if is_fusable(moving):
            log_densities = _fused_value(loop, leaves)
        # Which leaves move is told by the structure, because all else that is kept becomes an array.
        return (log_densities, others), (leaves, [() if each else None for each in moving])

    def backward(kept: PyTree, cotangents: PyTree) -> PyTree:
        leaves, flags = kept
        moving = tuple(each is not None for each in flags)
        whole = jax.tree.map(_instantiated, cotangents)
        if is_fusable(moving) and all(isinstance(each, SymbolicZero) for each in jax.tree.leaves(cotangents[1])):
            found = iter(_fused_gradient(loop, moving, whole[0], leaves))
        else:
            found = iter(_pulled_back(loop, moving, whole, *leaves))
        return tuple(next(found) if each else None for each in moving)

    function.defvjp(forward, backward, symbolic_zeros=True)
    return function


def _instantiated(cotangent: PyTree) -> PyTree:
    if not isinstance(cotangent, SymbolicZero):
        return cotangent
    return (np if cotangent.dtype == jax.dtypes.float0 else jnp).zeros(cotangent.shape, cotangent.dtype)


def _agrees(loop: Flat, shapes: Sequence[jax.ShapeDtypeStruct], moving: tuple[bool, ...]) -> bool:
    """Whether the kernels compile, and give the plain loop's log densities on some made-up rows."""

    def both_ways(*leaves: PyTree) -> PyTree:
        fused = _fused_value(loop, leaves)
        return fused, _fused_gradient(loop, moving, fused, leaves), loop(*leaves)[0]

    leaves = [
        np.full(each.shape, 0.25 if jnp.issubdtype(each.dtype, jnp.floating) else 1, each.dtype) for each in shapes
    ]
    with jax.core.eval_context():
        try:
            fused, _, plain = jax.jit(both_ways)(*leaves)
        except jax.errors.JaxRuntimeError:
            return False
    return np.allclose(fused, plain, rtol=1e-3, equal_nan=True)


def _is_small_gather(equation: Equation) -> bool:
    table = equation.inputs[0] if equation.name == "gather" else None
    return bool(table and math.prod(table.shape) <= _SMALL_TABLE and jnp.issubdtype(table.dtype, jnp.floating))


class _GatherBySum:
    """Stands in for the primitive, whose gradient is a scatter, which no kernel can hold."""

    multiple_results = False

    def __init__(self, gather: Any) -> None:
        self.get_bind_params = gather.get_bind_params
        self._gather = gather

    def bind(self, table: jax.Array, indices: jax.Array, **params: Any) -> jax.Array:
        every = jnp.arange(jnp.size(table))
        picked = self._gather.bind(every.reshape(jnp.shape(table)), indices, **params | {"fill_value": -1})
        return jnp.where(picked[..., None] == every, jnp.ravel(table), 0).sum(axis=-1)
