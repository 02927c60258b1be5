"""A sheet with one row a sample."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from psam_sd._errors import InputError, quoted
from psam_sd._logging import logger
from psam_sd._sheets import find_column, is_missing, plain, read_grid, to_frame, to_number, without_row_numbers
from psam_sd.io._names import element_name, sample_names

# Headings of a sample sheet, reduced by `plain`, with any "file" or "path" at their end taken off.
_SHEET_HEADINGS = {
    "image": ("image", "images", "img", "ometiff", "tiff", ""),
    "sample": ("sample", "sampleid", "samplename", "name", "id"),
    "nuclei": ("nuclei", "nucleus", "nucleimask", "nuclearmask", "nucleusmask"),
    "cells": ("cells", "cell", "cellmask", "cellsmask", "mask", "masks", "segmentation"),
    "markers": ("channels", "markers", "panel"),
    "pixel_size": ("pixelsize", "pixelsizeum", "pixelsizeμm", "pixelsizemicrons", "umperpixel", "μmperpixel", "mpp"),
}


@dataclass(frozen=True)
class SampleFiles:
    """The files of one sample."""

    name: str
    image: Path
    nuclei: Path | None = None
    cells: Path | None = None
    markers: Path | None = None
    pixel_size: float | None = None
    metadata: dict[str, str] = field(default_factory=dict)


def from_sample_sheet(path: Path) -> list[SampleFiles]:
    """One row a sample, with paths that start from the sheet's folder."""
    known = {heading for headings in _SHEET_HEADINGS.values() for heading in headings} - {""}
    table = without_row_numbers(to_frame(read_grid(path), headings=known))
    if not table.columns.is_unique:
        raise InputError(
            f"'{path}' has the column {quoted(table.columns[table.columns.duplicated()])} twice. Rename one."
        )
    headings = {re.sub(r"(file(name)?|path)+$", "", plain(name)): name for name in table.columns if plain(name)}
    columns = {role: headings.get(find_column(headings, names)) for role, names in _SHEET_HEADINGS.items()}
    if columns["image"] is None or table.empty:
        raise InputError(f"'{path}' needs a row a sample, with its path under 'image'. It has {quoted(table.columns)}.")
    samples = []
    for row, metadata in zip(
        table.to_dict("records"), metadata_by_row(table.drop(columns=[*filter(None, columns.values())])), strict=True
    ):
        fields = {role: row[column] for role, column in columns.items() if column and not is_missing(row[column])}
        if "image" not in fields:
            raise InputError(
                f"The row {quoted(filter(None, row.values()))} of '{path}' has no image. Complete or delete it."
            )
        name, size = fields.pop("sample", ""), fields.pop("pixel_size", None)
        pixel_size = None if size is None else to_number(re.sub(r"\s*[uµμ]m$", "", size))
        if size is not None and pixel_size is None:
            raise InputError(f"'{path}' has the pixel size {size!r}. Give a number of micrometres.")
        files = {role: path.parent / Path(text.replace("\\", "/")).expanduser() for role, text in fields.items()}
        samples.append(SampleFiles(name, **files, pixel_size=pixel_size, metadata=metadata))
    defaults = iter(sample_names([sample.image for sample in samples if not sample.name]))
    return [replace(sample, name=sample.name or next(defaults)) for sample in samples]


def metadata_by_row(table: pd.DataFrame) -> list[dict[str, str]]:
    """Each row's fields, under names that AnnData can store. "Tumor" and "tumor" are one group."""
    rows: list[dict[str, str]] = [{} for _ in range(len(table))]
    for heading, column in table.items():
        spelling: dict[str, str] = {}
        for row, value in zip(rows, column, strict=True):
            # "None" is a treatment like any other.
            if heading and (value.casefold() == "none" or not is_missing(value)):
                row[element_name(heading).strip("_")] = spelling.setdefault(value.casefold(), value)
        if changed := sorted({value for value in column if spelling.get(value.casefold(), value) != value}):
            logger.warning(
                f"Under {heading!r}, {quoted(changed)} differs from an earlier value only in case, and joins it."
            )
    return rows
