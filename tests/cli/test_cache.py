"""The command line's cache must save work and never change a result."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import paclti

SETTINGS = {"order": 1, "chains": 2, "draws": 50, "warmup": 40}


def certify(plant, rows, folder):
    """Checks that the command gives the library's figures."""
    y, x = plant.simulate(rows)
    np.savetxt(folder / "data.csv", np.hstack([x, y]), "%.17g", ",", header="u1,y1", comments="")
    flags = [f"--{name}={value}" for name, value in SETTINGS.items()]
    command = ["-m", "paclti", "certify", "data.csv", "--inputs=u1", "--outputs=y1", "--json"]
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


@pytest.fixture(scope="module")
def used(plant, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cached")
    certify(plant, 300, folder)
    return folder


@pytest.mark.long
def test_a_second_run_of_another_length_compiles_nothing(plant, used):
    before = set((used / "cache" / "compiled").glob("*-cache"))
    assert len(before) == 3
    certify(plant, 700, used)
    assert set((used / "cache" / "compiled").glob("*-cache")) == before


@pytest.mark.long
def test_a_truncated_entry_changes_no_figure(plant, used):
    entry = max((used / "cache" / "compiled").glob("*-cache"), key=lambda path: path.stat().st_size)
    entry.write_bytes(entry.read_bytes()[:1000])
    certify(plant, 300, used)
