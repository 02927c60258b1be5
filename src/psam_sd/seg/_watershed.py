"""The segmenter that needs no model, and the step from surfaces to objects that it shares with the networks."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from psam_sd._kernels.basins import flood, measure
from psam_sd.seg._example import NETWORK_DIAMETER
from psam_sd.seg._interface import Prediction, Segmenter


def watershed(
    surface: np.ndarray,
    mask: np.ndarray,
    *,
    h: float,
    min_area: float,
    min_solidity: float = 0,
    min_mean: float = 0,
    min_peak: float = 0,
) -> np.ndarray:
    """Flood `mask` from the h-maxima of `surface`, and filter the objects. `min_area` is a share of a typical one."""
    labels = flood(surface, mask, h)
    area, solidity, mean, peak = measure(labels, surface)
    kept = area >= max(min_area * np.pi * NETWORK_DIAMETER**2 / 4, 1)
    kept &= (solidity >= min_solidity) & (mean >= min_mean) & (peak >= min_peak)
    return (np.cumsum(kept, dtype=np.int32) * kept)[labels]


@dataclass(frozen=True)
class Watershed(Segmenter):
    """A local threshold, then a watershed on shape and brightness."""

    diameter = NETWORK_DIAMETER
    channels = (1,)

    def predict(self, tile: np.ndarray) -> Prediction:
        image = ndimage.gaussian_filter(tile[0].clip(0, 2), 1)
        # Thresholds come from a fixed neighbourhood, so that they do not depend on where the tile ends.
        bright = ndimage.uniform_filter(ndimage.maximum_filter(image, 13), 7)
        dark = ndimage.uniform_filter(ndimage.minimum_filter(image, 33), 7)
        height = (image - dark) / np.maximum(bright - dark, 0.25)
        mask = ndimage.binary_fill_holes(height > 0.45)
        depth = ndimage.distance_transform_edt(mask).astype(np.float32) / NETWORK_DIAMETER
        surface = ndimage.gaussian_filter(0.7 * depth + 0.25 * height, 1)
        return Prediction(watershed(surface, mask, h=0.015, min_area=0.1))
