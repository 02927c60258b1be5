"""The sheet that says what lies at each place of a microarray."""

import re
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from psam_sd._errors import InputError, quoted
from psam_sd._sheets import Grid, as_text, find_column, is_missing, plain, read_grid, to_frame, to_number
from psam_sd.io._sample_sheet import metadata_by_row

Place = tuple[int, int]
Layout = dict[Place, dict[str, str]]

_POSITION_HEADINGS = ("position", "coreposition", "location", "core", "coreid", "spot")
_NAME_HEADINGS = ("name", "sample", "sampleid", "samplename", "corename", "core", "coreid", "id")
_CASE_HEADINGS = ("patient", "patientid", "case", "caseid")
_NO_CORE = {"", "x", "empty", "blank", "nocore"}


def position_name(place: Place) -> str:
    """A letter for the row and a number for the column, as in "B3"."""
    row, column = place
    return f"{chr(ord('A') + row // 26 - 1) * (row >= 26)}{chr(ord('A') + row % 26)}{column + 1}"


def parse_position(text: str) -> Place | None:
    """The row and column, from 0, of "B3" or QuPath's "B-3"."""
    match = re.fullmatch(r"([A-Za-z]{1,2})[-_ ]?(\d{1,3})", text.strip())
    return (_index(match[1]), int(match[2]) - 1) if match else None


def read_layout(layout: str | Path | pd.DataFrame) -> Layout:
    """The `name`, and any other fields, of each place. The sheet is a map of the slide, or has a row for each core."""
    if isinstance(layout, pd.DataFrame):
        text = as_text(layout)
        grid = [list(text.columns), *text.to_numpy().tolist()]
        places = _from_list(grid) or _from_map(grid[1:], has_heading=False)
    else:
        grid = read_grid(layout)
        places = _from_list(grid) or _from_map(grid, has_heading=True)
    places = {
        place: fields
        for place, fields in places.items()
        if plain(fields["name"]) not in _NO_CORE and not is_missing(fields["name"])
    }
    if not places:
        raise InputError(
            "The layout names no core. Give a map of the slide, or the columns 'row', 'column' and 'name'."
        )
    return places


def lay_over(found: np.ndarray, layout: Layout) -> list[Place]:
    """The layout's place for each found (row, column), by the one way in which the two fit best."""
    listed = np.array(list(layout))
    fits = _best_fits(found, listed)
    matched = sum(place in layout for place in fits[0])
    sizes = f"{len(found)} cores in {_extent(found)} were found, and the layout has {len(listed)} in {_extent(listed)}"
    if matched < len(found):
        for how, turned in {
            "left to right": found * [1, -1],
            "top to bottom": found * [-1, 1],
            "both ways": -found,
        }.items():
            if all(place in layout for place in _best_fits(turned - turned.min(axis=0), listed)[0]):
                raise InputError(
                    f"The cores fit the layout only if it is mirrored {how}. Mirror the sheet to match the image."
                )
    if len(found) - matched > max(2, len(found) // 10):
        raise InputError(
            f"{sizes}, which do not fit. Check that the sheet is of this slide, and lies as the image does."
        )
    if len(fits) > 1:
        raise InputError(
            f"{sizes}, which fit in more than one way. Make the sheet lie as the image does, and empty the places of "
            "cores that are lost. To see what was found, call find_cores without the layout."
        )
    return list(fits[0])


def _extent(places: np.ndarray) -> str:
    return "{} rows and {} columns".format(*np.ptp(places, axis=0) + 1)


def _best_fits(found: np.ndarray, listed: np.ndarray) -> list[tuple[Place, ...]]:
    """Every placing of the found cores that puts the most of them on listed places."""
    taken = set(map(tuple, listed.tolist()))
    by_axis = [_placings(found[:, axis], listed[:, axis]) for axis in (0, 1)]
    fits = {tuple(zip(rows, columns, strict=True)) for rows, columns in product(*by_axis)}
    scores = {fit: len(taken.intersection(fit)) for fit in fits}
    best = max(scores.values())
    return [fit for fit, score in scores.items() if score == best]


def _placings(found: np.ndarray, listed: np.ndarray) -> set[tuple[int, ...]]:
    """Where the found lines may fall. A wide gap may be a lost line, or an aisle that the sheet does not show."""
    placings = set()
    for lines in (found, np.unique(found, return_inverse=True)[1]):
        slack = (listed.min() - lines.min(), listed.max() - lines.max())
        placings |= {tuple((lines + shift).tolist()) for shift in range(min(slack) - 1, max(slack) + 2)}
    return placings


def _index(label: str) -> int:
    """From 0, for a line that is counted 1, 2, 3 or A, B, C."""
    if (number := to_number(label)) is not None and number.is_integer():
        return int(number) - 1
    if not re.fullmatch(r"[A-Za-z]{1,2}", label):
        raise InputError(f"The layout has the row or column {label!r}. Use a number or a letter.")
    return sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(label.upper()[::-1])) - 1


def _from_list(grid: Grid) -> Layout:
    table = to_frame(grid, headings={"row", *_POSITION_HEADINGS})
    row, column = find_column(table.columns, ["row"]), find_column(table.columns, ["column", "col"])
    position = find_column(table.columns, _POSITION_HEADINGS)
    if row is not None and column is not None:
        lines = np.array([[_index(label) for label in pair] for pair in table[[row, column]].to_numpy()], int).reshape(
            -1, 2
        )
        places = [(y, x) for y, x in (lines - lines.min(axis=0, initial=0)).tolist()]
        table = table.drop(columns=[row, column])
    elif position is not None:
        places = [place for place in map(parse_position, table[position]) if place]
        if len(places) < len(table):
            raise InputError(f"The layout's column {position!r} must hold places such as 'B3', for row B and column 3.")
        table = table.drop(columns=position)
    else:
        return {}
    if repeated := {position_name(place) for place in places if places.count(place) > 1}:
        raise InputError(f"The layout lists {quoted(sorted(repeated))} twice. Keep the rows of one slide only.")
    own_name = find_column(table.columns, _NAME_HEADINGS)
    named_by = own_name or find_column(table.columns, _CASE_HEADINGS)
    names = list(map(position_name, places)) if named_by is None else table[named_by]
    others = metadata_by_row(
        table.drop(columns=[name for name in table if name == own_name or plain(name) in ("position", "geometry")])
    )
    return {place: {**fields, "name": name} for place, name, fields in zip(places, names, others, strict=True)}


def _from_map(grid: Grid, *, has_heading: bool) -> Layout:
    cells = np.array(grid, dtype=object)
    # A line that only counts, A, B, C or 1, 2, 3, is a heading, and what lies before it is a title.
    top = next(
        (index + 1 for index, line in enumerate(cells[: 4 * has_heading]) if _is_heading(line, cells[index + 1 :])), 0
    )
    left = int(_is_heading(cells[top:, 0], cells[top:, 1:]))
    return {(row, column): {"name": name} for (row, column), name in np.ndenumerate(cells[top:, left:])}


def _is_heading(line: np.ndarray, rest: np.ndarray) -> bool:
    labels = [re.sub(r"^(row|col(umn)?)", "", plain(label)) for label in line]
    for counted in (labels, labels[1:]):
        if len(counted) > 1 and counted == [chr(ord("a") + index) for index in range(len(counted))]:
            return True
        # Cores may themselves be numbered 1, 2, 3, and then the count goes on in the other lines.
        if len(counted) > 1 and counted == [str(index + 1) for index in range(len(counted))]:
            return counted is not labels or str(len(counted) + 1) not in rest
    return False
