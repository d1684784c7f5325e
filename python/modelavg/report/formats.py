"""Lays out a title, tables and notes. Whatever they contain stays text in every format."""

import re
import textwrap
from dataclasses import dataclass
from html import escape

_WIDTH = 100
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_LATEX = {
    **{mark: "\\" + mark for mark in "&%$#{}"},
    "_": r"\_\allowbreak{}",
    **{mark: "{" + mark + "}" for mark in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "-": "{-}",
}


@dataclass(frozen=True)
class Table:
    """Cells of text. `align` has an l or an r for each column."""

    caption: str
    heads: list[str]
    rows: list[list[str]]
    align: str


def printable(cell: str) -> str:
    """Text with line breaks and terminal codes spelled out."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), cell)


def text(title: str, tables: list[Table], notes: list[str]) -> str:
    """For a terminal."""
    lines = [title, "=" * len(title)]
    for table in tables:
        rows = [[*map(printable, row)] for row in [table.heads, *table.rows] if row]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        if table.caption:
            lines += ["", table.caption]
        for row in rows:
            cells = [
                c.ljust(w) if a == "l" else c.rjust(w)
                for c, w, a in zip(row, widths, table.align, strict=True)
            ]
            left = "  ".join(cells[:-1]) + "  "
            wraps = table.align[-1] == "l" and row[-1]
            lines += (
                textwrap.wrap(
                    row[-1],
                    _WIDTH,
                    initial_indent=left,
                    subsequent_indent=" " * len(left),
                    break_long_words=False,
                    break_on_hyphens=False,
                )
                if wraps
                else [left + cells[-1]]
            )
    wrapped = (
        textwrap.fill(printable(note), _WIDTH, break_long_words=False, break_on_hyphens=False)
        for note in notes
    )
    return "\n".join([*lines, "", *wrapped])


def html(title: str, tables: list[Table], notes: list[str]) -> str:
    """For a notebook or a page. The classes keep MathJax from reading dollar signs."""

    def line(row: list[str], align: str, tag: str) -> str:
        styles = {
            "l": "text-align:left;overflow-wrap:break-word",
            "r": "text-align:right;white-space:nowrap",
        }
        rule = ";border-bottom:1px solid" if tag == "th" else ""
        cells = (
            f'<{tag} style="padding:2px '
            f'10px;vertical-align:top;{styles[a]}{rule}">{escape(printable(c))}</{tag}>'
            for c, a in zip(row, align, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    parts = [f"<h3>{escape(title)}</h3>"]
    for table in tables:
        if table.caption:
            parts.append(f"<h4>{escape(table.caption)}</h4>")
        parts.append(
            "<table "
            'style="border-collapse:collapse;font-variant-numeric:tabular-nums;margin-left:0;table-layout:auto">'
        )
        parts += [f"<thead>{line(table.heads, table.align, 'th')}</thead>"] if table.heads else []
        parts += [
            "<tbody>",
            *(line(row, table.align, "td") for row in table.rows),
            "</tbody></table>",
        ]
    parts += [f"<p>{escape(printable(note))}</p>" for note in notes]
    return "\n".join(
        ['<div class="tex2jax_ignore mathjax_ignore" style="overflow-x:auto">', *parts, "</div>"]
    )


def markdown(title: str, tables: list[Table], notes: list[str]) -> str:
    """With pipe tables."""

    def plain(cell: str) -> str:
        # Character references are literal in every dialect, which backslashes are not.
        return re.sub(
            r"[\\`*_\[\]<>|&$~#!@]|:(?=//)|(?<=www)\.",
            lambda match: f"&#{ord(match[0])};",
            printable(cell),
        )

    lines = [f"### {title}"]
    for table in tables:
        rows = [table.heads or [""] * len(table.align), *table.rows]
        cells = [[*map(plain, row)] for row in rows]
        cells.insert(1, [":--" if side == "l" else "--:" for side in table.align])
        if table.caption:
            lines += ["", f"**{table.caption}**"]
        lines += ["", *(f"| {' | '.join(row)} |" for row in cells)]
    return "\n".join([*lines, *(f"\n{plain(note)}" for note in notes)]) + "\n"


def latex(title: str, tables: list[Table], notes: list[str]) -> str:
    """With booktabs rules."""

    def plain(cell: str) -> str:
        return "".join(_LATEX.get(mark, mark) for mark in printable(cell))

    def line(row: list[str], align: str) -> str:
        cells = (
            plain(c).replace("{-}", "$-$") if a == "r" and c != "-" else plain(c)
            for c, a in zip(row, align, strict=True)
        )
        return " & ".join(cells) + r" \\"

    lines = [rf"\noindent\textbf{{{plain(title)}}}"]
    for table in tables:
        long = max((len(row[0]) for row in table.rows), default=0) > 40
        # A page holds about 40 lines, and long labels wrap onto two.
        lines_needed = 2 * len(table.rows) if long else len(table.rows)
        kind = "longtable" if lines_needed > 40 else "tabular"
        first = r"p{0.42\linewidth}" if long else table.align[0]
        last = r"p{0.55\linewidth}" if table.align[-1] == "l" else "r"
        lines += [
            "",
            rf"\medskip\noindent{{\small\begin{{{kind}}}{{{first}{table.align[1:-1]}{last}}}",
        ]
        # A caption inside the table cannot be left behind on the page before.
        caption = (
            rf"\multicolumn{{{len(table.align)}}}{{l}}{{\textbf{{{plain(table.caption)}}}}} \\"
        )
        lines += [caption, r"\toprule"] if table.caption else [r"\toprule"]
        lines += [line(table.heads, table.align), r"\midrule"] if table.heads else []
        lines += [
            *(line(row, table.align) for row in table.rows),
            r"\bottomrule",
            rf"\end{{{kind}}}}}",
        ]
    return "\n".join([*lines, *(f"\n\\smallskip\\noindent {plain(note)}" for note in notes)]) + "\n"
