"""How a user's model is called, and what one run of it says of each row."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers

from paclti.common.errors import InputError, suggestion
from paclti.common.kinds import Json, PyTree
from paclti.filtering.model import Filtered
from paclti.inference.compiled import TRACING
from paclti.stepping.sites import Site, Sites, is_latent, signature_of, with_stacked_distributions


@contextmanager
def with_wide_carries() -> Iterator[None]:
    """A carry must keep its type, and one that starts as float32 would not, once it has met our float64 data.

    JAX has no setting for that, so its `scan` is wrapped while the model is traced. Float32 code sees no difference.
    """
    with TRACING:
        plain = jax.lax.scan

        def scan(f: Callable[[PyTree, PyTree], PyTree], init: PyTree, *others: Any, **by_name: Any) -> PyTree:
            def step(carry: PyTree, row: PyTree) -> PyTree:
                carry, result = f(carry, row)
                return _widened(carry), result

            return plain(step, _widened(init), *others, **by_name)

        jax.lax.scan = scan  # type: ignore[assignment]
        try:
            yield
        finally:
            jax.lax.scan = plain


def _widened(tree: PyTree) -> PyTree:
    return jax.tree.map(
        lambda leaf: jnp.asarray(leaf, float) if getattr(leaf, "dtype", None) == jnp.float32 else leaf, tree
    )


@dataclass(frozen=True)
class Argument:
    """How the outputs or the inputs are handed to the model."""

    name: str | None  # None if the model names no parameters
    is_flat: bool = False  # as (time,), and not (time, channel)
    is_whole: bool = False  # as integers
    column: int | None = None  # of the inputs, if it takes just one of several


@dataclass(frozen=True)
class Column:
    """Where in an observed site one output's error is."""

    site: str
    index: int
    sign: int  # −1 if the site observes the prediction less the output
    is_output: bool  # whether the site observes the output itself, and not a residual or a difference
    least: float | None = None  # of the values that the site can give it, as in `Range`
    most: float | None = None
    is_whole: bool = False


@dataclass(frozen=True, kw_only=True)
class Call:
    """All that was learned of a model by running it. It is saved with the certificate."""

    y: Argument
    x: list[Argument]  # one for all the inputs, or one for each; none if the model is given nothing for x
    inputs: int
    offsets: list[float]  # taken off the channels first
    delays: list[int]
    arrays: str = "traced"  # or "numpy" or "jax" constants, for a model that needs the data's values while it is traced
    shapes: dict[str, list[int]] = field(default_factory=dict)  # of the latent sites
    time_axes: dict[str, int] = field(default_factory=dict)  # of the sites that observe row by row
    long_sites: list[str] = field(default_factory=list)  # deterministic sites that grow with the record
    other_likelihoods: list[str] = field(default_factory=list)  # observed sites that read the data, but not by rows
    improper_sites: list[str] = field(default_factory=list)
    param_names: list[str] = field(default_factory=list)
    records_matrices: bool = False
    columns: list[Column] = field(default_factory=list)  # one an output; none if the likelihood is a bare factor
    start: int = 0  # the rows before it only start the recursion
    memory: int | None = None  # the rows after which it has forgotten its start; None if it never does, or is linear
    length_name: str | None = None  # the parameter that takes the number of rows
    has_empty_inputs: bool = False  # whether x was given with no columns, and is passed on so
    summed_out: list[str] = field(default_factory=list)  # the sites with a latent for each row
    takes_gaps: bool = False  # whether its filter runs on across outputs that are NaN
    no_step: str = ""  # why it cannot be run as a recursion over rows, if that is known
    has_plain_noise: bool = False  # as in `Predictors`
    params: Json = field(default_factory=dict)  # trained values of its `numpyro.param` sites


