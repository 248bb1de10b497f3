"""Our own compiled programs, kept on disk, so that a later process need neither trace nor compile them."""

import functools
import hashlib
import os
import pickle
import platform
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import jax
import numpy as np
from jax.experimental import serialize_executable
from numpy.lib.introspect import opt_func_info

from paclti.common.cache import cache_folder
from paclti.common.errors import PacltiError
from paclti.common.output import replacing

_MOST_BYTES = 200 * 2**20  # beyond this, the programs that were used least recently are dropped
_DIGEST_BYTES = 32


@functools.cache
def _circumstances() -> bytes:
    """All that a program depends on beside its own description: our source, the libraries and the processor."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    libraries = [version(name) for name in ("jax", "jaxlib", "numpy", "numpyro")]
    machine = platform.node(), platform.machine(), platform.python_version(), opt_func_info("add", "float64")
    settings = sorted(item for item in os.environ.items() if item[0].startswith(("XLA_", "JAX_")))
    facts = repr((libraries, machine, settings)).encode()
    return hashlib.sha256(b"".join([facts, *map(Path.read_bytes, sources)])).digest()


def place_of(description: str) -> Path | None:
    """None if programs are not kept. They are not where the user has JAX's own cache on, or a GPU."""
    if jax.default_backend() != "cpu" or jax.config.values["jax_compilation_cache_dir"]:
        return None
    folder = cache_folder("compiled")
    return folder and folder / f"{hashlib.sha256(_circumstances() + description.encode()).hexdigest()}-cache"


def loaded(place: Path) -> jax.stages.Compiled | None:
    """None if it is not there, or not whole."""
    try:
        content = place.read_bytes()
        place.touch()
    except OSError:
        return None
    digest, body = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    if hashlib.sha256(body).digest() != digest:
        return None
    _link_lapack()
    program, arguments, results = pickle.loads(body)
    return serialize_executable.deserialize_and_load(program, arguments, results, execution_devices=jax.devices()[:1])


@functools.cache
def _link_lapack() -> None:
    """JAX does so only when it lowers a call to it, and a program that was loaded would crash without."""
    jax.jit(jax.lax.linalg.cholesky).lower(np.eye(1, dtype=np.float32))


def keep(program: jax.stages.Compiled, place: Path) -> None:
    """A cache is never worth an error."""
    with suppress(OSError, PacltiError, ValueError, NotImplementedError, pickle.PicklingError):
        body = pickle.dumps(serialize_executable.serialize(program))
        with replacing(place) as draft:
            draft.write_bytes(hashlib.sha256(body).digest() + body)
        total = 0
        for each in sorted(place.parent.glob("*-cache"), key=lambda path: -path.stat().st_mtime):
            if (total := total + each.stat().st_size) > _MOST_BYTES:
                each.unlink()
