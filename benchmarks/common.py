"""What the benchmark scripts share."""

import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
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


LABORATORY = """hair_dryer gas_furnace robot_arm cd_player_arm cascaded_tanks tclab sunspots ball_beam flutter silverbox
emps mirror vic_elec""".split()  # noqa: SIM905
FIELD = ["dew_point", "transformer_load", "motor_vibration", "room_humidity", "server_load"]


def laboratory_records():
    """(name, y, x, rows to fit on): the first 70%."""
    for name in LABORATORY:
        y, x = (each.to_numpy() for each in record(name))
        yield name, y, x, int(0.7 * len(y))


def field_windows():
    """Likewise: three windows of 2,250 rows from each record, of which the first 1,500 are fitted."""
    for name in FIELD:
        y, x = (each.to_numpy() for each in record(f"field/{name}"))
        for window in range(3):
            rows = slice(2250 * window, 2250 * (window + 1))
            yield f"{name} {window + 1}", y[rows], x[rows], 1500


def least_squares_error(y, x, cut, steps=1):
    """The later error of ARX with an intercept, fitted after the first 50 rows, with its order by AIC."""
    z = np.hstack([x, y])
    sizes = z[:cut].std(axis=0)
    z = (z - z[:cut].mean(axis=0)) / sizes
    channels, outputs = z.shape[1], slice(x.shape[1], None)
    most = min(60, 200 // channels, cut // (4 * channels))
    design = np.hstack([np.ones((len(z), 1)), *(np.pad(z, ((lag, 0), (0, 0)))[:-lag] for lag in range(1, most + 1))])
    fitted, best = slice(max(50, most), cut), (np.inf, None)
    basis, _ = np.linalg.qr(design[fitted])
    for order in range(1, most + 1):
        width = 1 + order * channels
        errors = z[fitted, outputs] - basis[:, :width] @ (basis[:, :width].T @ z[fitted, outputs])
        best = min(best, (len(errors) * np.linalg.slogdet(errors.T @ errors)[1] + 2 * width * y.shape[1], width))
    gains = np.linalg.lstsq(design[fitted, : best[1]], z[fitted, outputs], rcond=None)[0]
    later = np.arange(cut, len(z)) - steps + 1
    past = design[later, 1 : best[1]]
    for step in range(steps):  # fed its own predictions, and the recorded inputs
        predicted = gains[0] + past @ gains[1:]
        past = np.hstack([z[later + step, : x.shape[1]], predicted, past[:, :-channels]])
    return np.sum(((z[cut:, outputs] - predicted) * sizes[outputs]) ** 2, axis=1).mean()


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def machine():
    libraries = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpyro", "arviz"))
    print(f"Python {platform.python_version()}, {libraries}, {os.cpu_count()} cores", flush=True)


def run(*parts):
    """Those that the command line names, or else all."""
    machine()
    by_name = {part.__name__: part for part in parts}
    for wanted in sys.argv[1:] or by_name:
        by_name[wanted]()
