"""A coverage run's checkpoint: its arguments on the first line, and then one line a repeat."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from paclti.errors import InputError
from paclti.kinds import Json
from paclti.output import FilePath, check_writable, write_text
from paclti.studies.truth import Outcome


class Repeat(NamedTuple):
    number: int
    claims: dict[str, Outcome]
    reliable: bool
    warnings: list[str]

    def to_line(self) -> str:
        return json.dumps(
            {"index": self.number, "claims": self.claims, "reliable": self.reliable, "warnings": self.warnings}
        )

    @classmethod
    def from_line(cls, line: str) -> "Repeat":
        stored = json.loads(line)
        claims = {name: Outcome(*pair) for name, pair in stored["claims"].items()}
        return cls(stored["index"], claims, stored["reliable"], stored["warnings"])


@contextmanager
def journal(path: FilePath | None, arguments: Json) -> Iterator[tuple[list[Repeat], Callable[[Repeat], None]]]:
    """The repeats done so far, and a function that records one more."""
    done: list[Repeat] = []
    if path is None:
        yield done, done.append
        return
    check_writable(path)
    header = json.dumps(
        arguments, default=lambda value: getattr(value, "__qualname__", None) or np.asarray(value).tolist()
    )
    # A line counts only once its end is written, so one cut short by an interruption is dropped.
    saved = Path(path).read_text(encoding="utf-8", errors="replace") if Path(path).exists() else ""
    lines = (saved or header + "\n").split("\n")[:-1]
    try:
        if lines[:1] != [header]:
            raise ValueError
        done += map(Repeat.from_line, lines[1:])
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(
            f"{path} is not a checkpoint of this same experiment. Name another file, or delete it."
        ) from None
    write_text(path, "\n".join([*lines, ""]))
    with Path(path).open("a", encoding="utf-8") as file:

        def keep(repeat: Repeat) -> None:
            done.append(repeat)
            print(repeat.to_line(), file=file, flush=True)

        yield done, keep
