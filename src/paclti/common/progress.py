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
_LONG_SECONDS = 600
_LONG_BY_A_GUESS = 480  # less, because a guess is rough
_SECONDS_TO_JUDGE_PACE = 90  # the first steps of a job are its slowest

if "ipykernel" in sys.modules:  # NumPyro imports this later, and it asks for widgets that we never show
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        importlib.import_module("tqdm.auto")


class LongJob:
    """Says once that a job of `steps` steps is long: at its start from a guess, or later from its pace."""

    def __init__(self, steps: int, guessed_seconds: float, advice: str, say: Callable[[str], None]) -> None:
        self._steps = steps
        self._advice = advice
        self._say = say
        self._created = time.monotonic()
        self._done = 0
        self._first_step: float | None = None  # the pace is taken from here, after any compilation
        self._is_said = False
        if guessed_seconds > _LONG_BY_A_GUESS:
            self._warn("This", guessed_seconds)

    def count(self, steps: int) -> None:
        now = time.monotonic()
        if self._first_step is None:
            self._first_step = now
            self._steps = self._steps - steps
            return
        self._done = self._done + steps
        spent = now - self._first_step
        if not self._is_said and spent > _SECONDS_TO_JUDGE_PACE and self._done < self._steps:
            seconds = self._first_step - self._created + spent * self._steps / self._done
            if seconds > _LONG_SECONDS:
                self._warn("At its pace so far, this", seconds)

    def _warn(self, subject: str, seconds: float) -> None:
        self._is_said = True
        self._say(f"{subject} will take roughly {seconds / 60:.0f} minutes. {self._advice}")


class Progress:
    """With `show` None, progress appears only where someone is watching."""

    def __init__(self, show: bool | None) -> None:
        self._bars = show is not False and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        self._is_off = show is False
        self._lines = bool(show) and not self._bars
        self._job: LongJob | None = None

    def expect(self, steps: int, guessed_seconds: float, advice: str) -> None:
        """The coming stages make one job of about `steps` steps. If it is long, say so, with `advice`."""
        self._job = LongJob(steps, guessed_seconds, advice, self._announce)

    def _announce(self, message: str) -> None:
        """Said even where nobody seems to be watching, unless progress is turned off."""
        if not self._is_off:
            tqdm.write(message, file=sys.stderr, nolock=not self._bars)  # the lock is a semaphore: see `stage`

    @contextmanager
    def stage(self, title: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        """Yields a function that counts finished steps, from any thread. After the stage, it stops its caller."""
        if self._lines:
            print(f"{title} ...", file=sys.stderr, flush=True)
        lock = threading.Lock()
        started = time.monotonic()
        done = 0
        last_line = started
        is_over = False

        def tick(steps: int) -> None:
            nonlocal done, last_line
            with lock:
                if is_over:
                    raise CancelledError
                if bar is not None:
                    bar.update(steps)
                if self._job is not None:
                    self._job.count(steps)
                done = done + steps
                now = time.monotonic()
                if self._lines and total and 0 < done < total and now > last_line + _SECONDS_BETWEEN_LINES:
                    left = tqdm.format_interval((now - started) * (total - done) / done)
                    last_line = now
                    print(f"{title}: {done / total:.0%} done, {left} left", file=sys.stderr, flush=True)

        # Even a disabled bar makes a semaphore, which a worker that is killed would leave behind.
        style = None if total else "{desc} ..."
        with tqdm(desc=title, total=total, leave=False, bar_format=style) if self._bars else nullcontext() as bar:
            try:
                yield tick
            finally:
                is_over = True
