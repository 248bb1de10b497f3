"""A model in service, as a plot."""

import numpy as np
import pandas as pd

from paclti.common.kinds import Axes
from paclti.views.canvas import BLACK, BLUE, RED, grid, legend_beside, show_dates

_POINTS = 40  # running means of about so many lengths cover the rows


def in_service(by_row: pd.DataFrame, bound: float, level: float, axes: Axes | None) -> Axes:
    errors, coverage = grid(axes, 2, size=(8.4, 2.4))[:, 0]
    window = max(20, len(by_row) // _POINTS)
    running = by_row[["squared_error", "covered"]].astype(float).rolling(window, min_periods=window // 2).mean()
    errors.plot(running["squared_error"], color=BLUE, label=f"mean of {window} rows")
    errors.axhline(bound, color=BLACK, linestyle="--", label="bound")
    errors.set(ylabel="squared error", yscale="log")
    coverage.plot(100 * running["covered"], color=BLUE, label=f"over {window} rows")
    coverage.axhline(100 * level, color=BLACK, linestyle="--", label="the band's level")
    coverage.set(ylabel="covered (%)", xlim=errors.get_xlim())
    for panel in (errors, coverage):
        for time in by_row.index[by_row["alarm"].astype(bool)]:
            panel.axvline(time, color=RED, label="alarm")
        if isinstance(by_row.index, pd.DatetimeIndex):
            show_dates(panel)
        legend_beside(panel)
    return np.array([errors, coverage])
