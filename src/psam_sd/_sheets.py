"""Small tables as people save them: CSV, TSV and Excel."""

import csv
import io
import os
import re
import unicodedata
import zipfile
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow.csv import WriteOptions, write_csv

from psam_sd import _limits
from psam_sd._errors import InputError, closest, quoted
from psam_sd._logging import logger

Grid = list[list[str]]

SHEET_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
_WORKBOOKS = {".xlsx", ".xlsm"}
_TABBED = {".tsv", ".txt"}
_SEPARATORS = "\t;,|"
# Spreadsheets run text that starts with one of these, unless an apostrophe comes first.
_FORMULA = r"'*[=+\-@\t\r]"
_MISSING = {"", "na", "n/a", "#n/a", "nan", "none", "null", "<na>"}


def plain(text: object) -> str:
    """Reduce a heading or name to what tells it apart: its letters and digits, in lower case."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", str(text)).casefold())


def is_missing(value: object) -> bool:
    """Whether a field is empty, in any of the ways that R, pandas and Excel write it."""
    return str(value).strip().casefold() in _MISSING


def to_number(value: object) -> float | None:
    """The number in a field, with a decimal point or comma, or None if it holds something else."""
    text = str(value).replace("−", "-")
    # Where a number has two kinds of separator, the first is of thousands.
    if grouped := re.fullmatch(r"\d{1,3}([ .,'])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+", text):
        text = text.replace(grouped[1], "")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return None


def find_column(columns: Iterable[Any], names: Iterable[str]) -> Any:
    """The column with the first of these plain names, or None."""
    by_plain = {plain(column): column for column in reversed(list(columns))}
    return next((by_plain[name] for name in names if name in by_plain), None)


def require_file(path: str | Path) -> Path:
    """The path of a file or folder that exists."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a file, not a {type(path).__name__}.")
    path = Path(path).expanduser()
    if not path.exists():
        nearby = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
        raise InputError(f"'{path}' does not exist. {closest(path.name, nearby) if nearby else 'Check the path.'}")
    return path


def read_text(path: str | Path) -> str:
    """The text of a small file."""
    from bs4 import UnicodeDammit

    path = _small_file(path)
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup
    if text is None or "\0" in text:
        raise InputError(f"'{path}' is not text or an .xlsx workbook. Save it as CSV (UTF-8) or .xlsx.")
    return text


def read_grid(path: str | Path, *, sheet: str | None = None) -> Grid:
    """The fields of a sheet as trimmed text, without its empty rows, empty columns and comment lines."""
    path = _small_file(path)
    rows = _workbook_rows(path, sheet) if path.suffix.lower() in _WORKBOOKS else _text_rows(path)
    rows = [[re.sub(r"\s", " ", field).strip() for field in row] for row in rows]
    rows = [row for row in rows if any(row) and not (row[0].startswith(("#", "```")) and not any(row[1:]))]
    if not rows:
        raise InputError(f"'{path}' is empty.")
    used = sorted({column for row in rows for column, field in enumerate(row) if field})
    _limits.SHEET_CELLS.check(len(rows) * len(used), f"'{path}'")
    return [[row[column] if column < len(row) else "" for column in used] for row in rows]


def to_frame(grid: Grid, *, headings: Collection[str] = ()) -> pd.DataFrame:
    """Find the header beneath any title, preferring a row with one of these plain headings."""
    filled = [sum(map(bool, row)) for row in grid]
    # A header is the fullest row, but for up to two unnamed columns of labels.
    enough = max(max(filled) - 2, min(max(filled), 2))
    full = [index for index, count in enumerate(filled) if count >= enough]
    named = (index for index in full if any(plain(field) in headings for field in grid[index]))
    start = next(named, next((index for index in full if grid[index][-1]), full[0]))
    header = grid[start]
    frame = pd.DataFrame([row for row in grid[start + 1 :] if row != header], columns=header, dtype=object)
    return frame.loc[:, [bool(name) or any(frame.iloc[:, index]) for index, name in enumerate(header)]]


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """A DataFrame as if it had been read from a file, with nothing for pandas' missing values and made-up headings."""
    text = table.astype(object).where(table.notna(), "").map(lambda value: str(value).strip()).astype(object)
    return text.rename(columns=lambda name: re.sub(r"^Unnamed: \d+$", "", str(name).strip()))


def without_row_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """The table without a first column that only counts its rows, as pandas and R write one."""
    if table.shape[1] > 1 and plain(table.columns[0]) in {"", "unnamed0", "x", "index", "no", "nr", "id", "row"}:
        numbers = [str(field) for field in table.iloc[:, 0]]
        if all(number.isdigit() for number in numbers) and len(set(numbers)) == len(numbers):
            return without_row_numbers(table.iloc[:, 1:])
    return table


