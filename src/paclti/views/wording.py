"""Tables and sentences that the text report and the HTML page share. A table is rows of cells, the header first."""

import itertools
import math
import textwrap
from typing import NamedTuple

import pandas as pd

from paclti.bounds.statement import Bound
from paclti.certificate.assessment import Fingerprint
from paclti.certificate.codec import to_json
from paclti.certificate.summary import Holdout, ModelFreeFacts, Summary
from paclti.certificate.verdict import caps, model_free_standing, skill_caps
from paclti.common.assumptions import at_least
from paclti.common.names import EXTERNAL, FORECASTER, FORECASTS, GIVEN, MODEL_FREE, NONLINEAR, NUMPYRO
from paclti.common.rounding import downward, number, share_down, upward
from paclti.common.settings import plain
from paclti.core.problem import Candidate
from paclti.core.proper_scores import HEDGE

Table = list[list[str]]

BOUNDS_NOTE = (
    "Each bound is the measured error + r_N, and holds on its own. The least of them, picked afterwards, "
    "holds with a lower confidence."
)
UNSEEN_NOTE = (
    "No record can show a change that is slower than the record is long, such as a sensor's bias that creeps. The "
    "bound then fails with no warning. Use a record that outlasts such changes, and watch new data with the monitor."
)


TERMS = {
    "Prior rows": "The first rows. They teach the prior and plan the bound, and they are not scored.",
    "Scored rows": "The later rows, on which the error is measured and for which the bound is proved.",
    "Stretch, cap": "The scored rows are cut into stretches. A stretch's mean squared error counts as at most the cap, "
    "because no record can bound errors that are rarer than it is long. What the caps took off is added back.",
    "Anchor": "The prior rows' model. The bound is one on its error, plus one on the step from it to the posterior.",
    "Rung": "One temperature at which draws were made. Those from prior to posterior give KL and D2.",
    "r_N": "What a bound adds to the measured error. It is in squared units.",
}


class Section(NamedTuple):
    title: str
    tables: list[Table]
    notes: list[str]


def root(value: float) -> float:
    return math.sqrt(max(value, 0))


def title(summary: Summary) -> str:
    if summary.method == FORECASTS:
        return f"Certificate for forecasts of {', '.join(summary.outputs)}"
    inputs = f" from {', '.join(summary.inputs)}" if summary.inputs else ""
    return f"Certificate for predicting {', '.join(summary.outputs)}{inputs}"


def error_table(summary: Summary) -> Table:
    def without_bound(label: str, value: float) -> list[str]:
        return [label, number(value), number(root(value)), "", "", ""]

    rows = [["", "mean square", "RMS", "r_N", "MC error", ""], without_bound("measured error", summary.empirical_loss)]
    if summary.true_loss is not None:
        rows.append(without_bound("true error (generator)", summary.true_loss))
    for name, bound in summary.bounds.items():
        if summary.family == NONLINEAR and name != MODEL_FREE:
            continue
        notes = ["<- verdict"] if name == summary.bound else []
        if bound.vacuous and math.isfinite(bound.value):
            notes.append("vacuous")
        figures = [upward(bound.value), upward(root(bound.value)), upward(bound.r_n), upward(bound.mcse, 2)]
        rows.append([f"{name} bound", *figures, ", ".join(notes)])
    rows.append(without_bound("same as the last value", summary.persistence_loss))
    return [*rows, without_bound("variance of the outputs", summary.output_variance)]


def further_sections(summary: Summary) -> list[Section]:
    sections = []
    if summary.skill:
        sections.append(_skill(summary))
    if summary.scores:
        sections.append(_scores(summary))
    if summary.per_output and (len(summary.outputs) > 1 or summary.settings.weights):
        sections.append(_outputs(summary))
    if summary.horizons:
        sections.append(_horizons(summary, summary.horizons))
    if summary.holdout:
        sections.append(_holdout(summary, summary.holdout))
    return sections


def _skill(summary: Summary) -> Section:
    rows = [["baseline", "steps ahead", "its error", "ours is lower by at least", ""]]
    by_steps = {"1": summary.skill} | {steps: each.skill for steps, each in (summary.horizons or {}).items()}
    for steps, skills in by_steps.items():
        for name, skill in skills.items():
            remark = "" if skill.shown else "do not rely on it" if skill.doubts else "not shown"
            rows.append(
                [name, steps, number(skill.baseline_loss), share_down(skill.share) if skill.shown else "-", remark]
            )
    notes = ["Each holds on its own: on the scored rows, and later if the process goes on as recorded."]
    for steps, skills in by_steps.items():
        notes += [
            f"Against {name} at {steps} step(s), {skill_caps(each)}." for name, each in skills.items() if each.shown
        ]
    return Section("Against the baselines", [rows], notes)


