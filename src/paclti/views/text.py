"""The reports as plain text."""

import textwrap
from typing import Any

from paclti.views import wording

WIDTH = 88


def wrapped(text: str, first: str = "", indent: int | None = None) -> str:
    hanging = " " * (len(first) if indent is None else indent)
    return textwrap.fill(
        text, WIDTH, initial_indent=first, subsequent_indent=hanging, break_on_hyphens=False, break_long_words=False
    )


def table(rows: list[list[str]]) -> str:
    """The first and last columns hold words; the others hold figures, aligned right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for first, *figures, last in rows:
        cells = [
            first.ljust(widths[0]),
            *(cell.rjust(width) for cell, width in zip(figures, widths[1:], strict=False)),
            last,
        ]
        lines.append(("  " + "  ".join(cells)).rstrip())
    return "\n".join(lines)


def _warnings(warnings: list[dict[str, str]]) -> str:
    lines = [wrapped(f"{warning['code']}: {warning['message']}", "  - ") for warning in warnings]
    return "\n".join(["Warnings", *lines]) if lines else "No warnings."


def report(summary: dict[str, Any]) -> str:
    parts = [
        wrapped(wording.title(summary)),
        wrapped(wording.verdict(summary)),
        table(wording.error_table(summary)),
        wrapped(wording.BOUNDS_NOTE),
        "\n".join(wrapped(text, f"  {label:<13}") for label, text in wording.facts(summary)),
    ]
    if "selection" in summary:
        parts.append(
            "The model was chosen from these (the score is BIC above the best)\n"
            + table(wording.selection_table(summary))
        )
    return "\n\n".join([*parts, _warnings(summary["warnings"])])


def comparison(summaries: dict[str, dict[str, Any]]) -> str:
    notes = "\n".join(map(wrapped, wording.comparison_notes(summaries)))
    return "\n\n".join(
        [table(wording.comparison_table(summaries)), notes, _warnings(wording.comparison_warnings(summaries))]
    )
