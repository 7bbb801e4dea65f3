"""What a result shows, as paragraphs and tables of cells. Its printed text and its HTML both come from that."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

WIDTH = 120  # of a printed table
MOST_ROWS, MOST_COLUMNS = 100, 30  # of a table in HTML
LONGEST_FIGURE, LONGEST_SENTENCE = 100, 1000  # characters, in HTML
ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"
# It sets no colour but a translucent grey, so it suits any theme. The selectors are long enough to outrank Jupyter's.
STYLE = """<style>
div.mixframe div {max-height: 36em; overflow: auto; margin-bottom: 0.5em}
div.mixframe div table {border-collapse: collapse; margin: 0; table-layout: auto; font-variant-numeric: tabular-nums}
div.mixframe div table tr > * {padding: 0.25em 0.7em; text-align: right; vertical-align: top; white-space: pre;
  max-width: none; border-bottom: 1px solid rgba(128, 128, 128, 0.3)}
div.mixframe div table tr > .mf-label {text-align: left}
div.mixframe div table tr > .mf-words {text-align: left; white-space: pre-wrap}
div.mixframe p {margin: 0.5em 0; max-width: 60em}
</style>"""

Item = TypeVar("Item")


def counted(number: float, noun: str) -> str:
    """``1 row``, ``2,000 rows``. A weighted count is rounded."""
    return f"{number:,.0f} {noun}{'s' * (round(number) != 1)}"


@dataclass(frozen=True)
class Table:
    """Rows of cells, of which the first is a header. The first `labels` columns are flush left, and the others right.

    stub: if given, printed columns that do not fit the width continue below, after the first `stub` again.
    ends_in_words: whether the last column is running text.
    layout: if given, a format in which each row is printed as a line, with no header and no alignment.
    """

    rows: Sequence[Sequence[str]]
    labels: int = 1
    stub: int | None = None
    has_header: bool = True
    ends_in_words: bool = False
    layout: str | None = None

    def _kinds(self) -> list[str]:
        kinds = ["label" if j < self.labels else "figure" for j in range(len(self.rows[0]))]
        return [*kinds[:-1], "words"] if self.ends_in_words else kinds

    def text(self) -> str:
        if self.layout:
            return "\n".join(self.layout.format(*row) for row in self.rows[self.has_header :])
        panels: list[list[list[str]]] = [[]]
        for j, (kind, cells) in enumerate(zip(self._kinds(), zip(*self.rows, strict=True), strict=True)):
            width = max(map(len, cells))
            if self.stub is not None and j > self.stub and sum(len(each[0]) + 2 for each in panels[-1]) + width > WIDTH:
                panels.append(panels[0][: self.stub])
            panels[-1].append([cell.rjust(width) if kind == "figure" else cell.ljust(width) for cell in cells])
        return "\n\n".join("\n".join("  ".join(line).rstrip() for line in zip(*panel, strict=True)) for panel in panels)

    def html(self, whole: str) -> str:
        """A large one keeps its first and last rows and columns, and says that the call `whole` has them all."""
        sizes = {"rows": len(self.rows) - self.has_header, "columns": len(self.rows[0])}
        kinds = _shortened(self._kinds(), MOST_COLUMNS, "figure")

        def line(row: Sequence[str], tag: str) -> str:
            cells = []
            for kind, cell in zip(kinds, _shortened(row, MOST_COLUMNS, ELLIPSIS), strict=True):
                text = _escaped(cell, LONGEST_FIGURE if kind == "figure" else LONGEST_SENTENCE)
                cells.append(f'<{tag} class="mf-{kind}">{text}</{tag}>')
            return f"<tr>{''.join(cells)}</tr>\n"

        head = f"<thead>{line([cell.rstrip() for cell in self.rows[0]], 'th')}</thead>" * self.has_header
        rows = _shortened(self.rows[self.has_header :], MOST_ROWS, [ELLIPSIS] * sizes["columns"])
        table = f"<div><table>{head}<tbody>{''.join(line(row, 'td') for row in rows)}</tbody></table></div>"
        limits = zip(sizes.items(), (MOST_ROWS, MOST_COLUMNS), strict=True)
        cut = " and ".join(f"{most} of {size:,} {name}" for (name, size), most in limits if size > most)
        return f"{table}<p>Showing {cut}. <code>{whole}</code> shows them all.</p>" if cut else table


class Heading(str):
    """A paragraph that is bold in HTML."""


GAP = None  # a blank line between printed parts
View: TypeAlias = Sequence[str | Table | None]  # An empty paragraph is passed over.


def as_text(view: View) -> str:
    lines = (part.text() if isinstance(part, Table) else part or "" for part in view if part != "")
    return "\n".join(lines).strip("\n")


def as_html(view: View, whole: str = "print(...)") -> str:
    parts = []
    for part in filter(None, view):
        if isinstance(part, Table):
            parts.append(part.html(whole))
        else:
            text = _escaped(part, LONGEST_SENTENCE)
            parts.append(f"<p><b>{text}</b></p>" if isinstance(part, Heading) else f"<p>{text}</p>")
    # Versions 2 and 3 of MathJax each have a class within which they do not take dollar signs for formulas.
    return "\n".join(['<div class="mixframe tex2jax_ignore mathjax_ignore">', STYLE, *parts, "</div>"])


class Viewed:
    """A result that prints its `_view`, and shows it in a notebook."""

    def _view(self) -> View:
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self._view())

    def _repr_html_(self) -> str:
        return as_html(self._view())


class Summarised:
    """A model, whose repr is one line in angle brackets. A notebook shows that line over its summary's `_view`."""

    def _view(self) -> View:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        return as_html([Heading(repr(self)[1:-1]), *self._view()], "print(model.summary())")


def _shortened(items: Sequence[Item], most: int, filler: Item) -> Sequence[Item]:
    return items if len(items) <= most else [*items[: most - 1], filler, items[-1]]


def _escaped(text: str, most: int) -> str:
    """Control characters are spelled out, since they could hide or reorder text, or not be valid in a notebook."""
    text = text if len(text) <= most else text[: most - 1] + ELLIPSIS
    return html.escape("".join(each if each.isprintable() else repr(each)[1:-1] for each in text))