def _scores(summary: Summary) -> Section:
    rows = [["score", "baseline", "measured gain", "gain of at least", ""]]
    for name, gains in summary.scores.items():
        for rival, each in gains.items():
            remark = "" if each.shown else f"void: {' and '.join(each.doubts)}" if each.doubts else "not shown"
            rows.append([name, rival, number(each.measured_gain), downward(each.gain), remark])
    notes = [
        f"Each gain is the mean for a row, and is a theorem about {summary.which_rows}, with no cap. The log score's "
        f"is in nats, and is for the forecast with {HEDGE:.0%} of the baseline's mixed in. A baseline's distribution "
        "is Gaussian, with its errors' size on the prior rows."
    ]
    return Section("The whole forecast, by proper scores", [rows], notes)


def states(summary: Summary) -> str:
    facts = summary.filter
    assert facts
    how = {"Kalman": "Kalman's filter", "Gaussian": "a Gaussian filter", "forward": "the forward recursion"}[facts.kind]
    sites = ", ".join(map(repr, facts.sites))
    return f"{sites}: summed out by {how}, which is {'exact' if facts.exact else 'approximate'}"


def _states(summary: Summary) -> str:
    facts = summary.filter
    assert facts
    if facts.gap is None:
        return states(summary)
    return (
        f"{states(summary)}. The bounds are theorems about the filtered model. Over {facts.compared_rows:,} rows its "
        f"log likelihood is {number(abs(facts.gap), 2)} nats from a particle filter's, and a posterior mean may be "
        f"off by {upward(facts.shift, 2)} +- {upward(facts.shift_error, 1)} standard deviations"
    )


def _outputs(summary: Summary) -> Section:
    rows = [["output", "measured error", "bound", "its RMS", ""]]
    for name, each in summary.per_output.items():
        remark = f"do not rely on it: {' and '.join(each.doubts)}" if each.doubts else "vacuous" if each.vacuous else ""
        rows.append([name, number(each.empirical_loss), upward(each.value), upward(root(each.value)), remark])
    notes = _cap_notes({f"For {name}": each for name, each in summary.per_output.items()})
    return Section(
        "The mean squared error of each output",
        [rows],
        ["Unweighted, and in its own unit. Each holds on its own.", *notes],
    )


def _cap_notes(bounds: dict[str, Bound]) -> list[str]:
    notes = [f"{label} {caps(each)}." for label, each in bounds.items() if each.stretch_rows]
    is_recorded = any(each.bound == MODEL_FREE for each in bounds.values())
    return ["Each is for the scored rows, and later if the process goes on as recorded."] * is_recorded + notes


def _horizons(summary: Summary, horizons: dict[str, Bound]) -> Section:
    rows = [["steps ahead", "measured error", "bound", "its RMS", "MC error", ""]]
    for steps, each in horizons.items():
        remarks = ["vacuous"] if each.vacuous and math.isfinite(each.value) else []
        remarks += ["do not rely on it"] if each.doubts else []
        remarks += [f"by the {each.bound} bound"] if each.bound != summary.bound else []
        figures = [number(each.empirical_loss), upward(each.value), upward(root(each.value)), upward(each.mcse, 2)]
        rows.append([steps, *figures, ", ".join(remarks)])
    notes = ["With the inputs known. Each horizon holds on its own."]
    if summary.bound == MODEL_FREE and any(each.bound != MODEL_FREE for each in horizons.values()):
        notes.append(
            "Where the record is too short for the model-free bound, the kl bound is given, and is approximate."
        )
    notes += _cap_notes({f"At {steps} step(s)": each for steps, each in horizons.items()})
    for doubts, alike in itertools.groupby(horizons, lambda steps: horizons[steps].doubts):
        if doubts:
            notes.append(f"At {', '.join(alike)} step(s) it should not be relied on, because {' and '.join(doubts)}.")
    return Section("The mean squared error further ahead", [rows], notes)


def _holdout(summary: Summary, held: Holdout) -> Section:
    def fit(share: float) -> str:
        return f"{share:.1f}%" if math.isfinite(share) and share > -1000 else "none"

    rows = [["output", "fit, one step", "fit, free run", "within the free run's 90% band", ""]]
    for name, one_step, free, covered in zip(
        summary.outputs, held.fit.one_step, held.fit.simulation, held.band_coverage, strict=True
    ):
        rows.append([name, fit(one_step), fit(free), f"{covered:.0%}" if math.isfinite(covered) else "none", ""])
    comparison = beside_bound(held.loss, held.standard_error, summary.chosen.value, held.alarm_row)
    notes = [f"On them {comparison}"]
    for steps, each in held.horizons.items():
        bound = (summary.horizons or {})[steps].value
        notes.append(f"And {beside_bound(each.loss, each.standard_error, bound, each.alarm_row, int(steps))}")
    return Section(f"A test on {held.rows:,} held-out rows", [rows], notes)


