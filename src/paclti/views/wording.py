"""Numbers and sentences that the text report and the HTML page share."""

import math
from decimal import ROUND_CEILING, Decimal
from typing import Any

# Warnings after which the number must not be acted on.
REJECTED = {
    "nonstationary": "the record does not look stationary",
    "heavy_tails": "the noise is heavy-tailed or not independent",
    "generator_mismatch": "the data contradict the generator",
    "limits_exceeded": "the data exceed the stated limits",
    "replayed_input": "the experiments are not independent",
}
_EVIDENCE = {
    "known": "on known evidence (a theorem for the given generator, up to Monte Carlo error)",
    "assumed": "on assumed evidence (a theorem if the stated limits hold, up to Monte Carlo error)",
    "estimated": "on estimated evidence (approximate, because the constants come from a model fitted to this record)",
}


def number(value: float | None, digits: int = 3) -> str:
    if value is None or not math.isfinite(value):
        return "none"
    return f"{float(f'{value:.{digits}g}'):.{max(digits, 6)}g}"


def upward(value: float | None, digits: int = 3) -> str:
    """Rounded up, so that a printed bound is never better than the real one."""
    if value is None or not math.isfinite(value):
        return "none"
    exact = Decimal(repr(float(value)))
    return number(float(exact.quantize(Decimal(1).scaleb(exact.adjusted() - digits + 1), ROUND_CEILING)), digits)


def root(value: float | None) -> float | None:
    return None if value is None else math.sqrt(max(value, 0))


def percent(share: float) -> str:
    return f"{100 * share:.10g}%"


def doubts(summary: dict[str, Any]) -> list[str]:
    """Why the chosen bound should not be relied on; empty if nothing speaks against it."""
    codes = [warning["code"] for warning in summary["warnings"]]
    found = [reason for code, reason in REJECTED.items() if code in codes]
    if "unchecked" in codes and summary["evidence"] == "estimated":
        found.append("the record is too short to estimate the constants or check the assumptions")
    if not summary["sampler"]["converged"]:
        found.append("the sampler has not converged")
    return found


def verdict(summary: dict[str, Any]) -> str:
    chosen = summary["bounds"][summary["bound"]]
    if chosen["value"] is None:
        return (
            f"No {summary['bound']} bound can be given, because the divergence from the prior could not be estimated."
        )
    weighted = "weighted " if summary["settings"]["weights"] else ""
    sentence = (
        f"With {percent(summary['confidence'])} confidence, the long-run {weighted}mean squared one-step error, "
        f"averaged over the posterior's predictors, is at most {upward(chosen['value'])}, "
        f"{_EVIDENCE[summary['evidence']]}"
    )
    if chosen["vacuous"]:
        sentence += ", which is vacuous: no better than the outputs' variance"
    if reasons := doubts(summary):
        sentence += f"; but this bound should not be relied on, because {' and '.join(reasons)}"
    return sentence + "."


def title(summary: dict[str, Any]) -> str:
    inputs = f" from {', '.join(summary['inputs'])}" if summary["inputs"] else ""
    return f"Certificate for predicting {', '.join(summary['outputs'])}{inputs}"


def error_table(summary: dict[str, Any]) -> list[list[str]]:
    """Rows of cells, the header first."""

    def plain(label: str, value: float) -> list[str]:
        return [label, number(value), number(root(value)), "", "", ""]

    rows = [["", "mean square", "RMS", "r_N", "MC error", ""], plain("measured error", summary["empirical_loss"])]
    if summary["true_loss"] is not None:
        rows.append(plain("true error (generator)", summary["true_loss"]))
    for name, bound in summary["bounds"].items():
        notes = ["<- verdict"] * (name == summary["bound"]) + ["vacuous"] * (
            bound["vacuous"] and bound["value"] is not None
        )
        figures = [upward(bound["value"]), upward(root(bound["value"])), upward(bound["r_n"]), upward(bound["mcse"], 2)]
        rows.append([f"{name} bound", *figures, ", ".join(notes)])
    rows.append(plain("same as the last value", summary["persistence_loss"]))
    return [*rows, plain("variance of the outputs", summary["output_variance"])]


def facts(summary: dict[str, Any]) -> list[tuple[str, str]]:
    settings, divergence, constants = summary["settings"], summary["divergence"], summary["constants"]
    traits = {"inputs only": not settings["past_outputs"], "feedthrough": settings["feedthrough"]}
    traits |= {
        f"delay {settings['delay']}": settings["delay"],
        f"sample time {number(settings['sample_time'])}": settings["sample_time"],
    }
    kind = "your own" if summary["custom_prior"] else f"scale {number(settings['prior_scale'])}"
    learned = (
        f"learned from {summary['prior_rows']:,} earlier rows" if settings["prior_inverse_temperature"] else "fixed"
    )
    log_d2 = divergence["log_d2"]
    d2 = upward(None if log_d2 is None or log_d2 > 700 else math.exp(log_d2))
    rows = [
        (
            "Predictor",
            ", ".join([f"{summary['family']} of order {summary['order']}", *(each for each in traits if traits[each])]),
        ),
        (
            "Data",
            f"{summary['rows_scored']:,} scored rows in {summary['segments']} segment(s); prior {learned}, {kind}",
        ),
        ("Posterior", f"{_posterior(summary)}; KL {upward(divergence['kl'])} from the prior"),
        (
            "Renyi terms",
            f"K {upward(constants['K'])}, G1 {upward(constants['G1'])}, G2 {upward(constants['G2'])}, D2 {d2} "
            f"(ln D2 {upward(log_d2)} +- {upward(divergence['log_d2_mcse'], 2)}), delta {number(constants['delta'])}",
        ),
        ("Sampler", _sampler(summary)),
    ]
    if len(summary["outputs"]) > 1:
        listed = ", ".join(f"{name} {number(value)}" for name, value in summary["loss_per_output"].items())
        rows.append(("By output", f"{listed} (averaged predictor, unweighted)"))
    if summary["inflation"] > 1:
        factor = upward(summary["inflation"])
        rows.append(
            (
                "Inflation",
                f"the squared error varies {factor} times as much as the fitted model says; r_N includes that",
            )
        )
    if summary["candidates"] > 1:
        rows.append(
            ("Selection", f"the confidence is shared among {summary['candidates']} candidate models; r_N includes that")
        )
    if "optimal" in summary:
        gibbs = summary["optimal"]["gibbs"]
        beside = f"measured error {number(gibbs['empirical_loss'])}, ln D2 {upward(gibbs['log_d2'])}"
        rows.append(
            (
                "Best Gibbs",
                f"renyi bound {upward(gibbs['value'], 5)} against "
                f"{upward(summary['bounds']['renyi']['value'], 5)} here; {beside}",
            )
        )
    return rows


