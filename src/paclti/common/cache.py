"""The user's folder for what can be made again. PACLTI_CACHE names another one, or is "off"."""

import os
import stat
from pathlib import Path


def cache_folder(name: str) -> Path | None:
    """None if it is off or cannot be made, or if other users could put programs in it."""
    base = os.environ.get("PACLTI_CACHE")
    if base == "off":
        return None
    try:
        folder = Path(base or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "paclti"), name)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        held = folder.stat()
    except (OSError, RuntimeError):
        return None
    is_private = os.name != "posix" or (held.st_uid == os.getuid() and not held.st_mode & (stat.S_IWGRP | stat.S_IWOTH))
    return folder if is_private and os.access(folder, os.W_OK) else None
