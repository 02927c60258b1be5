"""Crowded tissue, simulated from the shapes and textures of real nuclei."""

import numba
import numpy as np
from joblib import Parallel, delayed
from scipy import ndimage
from skimage.measure import regionprops
from skimage.segmentation import find_boundaries

from psam_sd._kernels.warp import sample_planes
from psam_sd.seg._augment import log_uniform, smooth_field
from psam_sd.seg._example import Example, class_targets, make_example, median_diameter
from psam_sd.seg._survey import Scale, survey

DIAMETER = 22
SIZE = 256
SPRITE = 56
_SCENES_A_JOB = 25


def _cut_sprites(example: Example, rng: np.random.Generator, most: int) -> list[np.ndarray]:
    """Depth (1 at the centre, 0 on the edge) and texture of whole nuclei, at one size and along one axis."""
    sprites = []
    regions = regionprops(example.labels)
    for index in rng.permutation(len(regions)):
        region = regions[index]
        top, left, bottom, right = region.bbox
        if min(top, left) == 0 or bottom == example.labels.shape[0] or right == example.labels.shape[1]:
            continue
        if region.area < 130 or region.solidity < 0.85 or region.eccentricity > 0.92:
            continue
        steps = (np.arange(SPRITE) - SPRITE / 2) * region.equivalent_diameter_area / DIAMETER
        cos, sin = np.cos(region.orientation), np.sin(region.orientation)
        ys = (region.centroid[0] + cos * steps[:, None] - sin * steps).astype(np.float32)
        xs = (region.centroid[1] + sin * steps[:, None] + cos * steps).astype(np.float32)
        inside = sample_planes(np.pad(region.image, 60)[None].astype(np.uint8), ys - top + 60, xs - left + 60)[0] > 0.5
        depth = ndimage.distance_transform_edt(inside) - ndimage.distance_transform_edt(~inside)
        depth = ndimage.gaussian_filter(depth, 1)
        texture = sample_planes(example.images[0], ys, xs)[0].clip(0.01)
        sprites.append(np.stack([depth / depth.max(), texture / texture[inside].mean()]).astype(np.float32))
        if len(sprites) == most:
            break
    return sprites


@numba.njit(cache=True)
def _keep_apart(centres, inverses, spacing):
    """Accept ellipses in turn, unless one comes too close to an earlier one."""
    kept = [0]
    for new in range(1, len(centres)):
        for old in kept:
            dy, dx = centres[new, 0] - centres[old, 0], centres[new, 1] - centres[old, 1]
            if abs(dy) + abs(dx) > 4 * DIAMETER:
                continue
            reach = 0.0
            for m in (inverses[new], inverses[old]):
                reach += DIAMETER / 2 / (np.hypot(m[0, 0] * dy + m[0, 1] * dx, m[1, 0] * dy + m[1, 1] * dx) + 1e-6)
            if reach * spacing > 1:
                break
        else:
            kept.append(new)
    return np.array(kept)


@numba.njit(cache=True)
def _paint(sprites, chosen, centres, inverses, heights, gains, bends):
    """Labels, the owner's texture and depth, and the summed brightness of all nuclei that cover each pixel."""
    labels = np.zeros((SIZE, SIZE), np.int32)
    best, texture, depth, total = np.zeros((4, SIZE, SIZE), np.float32)
    areas = np.zeros(len(centres) + 1)
    for index in range(len(centres)):
        (cy, cx), m, sprite = centres[index], inverses[index], sprites[chosen[index]]
        for y in range(max(int(cy) - 45, 0), min(int(cy) + 45, SIZE)):
            for x in range(max(int(cx) - 45, 0), min(int(cx) + 45, SIZE)):
                dy, dx = y - cy + bends[0, y, x], x - cx + bends[1, y, x]
                v = m[0, 0] * dy + m[0, 1] * dx + SPRITE / 2
                u = m[1, 0] * dy + m[1, 1] * dx + SPRITE / 2
                if not (0 <= v < SPRITE - 1 and 0 <= u < SPRITE - 1):
                    continue
                i, j, a, b = int(v), int(u), v % 1, u % 1
                w00, w01, w10, w11 = (1 - a) * (1 - b), (1 - a) * b, a * (1 - b), a * b
                d, t = sprite[0], sprite[1]
                here = w00 * d[i, j] + w01 * d[i, j + 1] + w10 * d[i + 1, j] + w11 * d[i + 1, j + 1]
                if here <= 0:
                    continue
                value = w00 * t[i, j] + w01 * t[i, j + 1] + w10 * t[i + 1, j] + w11 * t[i + 1, j + 1]
                areas[index + 1] += 1
                total[y, x] += value * gains[index + 1]
                if here + heights[index] > best[y, x]:
                    best[y, x], labels[y, x], texture[y, x], depth[y, x] = here + heights[index], index + 1, value, here
    return labels, texture, depth, total, areas


