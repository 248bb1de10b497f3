"""The short report: whether the bound can be relied on, what it says, and what to do next."""

import math
from typing import NamedTuple

from paclti.bounds.statement import Bound
from paclti.certificate.summary import Summary
from paclti.certificate.verdict import BASELINES, VOUCHED, caps, lead, why_approximate
from paclti.common.errors import Notice
from paclti.common.names import MODEL_FREE, NONLINEAR
from paclti.common.rounding import number, percent, upward
from paclti.data.names import unit_of
from paclti.views.wording import root

MOST_LISTED = 4  # outputs, horizons or pairs of channels; the long report has them all
# Warnings that say why the bound fails or the model is of no use come first, and remarks on the reading last.
_URGENT = (
    *("repeated_rows", "replayed_input", "not_converged", "divergence_unreliable", "outliers", "slow_sensor"),
    *("generator_mismatch", "limits_exceeded", "offsets_mismatch", "holdout_exceeded", "nonstationary"),
    *("unsteady_errors", "unchecked", "capped", "heavy_tails", "trained_parameters", "vacuous", "no_skill", "feedback"),
)


class Item(NamedTuple):
    label: str
    lines: list[str]


def answer(summary: Summary, plant_lines: list[str]) -> list[Item]:
    items = [
        Item("Rely on it?", [_standing(summary)]),
        Item("Error", _errors(summary)),
        Item("Baseline", _baselines(summary)),
        Item("Held out", _held_out(summary)),
        Item("Plant", plant_lines),
        Item("Next", _next_steps(summary)),
        Item("The paper's", [] if summary.family == NONLINEAR else [_paper(summary)]),
    ]
    return [item for item in items if item.lines]


def is_sound(summary: Summary) -> bool:
    return summary.reliable and not summary.chosen.vacuous


def by_urgency(warnings: list[Notice]) -> list[Notice]:
    return sorted(warnings, key=lambda each: _URGENT.index(each.code) if each.code in _URGENT else len(_URGENT))


def _standing(summary: Summary) -> str:
    bound = summary.chosen
    because = " and ".join(bound.doubts)
    if math.isinf(bound.value):
        return f"No. {summary.verdict}"
    if summary.holds_as_recorded and not bound.reliable:
        return f"No, not for the future, because {because}. For the recorded period the bound is a theorem."
    if not bound.reliable:
        return f"No. The bound should not be relied on, because {because}.{why_approximate(summary)}"
    opening = (
        "Yes, but it is of no use: predicting the mean does as well."
        if bound.vacuous
        else "Yes, for data like this record."
    )
    return " ".join(filter(None, [opening, _basis(summary), VOUCHED.get(summary.method)]))


def _basis(summary: Summary) -> str:
    if summary.bound == MODEL_FREE:
        assert summary.model_free
        wanders = ", within the range that the signals had" if summary.model_free.within_range else ""
        kind = "a theorem" if summary.model_free.exact else "approximate"
        return (
            f"For the recorded period the bound is {kind}. It carries to the future if the process goes on as "
            f"recorded{wanders}."
        )
    if summary.evidence == "estimated":
        return (
            "The bound is approximate, because it rests on constants estimated from the "
            f"record.{why_approximate(summary)}"
        )
    return f"It is a theorem if your {'generator is right' if summary.evidence == 'known' else 'limits hold'}."


def _unit(name: str) -> str:
    return f" {unit_of(name)}" if unit_of(name) else ""


def _size(value: float, measured: float, name: str = "") -> str:
    return f"at most {upward(root(value))}{_unit(name)} RMS (measured: {number(root(measured))})"


def _capped(bound: Bound, name: str) -> str:
    return f" Here {caps(bound, _unit(name))}." if bound.stretch_rows else ""


def _further(summary: Summary, label: str, bound: Bound, name: str) -> str:
    if math.isinf(bound.value):
        return f"{label}: no bound."
    remark = "; do not rely on it" if not bound.reliable else "; no better than the mean" if bound.vacuous else ""
    if summary.bound == MODEL_FREE != bound.bound:
        remark += "; approximate, because the record is too short for the theorem"
    return f"{label}: {_size(bound.value, bound.empirical_loss, name)}{remark}.{_capped(bound, name)}"


def _errors(summary: Summary) -> list[str]:
    bound = summary.chosen
    is_plain = len(summary.outputs) == 1 and not summary.settings.weights
    if math.isinf(bound.value):
        return [f"The measured error is {number(root(summary.empirical_loss))} RMS."]
    kind = "one step ahead" if summary.settings.past_outputs else "of a simulation from the inputs"
    whose = "the weighted outputs" if summary.settings.weights else "all outputs together"
    if is_plain:
        whose = summary.outputs[0]
    error = "capped error to be expected over the recorded period," if summary.bound == MODEL_FREE else "long-run error"
    lines = [
        f"With {percent(summary.confidence)} confidence, the {error} {kind}, in {whose}, is "
        f"{_size(bound.value, summary.empirical_loss, whose)}.{_capped(bound, whose)}"
    ]
    for output, each in [] if is_plain else list(summary.per_output.items())[:MOST_LISTED]:
        lines.append(_further(summary, f"{output} alone", each, output))
    for steps, ahead in list((summary.horizons or {}).items())[:MOST_LISTED]:
        lines.append(_further(summary, f"{steps} steps ahead", ahead, whose))
    return lines


def _baselines(summary: Summary) -> list[str]:
    shown = {
        name: skill for name, skill in summary.skill.items() if name == summary.own_baseline or name not in BASELINES
    }
    return [f"It {lead(skill, BASELINES.get(name, name))}." for name, skill in shown.items()]


def _held_out(summary: Summary) -> list[str]:
    if (held := summary.holdout) is None:
        return []
    side = "within" if held.loss <= summary.chosen.value else "above"
    return [f"On {held.rows:,} later rows the error was {number(root(held.loss))} RMS, which is {side} the bound."]


def _next_steps(summary: Summary) -> list[str]:
    found = [f"{code}: {message}" for code, message in by_urgency(summary.warnings)]
    return found or [
        "Nothing needs changing. Watch new data with the monitor, because no record shows a slower change."
    ]


def _paper(summary: Summary) -> str:
    r_n = summary.bounds["renyi"].r_n
    d2_text = upward(summary.divergence.d2) if math.isfinite(summary.divergence.d2) else "infinite"
    r_n_text = upward(r_n) if math.isfinite(r_n) else "infinite"
    least = summary.constants.least_renyi
    own = f"For this posterior r_N is {r_n_text} (a squared error), and D2 is {d2_text}."
    if least < summary.bounds["renyi"].value:
        return f"{own} At its own best temperature, and so for another posterior, the paper's bound is {upward(least)}."
    return own
