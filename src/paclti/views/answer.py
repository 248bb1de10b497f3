"""The short report: whether the bound can be relied on, what it says, and what to do next. All errors are RMS."""

import math
from dataclasses import replace
from typing import NamedTuple

from paclti.bounds.statement import Bound, ScoreGain, Skill
from paclti.certificate.summary import Summary
from paclti.certificate.verdict import BASELINES, RIVALS, VOUCHED, why_approximate, why_vacuous
from paclti.common.errors import Notice
from paclti.common.names import FORECASTER, MODEL_FREE, NONLINEAR, NUMPYRO
from paclti.common.rounding import downward, number, percent, share_down, upward
from paclti.core.proper_scores import HEDGE, Log, score_named
from paclti.data.names import unit_of
from paclti.views.wording import root, states

MOST_LISTED = 4  # outputs, horizons or pairs of channels; the long report has them all
# Warnings that say why the bound fails or the model is of no use come first, and remarks on the reading last.
_URGENT = (
    *("repeated_rows", "replayed_input", "not_converged", "divergence_unreliable", "outliers", "slow_sensor"),
    *("generator_mismatch", "limits_exceeded", "offsets_mismatch", "holdout_exceeded", "nonstationary"),
    *("unsteady_errors", "unchecked", "capped", "miscalibrated", "heavy_tails", "trained_parameters", "vacuous"),
    *("no_skill", "feedback"),
)


class Item(NamedTuple):
    label: str
    lines: list[str]


def answer(summary: Summary, plant_lines: list[str]) -> list[Item]:
    items = [
        Item("Rely on it?", [_standing(summary)]),
        Item("Error", _errors(summary)),
        Item("Scores", _scores(summary)),
        Item("Baseline", _baselines(summary)),
        Item("Held out", _held_out(summary)),
        Item("States", [f"{states(summary)}."] if summary.filter else []),
        Item("Plant", plant_lines),
        Item("Next", _next_steps(summary)),
        Item("The paper's", [] if summary.family == NONLINEAR or summary.filter else [_paper(summary)]),
    ]
    return [item for item in items if item.lines]


def is_sound(summary: Summary) -> bool:
    return summary.reliable and (summary.beats_arx_as_a_distribution or not summary.chosen.vacuous)


def by_urgency(warnings: list[Notice]) -> list[Notice]:
    return sorted(warnings, key=lambda each: _URGENT.index(each.code) if each.code in _URGENT else len(_URGENT))


def _standing(summary: Summary) -> str:
    bound = summary.chosen
    because = " and ".join(bound.doubts)
    if math.isinf(bound.value):
        opening = "For the log score alone." if summary.beats_arx_as_a_distribution else "No."
        return f"{opening} {summary.verdict}"
    if summary.holds_as_recorded and not bound.reliable:
        return f"No, not for the future, because {because}. For the scored rows the bound is a theorem."
    if not bound.reliable:
        return f"No. The bound should not be relied on, because {because}.{why_approximate(summary)}"
    opening = "Yes, for data like this record"
    if summary.model_free and summary.model_free.within_range and summary.bound == MODEL_FREE:
        opening += ", within its range"
    if not is_sound(summary):
        opening = f"Yes, but it is of no use: {why_vacuous(bound, summary)}"
    return " ".join(filter(None, [f"{opening}.", _basis(summary), VOUCHED.get(summary.method)]))


def _basis(summary: Summary) -> str:
    if summary.bound == MODEL_FREE:
        return (
            "The bound is a theorem."
            if summary.model_free and summary.model_free.exact
            else "The bound is approximate."
        )
    if summary.evidence == "estimated":
        return f"The bound is approximate: its constants are estimated from the record.{why_approximate(summary)}"
    return f"It is a theorem if your {'generator is right' if summary.evidence == 'known' else 'limits hold'}."


def _size(bound: Bound, name: str) -> str:
    unit = f" {unit_of(name)}" if unit_of(name) else ""
    return f"at most {upward(root(bound.value))}{unit} RMS (measured: {number(root(bound.empirical_loss))})"


def _further(summary: Summary, label: str, bound: Bound, name: str) -> str:
    if math.isinf(bound.value):
        return f"{label}: no bound."
    remark = "; do not rely on it" if not bound.reliable else "; vacuous" if bound.vacuous else ""
    if summary.bound == MODEL_FREE != bound.bound:
        remark += "; approximate, because the record is too short for the theorem"
    return f"{label}: {_size(bound, name)}{remark}."