def write_sheet(frame: pd.DataFrame, path: str | Path) -> None:
    """Write a table as CSV, TSV or Excel, by the path's suffix, so that a spreadsheet shows text as text."""
    path = Path(path)
    if path.suffix.lower() in _WORKBOOKS:
        with pd.ExcelWriter(path, engine="openpyxl") as writer:
            frame.to_excel(writer, index=False, freeze_panes=(1, 1))
            for cell in (cell for row in writer.book.active.iter_rows() for cell in row):
                if isinstance(cell.value, str):
                    cell.data_type = "s"
        return
    names, separator = [_defused(name) for name in frame.columns], "\t" if path.suffix.lower() in _TABBED else ","
    columns = [_as_arrow(values) for _, values in frame.items()]
    texts = [text for one in columns if isinstance(one, pa.DictionaryArray) for text in one.dictionary.to_pylist()]
    # Arrow, which formats numbers ten times as fast as pandas, quotes all text or none.
    quoting: Any = "needed" if re.search(f'["\r\n{_SEPARATORS}]', "".join([*names, *texts])) else "none"
    options = WriteOptions(delimiter=separator, quoting_style=quoting, quoting_header=quoting)
    write_csv(pa.table(columns, names=names), path, options)


def _as_arrow(values: pd.Series) -> pa.Array:
    if pd.api.types.is_numeric_dtype(values):
        return pa.array(values)
    codes, distinct = pd.factorize(values)
    return pa.DictionaryArray.from_arrays(codes, pa.array(map(_defused, distinct), pa.string()), mask=codes < 0)


def _defused(value: object) -> str:
    return f"'{value}" if isinstance(value, str) and re.match(_FORMULA, value) else str(value)


def _small_file(path: str | Path) -> Path:
    path = require_file(path)
    if not path.is_file():
        raise InputError(f"'{path}' is not a file. Give the path of the table itself.")
    _limits.SHEET_BYTES.check(path.stat().st_size, f"'{path}'")
    return path


def _text_rows(path: Path) -> Grid:
    text = read_text(path)
    _limits.SHEET_ROWS.check(sum(bool(line.strip(f'{_SEPARATORS}" ')) for line in text.splitlines()), f"'{path}'")
    _limits.SHEET_CELLS.check(max(map(text.count, _SEPARATORS)), f"'{path}'")

    def split(separator: str) -> Grid:
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
        return [row for row in rows if row]

    def splits(rows: Grid) -> int:
        # A comma in a few names of a plain list does not make it a table.
        is_table = sum(len(row) > 1 for row in rows) >= max(len(rows) / 3, min(len(rows), 2))
        return sum(len(row) - 1 for row in rows) * is_table

    try:
        rows = max(map(split, _SEPARATORS), key=splits)
    except csv.Error as error:
        raise InputError(f"'{path}' cannot be read as a table: {error}. Save it as CSV or .xlsx.") from error
    # R's write.table leaves the column of row names out of the header.
    if len(rows) > 1 and all(len(row) == len(rows[0]) + 1 and row[-1] for row in rows[1:]):
        rows[0].insert(0, "")
    return [[re.sub(f"^'(?={_FORMULA})", "", field) for field in row] for row in rows]


def _workbook_rows(path: Path, sheet: str | None) -> Grid:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            packed = sum(member.file_size for member in archive.infolist() if "worksheets" in member.filename)
        _limits.SHEET_BYTES.check(packed, f"'{path}', unpacked,")
        # A formula that no spreadsheet has computed has only its text.
        values, typed = (openpyxl.load_workbook(path, data_only=computed) for computed in (True, False))
    except (zipfile.BadZipFile, KeyError) as error:
        raise InputError(f"'{path}' is not an Excel workbook. Save it again as .xlsx or CSV.") from error
    if sheet is None:
        visible = [page for page in values.worksheets if page.sheet_state == "visible"]
        tables = [page.title for page in visible if page.max_row > 1 and page.max_column > 1]
        sheet = tables[0] if tables else visible[0].title
        if len(tables) > 1:
            logger.warning(f"Read the sheet {sheet!r} of '{path}', and not {quoted(tables[1:])}.")
    elif sheet not in values.sheetnames:
        raise InputError(f"'{path}' has no sheet {sheet!r}. {closest(sheet, values.sheetnames)}")
    _limits.SHEET_CELLS.check(values[sheet].max_row * values[sheet].max_column, f"'{path}'")
    return [
        [str(next((field for field in pair if field is not None), "")) for pair in zip(*rows, strict=True)]
        for rows in zip(values[sheet].values, typed[sheet].values, strict=True)
    ]