def beside_bound(loss: float, error: float, bound: float, alarm_row: int | None, steps: int = 1) -> str:
    judgement = "within"
    if loss > bound:
        judgement = "clearly above" if at_least(loss, error) > bound else "above, perhaps by chance,"
    alarm = "raised no alarm" if alarm_row is None else f"raised an alarm at row {alarm_row:,}, counting from 0"
    return (
        f"the {'one' if steps == 1 else steps}-step error is {number(loss)} +- {number(error, 2)}, which is "
        f"{judgement} the bound of {upward(bound)} on its long-run value. The monitor {alarm}."
    )


def provenance(summary: Summary, fingerprint: Fingerprint | None, is_dated: bool) -> list[tuple[str, str]]:
    """What a reader needs to make the certificate again. Formats 1 and 2 did not record their data."""
    chosen = {
        name: getattr(summary, name) for name in ("family", "order", "bound", "confidence", "inverse_temperature")
    }
    settings = chosen | to_json(summary.settings) | {"against": list(summary.settings.against or ()) or None}
    rows = [
        (
            "Settings",
            ", ".join(
                f"{name}={value:.6g}" if isinstance(value, float) else f"{name}={value!r}"
                for name, value in settings.items()
                if value not in (None, [])
            ),
        )
    ]
    if fingerprint is None:
        return rows
    ends = [str(pd.Timestamp(round(each), unit="s")) if is_dated else f"{each:g}" for each in fingerprint.period]
    return [
        (
            "Source",
            f"{textwrap.shorten(', '.join(fingerprint.sources), 400)}; {fingerprint.rows:,} rows",
        ),
        ("Period", " to ".join(ends) or "not stated"),
        ("SHA-256", f"{fingerprint.sha256} (of the channels' values)"),
        ("Made with", f"paclti {fingerprint.version}"),
        *rows,
    ]


def facts(summary: Summary) -> list[tuple[str, str]]:
    rows = [
        ("Predictor", _predictor(summary)),
        ("Data", f"{summary.rows_scored:,} scored rows in {summary.segments} segment(s); {_prior(summary)}"),
        ("Posterior", f"{_posterior(summary)}; KL {upward(summary.divergence.kl)} from the prior"),
        ("Renyi terms", _renyi_terms(summary)),
        ("Sampler", _sampler(summary)),
    ]
    if summary.method in (GIVEN, FORECASTER, FORECASTS):
        rows = [rows[0], ("Data", f"{summary.rows_scored:,} scored rows in {summary.segments} segment(s)"), rows[3]]
    if summary.family == NONLINEAR:
        rows = [row for row in rows if row[0] != "Renyi terms"]
    else:
        offsets = zip(summary.inputs + summary.outputs, summary.channel_offsets, strict=True)
        rows.insert(2, ("Offsets", ", ".join(f"{name} {number(value, 5)}" for name, value in offsets)))
    if summary.filter:
        rows.insert(1, ("States", _states(summary)))
    if summary.model_free:
        rows.insert(0, ("Model-free", _model_free(summary, summary.model_free)))
    if len(summary.outputs) > 1:
        listed = ", ".join(f"{name} {number(value)}" for name, value in summary.loss_per_output.items())
        rows.append(("By output", f"{listed} (averaged predictor, unweighted)"))
    if anchor := summary.anchor:
        parts = (
            f"{upward(anchor.bound)} for the prior's averaged predictor, whose measured error is {number(anchor.loss)}"
        )
        step = (
            f"{upward(anchor.step)} for the posterior's step from it, capped at {number(anchor.cap)} over each stretch"
        )
        rows.append(
            ("Anchor", f"the bound is {parts}, plus {step}. That cap took {anchor.capped_share:.1%} of the loss")
        )
    if summary.inflation > 1:
        varies = f"the squared error varies {upward(summary.inflation)} times as much as the fitted model says"
        rows.append(("Inflation", f"{varies}; r_N includes that"))
    if summary.candidates > 1:
        shared = f"the confidence is shared among {summary.candidates} candidate models"
        rows.append(("Selection", f"{shared}; r_N includes that"))
    if summary.share < 1:
        shared = f"the scored rows had a say in the model, so it gets {number(summary.share)} of 1 - confidence"
        rows.append(("Selection", f"{shared}; r_N includes that"))
    if summary.optimal:
        gibbs = summary.optimal.gibbs
        against = f"renyi bound {upward(gibbs.value, 5)} against {upward(summary.bounds['renyi'].value, 5)} here"
        rows.append(
            ("Best Gibbs", f"{against}; measured error {number(gibbs.empirical_loss)}, ln D2 {upward(gibbs.log_d2)}")
        )
    return rows