def _posterior(summary: dict[str, Any]) -> str:
    temperature = f"inverse temperature {number(summary['inverse_temperature'], 4)}"
    if guide := summary.get("guide"):
        return f"{summary['method']} guide for {guide['approximates']}, at {temperature}"
    return (
        "the minimiser of the renyi bound among all densities" if "optimal" in summary else f"Gibbs, at {temperature}"
    )


def _sampler(summary: dict[str, Any]) -> str:
    health, settings = summary["sampler"], summary["settings"]
    size = f"{settings['chains']} x {settings['draws']} draws"
    if guide := summary.get("guide"):
        return (
            f"{size} from the guide; KL to the Gibbs posterior {number(guide['kl_to_gibbs'])}, Pareto k "
            f"{number(guide['pareto_k'], 2)}"
        )
    how = "exact" if summary["family"] == "arx" and not summary["custom_prior"] else "NUTS"
    return (
        f"{how}, {size} on {health['rungs']} rungs; R-hat {upward(health['r_hat'], 4)}, "
        f"ESS {health['ess']:.0f}, {health['divergences']} divergences"
    )


def selection_table(summary: dict[str, Any]) -> list[list[str]]:
    rows = [["family", "order", "delay", "loss", "score", ""]]
    for row in summary["selection"]:
        delay = ",".join(map(str, row["delay"])) or "-"
        rows.append(
            [
                row["family"],
                str(row["order"]),
                delay,
                number(row["loss"], 4),
                f"{row['score']:.1f}",
                "<- chosen" * row["chosen"],
            ]
        )
    return rows


def comparison_table(summaries: dict[str, dict[str, Any]]) -> list[list[str]]:
    known = any(summary["true_loss"] is not None for summary in summaries.values())
    header = [
        "",
        "loss",
        *["true loss"] * known,
        "ln D2",
        "KL",
        "renyi",
        "weighted",
        "kl",
        "KL to Gibbs",
        "Pareto k",
        "seconds",
        "",
    ]
    rows = [header]
    for name, summary in summaries.items():
        guide, divergence = summary.get("guide", {}), summary["divergence"]
        unsettled = any(warning["code"] == "not_converged" for warning in summary["warnings"])
        rows.append(
            [
                name,
                number(summary["empirical_loss"], 4),
                *[number(summary["true_loss"], 4)] * known,
                upward(divergence["log_d2"]),
                upward(divergence["kl"]),
                *(upward(bound["value"], 4) for bound in summary["bounds"].values()),
                *(number(guide[key], 2) if guide else "-" for key in ("kl_to_gibbs", "pareto_k")),
                f"{summary['seconds']:.1f}",
                "not converged" * unsettled,
            ]
        )
    return rows


def comparison_notes(summaries: dict[str, dict[str, Any]]) -> list[str]:
    first = next(iter(summaries.values()))
    notes = [
        f"Each bound holds on its own with {percent(first['confidence'])} confidence, for all of these at once, "
        f"{_EVIDENCE[first['evidence']]}. 'none' is a figure that is infinite or cannot be estimated. A guide's "
        "seconds leave out the ladder, which every row needs for its prior and its temperature.",
        *(
            f"{name} approximates {each['guide']['approximates']}."
            for name, each in summaries.items()
            if "guide" in each
        ),
    ]
    if reasons := doubts(first):
        notes.append(f"These bounds should not be relied on, because {' and '.join(reasons)}.")
    return notes


def comparison_warnings(summaries: dict[str, dict[str, Any]]) -> list[dict[str, str]]:
    """Each code once, with the rows that have it."""
    merged: dict[str, tuple[str, list[str]]] = {}
    for name, summary in summaries.items():
        for warning in summary["warnings"]:
            merged.setdefault(warning["code"], (warning["message"], []))[1].append(name)
    return [{"code": f"{code} ({', '.join(names)})", "message": message} for code, (message, names) in merged.items()]


def batch_table(results: dict[str, dict[str, Any]]) -> list[list[str]]:
    rows = [["file", "measured error", "bound", "variance", "warnings"]]
    for name, result in results.items():
        if "error" in result:
            rows.append([name, "-", "-", "-", f"FAILED: {result['error']}"])
            continue
        notes = ["DO NOT RELY ON IT"] * (not result["reliable"]) + [warning["code"] for warning in result["warnings"]]
        bound = upward(result["bounds"][result["bound"]]["value"])
        rows.append(
            [name, number(result["empirical_loss"]), bound, number(result["output_variance"]), ", ".join(notes)]
        )
    return rows


BOUNDS_NOTE = (
    "Each bound is the measured error + r_N, and holds on its own. The least of the three, picked afterwards, "
    "holds with a lower confidence. Only the one-step error is certified."
)
