"""Run any segmenter over an image of any size: one intensity scale, one nucleus size, no seams."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import dask.array as da
import numpy as np

from psam_sd._kernels.survey import BLOCK, ids_in_blocks
from psam_sd._kernels.warp import sample_labels, sample_planes
from psam_sd._sdata import Raster, nuclear_channel
from psam_sd._tiles import Tile, for_each_tile, graph, mosaic
from psam_sd._tiles.objects import Objects, TileObjects, label_tiles
from psam_sd.seg._interface import Segmenter
from psam_sd.seg._resample import resize
from psam_sd.seg._survey import Scale, merge_stains, survey
from psam_sd.seg._unmicst import STRIDE

_HALO_DIAMETERS = 3
# A user's function gets the tiles and halos that suit objects of at least this size.
_FUNCTION_DIAMETER = 28
# Nuclei that are this near a segmenter's own size are not worth resampling.
_ZOOM_TOLERANCE = 1.08


def stack_stains(image: Raster, channels: Sequence[str | int | None]) -> da.Array:
    """The (c, y, x) `channels` of an image, where None stands for its nuclear stain."""
    return da.stack([image.data[nuclear_channel(image, channel)] for channel in channels])


def survey_image(image: da.Array) -> tuple[Scale, np.ndarray]:
    """The intensity scale of a (c, y, x) image, and the contrast of its blocks."""
    size = math.ceil(graph.TILE / BLOCK) * BLOCK
    blocks = mosaic(for_each_tile(_survey_tile, image, size=size, label="Scaling"), image.shape[-1], size)
    scale = Scale.fit(blocks)
    return scale, scale.signal(blocks)


def _survey_tile(tile: Tile, block: np.ndarray) -> np.ndarray:
    return survey(block)


def segment_image(
    image: da.Array,
    segmenter: Segmenter,
    *,
    scale: Scale,
    signal: np.ndarray,
    diameter: float,
    probabilities: bool,
    scratch: str | Path | None,
) -> Objects:
    """Segment a (c, y, x) image whose objects are about `diameter` pixels wide."""
    # Tiles hold about as many objects whatever their size, until the pixels themselves fill the memory.
    if segmenter.diameter:
        doublings = round(math.log2(diameter / segmenter.diameter))
    else:
        # Few enough that a function's 16-bit ids suffice.
        doublings = max(round(math.log2(diameter / _FUNCTION_DIAMETER)), -1)
    size = max(int(graph.TILE * 2.0 ** min(doublings, 1)), STRIDE) // STRIDE * STRIDE
    zoom = (segmenter.diameter or diameter) / diameter
    if 1 / _ZOOM_TOLERANCE < zoom < _ZOOM_TOLERANCE:
        zoom = 1
    # All tiles lie on one resampled grid, in step with the networks' pooling, so neighbours see the same values.
    zoom = max(round(size * zoom / STRIDE), 1) * STRIDE / size
    context = _HALO_DIAMETERS * (segmenter.diameter or max(diameter, _FUNCTION_DIAMETER))
    job = _Job(segmenter, scale, signal > 0, zoom, math.ceil(context / STRIDE) * STRIDE, probabilities)
    empty_maps = (0, 0, 255) if probabilities else ()
    return label_tiles(job, image, size=size, halo=job.halo, empty_maps=empty_maps, scratch=scratch)


@dataclass(frozen=True, eq=False)
class _Job:
    """The work on one tile."""

    segmenter: Segmenter
    scale: Scale
    occupied: np.ndarray
    zoom: float
    context: int
    """How far the segmenter sees beyond the tile, in its own pixels."""
    probabilities: bool

    @property
    def halo(self) -> int:
        # Bicubic resampling reaches two pixels of the coarser grid.
        return self.context if self.zoom == 1 else math.ceil((self.context + 2) / self.zoom) + 2

    def __call__(self, tile: Tile, block: np.ndarray) -> TileObjects | None:
        start, length = np.array([tile.y, tile.x]), np.array([tile.height, tile.width])
        (top, left), (bottom, right) = np.maximum(start // BLOCK - 1, 0), (start + length - 1) // BLOCK + 2
        if not self.occupied[top:bottom, left:right].any():
            return None
        origin = np.maximum(start - self.halo, 0)
        end = origin + block.shape[1:]
        first = np.maximum(np.rint(start * self.zoom) - self.context, 0)
        last = np.minimum(np.ceil((start + length) * self.zoom) + self.context, np.floor(end * self.zoom))
        last = np.maximum(last, first + 1)
        view = merge_stains(self.scale(block))
        if self.zoom != 1:
            box = np.array([first / self.zoom, np.minimum(last / self.zoom, end)]) - origin
            view = resize(view, tuple((last - first).astype(int)), tuple(box[:, ::-1].ravel()))
        labels, maps = self.segmenter.predict(view)

        # Where the pixels of the tile, and one more all round, lie in the segmenter's view.
        ys, xs = (
            (np.arange(max(at - 1, 0), min(at + size + 1, stop)) + 0.5) * self.zoom - 0.5 - offset
            for at, size, stop, offset in zip(start, length, end, first, strict=True)
        )
        count = labels.max() + 1
        foreground = (labels > 0).astype(np.float32) if maps is None else 1 - maps[2]
        labels = sample_labels(labels, foreground, ys, xs)
        rows, columns = tile.core(1)
        credible = ids_in_blocks(labels[rows, columns], tile.y, tile.x, self.occupied, count)
        if not self.probabilities or maps is None:
            return TileObjects(labels, credible)
        grid = np.array(np.meshgrid(ys[rows], xs[columns], indexing="ij"), np.float32)
        return TileObjects(labels, credible, np.rint(255 * sample_planes(maps, *grid)).astype(np.uint8))
