"""Cells and regions that are held as polygons or circles."""

from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import shapely
from dask.base import tokenize
from geopandas import GeoDataFrame
from spatialdata.transformations import get_transformation

from psam_sd._errors import InputError, quoted
from psam_sd._kernels.fill import fill_polygons
from psam_sd._sdata.masks import MAX_ID
from psam_sd._sdata.raster import Raster
from psam_sd._tiles import Tile, from_tiles


def shape_ids(shapes: GeoDataFrame) -> np.ndarray:
    """The id that each row is drawn with: its index where all of that can be ids, else its position from 1."""
    index = shapes.index
    if (
        len(index)
        and pd.api.types.is_integer_dtype(index)
        and index.is_unique
        and 0 < index.min() <= index.max() <= MAX_ID
    ):
        return index.to_numpy(np.uint32)
    return np.arange(1, len(index) + 1, dtype=np.uint32)


def polygons_in_pixels(shapes: GeoDataFrame, like: Raster) -> np.ndarray:
    """Each row's outline, in pixels of the image `like`."""
    transformations: Any = get_transformation(shapes, get_all=True)
    matrices = {name: step.to_affine_matrix(("x", "y"), ("x", "y")) for name, step in transformations.items()}
    if shared := [name for name in (like.coordinate_system, *like.transformations) if name in matrices]:
        matrix = np.linalg.solve(like.affine(shared[0]), matrices[shared[0]])
    elif list(matrices) == ["global"] and np.allclose(matrices["global"], np.eye(3)):
        # Shapes that were parsed with no transformation land in "global", and say nothing of where they lie.
        matrix = np.eye(3)
    else:
        raise InputError(
            f"The shapes are in {quoted(matrices)} and image {like.key!r} is in {quoted(like.transformations)}. "
            "Give them a transformation into one of the image's coordinate systems."
        )
    outlines = shapes.geometry.to_numpy()
    if len(shapes) and (shapes.geom_type == "Point").all():
        outlines = shapely.buffer(outlines, shapes["radius"].to_numpy(), quad_segs=16)
    return shapely.transform(outlines, lambda points: points @ matrix[:2, :2].T + matrix[:2, 2])


def rasterize(shapes: GeoDataFrame, *, like: Raster) -> da.Array:
    """Lazy labels on the grid of `like`, with the ids of `shape_ids`. Where shapes overlap, the smaller is on top."""
    polygons = polygons_in_pixels(shapes, like)
    check_on_image(polygons, like)
    return draw_polygons(polygons, shape_ids(shapes), like.shape)


def check_on_image(polygons: np.ndarray, like: Raster) -> None:
    """Refuse outlines, in pixels, that all miss the image."""
    if len(polygons) and not shapely.intersects(shapely.envelope(polygons), shapely.box(0, 0, *like.shape[::-1])).any():
        left, top, right, bottom = shapely.total_bounds(polygons)
        raise InputError(
            f"No shape lies on image {like.key!r}: they span y {top:g} to {bottom:g} and x {left:g} to {right:g}, and "
            f"it is {like.shape[0]} × {like.shape[1]} pixels. Give the shapes that were drawn on this image."
        )


def draw_polygons(polygons: np.ndarray, ids: np.ndarray, shape: Sequence[int]) -> da.Array:
    """Lazy labels from outlines in pixels. Each tile's task carries only its own polygons."""
    order = np.argsort(-shapely.area(polygons), kind="stable")
    polygons, ids = polygons[order], ids[order]
    tree = shapely.STRtree(polygons)

    def own_polygons(tile: Tile) -> tuple[np.ndarray, np.ndarray]:
        own = np.sort(tree.query(shapely.box(tile.x, tile.y, tile.x + tile.width, tile.y + tile.height)))
        return polygons[own], ids[own]

    token = tokenize(shapely.get_coordinates(polygons), shapely.get_num_coordinates(polygons), ids)
    return from_tiles(_draw, own_polygons, shape=shape, dtype=np.uint32, token=token)


def _draw(tile: Tile, polygons: np.ndarray, ids: np.ndarray) -> np.ndarray:
    parts, polygon_of_part = shapely.get_parts(polygons, return_index=True)
    rings, part_of_ring = shapely.get_rings(parts, return_index=True)
    points, ring_of_point = shapely.get_coordinates(rings, return_index=True)
    points -= (tile.x, tile.y)
    is_edge = ring_of_point[:-1] == ring_of_point[1:]
    edges = np.hstack([points[:-1], points[1:]])[is_edge]
    drawn, starts = np.unique(part_of_ring[ring_of_point[:-1][is_edge]], return_index=True)
    labels = np.zeros((tile.height, tile.width), np.uint32)
    fill_polygons(labels, edges, np.append(starts, len(edges)), ids[polygon_of_part[drawn]])
    return labels
