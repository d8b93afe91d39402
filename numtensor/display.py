"""Tables for notebooks, in which users' text stays text."""

import html
from collections.abc import Iterable, Sequence

MOST_ROWS = 60
_LEFT = 'style="text-align:left;white-space:pre-wrap;vertical-align:top"'
_CAPTION = 'style="text-align:left;white-space:nowrap;font-weight:bold"'


class Markup(str):
    """HTML that is already safe."""


def code(text: str) -> Markup:
    return Markup(f'<code style="overflow-wrap:anywhere">{html.escape(text)}</code>')


def table(caption: str, header: Sequence[str], rows: Iterable[Sequence[object]], most: int | None = MOST_ROWS) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        texts = (cell if isinstance(cell, Markup) else html.escape(str(cell)) for cell in cells)
        return "<tr>" + "".join(f"<{tag} {_LEFT}>{text}</{tag}>" for text in texts) + "</tr>"

    given = list(rows)
    shown = [*given[:most], [f"and {len(given) - most:,} more"]] if most and len(given) > most else given
    head = f"<caption {_CAPTION}>{html.escape(caption)}</caption><thead>{line('th', header)}</thead>"
    # The last two classes keep MathJax from reading text between dollar signs as a formula.
    return (
        f'<table class="dataframe tex2jax_ignore mathjax_ignore">{head}{"".join(line("td", r) for r in shown)}</table>'
    )
