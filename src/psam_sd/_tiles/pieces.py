"""Gather each tile of an array, with its halo, from whatever chunks the array has.

Dask's rechunk and overlap would copy each tile twice, and move the grid where the last tile is thin. Tasks are kept
few, since dask orders and starts them on one core.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import List, Task, TaskRef

from psam_sd._tiles.stored import in_tile_reads

Window = tuple[slice, ...]
_LAYER = "block-"


class Blocks(NamedTuple):
    """The key of each tile in row order, and the graph whose layers `names` hold them."""

    keys: list[Any]
    graph: HighLevelGraph
    names: set[str]

    @property
    def are_shared(self) -> bool:
        """Whether several tiles need one chunk, here or anywhere upstream."""
        return len(self.keys) > 1 and any(name.startswith(_LAYER) for name in self.graph.layers)


class _Overlap(NamedTuple):
    """What a chunk shares with a window, along one axis."""

    chunk: int
    in_chunk: slice
    in_window: slice
    is_whole: bool


def gather(array: da.Array, size: int, halo: int) -> Blocks:
    array = in_tile_reads(array, size)
    name = f"{_LAYER}{tokenize(array.name, size, halo)}"
    leading = [_overlaps(chunks, sum(chunks), 0)[0] for chunks in array.chunks[:-2]]
    rows, columns = (_overlaps(chunks, size, halo) for chunks in array.chunks[-2:])
    layer: dict[Any, Any] = {}
    rims: dict[tuple[int, ...], list[Window]] = {}
    keys = []
    for number, (row, column) in enumerate(product(rows, columns)):
        sources, picks, targets = [], [], []
        for overlap in product(*leading, row, column):
            place, window, target, whole = zip(*overlap, strict=True)
            source, pick = (array.name, *place), None
            if not all(whole) and min(part.stop - part.start for part in window[-2:]) < size // 4:
                # A view would keep the whole chunk in memory for the sake of a thin halo.
                source, pick = (f"rim-{name}", *place), len(rims.setdefault(place, []))
                rims[place].append(window)
            elif not all(whole):
                chunk, source = source, (f"cut-{name}", number, *place)
                layer[source] = Task(source, _cut, TaskRef(chunk), window)
            sources.append(source)
            picks.append(pick)
            targets.append(target)
        keys.append(key := sources[0] if picks == [None] else (name, number))
        if picks != [None]:
            layer[key] = Task(key, _assemble, List(*map(TaskRef, sources)), picks, targets)
    for place, windows in rims.items():
        layer[f"rim-{name}", *place] = Task((f"rim-{name}", *place), _copy_out, TaskRef((array.name, *place)), windows)
    if not layer:
        return Blocks(keys, array.dask, {array.name})
    graph = HighLevelGraph({**array.dask.layers, name: layer}, {**array.dask.dependencies, name: {array.name}})
    return Blocks(keys, graph, {array.name, name})


def widest_chunk(array: da.Array) -> int:
    """Among the chunks of the array, and of those of its size that it is made from."""
    noted = (layer.collection_annotations or {} for layer in array.dask.layers.values())
    widths = [one["chunksize"][-1] for one in noted if one.get("shape", ())[-2:] == array.shape[-2:]]
    return int(max([array.chunksize[-1], *widths]))


def _overlaps(chunks: Sequence[int], size: int, halo: int) -> list[list[_Overlap]]:
    """For each tile along an axis, the chunks that it meets."""
    edges, found = np.cumsum((0, *chunks)).tolist(), []
    for corner in range(0, edges[-1], size):
        low, high = max(corner - halo, 0), min(corner + size + halo, edges[-1])
        first, last = (np.searchsorted(edges, [low, high - 1], side="right") - 1).tolist()
        met = []
        for index in range(first, last + 1):
            origin = edges[index]
            start, stop = max(origin, low), min(edges[index + 1], high)
            in_chunk, in_window = slice(start - origin, stop - origin), slice(start - low, stop - low)
            met.append(_Overlap(index, in_chunk, in_window, stop - start == chunks[index]))
        found.append(met)
    return found


def _cut(chunk: np.ndarray, window: Window) -> np.ndarray:
    return np.asarray(chunk)[window]


def _copy_out(chunk: np.ndarray, windows: list[Window]) -> list[np.ndarray]:
    return [_cut(chunk, window).copy() for window in windows]


def _assemble(sources: list[Any], picks: list[int | None], targets: list[Window]) -> np.ndarray:
    pieces = [source if pick is None else source[pick] for source, pick in zip(sources, picks, strict=True)]
    block = np.empty([cut.stop for cut in targets[-1]], pieces[0].dtype.newbyteorder("="))
    for piece, target in zip(pieces, targets, strict=True):
        block[target] = piece
    return block
