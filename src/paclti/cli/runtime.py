"""What a command sets up around the library: its workers, its output files and its messages."""

import atexit
import contextlib
import gc
import json
import multiprocessing
import os
import re
import shlex
import signal
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import fields
from typing import IO, Any, NoReturn

import click
import pandas as pd

from paclti.common.errors import InputError, PacltiError
from paclti.common.kinds import Keywords
from paclti.common.output import replacing
from paclti.common.settings import Settings
from paclti.data.readers.request import Reading

_OTHERS = ("start", "steps", "initial")
_DASK_SECONDS = 10
# A spreadsheet would run a cell that starts like a formula, and some start a new cell at a semicolon or a tab.
_FORMULA = re.compile(r"(^|[;\t\r\n])(\s*[-=+@＝＋－＠]|^[\t\r])")


_NAMES = "|".join([*(field.name for kind in (Settings, Reading) for field in fields(kind)), *_OTHERS])
_KEYWORD = re.compile(rf"(?<![\w-])({_NAMES})=(\[[^]]*\]|\{{[^}}]*\}}|'[^']*'|[\w-]+(?:\.\d+)?)?")
_BARE_NAME = re.compile(r"(?<![\w'-])(" + "|".join(name for name in _NAMES.split("|") if "_" in name) + r")\b(?!')")


def as_flags(text: str) -> str:
    def flag(found: re.Match[str]) -> str:
        name = found[1].replace("_", "-")
        value = found[2] or ""
        if value in ("True", "False"):
            return f"--{name}" if value == "True" else f"--no-{name}"
        if named := re.fullmatch(r"\{'(.*)': (.*)\}", value):
            return f"--{name} {shlex.quote(f'{named[1]}={named[2]}')}"
        listed = re.sub(r"[][\s]", "", value) if value.startswith("[") else value
        unquoted = re.sub(r"^'([\w-]+)'$", r"\1", listed)
        return f"--{name} {unquoted}".strip()

    return _BARE_NAME.sub(lambda found: "--" + found[1].replace("_", "-"), _KEYWORD.sub(flag, text))


class Stopped(BaseException):
    """By a signal. It unwinds the stack, which ends the workers and removes half-written files."""

    def __init__(self, number: int) -> None:
        self.status = 128 + number


def stop_at_signals() -> None:
    def stop(number: int, frame: object) -> NoReturn:
        raise Stopped(number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)


def leave(status: int) -> NoReturn:
    """A usual exit waits for threads that are inside compiled code, so it gets only a moment."""
    print("Stopped. Whatever was finished and saved is kept.", file=sys.stderr, flush=True)
    if any(thread.name.startswith("ThreadPoolExecutor") for thread in threading.enumerate()):
        deadline = threading.Timer(1.0, os._exit, [status])
        deadline.daemon = True
        deadline.start()
    sys.exit(status)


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
            client = Client(scheduler, timeout=_DASK_SECONDS)
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at {scheduler}: {error}. Check the address.") from None
        with client:
            try:
                client.wait_for_workers(1, timeout=_DASK_SECONDS)
            except TimeoutError:
                raise InputError(
                    f"The Dask scheduler at {scheduler} has no workers. Start one: dask worker {scheduler}"
                ) from None
            yield client.get_executor(pure=False)
    elif jobs > 1:
        # JAX does not survive a fork. Ctrl-C reaches the workers too, but ending them is this process's job.
        spawning = multiprocessing.get_context("spawn")
        deaf = (signal.SIGINT, signal.SIG_IGN)
        with ProcessPoolExecutor(jobs, spawning, initializer=signal.signal, initargs=deaf) as pool:
            try:
                yield pool
            except BaseException:
                pool.shutdown(wait=False, cancel_futures=True)
                time.sleep(0.2)  # Python 3.11's pool must drop its cancelled work before it finds a worker dead
                for worker in multiprocessing.active_children():
                    worker.kill()
                raise
    else:
        yield None


@contextlib.contextmanager
def _standard_output() -> Iterator[IO[str]]:
    try:
        yield sys.stdout
        sys.stdout.flush()
    except BrokenPipeError:
        raise  # the reader has seen enough, and Click ends quietly
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit would try again
        raise PacltiError(
            f"Cannot write to standard output: {error.strerror}. Make room, or send it elsewhere."
        ) from None


def show(text: str) -> None:
    with _standard_output() as file:
        print(text, file=file)


def write_csv(out: str | None, table: pd.DataFrame) -> None:
    names = [_FORMULA.sub(r"\1'\2", name) for name in table.columns]
    options: Keywords = {"header": names, "index": False, "na_rep": "nan", "lineterminator": "\n"}
    if out is None:
        with _standard_output() as file:
            table.to_csv(file, **options)
    else:
        with replacing(out) as draft:
            table.to_csv(draft, encoding="utf-8", **options)


def show_result(result: Any, as_json: bool, out: str | None = None, full: bool = False) -> None:
    try:
        if as_json:
            show(json.dumps(result.to_dict(), indent=2, allow_nan=False))
        else:
            show(as_flags(result.details() if full else repr(result).replace("cert.details()", "--full")))
    finally:  # a result that cannot be printed is still worth saving
        if out is not None:
            result.save(out)
            click.echo(f"Saved {out}", err=True)
