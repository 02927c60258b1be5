"""Opening whatever holds pixels: a file of any supported format, or a folder with one file a channel."""

import re
from dataclasses import replace
from pathlib import Path

import dask.array as da
import numpy as np
from PIL import Image

from psam_sd._errors import InputError, quoted
from psam_sd._logging import logger
from psam_sd._sheets import require_file
from psam_sd._tiles import Tile, from_tiles
from psam_sd.io._names import natural_order, stem
from psam_sd.io._stack import Stack, bare_array
from psam_sd.io._tiff import open_tiff
from psam_sd.io._tiff_planes import File
from psam_sd.io._zarr import is_zarr, open_zarr

_TIFF_SUFFIXES = (".tif", ".tiff", ".qptiff", ".btf", ".tf2", ".tf8")


def open_stack(path: str | Path, series: int | None = None) -> Stack:
    """Open an image or a mask."""
    path = require_file(path)
    if path.is_dir():
        return open_zarr(path, series) if is_zarr(path) else _open_folder(path)
    if path.suffix.lower() == ".npy":
        return _open_npy(path)
    if path.suffix.lower() == ".png":
        return _open_png(path)
    return open_tiff(path, series)


def tiffs_in(folder: Path) -> list[Path]:
    """A folder's TIFFs, without the hidden twins that macOS leaves beside them."""
    found = [path for path in folder.iterdir() if path.suffix.lower() in _TIFF_SUFFIXES and path.name[0] != "."]
    return sorted(found, key=lambda path: natural_order(stem(path)))


def _open_folder(folder: Path) -> Stack:
    paths = tiffs_in(folder)
    if not paths:
        raise InputError(
            f"'{folder}' holds no TIFF. Give the paths of the images themselves. In Python, a folder from MCMICRO or "
            "steinbock is opened by ps.io.read_project."
        )
    stacks = [open_tiff(path) for path in paths]
    first = stacks[0]
    if len(first.levels[0]) > 1 and len({stack.levels[0].name for stack in stacks}) == 1:
        return first  # Every file is part of the same OME set.
    for stack in stacks:
        if len(stack.levels[0]) > 1:
            raise InputError(
                f"'{stack.path}' has {len(stack.levels[0])} planes, but a folder is read as one image, with one file "
                "a channel. To read several images, give a list of their paths."
            )
        if stack.levels[0].shape != first.levels[0].shape:
            raise InputError(
                f"The channels in '{folder}' differ in size: '{first.path.name}' is {first.levels[0].shape[1:]} and "
                f"'{stack.path.name}' is {stack.levels[0].shape[1:]}. Move out the file that does not belong. If each "
                "file is an image of its own, give a list of their paths."
            )
    by_level = zip(*(stack.levels for stack in stacks), strict=False)
    levels = [da.concatenate(parts) for parts in by_level if len({part.shape for part in parts}) == 1]
    return replace(first, path=folder, levels=levels, axes="C", sizes=(len(paths),), names=_own_parts(paths))


def _own_parts(paths: list[Path]) -> list[str]:
    """File names without the words that all of them start with, such as the sample's."""
    stems = [stem(path) for path in paths]
    words = [name.split("_") for name in stems]
    shared = [len(set(column)) == 1 for column in zip(*words, strict=False)]
    start = [*shared, False].index(False)
    names = ["_".join(name[start:]) for name in words]
    if not start or len(names) < 3 or not all(re.search(r"[^\W\d]", name) for name in names):
        return stems
    logger.info(f"The channels of '{paths[0].parent}' are named after their files: {quoted(names)}.")
    return names


def _open_npy(path: Path) -> Stack:
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise InputError(
            f"'{path}' is not a plain array: it is truncated, or holds pickled objects (as Cellpose's _seg.npy does), "
            "which could run code. Save the array itself, as .npy, TIFF or PNG."
        ) from error
    return bare_array(path, _in_tiles(np.atleast_2d(array), path))


def _open_png(path: Path) -> Stack:
    try:
        # Pillow keeps the numbers of a palette image, where other readers give its colours.
        with Image.open(path, formats=["PNG"]) as picture:
            array = np.asarray(picture)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"'{path}' cannot be read as a PNG ({error}). Export it again, as a TIFF.") from error
    planes = np.moveaxis(array, -1, 0) if array.ndim == 3 else array[None]
    return Stack(path, [_in_tiles(planes, path)], "C", planes.shape[:1])


def _in_tiles(array: np.ndarray, path: Path) -> da.Array:
    # Dask copies an array that it is handed, which would read all of a mapped one.
    def own_part(tile: Tile) -> tuple[np.ndarray]:
        return (array[tile.window(0, array.shape)],)

    return from_tiles(_read, own_part, shape=array.shape, dtype=array.dtype, token=repr(File.at(path)))


def _read(tile: Tile, part: np.ndarray) -> np.ndarray:
    return np.asarray(part)
