"""The operations that treat every position along an axis alike, and so can be done on one row at a time."""

import math
from collections.abc import Sequence

from paclti.common.kinds import PyTree
from paclti.stepping.graph import IDENTITY, Equation

ELEMENTWISE = frozenset(
    """abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e cbrt ceil clamp
    convert_element_type copy copy_p cos cosh digamma div eq erf erf_inv erfc exp exp2 expm1 floor ge gt igamma igammac
    integer_pow is_finite le lgamma log log1p log2 logistic lt max min mul ne neg nextafter not or polygamma pow
    regularized_incomplete_beta rem round rsqrt select_n sign sin sinh sqrt square stop_gradient sub tan tanh
    xor""".split()  # noqa: SIM905
) | {IDENTITY}
SCATTERS = frozenset({"scatter", "scatter-add", "scatter-sub", "scatter-mul", "scatter-min", "scatter-max"})
_REDUCTIONS = {"reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_and", "reduce_or", "argmax", "argmin"}
_ALONG_ONE_AXIS = {"concatenate", "split", "sort", "cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp"}
_SIZES = ("shape", "new_sizes", "limit_indices")  # parameters that list the output's axes

Axes = list[int | None]


def matching_axes(equation: Equation, axis: int) -> Axes | None:
    """For an `axis` of the output, each operand's axis that runs along with it, or None where an operand has none.

    The whole result is None if the operation mixes or moves positions along that axis.
    """
    name, params, inputs = equation.name, equation.params, equation.inputs
    shape = inputs[0].shape if inputs else ()
    result = equation.outputs[0].shape
    rest: Axes = [None] * (len(inputs) - 1)
    alike: Axes = [axis if each.shape[axis : axis + 1] == (result[axis],) else None for each in inputs]
    if name in ELEMENTWISE:
        return alike
    if name in ("cholesky", "triangular_solve"):
        return alike if axis < len(result) - 2 else None
    if name in _ALONG_ONE_AXIS:
        return alike if axis != params.get("axis", params.get("dimension")) else None
    if name == "broadcast_in_dim":
        placed = list(params["broadcast_dimensions"])
        return [placed.index(axis) if axis in placed and shape[placed.index(axis)] == result[axis] else None]
    if name in _REDUCTIONS or name in ("squeeze", "unstack"):
        dropped = params["axes"] if name in _REDUCTIONS else params.get("dimensions", [params.get("axis")])
        return [_without(len(shape), dropped)[axis]]
    if name == "stack":
        return None if axis == params["axis"] else [axis - (axis > params["axis"])] * len(inputs)
    if name == "transpose":
        return [params["permutation"][axis]]
    if name == "reshape" and params["dimensions"] is None:
        before = math.prod(result[:axis])
        found = [each for each, size in enumerate(shape) if size == result[axis] and math.prod(shape[:each]) == before]
        return [found[0]] if found else None
    if name in ("slice", "dynamic_slice", "tile"):
        return [axis, *rest] if shape[axis] == result[axis] else None
    if name == "pad":
        return None if any(params["padding_config"][axis]) else [axis, None]
    if name == "rev":
        return None if axis in params["dimensions"] else [axis]
    if name == "dynamic_update_slice":
        return [axis, axis, *rest[1:]] if inputs[1].shape[axis] == result[axis] else None
    if name == "dot_general":
        return _of_product(equation, axis)
    if name == "gather":
        return _of_gather(equation, axis)
    if name in SCATTERS and axis not in params["dimension_numbers"].scatter_dims_to_operand_dims:
        own = window_axis(equation, axis)
        return [axis, None, own] if own is not None and inputs[2].shape[own] == result[axis] else None
    return None


def on_one_row(equation: Equation, axis: int, values: Sequence[PyTree]) -> list[PyTree]:
    """The operation's outputs at one position along `axis`, from its operands there. That axis stays, with size 1."""
    params = equation.params
    changes = {name: with_one_row(params[name], axis) for name in _SIZES if name in params}
    if "slice_sizes" in params and (own := (matching_axes(equation, axis) or [None])[0]) is not None:
        changes["slice_sizes"] = with_one_row(params["slice_sizes"], own)
    return equation.apply(values, **changes)


def with_one_row(shape: Sequence[int], axis: int) -> tuple[int, ...]:
    return (*shape[:axis], 1, *shape[axis + 1 :])


def window_axis(scatter: Equation, axis: int) -> int | None:
    """The axis of the updates that runs along this one of the operand."""
    numbers = scatter.params["dimension_numbers"]
    windows = _without(len(scatter.inputs[0].shape), [*numbers.inserted_window_dims, *numbers.operand_batching_dims])
    return numbers.update_window_dims[windows.index(axis)] if axis in windows else None


def _without(count: int, dropped: Sequence[int]) -> list[int]:
    return [axis for axis in range(count) if axis not in dropped]


def _of_product(equation: Equation, axis: int) -> Axes:
    contracted, batched = equation.params["dimension_numbers"]
    left, right = (
        _without(len(operand.shape), [*summed, *shared])
        for operand, summed, shared in zip(equation.inputs, contracted, batched, strict=True)
    )
    pairs = [*zip(*batched, strict=True), *((each, None) for each in left), *((None, each) for each in right)]
    return list(pairs[axis])


def _of_gather(equation: Equation, axis: int) -> Axes | None:
    numbers = equation.params["dimension_numbers"]
    shape = equation.inputs[0].shape
    if axis in numbers.offset_dims:
        sliced = _without(len(shape), [*numbers.collapsed_slice_dims, *numbers.operand_batching_dims])
        own = sliced[numbers.offset_dims.index(axis)]
        return [own, None] if equation.params["slice_sizes"][own] == shape[own] else None
    of_indices = _without(len(equation.outputs[0].shape), numbers.offset_dims).index(axis)
    paired = dict(zip(numbers.start_indices_batching_dims, numbers.operand_batching_dims, strict=True))
    return [paired.get(of_indices), of_indices]
