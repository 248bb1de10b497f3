"""The reports as HTML: fragments for notebooks, and one self-contained page. All text is escaped here."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable
from html import escape

import numpy as np

from paclti.certificate.summary import Summary
from paclti.common.errors import Notice
from paclti.common.kinds import Axes
from paclti.views import answer, wording
from paclti.views import comparison as compared
from paclti.views.canvas import pyplot

_STYLE = """<style>
.paclti{font-family:system-ui,sans-serif;line-height:1.45;max-width:58rem;overflow-wrap:anywhere}
.paclti .verdict{padding:.7rem 1rem;border-left:.35rem solid #009e73;background:#009e7318;font-size:1.05em}
.paclti .verdict.doubtful{border-color:#d55e00;background:#d55e0018}
.paclti .scroll{overflow-x:auto}
.paclti table{border-collapse:collapse;margin:.8rem 0;font-variant-numeric:tabular-nums}
.paclti th,.paclti td{padding:.2rem .7rem;text-align:right;border-bottom:1px solid #8884;
  vertical-align:top;white-space:nowrap}
.paclti tr>:first-child,.paclti tr>:last-child{text-align:left}
.paclti dl>div{display:grid;grid-template-columns:7.5rem 1fr;gap:.6rem;margin:.35rem 0;break-inside:avoid}
.paclti dt{font-weight:600}
.paclti dd,.paclti dd p,.paclti figure{margin:0}
.paclti dd p+p{margin-top:.25rem}
.paclti .signatures{display:none}
.paclti .note{opacity:.75;font-size:.9em}
.paclti img{max-width:100%;height:auto}
@media (max-width:36rem){.paclti table{font-size:.8em}.paclti h1{font-size:1.4em}.paclti h2{font-size:1.15em}
  .paclti dl>div{grid-template-columns:1fr;gap:0}
  .paclti th,.paclti td{padding:.2rem .3rem;white-space:normal;overflow-wrap:normal}}
@media print{.paclti{font-size:10pt}.paclti figure,.paclti table{break-inside:avoid}.paclti h2{break-after:avoid}
  .paclti .scroll{overflow:visible}.paclti th,.paclti td{white-space:normal;overflow-wrap:normal}
  .paclti .signatures{display:flex;gap:2rem;margin-top:3rem;break-after:page}
  .paclti .signatures span{flex:1;border-top:1px solid}}
</style>"""


_PAGE = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title></head>
<body style="margin:1.5rem auto;padding:0 1rem;max-width:58rem">{body}</body></html>
"""


def framed(body: str) -> str:
    # The classes keep Jupyter from reading a dollar sign in a name as mathematics.
    return f'{_STYLE}<div class="paclti tex2jax_ignore mathjax_ignore">{body}</div>'


def _tag(name: str, text: str, style: str = "") -> str:
    return f"<{name}{f' class={style!r}' if style else ''}>{escape(text)}</{name}>"


def _with_symbols(text: str) -> str:
    return text.replace("<- ", "← ").replace(" -> ", " → ").replace(" +- ", " ± ")


def table(rows: list[list[str]]) -> str:
    lines = []
    for index, row in enumerate(rows):
        kind = "td" if index else "th"
        lines.append("".join(_tag(kind, _with_symbols(cell)) for cell in row))
    return f'<div class="scroll"><table><tr>{"</tr><tr>".join(lines)}</tr></table></div>'


def bullets(items: Iterable[str]) -> str:
    return f"<ul>{''.join(_tag('li', item) for item in items)}</ul>"


def _warnings(found: list[Notice]) -> str:
    if not found:
        return _tag("p", "No warnings.")
    return _tag("h4", "Warnings") + bullets(f"{code}: {message}" for code, message in found)


def section(part: wording.Section, heading: str) -> str:
    notes = _tag("p", _with_symbols(" ".join(part.notes)), "note")
    return _tag(heading, part.title) + "".join(map(table, part.tables)) + notes


def _facts(rows: Iterable[tuple[str, Iterable[str]]], style: str = "") -> str:
    lines = []
    for label, texts in rows:
        paragraphs = "".join(_tag("p", _with_symbols(text)) for text in texts)
        lines.append(f"<div>{_tag('dt', label)}<dd>{paragraphs}</dd></div>")
    return f'<dl class="{style}">{"".join(lines)}</dl>'


def _answer(summary: Summary, items: list[answer.Item], heading: str) -> str:
    style = "verdict" if answer.is_sound(summary) else "verdict doubtful"
    return _tag(heading, wording.title(summary)) + _facts(items, style)


def _details(summary: Summary, sections: list[wording.Section], heading: str) -> str:
    parts = [
        _tag(heading, "The statement in full"),
        _tag("p", summary.verdict),
        table(wording.error_table(summary)),
        _tag("p", f"{wording.BOUNDS_NOTE} {wording.UNSEEN_NOTE}", "note"),
        *(section(each, heading) for each in sections),
        _tag(heading, "How it was made"),
        _facts((label, [text]) for label, text in wording.facts(summary)),
    ]
    if summary.selection:
        parts.append(_tag("p", "The model was chosen from these. The score is BIC above the best.", "note"))
        parts.append(table(wording.selection_table(summary.selection)))
    return "".join([*parts, _tag(heading, "Terms"), _facts((term, [text]) for term, text in wording.TERMS.items())])


def certificate(summary: Summary, items: list[answer.Item], sections: list[wording.Section]) -> str:
    folded = f"<details>{_tag('summary', 'Details')}{_details(summary, sections, 'h4')}</details>"
    return framed(_answer(summary, items, "h3") + folded)


def comparison(rows: dict[str, compared.Compared]) -> str:
    notes = _tag("p", " ".join(compared.notes(rows)), "note")
    return framed(table(compared.table(rows)) + notes + _warnings(compared.warnings(rows)))


def _picture(draw: Callable[[], Axes], description: str) -> str:
    plt = pyplot()
    with plt.ioff(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = np.array(draw(), dtype=object).flat[0].figure
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=150)
        plt.close(figure)
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    return f'<img alt="{escape(description)}" width="{100 * figure.get_figwidth():.0f}" src="{source}">'


def page(
    summary: Summary,
    items: list[answer.Item],
    sections: list[wording.Section],
    provenance: list[tuple[str, str]],
    pictures: dict[str, Callable[[], Axes]],
    diagnosis: str | None,
) -> str:
    """The first of the `pictures` stands beside the answer, and the others at the end."""
    first, *others = (
        f"<figure>{_tag('h2', title)}{_picture(draw, title)}</figure>" for title, draw in pictures.items()
    )
    filing = _tag("h2", "For the record") + _facts((label, [text]) for label, text in provenance)
    signatures = f'<div class="signatures">{"".join(_tag("span", each) for each in ("Checked by", "Date"))}</div>'
    parts = [_answer(summary, items, "h1"), first, filing, signatures, _details(summary, sections, "h2"), *others]
    body = "".join(parts)
    body = framed(body + _tag("h2", "The sampler, rung by rung")) + diagnosis if diagnosis else framed(body)
    return _PAGE.format(title=escape(wording.title(summary)), body=body)