def _model_free(summary: Summary, facts: ModelFreeFacts) -> str:
    if not facts.stretches:
        return f"none, because {facts.reasons[0]}"
    long_run = "it stands too, because the errors look steady"
    if doubts := summary.bounds[MODEL_FREE].doubts:
        long_run = f"it does not stand, because {' and '.join(doubts)}"
    elif facts.within_range:
        long_run += ", but only within the recorded range of the signals, which wander"
    return (
        f"{caps(summary.bounds[MODEL_FREE])}. There are {facts.stretches:,} stretches, each after {facts.memory} "
        f"skipped row(s). The cap took {facts.capped_share:.1%} of the loss, which is added "
        f"as measured. On the scored rows: {model_free_standing(facts)}. In the long run: {long_run}"
    )


def _predictor(summary: Summary) -> str:
    settings = summary.settings
    traits = [
        {FORECASTER: "your forecaster", FORECASTS: "your forecasts"}.get(
            summary.method, "your model, which is not linear"
        )
        if summary.family == NONLINEAR
        else f"{summary.family} of order {summary.order}"
    ]
    if not settings.past_outputs:
        traits.append("inputs only")
    if settings.feedthrough:
        traits.append("feedthrough")
    if settings.intercept:
        traits.append("with an intercept")
    if settings.delay:
        traits.append(f"delay {plain(settings.delay)}")
    if settings.difference:
        traits.append(f"outputs differenced {'once' if settings.difference == 1 else 'twice'}")
    if settings.seasons:
        traits.append(f"seasons of {' and '.join(map(str, settings.seasons))} rows")
    if settings.sample_time:
        traits.append(f"sample time {number(settings.sample_time)}")
    return ", ".join(traits)


def _prior(summary: Summary) -> str:
    scale = summary.settings.prior_scale
    kind = "your own" if isinstance(scale, str) else f"scale {number(scale)}"
    if summary.settings.lag_prior == "learned":
        kind = "with variances that depend on the lag"
    if summary.settings.prior_inverse_temperature or (summary.method in (EXTERNAL, NUMPYRO) and summary.prior_rows):
        return f"prior learned from {summary.prior_rows:,} earlier rows, {kind}"
    return f"prior fixed, {kind}"


def _renyi_terms(summary: Summary) -> str:
    constants = summary.constants
    log_d2 = summary.divergence.log_d2
    return (
        f"K {upward(constants.K)}, G1 {upward(constants.G1)}, G2 {upward(constants.G2)}, D2 "
        f"{upward(summary.divergence.d2)} "
        f"(ln D2 {upward(log_d2)} +- {upward(summary.divergence.log_d2_mcse, 2)}), delta {number(constants.delta)}; "
        f"at its own best temperature the bound is {upward(constants.least_renyi)}"
    )


def _posterior(summary: Summary) -> str:
    temperature = f"inverse temperature {number(summary.inverse_temperature, 4)}"
    if summary.method == NUMPYRO:
        kind = "a guide for your model's posterior" if summary.guide else "your model's own"
        return kind if summary.stable_share == 1 else f"{kind}, of which {summary.stable_share:.1%} is stable and kept"
    if summary.guide:
        return f"{summary.method} guide for {summary.guide.approximates}, at {temperature}"
    if summary.optimal:
        return "the minimiser of the renyi bound among all densities"
    return f"Gibbs, at {temperature}"


def _sampler(summary: Summary) -> str:
    health = summary.sampler
    size = f"{summary.settings.chains} x {summary.settings.draws} draws"
    if guide := summary.guide:
        cut = f", cut to {guide.kept:.1%} of its mass where it most outweighs the prior" if guide.kept else ""
        return f"{size} from the guide{cut}; KL to the Gibbs posterior {number(guide.kl_to_gibbs)}"
    how = "exact" if summary.family == "arx" and not summary.custom_prior else "NUTS"
    if summary.method == EXTERNAL:
        how = "your own"
    return (
        f"{how}, {size} on {health.rungs} rungs; R-hat {upward(health.r_hat, 4)}, "
        f"ESS {health.ess:.0f}, {health.divergences} divergences"
    )


def selection_table(candidates: list[Candidate]) -> Table:
    rows = [["family", "order", "delay", "loss", "score", ""]]
    for each in candidates:
        delay = ",".join(map(str, each.delay)) or "-"
        note = "<- chosen" if each.chosen else ""
        family = f"{each.family}, learned lags" if each.lag_prior == "learned" else each.family
        rows.append([family, str(each.order), delay, number(each.loss, 4), f"{each.score:.1f}", note])
    return rows
