"""Tables as CSV, Markdown, LaTeX and in the terminal. A user's text stays text in each."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table

_LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After \\, a bracket or a star would be read as its option.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "Δ": r"$\Delta$",
}


def as_csv(rows: Iterable[Iterable[Any]]) -> str:
    """Text that a spreadsheet would take for a formula gets a leading quote."""

    def cell(value: Any) -> Any:
        risky = isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value)
        return f"'{value}" if risky else value

    csv.writer(text := io.StringIO()).writerows(map(cell, row) for row in rows)
    return text.getvalue()


class Sheet:
    """A header and rows for people to read, with `texts` columns of text and then numbers."""

    def __init__(self, rows: list[list[str]], texts: int) -> None:
        self.rows = [[re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", own) for own in row] for row in rows]
        self.texts, self.numbers = texts, len(rows[0]) - texts

    def markdown(self) -> str:
        lines = [[re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", own) for own in row] for row in self.rows]
        lines.insert(1, ["---"] * self.texts + ["---:"] * self.numbers)
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def latex(self) -> str:
        """A tabular, which needs the booktabs package."""
        escapes = str.maketrans(_LATEX)

        def line(row: list[str]) -> str:
            cells = [own.translate(escapes) for own in row]
            cells[self.texts :] = (re.sub("^-", "$-$", own) for own in cells[self.texts :])
            return " & ".join(cells) + r" \\"

        head, *body = map(line, self.rows)
        begin = rf"\begin{{tabular}}{{{'l' * self.texts}{'r' * self.numbers}}}"
        lines = [begin, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
        return "\n".join(lines) + "\n"

    def print(self, alarming: Sequence[bool]) -> None:
        table = Table(box=None, pad_edge=False)
        for number, title in enumerate(self.rows[0]):
            table.add_column(title, justify="left" if number < self.texts else "right")
        for row, alarm in zip(self.rows[1:], alarming, strict=True):
            table.add_row(*row, style="red" if alarm else None)
        # A narrow terminal wraps long lines, where Rich would cut the numbers short.
        Console(markup=False, highlight=False, emoji=False, width=10_000).print(table)
