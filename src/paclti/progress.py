"""Progress on stderr: bars on a terminal or in a notebook, plain lines in a log."""

import importlib
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 10

if "ipykernel" in sys.modules:  # NumPyro imports this later, and it asks for widgets that we never show
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        importlib.import_module("tqdm.auto")


class Progress:
    """With `show` None, progress appears only where someone is watching."""

    def __init__(self, show: bool | None) -> None:
        self._bars = show is not False and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        self._is_off = show is False
        self._lines = bool(show) and not self._bars

    def announce(self, message: str) -> None:
        """Said even where nobody seems to be watching, unless progress is turned off."""
        if not self._is_off:
            print(message, file=sys.stderr, flush=True)

    @contextmanager
    def stage(self, title: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        """Yields a function that counts finished steps, from any thread. After the stage, it stops its caller."""
        if self._lines:
            print(f"{title} ...", file=sys.stderr, flush=True)
        lock, started = threading.Lock(), time.monotonic()
        done, last_line, is_over = 0, started, False

        def tick(steps: int) -> None:
            nonlocal done, last_line
            with lock:
                if is_over:
                    raise CancelledError
                if bar is not None:
                    bar.update(steps)
                done, now = done + steps, time.monotonic()
                if self._lines and total and 0 < done < total and now > last_line + _SECONDS_BETWEEN_LINES:
                    left, last_line = tqdm.format_interval((now - started) * (total - done) / done), now
                    print(f"{title}: {done / total:.0%} done, {left} left", file=sys.stderr, flush=True)

        # Even a disabled bar makes a semaphore, which a worker that is killed would leave behind.
        style = None if total else "{desc} ..."
        with tqdm(desc=title, total=total, leave=False, bar_format=style) if self._bars else nullcontext() as bar:
            try:
                yield tick
            finally:
                is_over = True
