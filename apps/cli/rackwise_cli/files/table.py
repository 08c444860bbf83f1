"""Reads a CSV as spreadsheets save it: any common delimiter, headers in any case, title rows and blank rows."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

from rackwise import units
from rackwise.errors import InvalidArgumentError
from rackwise_cli.files.text import file_error, read_text

_DELIMITERS = ",;\t|"
_TITLE_ROWS = 20
_SCIENTIFIC = re.compile(r"[0-9](\.[0-9]{1,20})?[eE]\+?[0-9]{1,2}")
_FLOAT = re.compile(r"[0-9]{1,20}(\.[0-9]{0,30})?([eE][+-]?[0-9]{1,2})?")
_BLANKS = ("", "nan", "na", "null", "none")


@dataclass(frozen=True, slots=True)
class Row:
    path: Path
    line: int
    cells: dict[str, str]
    comma_may_be_decimal: bool

    def text(self, column: str) -> str:
        return self.cells.get(column, "")

    def number(self, column: str, most: int) -> int:
        return self._read(column, most, units.parse_whole)

    def seconds(self, column: str, most: int) -> int | None:
        """Rounded, since programs write times as floats. None if the cell is blank."""
        if column in self.cells and self.text(column).lower() in _BLANKS:
            return None
        if not self.comma_may_be_decimal and _FLOAT.fullmatch(text := self.text(column)):
            return self._within(column, round(Decimal(text)), most)
        return self._read(column, most, units.parse_amount)

    def real(self, column: str, most: int) -> float:
        if not (text := self.text(column)):
            raise self.error(f"{column} is {'empty' if column in self.cells else 'missing'}")
        if not _FLOAT.fullmatch(plain := text.replace(",", ".", self.comma_may_be_decimal)):
            return float(self._parsed(column, text, units.parse_amount, most))
        self._within(column, round(Decimal(plain)), most)
        return float(plain)

    def _read(self, column: str, most: int, parse: Callable[..., Fraction | int]) -> int:
        text = self.text(column)
        if not text:
            raise self.error(f"{column} is {'empty' if column in self.cells else 'missing'}")
        if _SCIENTIFIC.fullmatch(text):  # R writes 100000 as 1e+05.
            text = f"{Decimal(text).normalize():f}"
        return round(self._parsed(column, text, parse, most))

    def _parsed(self, column: str, text: str, parse: Callable[..., Fraction | int], most: int) -> Fraction | int:
        try:
            number = parse(text, units.COUNT, comma_may_be_decimal=self.comma_may_be_decimal)
        except ValueError as error:
            raise self.error(f"{column} {error}") from None
        self._within(column, round(number), most)
        return number

    def _within(self, column: str, number: int, most: int) -> int:
        if number > most:
            raise self.error(f"{column} is {number}; the limit is {most}")
        return number

    def error(self, problem: str) -> InvalidArgumentError:
        return file_error(self.path, self.line, problem)


def read_table(path: Path, required: Sequence[str]) -> Iterator[Row]:
    lines = io.StringIO(read_text(path)).readlines()
    header_line, delimiter, columns = _find_header(path, lines, required)
    reader = csv.reader(lines[header_line:], delimiter=delimiter, skipinitialspace=delimiter != "\t", strict=True)
    try:
        for raw in reader:
            cells, line = [cell.strip() for cell in raw], header_line + reader.line_num
            if not any(cells):
                continue
            if any(cells[len(columns) :]):
                raise file_error(path, line, f"has {len(cells)} cells, but the header has {len(columns)}")
            yield Row(
                path,
                line,
                dict(zip(columns, cells + [""] * len(columns), strict=False)),
                comma_may_be_decimal=delimiter != ",",
            )
    except csv.Error as error:
        raise file_error(path, header_line + reader.line_num, f"is not valid CSV: {error}") from None


def _find_header(path: Path, lines: list[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    missing = list(required)
    for number, line in enumerate(lines[:_TITLE_ROWS], 1):
        for delimiter in _DELIMITERS:
            columns = ["_".join(cell.strip().strip('"').lower().split()) for cell in line.split(delimiter)]
            missing = min(missing, [name for name in required if name not in columns], key=len)
            if not missing:
                if repeated := [name for name in columns if name and columns.count(name) > 1]:
                    raise file_error(path, number, f"the column {repeated[0]} is given twice")
                return number, delimiter, columns
    raise file_error(path, None, f"has no header with the column{'s' * (len(missing) > 1)} {', '.join(missing)}")
