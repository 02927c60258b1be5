"""Mark the pixels that no statistic should see."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
from spatialdata import SpatialData
from spatialdata.transformations import get_transformation

from psam_sd._errors import InputError, closest, quoted
from psam_sd._kernels.tissue import find_bright_patches
from psam_sd._logging import logger
from psam_sd._sdata import Raster, add_labels, get_image, get_labels, notes, set_pixel_size
from psam_sd._sdata.elements import is_current
from psam_sd._sdata.identity import fingerprint, path_token
from psam_sd._sdata.notes import free_key, result_key
from psam_sd._sdata.pixel_size import working_pixel_size
from psam_sd._tiles import Tile, map_tiles, tile_chunks
from psam_sd._tiles.coarse import holds, overview, shares, upsample
from psam_sd._tiles.measure import BRIGHT, EXCLUDED, HOT

Regions = str | Path | Sequence[str | Path] | None
# Hot pixels are too few to move a quantile, and would riddle the maps with holes.
_CLEAN = (0, HOT)


def artefacts(
    sdata: SpatialData,
    *,
    image_key: str | None = None,
    include: Regions = None,
    exclude: Regions = None,
    detect: bool = True,
    pixel_size: float | None = None,
) -> None:
    """Find saturated patches, folds and hot pixels, and mark the regions that are not to be analysed.

    Parameters
    ----------
    include, exclude
        Shapes or labels elements, or GeoJSON files from QuPath. What is outside all of `include`, or inside any of
        `exclude`, is excluded.
    detect
        Whether to look for artefacts, or only mark the regions.
    pixel_size
        In micrometres, where the image does not say.

    Returns
    -------
    Adds the labels `<image>_artefacts`, which every later step honours: 1 where nearly all channels are saturated or
    far too bright, 2 on hot pixels, and 3 where excluded.
    """
    image = get_image(sdata, image_key)
    if pixel_size is not None:
        set_pixel_size(sdata, image.key, pixel_size)
    included, excluded = _regions(sdata, image, include), _regions(sdata, image, exclude)
    size = working_pixel_size(sdata, image.key)
    key, made_from = (
        free_key(sdata, image.key, "artefacts"),
        fingerprint(image, *included, "-", *excluded, detect, size),
    )
    if is_current(sdata, key, made_from):
        return
    marks = _exclusions(image, included, excluded)
    if detect:
        seen = overview(image.data)
        usable = shares(marks) == 0 if included or excluded else np.ones(seen.means.shape[1:], bool)
        patches = find_bright_patches(seen.means, seen.block_noise(usable), usable, seen.block * size)
        if patches.any():
            logger.info(
                f"{image.key}: {patches.mean():.1%} of the image is saturated or bright in all channels; see {key!r}."
            )
        given = [marks] if included or excluded else []
        marks = map_tiles(_mark_found, upsample(patches, image.shape), *given, dtype=np.uint8, hot=seen.hot)
    add_labels(sdata, key, marks, like=image, role="artefacts", made_from=made_from)


def region_keys(sdata: SpatialData, images: Sequence[Raster], regions: Regions) -> dict[str, list[str]]:
    """For each image, the elements that `regions` names. Files are read into elements, one for each image."""
    listed = [] if regions is None else [regions] if isinstance(regions, str | Path) else list(regions)
    files = [one for one in listed if isinstance(one, Path) or (one not in sdata and one.lower().endswith("json"))]
    if files and len(images) > 1 and len(files) != len(images):
        raise InputError(
            f"There are {len(images)} images and the region files {quoted(files)}. Give one for each, in order."
        )
    found: dict[str, list[str]] = {image.key: [] for image in images}
    for position, path in enumerate(files):
        image = images[position % len(images)]
        found[image.key].append(_read_once(sdata, image, path))
    for key in [str(one) for one in listed if one not in files]:
        if key not in sdata.shapes and key not in sdata.labels:
            raise InputError(f"There are no regions {key!r}. {closest(key, [*sdata.shapes, *sdata.labels])}")
        systems: Any = get_transformation(sdata[key], get_all=True)
        for image in [image for image in images if image.transformations.keys() & systems] or images:
            get_labels(sdata, key, image)  # Refuses regions that do not fit.
            found[image.key].append(key)
    return found


def _read_once(sdata: SpatialData, image: Raster, path: str | Path) -> str:
    """Reading a file again replaces its element, so that runs do not pile up copies."""
    from psam_sd.io import read_regions

    source = f"{image.key}: {path_token(path)}"
    for key in [key for key, noted in notes(sdata, "sources").items() if noted == source and key in sdata.shapes]:
        del sdata.shapes[key]
    key = read_regions(sdata, path, image_key=image.key)
    notes(sdata, "sources")[key] = source
    return key


def _regions(sdata: SpatialData, image: Raster, regions: Regions) -> list[Raster]:
    return [get_labels(sdata, key, image) for key in region_keys(sdata, [image], regions)[image.key]]


def _exclusions(image: Raster, included: list[Raster], excluded: list[Raster]) -> da.Array:
    if not included and not excluded:
        return da.zeros(image.shape, dtype=np.uint8, chunks=tile_chunks(image.shape))
    return map_tiles(
        _mark_excluded, *(one.data for one in (*included, *excluded)), dtype=np.uint8, n_included=len(included)
    )


def artefact_mask(sdata: SpatialData, image: Raster) -> Raster | None:
    key = result_key(sdata, image.key, "artefacts")
    return None if key is None else Raster.of(key, sdata.labels[key])


def is_clean(tile: Tile, marks: np.ndarray) -> np.ndarray:
    return holds(marks, _CLEAN)


def clean_blocks(marks: Raster) -> np.ndarray:
    return shares(marks.data, _CLEAN) == 1


def adopt_artefacts(sdata: SpatialData, image: Raster, key: str, *, include: Regions, exclude: Regions) -> None:
    """Take the user's own labels in place of the found ones: 2 and 3 keep their meaning, any other id is a patch."""
    excluded = _exclusions(image, _regions(sdata, image, include), _regions(sdata, image, exclude))
    marks = map_tiles(_as_marks, get_labels(sdata, key, image).data, excluded, dtype=np.uint8)
    add_labels(sdata, free_key(sdata, image.key, "artefacts"), marks, like=image, role="artefacts")


def _as_marks(tile: Tile, ids: np.ndarray, excluded: np.ndarray) -> np.ndarray:
    return np.maximum(np.where(ids > EXCLUDED, BRIGHT, ids).astype(np.uint8), excluded)


def _mark_excluded(tile: Tile, *regions: np.ndarray, n_included: int) -> np.ndarray:
    excluded = np.zeros(regions[0].shape, bool) | np.any(regions[n_included:], axis=0)
    if n_included:
        excluded |= ~np.any(regions[:n_included], axis=0)
    return excluded * np.uint8(EXCLUDED)


def _mark_found(tile: Tile, patches: np.ndarray, excluded: np.ndarray | None = None, *, hot: np.ndarray) -> np.ndarray:
    marks = patches * np.uint8(BRIGHT)
    y, x = (hot - (tile.y, tile.x)).T
    here = (y >= 0) & (y < tile.height) & (x >= 0) & (x < tile.width)
    marks[y[here], x[here]] = np.where(marks[y[here], x[here]], BRIGHT, HOT)
    return marks if excluded is None else np.maximum(marks, excluded)
