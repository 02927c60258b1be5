"""Write rasters and their pyramids as Zarr chunks, tile by tile."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.task_spec import List, Task, TaskRef
from numcodecs.abc import Codec

from psam_sd._kernels.blocks import as_pixels, halve
from psam_sd._tiles.graph import Tile, tile_layer
from psam_sd._tiles.pieces import widest_chunk

# A viewer reads a level of this size at once, so it needs no coarser one.
_COARSEST = 2048
Blocks = list[np.ndarray]


class Level(NamedTuple):
    """A new Zarr 3 array, whose chunks are one channel of a tile and whose one codec is `codec`."""

    folder: Path
    chunk: tuple[int, ...]
    codec: Codec


def pyramid_shapes(shape: tuple[int, ...], coarsest: int = _COARSEST) -> list[tuple[int, ...]]:
    shapes = [shape]
    while max(shape[-2:]) > coarsest and min(shape[-2:]) > 1:
        shapes.append(shape := (*shape[:-2], shape[-2] // 2, shape[-1] // 2))
    return shapes


def write_tasks(arrays: Sequence[da.Array], pyramids: Sequence[Sequence[Level]]) -> Delayed:
    """Write arrays of one height and width to their first levels, and halvings of them to the others.

    One task writes a tile of all arrays, and one a level up joins four. Dask walks such a tree depth first, so what
    the arrays share is computed once and soon let go. With a reduction for each array it would hold whole rows.
    """
    levels = list(zip(*pyramids, strict=True))
    name, layer, _ = tiled = tile_layer(partial(_write_tile, levels=levels), arrays, 0, None, leading=(0,))
    keys = list(layer)
    _, _, rows, columns = keys[-1]
    # A TIFF's strips would be opened for one quarter of the image and held for the next.
    has_strips = max(map(widest_chunk, arrays)) >= 2 * levels[0][0].chunk[-1]
    turns = tiled.in_row_order() if has_strips else []
    for depth in range(1, len(levels)):
        keys = [(name, depth, *index) for index in product(range(rows // 2 + 1), range(columns // 2 + 1))]
        for key in keys:
            ys, xs = (
                range(2 * index, min(2 * index + 1, last) + 1)
                for index, last in zip(key[2:], (rows, columns), strict=True)
            )
            quarters = List(*(List(*(TaskRef((name, depth - 1, y, x)) for x in xs)) for y in ys))
            layer[key] = Task(key, partial(_join_and_write, index=key[2:], levels=levels[depth:]), quarters)
        rows, columns = rows // 2, columns // 2
    return tiled.result(len, keys, after=turns)


def _write_tile(tile: Tile, *blocks: np.ndarray, levels: list[tuple[Level, ...]]) -> Blocks:
    height, width = levels[0][0].chunk
    return _write(list(blocks), (tile.y // height, tile.x // width), levels)


def _join_and_write(quarters: list[list[Blocks]], index: tuple[int, ...], levels: list[tuple[Level, ...]]) -> Blocks:
    return _write(
        [np.block([[one[n] for one in row] for row in quarters]) for n in range(len(levels[0]))], index, levels
    )


def _write(blocks: Blocks, index: tuple[int, ...], levels: list[tuple[Level, ...]]) -> Blocks:
    """Write to the first of `levels`, and give the halved blocks if there is another."""
    # Zarr would pass each chunk through one event loop and copy it twice, which takes longer than compressing it.
    for block, (folder, chunk, codec) in zip(blocks, levels[0], strict=True):
        for channel in np.ndindex(block.shape[:-2]):
            plane = np.ascontiguousarray(block[channel])
            # A chunk that is absent reads as zeros.
            if plane.view(np.uint8).max(initial=0):
                if plane.shape != chunk:
                    plane = np.pad(plane, [(0, full - size) for full, size in zip(chunk, plane.shape, strict=True)])
                path = folder.joinpath("c", *map(str, (*channel, *index)))
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(codec.encode(plane))
    return [halved(block) for block in blocks] if len(levels) > 1 else []


def halved(block: np.ndarray) -> np.ndarray:
    """Images are averaged. Labels are picked, so that no id is made up."""
    if block.ndim == 2:
        return block[:-1:2, :-1:2].copy()
    rounding = 0.5 if block.dtype in (np.uint8, np.uint16) else 0.0
    return halve(np.ascontiguousarray(as_pixels(block)), rounding).astype(block.dtype, copy=False)