def _place(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Centres, and the matrices that lead from the scene into each nucleus' sprite."""
    centres = rng.uniform(-5, SIZE + 5, (int(log_uniform(rng, 200, 8000)), 2))
    at = tuple(centres.clip(0, SIZE - 1).astype(int).T)
    count = len(centres)
    sizes = np.exp(rng.normal(0, rng.uniform(0.06, 0.25), count) + smooth_field(rng, (SIZE, SIZE), 3)[at] * 0.12)
    sizes *= np.where(rng.random(count) < rng.choice([0, 0.02, 0.08]), rng.uniform(1.3, 2.2, count), 1)
    spindles = rng.random(count) < rng.choice([0, 0.04, 0.15, 0.6], p=[0.4, 0.38, 0.17, 0.05])
    stretch = np.exp(np.where(spindles, rng.uniform(0.15, 0.5, count), rng.normal(0, 0.08, count)))
    angles = smooth_field(rng, (SIZE, SIZE), 3)[at] + rng.normal(rng.uniform(0, 6), log_uniform(rng, 0.2, 6), count)
    cos, sin = np.cos(angles), np.sin(angles)
    inverses = np.array([[cos / stretch, sin / stretch], [-sin * stretch, cos * stretch]]) / sizes.clip(0.5, 2.3)
    inverses = inverses.transpose(2, 0, 1)
    nests = smooth_field(rng, (SIZE, SIZE), rng.integers(3, 9))[at]
    present = (nests >= np.quantile(nests, max(rng.uniform(-0.6, 0.7), 0))) | (rng.random(count) < 10 / count)
    centres, inverses = centres[present], np.ascontiguousarray(inverses[present])
    kept = _keep_apart(centres, inverses, rng.uniform(0.66, 1.1))
    return centres[kept], inverses[kept]


def _grain(rng: np.random.Generator, sigma: float) -> np.ndarray:
    field = ndimage.gaussian_filter(rng.standard_normal((SIZE, SIZE), np.float32), sigma)
    return field / field.std()


def _layer(sprites: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A sharp plane of nuclei, and its labels."""
    centres, inverses = _place(rng)
    count = len(centres)
    # Neighbours in the bank come from one image, so a narrow choice gives a scene one look.
    chosen = (rng.integers(len(sprites)) + rng.integers(rng.choice([40, len(sprites)]), size=count)) % len(sprites)
    gains = np.exp(rng.normal(0, rng.uniform(0.08, 0.45), count + 1))
    # Nuclei of equal height press each other flat; a higher one, mostly the brighter, covers a lower one.
    heights = rng.choice([0, 0.5, 3]) * np.abs(np.log(gains[1:]) + 2 + rng.normal(0, 0.15, count))
    # Fixed and sectioned nuclei are dented and angular, unlike cultured ones.
    bends = np.stack([smooth_field(rng, (SIZE, SIZE), 24) for _ in "yx"]) * max(rng.uniform(-0.6, 1.8), 0)
    labels, *_, areas = _paint(sprites, chosen, centres, inverses, heights, gains, bends)
    seen = (np.bincount(labels.ravel(), minlength=count + 1) > 0.55 * areas)[1:]
    gains = gains[np.r_[True, seen]]
    labels, texture, depth, total, _ = _paint(
        sprites, chosen[seen], centres[seen], inverses[seen], heights[seen], gains, bends
    )

    def by_nucleus(mean: float, spread: float) -> np.ndarray:
        return (mean * np.exp(rng.normal(0, spread, len(gains))))[labels]

    edge = ndimage.distance_transform_edt(~find_boundaries(labels, mode="inner"))
    beneath = np.maximum(total - texture * gains[labels], 0)
    image = np.maximum(texture, 0.05) ** rng.uniform(0.2, 1.4)
    if rng.random() < 0.55:  # chromatin along the envelope, around a hollow centre
        rim = np.exp(-(((edge - rng.uniform(0.5, 2)) / rng.uniform(1.2, 3.5)) ** 2))
        strength = by_nucleus(log_uniform(rng, 0.25, 2), 0.6)
        image *= (1 + strength * rim * np.exp(_grain(rng, 3) * rng.uniform(0.1, 0.5))) / (1 + strength / 2)
    elif rng.random() < 0.4:  # whole nuclei, brightest where they are thickest
        image *= (0.1 + depth) ** rng.uniform(0.1, 0.5)
    image *= np.exp(_grain(rng, rng.uniform(0.7, 2.5)) * by_nucleus(log_uniform(rng, 0.03, 0.3), 0.3))
    if rng.random() < 0.5:  # chromocentres and nucleoli
        spots = (_grain(rng, rng.uniform(1, 2.5)) - rng.uniform(0.8, 1.7)).clip(0, 1)
        image *= np.exp(spots * by_nucleus(rng.uniform(-1.2, 1.2), 0.3).clip(-2, 1.4))
    image *= 1 - rng.uniform(0, 0.7) * np.exp(-((edge / rng.uniform(0.7, 1.8)) ** 2))
    image = image * gains[labels] + beneath * rng.choice([0, 0.25, 0.7]) * rng.random()
    return (image * (labels > 0)).astype(np.float32), labels


def simulate_tissue(real: list[Example], count: int, rng: np.random.Generator) -> list[Example]:
    """Scenes of the nuclei of `real`, made on all cores."""
    sprites = np.stack([sprite for example in real for sprite in _cut_sprites(example, rng, most=25)])
    jobs = (delayed(_scenes)(sprites, _SCENES_A_JOB, child) for child in rng.spawn(count // _SCENES_A_JOB))
    return [scene for scenes in Parallel(n_jobs=-1, mmap_mode="c")(jobs) for scene in scenes]


def _scenes(sprites: np.ndarray, count: int, rng: np.random.Generator) -> list[Example]:
    """Nuclei in focus, over haze and unlabelled nuclei of other planes."""
    scenes = []
    other, _ = _layer(sprites, rng)
    for _ in range(count):
        sharp, labels = _layer(sprites, rng)
        focus = (0.5 + 0.5 * smooth_field(rng, sharp.shape, 12)).clip(0, 1) * rng.random()
        image = (1 - focus) * ndimage.gaussian_filter(sharp, rng.uniform(0.4, 1.2))
        image += focus * ndimage.gaussian_filter(sharp, rng.uniform(1, 2.2))
        image += ndimage.gaussian_filter(sharp, rng.uniform(4, 12)) * log_uniform(rng, 0.03, 0.9)
        if rng.random() < 0.5:
            image += ndimage.gaussian_filter(other, rng.uniform(3, 7)) * rng.uniform(0.05, 0.45)
        if rng.random() < 0.3:  # thick sections, in which stain fills the gaps between nuclei
            filling = ndimage.gaussian_filter(sharp, 7) * np.exp(_grain(rng, rng.uniform(2, 5)) * 0.3)
            image += filling * ndimage.gaussian_filter((labels == 0).astype(np.float32), 1.5) * rng.uniform(0.1, 0.6)
        if rng.random() < 0.3:  # autofluorescent cytoplasm and fibres
            image += np.exp(-np.abs(_grain(rng, rng.uniform(2, 8))) * rng.uniform(0.5, 4)) * rng.uniform(0.02, 0.2)
        scenes.append(make_example(image[None, None], labels, median_diameter(labels)))
        other = sharp
    return scenes


def simulate_blanks(count: int, rng: np.random.Generator) -> list[Example]:
    """Fields with no nuclei, whose noise and shading are stretched as a whole image of them would be."""
    labels = np.zeros((SIZE, SIZE), np.int32)
    targets = class_targets(labels, DIAMETER)
    blanks = []
    for _ in range(count):
        shading = smooth_field(rng, labels.shape, rng.integers(2, 5)) * log_uniform(rng, 0.003, 10)
        kinds = (
            _grain(rng, rng.uniform(0, 2.2)) + shading,
            np.rint((_grain(rng, rng.uniform(0, 0.6)) + shading) * log_uniform(rng, 0.25, 2)),
            rng.poisson(log_uniform(rng, 0.01, 2), labels.shape),
        )
        image = kinds[rng.choice(3, p=[0.5, 0.25, 0.25])].astype(np.float32)[None]
        image = Scale.fit(survey(image))(image) * (1 if rng.random() < 0.6 else log_uniform(rng, 0.1, 1))
        blanks.append(Example(image[None], targets, labels, log_uniform(rng, 8, 24)))
    return blanks
