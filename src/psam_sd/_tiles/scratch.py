"""Disk space for results that are too costly to stay lazy."""

import atexit
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import zarr
from numpy.typing import DTypeLike
from zarr.codecs import BloscCodec

from psam_sd._tiles import graph


def temporary_folder(parent: str | Path | None = None) -> Path:
    """A new folder that lasts until the program ends."""
    if parent is not None:
        Path(parent).mkdir(parents=True, exist_ok=True)
    path = tempfile.mkdtemp(prefix="psam-", dir=parent)
    # Lazy arrays are copied and pickled freely, so no one object can own the folder.
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return Path(path)


def scratch_array(shape: Sequence[int], dtype: DTypeLike, folder: str | Path | None = None) -> zarr.Array:
    """An array of zeros on disk, one chunk a tile and channel, that lasts until the program ends.

    On a cluster, `folder` must be one that all workers see. The default is the system's temporary folder.
    """
    path = temporary_folder(folder) / "array.zarr"
    chunks = (*[1] * (len(shape) - 2), *(min(size, graph.TILE) for size in shape[-2:]))
    return zarr.create_array(path, shape=tuple(shape), chunks=chunks, dtype=dtype, compressors=BloscCodec(cname="lz4"))
