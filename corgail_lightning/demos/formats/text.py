"""Delimited text, as people and spreadsheets save it."""

import csv
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from corgail_lightning.core.errors import UserError
from corgail_lightning.demos.formats.opening import read_text
from corgail_lightning.demos.names import FLAG_ROLES, FLAG_WORDS, IRRELEVANT, NAMES, plain
from corgail_lightning.demos.roles import Columns, listed, names_role
from corgail_lightning.demos.tree import Deferred, NoDemonstrations, Table

SEPARATORS = ("\t", ";", "|", ",", " ")
SNIFFED_LINES = 50
_LIST = re.compile(r"(array\(|tensor\()?\[|tensor\(|\(.*, ")  # "(5)" is an accountant's -5.
_MISSING = re.compile(r"n/?a$|null$|none$|#", re.IGNORECASE)
_WRAPPED = re.compile(r'[^"]*\]"')  # It closes a list that it did not open.
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf)$", re.IGNORECASE)


def _split(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _is_list(cell: str) -> bool:
    return bool(_LIST.match(cell)) and cell.endswith(("]", ")")) and bool(re.search(r"\d", cell))


def _items(cell: str) -> list[str]:
    bare = re.sub(r"array|tensor|dtype=[\w.]+|np\.[a-z]+\d*", "", cell)
    if "." not in bare and re.search(r"\d(; *|,? +)-?\d", bare):
        bare = re.sub(r"(?<=\d),(?=\d)", ".", bare)  # Decimal commas, as something else separates.
    return re.findall(r"[^][(),;\s]+", bare)


def _numeric_share(cells: list[str]) -> float:
    filled = [cell for cell in cells if cell]
    return sum(bool(_NUMBER.match(cell) or _is_list(cell)) for cell in filled) / max(len(filled), 1)


def _find_separator(lines: list[str]) -> str:
    """The one that cuts the lines into several cells, and the most of those into numbers."""
    lines = [re.sub(r"\[[^][]*\]", "0", line) for line in lines]  # Lists have their own.

    def quality(separator: str) -> float:
        rows = [_split(line, separator) for line in lines]
        return sum(_numeric_share(row) for row in rows if len(row) > 1)

    best = max(SEPARATORS, key=quality)
    return best if quality(best) >= len(lines) / 10 else SEPARATORS[0]


def _rows_of(text: str) -> list[str]:
    """NumPy wraps a long array over lines. Those are joined, and left blank to keep the count."""
    lines = text.splitlines()
    if '"[' in text:
        for index in range(len(lines) - 1, 0, -1):
            if lines[index][:1] == " " and _WRAPPED.match(lines[index]):
                lines[index - 1 : index + 1] = lines[index - 1] + lines[index], ""
    return lines


class TextTable:
    """Skips blank rows, comments and titles. Cells become numbers only when they are asked for."""

    def __init__(self, path: Path, is_header: Callable[[list[str]], bool]) -> None:
        self._all_lines = _rows_of(read_text(path).replace("\N{MINUS SIGN}", "-"))
        self._kept = [i for i, line in enumerate(self._all_lines) if line.strip(' \t,;|"`\0\x1a')]
        lines = [self._all_lines[index] for index in self._kept]
        self._separator = _find_separator(lines[-SNIFFED_LINES:])
        rows = [_split(line.lstrip("#"), self._separator) for line in lines[:SNIFFED_LINES]]
        header = next((i for i, row in enumerate(rows) if is_header(row)), None)
        has_header = header is not None
        if header is None:
            header = self._header_above_numbers(rows)
            width = len(rows[-1]) - (not rows[-1][-1])
            # A title may be padded to the table's width. Only an index column goes without a name.
            has_header = header >= 0 and len(rows[header]) >= width and all(rows[header][1:width])
        self._kept = [i for i in self._kept[header + 1 :] if self._all_lines[i][:2] != "# "]
        if not self._kept:
            raise NoDemonstrations("The table has no rows.")
        first = _split(self._all_lines[self._kept[0]], self._separator)
        units = not _numeric_share(first) and not any(map(_MISSING.match, first))
        if has_header and units and len(self._kept) > 1 and len(first) > 1:
            del self._kept[0]
            first = _split(self._all_lines[self._kept[0]], self._separator)
        self.names = rows[header] if has_header else [str(i) for i in range(len(first))]
        self.width = len(first) - (not first[-1])  # A separator may end every line.
        self._table = self._parse(len(first))
        self.rows = len(self._kept)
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
        raise NoDemonstrations("The table has no rows of numbers.")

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

    def first_list(self, index: int) -> list[str] | None:
        """The items of a column's first cell, if that is a list."""
        cell = self._table.column(index)[0].as_py().strip(' \t"')
        return _items(cell) if _is_list(cell) else None

    def _lists(self, cells: Any, index: int) -> np.ndarray:
        """Cells such as "[0.5, 1]", or "[0.5 1. ]" as NumPy prints them."""
        values = np.empty((len(cells), len(self.first_list(index) or ())))
        for row, cell in enumerate(cells.to_pylist()):
            try:
                values[row] = np.array(_items(cell), float).reshape(values.shape[1])
            except ValueError as error:
                raise UserError(
                    f"There is no list of {values.shape[1]} numbers in {self._place(row, index)}."
                ) from error
        return values

    def column(self, index: int, role: str) -> np.ndarray:
        import pyarrow as pa
        from pyarrow import compute

        cells = compute.utf8_trim(self._table.column(index), ' \t"\xa0')
        if self.first_list(index) is not None:
            return self._lists(cells, index)
        if role in ("episode", "env", *FLAG_ROLES):  # Few distinct values, which may be words.
            coded = cells.combine_chunks().dictionary_encode()
            if role not in FLAG_ROLES:
                if (blank := compute.index(cells, "").as_py()) >= 0:
                    raise UserError(f"The {role} is missing: {self._place(blank, index)}.")
                return coded.indices.to_numpy()
            words = [FLAG_WORDS.get(word.lower(), word) for word in coded.dictionary.to_pylist()]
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


def read_text_table(path: Path, columns: Columns) -> Table:
    by_position = any(isinstance(name, int) for name in listed(columns.get("observations")))

    def is_header(cells: list[str]) -> bool:
        filled = [cell for cell in cells if cell]
        if by_position or len(filled) < 2 or _numeric_share(cells) > 0.5:
            return False
        return names_role(filled, "observations", columns)

    text, table = TextTable(path, is_header), Table()
    for index, name in enumerate(text.names[: text.width + 1]):
        if index == text.width and not name:
            break
        items = text.first_list(index)
        shape = (text.rows, *([] if items is None else [len(items)]))
        if name and name in table:
            error = UserError(f"Two columns have the same name, {name!r}.")
            table[name] = Deferred.failing(error, "(twice)")
        unique = f"unnamed {index}" if not name or name in table else name
        table[unique] = Deferred(partial(text.column, index), shape)
    return table


def read_text_matrix(path: Path, role: str) -> np.ndarray:
    """A table that holds nothing but one role."""
    table = TextTable(path, lambda cells: False)
    names = [plain(name) for name in table.names[: table.width]]
    wanted = [
        i for i, name in enumerate(names) if not (IRRELEVANT.match(name) or name in NAMES["step"])
    ]
    if len(names) == 1 and role not in ("observations", "actions"):
        wanted = [0]
    if not wanted:
        raise UserError(
            f"No column holds data under the header {table.names}. Keep one header row."
        )
    return np.column_stack([table.column(index, role) for index in wanted])
