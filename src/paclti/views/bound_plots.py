"""Plots of the bounds and of the ladder."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from paclti.bounds.formulas import ETA_EXPONENTS, Terms, kl_margins
from paclti.bounds.ingredients import Ingredients
from paclti.divergence.estimate import LEAST_OVERLAP, link
from paclti.divergence.traces import ladder_tilts
from paclti.settings import BOUNDS
from paclti.views import wording
from paclti.views.canvas import COLOURS, finite, grid, handed_back


def against_temperature(summary: dict[str, Any], curve: dict[str, list[float]], axes: Any) -> Any:
    panel, temperatures = grid(axes, size=(7.4, 3.8)).item(), curve["inverse_temperature"]
    for name in BOUNDS:
        panel.loglog(temperatures, curve[name], color=COLOURS[name], label=f"{name} bound")
        panel.plot(summary["inverse_temperature"], finite(summary["bounds"][name]["value"]), "o", color=COLOURS[name])
    panel.plot(temperatures, curve["empirical_loss"], color=COLOURS["loss"], label="measured error")
    panel.axhline(summary["output_variance"], color=COLOURS["faint"], linestyle=":", label="variance of the outputs")
    panel.axvline(summary["inverse_temperature"], color=COLOURS["faint"], linestyle="--", label="chosen λ")
    top = 3 * max(summary["output_variance"], *(min(curve[name]) for name in BOUNDS))
    panel.set(
        xlabel="inverse temperature λ", ylabel="mean squared error", ylim=(0.7 * min(curve["empirical_loss"]), top)
    )
    panel.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return panel


def margin_parts(summary: dict[str, Any], parts: Ingredients, terms: Terms) -> dict[str, dict[str, float]]:
    """Each finite r_N as a sum."""
    found = {}
    r_n = {name: bound["r_n"] for name, bound in summary["bounds"].items()}
    if r_n["renyi"] is not None and r_n["weighted"] is not None:
        d2, constants = math.exp(summary["divergence"]["log_d2"]), summary["constants"]
        share = constants["G1"] / (constants["G1"] + 4 * constants["G2"] / math.sqrt(terms.rows))
        start_up = terms.segments * parts.beta.value / terms.rows
        for name, noise, memory in (
            ("renyi", r_n["renyi"] / d2 * share, r_n["renyi"] / d2 * (1 - share)),
            ("weighted", (r_n["weighted"] - start_up) / d2, start_up),
        ):
            found[name] = {"noise": noise, "start-up and memory": memory, "divergence": r_n[name] - noise - memory}
    if r_n["kl"] is not None:
        psi, kl = np.array([each.value for each in parts.psi]), summary["divergence"]["kl"]
        eta = terms.etas[np.argmin(kl_margins(kl, psi, terms))]
        confidence = math.log(len(ETA_EXPONENTS) / terms.alpha) / eta
        found["kl"] = {"noise": r_n["kl"] - confidence - kl / eta, "divergence": kl / eta, "confidence": confidence}
    return found


def margins(summary: dict[str, Any], parts: Ingredients, terms: Terms, axes: Any) -> Any:
    panel, found = grid(axes, size=(7.4, 2.6)).item(), margin_parts(summary, parts, terms)
    names = [f"{name}\nr_N = {wording.upward(summary['bounds'][name]['r_n'])}" for name in found]
    left = np.zeros(len(found))
    for part, colour in {
        "noise": "#56B4E9",
        "start-up and memory": "#E69F00",
        "divergence": "#CC79A7",
        "confidence": "#999999",
    }.items():
        shares = np.array([100 * each.get(part, 0) / sum(each.values()) for each in found.values()])
        if shares.any():
            panel.barh(names, shares, left=left, color=colour, label=part)
        left += shares
    panel.invert_yaxis()
    panel.set(xlabel="share of r_N (%)", xlim=(0, 100))
    if found:
        panel.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return panel


def overlap(ladder: Any, axes: Any) -> Any:
    panels, temperatures = grid(axes, 1, 2, (4.4, 3.4))[0], ladder["inverse_temperature"].values
    names = [wording.number(temperature) for temperature in temperatures]
    losses = ladder["loss"].values.reshape(len(names), -1)
    panels[0].boxplot(losses.T, tick_labels=names, whis=(1, 99), showfliers=False, orientation="horizontal")
    panels[0].set(
        xlabel="loss of a draw", ylabel="rung's λ", xscale="log" if losses.max() > 20 * losses.min() > 0 else "linear"
    )
    if panels[0].get_xscale() == "linear":
        panels[0].locator_params(axis="x", nbins=4)
    tilts = ladder_tilts(ladder)
    overlaps = [link(tilts, low, high).overlap for low, high in pairwise(tilts)]
    panels[1].barh(1.5 + np.arange(len(overlaps)), overlaps, height=0.5, color=COLOURS["kl"])
    panels[1].axvline(LEAST_OVERLAP, color=COLOURS["renyi"], linestyle="--", label="least usable")
    panels[1].set_yticks(1 + np.arange(len(names)), names)
    panels[1].set(xlabel="overlap of neighbouring rungs", xlim=(0, 1), ylim=panels[0].get_ylim())
    panels[1].legend(frameon=False, loc="upper right")
    return panels


def comparison(summaries: dict[str, dict[str, Any]], losses: dict[str, np.ndarray], axes: Any) -> Any:
    panels, rows = grid(axes, 1, 2, (4.8, 3.4)), np.arange(len(summaries))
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
        [each["empirical_loss"] for each in summaries.values()],
        rows,
        "|",
        color=COLOURS["loss"],
        markersize=12,
        label="measured",
    )
    for name, marker in zip(BOUNDS, "s^o", strict=True):
        bounds = [finite(each["bounds"][name]["value"]) for each in summaries.values()]
        values.plot(bounds, rows, marker, color=COLOURS[name], label=name)
    values.set(xscale="log", xlabel="mean squared error")
    values.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    for panel in panels[0]:
        panel.set_yticks(rows, list(summaries))
        panel.set_ylim(len(rows) - 0.5, -0.5)
    return handed_back(panels[0])
