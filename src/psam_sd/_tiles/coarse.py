"""The first pass over an image: a coarse grid of all channels, and a sample of its pixels."""

from dataclasses import dataclass
from functools import reduce

import dask.array as da
import numpy as np
from dask.base import tokenize

from psam_sd._kernels.blocks import as_pixels, block_means, hot_pixels, sample_patches
from psam_sd._tiles.graph import Tile, for_each_tile, from_tiles, mosaic
from psam_sd._tiles.memo import shared

_FINEST_BLOCK = 8
_MOST_BLOCKS = 1 << 20
_MOST_PATCHES = 1 << 16


@dataclass(frozen=True)
class Overview:
    """What an image (c, y, x) looks like from afar."""

    block: int
    """The width of a block, in pixels."""
    means: np.ndarray
    """(c, rows, columns) The mean of each block."""
    stride: int
    """Every so many blocks, one has a patch of a few pixels sampled at its corner."""
    patch_means: np.ndarray
    patch_noise: np.ndarray
    hot: np.ndarray
    """(n, 2) The y and x of hot pixels."""

    def block_noise(self, where: np.ndarray | None = None) -> np.ndarray:
        """(c,) The noise of a block's mean, in the faintest part of the image or of the blocks `where`."""
        counted = self.patch_noise.any(axis=0)
        if where is not None:
            counted &= where[:: self.stride, :: self.stride]
        if not len(places := np.flatnonzero(counted)):
            return np.zeros(len(self.means))
        noise = self.patch_noise.reshape(len(self.means), -1).take(places[:: len(places) // 4096 | 1], axis=1)
        return np.sort(noise, axis=1)[:, noise.shape[1] // 4] / self.block


def block_size(shape: tuple[int, ...]) -> int:
    """Blocks grow with the image, so that the grid takes bounded memory."""
    block = _FINEST_BLOCK
    while shape[-2] * shape[-1] > _MOST_BLOCKS * block**2:
        block *= 2
    return block


@shared
def overview(image: da.Array) -> Overview:
    block, stride = block_size(image.shape), 1
    while image.shape[1] * image.shape[2] > _MOST_PATCHES * (block * stride) ** 2:
        stride += 1
    means, patches, hot = zip(
        *for_each_tile(_survey, image, label="Surveying the image", block=block, spacing=block * stride), strict=True
    )
    patch_means, patch_noise = mosaic(patches, image.shape[-1])
    return Overview(block, mosaic(means, image.shape[-1]), stride, patch_means, patch_noise, np.concatenate(hot))


def _survey(tile: Tile, image: np.ndarray, block: int, spacing: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    image = as_pixels(image)
    means = block_means(image, block)
    ys, xs = np.arange(-tile.y % spacing, tile.height, spacing), np.arange(-tile.x % spacing, tile.width, spacing)
    patches = np.nan_to_num(sample_patches(image, ys, xs), copy=False, posinf=0, neginf=0)
    noise = np.sqrt(np.square(patches[1], dtype=float).sum(axis=(1, 2)) / max(len(ys) * len(xs), 1))
    ranges = zip(means.min(axis=(1, 2)).tolist(), means.max(axis=(1, 2)).tolist(), noise, strict=True)
    hot = np.concatenate([hot_pixels(plane, *limits) for plane, limits in zip(image, ranges, strict=True)])
    return means, patches, np.stack(np.divmod(hot, tile.width), axis=1) + np.array([tile.y, tile.x])


@shared
def shares(mask: da.Array, values: tuple[int, ...] | None = None) -> np.ndarray:
    """The share (rows, columns) of each block of a mask (y, x) that holds one of `values`, or any but 0."""
    found = for_each_tile(_tile_shares, mask, label="Reading a mask", block=block_size(mask.shape), values=values)
    return mosaic(found, mask.shape[-1])


def holds(mask: np.ndarray, values: tuple[int, ...]) -> np.ndarray:
    """As `np.isin`, which is many times slower for a few values."""
    return reduce(np.logical_or, (mask == value for value in values))


def _tile_shares(tile: Tile, mask: np.ndarray, block: int, values: tuple[int, ...] | None) -> np.ndarray:
    inside = mask != 0 if values is None else holds(mask, values)
    return block_means(inside.view(np.uint8)[None], block)[0]


def upsample(grid: np.ndarray, shape: tuple[int, int]) -> da.Array:
    """A lazy uint8 mask of `shape` from its blocks."""
    block, grid = block_size(shape), grid.astype(np.uint8)

    def own_blocks(tile: Tile) -> tuple[np.ndarray, int]:
        rows, columns = (slice(part.start // block, -(-part.stop // block)) for part in tile.window(0, shape))
        return grid[rows, columns], block

    return from_tiles(_repeat, own_blocks, shape=shape, dtype=np.uint8, token=tokenize(grid))


def _repeat(tile: Tile, grid: np.ndarray, block: int) -> np.ndarray:
    return grid.repeat(block, axis=1).repeat(block, axis=0)[: tile.height, : tile.width]
