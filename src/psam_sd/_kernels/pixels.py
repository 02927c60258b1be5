"""Compare the pixels of a tile with references, a row at a time, so that the work stays in the cache."""

import numpy as np

from psam_sd._kernels.jit import kernel
from psam_sd._kernels.runs import Runs
from psam_sd._kernels.similarity import TIE, Comparison, compare, scale_row

# What is left of the pixel noise after smoothing.
SMOOTHED_NOISE = 70 / 256


@kernel
def map_classes(
    image: np.ndarray,
    channels: np.ndarray,
    tissue: np.ndarray,
    comparison: Comparison,
    smooth: bool,
    maps: np.ndarray,
    winners: np.ndarray,
) -> None:
    """Fill zeroed `maps` (k, y, x) with grey levels and `winners` (y, x) with classes from 1, within `tissue`.

    `image` (c, y, x) has the markers at `channels`. Smoothing stops at its edge: with a halo, a save would keep
    whole rows of tiles in memory for the sake of two pixels.
    """
    height, width = tissue.shape
    n_classes, n_markers = comparison.references.shape
    scaled, similarities = np.empty((n_markers, width), np.float32), np.empty((n_classes, width), np.float32)
    smoothed, best = np.empty(width, np.float32), np.empty(width, np.float32)
    for y in range(height):
        inside, winner = tissue[y], winners[y]
        if not inside.any():
            continue
        for m in range(n_markers):
            low, span = comparison.low[m], comparison.span[m]
            if smooth:
                smooth_row(image[channels[m]], y, smoothed)
                scale_row(smoothed, low, span, comparison.knee, scaled[m])
            else:
                scale_row(image[channels[m], y], low, span, comparison.knee, scaled[m])
        compare(scaled, comparison, similarities)
        best[:] = 0
        for k in range(n_classes):
            cosines, grey, number = similarities[k], maps[k, y], np.uint16(k + 1)
            for x in range(width):
                cosines[x] = cosines[x] if inside[x] else np.float32(0)
                grey[x] = np.uint8(np.int32(cosines[x] * np.float32(255) + np.float32(0.5)))
            for x in range(width):
                wins = cosines[x] > best[x] + np.float32(TIE)
                winner[x] = number if wins else winner[x]
                best[x] = max(best[x], cosines[x])


@kernel
def smooth_row(plane: np.ndarray, y: int, smoothed: np.ndarray) -> None:
    """Row `y` of `plane` under a 5 × 5 binomial blur (σ = 1), with the edges repeated. NaN counts as 0."""
    height, width = plane.shape
    padded = np.zeros(width + 4, np.float32)
    middle = padded[2:]
    for offset, weight in enumerate((1.0, 4.0, 6.0, 4.0, 1.0)):
        row, share = plane[min(max(y + offset - 2, 0), height - 1)], np.float32(weight / 256)
        for x in range(width):
            value = np.float32(row[x])
            middle[x] += share * value if abs(value) < np.inf else np.float32(0)
    padded[0] = padded[1] = padded[2]
    padded[width + 2] = padded[width + 3] = padded[width + 1]
    for x in range(width):
        sides = padded[x] + padded[x + 4] + np.float32(4) * (padded[x + 1] + padded[x + 3])
        smoothed[x] = sides + np.float32(6) * padded[x + 2]


@kernel
def sum_similarities(
    image: np.ndarray,
    weights: np.ndarray,
    runs: Runs,
    groups: np.ndarray,
    classes: np.ndarray,
    comparison: Comparison,
    cut: float,
) -> np.ndarray:
    """For each group of runs, the weighted sum of each similarity of `cut` or more, and last the sum of weights.

    `image` is (m, y, x) and `weights` is (y, x). Group `g` is summed for the classes
    from `classes[g, 0]` up to `classes[g, 1]`.
    """
    n_classes, n_markers = comparison.references.shape
    width = image.shape[2]
    sums = np.zeros((len(classes), n_classes + 1))
    scaled = np.empty((n_markers, width), np.float32)
    # Three rows to spare, since classes are summed four at a time.
    weighted = np.zeros((n_classes + 3, width), np.float32)
    y, least = -1, np.float32(cut - TIE)
    for run in range(len(groups)):
        if runs.y[run] != y:
            y = runs.y[run]
            for m in range(n_markers):
                scale_row(image[m, y], comparison.low[m], comparison.span[m], comparison.knee, scaled[m])
            compare(scaled, comparison, weighted)
            for k in range(n_classes):
                cosines, weight = weighted[k], weights[y]
                for x in range(width):
                    cosines[x] = cosines[x] * weight[x] if cosines[x] >= least else np.float32(0)
        group, total = groups[run], 0.0
        for k in range(classes[group, 0], classes[group, 1], 4):
            a = b = c = d = total = 0.0
            at, stop = np.uint64(runs.start[run]), np.uint64(runs.stop[run])
            while at < stop:
                a, b = a + weighted[k, at], b + weighted[k + 1, at]
                c, d = c + weighted[k + 2, at], d + weighted[k + 3, at]
                total += weights[y, at]
                at += np.uint64(1)
            found = (a, b, c, d)
            for offset in range(min(4, classes[group, 1] - k)):
                sums[group, k + offset] += found[offset]
        sums[group, n_classes] += total
    return sums
