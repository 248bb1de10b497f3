"""What a command sets up around the library: its cache, its workers and its output files."""

import atexit
import contextlib
import csv
import gc
import multiprocessing
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path
from typing import IO

import numpy as np

from paclti.errors import InputError
from paclti.output import check_writable, replacing

_CACHED_PROGRAMS = 300


def cache_folder(name: str) -> Path | None:
    """None if it cannot be made: a cache is never worth an error."""
    try:
        base = (
            os.environ.get("PACLTI_CACHE")
            or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "paclti"
        )
        (folder := Path(base) / name).mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return None
    return folder if os.access(folder, os.W_OK) else None


def cache_compilations() -> None:
    """Through the environment, which JAX reads when it is imported and which workers inherit."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (folder := cache_folder("compiled")):
        with contextlib.suppress(OSError):
            for stale in sorted(folder.iterdir(), key=lambda path: path.stat().st_mtime)[:-_CACHED_PROGRAMS]:
                stale.unlink()
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")


def collect_garbage_rarely() -> None:
    """Imports make many objects and no garbage. Searching them, then and at exit, takes a tenth of a short run."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


@contextlib.contextmanager
def workers(jobs: int, scheduler: str | None) -> Iterator[Executor | None]:
    if scheduler:
        try:
            from distributed import Client
        except ImportError:
            raise InputError("--scheduler needs Dask. Install it with: pip install distributed") from None
        try:
            client = Client(scheduler, timeout=10)
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at {scheduler}: {error}. Check the address.") from None
        with client:
            yield client.get_executor(pure=False)
    elif jobs > 1:
        with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:  # JAX does not survive a fork
            yield pool
    else:
        yield None


def check_target(out: str | None, sources: Iterable[str | None]) -> None:
    if out is not None:
        check_writable(out)
        if Path(out).exists() and any(
            source and Path(source).exists() and Path(out).samefile(source) for source in sources
        ):
            raise InputError(f"--out {out} is also an input, and would be overwritten. Give another name.")


def write_csv(out: str | None, names: Sequence[str], table: np.ndarray) -> None:
    def write(file: IO[str]) -> None:
        writer = csv.writer(file, lineterminator="\n")
        # A spreadsheet would run a name that starts like a formula.
        writer.writerow([f"'{name}" if name.startswith(("=", "+", "-", "@", "\t", "\r")) else name for name in names])
        for start in range(0, len(table), 2**14):
            writer.writerows(table[start : start + 2**14].tolist())

    if out is None:
        return write(sys.stdout)
    with replacing(out) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        write(file)
