"""The short report: whether the bound can be relied on, what it says, and what to do next."""

import math
from typing import NamedTuple

from paclti.bounds.claim import Bound
from paclti.data.tables.names import unit_of
from paclti.errors import Notice
from paclti.registry import MODEL_FREE
from paclti.results.summary import Summary
from paclti.results.verdict import BASELINES, VOUCHED, model_free_stands
from paclti.rounding import number, percent, upward
from paclti.views.wording import lead, root

MOST_LISTED = 4  # outputs, horizons or pairs of channels; the long report has them all
# Warnings that say why the bound fails or the model is of no use come first, and remarks on the reading last.
_URGENT = (
    *("repeated_rows", "replayed_input", "not_converged", "divergence_unreliable", "outliers", "slow_sensor"),
    *("generator_mismatch", "limits_exceeded", "offsets_mismatch", "holdout_exceeded", "nonstationary"),
    *("unsteady_errors", "unchecked", "heavy_tails", "other_predictor", "vacuous", "no_skill", "feedback"),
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
        Item("The paper's", [_paper(summary)]),
    ]
    return [item for item in items if item.lines]


def quoted_bound(summary: Summary) -> str:
    """The chosen one, or the model-free one where only that stands."""
    return MODEL_FREE if not summary.reliable and model_free_stands(summary) else summary.bound


def is_sound(summary: Summary) -> bool:
    bound = summary.bounds[quoted_bound(summary)]
    return bool(bound.reliable) and not bound.vacuous


def by_urgency(warnings: list[Notice]) -> list[Notice]:
    return sorted(warnings, key=lambda each: _URGENT.index(each.code) if each.code in _URGENT else len(_URGENT))


def _standing(summary: Summary) -> str:
    name = quoted_bound(summary)
    because = " and ".join(summary.chosen.doubts)
    bound = summary.bounds[name]
    if math.isinf(bound.value):
        return f"No. {summary.verdict}"
    if not bound.reliable:
        return f"No. The bound should not be relied on, because {because}."
    if name != summary.bound:
        opening = (
            f"Only on the model-free bound, quoted here. The {summary.bound} bound does not stand, because {because}."
        )
    elif bound.vacuous:
        opening = "Yes, but it is of no use: predicting the mean does as well."
    else:
        opening = "Yes, for data like this record."
    return " ".join(filter(None, [opening, _basis(summary, name), VOUCHED.get(summary.method)]))


def _basis(summary: Summary, name: str) -> str:
    if name == MODEL_FREE:
        assert summary.model_free
        wanders = ", and only within the range that the signals had" if summary.model_free.within_range else ""
        return f"It is for capped errors, so rare spikes are not covered{wanders}."
    if summary.evidence == "estimated":
        return "The bound is approximate, because it rests on constants estimated from the record."
    return f"It is a theorem if your {'generator is right' if summary.evidence == 'known' else 'limits hold'}."


def _size(value: float, measured: float, name: str = "") -> str:
    unit = f" {unit_of(name)}" if unit_of(name) else ""
    return f"at most {upward(root(value))}{unit} RMS (measured: {number(root(measured))})"


def _with_remark(text: str, bound: Bound) -> str:
    if math.isinf(bound.value):
        return f"{text.partition(':')[0]}: no bound."
    remark = "; do not rely on it" if not bound.reliable else "; no better than the mean" if bound.vacuous else ""
    return f"{text}{remark}."


def _errors(summary: Summary) -> list[str]:
    name = quoted_bound(summary)
    bound = summary.bounds[name]
    is_plain = len(summary.outputs) == 1 and not summary.settings.weights
    if math.isinf(bound.value):
        return [f"The measured error is {number(root(summary.empirical_loss))} RMS."]
    kind = "one step ahead" if summary.settings.past_outputs else "of a simulation from the inputs"
    whose = "the weighted outputs" if summary.settings.weights else "all outputs together"
    if is_plain:
        whose = summary.outputs[0]
    confidence = summary.confidence if name == summary.bound else max(0.0, 2 * summary.confidence - 1)
    lines = [
        f"With {percent(confidence)} confidence, the long-run error {kind}, in {whose}, is "
        f"{_size(bound.value, summary.empirical_loss, whose)}."
    ]
    for output, each in [] if is_plain else list(summary.per_output.items())[:MOST_LISTED]:
        lines.append(_with_remark(f"{output} alone: {_size(each.value, each.empirical_loss, output)}", each))
    for steps, ahead in list((summary.horizons or {}).items())[:MOST_LISTED]:
        lines.append(_with_remark(f"{steps} steps ahead: {_size(ahead.value, ahead.empirical_loss, whose)}", ahead))
    return lines


def _baselines(summary: Summary) -> list[str]:
    shown = {
        name: skill for name, skill in summary.skill.items() if name == summary.own_baseline or name not in BASELINES
    }
    return [f"It {lead(skill, BASELINES.get(name, name))}." for name, skill in shown.items()]


def _held_out(summary: Summary) -> list[str]:
    if (held := summary.holdout) is None:
        return []
    side = "within" if held.loss <= summary.bounds[quoted_bound(summary)].value else "above"
    return [f"On {held.rows:,} later rows the error was {number(root(held.loss))} RMS, which is {side} the bound."]


def _next_steps(summary: Summary) -> list[str]:
    found = [f"{code}: {message}" for code, message in by_urgency(summary.warnings)]
    return found or [
        "Nothing needs changing. Watch new data with the monitor, because no record shows a slower change."
    ]


def _paper(summary: Summary) -> str:
    log_d2 = summary.divergence.log_d2
    r_n = summary.bounds["renyi"].r_n
    d2_text = upward(math.exp(log_d2)) if log_d2 < 700 else "infinite"
    r_n_text = upward(r_n) if math.isfinite(r_n) else "infinite"
    return f"r_N is {r_n_text} (a squared error), and D2 is {d2_text}."
