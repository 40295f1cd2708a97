"""Tables as CSV, Markdown, LaTeX and in the terminal. A user's text stays text in each."""

import csv
import io
import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table

from latentinv.reporting.dashboard.latex import as_latex

# A caption under a narrow table may be so many characters wide, which fits a journal's column.
NARROWEST_CAPTION = 55
FORMULA = r"\s*[=+\-@]|[\t\r]"


def as_csv(rows: Iterable[Iterable[Any]]) -> str:
    """Text that a spreadsheet would take for a formula gets a leading quote."""

    def cell(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and re.match(FORMULA, value) else value

    csv.writer(text := io.StringIO()).writerows(map(cell, row) for row in rows)
    return text.getvalue()


class Sheet:
    """A header and rows for people to read, with `texts` columns of text and then numbers.

    The sentences of the `caption` say what the table holds.
    """

    def __init__(self, rows: list[list[str]], texts: int, caption: Sequence[str] = ()) -> None:
        self.rows = [[_on_one_line(cell) for cell in row] for row in rows]
        self.texts, self.numbers = texts, len(rows[0]) - texts
        self.caption = _on_one_line(" ".join(caption))

    def markdown(self) -> str:
        lines = [[_as_markdown(cell) for cell in row] for row in self.rows]
        lines.insert(1, ["---"] * self.texts + ["---:"] * self.numbers)
        table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
        return table + f"\n{_as_markdown(self.caption)}\n" * bool(self.caption)

    def latex(self) -> str:
        """A tabular, which needs the booktabs package.

        The caption forms its last rows, so that it can stand in any float or box.
        """

        def line(row: list[str]) -> str:
            cells = list(map(as_latex, row))
            cells[self.texts :] = (re.sub("^-", "$-$", own) for own in cells[self.texts :])
            return " & ".join(cells) + r" \\"

        head, *body = map(line, self.rows)
        width = sum(max(map(len, column)) + 2 for column in zip(*self.rows, strict=True))
        caption = [
            rf"\multicolumn{{{len(self.rows[0])}}}{{l}}{{\footnotesize {as_latex(own)}}} \\"
            for own in textwrap.wrap(self.caption, max(width, NARROWEST_CAPTION))
        ]
        begin = rf"\begin{{tabular}}{{{'l' * self.texts}{'r' * self.numbers}}}"
        lines = [begin, r"\toprule", head, r"\midrule", *body, r"\bottomrule", *caption]
        return "\n".join([*lines, r"\end{tabular}", ""])

    def print(self, alarming: Sequence[bool]) -> None:
        table = Table(box=None, pad_edge=False)
        for number, title in enumerate(self.rows[0]):
            table.add_column(title, justify="left" if number < self.texts else "right")
        for row, alarm in zip(self.rows[1:], alarming, strict=True):
            table.add_row(*row, style="red" if alarm else None)
        # A narrow terminal wraps long lines, where Rich would cut the numbers short.
        console = Console(markup=False, highlight=False, emoji=False, width=10_000)
        console.print(table)
        if self.caption:
            console.print(self.caption)


def _on_one_line(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text)


def _as_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", text)
