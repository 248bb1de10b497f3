"""The table and the notes that set several posteriors side by side."""

from typing import NamedTuple

from paclti.errors import Notice
from paclti.results.summary import Summary
from paclti.results.verdict import on_evidence
from paclti.rounding import number, percent, upward
from paclti.views.wording import Table


class Compared(NamedTuple):
    summary: Summary
    seconds: float


def table(rows: dict[str, Compared]) -> Table:
    columns = [_cells(row) for row in rows.values()]
    return [["", *columns[0]], *([name, *cells.values()] for name, cells in zip(rows, columns, strict=True))]


def _cells(row: Compared) -> dict[str, str]:
    """By their headings."""
    summary, guide = row.summary, row.summary.guide
    cells = {"loss": number(summary.empirical_loss, 4)}
    if summary.true_loss is not None:
        cells["true loss"] = number(summary.true_loss, 4)
    cells |= {"ln D2": upward(summary.divergence.log_d2), "KL": upward(summary.divergence.kl)}
    cells |= {name: upward(bound.value, 4) for name, bound in summary.bounds.items()}
    unsettled = any(warning.code == "not_converged" for warning in summary.warnings)
    return cells | {
        "KL to Gibbs": number(guide.kl_to_gibbs, 2) if guide else "-",
        "kept": f"{guide.kept:.1%}" if guide and guide.kept else "-",
        "seconds": f"{row.seconds:.1f}",
        "": "not converged" if unsettled else "",
    }


def notes(rows: dict[str, Compared]) -> list[str]:
    first = next(iter(rows.values())).summary
    found = [
        f"Each bound holds on its own with {percent(first.confidence)} confidence, for all of these at once, "
        f"{on_evidence(first.evidence)}. 'none' is a figure that is infinite or cannot be estimated. A guide's "
        "seconds leave out the ladder, which every row needs for its prior and its temperature. A guide is cut where "
        "it most outweighs the prior: 'kept' is the share of it that is left, and all its figures are of that part."
    ]
    found += [
        f"{name} approximates {row.summary.guide.approximates}." for name, row in rows.items() if row.summary.guide
    ]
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
