"""Tables of numbers in CSV and text files."""

import csv
import re
import unicodedata
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import webencodings

from latentinv.data.formats.stored import Stored
from latentinv.errors import InputError

MOST_BYTES = 2**29
TRIED_LINES = 400
NUMBER = re.compile(r"[+-]?((?!0\d)\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|[+-]?(nan|inf)", re.IGNORECASE)
THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
MISSING = re.compile(r"#[A-Z/0]+[!?]|#?N/?A|null|none|-+", re.IGNORECASE)


class Dialect(NamedTuple):
    delimiter: str
    decimal_comma: bool

    def cells(self, line: str) -> list[str]:
        """A line's cells, without the empty ones at its ends."""
        line = line.strip(" " + self.delimiter)
        line = " ".join(line.split()) if self.delimiter == " " else line
        (cells,) = csv.reader([line], delimiter=self.delimiter, skipinitialspace=True)
        return [cell.strip() for cell in cells]

    def number(self, cell: str) -> str | None:
        """The cell as Python writes numbers, if it is one."""
        if self.decimal_comma and "." in cell:
            return None
        cell = cell.replace(",", ".") if self.decimal_comma else cell
        return cell if NUMBER.fullmatch(cell) else None


DIALECTS = [Dialect(sign, comma) for comma in (False, True) for sign in ",;\t |"]


def open_text(path: Path, key: str | None) -> Stored:
    """Titles, a header, columns of text and a column or row that only counts are left out.

    `key` picks a column, by its header or by its number from 1.
    """
    if (size := path.stat().st_size) > MOST_BYTES:
        raise InputError(f"{path} has {size:,} bytes, and text is read up to {MOST_BYTES:,}")
    text = webencodings.decode(path.read_bytes(), "utf-8")[0]
    text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    filled = {n: line for n, line in enumerate(text.splitlines(), 1) if line.strip(',;\t |"\x1a')}
    lines = {n: line for n, line in filled.items() if not _comment(line.lstrip())}
    if not lines:
        raise InputError(f"{path} is empty")
    dialect = _dialect(path, [*lines.values()][:TRIED_LINES])
    headers, values = _table(path, lines, dialect)
    if key is not None:
        comments = [
            dialect.cells(line.lstrip("#% ")) for n, line in filled.items() if n not in lines
        ]
        headers += [cells for cells in comments if len(cells) == values.shape[1]]
        headers.append([str(number) for number in range(1, values.shape[1] + 1)])
        if not (places := [names.index(key) for names in headers if key in names]):
            raise InputError(f"{path} has the columns {', '.join(headers[0][:12])}, and no {key!r}")
        values = values[:, places[:1]]
    elif min(values.shape) > 1:
        values = values[1:] if _counts(values[0], values[1:]) and not headers else values
        values = values[:, 1:] if _counts(values[:, 0], values[:, 1:]) else values
    return Stored.of(path, values, "table")


def _comment(line: str) -> bool:
    return line[0] in "#%" and not MISSING.match(line)


def _counts(line: np.ndarray, rest: np.ndarray) -> bool:
    counting = len(line) > 2 and line[0] in (0, 1) and (np.diff(line) == 1).all()
    return bool(counting and (len(line) > 8 or (rest % 1).any()))


def _dialect(path: Path, lines: list[str]) -> Dialect:
    """The one under which the lines are a table of numbers."""

    def share(dialect: Dialect) -> float:
        """That of the cells which are numbers, where a line is not more like a title."""
        rows = [[bool(dialect.number(cell)) for cell in dialect.cells(line)] for line in lines]
        return sum(sum(row) / len(row) for row in rows if all(row) or len(row) == len(rows[-1]))

    best, single = max(DIALECTS, key=share), Dialect(";", True)
    commas = [
        cell for line in lines for cell in best.cells(line) if "," in cell and best.number(cell)
    ]
    if commas and ";" not in lines[-1] and all(THOUSANDS.fullmatch(cell) for cell in commas):
        raise InputError(
            f"{path}: the comma in {commas[0]!r} could mark decimals or thousands; save it without"
        )
    # Whole numbers with one comma in each line are two columns, or one with decimal commas.
    if (
        best == Dialect(",", False)
        and len(best.cells(lines[-1])) == 2
        and share(single) >= share(best)
    ):
        if titles := [best.cells(line) for line in lines if not single.number(line.strip())]:
            return best if len(titles[-1]) == 2 else single
        if all("," in line and not line.startswith("-0,") for line in lines):
            raise InputError(
                f"{path}: {lines[0]!r} could be two whole numbers or one with a decimal comma; "
                "add a header line"
            )
        return single
    return best


def _table(
    path: Path, lines: dict[int, str], dialect: Dialect
) -> tuple[list[list[str]], np.ndarray]:
    """The lines of the header, and the values. The last line shows which columns hold numbers."""
    rows = [(number, dialect.cells(line)) for number, line in lines.items()]
    numeric = [bool(dialect.number(cell) or MISSING.fullmatch(cell)) for cell in rows[-1][1]]
    if not any(numeric):
        raise InputError(f"{path} holds no table of numbers; its last line is {rows[-1][1]}")
    headers: list[list[str]] = []
    values: list[np.ndarray] = []
    for line, cells in rows:
        numbers = [dialect.number(cell) for cell in cells]
        if [*map(bool, numbers)] == numeric:
            values.append(np.array([*filter(None, numbers)], dtype=float))
            continue
        fits, some = len(cells) == len(numeric), sum(map(bool, numbers))
        # What stands above the table is a title or a header, unless it is a row with a flaw.
        flawed = 2 * some > len(cells) or (fits and some and (numbers[0] or headers))
        if values or MISSING.fullmatch(cells[0]) or (flawed and not _numbered(cells)):
            if not fits:
                raise InputError(
                    f"{path}, line {line}: found {len(cells)} cells, not {len(numeric)}"
                )
            column = next(i for i, own in enumerate(numbers) if bool(own) != numeric[i])
            line, cells = (line, cells) if numeric[column] else rows[-1]
            raise InputError(f"{path}, line {line}: found {cells[column]!r}, which is no number")
        if len(numeric) - len(cells) in (0, 1):
            headers.append([*compress(cells if fits else ["", *cells], numeric)])
    return headers, np.stack(values)


def _numbered(cells: list[str]) -> bool:
    """Whether these are the column names that pandas gives an array."""
    return cells == [str(number) for number in range(len(cells))]
