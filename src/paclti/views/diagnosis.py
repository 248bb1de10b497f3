"""The health of a ladder, rung by rung."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats

from paclti.certificate.summary import Summary
from paclti.certificate.trace import Trace
from paclti.common.kinds import Json
from paclti.common.names import NUMPYRO
from paclti.common.rounding import number
from paclti.inference.diagnostics import effective_size, r_hat, site_faults
from paclti.inference.divergence import link
from paclti.inference.traces import ladder_tilts
from paclti.views import html, text


class _Cures(NamedTuple):
    disagreement: str
    divergences: str
    slow_energy: str


_FOR_OUR_FAMILIES = _Cures(
    "Raise draws and warmup; if that does not help, the order is too high.",
    "That is often at a spare pole near the cap. Raise target_accept_prob to 0.97, or lower the order or max_pole.",
    "Raise warmup, or lower the order.",
)
_FOR_OWN_MODELS = _Cures(
    "Raise draws and warmup; if that does not help, look for sites that the data cannot tell apart.",
    "Raise target_accept_prob to 0.99, and write hierarchical sites in the non-centred form.",
    "Raise warmup, or give scales lighter-tailed priors.",
)
_SAMPLING_CODES = ("narrow_guide", "not_converged", "divergence_unreliable", "constants_unreliable", "local_optimum")


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """Print it for a table.

    Attributes
    ----------
    rungs
        A dict for each rung, with inverse_temperature, r_hat, ess_bulk, ess_tail (the worst of the loss and the
        sampler's log density), divergences, bfmi (None where the draws are exact) and overlap (with the rung below;
        None for the first).
    pareto_k
        The tail index of what G₁ and G₂ average ("constants"), and of a guide's weights ("guide").
    advice
        For each failure, what to change. Empty if all is well.

    Examples
    --------
    >>> is_healthy = cert.diagnose().ok
    """

    rungs: list[Json]
    pareto_k: dict[str, float]
    advice: list[str]

    @property
    def ok(self) -> bool:
        return not self.advice

    def _table(self) -> list[list[str]]:
        rows = [["inverse temperature", "R-hat", "bulk ESS", "tail ESS", "divergences", "BFMI", "overlap", ""]]
        for rung in self.rungs:
            sizes = [f"{rung[key]:.0f}" for key in ("ess_bulk", "ess_tail", "divergences")]
            optional = ["-" if rung[key] is None else f"{rung[key]:.2f}" for key in ("bfmi", "overlap")]
            rows.append([number(rung["inverse_temperature"], 4), f"{rung['r_hat']:.3f}", *sizes, *optional, ""])
        return rows

    def _notes(self) -> list[str]:
        tails = [f"Pareto k is {number(value, 2)} for the {name}." for name, value in self.pareto_k.items()]
        return [*tails, *(self.advice or ["Nothing needs changing."])]

    def __repr__(self) -> str:
        return "\n\n".join([text.table(self._table()), "\n".join(text.wrapped(note, "- ") for note in self._notes())])

    def _repr_html_(self) -> str:
        return html.framed(html.table(self._table()) + html.bullets(self._notes()))


def diagnose(summary: Summary, trace: Trace) -> Diagnosis:
    ladder = trace.groups.get("ladder", xr.Dataset())
    tilts = ladder_tilts(ladder) if ladder else {}
    links = [link(tilts, low, high) for low, high in pairwise(tilts)]
    rungs = []
    advice = []
    for index, temperature in enumerate(tilts):
        series = [ladder[name].values[index] for name in ("loss", "lp")]
        energy = ladder["energy"].values[index]
        bfmi = float(np.min(array_stats.bfmi(energy))) if np.isfinite(energy).all() else math.nan
        rung = {
            "inverse_temperature": temperature,
            "r_hat": max(map(r_hat, series)),
            "ess_bulk": min(map(effective_size, series)),
            "ess_tail": min(effective_size(each, "tail") for each in series),
            "divergences": int(ladder["diverging"].values[index].sum()),
            "bfmi": None if math.isnan(bfmi) else bfmi,
            "overlap": links[index - 1].overlap if index else None,
        }
        rungs.append(rung)
        cures = _FOR_OWN_MODELS if summary.method == NUMPYRO else _FOR_OUR_FAMILIES
        advice += [f"At λ = {temperature:.4g}, {failure}" for failure in _failures(rung, cures)]
    if trace.assessment.call and "diverging" in trace.groups["sample_stats"]:
        posterior = trace.groups["posterior"]
        names = [str(name).replace("/", ".") for name in trace.assessment.call["shapes"]]
        sites = {name: posterior[f"{name}_" if f"{name}_" in posterior else name].values for name in names}
        advice = [*site_faults(sites, trace.groups["sample_stats"]["diverging"].values), *advice]
    advice += [each.problem for each in links if each.problem]
    advice += [message for code, message in summary.warnings if code in _SAMPLING_CODES]
    tails = {"constants": trace.assessment.constants_pareto_k} if trace.is_linear else {}
    if summary.guide and summary.guide.pareto_k is not None:
        tails["guide"] = summary.guide.pareto_k
    return Diagnosis(rungs, tails, list(dict.fromkeys(advice)))


def _failures(rung: Json, cures: _Cures) -> Iterator[str]:
    if rung["r_hat"] > 1.02:
        yield f"the chains disagree. {cures.disagreement}"
    if min(rung["ess_bulk"], rung["ess_tail"]) < 100:
        yield "there are under 100 effective draws. Raise draws."
    if rung["divergences"]:
        yield f"some transitions diverged. {cures.divergences}"
    if rung["bfmi"] is not None and rung["bfmi"] < 0.3:
        yield f"the energy mixes slowly (BFMI under 0.3). {cures.slow_energy}"
