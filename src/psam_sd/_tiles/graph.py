"""Cut rasters into one grid of tiles, whatever their chunks, and run a function on each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import List, Task, TaskRef
from dask.utils import funcname
from numpy.typing import DTypeLike

from psam_sd._tiles.pieces import Blocks, Window, gather
from psam_sd._tiles.progress import progress_bar

TILE = 1024
_FAN_IN = 4


@dataclass(frozen=True)
class Tile:
    """The part of the image that one call answers for."""

    y: int
    x: int
    height: int
    width: int

    def core(self, halo: int) -> tuple[slice, slice]:
        """Where the tile lies in an array that was read with `halo`. Halos stop at the image's edge."""
        top, left = min(halo, self.y), min(halo, self.x)
        return slice(top, top + self.height), slice(left, left + self.width)

    def window(self, halo: int, shape: Sequence[int]) -> Window:
        """Where the tile and its halo lie in an array of `shape`, whose last axes are y and x."""
        return (
            *(slice(0, size) for size in shape[:-2]),
            slice(max(self.y - halo, 0), min(self.y + self.height + halo, shape[-2])),
            slice(max(self.x - halo, 0), min(self.x + self.width + halo, shape[-1])),
        )


def tile_chunks(shape: Sequence[int], size: int | None = None) -> tuple[tuple[int, ...], ...]:
    """Dask chunks of one tile each, with all channels together."""
    return da.core.normalize_chunks((*shape[:-2], size or TILE, size or TILE), tuple(shape))


