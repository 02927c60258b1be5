"""Trace the objects of a mask."""

from collections.abc import Iterator

import contourpy
import dask.array as da
import numpy as np
import pandas as pd

from psam_sd._kernels.runs import find_runs
from psam_sd._tiles import graph
from psam_sd._tiles.graph import Tile, for_each_tile

Polygon = list[list[list[float]]]
"""The outer ring and then the holes, each a closed list of [x, y]."""
_BOX = {"top": "min", "left": "min", "bottom": "max", "right": "max"}
_BAND_PIXELS = 1 << 23


def bounding_boxes(labels: da.Array) -> pd.DataFrame:
    """The top, left, bottom and right of each id, the last two exclusive."""
    return pd.concat(for_each_tile(_boxes, labels, label="Finding cells")).groupby(level=0).agg(_BOX)


def outlines(labels: da.Array, boxes: pd.DataFrame) -> Iterator[tuple[int, list[Polygon]]]:
    """Each id of `boxes` with its parts, which hold the centres of exactly its pixels. One band is held at a time."""
    rows = graph.TILE * max(1, _BAND_PIXELS // (graph.TILE * labels.shape[1]))
    for _, band in boxes.groupby(boxes["top"] // rows):
        first = band["top"].min()
        pixels = labels[first : band["bottom"].max()].compute()
        for label, top, left, bottom, right in band.itertuples():
            inside = np.zeros((bottom - top + 2, right - left + 2))
            inside[1:-1, 1:-1] = pixels[top - first : bottom - first, left:right] == label
            yield label, _trace(inside, np.array([left - 0.5, top - 0.5]))


def _boxes(tile: Tile, labels: np.ndarray) -> pd.DataFrame:
    runs = find_runs(labels)
    y = runs.y + tile.y
    sides = {"top": y, "left": runs.start + tile.x, "bottom": y + 1, "right": runs.stop + tile.x}
    return pd.DataFrame(sides).groupby(labels[runs.y, runs.start]).agg(_BOX)


def _trace(inside: np.ndarray, origin: np.ndarray) -> list[Polygon]:
    parts = contourpy.contour_generator(z=inside, fill_type="OuterOffset").filled(0.5, 2)
    return [
        [_corners(ring + origin) for ring in np.split(points, offsets[1:-1])]
        for points, offsets in zip(*parts, strict=True)
    ]


def _corners(ring: np.ndarray) -> list[list[float]]:
    steps = ring[1:] - ring[:-1]
    turns = steps[1:, 0] * steps[:-1, 1] != steps[1:, 1] * steps[:-1, 0]
    return ring[np.concatenate([[True], turns, [True]])].tolist()
