"""A cohort from a sample sheet or another pipeline's folder."""

from collections import Counter
from functools import cache
from pathlib import Path

from spatialdata import SpatialData

from psam_sd._errors import InputError, quoted
from psam_sd._logging import logger
from psam_sd._sdata import notes
from psam_sd._sdata.notes import check_pixel_size
from psam_sd._sdata.samples import sample_name
from psam_sd._sheets import SHEET_SUFFIXES, require_file
from psam_sd.io._marker_list import MarkerList, read_marker_table
from psam_sd.io._names import element_name
from psam_sd.io._projects import from_folder, is_mcmicro, is_steinbock
from psam_sd.io._read_image import add_image_file
from psam_sd.io._read_labels import Kind, read_labels
from psam_sd.io._sample_sheet import from_sample_sheet


def read_project(
    path: str | Path,
    *,
    masks: str | None = None,
    channels: MarkerList | None = None,
    pixel_size: float | None = None,
    z: int | str | None = None,
) -> SpatialData:
    """Open every sample of a project, each with its own masks, so that :func:`psam_sd.run` needs no keys.

    Parameters
    ----------
    path
        The folder of MCMICRO or steinbock, a folder of such folders, or a sample sheet (CSV, TSV or Excel). A sheet
        has the column `image`, and may have `sample`, `nuclei`, `cells`, `channels` and `pixel_size`. Its paths start
        from its own folder. Every other column, such as `batch` or `diagnosis`, is metadata.
    masks
        Where a project has several sets: MCMICRO's module (`"mesmer"`), or steinbock's folder (`"masks_ilastik"`).
    channels, pixel_size, z
        As for :func:`read_image`, for all samples.

    Returns
    -------
    An object with an image for each sample, and its masks as `<sample>_input_nuclei` and `<sample>_input_cells`.
    `attrs["psam"]["sample_sheet"]` holds their pairing and the metadata.
    """
    path = require_file(path)
    check_pixel_size(pixel_size)
    samples = from_folder(path, masks) if path.is_dir() else from_sample_sheet(path)
    keys = [element_name(sample.name) for sample in samples]
    counts = Counter(key.casefold() for key in keys)
    if repeated := [sample.name for sample, key in zip(samples, keys, strict=True) if counts[key.casefold()] > 1]:
        raise InputError(f"The samples {quoted(repeated)} of '{path}' have the same name. Give each its own.")
    if renamed := [key for sample, key in zip(samples, keys, strict=True) if key != sample.name]:
        logger.info(f"SpatialData allows only letters, digits and '_-.' in a name, which gives {quoted(renamed)}.")
    unmasked = [key for sample, key in zip(samples, keys, strict=True) if not (sample.nuclei or sample.cells)]
    if 0 < len(unmasked) < len(samples):
        logger.warning(f"Unlike the other samples, {quoted(unmasked)} have no mask, and will be segmented.")

    given = None if channels is None else read_marker_table(channels)
    marker_table = cache(read_marker_table)
    sdata = SpatialData()
    for sample, key in zip(samples, keys, strict=True):
        check_pixel_size(sample.pixel_size)
        markers = marker_table(sample.markers) if given is None and sample.markers else given
        add_image_file(sdata, key, sample.image, markers=markers, pixel_size=pixel_size or sample.pixel_size, z=z)
        pair_masks(sdata, key, nuclei=sample.nuclei, cells=sample.cells)
        notes(sdata, "sample_sheet")[key]["metadata"] = sample.metadata
    return sdata


def pair_masks(sdata: SpatialData, image_key: str, *, nuclei: Path | None, cells: Path | None) -> None:
    """Read an image's masks, and note them in the sample sheet, where a later run on the store finds them too."""
    row = notes(sdata, "sample_sheet").setdefault(sample_name(sdata, image_key), {})
    files: dict[Kind, Path | None] = {"nuclei": nuclei, "cells": cells}
    for kind, file in files.items():
        name = f"{image_key}_input_{kind}"
        earlier = row.setdefault(f"{kind}_key", None)
        if file is not None:
            if earlier == name and name in sdata:
                del sdata[name]
            row[f"{kind}_key"] = read_labels(sdata, file, image_key=image_key, name=name, kind=kind)


def is_project(path: str | Path) -> bool:
    """Whether `read_project` is the reader for a path, and not `read_image`."""
    path = Path(path)
    if not path.is_dir():
        return path.suffix.lower() in SHEET_SUFFIXES
    return any(is_steinbock(folder) or is_mcmicro(folder) for folder in (path, *path.iterdir()))
