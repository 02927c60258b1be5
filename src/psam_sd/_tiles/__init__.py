"""All knowledge of dask: tiles, halos, reductions and progress."""

from psam_sd._tiles.graph import (
    TILE,
    Tile,
    compute,
    for_each_tile,
    from_tiles,
    map_tiles,
    mosaic,
    tile_chunks,
    tile_tasks,
)
from psam_sd._tiles.scratch import scratch_array

__all__ = [
    "TILE",
    "Tile",
    "compute",
    "for_each_tile",
    "from_tiles",
    "map_tiles",
    "mosaic",
    "scratch_array",
    "tile_chunks",
    "tile_tasks",
]
