"""Checks of single values, each of which names the setting or key at fault."""

import math
import numbers
import os
import tomllib
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, TypeGuard, TypeVar

import numpy as np
from charset_normalizer import from_bytes

from paclti.common.errors import InputError, suggestion
from paclti.common.kinds import Json, UserData

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
Built = TypeVar("Built")
Setting = TypeVar("Setting", float, float | str)
# Of a number that has a unit. The bounds take it to the eighth power, which a float must still hold.
SIZES = (1e-30, 1e30)
MOST_ROWS = 10**12


def encoding_of(start: bytes, label: str) -> str:
    """`start` is the file, or its first bytes."""
    fitting = from_bytes(start, cp_isolation=_ENCODINGS, threshold=1.0)
    found = min(fitting, key=lambda each: each.encoding == "cp1252", default=None)  # which fits nearly any bytes
    if found is None:
        raise InputError(f"{label} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return found.encoding


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def whole(name: str, value: object, least: int, most: int | None = None, also: str = "") -> int:
    if not (is_number(value) and value == int(value) and least <= value <= (most or math.inf)):
        allowed = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise InputError(f"{name} must be a whole number {allowed}{also}, but is {value!r}.")
    return int(value)


def start_step(value: object) -> int:
    """Of new rows, counted from the fitted record's first. It may lie before that."""
    return whole("start", value, -MOST_ROWS, MOST_ROWS)


def sample_time(value: object) -> float | None:
    return None if value is None else within("sample_time", positive("sample_time", value), *SIZES)


def wholes(name: str, given: UserData, least: int, most: int | None = None) -> tuple[int, ...]:
    """One or several, in ascending order and without repeats."""
    listed = given if isinstance(given, Collection) and not isinstance(given, str) else [given]
    return tuple(sorted({whole(name, each, least, most) for each in listed}))


def finite(name: str, value: object) -> float:
    if not is_number(value):
        raise InputError(f"{name} must be a finite number, but is {value!r}.")
    return float(value)


def positive(name: str, value: object, words: Collection[str] = (), zero: bool = False) -> Any:
    """A positive number as a float, or one of `words` as it is."""
    if isinstance(value, str) and value in words:
        return value
    if not (is_number(value) and (value > 0 or (zero and value == 0))):
        others = "".join(f" or {word!r}" for word in words)
        kind = "a number of at least 0" if zero else "a positive number"
        raise InputError(f"{name} must be {kind}{others}, but is {value!r}.")
    return float(value)


def within(name: str, value: Setting, least: float, most: float) -> Setting:
    """A number in its range, or a word as it is."""
    if not isinstance(value, str) and not least <= value <= most:
        raise InputError(f"{name} must be between {least:.3g} and {most:.3g}, but is {value:.3g}. Check its unit.")
    return value


def share(name: str, value: object, example: float, zero: bool = False) -> float:
    if is_number(value) and (0 < value < 1 or (zero and value == 0)):
        return float(value)
    remedy = f"Try {example}."
    if is_number(value) and 1 < value < 100:
        remedy = f"For {value:g}%, give {value / 100:g}."
    lowest = "at least 0" if zero else "above 0"
    raise InputError(f"{name} must be between 0 and 1 ({lowest}, below 1), but is {value!r}. {remedy}")


def choice(name: str, value: object, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        listed = ", ".join(map(repr, allowed))
        raise InputError(f"{name} must be one of {listed}, but is {value!r}.{suggestion(str(value), allowed)}")
    return value


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, but is {value!r}.")
    return bool(value)


def numeric(name: str, value: object, expected: str) -> np.ndarray:
    """A finite float64 copy of `value`."""
    try:
        array = np.array(value)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
        raise InputError(f"{name} must be {expected} of finite numbers, but is {value!r}.")
    return array.astype(np.float64)


def matrix(name: str, value: object, rows: int | None = None, columns: int | None = None) -> np.ndarray:
    array = numeric(name, value, "a list of equally long rows")
    if array.ndim != 2:
        raise InputError(f"{name} must be a list of rows, such as [[1.0]], but is {value!r}.")
    expected = (array.shape[0] if rows is None else rows, array.shape[1] if columns is None else columns)
    if array.shape != expected:
        raise InputError(
            f"{name} must have {expected[0]} row(s) and {expected[1]} column(s) to fit the other "
            f"matrices, but has {array.shape[0]} and {array.shape[1]}."
        )
    return array


def vector(name: str, value: object, length: int) -> np.ndarray:
    """One number a channel; zeros if `value` is None."""
    if value is None:
        return np.zeros(length)
    array = np.atleast_1d(numeric(name, value, "a list"))
    if array.shape != (length,):
        raise InputError(f"{name} must list {length} number(s), one a channel, but is {value!r}.")
    return array


def check_keys(given: Mapping[str, object], known: Collection[str], required: Collection[str] = ()) -> None:
    for key in given:
        if key not in known:
            raise InputError(
                f"{key!r} is not known here.{suggestion(str(key), known)} The known names are {', '.join(known)}."
            )
    for key in required:
        if key not in given:
            raise InputError(f"{key!r} is missing. Add it: {', '.join(required)} are required.")


def from_toml(path: str | os.PathLike[str], kind: str, build: Callable[[Json], Built]) -> Built:
    keys = _read_toml(path)
    try:
        return build(keys)
    except InputError as error:
        raise InputError(f"In the {kind} file {path}: {error}") from None


def _read_toml(path: str | os.PathLike[str]) -> Json:
    try:
        raw = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    text = "\n".join(raw.decode(encoding_of(raw, str(path))).removeprefix("\ufeff").splitlines())
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Write lines like A = [[0.5]].") from None


def weight_matrix(weights: object, outputs: int) -> np.ndarray:
    """W from nothing (the identity), its diagonal, or the matrix itself."""
    if weights is None:
        return np.eye(outputs)
    given = np.atleast_1d(numeric("weights", weights, "'noise', or a vector or a matrix"))
    W = np.diag(given) if given.ndim == 1 else given
    if W.ndim != 2 or W.shape[1] != outputs:
        raise InputError(
            f"weights has shape {given.shape}, but there are {outputs} output(s). "
            "Give one weight an output, or a matrix with one column an output."
        )
    if not W.any():
        raise InputError("weights is all zero, so every loss would be 0. Give some output a weight.")
    within("The largest entry of weights", float(np.abs(W).max()), *SIZES)
    return W
