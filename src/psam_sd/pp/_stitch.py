"""From raw tiles to one registered image."""

import os
from collections.abc import Iterable
from pathlib import Path

import pandas as pd
from spatialdata import SpatialData

from psam_sd._errors import InputError, quoted
from psam_sd._logging import logger
from psam_sd._sdata import notes
from psam_sd._sdata.notes import check_pixel_size
from psam_sd._sheets import require_file
from psam_sd._tiles.scratch import temporary_folder
from psam_sd.io._formats import tiffs_in
from psam_sd.io._marker_list import MarkerList, read_marker_table
from psam_sd.io._names import check_name, natural_order
from psam_sd.io._output import TIFF_SUFFIXES, check_output, draft_of
from psam_sd.io._read_image import read_image
from psam_sd.pp._stitch_job import Job, check_ashlar, run_job
from psam_sd.pp._stitch_tiles import open_tile_folder


def stitch(
    cycles: str | Path | Iterable[str | Path],
    *,
    output: str | Path | None = None,
    name: str | None = None,
    channels: MarkerList | None = None,
    pixel_size: float | None = None,
    grid: tuple[int, int] | None = None,
    overlap: float | None = None,
    pattern: str | None = None,
    z: int | str | None = None,
    align_channel: int | str | None = None,
    max_shift: float = 30.0,
    flip_x: bool = False,
    flip_y: bool = False,
    overwrite: bool = False,
) -> SpatialData:
    """Stitch tiles with Ashlar, and register every cycle to the first. It needs the extra `stitch`, and Java.

    Parameters
    ----------
    cycles
        One path a cycle, in order: a microscope's file with stage positions, which Bio-Formats reads, or a folder of
        TIFF tiles. A folder of such folders stands for all of them.
    output
        The pyramidal OME-TIFF to write. By default it is scratch, and lasts until the program ends.
    name
        The image's name; by default the output's, or `"stitched"`.
    channels
        The names of all cycles' channels, or the path of a marker list; by default the files' own.
    pixel_size
        In micrometres, in place of the files' own.
    grid
        The (rows, columns) of a folder's tiles, unless their names say it, as `r1_c2` or `x2_y1` do. Whether they
        were taken by rows or by columns, snaking or not, is found from the pixels.
    overlap
        How far a folder's tiles overlap: a fraction, or from 1 upwards in pixels.
    pattern
        The names of a folder's files, with `{tile}` or `{row}` and `{col}`, and `{channel}` where each has a file.
    z
        For a folder of Z stacks: a plane, from 0, or the projection `"max"` or `"mean"`.
    align_channel
        The channel of each cycle to align by, as a name or from 0; by default its nuclear stain, or else its first.
    max_shift
        How far the stage may have erred, in micrometres; in pixels where their size is unknown.
    flip_x, flip_y
        Whether the stage runs against the image on that axis.

    Returns
    -------
    An object with the lazy image. `attrs["psam"]["stitching"][name]` holds the position, shift and error of each tile
    of each cycle, in pixels, which :func:`psam_sd.pl.stitching` draws.
    """
    check_pixel_size(pixel_size)
    if name is not None:
        check_name(name)
    paths = _cycle_paths([cycles] if isinstance(cycles, str | os.PathLike) else cycles)
    output = check_output(output or temporary_folder() / "stitched.ome.tif", TIFF_SUFFIXES, overwrite=overwrite)
    if any(output.resolve() == path.resolve() or output.resolve().parent == path.resolve() for path in paths):
        raise InputError(f"'{output}' would lie among the tiles, or replace them. Write it somewhere else.")
    sources = [
        open_tile_folder(path, grid=grid, overlap=overlap, pattern=pattern, z=z) if path.is_dir() else path.resolve()
        for path in paths
    ]
    markers = None if channels is None else read_marker_table(channels)
    check_ashlar()
    logger.info(f"Stitching {len(paths)} cycles with Ashlar.")
    with draft_of(output) as draft:
        tiles = run_job(Job(sources, markers, pixel_size, align_channel, max_shift, (flip_y, flip_x), draft.resolve()))
    sdata = read_image(output, name=name)
    (key,) = sdata.images
    _log(tiles)
    notes(sdata, "stitching")[key] = tiles.astype(object).where(tiles.notna(), None).to_dict("list")
    return sdata


def _cycle_paths(cycles: Iterable[str | Path]) -> list[Path]:
    paths = []
    for path in map(require_file, cycles):
        inside = [] if path.is_file() or tiffs_in(path) else [entry for entry in path.iterdir() if entry.is_dir()]
        paths += sorted(filter(tiffs_in, inside), key=natural_order) or [path]
    if not paths:
        raise InputError("There are no cycles to stitch. Give one file or folder a cycle.")
    return paths


def _log(tiles: pd.DataFrame) -> None:
    logger.info(f"Placed {(tiles['cycle'] == 1).sum()} tiles {tiles.attrs['order']}.")
    for cycle, failed in tiles[~tiles["aligned"]].groupby("cycle")["tile"]:
        logger.warning(
            f"In cycle {cycle}, the tiles {quoted(failed)} could not be aligned, and lie where the stage put them. "
            "That is harmless for empty glass: check with ps.pl.stitching."
        )
