"""The command line's cache must save work and never change a result."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import paclti
from paclti.posterior import cache

SETTINGS = {"order": 1, "chains": 2, "draws": 50, "warmup": 40}


def certify(plant, rows, folder):
    """Checks that the command gives the library's figures, and returns the modules that it imported."""
    y, x = plant.simulate(rows)
    np.savetxt(folder / "data.csv", np.hstack([x, y]), "%.17g", ",", header="u1,y1", comments="")
    flags = [f"--{name}={value}" for name, value in SETTINGS.items()]
    command = ["-X", "importtime", "-m", "paclti", "certify", "data.csv", "--inputs=u1", "--outputs=y1", "--json"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    result = subprocess.run(
        [sys.executable, *command, *flags],
        cwd=folder,
        env=environment | {"PACLTI_CACHE": str(folder / "cache")},
        capture_output=True,
        text=True,
        check=True,
    )
    found, expected = json.loads(result.stdout), paclti.certify(y, x, **SETTINGS).to_dict()
    assert (found["bounds"], found["sampler"]) == (expected["bounds"], expected["sampler"])
    return {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


@pytest.fixture(scope="module")
def used(plant, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cached")
    assert "numpyro" in certify(plant, 300, folder)
    return folder


def test_a_second_run_of_another_length_traces_and_compiles_nothing(plant, used):
    before = set((used / "cache" / "compiled").iterdir())
    assert sorted(path.suffix for path in before) == [""] * 3 + [".traced"] * 3
    imported = certify(plant, 700, used)
    assert "jax" in imported
    assert not imported & {"numpyro", "arviz", "xarray", "pandas", "scipy.stats"}
    assert set((used / "cache" / "compiled").iterdir()) == before


def test_a_damaged_program_is_traced_again(plant, used, tmp_path):
    shutil.copytree(used / "cache", tmp_path / "cache")
    empty, cut, misnamed = sorted((tmp_path / "cache" / "compiled").glob("*.traced"))
    misnamed.write_bytes(cut.read_bytes())
    cut.write_bytes(cut.read_bytes()[:-10])
    empty.write_bytes(b"")
    assert not any(map(cache.read, (empty, cut, misnamed)))
    certify(plant, 300, tmp_path)
    assert all(map(cache.read, (empty, cut, misnamed)))


def test_an_edit_to_the_package_finds_no_old_program(tmp_path):
    shutil.copytree(paclti.__path__[0], tmp_path / "paclti", ignore=shutil.ignore_patterns("__pycache__"))

    def place():
        code = "from paclti.posterior.cache import place_of; print(place_of('any'))"
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": "cache", "PYTHONPATH": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment)

    before, lattice = place(), tmp_path / "paclti" / "systems" / "lattice.py"
    assert place() == before
    lattice.write_bytes(lattice.read_bytes().replace(b"0.99", b"0.98"))
    assert place() != before
