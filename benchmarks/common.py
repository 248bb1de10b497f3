"""What the benchmark scripts share."""

import os
import platform
from importlib.metadata import version
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).resolve().parent.parent
MODELS = ROOT / "models"
RESULTS = ROOT / "benchmarks" / "results"
RECORDS = Path(os.environ.get("PACLTI_DATA", ROOT.parent / "shared" / "data"))


def record(name):
    """(y, x) of a real record; docs/results.md says where each comes from."""
    path = RECORDS / f"{name}.csv"
    if not path.exists():
        raise SystemExit(f"{path} is missing. Set PACLTI_DATA to the folder that holds the real records.")
    frame = pd.read_csv(path)
    return frame.filter(regex="^y"), frame.filter(regex="^u")


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def machine():
    libraries = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpyro", "arviz"))
    print(f"Python {platform.python_version()}, {libraries}, {os.cpu_count()} cores", flush=True)
