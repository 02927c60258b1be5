"""How SpatialData lays out an image or labels on disk: OME-Zarr 0.5 in its raster format 0.3.

SpatialData's own writer takes one element after another, computes what they share again for each, and spends tens of
milliseconds on each one's metadata. A test holds this layout to what that writer gives.
"""

import json
from pathlib import Path
from typing import Any

import zarr
from numcodecs import Blosc, Zstd
from spatialdata.transformations.transformations import _get_current_output_axes
from zarr.codecs import BloscCodec, ZstdCodec

from psam_sd._sdata.raster import Raster
from psam_sd._tiles import tile_chunks
from psam_sd._tiles.write import Level


def raster_folder(raster: Raster) -> str:
    return f"{'images' if raster.channels else 'labels'}/{raster.key}"


def open_levels(folder: Path, count: int) -> list[zarr.Array]:
    """The first arrays of a stored raster, finest first."""
    levels = _attributes(folder)["multiscales"][0]["datasets"][:count]
    return [zarr.open_array(folder / level["path"], mode="r", zarr_format=3) for level in levels]


def is_described_alike(store: Path, raster: Raster) -> bool:
    """Whether the store has a raster of this name, channels and transformations."""
    if not ((folder := store / raster_folder(raster)) / "zarr.json").is_file():
        return False
    stored = _attributes(folder)
    channels = [str(channel["label"]) for channel in stored.get("omero", {}).get("channels", [])]
    # JSON has lists for tuples.
    ours = json.loads(json.dumps(_transformations(raster)))
    return channels == raster.channels and stored["multiscales"][0].get("coordinateTransformations") == ours


def _attributes(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "zarr.json").read_bytes())["attributes"]["ome"]


def create_raster(store: Path, raster: Raster, shapes: list[tuple[int, ...]], channels: list[Any]) -> list[Level]:
    """Write the metadata for levels of `shapes`. `channels` may be numbers, unlike the raster's."""
    folder, axes = store / raster_folder(raster), raster.axes
    multiscale = {
        "name": raster.key,
        "axes": [{"name": axis, "type": "channel" if axis == "c" else "space"} for axis in axes],
        "datasets": [_dataset(number, shapes) for number in range(len(shapes))],
        "coordinateTransformations": _transformations(raster),
    }
    kind = (
        {"omero": {"channels": [{"label": name} for name in channels]}}
        if channels
        else {"image-label": {"version": "0.5"}}
    )
    ome = {"version": "0.5-dev-spatialdata", "multiscales": [multiscale], **kind}
    zarr.create_group(folder, attributes={"ome": ome, "spatialdata_attrs": {"version": "0.3"}})
    # Zstandard takes three times as long on noisy pixels, and saves little on them.
    declared, codec = (
        (BloscCodec(cname="lz4", clevel=5, shuffle="bitshuffle"), Blosc("lz4", 5, Blosc.BITSHUFFLE))
        if channels
        else (ZstdCodec(level=1), Zstd(1))
    )
    levels = []
    for number, shape in enumerate(shapes):
        level = Level(folder / f"s{number}", tuple(axis[0] for axis in tile_chunks(shape)[-2:]), codec)
        dtype, chunks = raster.data.dtype.newbyteorder("="), (1, *level.chunk)[-len(shape) :]
        zarr.create_array(
            level.folder, shape=shape, chunks=chunks, dtype=dtype, compressors=declared, dimension_names=axes
        )
        levels.append(level)
    return levels


def _dataset(number: int, shapes: list[tuple[int, ...]]) -> dict[str, Any]:
    scale = [full / size for full, size in zip(shapes[0], shapes[number], strict=True)]
    return {"path": f"s{number}", "coordinateTransformations": [{"type": "scale", "scale": scale}]}


def _transformations(raster: Raster) -> list[dict[str, Any]]:
    described = []
    for system, step in raster.transformations.items():
        output_axes = tuple(_get_current_output_axes(step, raster.axes))
        described.append(step.to_ngff(raster.axes, output_axes, output_coordinate_system_name=system).to_dict())
    return described
