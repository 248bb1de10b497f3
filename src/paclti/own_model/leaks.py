"""Whether a model's prediction of a row moves with that row's output or with later rows.

A model that passes is not proved causal. One that fails would get a false bound.
"""

from collections.abc import Iterator
from typing import NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from paclti.common.kinds import PyTree
from paclti.inference.compiled import TRACING, Compiled
from paclti.inference.target import Values
from paclti.own_model.runner import Runner, in_blocks
from paclti.own_model.shapes import MisfitError

_ROUNDING = 1e-7  # relative; far above float64, since a long recursion adds it up
_WINDOW = 2048  # rows in which the model is cut at every one. The cost goes with their square
_BLOCK = 64
# How many cuts are made, so that they take a second or two. A filter's rows are far more costly, and a model that
# cannot be compiled costs more still.
_MOST_CUTS = {"compiled": 50_000, "filtered": 1024, "not compiled": 200}
ONLY_EARLIER = (
    "A row may be predicted only from earlier outputs and from inputs up to its own, or the bound would be false. "
    "Check the indices, and keep statistics of the whole record, such as y.mean() and y.std(), out of the mean and the "
    "noise level. They may scale a prior."
)


def differs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Beyond rounding, which goes with the size of a draw's values. What is not finite in both tells nothing."""
    sizes = np.abs(np.nan_to_num(first, posinf=0, neginf=0))
    size = np.median(sizes.reshape(len(first), -1), axis=1).reshape(-1, *(1,) * (first.ndim - 1))
    with np.errstate(invalid="ignore"):
        return np.isfinite(first) & np.isfinite(second) & (np.abs(first - second) > _ROUNDING * (size + sizes))


def with_later(rows: np.ndarray, row: int, later: np.ndarray, columns: slice = slice(None)) -> np.ndarray:
    changed = rows.copy()
    changed[row:, columns] = np.broadcast_to(later, rows.shape)[row:, columns]
    return changed


def _futures(rows: np.ndarray) -> Iterator[np.ndarray]:
    """Other values for later rows: some within the record's range, and some beyond it."""
    low, high = rows.min(axis=0), rows.max(axis=0)
    yield from (rows[::-1], low, 2 * high - low, 2 * low - high)


def reader_of_future(runner: Runner, values: Values, rows: np.ndarray, row: int, first: int) -> str | None:
    """What, in the rows from `first` to `row`, moves with the outputs from `row` on or with the inputs after it."""
    inputs = runner.model.call.inputs
    base = runner.details(values, rows).by_row
    for later in _futures(rows):
        changed = with_later(with_later(rows, row, later, slice(inputs, None)), row + 1, later)
        found = runner.details(values, changed).by_row
        for name in runner.sites:
            before, after = base[name], found[name]
            lead = len(rows) - before.errors.shape[1]
            earlier, up_to = (slice(max(first - lead, 0), max(stop - lead, 0)) for stop in (row, row + 1))
            means = before.values - before.errors, after.values - after.errors
            if differs(before.errors, after.errors)[:, earlier].any() or differs(*means)[:, up_to].any():
                return f"The mean of the site {name!r}"
            if differs(before.at_fixed_value, after.at_fixed_value)[:, up_to].any():
                return f"The noise level of the site {name!r}"
    return None


def _refuse(reader: str) -> NoReturn:
    raise MisfitError(f"{reader} reads its own row's output, or a later row. {ONLY_EARLIER}", progress=5)


def require_causal(runner: Runner, values: Values, rows: np.ndarray, start: int, first: int) -> None:
    """At three rows. From the row `first` on nothing may move with the record's later half, as it would with var(y)."""
    for row, earliest in ((start, start), ((start + len(rows)) // 2, first), (len(rows) - 2, first)):
        if reader := reader_of_future(runner, values, rows, row, earliest):
            _refuse(reader)


def require_causal_at_each_row(runner: Runner, values: Values, rows: np.ndarray, start: int) -> None:
    """A model may read ahead on a few rows only, such as those that an input marks.

    So each row's prediction is made once more, with other values for its outputs and for all later rows. A long record
    is taken in windows, and a very long one in some of them.
    """
    call = runner.model.call
    kind = "not compiled" if call.arrays != "traced" else "filtered" if call.summed_out else "compiled"
    most = _MOST_CUTS[kind] // (4 if call.arrays != "traced" and call.summed_out else 1)
    length = len(rows) if kind == "not compiled" else min(len(rows), max(min(_WINDOW, most), 4 * start))
    count = min(-(-(len(rows) - start) // (length - start)), max(most // length, 1))
    cuts = np.unique(np.linspace(start, length - 1, min(length - start, most)).astype(int))
    draw = {name: each[-1] for name, each in values.items()}

    def at_cut(cut: PyTree, draw: PyTree, changed: PyTree) -> dict[str, jax.Array]:
        """Each site's mean and noise level at that row."""
        found = runner.details_of(draw, changed).by_row
        tables = {
            name: jnp.column_stack([found[name].values - found[name].errors, found[name].at_fixed_value])
            for name in runner.sites
        }
        return {name: each[cut - length] for name, each in tables.items()}

    def changed_at(cut: PyTree, own: PyTree, other: PyTree, xp: PyTree) -> PyTree:
        is_output = xp.arange(own.shape[1]) >= call.inputs
        return xp.where(xp.arange(length)[:, None] > cut - is_output, other, own)

    program = Compiled(
        jax.vmap(
            lambda cut, draw, own, other: at_cut(cut, draw, changed_at(cut, own, other, jnp)), (0, None, None, None)
        )
    )
    for first in np.linspace(0, len(rows) - length, count).astype(int):
        own = rows[first : first + length]
        # The record's other end, so that every value changes, and stays where the model has density.
        other = np.where(own > (rows.min(axis=0) + rows.max(axis=0)) / 2, rows.min(axis=0), rows.max(axis=0))
        if kind == "not compiled":
            with TRACING, jax.enable_x64(True):
                found = jax.tree.map(
                    lambda *each: np.stack(each), *(at_cut(cut, draw, changed_at(cut, own, other, np)) for cut in cuts)
                )
        else:
            found = in_blocks(lambda block, own=own, other=other: program(block, draw, own, other), cuts, _BLOCK)  # type: ignore[misc]
        base = runner.details({name: each[None] for name, each in draw.items()}, own).by_row
        for name, moved in found.items():
            site = base[name]
            rounding = 1e-12 * np.abs(site.values).max()  # a mean is known only as closely as the values
            means = (site.values - site.errors)[:, cuts - length]
            if (differs(means, moved[None, :, :-1]) & (np.abs(means - moved[:, :-1]) > rounding)).any():
                _refuse(f"The mean of the site {name!r}")
            if differs(site.at_fixed_value[:, cuts - length], moved[None, :, -1]).any():
                _refuse(f"The noise level of the site {name!r}")
