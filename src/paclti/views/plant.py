"""The plant's figures as tables."""

import math

import numpy as np

from paclti.registry import GIVEN
from paclti.results.plant import Interval, PlantFigures
from paclti.results.summary import Summary
from paclti.rounding import number, percent
from paclti.views.wording import Section, Table

_MOST_MODES = 8


def section(figures: PlantFigures, summary: Summary, level: float, unit: str) -> Section:
    """`unit` is that of time."""
    modes = np.flatnonzero(figures.shows & ~figures.is_conjugate)
    intervals = "" if summary.method == GIVEN else f"Brackets hold {percent(level)} credible intervals. "
    notes = [f"{intervals}None of this is certified. Gains are in the output's unit for each unit of the input."]
    if figures.unstable_share > (1 - level) / 2:
        cause = "may integrate" if figures.integrates else "may be unstable"
        notes.append(
            f"The plant {cause}: in {figures.unstable_share:.0%} of the draws a pole does not decay. So it has no "
            "steady-state gain, and that pole has no time constant."
        )
    if hidden := int(np.sum(~figures.shows)):
        notes.append(f"{hidden} further pole(s) hardly show in the response, and are left out.")
    if len(modes) > _MOST_MODES:
        notes.append(f"Only the {_MOST_MODES} slowest of {len(modes)} modes are listed.")
    tables = [_channels(figures, summary, unit), _modes(figures, modes[:_MOST_MODES].tolist(), unit)]
    return Section("The plant that the predictor implies", [each for each in tables if len(each) > 1], notes)


def _cell(interval: Interval, *index: int) -> str:
    mean, lower, upper = (float(each[index]) for each in interval)
    if math.isnan(mean):
        return "undefined"
    return number(mean) if math.isclose(lower, upper) else f"{number(mean)} [{number(lower)}, {number(upper)}]"


def _channels(figures: PlantFigures, summary: Summary, unit: str) -> Table:
    rows = [["", "steady-state gain", f"dead time ({unit})", ""]]
    for output, source in np.ndindex(figures.gain.mean.shape):
        name = f"{summary.inputs[source]} -> {summary.outputs[output]}"
        rows.append([name, _cell(figures.gain, output, source), _cell(figures.dead_time, output, source), ""])
    return rows


def _modes(figures: PlantFigures, modes: list[int], unit: str) -> Table:
    rows = [["pole", f"time constant ({unit})", f"frequency (rad/{unit.removesuffix('s') or 's'})", "damping", ""]]
    for mode in modes:
        pole = figures.poles.mean[mode]
        name = f"{pole.real:.4g}" + (f" +- {abs(pole.imag):.3g}j" if figures.is_paired[mode] else "")
        rows.append(
            [name, *(_cell(each, mode) for each in (figures.time_constants, figures.frequencies, figures.damping)), ""]
        )
    return rows
