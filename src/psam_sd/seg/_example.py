"""An annotated field, in the form that training samples from."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from skimage.segmentation import find_boundaries

from psam_sd.seg._resample import resize, zoomed
from psam_sd.seg._survey import Scale, merge_stains, survey

# The networks see nuclei at this diameter, in pixels.
NETWORK_DIAMETER = 16.0


@dataclass(frozen=True)
class Example:
    """An annotated field."""

    images: np.ndarray
    """(acquisition, c, y, x) float32, scaled; the first acquisition is the annotated one."""
    targets: np.ndarray
    """(4, y, x) uint8, where 255 is 1: nucleus, contour, background (all 0 where ignored), and touching."""
    labels: np.ndarray
    diameter: float


def median_diameter(labels: np.ndarray) -> float:
    """The median, over objects, of the diameter of a disc of equal area; NaN without objects."""
    areas = np.unique(labels[labels > 0], return_counts=True)[1]
    return float(2 * np.sqrt(np.median(areas) / np.pi)) if len(areas) else np.nan


def class_targets(labels: np.ndarray, diameter: float) -> np.ndarray:
    """The `Example.targets` of (y, x) labels with small ids. Contour fades into nucleus from the edge inwards."""
    inside = labels > 0
    depth = (ndimage.distance_transform_edt(~find_boundaries(labels, mode="inner")) + 0.5) * inside
    deepest = np.full(labels.max() + 1, 0.5)
    np.maximum.at(deepest, labels, depth)
    # Thin nuclei get a thinner contour, so that each keeps a core.
    width = np.minimum(0.18 * diameter, deepest)[labels]
    nucleus = np.clip((depth / width - 0.2) / 0.8, 0, 1)
    window = 2 * max(round(0.1 * diameter), 1) + 1
    lowest = ndimage.minimum_filter(np.where(inside, labels, labels.max() + 1), window)
    touching = ndimage.maximum_filter(labels, window) > lowest
    return np.rint(255 * np.stack([nucleus, inside - nucleus, ~inside, touching])).astype(np.uint8)


def make_example(
    images: np.ndarray,
    labels: np.ndarray,
    diameter: float,
    targets: np.ndarray | None = None,
    seen_at: float = NETWORK_DIAMETER,
) -> Example:
    """Scale (acquisition, c, y, x) as segmentation does, and shrink large nuclei to near the size `seen_at`."""
    images = np.stack([merge_stains(Scale.fit(survey(image))(image)) for image in images])
    if targets is None:
        targets = class_targets(labels, diameter)
    zoom = min(1.5 * seen_at / diameter, 1)
    shape = zoomed(labels.shape, zoom)
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int) for new, old in zip(shape, labels.shape, strict=True)
    )
    return Example(
        np.stack([resize(image, shape) for image in images]),
        np.rint(resize(targets.astype(np.float32), shape).clip(0, 255)).astype(np.uint8),
        labels[np.ix_(rows, columns)],
        diameter * zoom,
    )
