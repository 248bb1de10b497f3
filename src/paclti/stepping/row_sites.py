"""A site that has a value for each row, taken apart into arrays, and put together again for a single row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions.constraints import Constraint
from numpyro.distributions.transforms import Transform

from paclti.common.kinds import PyTree
from paclti.inference.loss_model import bare
from paclti.stepping.graph import Node
from paclti.stepping.rules import SeriesGraph
from paclti.stepping.series import Operand
from paclti.stepping.sites import ByRow, Range, Site, ranges_of, whole_shape


@dataclass(frozen=True, eq=False)
class RowSite:
    """What is left of a site without its arrays. Those are its value, and then its distribution's."""

    axis: int
    shape: tuple[int, ...]
    structure: Any  # of the distribution, as a pytree
    settings: list[PyTree]  # its leaves, with None for each array
    law: type  # of its bare distribution
    event_dim: int  # likewise
    range: Range
    location: int | None  # which of the arrays is that distribution's `loc`

    @classmethod
    def taken_apart(cls, site: Site, axis: int) -> tuple["RowSite", list[PyTree]]:
        leaves, structure = jax.tree.flatten(site["fn"])
        is_array = [isinstance(leaf, jax.Array | np.ndarray) for leaf in leaves]
        settings = [None if own else leaf for leaf, own in zip(leaves, is_array, strict=True)]
        shape = whole_shape(site)
        arrays = [leaf for leaf, own in zip(leaves, is_array, strict=True) if own]
        law = bare(site["fn"])
        location = next((place for place, each in enumerate(arrays, 1) if each is vars(law).get("loc")), None)
        return cls(axis, shape, structure, settings, type(law), law.event_dim, ranges_of(law)[0], location), [
            jnp.broadcast_to(site["value"], shape),
            *arrays,
        ]

    @property
    def length(self) -> int:
        return self.shape[self.axis]

    def operands(self, graph: SeriesGraph, arrays: Sequence[Node], shift: int) -> list[Operand]:
        """An array runs through time if it is a series, or else along its first axis that is as long as the site."""

        def time_axis(node: Node) -> int | None:
            if node in graph.series:
                return graph.series[node].axis
            return node.shape.index(self.length) if self.length in node.shape else None

        value, *others = arrays
        return [
            graph.operand(value, self.axis, shift),
            *(graph.operand(each, time_axis(each), shift) for each in others),
        ]

    def one_row(self, arrays: Sequence[PyTree]) -> ByRow:
        value, *others = arrays
        remaining = iter(others)
        distribution = self.structure.unflatten([next(remaining) if each is None else each for each in self.settings])
        _shorten(distribution, self.length)
        return ByRow({"fn": distribution, "value": value, "scale": None}, self.axis)


def _shorten(part: object, length: int) -> None:
    """A distribution keeps its shapes apart from its arrays, so `length` must be made 1 in them, at every depth."""
    if isinstance(part, list | tuple):
        for each in part:
            _shorten(each, length)
    elif isinstance(part, dist.Distribution | Transform | Constraint):
        for name, value in vars(part).items():
            if isinstance(value, tuple) and all(isinstance(each, int) for each in value) and length in value:
                place = value.index(length)
                vars(part)[name] = (*value[:place], 1, *value[place + 1 :])
            elif name in ("_expanded_sizes", "_interstitial_sizes"):
                vars(part)[name] = {axis: 1 if size == length else size for axis, size in value.items()}
            else:
                _shorten(value, length)
