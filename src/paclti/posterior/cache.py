"""Traced programs on disk, beside JAX's compiled ones, so that a later process need not trace them again.

They are stored in `jax.export`'s format, which holds no Python code.
"""

import contextlib
import functools
import hashlib
import importlib.util
from pathlib import Path

import jax

from paclti.errors import PacltiError
from paclti.output import replacing

_DIGEST_BYTES = 32


@functools.cache
def _code_identity() -> bytes:
    """Changes with any edit to this package, and with any new JAX or NumPyro."""
    files = sorted(Path(__file__).parent.parent.rglob("*.py"))
    for name in ("jaxlib", "numpyro"):  # read as files, because importing NumPyro is what a hit saves
        spec = importlib.util.find_spec(name)
        files.append(Path(str(spec and spec.origin)).with_name("version.py"))
    return hashlib.sha256(jax.__version__.encode() + b"".join(file.read_bytes() for file in files)).digest()


def place_of(description: str) -> Path | None:
    """Where the program so described belongs. None unless JAX has a compilation cache in a local folder."""
    folder = jax.config.values["jax_compilation_cache_dir"]
    if not folder or "://" in folder or not jax.config.values["jax_enable_compilation_cache"]:
        return None
    try:
        key = hashlib.sha256(_code_identity() + f"{jax.default_backend()} {description}".encode())
    except OSError:
        return None
    return Path(folder) / f"paclti-{key.hexdigest()}.traced"


def read(place: Path) -> jax.export.Exported | None:
    """None if it is missing or damaged."""
    try:
        stored = place.read_bytes()
    except OSError:
        return None
    digest, program = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return jax.export.deserialize(bytearray(program)) if digest == _digest(place, program) else None


def write(place: Path, exported: jax.export.Exported) -> jax.export.Exported:
    """Returns the program as `read` will, so that both lead to the same entry of JAX's cache."""
    program = bytes(exported.serialize())
    with contextlib.suppress(OSError, PacltiError):  # a cache is never worth an error
        place.parent.mkdir(parents=True, exist_ok=True)
        with replacing(place) as draft:
            draft.write_bytes(_digest(place, program) + program)
    return jax.export.deserialize(bytearray(program))


def _digest(place: Path, program: bytes) -> bytes:
    return hashlib.sha256(place.name.encode() + program).digest()
