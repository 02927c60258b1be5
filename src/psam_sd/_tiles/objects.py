"""Label an image tile by tile, once, and join the objects that cross seams."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import zarr
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from psam_sd._tiles.graph import Tile, for_each_tile, from_tiles, tile_chunks, tiles_of
from psam_sd._tiles.scratch import scratch_array


class TileObjects(NamedTuple):
    """What was found in one tile."""

    labels: np.ndarray
    """Ids 0..n on the tile with a halo of one pixel, by which neighbours recognise the same object."""
    credible: np.ndarray
    """For each id, whether this tile vouches for it. An object that no tile vouches for is dropped."""
    maps: np.ndarray | None = None
    """(c, y, x) uint8 on the tile alone."""


class Objects(NamedTuple):
    """Lazy results for the whole image."""

    labels: da.Array
    number: int
    maps: da.Array | None


class _Outline(NamedTuple):
    credible: np.ndarray
    first: tuple[np.ndarray, np.ndarray]
    """The two rows, and the two columns, that straddle the tile's upper and left seams."""
    last: tuple[np.ndarray, np.ndarray]


def label_tiles(
    function: Callable[[Tile, np.ndarray], TileObjects | None],
    image: da.Array,
    *,
    size: int,
    halo: int,
    empty_maps: tuple[int, ...],
    scratch: str | Path | None,
) -> Objects:
    """Run `function` on every tile now, and give uint32 ids 1..n. It returns None for an empty tile.

    `empty_maps` holds the value of each map in such a tile; with no values, no maps are kept.
    """
    shape = image.shape[-2:]
    chunks = tile_chunks(shape, size)
    grid, tile_shape = (len(chunks[0]), len(chunks[1])), (chunks[0][0], chunks[1][0])
    # Each tile has chunks of its own, so that workers never write to the same file.
    ids = scratch_array((*grid, *tile_shape), np.uint32, scratch)
    maps = scratch_array((*grid, len(empty_maps), *tile_shape), np.uint8, scratch) if empty_maps else None
    outlines = for_each_tile(
        _label_tile, image, halo=halo, size=size, label="Segmenting", find=function, ids=ids, maps=maps, step=size
    )
    lookups, number = _join(outlines, grid[1])

    by_tile = dict(zip(tiles_of(shape, size).values(), lookups, strict=True))

    def lazy(read: Callable[..., np.ndarray], stored: zarr.Array, *more: Any) -> da.Array:
        return from_tiles(
            read,
            lambda tile: (stored, size, by_tile[tile], *more),
            shape=(*stored.shape[2:-2], *shape),
            dtype=stored.dtype,
            token=str(stored.store),
            size=size,
        )

    return Objects(lazy(_read_labels, ids), number, None if maps is None else lazy(_read_maps, maps, empty_maps))


def _window(tile: Tile, size: int) -> tuple[Any, ...]:
    """Where a tile lies in a scratch array."""
    return tile.y // size, tile.x // size, ..., slice(tile.height), slice(tile.width)


def _label_tile(
    tile: Tile,
    block: np.ndarray,
    find: Callable[[Tile, np.ndarray], TileObjects | None],
    ids: zarr.Array,
    maps: zarr.Array | None,
    step: int,
) -> _Outline | None:
    found = find(tile, block)
    if found is None:
        return None
    window = _window(tile, step)
    ids[window] = found.labels[tile.core(1)]
    if maps is not None and found.maps is not None:
        maps[window] = found.maps
    labels, small = found.labels, np.min_scalar_type(len(found.credible))
    first = labels[:2].astype(small), labels[:, :2].astype(small)
    return _Outline(found.credible, first, (labels[-2:].astype(small), labels[:, -2:].astype(small)))


def _join(outlines: list[_Outline | None], columns: int) -> tuple[list[np.ndarray], int]:
    """The final id of each id of each tile, and the number of objects."""
    credible = [np.zeros(0, bool) if outline is None else outline.credible for outline in outlines]
    starts = np.cumsum([0, *map(len, credible)])
    links = [np.zeros((2, 0), np.int64)]
    for index, outline in enumerate(outlines):
        above, left = index - columns, index - 1 if index % columns else -1
        for axis, before in enumerate((above, left)):
            if outline is not None and before >= 0 and (neighbour := outlines[before]) is not None:
                links.append(_same_objects(neighbour.last[axis], outline.first[axis]) + starts[[before, index], None])
    # Only the few objects on seams enter the graph.
    linked, edges = np.unique(np.concatenate(links, axis=1), return_inverse=True)
    graph = coo_array((np.ones(edges.shape[1], bool), tuple(edges)), shape=(len(linked), len(linked)))
    groups = connected_components(graph, directed=False)[1]
    leaders = linked[np.unique(groups, return_index=True)[1]][groups]
    kept = np.concatenate(credible)
    vouched = leaders[kept[linked]]
    kept[linked] = False
    kept[vouched] = True
    ids = np.cumsum(kept, dtype=np.uint32) * kept
    ids[linked] = ids[leaders]
    return np.split(ids, starts[1:-1]), int(kept.sum())


def _same_objects(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """The (2, n) pairs of ids that share most of the smaller one's pixels in two labellings of a seam."""
    both = (ours > 0) & (theirs > 0)
    pairs, shared = np.unique(np.stack([ours[both], theirs[both]]).astype(np.int64), axis=1, return_counts=True)
    smaller = np.minimum(np.bincount(ours.ravel())[pairs[0]], np.bincount(theirs.ravel())[pairs[1]])
    return pairs[:, 2 * shared > smaller]


def _read_labels(tile: Tile, ids: zarr.Array, size: int, lookup: np.ndarray) -> np.ndarray:
    local = np.asarray(ids[_window(tile, size)])
    return lookup[local] if len(lookup) else local


def _read_maps(tile: Tile, maps: zarr.Array, size: int, lookup: np.ndarray, empty: tuple[int, ...]) -> np.ndarray:
    values = np.asarray(maps[_window(tile, size)])
    return values if len(lookup) else values + np.array(empty, np.uint8)[:, None, None]
