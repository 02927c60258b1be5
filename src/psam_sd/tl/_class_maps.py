"""Compare every pixel with every class."""

from collections.abc import Mapping
from typing import Any

import dask.array as da
import numpy as np
from spatialdata import SpatialData

from psam_sd._kernels.blocks import as_pixels
from psam_sd._kernels.calibration import KNEE, PixelLevels, from_pixels
from psam_sd._kernels.pixels import SMOOTHED_NOISE, map_classes
from psam_sd._kernels.similarity import Comparison
from psam_sd._sdata import Raster, add_image, add_labels, get_image
from psam_sd._sdata.elements import is_current
from psam_sd._sdata.identity import fingerprint
from psam_sd._sdata.notes import free_key
from psam_sd._sdata.tables import image_note
from psam_sd._tiles import Tile, map_tiles
from psam_sd._tiles.memo import shared_passes
from psam_sd.pp._normalize import as_pixel_levels, get_scaling
from psam_sd.pp._tissue_mask import get_tissue
from psam_sd.tl._calibrations import (
    COMPARTMENTS,
    by_compartment,
    markers_of,
    over_all_markers,
    reference_arrays,
    stored_calibrations,
)
from psam_sd.tl._settings import ReferencesLike, Settings, get_settings, percentile_comparison

# In spreads. A pixel whose scaled spectrum is shorter has no class.
_FAINT = 1.0


@shared_passes()
def class_maps(
    sdata: SpatialData,
    references: ReferencesLike | None = None,
    *,
    image_key: str | None = None,
    method: str | None = None,
    table_key: str = "psam",
    aliases: Mapping[str, str] | None = None,
    key_added: str | None = None,
) -> None:
    """Map the similarity of each pixel to each class.

    Parameters
    ----------
    references
        The default is those that were last used on this object, with their `method` and `aliases`.
    method
        `"robust"`, the default, or `"paper"`.
    table_key
        Where its cells were scored with the same references, the maps use that table's calibration, so both agree.

    Returns
    -------
    Adds the lazy uint8 image `key_added`, by default `<image>_class_maps`, with one channel a class. 255 is a
    similarity of 1, and everything outside the tissue is 0.
    """
    image, settings = get_image(sdata, image_key), get_settings(sdata, references, method, aliases)
    maps, _, made_from = lazy_class_maps(sdata, image, settings, table_key)
    if not is_current(sdata, key := key_added or free_key(sdata, image.key, "class_maps"), made_from):
        classes = settings.references.classes
        add_image(sdata, key, maps, channels=classes, like=image, role="class_maps", made_from=made_from)
    settings.remember(sdata)


@shared_passes()
def pixel_classes(
    sdata: SpatialData,
    references: ReferencesLike | None = None,
    *,
    image_key: str | None = None,
    method: str | None = None,
    table_key: str = "psam",
    aliases: Mapping[str, str] | None = None,
    key_added: str | None = None,
) -> None:
    """Give each pixel the class that it is most similar to. The parameters are those of :func:`class_maps`.

    Returns
    -------
    Adds the lazy labels `key_added`, by default `<image>_pixel_classes`: the classes are numbered from 1 in the order
    of the references, and 0 is no class or no tissue.
    """
    image, settings = get_image(sdata, image_key), get_settings(sdata, references, method, aliases)
    _, winners, made_from = lazy_class_maps(sdata, image, settings, table_key)
    if not is_current(sdata, key := key_added or free_key(sdata, image.key, "pixel_classes"), made_from):
        add_labels(sdata, key, winners, like=image, role="pixel_classes", made_from=made_from)
    settings.remember(sdata)


def lazy_class_maps(
    sdata: SpatialData, image: Raster, settings: Settings, table_key: str
) -> tuple[da.Array, da.Array, str]:
    """The maps and the winning classes, which share their work when computed together, and their fingerprint."""
    classes, channels = settings.references.classes, settings.channels(image)
    tissue = get_tissue(sdata, image, settings.method.name)
    comparison = pixel_comparison(sdata, image, settings, table_key)
    smooth = settings.method.smooth_maps
    options: dict[str, Any] = {"markers": np.array(channels), "comparison": comparison, "smooth": smooth}
    both = map_tiles(_map, image.data, tissue.data, dtype=np.uint8, channels=len(classes) + 2, **options)
    dtype = np.min_scalar_type(len(classes))
    winners = map_tiles(_winners, both, dtype=dtype, cast=dtype)
    made_from = fingerprint(
        image, tissue, classes, channels, smooth, [np.asarray(part).tolist() for part in comparison]
    )
    return both[: len(classes)], winners, made_from


def pixel_comparison(sdata: SpatialData, image: Raster, settings: Settings, table_key: str) -> Comparison:
    """How the image's pixels are scaled and compared, over all markers and with the classes in their order."""
    references = settings.references
    if not settings.method.calibrated:
        return percentile_comparison(sdata, image, settings, references.classes)
    pixels = as_pixel_levels(get_scaling(sdata, image, settings.method, settings.channels(image)))
    table = sdata.tables.get(table_key)
    batch = image_note(table, image.key).get("batch")
    if stored := stored_calibrations(table, references).get(str(batch)):
        calibrations = by_compartment(stored)
    else:
        calibrations = {
            part: from_pixels(*reference_arrays(references, part), PixelLevels(*np.array(pixels)[:, used]))
            for part in COMPARTMENTS
            if (used := markers_of(references, part)).any()
        }
    low, span, directions, _, ignored = over_all_markers(references, calibrations)
    if len(calibrations) == len(COMPARTMENTS):
        lengths = {part: np.linalg.norm(own.typical / own.spread, axis=1) for part, own in calibrations.items()}
        # Only in pixels do the compartments compete, so a plain nucleus is made as long as a typical membrane.
        span[~markers_of(references, "membrane")] *= lengths["nucleus"].min() / np.median(lengths["membrane"])
    # Pixels are noisier than the cells that the calibration was fitted on.
    noise = SMOOTHED_NOISE * pixels.noise
    return Comparison(low + noise, np.hypot(span, noise), KNEE, directions, ignored, _FAINT)


def _map(
    tile: Tile, image: np.ndarray, tissue: np.ndarray, markers: np.ndarray, comparison: Comparison, smooth: bool
) -> np.ndarray:
    # A task has one result, so the 16-bit winners travel in two more planes behind the maps.
    both = np.zeros((len(comparison.references) + 2, *tissue.shape), np.uint8)
    map_classes(as_pixels(image), markers, tissue != 0, comparison, smooth, both[:-2], _as_winners(both))
    return both


def _as_winners(both: np.ndarray) -> np.ndarray:
    return both[-2:].reshape(-1).view(np.uint16).reshape(both.shape[1:])


def _winners(tile: Tile, both: np.ndarray, cast: np.dtype) -> np.ndarray:
    return _as_winners(both).astype(cast)
