"""Progress on stderr: bars on a terminal or in a notebook, plain lines in a log."""

import importlib
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm


class Progress:
    """With `show` None, progress appears only where someone is watching."""

    def __init__(self, show: bool | None) -> None:
        self._bars = show is not False and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        self._lines = bool(show) and not self._bars
        if "ipykernel" in sys.modules:  # NumPyro imports this next, and it asks for widgets that we never show
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                importlib.import_module("tqdm.auto")

    @contextmanager
    def stage(self, title: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        """Yields a function that counts finished steps, from any thread."""
        if not self._bars:
            if self._lines:
                print(f"{title} ...", file=sys.stderr, flush=True)
            yield lambda steps: None
            return
        lock = threading.Lock()
        with tqdm(desc=title, total=total, leave=False, bar_format=None if total else "{desc} ...") as bar:

            def tick(steps: int) -> None:
                with lock:
                    bar.update(steps)

            yield tick