def tiles_of(shape: Sequence[int], size: int | None = None) -> dict[tuple[int, int], Tile]:
    """The tiles by their row and column, in row order."""
    size, (height, width) = size or TILE, shape[-2:]
    return {
        (y // size, x // size): Tile(y, x, min(size, height - y), min(size, width - x))
        for y, x in product(range(0, height, size), range(0, width, size))
    }


def tile_tasks(
    function: Callable[..., Any],
    /,
    *arrays: da.Array,
    halo: int | Sequence[int] = 0,
    size: int | None = None,
    combine: Callable[[list[Any]], Any] | None = None,
    **options: Any,
) -> Delayed:
    """The list of `function(tile, *blocks, **options)` over all tiles in row order, not yet computed.

    The arrays share their last two axes. `halo` is one width or one for each array. Blocks are C-contiguous, and may
    be shared with other tasks, so `function` must not write to them. With `combine`, the list is reduced a few
    results at a time, so that they are never all in memory.
    """
    name, layer, _ = tiled = tile_layer(partial(function, **options), arrays, halo, size, leading=())
    keys = list(layer)
    turns = tiled.in_row_order()
    while combine is not None and len(keys) > _FAN_IN:
        groups = [keys[first : first + _FAN_IN] for first in range(0, len(keys), _FAN_IN)]
        keys = [(f"combine-{name}", len(keys), index) for index in range(len(groups))]
        layer |= {key: Task(key, combine, List(*map(TaskRef, group))) for key, group in zip(keys, groups, strict=True)}
    return tiled.result(combine or list, keys, after=turns)


def for_each_tile(function: Callable[..., Any], /, *arrays: da.Array, label: str, **options: Any) -> Any:
    """Compute `tile_tasks` now, with a progress bar named `label` if it takes long."""
    return compute(tile_tasks(function, *arrays, **options), label=label)


def compute(tasks: Any, *, label: str) -> Any:
    """Compute nested lists of lazy values in one go, so that they share their reads."""
    with progress_bar(label):
        # Graphs are built tile by tile already; fusing them costs more than it saves.
        return dask.compute(tasks, optimize_graph=False)[0]


def map_tiles(
    function: Callable[..., np.ndarray],
    /,
    *arrays: da.Array,
    dtype: DTypeLike,
    halo: int | Sequence[int] = 0,
    channels: int | None = None,
    **options: Any,
) -> da.Array:
    """A lazy (y, x) or (`channels`, y, x) array, of which `function(tile, *blocks, **options)` gives each tile.

    The function returns the tile alone, without its halo.
    """
    leading = () if channels is None else (channels,)
    tiled = tile_layer(partial(function, **options), arrays, halo, None, leading=(0,) * len(leading))
    chunks = tile_chunks((*leading, *arrays[0].shape[-2:]))
    return da.Array(tiled.graph(), tiled.name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def from_tiles(
    function: Callable[..., np.ndarray],
    arguments: Callable[[Tile], tuple[Any, ...]],
    *,
    shape: Sequence[int],
    dtype: DTypeLike,
    token: str,
    size: int | None = None,
) -> da.Array:
    """A lazy array of `function(tile, *arguments(tile))`. Each task carries only its own arguments."""
    chunks = tile_chunks(shape, size)
    name = f"{funcname(function).strip('_')}-{tokenize(token, chunks)}"
    tiles = {(name, *[0] * (len(shape) - 2), *index): tile for index, tile in tiles_of(shape, size).items()}
    layer = {key: Task(key, function, tile, *arguments(tile)) for key, tile in tiles.items()}
    return da.Array(layer, name, chunks, meta=np.empty((0,) * len(shape), dtype))


def mosaic(grids: Sequence[np.ndarray], width: int, size: int | None = None) -> np.ndarray:
    """Join a small array for each tile of an image that is `width` wide, along their last two axes."""
    across = -(-width // (size or TILE))
    return np.block([list(grids[first : first + across]) for first in range(0, len(grids), across)])


class TileLayer(NamedTuple):
    """A task for each tile, to which more can be added."""

    name: str
    tasks: dict[Any, Any]
    blocks: list[Blocks]

    def in_row_order(self) -> list[Any]:
        """Where tiles share chunks, add a chain of empty tasks along them, and give the last one's key.

        Dask starts with the branch that has the most tasks. Left to itself it leaps about, and holds the neighbours
        of every tile that it has begun, which for a large image is much of it.
        """
        last: list[Any] = []
        if any(one.are_shared for one in self.blocks):
            for number, tile in enumerate(list(self.tasks)):
                key = (f"turn-{self.name}", number)
                self.tasks[key], last = Task(key, len, List(*map(TaskRef, [*last, tile]))), [key]
        return last

    def result(self, function: Callable[[list[Any]], Any], keys: list[Any], after: list[Any]) -> Delayed:
        """`function` of the values of `keys`, once the tasks `after` are done too."""
        self.tasks[self.name] = Task(self.name, _finish, function, List(*map(TaskRef, keys)), *map(TaskRef, after))
        return Delayed(self.name, self.graph())

    def graph(self) -> HighLevelGraph:
        below = HighLevelGraph.merge(*(one.graph for one in self.blocks))
        needs = set().union(*(one.names for one in self.blocks))
        return HighLevelGraph({**below.layers, self.name: self.tasks}, {**below.dependencies, self.name: needs})


def tile_layer(
    function: partial[Any],
    arrays: Sequence[da.Array],
    halo: int | Sequence[int],
    size: int | None,
    leading: tuple[int, ...],
) -> TileLayer:
    """Call `function` on each tile. A key is the layer's name, `leading`, and the tile's row and column."""
    size, halos = size or TILE, [halo] * len(arrays) if isinstance(halo, int) else list(halo)
    blocks = [gather(array, size, margin) for array, margin in zip(arrays, halos, strict=True)]
    name = f"{funcname(function).strip('_')}-{tokenize(function, [array.name for array in arrays], halos, size)}"
    tasks = {}
    for (index, tile), *sources in zip(tiles_of(arrays[0].shape, size).items(), *(b.keys for b in blocks), strict=True):
        key = (name, *leading, *index)
        tasks[key] = Task(key, _call, function, tile, *map(TaskRef, sources))
    return TileLayer(name, tasks, blocks)


def _finish(function: Callable[[list[Any]], Any], values: list[Any], *_: Any) -> Any:
    return function(values)


def _call(function: Callable[..., Any], tile: Tile, *blocks: np.ndarray) -> Any:
    # Numba would compile each kernel again for read-only or strided arrays.
    return function(tile, *(np.require(block, block.dtype.newbyteorder("="), ["C", "W", "E"]) for block in blocks))
