"""The zarr arrays behind dask arrays."""

import dask.array as da
import zarr

_FROM_ZARR = "from-zarr"


def backing_arrays(data: da.Array) -> list[zarr.Array]:
    """The zarr arrays that computing `data` reads."""
    opened = f"original-{_FROM_ZARR}"  # Dask keeps what `from_zarr` opened in a layer of such a name.
    return [layer[name] for name, layer in data.dask.layers.items() if name.startswith(opened) and name in layer]


def stored_array(data: da.Array) -> zarr.Array | None:
    """The zarr array that `data` is nothing but."""
    arrays = backing_arrays(data) if data.name.startswith(_FROM_ZARR) else []
    return arrays[0] if arrays else None


def in_tile_reads(data: da.Array, size: int) -> da.Array:
    """A stored array of small chunks, read about a tile a task. A task for each chunk can take twice as long."""
    stored = stored_array(data)
    if stored is None or max(stored.chunks[-2:]) > size or data.npartitions == 1:
        return data
    chunks = (*data.shape[:-2], *(size // side * side for side in stored.chunks[-2:]))
    return da.from_array(stored, chunks, name=f"{data.name}-{size}", meta=data._meta)
