"""Writing a pyramidal OME-TIFF in bounded memory."""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import tifffile
import zarr
from dask.system import CPU_COUNT

from psam_sd._tiles import Tile, for_each_tile, map_tiles, scratch_array
from psam_sd._tiles.write import halved, pyramid_shapes

_TIFF_TILE = 512
_BUFFER_BYTES = 32 * 2**20


def spool(data: da.Array, folder: Path) -> zarr.Array:
    """Compute (c, y, x) once. A TIFF is written a channel at a time, and a tile's channels are computed together."""
    spooled = scratch_array(data.shape, data.dtype, folder)
    for_each_tile(_store, data, label="Exporting", target=spooled)
    return spooled


def write_pyramid(path: Path, image: zarr.Array, *, channels: Sequence[str], pixel_size: float | None) -> None:
    """Write uint8 or uint16 (c, y, x), halved until it fits one tile. Scratch data goes into the file's folder."""
    levels = [image]
    for count, height, width in pyramid_shapes(image.shape, _TIFF_TILE)[1:]:
        grid = da.empty((height, width), dtype=bool)
        levels.append(
            spool(map_tiles(_halved_tile, grid, dtype=image.dtype, channels=count, source=levels[-1]), path.parent)
        )
    metadata: dict[str, Any] = {"axes": "CYX", "Channel": {"Name": list(channels)}}
    if pixel_size is not None:
        metadata |= {"PhysicalSizeX": pixel_size, "PhysicalSizeY": pixel_size}
    with tifffile.TiffWriter(path, bigtiff=True, ome=True) as tiff:
        for level in levels:
            place = {"subifds": len(levels) - 1, "metadata": metadata} if level is image else {"subfiletype": 1}
            tiff.write(
                _tiff_tiles(level),
                shape=level.shape,
                dtype=level.dtype,
                tile=(_TIFF_TILE, _TIFF_TILE),
                photometric="minisblack",
                compression="zlib",
                compressionargs={"level": 1},
                maxworkers=CPU_COUNT,
                buffersize=_BUFFER_BYTES,
                **place,
            )


def _store(tile: Tile, block: np.ndarray, target: zarr.Array) -> None:
    target[tile.window(0, target.shape)] = block


def _halved_tile(tile: Tile, _: np.ndarray, source: zarr.Array) -> np.ndarray:
    window = (slice(2 * tile.y, 2 * (tile.y + tile.height)), slice(2 * tile.x, 2 * (tile.x + tile.width)))
    return halved(np.asarray(source[:, *window]))


def _tiff_tiles(level: zarr.Array) -> Iterator[np.ndarray]:
    count, height, width = level.shape
    # Two rows of tiles make one row of the spool's chunks.
    for channel, top in product(range(count), range(0, height, 2 * _TIFF_TILE)):
        band = np.asarray(level[channel, top : top + 2 * _TIFF_TILE])
        for y, x in product(range(0, len(band), _TIFF_TILE), range(0, width, _TIFF_TILE)):
            yield np.ascontiguousarray(band[y : y + _TIFF_TILE, x : x + _TIFF_TILE])
