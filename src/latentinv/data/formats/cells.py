"""Splitting the lines of a text file into cells, and finding those that are numbers."""

import csv
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

import webencodings

from latentinv.errors import InputError

MOST_BYTES = 2**29
TRIED_LINES = 400
NUMBER = re.compile(r"[+-]?((?!0\d)\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|[+-]?(nan|inf)", re.IGNORECASE)
THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
MISSING = re.compile(r"#[A-Z/0]+[!?]|#?N/?A|null|none|-+", re.IGNORECASE)


class Row(NamedTuple):
    """A line's cells up to its last filled one. `numbers` has None for each that is no number."""

    line: int
    cells: list[str]
    numbers: list[float | None]


class Dialect(NamedTuple):
    delimiter: str
    decimal_comma: bool

    def cells(self, line: str) -> list[str]:
        line = (
            " ".join(line.split()) if self.delimiter == " " else line.rstrip(" " + self.delimiter)
        )
        (cells,) = csv.reader([line], delimiter=self.delimiter, skipinitialspace=True)
        return [cell.strip() for cell in cells]

    def number(self, cell: str) -> float | None:
        if self.decimal_comma and "." in cell:
            return None
        cell = cell.replace(",", ".") if self.decimal_comma else cell
        return float(cell) if NUMBER.fullmatch(cell) else None


DIALECTS = [Dialect(sign, comma) for comma in (False, True) for sign in ",;\t |"]


def read_rows(path: Path) -> tuple[list[Row], list[list[str]]]:
    """The lines that are not blank, and apart from them the cells of each comment."""
    if (size := path.stat().st_size) > MOST_BYTES:
        raise InputError(f"{path} has {size:,} bytes, and text is read up to {MOST_BYTES:,}")
    text = webencodings.decode(path.read_bytes(), "utf-8")[0]
    text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    filled = {n: line for n, line in enumerate(text.splitlines(), 1) if line.strip(',;\t |"\x1a')}
    lines = {n: line for n, line in filled.items() if not _is_comment(line.lstrip())}
    if not lines:
        raise InputError(f"{path} is empty")
    dialect = _dialect(path, [*lines.values()][:TRIED_LINES])
    cells = {
        n: dialect.cells(line if n in lines else line.lstrip("#% ")) for n, line in filled.items()
    }
    rows = [Row(n, cells[n], [*map(dialect.number, cells[n])]) for n in lines]
    return rows, [cells[n] for n in filled if n not in lines]


def _is_comment(line: str) -> bool:
    return line.startswith(("#", "%")) and not MISSING.match(line)


def _dialect(path: Path, lines: list[str]) -> Dialect:
    """The one under which the lines are a table of numbers."""

    def numeric(dialect: Dialect, line: str) -> list[bool]:
        return [dialect.number(cell) is not None for cell in dialect.cells(line) if cell]

    def share(dialect: Dialect) -> float:
        """That of the cells which are numbers, where a line is not more like a title."""
        rows = [numeric(dialect, line) or [False] for line in lines]
        return sum(sum(row) / len(row) for row in rows if all(row) or len(row) == len(rows[-1]))

    # Commas and spaces also occur within cells, so any other delimiter wins a tie.
    best = max(DIALECTS, key=lambda own: (share(own), own.delimiter in {*lines[-1]} - {*", "}))
    cells, single = [cell for line in lines for cell in best.cells(line)], Dialect(";", True)
    commas = [cell for cell in cells if "," in cell and best.number(cell) is not None]
    if commas and ";" not in lines[-1] and all(THOUSANDS.fullmatch(cell) for cell in commas):
        raise InputError(
            f"{path}: the comma in {commas[0]!r} could mark decimals or thousands; save it without"
        )
    # Whole numbers with one comma in each line are two columns, or one with decimal commas.
    if best != DIALECTS[0] or len(best.cells(lines[-1])) != 2 or share(single) < share(best):
        return best
    if titles := [best.cells(line) for line in lines if numeric(single, line) != [True]]:
        return best if len(titles[-1]) == 2 else single
    if all("," in line and not line.startswith("-0,") for line in lines):
        raise InputError(
            f"{path}: {lines[0]!r} could be two whole numbers or one with a decimal comma; "
            "add a header line"
        )
    return single