def _caps(summary: Summary) -> str:
    facts = summary.model_free if summary.bound == MODEL_FREE else summary.anchor
    if not (facts and summary.chosen.stretch_rows) or facts.capped_share is None:
        return ""
    share = f"{upward(100 * facts.capped_share, 2)}%" if facts.capped_share > 0.001 else "under 0.1%"
    return f" Large errors are capped, which took off {share}."


def _errors(summary: Summary) -> list[str]:
    bound = replace(summary.chosen, empirical_loss=summary.empirical_loss)
    if math.isinf(bound.value):
        return [f"The measured error is {number(root(summary.empirical_loss))} RMS."]
    is_plain = len(summary.outputs) == 1 and not summary.settings.weights
    name = summary.outputs[0] if is_plain else ""
    kind = f"{'one' if summary.steps == 1 else summary.steps}-step" if summary.settings.past_outputs else "simulation"
    whose = "" if is_plain else " of the weighted outputs" if summary.settings.weights else " of all outputs"
    error = f"the long-run {kind} error{whose}"
    if summary.bound == MODEL_FREE:
        error = f"the expected {kind} error{whose} on {summary.which_rows}"
    lines = [f"With {percent(summary.confidence)} confidence, {error} is {_size(bound, name)}.{_caps(summary)}"]
    for output, each in [] if is_plain else list(summary.per_output.items())[:MOST_LISTED]:
        lines.append(_further(summary, f"{output} alone", each, output))
    for steps, ahead in list((summary.horizons or {}).items())[:MOST_LISTED]:
        lines.append(_further(summary, f"{steps} steps ahead", ahead, name))
    return lines


def _scores(summary: Summary) -> list[str]:
    """The log score is for a model that has a distribution of its own, and the others were asked for."""
    asked = summary.settings.scores or ()
    lines = []
    for name, gains in summary.scores.items():
        if name in asked or (name == Log.name and summary.method in (NUMPYRO, FORECASTER)):
            rivals = [rival for rival in gains if rival not in BASELINES] or list(gains)[-1:]
            lines += [_gain(name, RIVALS.get(rival, rival), gains[rival]) for rival in rivals[:MOST_LISTED]]
    return lines


def _gain(name: str, rival: str, gain: ScoreGain) -> str:
    score = score_named(name)
    words = f"{score.words} at {score.level:g}" if score.has_level else score.words
    is_log = name == Log.name
    unit = " nats a row" if is_log else " a row"
    if not gain.shown:
        return f"In {words} it is not shown to beat {rival} (measured gain: {number(gain.measured_gain, 2)}{unit})."
    hedge = f", with {HEDGE:.0%} of that forecast mixed in" if is_log else ""
    size = f"{downward(gain.gain, 2)}{unit} (measured: {number(gain.measured_gain, 2)})"
    return f"In {words} it beats {rival} by at least {size}{hedge}."


def _baselines(summary: Summary) -> list[str]:
    return [
        _lead(skill, BASELINES.get(name, name))
        for name, skill in summary.skill.items()
        if name == summary.own_baseline or name not in BASELINES
    ]


def _lead(skill: Skill, rival: str) -> str:
    def in_rms(gain: float) -> str:
        return share_down(1 - root(1 - gain / skill.baseline_loss))

    doubts = " and ".join(skill.doubts)
    if skill.shown:
        return f"It beats {rival} by at least {in_rms(skill.gain)}."
    if skill.recorded_gain > 0:
        return f"It beat {rival} by at least {in_rms(skill.recorded_gain)}, but may not go on to, because {doubts}."
    if not (doubts or skill.reliable):
        return f"It could not be compared with {rival}: that needs more rows."
    return f"It is not shown to beat {rival}{f', because {doubts}' if doubts else ''}."


def _held_out(summary: Summary) -> list[str]:
    if (held := summary.holdout) is None:
        return []
    side = "within" if held.loss <= summary.chosen.value else "above"
    return [f"On {held.rows:,} later rows the error was {number(root(held.loss))} RMS, {side} the bound."]


def _next_steps(summary: Summary) -> list[str]:
    found = [f"{code}: {message}" for code, message in by_urgency(summary.warnings)]
    return found or ["Watch new data with the monitor."]


def _paper(summary: Summary) -> str:
    bound = summary.bounds["renyi"]
    if math.isinf(bound.value):
        return "It gives no finite bound here."
    return (
        f"Its bound is {upward(root(bound.value))} RMS (r_N {upward(bound.r_n)}, D2 {upward(summary.divergence.d2)})."
    )
