"""Delimited text with a header line, as spreadsheets, editors and other programs save it."""

import csv
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count, islice
from pathlib import Path
from typing import TextIO

import numpy as np

from fasttri.data.columns import Columns, Table, get_standard_name, is_event_id
from fasttri.errors import FasttriError

_SEPARATORS = (",", ";", "\t", "|", " ")
_COMMENT_PATTERN = re.compile(
    r"\s*#(?!N/A|[A-Z/0]+[!?])"
)  # but not a spreadsheet's #N/A or #DIV/0!
_BOOLEAN_VALUES = {"true": 1.0, "false": 0.0}
_MAX_HEADER_LINE = 1000  # lines
_FULL_HEADER_NAME_COUNT = 6  # known names; a title may mention a few


def read_text_table(path: Path) -> Table:
    """Open the text table at `path`. The header is the line with the most known column names."""
    with _open_text(path) as stream:
        header_line, separator, header = _find_header(islice(stream, _MAX_HEADER_LINE))

    def fetch(names: list[str]) -> Columns:
        with _open_text(path) as stream:
            lines = (
                "" if _COMMENT_PATTERN.match(x) else x for x in islice(stream, header_line, None)
            )
            rows = enumerate(_split_lines(lines, separator), header_line + 1)
            return _parse_columns(rows, header, names, separator, table.row_mask)

    table = Table([name for name in header if name], fetch)
    return table


def _open_text(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="replace")


def _split_lines(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    if separator == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _find_header(lines: Iterable[str]) -> tuple[int, str, list[str]]:
    max_count, best_header = 1, None
    for line_number, line in enumerate(lines, 1):
        for separator in _SEPARATORS:
            cells = [cell.strip() for cell in next(_split_lines([line.lstrip("#% ")], separator))]
            known_count = sum(get_standard_name(cell) is not None for cell in cells)
            # A comment may list the columns too; the later line is then the header.
            if known_count > max_count or (
                best_header and known_count == max_count and line_number > best_header[0]
            ):
                max_count, best_header = known_count, (line_number, separator, cells)
        if (
            best_header
            and max_count >= _FULL_HEADER_NAME_COUNT
            and line_number > best_header[0]
            and line.strip()[:1] not in "#"
        ):
            break
    if best_header is None:
        raise FasttriError(
            "no header line names its columns (such as mass_1, mass_ratio, redshift), and it is "
            "in no other format that fasttri reads."
        )
    return best_header


def _parse_columns(
    rows: Iterable[tuple[int, list[str]]],
    header: list[str],
    names: list[str],
    separator: str,
    row_mask: np.ndarray | None,
) -> Columns:
    """Parse the columns `names`. Where `row_mask` is False, an invalid cell becomes NaN."""
    column_indices = [header.index(name) for name in names]
    min_cell_count = max(index for index, name in enumerate(header) if name) + 1
    parse_number = _NumberParser(separator)
    # Event names are only compared, so each is mapped to an integer id.
    event_ids: dict[str, int] = defaultdict(count().__next__)
    parsers = [event_ids.__getitem__ if is_event_id(n) else parse_number for n in names]
    values = array("d")
    for line_number, cells in rows:
        if not "".join(cells).strip():
            continue
        if len(cells) < min_cell_count or any(map(str.strip, cells[len(header) :])):
            raise FasttriError(
                f"line {line_number} has {len(cells)} values, but the header has {min_cell_count}."
            )
        for name, column_index, parse in zip(names, column_indices, parsers, strict=True):
            try:
                values.append(parse(cells[column_index]))
            except ValueError as error:
                if row_mask is None or row_mask[len(values) // len(names)]:
                    raise FasttriError(f"line {line_number}, column '{name}': {error}") from None
                values.append(np.nan)
    return dict(zip(names, np.reshape(values, (-1, len(names))).T, strict=True))


class _NumberParser:
    """Parser of numeric cells, with a decimal point or a decimal comma but never both."""

    def __init__(self, separator: str) -> None:
        self.decimal_mark = "." if separator == "," else ""

    def __call__(self, cell: str) -> float:
        if not self.decimal_mark:
            self.decimal_mark = "." if "." in cell else "," if "," in cell else ""
        try:
            if self.decimal_mark == "," and "." in cell:
                raise ValueError
            return float(cell.replace(",", ".") if self.decimal_mark == "," else cell)
        except ValueError:
            if cell.strip().lower() in _BOOLEAN_VALUES:
                return _BOOLEAN_VALUES[cell.strip().lower()]
            raise FasttriError(
                f"'{cell.strip()}' is not a number in the format 1234{self.decimal_mark or '.'}5."
                if cell.strip()
                else "the cell is empty."
            ) from None
