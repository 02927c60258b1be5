"""A reference table to fill in."""

from pathlib import Path

import pandas as pd
from spatialdata import SpatialData

from psam_sd._sdata import get_image, nuclear_channels
from psam_sd._sheets import SHEET_SUFFIXES, write_sheet
from psam_sd.io._output import check_output, draft_of
from psam_sd.references._words import GENERIC_NUCLEUS, MEMBRANE, NUCLEUS

_EMPTY_ROWS = 8


def write_template(
    sdata: SpatialData, path: str | Path, *, image_key: str | None = None, overwrite: bool = False
) -> None:
    """Write a reference sheet (`.xlsx`, `.csv` or `.tsv`) with a column for each channel of an image.

    Name a class in each row, and put 1 under its markers, or 0.5 under weak ones. Rows and columns may stay empty.
    """
    image = get_image(sdata, image_key)
    rows: list[dict[str, object]] = [{"compartment": MEMBRANE}] * _EMPTY_ROWS
    for stain in nuclear_channels(image)[:1]:
        rows.append({"class": GENERIC_NUCLEUS, "compartment": NUCLEUS, image.channels[stain]: 1})
    columns = ["class", "compartment", *image.channels]
    table = pd.DataFrame([[row.get(column) for column in columns] for row in rows], columns=columns, dtype=object)
    with draft_of(check_output(path, SHEET_SUFFIXES, overwrite=overwrite)) as draft:
        write_sheet(table, draft)
