"""Delimited text, as people and spreadsheets save it."""

import csv
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from corgail_lightning.core.errors import UserError
from corgail_lightning.demos.arrays import IRRELEVANT, NAMES, Columns, plain
from corgail_lightning.demos.demonstrations import Demonstrations
from corgail_lightning.demos.formats.tables import find_columns, from_table

MAX_TEXT_BYTES = 2 * 2**30
SEPARATORS = ("\t", ";", "|", ",", " ")
SNIFFED_LINES = 50
FLAG_ROLES = ("starts", "terminated", "truncated", "done")
FLAGS = {"true": "1", "yes": "1", "false": "0", "no": "0", "": "0"}
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf)$", re.IGNORECASE)


def _split(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _numeric_share(cells: list[str]) -> float:
    filled = [cell for cell in cells if cell]
    return sum(bool(_NUMBER.match(cell)) for cell in filled) / max(len(filled), 1)


def _find_separator(lines: list[str]) -> str:
    """The one that cuts the lines into several cells, and the most of those into numbers."""

    def quality(separator: str) -> float:
        rows = [_split(line, separator) for line in lines]
        return sum(_numeric_share(row) for row in rows if len(row) > 1)

    best = max(SEPARATORS, key=quality)
    return best if quality(best) >= len(lines) / 10 else SEPARATORS[0]


class TextTable:
    """Skips blank rows, comments and titles. Cells become numbers only when they are asked for."""

    def __init__(self, path: Path, is_header: Callable[[list[str]], bool]) -> None:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise UserError(f"A text table may take up to {MAX_TEXT_BYTES // 2**30} GiB.")
        raw = path.read_bytes()
        self._all_lines = (
            raw.decode(json.detect_encoding(raw), errors="replace")
            .replace("\N{MINUS SIGN}", "-")
            .splitlines()
        )
        self._kept = [i for i, line in enumerate(self._all_lines) if line.strip(' \t,;|"`\0\x1a')]
        lines = [self._all_lines[index] for index in self._kept]
        self._separator = _find_separator(lines[-SNIFFED_LINES:])
        rows = [_split(line.lstrip("#"), self._separator) for line in lines[:SNIFFED_LINES]]
        header = next((i for i, row in enumerate(rows) if is_header(row)), None)
        has_header = header is not None
        if header is None:
            header = self._header_above_numbers(rows)
            has_header = header >= 0 and len(rows[header]) >= len(rows[-1]) - (not rows[-1][-1])
        self._kept = [i for i in self._kept[header + 1 :] if self._all_lines[i][:2] != "# "]
        if not self._kept:
            raise UserError("The table has no rows.")
        first = _split(self._all_lines[self._kept[0]], self._separator)
        self.names = rows[header] if has_header else [str(i) for i in range(len(first))]
        self.width = len(first) - (not first[-1])  # A separator may end every line.
        self._table = self._parse(len(first))
        self._marks: dict[str, str] = {}

    @staticmethod
    def _header_above_numbers(rows: list[list[str]]) -> int:
        """The last line that is not data, or -1."""
        labels = [cell for cell in rows[0] if cell] if rows else []
        fractions = any(re.search("[.,]", cell) for row in rows for cell in row)
        if fractions and len(labels) > 1 and labels == [str(i) for i in range(len(labels))]:
            return 0  # pandas numbers the columns. Among whole numbers, this could be a row.
        for index, row in enumerate(rows):
            # A full row with any number in it is data: a bad cell must be reported, not skipped.
            full = len(row) == len(rows[-1]) and all(row)
            if _numeric_share(row) > (0 if full else 0.5):
                return index - 1
        raise UserError("The table has no rows of numbers.")

    def _parse(self, width: int) -> Any:
        import pyarrow as pa
        from pyarrow import csv as arrow_csv

        lines = [self._all_lines[index] for index in self._kept]
        if self._separator == " ":
            lines = [" ".join(line.split()) for line in lines]
        text = "\n".join(lines).replace(f'{self._separator} "', f'{self._separator}"') + "\n"
        names = [str(index) for index in range(width)]
        named = len(self.names) - (not self.names[-1])
        try:
            if not self.width <= len(self.names) or named > width:
                raise pa.ArrowInvalid("The header and the rows differ in width.")
            return arrow_csv.read_csv(
                pa.BufferReader(text.encode()),
                arrow_csv.ReadOptions(column_names=names),
                arrow_csv.ParseOptions(delimiter=self._separator),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid as error:
            expected = width if self.width <= len(self.names) and named <= width else named
            for index, line in zip(self._kept, lines, strict=True):
                if (found := len(_split(line, self._separator))) != expected:
                    raise UserError(
                        f"Line {index + 1} has {found} cells, not {expected}. (Between commas, a "
                        "decimal comma needs quotes.)"
                    ) from error
            raise

    def _place(self, row: int, column: int) -> str:
        value = self._table.column(column)[row].as_py().strip()
        return f"{value!r} on line {self._kept[row] + 1}, in column {self.names[column]!r}"

    def column(self, index: int, role: str) -> np.ndarray:
        import pyarrow as pa
        from pyarrow import compute

        cells = compute.utf8_trim(self._table.column(index), ' \t"\xa0')
        if role in ("episode", *FLAG_ROLES):  # Few distinct values, which may be words.
            coded = cells.combine_chunks().dictionary_encode()
            if role == "episode":
                if (blank := compute.index(cells, "").as_py()) >= 0:
                    raise UserError(f"The episode is missing: {self._place(blank, index)}.")
                return coded.indices.to_numpy()
            words = [FLAGS.get(word.lower(), word) for word in coded.dictionary.to_pylist()]
            cells = pa.array(words).take(coded.indices)
        for mark in ",.":
            if (row := compute.index(compute.match_substring(cells, mark), True).as_py()) >= 0:
                self._marks.setdefault(mark, self._place(row, index))
        if len(self._marks) > 1:
            raise UserError(
                f"The decimal mark is ambiguous: there is {' and '.join(self._marks.values())}. "
                "Save the numbers with one decimal mark and no thousands separator."
            )
        if "," in self._marks:
            cells = compute.replace_substring(cells, ",", ".")
        try:
            return np.array(cells.cast(pa.float64()))
        except pa.ArrowInvalid as error:
            row = next((i for i, c in enumerate(cells.to_pylist()) if not _NUMBER.match(c)), 0)
            raise UserError(f"There is no number in {self._place(row, index)}.") from error


def read_text_table(path: Path, limit: int | None, columns: Columns) -> Demonstrations:
    def is_header(cells: list[str]) -> bool:
        if any(
            isinstance(name, int) for name in np.ravel(columns.get("observations", [])).tolist()
        ):
            return False
        try:
            found = find_columns(cells, "observations", columns)
        except UserError:
            return False
        return bool(found) and sum(map(bool, cells)) > 1

    table = TextTable(path, is_header)
    return from_table(table.names, table.column, columns)


def read_text_matrix(path: Path) -> np.ndarray:
    """A table that holds nothing but observations, or nothing but actions."""
    table = TextTable(path, lambda cells: False)
    names = [plain(name) for name in table.names[: table.width]]
    wanted = [
        i for i, name in enumerate(names) if not (IRRELEVANT.match(name) or name in NAMES["step"])
    ]
    if not wanted:
        raise UserError(
            f"No column holds data under the header {table.names}. Keep one header row."
        )
    return np.column_stack([table.column(index, "observations") for index in wanted])
