"""Opening OME-Zarr images and SpatialData stores."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import zarr

from psam_sd._errors import InputError, quoted
from psam_sd._sdata import get_image, known_pixel_size
from psam_sd._sdata.store import is_store, open_store
from psam_sd.io._stack import Stack, bare_array, to_micrometres


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


def open_zarr(path: Path, series: int | None = None) -> Stack:
    """An OME-Zarr image of version 0.1 to 0.5, a bare array, or the one input image of a SpatialData store."""
    if is_store(path):
        sdata = open_store(path, ("images",))
        image = get_image(sdata)
        return Stack(
            path, image.levels, "C", (len(image.channels),), image.channels, known_pixel_size(sdata, image.key)
        )
    root = zarr.open(path, mode="r")
    if isinstance(root, zarr.Array):
        return bare_array(path, da.from_zarr(root))
    attributes: Any = root.attrs.get("ome", root.attrs)
    if "multiscales" not in attributes:
        # bioformats2raw puts each image of a file in a numbered group.
        numbered = sorted(int(name) for name in root.group_keys() if name.isdigit())
        if series in numbered or (series is None and len(numbered) == 1):
            return open_zarr(path / str(numbered[0] if series is None else series))
        cure = "Choose one with series= (--series)." if numbered else "Give the path of the image inside it."
        raise InputError(f"'{path}' is not one OME-Zarr image: it holds {quoted(sorted(root.keys()))}. {cure}")
    multiscale = attributes["multiscales"][0]
    axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in multiscale.get("axes", "tczyx")]
    letters = "".join("C" if axis.get("type") == "channel" else axis["name"][0].upper() for axis in axes)
    levels = [da.from_zarr(root[dataset["path"]]) for dataset in multiscale["datasets"]]
    names = [str(channel.get("label", "")) for channel in attributes.get("omero", {}).get("channels", [])]
    steps = [
        step for owner in (multiscale["datasets"][0], multiscale) for step in owner.get("coordinateTransformations", [])
    ]
    scales = [step["scale"] for step in steps if step["type"] == "scale"]
    x, y = (float(np.prod([scale[letters.index(axis)] for scale in scales])) for axis in "XY")
    size = to_micrometres(x, y, axes[letters.index("X")].get("unit") or "", path) if scales else None
    return replace(Stack.of_arrays(path, levels, letters), names=names, pixel_size=size)
