"""The one door into JAX: float64, one compilation a shape, and no global setting touched."""

import functools
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")

# NumPyro keeps its handlers on one global stack, so only one model may be traced at a time.
TRACING = threading.RLock()

# Our matrices are tiny, and XLA's threads and vector kernels cost more than they save on them.
_CPU_OPTIONS: dict[str, bool | str] = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_experimental_ynn_fusion_type": "",
}


@functools.cache
def _compiler_options() -> dict[str, Any]:
    """Those of the options that this version of XLA knows."""
    known: dict[str, Any] = {}
    if jax.default_backend() == "cpu":
        for name, value in _CPU_OPTIONS.items():
            try:
                jax.jit(lambda x: x).lower(0).compile({name: value})
            except RuntimeError:
                continue
            known[name] = value
    return known


class Compiled:
    """A JAX function that takes and returns NumPy arrays, and may be called from any thread."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._jitted = jax.jit(function)
        self._executables: dict[Any, Future[Any]] = {}

    @property
    def compilations(self) -> int:
        return len(self._executables)

    def prepare(self, *arguments: Any) -> Future[Any]:
        """Trace now and compile in the background."""
        leaves, tree = jax.tree.flatten(arguments)
        key = (tree, tuple(getattr(leaf, "shape", ()) for leaf in leaves))
        if key not in self._executables:
            with TRACING, jax.enable_x64(True):
                if key not in self._executables:
                    lowered, pool = self._jitted.lower(*arguments), ThreadPoolExecutor(1)
                    self._executables[key] = pool.submit(_compile, lowered, _compiler_options())
                    pool.shutdown(wait=False)
        return self._executables[key]

    def __call__(self, *arguments: Any) -> Any:
        return self.like(*arguments)(*arguments)

    def like(self, *arguments: Any) -> Callable[..., Any]:
        """The function for arguments of these shapes, which saves looking it up in a loop."""
        executable = self.prepare(*arguments).result()

        def call(*arguments: Any) -> Any:
            with jax.enable_x64(True):
                return jax.tree.map(np.asarray, executable(*arguments))

        return call


def _compile(lowered: Any, options: dict[str, Any]) -> Any:
    with jax.enable_x64(True):
        return lowered.compile(options)


def on_device(tree: Any) -> Any:
    """A copy for repeated use. An array shared with float32 JAX code would break that code."""
    with jax.enable_x64(True):
        return jax.device_put(jax.tree.map(lambda leaf: np.array(leaf, getattr(leaf, "dtype", float)), tree))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    pool = ThreadPoolExecutor(cores())
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
