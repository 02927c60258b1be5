"""Tell whether pixels are the same as before without reading them, so that finished work is not done again."""

import hashlib
import os
import zlib
from pathlib import Path
from typing import Any

import dask.array as da
import zarr
from dask.base import tokenize

from psam_sd._sdata.raster import Raster
from psam_sd._tiles.stored import backing_arrays, stored_array
from psam_sd._version import __version__

_ORIGIN = "psam_origin"


def identity(data: da.Array) -> str:
    """A token that stays when the array is saved and opened again, and changes when its pixels may have."""
    if (array := stored_array(data)) is not None:
        return stored_identity(array)
    # Dask names a zarr array by its path and metadata, whatever is in it now.
    return tokenize(data.name, sorted(map(stored_identity, backing_arrays(data))))


def fingerprint(*inputs: Any) -> str:
    """A token of everything that a result is made from."""
    return tokenize(__version__, repr([_describe(part) if isinstance(part, Raster) else part for part in inputs]))


def _describe(raster: Raster) -> tuple[Any, ...]:
    pixels = identity(raster.data) if raster.origin is None else _describe(raster.origin)
    return (
        pixels,
        raster.channels,
        {name: raster.affine(name).round(9).tolist() for name in sorted(raster.transformations)},
    )


def path_token(path: str | Path) -> str:
    """Stands for a file in a store, which is shared, and must not give away the names of folders."""
    return tokenize(str(Path(path).resolve()))


def folder_of(array: zarr.Array) -> Path | None:
    """Where an array is on this machine's disks."""
    address = str(array.store_path)
    local = address.startswith("file://")
    return Path(address.removeprefix("file://")).resolve() if local else None


def mark_origin(array: zarr.Array, origin: str) -> None:
    """Note in a freshly written array whose pixels it holds."""
    array.attrs[_ORIGIN] = {"identity": origin, "chunks": _chunk_token(array)}


def stored_identity(array: zarr.Array) -> str:
    """The noted origin, unless the chunks have changed since: viewers paint straight into a store."""
    origin: Any = array.attrs.get(_ORIGIN)
    if origin and origin["chunks"] == _chunk_token(array):
        return origin["identity"]
    return tokenize(
        str(array.store_path), str([(state.st_size, state.st_mtime_ns) for state in map(os.stat, _chunks(array))])
    )


def _chunk_token(array: zarr.Array) -> str:
    """Survives a copy of the store. Labels are small enough to read; for images, compressed sizes must do."""
    found = [
        zlib.crc32(Path(path).read_bytes()) if array.ndim == 2 else os.path.getsize(path) for path in _chunks(array)
    ]
    return hashlib.sha256(str(found).encode()).hexdigest()[:32]


def _chunks(array: zarr.Array) -> list[str]:
    folder = folder_of(array)
    walk = os.walk(folder) if folder else []
    return sorted(
        os.path.join(parent, name)
        for parent, _, names in walk
        for name in names
        if name != "zarr.json" and name[0] != "."
    )
