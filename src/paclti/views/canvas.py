"""What all plots share."""

import math
from typing import Any

import numpy as np

from paclti.errors import InputError

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = {
    "renyi": "#D55E00",
    "weighted": "#009E73",
    "kl": "#0072B2",
    "loss": "#000000",
    "truth": "#CC79A7",
    "faint": "#999999",
}
MOST_PANELS = 4  # in a row or a column


def grid(axes: Any, rows: int = 1, columns: int = 1, size: tuple[float, float] = (6.4, 3.4)) -> np.ndarray:
    """The caller's axes as (rows, columns), or new ones."""
    if axes is None:
        import matplotlib.pyplot as plt

        figure = plt.figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
        axes = figure.subplots(rows, columns, squeeze=False)
        for panel in axes.flat:
            panel.spines[["top", "right"]].set_visible(False)
    if np.size(axes) != rows * columns:
        raise InputError(f"This plot needs {rows} × {columns} axes, but got {np.size(axes)}. Give that many, or none.")
    return np.array(axes, dtype=object).reshape(rows, columns)


def handed_back(panels: np.ndarray) -> Any:
    return panels.item() if panels.size == 1 else panels


def label(name: str) -> str:
    """A user's name as plain text: a dollar sign would start mathematics."""
    return name.replace("$", r"\$")


def band(panel: Any, x: np.ndarray, draws: np.ndarray, level: float, truth: np.ndarray | None = None) -> None:
    low, middle, high = np.quantile(draws, [(1 - level) / 2, 0.5, (1 + level) / 2], axis=0)
    panel.fill_between(x, low, high, color=COLOURS["kl"], alpha=0.25, linewidth=0, label=f"{level:.0%} band")
    panel.plot(x, middle, color=COLOURS["kl"], linewidth=1.2, label="median")
    if truth is not None:
        panel.plot(x, truth, "--", color=COLOURS["renyi"], linewidth=1.2, label="truth")


def finite(value: float | None) -> float:
    return math.nan if value is None else value
