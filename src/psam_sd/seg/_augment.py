"""Random training crops."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from psam_sd._kernels.warp import sample_planes
from psam_sd.seg._example import NETWORK_DIAMETER, Example
from psam_sd.seg._resample import resize, zoomed

AUGMENTATIONS = ("real", "rotation", "scale", "blur", "saturation", "brightness", "noise")


class Crop(NamedTuple):
    """A square of an `Example`, at the networks' nucleus size."""

    image: np.ndarray
    targets: np.ndarray
    labels: np.ndarray


def random_crop(
    example: Example,
    size: int,
    augment: Collection[str],
    rng: np.random.Generator,
    diameter: float = NETWORK_DIAMETER,
) -> Crop:
    """Cut a crop in which nuclei are about `diameter` wide, and apply the chosen `AUGMENTATIONS` at random."""
    ys, xs = _positions(example, size, diameter, augment, rng)
    acquisition = rng.integers(len(example.images)) if "real" in augment else 0
    image = degrade(sample_planes(example.images[acquisition], ys, xs), augment, rng)
    labels = sample_planes(example.labels[None], np.rint(ys), np.rint(xs))[0].astype(np.int32)
    return Crop(image, np.rint(sample_planes(example.targets, ys, xs)).astype(np.uint8), labels)


def degrade(image: np.ndarray, augment: Collection[str], rng: np.random.Generator) -> np.ndarray:
    """Change a scaled (c, y, x) image as another microscope or a poor acquisition might."""
    if "blur" in augment and rng.random() < 0.3:
        image = ndimage.gaussian_filter(image, rng.uniform(0.3, 1.7), axes=(1, 2))
    if "brightness" in augment:
        # Denoising and background subtraction leave hard edges on pure black.
        floor = rng.uniform(0, 0.15) * image.max() if rng.random() < 0.1 else 0
        image = np.maximum(image - floor, 0) ** log_uniform(rng, 0.7, 1.4)
        image = image * np.exp(smooth_field(rng, image.shape[1:], 3) * rng.uniform(0, 0.35))
        image *= log_uniform(rng, 0.12, 2.5) if rng.random() < 0.25 else log_uniform(rng, 0.7, 1.4)
        if rng.random() < 0.3:
            image += rng.uniform(0, 0.25) * image.std() * np.abs(smooth_field(rng, image.shape[1:], rng.integers(2, 8)))
            image += rng.uniform(0, 0.2)
    if "noise" in augment and rng.random() < 0.5:
        image = _add_noise(image, rng)
    if "saturation" in augment and rng.random() < 0.2:
        image = np.minimum(image * log_uniform(rng, 1.2, 4.5), 1)
    return image.astype(np.float32)


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """A random factor between two bounds."""
    return float(low * (high / low) ** rng.random())


def smooth_field(rng: np.random.Generator, shape: tuple[int, ...], knots: int | np.integer) -> np.ndarray:
    """A smooth random surface with a standard deviation near 1."""
    return resize(rng.standard_normal((1, knots, knots), np.float32), shape)[0]


def _add_noise(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    shape = image.shape[1:]
    # Mass cytometry counts ions in pixels that are far coarser than the networks'.
    if rng.random() < 0.3:
        image = resize(image.astype(np.float32), zoomed(shape, rng.uniform(0.33, 0.8)))
    level = max(float(image.max()), 0.3)
    photons = log_uniform(rng, 15, 3000) / level
    variance = np.maximum(image, 0) / photons + (level * log_uniform(rng, 0.002, 0.045)) ** 2
    image = image + np.sqrt(variance) * rng.standard_normal(image.shape, np.float32)
    if rng.random() < 0.15:
        hot = rng.integers(image.size, size=rng.integers(1, 12))
        image.flat[hot] += rng.uniform(0.3, 3, len(hot))
    return resize(image.astype(np.float32), shape)


def _positions(
    example: Example, size: int, diameter: float, augment: Collection[str], rng: np.random.Generator
) -> np.ndarray:
    """Where each pixel of the crop lies in the example: (2, size, size)."""
    matrix = np.eye(2) * example.diameter / diameter
    if "scale" in augment:
        stretch = log_uniform(rng, 0.85, 1.18)
        matrix = matrix * [stretch, 1 / stretch] * np.exp(rng.triangular(-0.5, 0, 0.5))
    if "rotation" in augment:
        angle = rng.uniform(0, 2 * np.pi)
        matrix = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]] @ matrix * [1, rng.choice([-1, 1])]
    shape = np.array(example.labels.shape)
    margin = np.minimum(0.4 * size * example.diameter / diameter, shape / 2)
    # Of a few places, take the first with a nucleus nearby: sparse fields are mostly background.
    for _ in range(3):
        centre = rng.uniform(margin, shape - margin)
        (top, left), (bottom, right) = (centre - margin).astype(int), (centre + margin).astype(int)
        if example.labels[top:bottom:3, left:right:3].any():
            break
    steps = np.arange(size) - size / 2
    offsets = matrix[:, 0, None, None] * steps[:, None] + matrix[:, 1, None, None] * steps
    return (centre[:, None, None] + offsets).astype(np.float32)
