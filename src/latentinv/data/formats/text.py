"""Tables in CSV and text files: which of their rows and columns are data."""

import re
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from latentinv.data.formats.cells import MISSING, Row, read_rows
from latentinv.data.formats.stored import Stored
from latentinv.errors import InputError

RANGE = re.compile(r"([A-Z]{1,3})(\d+)(?::([A-Z]{1,3})(\d+))?")
AXIS = re.compile(
    r"$|(t|time|timestamp|index|id|frame|wavelength|frequency)(\W|_|$)", re.IGNORECASE
)
NAMES = re.compile(r"(file|file.?name|name|path)s?", re.IGNORECASE)


def open_text(path: Path, key: str | None) -> Stored:
    """Titles, headers in words and columns of text are left out.

    `key` picks a column, by its header or by its number from 1, or cells as a spreadsheet names
    them. Otherwise, numbers at an edge that may only label the others give several `readings`.
    """
    rows, comments = read_rows(path)
    cells = RANGE.fullmatch(key or "")
    if cells and not any(key in own for own in (*comments, *(row.cells for row in rows))):
        across = slice(_column(cells[1]), _column(cells[3]) + 1 if cells[3] else None)
        picked = [row for row in rows if int(cells[2]) <= row.line <= int(cells[4] or row.line)]
        values = _table(path, [Row(n, own[across], found[across]) for n, own, found in picked])[1]
        return Stored.of(path, values, "table", names=_names(rows[0].cells, picked[-len(values) :]))
    columns, values = _table(path, rows)
    above, rows = [row.cells for row in rows[: -len(values)]], rows[-len(values) :]
    header = next((own for own in above if len(own) > columns[-1]), [])
    if key is None:
        spans = _spans(header, columns, rows, values)
    else:
        # R leaves the first column out of its header.
        headers = [[""] * (len(own) == columns[-1]) + own for own in above + comments]
        titles = [[own[c] for c in columns] for own in headers if len(own) > columns[-1]]
        titles.append([str(number) for number in range(1, len(columns) + 1)])
        if not (spans := [[own.index(key)] for own in titles if key in own][:1]):
            raise InputError(f"{path} has the columns {', '.join(titles[0][:12])}, and no {key!r}")
    counts = _counts([rows[0].cells[c] for c in columns]) and (not header or len(columns) > 2)
    axis = not header and (_is_axis(values[0]) or _is_axis(values[0, 1:]))
    names, readings = _names(header, rows), {}
    for start, span in product(range(1 + (len(rows) > 1 and (counts or axis))), spans):
        part, last = values[start:, span], columns[span[-1]]
        place = f"{_letters(columns[span[0]])}{rows[start].line}"
        place += f":{_letters(last)}{rows[-1].line}" if last != columns[-1] else ""
        advice = f"key={place} for {len(part)} rows of {len(span)}"
        readings[advice] = Stored.of(path, part, "table", names=names[start:])
    return replace(next(iter(readings.values())), readings=readings)


def _table(path: Path, rows: list[Row]) -> tuple[list[int], np.ndarray]:
    """The columns that hold numbers, as the last line shows them, and the values in them."""
    last = rows[-1] if rows else Row(0, [], [])
    columns = [
        c
        for c, own in enumerate(last.cells)
        if last.numbers[c] is not None or MISSING.fullmatch(own)
    ]
    if not columns:
        raise InputError(f"{path} holds no table of numbers; its last line is {last.cells}")
    values: list[list[float | None]] = []
    for place, (line, cells, numbers) in enumerate(rows):
        found = [c for c, number in enumerate(numbers) if number is not None]
        if not values and _is_pandas_header(cells) and last.cells[0]:
            continue
        if found == columns:
            values.append([numbers[c] for c in columns])
            continue
        # What stands above the table is a title or a header, unless it is a row with a flaw.
        fits = len(cells) == len(last.cells)
        flawed = 2 * len(found) > sum(map(bool, cells)) or (
            fits and found and (place or 0 in found)
        )
        # A dash may stand in a line of units.
        missing = any(MISSING.fullmatch(own) for own in cells[:1] + [c.strip("-") for c in cells])
        if values or flawed or missing:
            column = min({*found} ^ {*columns})
            line, cells, _ = last if column in found else rows[place]
            cell = cells[column] if column < len(cells) else ""
            raise InputError(
                f"{path}, line {line}: found {cell!r} in column {_letters(column)}, which is no "
                "number; fill every cell, or give the first cell of the data as in key=B2"
            )
    return columns, np.array(values, dtype=float).reshape(-1, len(columns))


def _spans(
    header: list[str], columns: list[int], rows: list[Row], values: np.ndarray
) -> list[list[int]]:
    """The places in `columns` that may be the data: all, or all but an index or a time axis."""
    titles = [header[c] if header else "?" for c in columns]
    span = [place for place, title in enumerate(titles) if not NAMES.fullmatch(title)]
    counts = len(rows) > 1 and _counts([row.cells[columns[0]] for row in rows])
    if len(span) > 1 and not titles[0] and (counts or _is_pandas_header(header)):
        span, counts = span[1:], False
    if len(span) < 2:
        return [span]
    first, last = (
        AXIS.match(titles[end]) or _is_axis(values[:, end]) for end in (span[0], span[-1])
    )
    first = (
        first or counts or _is_axis(values[:, span[0]], least=3) or _is_axis(values[1:, span[0]])
    )
    return [span, *[span[1:]] * bool(first), *[span[:-1]] * bool(last)]


def _counts(cells: list[str]) -> bool:
    """Whether the cells count from 0, or three or more from 1, as automatic labels do."""
    start = int(len(cells) > 2 and cells[0] == "1")
    return cells == [str(number) for number in range(start, start + len(cells))]


def _is_pandas_header(cells: list[str]) -> bool:
    return cells[:2] == ["", "0"] and _counts(cells[1:])


def _is_axis(values: np.ndarray, least: int = 5) -> bool:
    """Whether there are at least so many values, and they could be the times of samples."""
    steps = np.diff(values)
    if len(values) < least or not steps.all():
        return False
    even = np.allclose(steps, steps.mean(), rtol=0.05, atol=0)
    # A few values may rise, or be evenly spaced, by chance.
    rising = (steps > 0).all()
    return bool(even or rising if len(values) > 4 else even and rising and values[0] >= 0)


def _names(header: list[str], rows: list[Row]) -> tuple[str, ...]:
    """Each row's name: from a column so headed, or else from the first of distinct texts."""
    named = [c for c, title in enumerate(header) if NAMES.fullmatch(title)]
    for column in named + [c for c, number in enumerate(rows[-1].numbers) if number is None]:
        names = tuple("".join(row.cells[column : column + 1]) for row in rows)
        if column in named or (all(names) and (len({*names}) == len(names) or "." in names[0])):
            return names
    return ()


def _column(letters: str) -> int:
    """A spreadsheet's column A is 0, and AA is 26."""
    return 26 * (_column(letters[:-1]) + 1) + ord(letters[-1]) - ord("A") if letters else -1


def _letters(column: int) -> str:
    return _letters(column // 26 - 1) + chr(ord("A") + column % 26) if column >= 0 else ""
