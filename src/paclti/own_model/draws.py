"""A user's model as `Predictors`: its draws are run on rows by the model itself."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from paclti.common.kinds import PyTree
from paclti.core.predictors import DrawIndex, Predictors
from paclti.data.dataset import Dataset
from paclti.data.record import Span, pieces_of
from paclti.inference.compiled import Compiled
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

    def prepare(self, argument: PyTree, rows: np.ndarray) -> None:
        """Begin to compile for these shapes, in the background."""
        if self._compiled:
            self._compiled.prepare(argument, rows)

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


def block_for(rows: int) -> int:
    return int(np.clip(_BLOCK_VALUES // rows, 1, _LARGEST_BLOCK))


class SiteRows(NamedTuple):
    """What one site observes. Its last row is the record's last."""

    values: np.ndarray  # (draw, row, column)
    errors: np.ndarray
    log_densities: np.ndarray  # (draw, row)
    at_fixed_value: np.ndarray  # the log density of a value that is not the data's, which shows the noise level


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
        self._errors, self._details, self._noise = (
            Program(jax.vmap(each, (0, None)), model) for each in (self._errors_of, self._details_of, self._noise_of)
        )

    def __reduce__(self) -> tuple[type["Runner"], tuple[OwnModel, int]]:
        return Runner, (self.model, self.longest)

    def errors(self, values: Values, rows: np.ndarray, size: int | None = None) -> np.ndarray:
        """(draw, row, output), with zeros for the rows that the model does not observe."""
        return self._padded(self._errors, values, rows, size)[:, : len(rows)]

    def noise(self, values: Values, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Likewise: what each draw might have observed, less what was observed."""
        keys = rng.integers(2**32, size=(len(next(iter(values.values()))), 2), dtype=np.uint32)
        return self._padded(self._noise, (values, keys), rows, None)[:, : len(rows)]

    def prepare_noise(self, rows: np.ndarray) -> None:
        """Some distributions' samplers take seconds to compile, which may as well pass while the chains run."""
        block = block_for(len(rows))
        values = {name: np.zeros((block, *shape)) for name, shape in self.model.call.shapes.items()}
        with suppress(NotImplementedError):
            self._noise.prepare((values, np.zeros((block, 2), np.uint32)), rows)

    def details(self, values: Values, rows: np.ndarray) -> Details:
        """On just these rows."""
        return self._padded(self._details, values, rows, len(rows))

    def log_densities(self, values: Values, rows: np.ndarray) -> np.ndarray:
        """(draw, row, site), for each of `sites`."""
        size = self._size_for(len(rows))
        found = self._padded(self._details, values, rows, size).by_row
        by_site = [np.pad(own := found[site].log_densities, ((0, 0), (size - own.shape[1], 0))) for site in self.sites]
        return np.stack(by_site, axis=-1)[:, : len(rows)]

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

    def _outputs(self, tables: dict[str, jax.Array], rows: int) -> jax.Array:
        columns = [each.sign * tables[each.site][:, each.index] for each in self.model.call.columns]
        return jnp.stack([jnp.pad(each, (rows - len(each), 0)) for each in columns], axis=1)

    def _observed(self, values: PyTree, rows: PyTree) -> dict[str, ByRow]:
        sites = self.model.at(rows, values)
        return {name: ByRow(sites[name], self.model.call.time_axes[name]) for name in self.sites}

    def _errors_of(self, values: PyTree, rows: PyTree) -> jax.Array:
        return self._outputs({name: each.errors() for name, each in self._observed(values, rows).items()}, len(rows))

    def _noise_of(self, draw: PyTree, rows: PyTree) -> jax.Array:
        values, seed = draw
        observed = self._observed(values, rows)
        keys = jax.random.split(jax.random.wrap_key_data(seed, impl="threefry2x32"), len(observed))
        return self._outputs(
            {
                name: each.drawn(key) - each.table(each.site["value"])
                for (name, each), key in zip(observed.items(), keys, strict=True)
            },
            len(rows),
        )

    def _details_of(self, values: PyTree, rows: PyTree) -> Details:
        call = self.model.call
        by_row: PyTree = {}
        others: PyTree = {}
        for name, site in self.model.at(rows, values).items():
            if name in call.time_axes:
                own = ByRow(site, call.time_axes[name])
                fixed = bare(site["fn"]).support.feasible_like(jnp.zeros_like(jnp.asarray(site["value"])))
                found: PyTree = own.table(site["value"]), own.errors(), own.log_densities(), own.log_densities(fixed)
                by_row[name] = SiteRows(*found)
            elif site["type"] == "sample":
                others[name] = log_density_of(site)
            elif call.records_matrices and site["type"] == "deterministic" and name in set("ABKCD"):
                others[name] = jnp.asarray(site["value"], float)
        return Details(by_row, others)


@dataclass(frozen=True, eq=False)
class ModelDraws(Predictors):
    runner: Runner
    values: Values  # of the latent sites, as (chain, draw, ...)
    systems: Predictors | None = None  # the same predictors, if they are linear

    @property
    def shape(self) -> tuple[int, ...]:
        return next(iter(self.values.values())).shape[:2]

    @property
    def flat(self) -> Values:
        return {name: np.concatenate(each) for name, each in self.values.items()}

    def select(self, index: DrawIndex) -> Self:
        values = {name: each[index] for name, each in self.values.items()}
        return replace(self, values=values, systems=self.systems and self.systems.select(index))

    def errors(self, rows: np.ndarray, step: int) -> np.ndarray:
        """The rows that start the recursion are predicted by the row before, and the very first by zero."""
        model = self.runner.model
        prepared = model.prepared(rows)
        errors = np.array(self.runner.errors(self.flat, prepared))
        first = prepared[: model.call.start, model.call.inputs :]
        errors[:, : len(first)] = np.diff(first, axis=0, prepend=0)
        return errors

    @property
    def memory(self) -> int | None:
        return self.runner.model.call.memory

    @property
    def linear(self) -> Predictors | None:
        return self.systems

    def invariants(self) -> np.ndarray:
        return self.systems.invariants() if self.systems else super().invariants()

    def ahead(self, steps: int) -> Predictors:
        return self.systems.ahead(steps) if self.systems and steps > 1 else super().ahead(steps)

    def settling(self, sizes: np.ndarray, weights: np.ndarray, loss: float) -> int:
        return self.memory or self.runner.model.call.start

    def over(
        self, dataset: Dataset, spans: Sequence[Span], read: Callable[[Values, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """(draw, row, ...): what a method of the runner gives on the rows of `spans`."""
        pieces = []
        for (segment, start, stop), picked in pieces_of(spans):
            rows = self.runner.model.prepared(dataset.segments[segment][:stop])
            pieces.append(read(self.flat, rows)[:, start:][:, picked])
        return np.concatenate(pieces, axis=1)
