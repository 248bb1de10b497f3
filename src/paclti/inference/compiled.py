"""The one door into JAX: float64, one compilation a shape, and no global setting touched."""

import gc
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor

import jax
import numpy as np

from paclti.common.kinds import PyTree
from paclti.common.threads import return_freed_memory
from paclti.inference import kept_programs

# NumPyro keeps its handlers on one global stack, so only one model may be traced at a time.
TRACING = threading.RLock()

# Without this, JAX 0.10.2 compiles some products followed by a sum to WRONG ANSWERS, silently (jax-ml/jax#39103).
CORRECTNESS_OPTIONS: dict[str, int | str] = {"xla_cpu_experimental_ynn_fusion_type": ""}
# Our matrices are small, and on them these compile and run fastest.
_SPEED_OPTIONS: dict[str, int | str] = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
}


# XLA then writes its own kernel for each product. On tiny matrices that is faster, and on others far slower.
_TINY_OPTIONS: dict[str, int | str] = {"xla_cpu_multi_thread_eigen": False}


class Compiled:
    """A JAX function that takes and returns NumPy arrays, and may be called from any thread."""

    def __init__(self, function: Callable[..., object], is_tiny: bool = True, name: str | None = None) -> None:
        """With a `name`, which must tell it from every other function of ours, it is kept for later processes."""
        self._function = function
        self._name = name
        self._options = CORRECTNESS_OPTIONS | _SPEED_OPTIONS | (_TINY_OPTIONS if is_tiny else {})
        self._executables: dict[Hashable, Future[jax.stages.Compiled]] = {}

    def prepare(self, *arguments: PyTree) -> Future[jax.stages.Compiled]:
        """Trace now and compile in the background."""
        return self._executable(*jax.tree.flatten(arguments))

    def __call__(self, *arguments: PyTree) -> PyTree:
        leaves, tree = jax.tree.flatten(arguments)
        executable = self._executable(leaves, tree).result()
        with jax.enable_x64(True):
            return jax.tree.map(np.asarray, executable(*leaves))

    def in_blocks(self, rows: np.ndarray, size: int, *others: PyTree) -> PyTree:
        """For a function of `size` rows, its result for any number of them, with no further compilation."""
        blocks = np.pad(rows, ((0, -len(rows) % size), (0, 0))).reshape(-1, size, rows.shape[1])
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(rows)], *(self(b, *others) for b in blocks))

    def _executable(self, leaves: list[PyTree], tree: PyTree) -> Future[jax.stages.Compiled]:
        key = (tree, tuple(getattr(leaf, "shape", ()) for leaf in leaves))
        if key not in self._executables:
            with TRACING, jax.enable_x64(True):
                if key not in self._executables:
                    self._executables[key] = self._made(leaves, tree)
        return self._executables[key]

    def _made(self, leaves: list[PyTree], tree: PyTree) -> Future[jax.stages.Compiled]:
        place = None
        if self._name:
            place = kept_programs.place_of(repr((self._name, self._options, str(tree), list(map(jax.typeof, leaves)))))
        kept = place and kept_programs.loaded(place)
        lowered = None if kept else self._lowered(leaves, tree)

        def finished() -> jax.stages.Compiled:
            program = kept or _compile(lowered, self._options)
            if place and not kept:
                kept_programs.keep(program, place)
            return program

        pool = ThreadPoolExecutor(1)
        future = pool.submit(finished)
        pool.shutdown(wait=False)
        return future

    def _lowered(self, leaves: list[PyTree], tree: PyTree) -> PyTree:
        def lowered() -> PyTree:
            return jax.jit(lambda *leaves: self._function(*tree.unflatten(leaves))).lower(*leaves)

        try:
            return lowered()
        except ValueError as error:
            if "Cannot lower jaxpr" not in str(error):
                raise
        # A float32 run of the user's has met a NumPy constant of their model. JAX keeps it in that type for as long as
        # anything refers to it, which the failed trace does too.
        jax.clear_caches()
        gc.collect()
        return lowered()


def _compile(lowered: PyTree, for_cpu: dict[str, int | str], is_double: bool = True) -> PyTree:
    options = for_cpu if jax.default_backend() == "cpu" else {}
    while True:
        try:
            with jax.enable_x64(is_double):
                executable = lowered.compile(options)
            return_freed_memory()
            return executable
        except RuntimeError as error:  # each version of XLA knows only some of the options
            known = {name: value for name, value in options.items() if name not in str(error)}
            if known == options:
                raise
            options = known


def compiled_as_given(function: Callable[..., object], *arguments: PyTree) -> PyTree:
    """In the caller's own precision, for a user's guide, which may hold arrays of it."""
    return _compile(
        jax.jit(function).lower(*arguments), CORRECTNESS_OPTIONS, is_double=jax.numpy.result_type(float).itemsize == 8
    )


def on_device(tree: PyTree) -> PyTree:
    """A copy for repeated use. An array shared with float32 JAX code would break that code."""
    with jax.enable_x64(True):
        return jax.device_put(jax.tree.map(lambda leaf: np.array(leaf, getattr(leaf, "dtype", float)), tree))
