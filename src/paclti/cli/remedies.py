"""Messages name settings as Python's keywords. On the command line they are read as flags."""

import re
from dataclasses import fields

from paclti.common.settings import Settings
from paclti.data.readers.request import Reading

_OTHERS = ("start", "steps", "initial")
_NAMES = "|".join([*(field.name for kind in (Settings, Reading) for field in fields(kind)), *_OTHERS])
_KEYWORD = re.compile(rf"(?<![\w-])({_NAMES})=(\[[^]]*\]|'[^']*'|[\w-]+(?:\.\d+)?)?")
_BARE_NAME = re.compile(r"(?<![\w'-])(" + "|".join(name for name in _NAMES.split("|") if "_" in name) + r")\b(?!')")


def as_flags(text: str) -> str:
    def flag(found: re.Match[str]) -> str:
        name = found[1].replace("_", "-")
        value = found[2] or ""
        if value in ("True", "False"):
            return f"--{name}" if value == "True" else f"--no-{name}"
        listed = re.sub(r"[][\s]", "", value) if value.startswith("[") else value
        unquoted = re.sub(r"^'([\w-]+)'$", r"\1", listed)
        return f"--{name} {unquoted}".strip()

    return _BARE_NAME.sub(lambda found: "--" + found[1].replace("_", "-"), _KEYWORD.sub(flag, text))
