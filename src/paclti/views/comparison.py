"""The table and the notes that set several posteriors side by side."""

from typing import NamedTuple

from paclti.certificate.summary import Summary
from paclti.certificate.verdict import on_evidence
from paclti.common.errors import Notice
from paclti.common.names import NUMPYRO
from paclti.common.rounding import downward, number, percent, upward
from paclti.views.wording import Table


class Compared(NamedTuple):
    summary: Summary
    seconds: float


def table(rows: dict[str, Compared]) -> Table:
    """A column for each posterior."""
    sampled = next(iter(rows.values())).summary
    columns = [_cells(row) | _log_score(row.summary, sampled) for row in rows.values()]
    return [["", *rows, ""], *([figure, *(cells[figure] for cells in columns), ""] for figure in columns[0])]


def _log_score(summary: Summary, sampled: Summary) -> dict[str, str]:
    """Against the strongest of our own baselines."""
    if not (rivals := [name for name in ("arx", "mean", "last") if name in sampled.scores.get("log", ())]):
        return {}
    own = summary.scores.get("log", {}).get(rivals[0])
    return {f"log score over {rivals[0]}": downward(own.gain) if own else "none"}


def _with_error(value: str, error: float) -> str:
    return value if value == "none" else f"{value} +- {upward(error, 1)}"


def _cells(row: Compared) -> dict[str, str]:
    """By their headings."""
    summary = row.summary
    guide = row.summary.guide
    cells = {"loss": _with_error(number(summary.empirical_loss, 4), summary.empirical_loss_mcse)}
    if summary.true_loss is not None:
        cells["true loss"] = number(summary.true_loss, 4)
    cells["ln D2"] = _with_error(upward(summary.divergence.log_d2), summary.divergence.log_d2_mcse)
    cells["KL"] = _with_error(upward(summary.divergence.kl), summary.divergence.kl_mcse)
    cells |= {name: _with_error(upward(bound.value, 4), bound.mcse) for name, bound in summary.bounds.items()}
    unsettled = any(warning.code == "not_converged" for warning in summary.warnings)
    return cells | {
        "cost in nats (KL to Gibbs)": number(guide.kl_to_gibbs, 2) if guide else "-",
        "Pareto k": "-" if not guide or guide.pareto_k_to_gibbs is None else number(guide.pareto_k_to_gibbs, 2),
        "width / NUTS": "-" if not guide or guide.width is None else number(guide.width, 2),
        "kept": f"{guide.kept:.1%}" if guide and guide.kept else "-",
        "seconds": f"{row.seconds:.1f}",
        "converged": "no" if unsettled else "yes",
    }


def notes(rows: dict[str, Compared]) -> list[str]:
    first = next(iter(rows.values())).summary
    found = [
        f"Each bound holds on its own with {percent(first.confidence)} confidence, for all of these at once. "
        f"All but model-free are {on_evidence(first.evidence)}. 'none' is a figure that is infinite or cannot be "
        "estimated. A guide's seconds leave out the ladder, which all need for their prior and temperature. A guide "
        "is cut where it most outweighs the prior: 'kept' is the share of it that is left, and all its figures are "
        "of that part. Pareto k is of the weights that would turn a guide into the sampled posterior: above 0.7 it "
        "is no stand-in for that. 'width / NUTS' is the least ratio of their standard deviations. After +- stands "
        "the Monte Carlo error: a difference of under three such errors may be chance. The log score is the least "
        "gain that is certified, in nats a row. A guide's cost is its KL from the sampled posterior: in a Bayesian "
        "fit, that is by how much its log score on all scored rows together is lower, once each has paid for what it "
        "learned."
    ]
    found += [
        f"{name} approximates {row.summary.guide.approximates}." for name, row in rows.items() if row.summary.guide
    ]
    if first.method != NUMPYRO:
        found.append(
            "These guides are fitted after a whitening by the Hessian at the mode: 'diagonal' after that of each "
            "standardised parameter alone, and the others after the whole. That flatters them beside a mean-field "
            "guide on your own parameters, which compare(model=) takes as it is."
        )
    if first.chosen.doubts:
        found.append(f"These bounds should not be relied on, because {' and '.join(first.chosen.doubts)}.")
    return found


def warnings(rows: dict[str, Compared]) -> list[Notice]:
    """Each code once, with the rows that have it."""
    messages: dict[str, str] = {}
    names: dict[str, list[str]] = {}
    for name, row in rows.items():
        for code, message in row.summary.warnings:
            messages.setdefault(code, message)
            names.setdefault(code, []).append(name)
    return [Notice(f"{code} ({', '.join(names[code])})", message) for code, message in messages.items()]
