"""Which blank belongs to which channel, and how much of it to subtract."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from psam_sd._errors import InputError, closest, quoted
from psam_sd._logging import logger
from psam_sd._sheets import find_column, is_missing, plain, to_number
from psam_sd.io._marker_list import flags, is_flag

_WAVELENGTH_HEADINGS = (
    *("wavelength", "wavelengthnm", "filter", "excitationwavelength", "excitation", "laser"),
    *("emissionwavelength", "emission", "fluorophore", "dye"),
)
_EXPOSURE_HEADINGS = ("exposure", "exposuretime", "exposurems", "exposuretimems")
_PERHAPS_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(?!\d)")
_BLANK_NAME = re.compile(r"blank|background|autofl|empty|(?<![a-z])bg(?![a-z])", re.IGNORECASE)


def blank_weights(table: pd.DataFrame, nuclear: Collection[int], *, interpolate: bool) -> dict[int, dict[int, float]]:
    """For each row that has a blank, the factor by which each of its blanks' rows is subtracted."""
    column = find_column(table.columns, _WAVELENGTH_HEADINGS)
    wavelengths = [_wavelength(field) for field in table.get(column, [""] * len(table))]
    named = next((name for name in ("background", "blank") if not all(map(is_flag, table.get(name, [])))), None)
    if named is not None:
        blanks = _named_blanks(table, list(table[named]), wavelengths)
    else:
        blanks = _blanks_by_wavelength(table, wavelengths, nuclear)
        blanks = {row: rows if interpolate else rows[:1] for row, rows in blanks.items()}
    cycles = [
        to_number(field) for field in table.get(find_column(table.columns, ["cycle", "cyclenumber", "round"]), [])
    ]
    times = np.array(cycles if cycles and None not in cycles else range(len(table)), float)
    return {
        row: {blank: share * _exposure_ratio(table, row, blank) for blank, share in _shares(times, row, rows).items()}
        for row, rows in blanks.items()
    }


def blank_rows(table: pd.DataFrame, nuclear: Collection[int]) -> list[int]:
    """The rows that are flagged as blanks or else named so. A blank cycle's nuclear stain is no blank."""
    is_blank = pd.Series(False, table.index)
    for column in ("blank", "isblank", "background"):
        if all(map(is_flag, table.get(column, []))):
            is_blank |= flags(table, column)
    if not is_blank.any():
        is_blank = table["name"].map(lambda name: bool(_BLANK_NAME.search(name)))
    return [row for row in table.index[is_blank] if row not in nuclear]


def _wavelength(field: str) -> str:
    number = to_number(field.casefold().removesuffix("nm"))
    return "" if is_missing(field) else plain(field) if number is None else f"{number:g}"


def _named_blanks(table: pd.DataFrame, fields: list[str], wavelengths: list[str]) -> dict[int, list[int]]:
    names = list(table["name"])
    blanks: dict[int, list[int]] = {}
    for row, field in enumerate(fields):
        wanted = [] if is_missing(field) else [field] if field in names else re.split(r"\s*[;,|]\s*", field)
        for name in wanted:
            found = [index for index, other in enumerate(names) if other.casefold() == name.casefold()]
            if not found:
                raise InputError(
                    f"The blank of {names[row]!r} is {name!r}, which is no channel. {closest(name, names)}"
                )
            fitting = [
                index
                for index in found
                if "" in (wavelengths[row], wavelengths[index]) or wavelengths[index] == wavelengths[row]
            ]
            if not fitting or (len(fitting) > 1 and not wavelengths[row]):
                problem = "was imaged through another filter" if not fitting else "is the name of several channels"
                raise InputError(f"The blank of {names[row]!r}, {name!r}, {problem}. Correct the marker table.")
            if row not in fitting:
                blanks.setdefault(row, []).append(fitting[0])
    return blanks


def _blanks_by_wavelength(
    table: pd.DataFrame, wavelengths: list[str], nuclear: Collection[int]
) -> dict[int, list[int]]:
    blanks = blank_rows(table, nuclear)
    if unplaced := [table["name"][row] for row in blanks if not wavelengths[row]]:
        raise InputError(
            f"The marker table does not say which channels the blanks {quoted(unplaced)} belong to. "
            "Give each row a 'wavelength', or name each marker's blank under 'background'."
        )
    stained = [row for row in table.index if row not in blanks and row not in nuclear]
    paired = {row: [blank for blank in blanks if wavelengths[blank] == wavelengths[row]] for row in stained}
    if blanks and (alone := [table["name"][row] for row in stained if not paired[row]]):
        logger.warning(f"No blank has the wavelength of {quoted(alone)}, so nothing is subtracted there.")
    return {row: rows for row, rows in paired.items() if rows}


def _shares(times: np.ndarray, row: int, blanks: list[int]) -> dict[int, float]:
    """Autofluorescence bleaches from cycle to cycle, so the nearer of the blanks on either side counts for more."""
    blanks = sorted(blanks, key=lambda blank: times[blank])
    shares = [np.interp(times[row], times[blanks], one) for one in np.eye(len(blanks))]
    return {blank: float(share) for blank, share in zip(blanks, shares, strict=True) if share}


def _exposure_ratio(table: pd.DataFrame, row: int, blank: int) -> float:
    column = find_column(table.columns, _EXPOSURE_HEADINGS)
    fields = [] if column is None else [table[column][row], table[column][blank]]
    if all(map(is_missing, fields)):
        return 1.0
    own, blanks = (_exposure(field, table[column]) for field in fields)
    if own is None or blanks is None or not (own > 0 and blanks > 0):
        raise InputError(
            f"The exposures of {quoted(table['name'][[row, blank]])} are {quoted(fields)}. "
            "Give both as positive numbers in one unit, with no separator of thousands."
        )
    return own / blanks


def _exposure(field: str, column: pd.Series) -> float | None:
    """None where "1,500" or "1.500" could be 1.5 or 1500, since no other row shows which mark is the decimal one."""
    marked = _PERHAPS_THOUSANDS.match(field)
    if marked and not any(marked[1] in other and not _PERHAPS_THOUSANDS.match(other) for other in column):
        return None
    return to_number(field.casefold().removesuffix("ms"))
