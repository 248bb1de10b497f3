"""A user's model as it is written, compiled, and run for many draws on all rows at once."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from paclti.common.kinds import PyTree
from paclti.inference.compiled import TRACING, Compiled
from paclti.inference.loss_model import bare
from paclti.inference.target import Values
from paclti.own_model.call import OwnModel
from paclti.stepping.sites import ByRow, log_density_of

_BLOCK_VALUES = 2**18  # rows × draws in one compiled call
_LARGEST_BLOCK = 32


class Program:
    """`function(argument, rows)`, compiled. If the model needs its data as constants, that is anew for any new rows."""

    def __init__(self, function: Callable[[PyTree, PyTree], PyTree], model: OwnModel) -> None:
        self._function = function
        self._compiled = Compiled(function) if model.call.arrays == "traced" else None
        self._for_rows = functools.lru_cache(maxsize=8)(self._with_constants)

    def _with_constants(self, content: bytes, channels: int) -> Compiled:
        rows = np.frombuffer(content).reshape(-1, channels).copy()
        return Compiled(lambda argument: self._function(argument, rows))

    def __call__(self, argument: PyTree, rows: np.ndarray) -> PyTree:
        if self._compiled:
            return self._compiled(argument, rows)
        return self._for_rows(rows.tobytes(), rows.shape[1])(argument)


def in_blocks(function: Callable[[PyTree], PyTree], draws: PyTree, size: int) -> PyTree:
    """For a function of just `size` draws, its result for any number of them."""
    count = len(jax.tree.leaves(draws)[0])
    blocks = np.arange(count + -count % size).clip(0, count - 1).reshape(-1, size)
    results = [function(jax.tree.map(operator.itemgetter(block), draws)) for block in blocks]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)


def keys_for(values: Values, seed: int) -> np.ndarray:
    """The data of a random key for each flat draw."""
    return np.random.default_rng(seed).integers(2**32, size=(len(next(iter(values.values()))), 2), dtype=np.uint32)


def block_for(rows: int) -> int:
    return int(np.clip(_BLOCK_VALUES // rows, 1, _LARGEST_BLOCK))


class SiteRows(NamedTuple):
    """What one site observes. Its last row is the record's last."""

    values: np.ndarray  # (draw, row, column)
    errors: np.ndarray
    log_densities: np.ndarray  # (draw, row)
    at_fixed_value: np.ndarray  # the log density of a value that is not the data's, which shows the noise level
    is_counted: np.ndarray  # (draw, row): false where a mask leaves any of the row out


class Details(NamedTuple):
    by_row: dict[str, SiteRows]
    others: Values  # (draw, ...): the log density of every other site, and any matrices that the model records


