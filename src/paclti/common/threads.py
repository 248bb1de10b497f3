"""The machine's cores and memory, and work on every core. NumPy and compiled code release the GIL."""

import ctypes
import functools
import math
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Result = TypeVar("Result")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def available_bytes() -> float:
    """In bytes: the machine's, or a container's limit if that is less. Infinite where the system does not say."""
    limit = Path("/sys/fs/cgroup/memory.max")
    stated = limit.read_text().strip() if limit.exists() else ""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
    return min(physical, int(stated) if stated.isdecimal() else math.inf)


def return_freed_memory() -> None:
    """glibc keeps what a thread has freed for that thread alone, which after a compilation is hundreds of MiB."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@contextmanager
def workers(most: int = 64) -> Iterator[ThreadPoolExecutor]:
    """Work that has not begun by the end, as after Ctrl-C, is dropped."""
    pool = ThreadPoolExecutor(min(cores(), most))
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def in_threads(function: Callable[[Item], Result], items: Sequence[Item], most: int = 64) -> list[Result]:
    """The results, in order. How work is cut into `items` must not depend on the cores, or rounding would."""
    if min(len(items), cores()) <= 1:
        return list(map(function, items))
    with workers(most) as pool:
        return list(pool.map(function, items))


def single_threaded_blas() -> AbstractContextManager[object]:
    """The matrices are small, and BLAS's own threads would fight the chains for the cores."""
    return threadpool_limits(1, "blas")


if TYPE_CHECKING:
    from functools import cached_property as cached_in_threads
else:

    class cached_in_threads(functools.cached_property):
        """Python 3.11's holds one lock for all instances, so threads with an instance each would take turns."""

        def __init__(self, function: Callable[..., object]) -> None:
            super().__init__(function)
            self.lock = nullcontext()
