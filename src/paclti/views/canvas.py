"""What all plots share."""

import itertools
import textwrap
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from paclti.common.errors import InputError
from paclti.common.kinds import Axes
from paclti.common.names import BOUNDS

if TYPE_CHECKING:
    from matplotlib.axes import Axes as Panel
    from matplotlib.legend import Legend
# Okabe and Ito's colours, which stay apart for colour-blind readers.
RED = "#D55E00"
GREEN = "#009E73"
BLUE = "#0072B2"
PINK = "#CC79A7"
ORANGE = "#E69F00"
SKY = "#56B4E9"
BLACK = "#000000"
GREY = "#999999"
BOUND_COLOURS = dict(zip(BOUNDS, itertools.cycle([RED, GREEN, BLUE, PINK, ORANGE, SKY])))
BOUND_MARKERS = dict(zip(BOUNDS, itertools.cycle("s^oDv")))
_LABEL_WIDTH = 26
MOST_PANELS = 4  # in a row or a column


def pyplot() -> ModuleType:
    """Imported on first use, because importing it picks a backend and builds a font cache."""
    import matplotlib.pyplot

    return matplotlib.pyplot


def grid(axes: Axes | None, rows: int = 1, columns: int = 1, size: tuple[float, float] = (6.4, 3.4)) -> np.ndarray:
    """The caller's axes as (rows, columns), or new ones."""
    if axes is None:
        figure = pyplot().figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
        panels = figure.subplots(rows, columns, squeeze=False)
        for panel in panels.flat:
            panel.spines[["top", "right"]].set_visible(False)
        return panels
    panels = np.array(axes, dtype=object)
    if panels.size != rows * columns:
        raise InputError(f"This plot needs {rows} × {columns} axes, but got {panels.size}. Give that many, or none.")
    return panels.reshape(rows, columns)


def handed_back(panels: np.ndarray) -> Axes:
    return panels.item() if panels.size == 1 else panels


def label(name: str) -> str:
    """A user's name as plain text, in lines that fit beside an axis. A dollar sign would start mathematics."""
    return textwrap.fill(name, _LABEL_WIDTH).replace("$", r"\$")


def title(*parts: str) -> str:
    """Labels and the words between them, on one line if that fits over a panel."""
    return (" " if sum(map(len, parts)) <= 1.5 * _LABEL_WIDTH else "\n").join(parts)


def show_dates(panel: "Panel") -> None:
    from matplotlib import dates

    panel.xaxis.set_major_formatter(dates.ConciseDateFormatter(panel.xaxis.get_major_locator()))


def band(panel: "Panel", x: np.ndarray, draws: np.ndarray, level: float, truth: np.ndarray | None = None) -> None:
    low, middle, high = np.quantile(draws, [(1 - level) / 2, 0.5, (1 + level) / 2], axis=0)
    panel.fill_between(x, low, high, color=BLUE, alpha=0.25, linewidth=0, label=f"{level:.0%} band")
    panel.plot(x, middle, color=BLUE, linewidth=1.2, label="median")
    if truth is not None:
        panel.plot(x, truth, "--", color=RED, linewidth=1.2, label="truth")


def legend_beside(panel: "Panel", **style: Any) -> "Legend":
    return panel.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5), **style)