class Runner:
    """The model's compiled programs, for flat draws and prepared rows.

    Rows are padded to one of few lengths. A causal model's earlier rows do not notice that.
    """

    def __init__(self, model: OwnModel, longest: int) -> None:
        self.model = model
        self.longest = longest
        self.steppers: Any = None  # kept here for `ModelDraws`, so that they are compiled once
        self._errors, self._details, self._noise, self._masses = (
            Program(jax.vmap(each, (0, None)), model)
            for each in (self._errors_of, self.details_of, self._noise_of, self._masses_of)
        )

    def __reduce__(self) -> tuple[type["Runner"], tuple[OwnModel, int]]:
        return Runner, (self.model, self.longest)

    def errors(self, values: Values, rows: np.ndarray, size: int | None = None) -> np.ndarray:
        """(draw, row, output), with zeros for the rows that the model does not observe."""
        return self._padded(self._errors, values, rows, size)[:, : len(rows)]

    def noise(self, values: Values, rows: np.ndarray, seed: int) -> np.ndarray:
        """Likewise: what each draw might have observed, less what was observed."""
        return self._padded(self._noise, (values, keys_for(values, seed)), rows, None)[:, : len(rows)]

    def along_paths(self, values: Values, rows: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """`errors` and `noise` of the last row, as (draw, output). Each draw has its own rows (draw, row, channel)."""
        length = rows.shape[1]
        keys = keys_for(values, seed)
        if self.model.call.arrays != "traced":  # nothing can be compiled for such a model, so it runs as it is
            with TRACING, jax.enable_x64(True):
                own = (jax.tree.map(operator.itemgetter(each), ((values, keys), rows)) for each in range(len(rows)))
                found = [self._last_of(draw, path, length - 1) for draw, path in own]
                return jax.tree.map(lambda *each: np.stack(each), *found)
        size = self._size_for(length)
        padded = np.pad(rows, ((0, 0), (0, size - length), (0, 0)), mode="edge")
        return in_blocks(
            lambda block: self._last(*block, np.array(length - 1)), ((values, keys), padded), block_for(size)
        )

    @functools.cached_property
    def _last(self) -> Compiled:
        return Compiled(jax.vmap(self._last_of, (0, 0, None)))

    def _last_of(self, draw: PyTree, rows: PyTree, last: PyTree) -> tuple[jax.Array, jax.Array]:
        return self._errors_of(draw[0], rows)[last], self._noise_of(draw, rows)[last]

    def details(self, values: Values, rows: np.ndarray) -> Details:
        """On just these rows."""
        return self._padded(self._details, values, rows, len(rows))

    def log_densities(self, values: Values, rows: np.ndarray) -> np.ndarray:
        """(draw, row, site), for each of `sites`. It is NaN for a row that the site masks."""
        size = self._size_for(len(rows))
        found = self._padded(self._details, values, rows, size).by_row
        counted = [
            np.where(
                found[site].is_counted, np.nan_to_num(found[site].log_densities, nan=-np.inf, neginf=-np.inf), np.nan
            )
            for site in self.sites
        ]
        return np.stack([np.pad(each, ((0, 0), (size - each.shape[1], 0))) for each in counted], axis=-1)[
            :, : len(rows)
        ]

    def log_masses(self, values: Values, rows: np.ndarray) -> np.ndarray:
        """(draw, row): of the outputs, each taken as all values within a half of it."""
        return self._padded(self._masses, values, rows, None)[:, : len(rows)]

    @property
    def sites(self) -> list[str]:
        """Those that observe the outputs."""
        return list(dict.fromkeys(column.site for column in self.model.call.columns))

    def _size_for(self, rows: int) -> int:
        if self.longest / 8 < rows <= self.longest:
            return self.longest
        return 4 ** math.ceil(math.log(max(rows, 2 * self.model.call.start, 64), 4) - 1e-9)

    def _padded(self, program: Program, draws: PyTree, rows: np.ndarray, size: int | None) -> PyTree:
        size = size or self._size_for(len(rows))
        padded = np.pad(np.asarray(rows, float), ((0, size - len(rows)), (0, 0)), mode="edge")
        return in_blocks(lambda block: program(block, padded), draws, block_for(size))

    def by_output(self, tables: dict[str, jax.Array], rows: int) -> jax.Array:
        """(row, output), from each site's differences of its values."""
        columns = [each.sign * tables[each.site][:, each.index] for each in self.model.call.columns]
        return jnp.stack([jnp.pad(each, (rows - len(each), 0)) for each in columns], axis=1)

    def _observed(self, values: PyTree, rows: PyTree) -> dict[str, ByRow]:
        sites = self.model.at(rows, values)
        return {name: ByRow(sites[name], self.model.call.time_axes[name]) for name in self.sites}

    def _errors_of(self, values: PyTree, rows: PyTree) -> jax.Array:
        return self.by_output({name: each.errors() for name, each in self._observed(values, rows).items()}, len(rows))

    def _masses_of(self, values: PyTree, rows: PyTree) -> jax.Array:
        is_whole = {each.site: each.is_whole for each in self.model.call.columns}
        found = [
            each.log_densities() if is_whole[name] else each.log_masses()
            for name, each in self._observed(values, rows).items()
        ]
        return jnp.stack([jnp.pad(each, (len(rows) - len(each), 0)) for each in found]).sum(axis=0)

    def _noise_of(self, draw: PyTree, rows: PyTree) -> jax.Array:
        values, seed = draw
        observed = self._observed(values, rows)
        keys = jax.random.split(jax.random.wrap_key_data(seed, impl="threefry2x32"), len(observed))
        return self.by_output(
            {
                name: each.drawn(key) - each.table(each.site["value"])
                for (name, each), key in zip(observed.items(), keys, strict=True)
            },
            len(rows),
        )

    def details_of(self, values: PyTree, rows: PyTree) -> Details:
        call = self.model.call
        by_row: PyTree = {}
        others: PyTree = {}
        for name, site in self.model.at(rows, values).items():
            if name in call.time_axes:
                own = ByRow(site, call.time_axes[name])
                fixed = bare(site["fn"]).support.feasible_like(jnp.zeros_like(jnp.asarray(site["value"])))
                found: PyTree = (
                    own.table(site["value"]),
                    own.errors(),
                    own.log_densities(),
                    own.log_densities(fixed),
                    own.counted().all(axis=1),
                )
                by_row[name] = SiteRows(*found)
            elif site["type"] == "sample":
                others[name] = log_density_of(site)
            elif call.records_matrices and site["type"] == "deterministic" and name in set("ABKCD"):
                others[name] = jnp.asarray(site["value"], float)
        return Details(by_row, others)
