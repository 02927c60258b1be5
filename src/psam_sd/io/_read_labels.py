"""Masks from files."""

from itertools import product
from pathlib import Path
from typing import Literal, overload

import dask.array as da
import numpy as np
import shapely
from geopandas import GeoDataFrame
from spatialdata import SpatialData
from spatialdata.models import ShapesModel
from spatialdata.transformations import Identity
from xarray import DataArray

from psam_sd._errors import InputError, quoted
from psam_sd._logging import logger
from psam_sd._sdata import Raster, as_label_ids, get_image
from psam_sd._sdata.polygons import check_on_image, draw_polygons
from psam_sd._tiles import Tile, for_each_tile
from psam_sd._tiles.components import label_components
from psam_sd.io._formats import open_stack
from psam_sd.io._geojson import GEOJSON_SUFFIXES, read_outlines
from psam_sd.io._names import free_name
from psam_sd.io._stack import channel_first

Kind = Literal["nuclei", "cells"]


@overload
def read_labels(sdata: str | Path, *, kind: Kind | None = ..., plane: int | None = ...) -> DataArray | GeoDataFrame: ...
@overload
def read_labels(
    sdata: SpatialData,
    path: str | Path,
    *,
    image_key: str | None = ...,
    name: str | None = ...,
    kind: Kind | None = ...,
    plane: int | None = ...,
) -> str: ...
def read_labels(
    sdata: SpatialData | str | Path,
    path: str | Path | None = None,
    *,
    image_key: str | None = None,
    name: str | None = None,
    kind: Kind | None = None,
    plane: int | None = None,
) -> DataArray | GeoDataFrame | str:
    """Read a mask of nuclei or cells from TIFF, PNG, `.npy`, Zarr or QuPath's GeoJSON.

    Ids are kept. In a binary mask, each separate object gets an id of its own.

    Parameters
    ----------
    sdata
        The object to add the mask to. Give the path alone to get the element instead (shapes, for GeoJSON).
    path
        The file.
    image_key
        The image that the mask was made from.
    name
        The element's name; by default the file's.
    kind
        Which to read from a file that holds both. By default, the cells of QuPath and the nuclei of inForm.
    plane
        Which to read from a stack of masks that does not name them, from 0.

    Returns
    -------
    Adds the labels, with the image's transformations, and returns their name.
    """
    if kind not in (None, "nuclei", "cells"):
        raise InputError(f"kind is {kind!r}. Use 'nuclei' or 'cells'.")
    if not isinstance(sdata, SpatialData):
        if path is not None or image_key is not None:
            raise InputError("To add a mask to an object, give the object first: read_labels(sdata, path).")
        if Path(sdata).suffix.lower() in GEOJSON_SUFFIXES:
            outlines = _outlines(sdata, kind)
            shapes = GeoDataFrame(geometry=outlines, index=np.arange(1, len(outlines) + 1))
            return ShapesModel.parse(shapes[~shapes.is_empty])
        return Raster("", [_as_ids(_mask(sdata, kind, plane), sdata)], [], {"global": Identity()}).to_element()
    if path is None:
        raise InputError("Give the path of the mask too: read_labels(sdata, path).")
    image = get_image(sdata, image_key)
    key = free_name(sdata, name, path, image.key, kind)
    if Path(path).suffix.lower() in GEOJSON_SUFFIXES:
        outlines = _outlines(path, kind)
        check_on_image(outlines, image)
        ids = draw_polygons(outlines, np.arange(1, len(outlines) + 1, dtype=np.uint32), image.shape)
    else:
        mask = _mask(path, kind, plane)
        if mask.shape != image.shape:
            raise InputError(
                f"Mask '{path}' is {mask.shape[0]} × {mask.shape[1]} pixels, but image {image.key!r} is "
                f"{image.shape[0]} × {image.shape[1]}. Give the mask that was made from this image; or read it with "
                "read_labels(path), and add it with the transformation that aligns it."
            )
        ids = _as_ids(mask, path)
    sdata.labels[key] = Raster(key, [ids], [], image.transformations).to_element()
    return key


def _outlines(path: str | Path, kind: Kind | None) -> np.ndarray:
    everything = read_outlines(path)
    # An export of all objects includes the annotations that the cells lie in.
    cells = [outline for outline in everything if outline.kind in ("cell", "detection")] or everything
    if kind == "nuclei" and any(cell.nucleus for cell in cells):
        return np.array([cell.nucleus or shapely.Polygon() for cell in cells], dtype=object)
    return np.array([cell.geometry for cell in cells], dtype=object)


def _mask(path: str | Path, kind: Kind | None, plane: int | None) -> da.Array:
    stack = channel_first(open_stack(path), z=None, listed=[])
    # Coarser levels are left out, since their writer may have averaged ids.
    planes, names = stack.levels[0], stack.names
    if plane is not None and 0 <= plane < len(planes):
        return planes[plane]
    if plane is None and len(planes) == 1:
        return planes[0]
    if plane is None and "Nucleus" in names:
        nuclei = planes[names.index("Nucleus")]
        if kind is None:
            logger.info(f"Read the nuclei of '{path}'. For its cells, pass kind='cells'.")
        if kind != "cells":
            return nuclei
        if "Cytoplasm" in names:
            return da.where(nuclei > 0, nuclei, planes[names.index("Cytoplasm")])
    if plane is None and len(planes) <= 4 and _is_grey(planes):
        return planes[0]
    raise InputError(
        f"Mask '{path}' has {len(planes)} planes{f' ({quoted(names)})' if any(names) else ''}. Choose one with "
        "read_labels(plane=), from 0. If it is a colour picture of the cells, export their ids instead."
    )


def _is_grey(planes: da.Array) -> bool:
    """Whether these are the red, green and blue, and perhaps the opacity, of a grey picture."""
    return len(planes) >= 3 and bool((planes[:3] == planes[0]).all())


def _as_ids(mask: da.Array, path: str | Path) -> da.Array:
    """Refuse values that are no ids now, and number the objects of a binary mask."""
    # Two ids settle it for whole numbers, so a few chunks from the middle outwards spare a pass over a slide.
    ids: set[int] = set()
    places = product(*([count * quarter // 4 for quarter in (2, 1, 3)] for count in mask.numblocks))
    for place in dict.fromkeys(places):
        if len(ids) < 2:
            block = mask.blocks[place].compute(scheduler="synchronous", optimize_graph=False)
            ids |= _extreme_ids(None, block, str(path))
    if mask.npartitions > 1 and (len(ids) < 2 or mask.dtype.kind == "f"):
        ids = set().union(*for_each_tile(_extreme_ids, mask, label="Checking the mask", name=str(path)))
    if len(ids) == 1:
        numbered, count = label_components(mask)
        if count > 1:
            logger.info(f"Mask '{path}' is binary: each of its {count} separate objects gets an id of its own.")
            return numbered
    return mask if mask.dtype.kind == "u" and mask.dtype.itemsize <= 4 else as_label_ids(mask, str(path))


def _extreme_ids(tile: Tile | None, values: np.ndarray, name: str) -> set[int]:
    ids = as_label_ids(values, name)
    highest = ids.max()
    return {int(highest), int(ids.min(initial=highest, where=ids > 0))} - {0}
