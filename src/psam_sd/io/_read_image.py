"""Images from files."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from spatialdata import SpatialData

from psam_sd._errors import InputError, quoted
from psam_sd._logging import logger
from psam_sd._sdata import add_input_image, input_image_keys, set_pixel_size
from psam_sd._sdata.notes import check_pixel_size, is_plausible
from psam_sd._sdata.store import is_store, open_store
from psam_sd._sheets import require_file
from psam_sd.io._formats import open_stack
from psam_sd.io._marker_list import MarkerList, read_marker_table, rows_for, unique_names
from psam_sd.io._names import check_name, sample_names
from psam_sd.io._stack import Stack, channel_first


def read_image(
    path: str | Path | Iterable[str | Path],
    *,
    name: str | Sequence[str] | None = None,
    channels: MarkerList | None = None,
    pixel_size: float | None = None,
    z: int | str | None = None,
    series: int | None = None,
) -> SpatialData:
    """Open an image, or several, without reading their pixels. Pyramids are kept.

    Parameters
    ----------
    path
        A TIFF (OME, QPTIFF, inForm, ImageJ, MIBI or plain), a folder with one TIFF a marker, an OME-Zarr image or a
        SpatialData store; or a list of them.
    name
        The image's name, or one for each. By default it is the file's, or its folder's where files share a name.
    channels
        The names of the channels in the file's order, in place of its own: a list, or the path of a marker list such
        as MCMICRO's `markers.csv` or steinbock's `panel.csv`.
    pixel_size
        In micrometres, in place of the file's own.
    z
        For a Z stack: a plane, from 0, or the projection `"max"` or `"mean"`.
    series
        For a file that holds several images: which one, from 0.

    Returns
    -------
    An object with each image in a coordinate system of its own name. A SpatialData store is returned whole,
    unless `name` or `channels` asks for its image alone.
    """
    paths = [require_file(one) for one in ([path] if isinstance(path, str | os.PathLike) else path)]
    check_pixel_size(pixel_size)
    if len(paths) == 1 and name is None and channels is None and is_store(paths[0]):
        sdata = open_store(paths[0])
        if pixel_size is not None:
            for key in input_image_keys(sdata):
                set_pixel_size(sdata, key, pixel_size)
        return sdata
    markers = None if channels is None else read_marker_table(channels)
    sdata = SpatialData()
    for key, one in zip(_names(paths, name), paths, strict=True):
        add_image_file(sdata, key, one, markers=markers, pixel_size=pixel_size, z=z, series=series)
    return sdata


def add_image_file(
    sdata: SpatialData,
    key: str,
    path: Path,
    *,
    markers: pd.DataFrame | None,
    pixel_size: float | None,
    z: int | str | None = None,
    series: int | None = None,
) -> None:
    """Add the image in a file, with the channel names of a marker table where there is one."""
    listed = [] if markers is None else [len(markers), int((~markers["removed"]).sum())]
    stack = channel_first(open_stack(path, series), z=z, listed=listed)
    if stack.levels[0].dtype.kind not in "buif":
        raise InputError(f"'{path}' holds {stack.levels[0].dtype} values, which are no intensities.")
    levels = [level.astype(np.uint8) if level.dtype == bool else level for level in stack.levels]
    names = _channel_names(stack, markers)
    unique = unique_names(names)
    if renamed := [new for old, new in zip(names, unique, strict=True) if old.strip() not in ("", new)]:
        logger.info(f"{key}: the first channel of each name keeps it, and the others are {quoted(renamed)}.")
    if pixel_size is None and stack.pixel_size is not None and not is_plausible(stack.pixel_size):
        logger.info(f"{key}: the file's pixel size of {stack.pixel_size:g} µm cannot be right, and counts as unknown.")
    add_input_image(sdata, key, levels, channels=unique, pixel_size=pixel_size or stack.pixel_size, source=path)


def _names(paths: list[Path], name: str | Sequence[str] | None) -> list[str]:
    if not paths:
        raise InputError("The list of images is empty. Check the pattern or folder that it came from.")
    if name is None:
        return sample_names(paths)
    names = [name] if isinstance(name, str) else list(name)
    if len(names) != len(paths) or len({one.casefold() for one in names}) != len(paths):
        raise InputError(f"There are {len(paths)} images and the names {quoted(names)}. Give each a name of its own.")
    for one in names:
        check_name(one)
    return names


def _channel_names(stack: Stack, markers: pd.DataFrame | None) -> list[str]:
    count = stack.sizes[0]
    if markers is None:
        if count > 1 and not any(stack.names):
            logger.info(f"'{stack.path}' does not name its channels. Give their names with channels= (--channels).")
        return stack.names or [""] * count
    given = list(rows_for(markers, count, stack.path)["name"])
    ours, theirs = ([name.casefold() for name in names] for names in (stack.names, given))
    if ours != theirs and sorted(ours) == sorted(theirs):
        # Renaming by position would put each marker's name on another's pixels.
        logger.warning(f"The marker list has the channels of '{stack.path}' in another order. The image's is kept.")
        return stack.names
    return given