@dataclass(frozen=True, eq=False)
class OwnModel:
    function: Callable[..., object]
    keywords: Mapping[str, object]  # its further arguments
    call: Call

    @property
    def program(self) -> Callable[..., object]:
        """The function, with its latents for each row summed out."""
        return Filtered(self.function, self.call.summed_out) if self.call.summed_out else self.function

    def require_whole(self, rows: np.ndarray) -> None:
        """A model that needs integers must not be handed rounded values."""
        inputs = self.call.inputs
        parts = [(self.call.y, rows[:, inputs:])]
        parts += [(each, rows[:, :inputs] if each.column is None else rows[:, each.column]) for each in self.call.x]
        for argument, values in parts:
            if argument.is_whole and (fractions := values[values % 1 > 0]).size:
                raise InputError(
                    f"The model works only with whole numbers in {argument.name or 'its data'}, but is given "
                    f"{fractions[0]:g}. Give whole numbers, or let the model take real ones."
                )

    def prepared(self, rows: np.ndarray) -> np.ndarray:
        """Recorded rows as the model sees them."""
        delays = np.array(self.call.delays)
        earlier = (np.arange(len(rows))[:, None] - delays).clip(0)
        return np.take_along_axis(rows, earlier, axis=0) - self.call.offsets

    def arguments(self, rows: PyTree) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """For prepared rows. They go by position where they can, so that a guide may name them otherwise."""
        call = self.call
        given = [(call.y, self._handed(rows[:, call.inputs :], call.y))]
        for argument in call.x:
            own = rows[:, : call.inputs] if argument.column is None else rows[:, argument.column, None]
            given.append((argument, self._handed(own, argument) if call.inputs or call.has_empty_inputs else None))
        keywords = {**self.keywords, call.length_name: len(rows)} if call.length_name else dict(self.keywords)
        if call.y.name is None:
            return tuple(value for _, value in given), keywords
        bound = signature_of(self.function).bind_partial()
        bound.arguments.update({str(argument.name): value for argument, value in given})
        extra = {name: value for name, value in keywords.items() if name not in bound.signature.parameters}
        bound.arguments.update({name: value for name, value in keywords.items() if name not in extra})
        return bound.args, bound.kwargs | extra

    def _handed(self, columns: PyTree, argument: Argument) -> PyTree:
        values = columns[:, 0] if argument.is_flat else columns
        if argument.is_whole:
            values = values.round().astype(int)
        if self.call.arrays == "jax":
            with jax.ensure_compile_time_eval():
                return jnp.array(values)
        return values

    def run(
        self,
        rows: PyTree,
        latent: Callable[[Site], PyTree],
        key: PyTree = 0,
        is_trained: bool = True,
        program: Callable[..., object] | None = None,
    ) -> Sites:
        """One run, with each latent site at the value that `latent` gives it, or at a random one if it gives None."""

        def value_of(site: Site) -> PyTree:
            if site["type"] == "plate":  # every row counts, so nothing is subsampled
                size, subsample = site["args"]
                site["args"] = size, None
                return None if subsample is None else jnp.arange(size)
            if site["type"] == "param" and is_trained and site["name"] in self.call.params:
                return jax.tree.map(jnp.asarray, as_arrays(self.call.params[site["name"]]))
            return latent(site) if is_latent(site) else None

        positional, by_name = self.arguments(rows)
        model = handlers.substitute(handlers.seed(program or self.program, key), substitute_fn=value_of)
        with with_wide_carries():
            sites = handlers.trace(model).get_trace(*positional, **by_name)
        return with_stacked_distributions(sites)

    def at(self, rows: PyTree, values: Mapping[str, PyTree]) -> Sites:
        return self.run(rows, lambda site: values[site["name"]])


def data_parameters(
    function: Callable[..., object],
    keywords: Mapping[str, object],
    y_name: str | None,
    x_name: str | None,
    inputs: Sequence[str],
) -> tuple[Argument, list[Argument]]:
    """Which parameters take y and the named `inputs`."""
    parameters = signature_of(function).parameters.values()
    named = {each.name: each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}
    if not named and any(each.kind is each.VAR_POSITIONAL for each in parameters):
        return Argument(None), [Argument(None)] if inputs else []
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    for name in filter(None, [y_name, x_name, *([] if takes_any else keywords)]):
        if name not in named:
            raise InputError(
                f"The model has no parameter {name!r}.{suggestion(name, named)} It has: {', '.join(named)}."
            )
    free = [name for name in named if name not in keywords]
    if len(inputs) > 1 and not x_name and set(inputs) < set(free):
        outputs_to = data_parameters(function, {**keywords, **dict.fromkeys(inputs)}, y_name, None, ())[0]
        return outputs_to, [Argument(name, column=index) for index, name in enumerate(inputs)]
    x_name = x_name or ("x" if "x" in free and y_name != "x" and len(free) > 1 else None)
    y_name = y_name or ("y" if "y" in free else next((name for name in free if name != x_name), None))
    x_name = x_name or next((name for name in free if name != y_name), None)
    if y_name is None or y_name in keywords or (inputs and x_name is None):
        raise InputError(
            f"The model has no parameter left for {'the inputs' if y_name in free else 'the outputs'}: it takes "
            f"({', '.join(named)}). Give it one, and keep the data out of model_kwargs."
        )
    if not inputs and x_name not in (None, "x") and named[str(x_name)].default is not inspect.Parameter.empty:
        x_name = None
    if missing := [
        name for name in free if name not in (y_name, x_name) and named[name].default is inspect.Parameter.empty
    ]:
        raise InputError(
            f"The model needs {missing[0]!r}. Give it, as in model_kwargs={{{missing[0]!r}: ...}}. If it is the number "
            f"of rows, give length_name={missing[0]!r}. If it has a value for each row, let x be a frame with a "
            "column named after each such parameter."
        )
    return Argument(y_name), [Argument(x_name)] if x_name else []


def as_arrays(tree: Any) -> Any:
    return {name: as_arrays(each) for name, each in tree.items()} if isinstance(tree, Mapping) else np.array(tree)


def as_lists(tree: Any) -> Any:
    return (
        {name: as_lists(each) for name, each in tree.items()}
        if isinstance(tree, Mapping)
        else np.asarray(tree).tolist()
    )
