"""Writing a file so that a failure loses nothing."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from paclti.common.errors import InputError

FilePath = str | os.PathLike[str]

_PROTECTED: ContextVar[tuple[Path, ...]] = ContextVar("protected", default=())


@contextmanager
def protecting(sources: Iterable[FilePath]) -> Iterator[None]:
    """Meanwhile nothing is written over these files, under whatever name or link."""
    paths = [os.path.expanduser(source) for source in sources]  # noqa: PTH111 (Path fails on an unknown user)
    token = _PROTECTED.set((*_PROTECTED.get(), *(Path(path) for path in paths if os.path.isfile(path))))  # noqa: PTH113
    try:
        yield
    finally:
        _PROTECTED.reset(token)


def _refusal(path: FilePath, cause: str) -> InputError:
    return InputError(f"Cannot write {path}: {cause}. Give a file name in a folder that exists and is writable.")


def _draft_beside(path: FilePath) -> tuple[Path, Path]:
    """The real target, and a new empty file in its folder."""
    try:
        target = Path(path).expanduser().resolve()
        if target.exists() and not target.is_file():
            raise _refusal(path, "it is a folder or a device")
        if target.exists() and any(source.exists() and target.samefile(source) for source in _PROTECTED.get()):
            raise InputError(f"{path} is also an input, and would be overwritten. Give another name.")
        if target.exists() and not os.access(target, os.W_OK):
            raise _refusal(path, "it is read-only")
        draft = target.with_name(f".paclti-{secrets.token_hex(6)}.tmp")
        draft.touch(exist_ok=False)
    except OSError as error:
        raise _refusal(path, error.strerror or str(error)) from None
    return target, draft


def check_writable(path: FilePath) -> None:
    _draft_beside(path)[1].unlink()


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yields a draft to write. It takes the place of `path` only once it is whole."""
    target, draft = _draft_beside(path)
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise _refusal(path, error.strerror or str(error)) from None
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: FilePath, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
