"""Plots of the bounds and of the ladder."""

import math
from itertools import pairwise

import numpy as np
import xarray as xr

from paclti.bounds.claim import Claim
from paclti.bounds.rule import Charges
from paclti.certificate.summary import Summary
from paclti.common.kinds import Axes
from paclti.common.rounding import number, upward
from paclti.inference.divergence import LEAST_OVERLAP, link
from paclti.inference.traces import ladder_tilts
from paclti.posteriors.fit import Curve
from paclti.views.canvas import (
    BLACK,
    BLUE,
    BOUND_COLOURS,
    BOUND_MARKERS,
    GREY,
    ORANGE,
    PINK,
    RED,
    SKY,
    grid,
    handed_back,
    legend_beside,
)

_PARTS = {"noise": SKY, "start-up": ORANGE, "divergence": PINK, "confidence": GREY}  # a `Margin`'s


def against_temperature(summary: Summary, curve: Curve, axes: Axes | None) -> Axes:
    panel = grid(axes, size=(7.4, 3.8)).item()
    temperatures = curve.inverse_temperature
    drawn = {name: values for name, values in curve.bounds.items() if math.isfinite(min(values))}
    for name, values in drawn.items():
        panel.loglog(temperatures, values, color=BOUND_COLOURS[name], label=f"{name} bound")
        panel.plot(summary.inverse_temperature, summary.bounds[name].value, "o", color=BOUND_COLOURS[name])
    panel.loglog(temperatures, curve.empirical_loss, color=BLACK, label="measured error")
    panel.axhline(summary.output_variance, color=GREY, linestyle=":", label="variance of the outputs")
    panel.axvline(summary.inverse_temperature, color=GREY, linestyle="--", label="chosen λ")
    top = 3 * max([summary.output_variance, *map(min, drawn.values())])
    panel.set(xlabel="inverse temperature λ", ylabel="mean squared error", ylim=(0.7 * min(curve.empirical_loss), top))
    legend_beside(panel)
    return panel


def horizons(summary: Summary, axes: Axes | None) -> Axes:
    panel = grid(axes, size=(7.4, 3.2)).item()
    further = {int(k): each for k, each in (summary.horizons or {}).items()}
    name = summary.bound
    measured = {1: summary.empirical_loss} | {steps: each.empirical_loss for steps, each in further.items()}
    bounds = {1: summary.bounds[name].value} | {steps: each.value for steps, each in further.items()}
    panel.semilogy(list(bounds), list(bounds.values()), "o:", color=BOUND_COLOURS[name], label="bound")
    panel.semilogy(list(measured), list(measured.values()), "o:", color=BLACK, label="measured error")
    panel.axhline(summary.output_variance, color=GREY, linestyle=":", label="variance of the outputs")
    panel.set(xlabel="steps ahead", ylabel="mean squared error")
    panel.xaxis.get_major_locator().set_params(integer=True)
    legend_beside(panel)
    return panel


def margins(summary: Summary, claim: Claim, axes: Axes | None) -> Axes:
    panel = grid(axes, size=(7.4, 2.8)).item()
    charges = Charges(summary.divergence.d2, summary.divergence.kl, summary.alpha)
    found = [name for name, bound in summary.bounds.items() if math.isfinite(bound.r_n)]
    names = [f"{name}\nr_N = {upward(summary.bounds[name].r_n)}" for name in found]
    parts = np.array([claim.margin(name, charges) for name in found], dtype=float).reshape(-1, len(_PARTS)).clip(0)
    left = np.zeros(len(found))
    for (part, colour), shares in zip(_PARTS.items(), 100 * parts.T / parts.sum(axis=1), strict=True):
        if shares.any():
            panel.barh(names, shares, left=left, color=colour, label=part)
        left += shares
    panel.invert_yaxis()
    panel.set(xlabel="share of r_N (%)", xlim=(0, 100))
    if found:
        legend_beside(panel)
    return panel


def overlap(ladder: xr.Dataset, axes: Axes | None) -> Axes:
    panels = grid(axes, 1, 2, (4.4, 3.4))[0]
    temperatures = ladder["inverse_temperature"].values
    names = [number(temperature) for temperature in temperatures]
    losses = ladder["loss"].values.reshape(len(names), -1)
    panels[0].boxplot(losses.T, tick_labels=names, whis=(1, 99), showfliers=False, orientation="horizontal")
    panels[0].set(
        xlabel="loss of a draw", ylabel="rung's λ", xscale="log" if losses.max() > 20 * losses.min() > 0 else "linear"
    )
    if panels[0].get_xscale() == "linear":
        panels[0].locator_params(axis="x", nbins=4)
    tilts = ladder_tilts(ladder)
    overlaps = [link(tilts, low, high).overlap for low, high in pairwise(tilts)]
    panels[1].barh(1.5 + np.arange(len(overlaps)), overlaps, height=0.5, color=BLUE)
    panels[1].axvline(LEAST_OVERLAP, color=RED, linestyle="--", label="least usable")
    panels[1].set_yticks(1 + np.arange(len(names)), names)
    panels[1].set(xlabel="overlap of neighbouring rungs", xlim=(0, 1), ylim=panels[0].get_ylim())
    panels[1].legend(frameon=False, loc="upper right")
    return panels


def comparison(summaries: dict[str, Summary], losses: dict[str, np.ndarray], axes: Axes | None) -> Axes:
    from matplotlib import ticker  # here, because the text reports need no Matplotlib

    panels = grid(axes, 1, 2, (4.8, 3.4))
    rows = np.arange(len(summaries))
    spread, values = panels[0]
    spread.boxplot(
        [each.ravel() for each in losses.values()],
        positions=rows,
        whis=(1, 99),
        showfliers=False,
        orientation="horizontal",
    )
    spread.set_xlabel("loss of a draw")
    spread.locator_params(axis="x", nbins=4)
    values.plot(
        [each.empirical_loss for each in summaries.values()],
        rows,
        "|",
        color=BLACK,
        markersize=12,
        label="measured",
    )
    for name, colour in BOUND_COLOURS.items():
        bounds = [each.bounds[name].value for each in summaries.values()]
        values.plot(bounds, rows, BOUND_MARKERS[name], color=colour, label=name)
    values.set(xscale="log", xlabel="mean squared error")
    values.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 3)))
    values.xaxis.set_major_formatter("{x:g}")
    values.xaxis.set_minor_formatter("")
    legend_beside(values)
    for panel in panels[0]:
        panel.set_yticks(rows, list(summaries))
        panel.set_ylim(len(rows) - 0.5, -0.5)
    return handed_back(panels[0])
