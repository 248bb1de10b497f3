"""A generator or limits, in whichever form the user gives them."""

import os
from collections.abc import Mapping
from typing import Any

from paclti.common.errors import InputError
from paclti.common.settings import Settings
from paclti.linear.generator import Generator
from paclti.linear.process import Limits

_KINDS: dict[str, Any] = {"generator": Generator, "limits": Limits}


def loaded(name: str, value: object) -> Any:
    """A `Generator` or `Limits` from itself, its keys, or the path of its file."""
    kind = _KINDS[name]
    if value is None or isinstance(value, kind):
        return value
    if isinstance(value, Mapping):
        return kind.from_dict(dict(value))
    if isinstance(value, str | os.PathLike):
        return kind.from_toml(value)
    raise InputError(f"{name} must be a paclti.{kind.__name__} or the path of its TOML file, but is {value!r}.")


def settings_of(keywords: Mapping[str, Any]) -> Settings:
    return Settings.from_keywords(
        {name: loaded(name, each) if name in _KINDS else each for name, each in keywords.items()}
    )
