"""Work on every core. NumPy and compiled code both release the interpreter's lock."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import TypeVar

from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Result = TypeVar("Result")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(function: Callable[[Item], Result], items: Sequence[Item], most: int = 64) -> list[Result]:
    """The results, in order. How work is cut into `items` must not depend on the cores, or rounding would."""
    if len(items) == 1:
        return [function(items[0])]
    pool = ThreadPoolExecutor(min(cores(), most))
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def single_threaded_blas() -> AbstractContextManager[object]:
    """The matrices are small, and BLAS's own threads would fight the chains for the cores."""
    return threadpool_limits(1, "blas")
