"""The reports as plain text."""

import textwrap

from paclti.certificate.summary import Summary
from paclti.common.errors import Notice
from paclti.views import answer, wording
from paclti.views import comparison as compared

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


def _warnings(warnings: list[Notice]) -> str:
    lines = [wrapped(f"{code}: {message}", "  - ") for code, message in warnings]
    return "\n".join(["Warnings", *lines]) if lines else "No warnings."


def section(part: wording.Section) -> str:
    return "\n".join([part.title, "\n\n".join([*map(table, part.tables), wrapped(" ".join(part.notes))])])


def short_report(summary: Summary, items: list[answer.Item]) -> str:
    lines = [wrapped(wording.title(summary)), ""]
    for label, own in items:
        lines += [wrapped(line, f"{'' if index else label:<13}") for index, line in enumerate(own)]
    return "\n".join([*lines, "", "For more, see cert.details()."])


def report(summary: Summary, sections: list[wording.Section]) -> str:
    parts = [
        wrapped(wording.title(summary)),
        wrapped(summary.verdict),
        _warnings(answer.by_urgency(summary.warnings)),
        table(wording.error_table(summary)),
        wrapped(f"{wording.BOUNDS_NOTE} {wording.UNSEEN_NOTE}"),
        *map(section, sections),
        "\n".join(wrapped(text, f"  {label:<13}") for label, text in wording.facts(summary)),
    ]
    if summary.selection:
        heading = "The model was chosen from these (the score is BIC above the best)"
        parts.append(f"{heading}\n{table(wording.selection_table(summary.selection))}")
    terms = (wrapped(meaning, f"  {term:<13}") for term, meaning in wording.TERMS.items())
    return "\n\n".join([*parts, "\n".join(["Terms", *terms])])


def comparison(rows: dict[str, compared.Compared]) -> str:
    notes = "\n".join(map(wrapped, compared.notes(rows)))
    return "\n\n".join([table(compared.table(rows)), notes, _warnings(compared.warnings(rows))])
