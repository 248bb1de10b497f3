"""Plots of what lies ahead, and of what was hidden: a forecast's fan, and smoothed states."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from paclti.common.kinds import Axes, UserData
from paclti.service.prediction import Continued
from paclti.service.service import Service
from paclti.views.canvas import BLACK, BLUE, MOST_PANELS, grid, handed_back, label, legend_beside, show_dates

_LEVELS = (0.9, 0.5)
_HISTORY = 4  # times the steps ahead
_FEWEST_ROWS = 50
_MOST_COMPONENTS = 6  # of one site, in its axis


def fan(
    model: Service, y: UserData, x: UserData, future: UserData, steps: int | None, start: int | None, axes: Axes | None
) -> Axes:
    outputs = model.preprocessing.outputs
    panels = grid(axes, min(len(outputs), MOST_PANELS), size=(8.4, 2.8))
    for level in _LEVELS:
        stream, history, ahead = Continued.of(model, y, x, future, steps, start, level)
        forecast = stream.forecast(ahead.x, ahead.steps)
        is_dated = isinstance(ahead.labels, pd.DatetimeIndex) and isinstance(
            getattr(history.y, "index", None), pd.DatetimeIndex
        )
        past, later = (history.y.index, ahead.labels) if is_dated else (history.steps, ahead.steps)
        for output, panel in enumerate(panels.flat):
            ends = forecast.lower[:, output], forecast.upper[:, output]
            panel.fill_between(
                later, *ends, color=BLUE, alpha=0.7 - level / 2 - 0.05, linewidth=0, label=f"{level:.0%} band"
            )
    shown = slice(-max(_HISTORY * len(ahead.steps), _FEWEST_ROWS), None)
    for output, panel in enumerate(panels.flat):
        panel.plot(past[shown], history.rows[shown, output - len(outputs)], color=BLACK, linewidth=1, label="measured")
        panel.plot(later, forecast.mean[:, output], color=BLUE, label="forecast")
        panel.set(ylabel=label(outputs[output]), xlabel=None if is_dated else "row")
        if is_dated:
            show_dates(panel)
    legend_beside(panels[0, 0])
    return handed_back(panels)


def state_paths(posterior: xr.Dataset, axes_of_time: Mapping[str, int], level: float, axes: Axes | None) -> Axes:
    names = list(axes_of_time)[:MOST_PANELS]
    panels = grid(axes, len(names), size=(8.4, 2.2))
    for name, panel in zip(names, panels.flat, strict=False):
        # The trace has a dot for a slash, and an underscore after a name that it needs for itself.
        stored = name.replace("/", ".")
        site = posterior[f"{stored}_" if f"{stored}_" in posterior else stored]
        time = site.dims[2 + axes_of_time[name]]
        draws = np.moveaxis(np.concatenate(site.values), 1 + axes_of_time[name], 1).astype(float)
        for component in draws.reshape(*draws.shape[:2], -1).T[:_MOST_COMPONENTS]:
            (line,) = panel.plot(site[time].values, component.mean(axis=1), linewidth=1)
            ends = np.quantile(component, [0.5 - level / 2, 0.5 + level / 2], axis=1)
            panel.fill_between(site[time].values, *ends, color=line.get_color(), alpha=0.25, linewidth=0)
        panel.set(ylabel=label(name))
        if site[time].dtype.kind == "M":
            show_dates(panel)
        else:
            panel.set(xlabel="row")
    return handed_back(panels)
