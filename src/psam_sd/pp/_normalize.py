"""Measure how each channel is to be scaled."""

from collections.abc import Sequence

import numpy as np
from spatialdata import SpatialData

from psam_sd._errors import quoted
from psam_sd._kernels.blocks import PATCH, as_pixels
from psam_sd._kernels.calibration import KNEE, PixelLevels, first_spread, pixel_levels
from psam_sd._kernels.similarity import scale_spectra
from psam_sd._kernels.tissue import surely_tissue
from psam_sd._logging import logger
from psam_sd._methods import Method, get_method
from psam_sd._sdata import Raster, add_image, get_image, notes
from psam_sd._sdata.identity import fingerprint
from psam_sd._sdata.pixel_size import working_pixel_size
from psam_sd._tiles import Tile, map_tiles
from psam_sd._tiles.coarse import overview, shares
from psam_sd._tiles.memo import shared_passes
from psam_sd._tiles.percentiles import percentiles
from psam_sd.pp._artefacts import artefact_mask, is_clean
from psam_sd.pp._tissue_mask import get_tissue

Scaling = dict[str, np.ndarray]


@shared_passes()
def normalize(
    sdata: SpatialData, *, image_key: str | None = None, method: str = "robust", key_added: str | None = None
) -> None:
    """Measure the scale of each channel. The image itself is never changed.

    Parameters
    ----------
    method
        `"robust"` measures the background and the noise of clean tissue; :func:`~psam_sd.tl.score_cells` refines
        them from the cells. `"paper"` takes the minimum and the 99th percentile.
    key_added
        A name under which to add the scaled image, lazily: uint8 for `"paper"`, float32 for `"robust"`.

    Returns
    -------
    Notes the figures in `sdata.attrs["psam"]["scalings"]`, where later steps find them.
    """
    image, preset = get_image(sdata, image_key), get_method(method)
    scaling = get_scaling(sdata, image, preset, range(len(image.channels)))
    if key_added is None:
        return
    if preset.calibrated:
        pixels = as_pixel_levels(scaling)
        low, span, knee, dtype = pixels.floor, first_spread(pixels), KNEE, "float32"
    else:
        low, span, knee, dtype = scaling["low"], scaling["span"], 0.0, "uint8"
    scaled = map_tiles(_scale, image.data, dtype=dtype, channels=len(low), low=low, span=span, knee=knee, cast=dtype)
    add_image(sdata, key_added, scaled, channels=image.channels, like=image, role="normalized")


def get_scaling(sdata: SpatialData, image: Raster, method: Method, channels: Sequence[int]) -> Scaling:
    """The figures of some channels, which are measured unless they are noted and still hold."""
    basis = get_tissue(sdata, image, method.name) if method.calibrated else artefact_mask(sdata, image)
    made_from = fingerprint(image, basis, method.name)
    noted = notes(sdata, "scalings").get(image.key, {})
    if noted.get("made_from") != made_from:
        if method.calibrated and basis is not None:
            figures = _pixel_levels(image, basis, working_pixel_size(sdata, image.key))
        else:
            figures = _percentile_range(image, basis)
        if (dead := np.flatnonzero(figures["dead"])).size:
            logger.warning(f"{image.key}: no signal at all in {quoted(image.channels[c] for c in dead)}.")
        noted = {"made_from": made_from, "figures": {name: values.tolist() for name, values in figures.items()}}
        notes(sdata, "scalings")[image.key] = noted
    return {name: np.array(values)[list(channels)] for name, values in noted["figures"].items()}


def as_pixel_levels(scaling: Scaling) -> PixelLevels:
    return PixelLevels(*(scaling[name] for name in PixelLevels._fields))


def _percentile_range(image: Raster, marks: Raster | None) -> Scaling:
    usable = None if marks is None else map_tiles(is_clean, marks.data, dtype=bool)
    low, high, highest = percentiles(image.data, [0, 0.99, 1], usable)
    high = np.where(high > low, high, highest)
    return {"low": low, "span": np.where(high > low, high - low, 1.0), "dead": high == low}


def _pixel_levels(image: Raster, tissue: Raster, pixel_size: float) -> Scaling:
    seen, inside = overview(image.data), shares(tissue.data) == 1
    clean = surely_tissue(seen.means, seen.block_noise(inside), inside, seen.block * pixel_size)
    clean = clean[:: seen.stride, :: seen.stride]
    # Patches of nothing but zeros were padded, not imaged, unless the image is that sparse throughout.
    imaged = clean & seen.patch_means.any(axis=0)
    clean = imaged if imaged.sum() > 0.9 * clean.sum() else clean if clean.any() else ~clean
    levels = pixel_levels(seen.patch_means[:, clean], seen.patch_noise[:, clean], PATCH)
    return levels._asdict() | {"dead": seen.means.min(axis=(1, 2)) == seen.means.max(axis=(1, 2))}


def _scale(tile: Tile, image: np.ndarray, low: np.ndarray, span: np.ndarray, knee: float, cast: str) -> np.ndarray:
    return scale_spectra(as_pixels(image).reshape(len(image), -1), low, span, knee).reshape(image.shape).astype(cast)
