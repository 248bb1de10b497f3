"""The plant's figures as tables."""

import math

import numpy as np

from paclti.certificate.summary import Summary
from paclti.common.names import GIVEN
from paclti.common.rounding import downward, number, percent, with_interval
from paclti.matrices.figures import Interval, PlantFigures
from paclti.plant.pairs import POOR_FIT
from paclti.views.answer import MOST_LISTED
from paclti.views.wording import Section, Table

_TITLE = "The plant"
_MOST_MODES = 8
_MOST_POLES = 30  # of a longer model they say nothing one by one


def section(figures: PlantFigures, summary: Summary, level: float, unit: str) -> Section:
    """`unit` is that of time."""
    modes = np.flatnonzero(figures.shows & ~figures.is_conjugate)
    intervals = (
        ""
        if summary.method == GIVEN
        else f"The gains and times come from a fit of their own, with {percent(level)} credible intervals. "
    )
    notes = [f"{intervals}None of this is certified. Gains are in the output's unit for each unit of the input."]
    notes += [*reasons(figures), *disagreements(figures, summary)]
    if np.any(figures.first_order.misfit.mean > POOR_FIT):
        notes.append(
            f"Where the misfit is above {POOR_FIT:.0%}, a first-order model is a poor summary: see the step plot."
        )
    tables = [each for each in (channels(figures, summary, unit), _settings(figures, summary, unit)) if len(each) > 1]
    if len(tables) > 1:
        notes.append(
            "The PI settings follow the SIMC rule, for one loop at a time, and their gain margin is the least over the "
            "intervals. A plant whose first rows agree with a start from rest is taken to have been at rest."
        )
    untuned = {pair: reason for pair, reason in figures.untuned.items() if pair not in figures.undefined}
    notes += _grouped("No PI settings", untuned)
    if len(figures.shows) > _MOST_POLES and summary.inputs:
        return Section(_TITLE, tables, notes)
    if hidden := int(np.sum(~figures.shows)):
        notes.append(f"{hidden} further pole(s) hardly show in the response, and are left out.")
    if len(modes) > _MOST_MODES:
        notes.append(f"Only the {_MOST_MODES} slowest of {len(modes)} modes are listed.")
    tables.append(_modes(figures, modes[:_MOST_MODES].tolist(), unit))
    return Section(_TITLE, [each for each in tables if len(each) > 1], notes)


def _cell(interval: Interval, *index: int) -> str:
    mean, lower, upper = (float(each[index]) for each in interval)
    return "undefined" if math.isnan(mean) else with_interval(mean, lower, upper)


def in_brief(figures: PlantFigures, summary: Summary, unit: str) -> list[str]:
    """The more pairs there are, the less is said of each."""
    pairs = [row for row in channels(figures, summary, unit)[1:] if row[1] != "undefined"]
    tuned = {
        row[0]: f" PI: gain {row[1]}, integral time {row[2]} {unit}." for row in _settings(figures, summary, unit)[1:]
    }
    lines = []
    for name, gain, time_constant, dead_time, _, is_poor in pairs[:MOST_LISTED]:
        times = {"time constant": "undefined" if is_poor else time_constant, "dead time": dead_time}
        parts = [f"{label} {cell} {unit}" for label, cell in times.items() if cell != "undefined" and len(pairs) <= 2]
        remark = " One lag fits it poorly." if is_poor else tuned.get(name, "") if len(pairs) == 1 else ""
        lines.append(f"{name}: {', '.join([f'gain {gain}', *parts])}.{remark}")
    if lines and summary.method == GIVEN:
        lines[-1] += " Not certified."
    elif lines:
        lines.append("These come from a fit of their own, with 90% intervals. Not certified.")
    return [*lines, *reasons(figures), *disagreements(figures, summary)]


def reasons(figures: PlantFigures) -> list[str]:
    return _grouped("No figures", figures.undefined)


def disagreements(figures: PlantFigures, summary: Summary) -> list[str]:
    """Where the predictor, which is fitted for one step, settles elsewhere than the plant's own fit."""
    own, predicted = figures.gain, figures.predicted_gain
    apart = np.maximum(own.lower - predicted.upper, predicted.lower - own.upper) > 0
    is_notable = np.abs(predicted.mean - own.mean) > POOR_FIT * np.abs(own.mean)
    gains = [
        f"{_cell(predicted, output, source)} for {summary.inputs[source]} -> {summary.outputs[output]}"
        for output, source in np.argwhere(apart & is_notable & np.isfinite(figures.first_order.time_constant.mean))
    ]
    if not gains or summary.settings.difference:
        return []
    return [
        f"The predictor implies another gain: {', '.join(gains[:MOST_LISTED])}. Long forecasts, simulate and its "
        "export end there. For the long run, use plant().to_control()."
    ]


def _grouped(lack: str, reasons: dict[tuple[str, str], str]) -> list[str]:
    pairs: dict[str, list[str]] = {}
    for (output, source), reason in reasons.items():
        pairs.setdefault(reason, []).append(f"{source} -> {output}")
    return [f"{lack} for {', '.join(names)}, because {reason}." for reason, names in pairs.items()]


def _settings(figures: PlantFigures, summary: Summary, unit: str) -> Table:
    rows = [["PI settings", "gain", f"integral time ({unit})", f"closed loop ({unit})", "least gain margin", ""]]
    for output, source in np.argwhere(np.isfinite(figures.pi.gain_margin)):
        *settings, margin = (float(each[output, source]) for each in figures.pi)
        rows.append(
            [f"{summary.inputs[source]} -> {summary.outputs[output]}", *map(number, settings), downward(margin, 2), ""]
        )
    return rows


def channels(figures: PlantFigures, summary: Summary, unit: str) -> Table:
    rows = [["", "gain", f"time constant ({unit})", f"dead time ({unit})", "misfit", ""]]
    fitted = figures.first_order
    for pair in np.ndindex(figures.gain.mean.shape):
        misfit = fitted.misfit.mean[pair]
        shown = fitted[:3] if misfit <= POOR_FIT else (*fitted[:2], figures.dead_time)
        name = f"{summary.inputs[pair[1]]} -> {summary.outputs[pair[0]]}"
        rows.append(
            [
                name,
                *(_cell(each, *pair) for each in shown),
                "-" if np.isnan(misfit) else f"{misfit:.1%}",
                "poor" if misfit > POOR_FIT else "",
            ]
        )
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
