"""Annotated fields from arrays, files or a SpatialData object."""

import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import tifffile
from scipy.ndimage import find_objects
from skimage.measure import label
from skimage.segmentation import watershed
from spatialdata import SpatialData

from psam_sd import io
from psam_sd._errors import InputError, quoted
from psam_sd._limits import Limit
from psam_sd._sdata import Raster, as_label_ids, get_image, get_labels
from psam_sd._sheets import require_file
from psam_sd._tiles import Tile, for_each_tile
from psam_sd.seg._engine import stack_stains

Channels = Sequence[str | int | None]

_FIELD_PIXELS = Limit(50_000_000, "pixels", "Cut out the fields in which every nucleus is annotated.")
_ACQUISITION_MARK = "__"
_IMAGE_SUFFIXES = (".tif", ".tiff", ".png", ".npy")
_MASK_ENDINGS = ("_masks", "_mask", "_labels")
_UNMICST_PAGES = 6
# Annotations with an empty square of this side between them are separate fields.
_FIELD_GAP = 256


class Annotation(NamedTuple):
    """A field as the user gave it."""

    images: np.ndarray
    """(acquisition, c, y, x)"""
    labels: np.ndarray
    """(y, x) int32 with the ids 1..n."""
    targets: np.ndarray | None = None
    """As in `Example`, where the files hold the classes themselves."""


def read_annotations(
    data: Any, channels: Channels, image_key: str | Sequence[str] | None, labels_key: str | Sequence[str] | None
) -> Iterator[Annotation]:
    """The fields of any `data` that `train` takes."""
    if isinstance(data, SpatialData):
        return _from_sdata(data, channels, image_key, labels_key)
    if isinstance(data, str | os.PathLike):
        folder = require_file(Path(data))
        if classes := sorted(folder.glob("*_Ant.tif")):
            return (_from_unmicst_files(path, len(channels)) for path in classes)
        data = _pair_files(folder)
    pairs = list(data)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise InputError("Give a folder, a SpatialData object, or a list of (image, mask) pairs.")
    return (_from_pair(images, mask, channels, number) for number, (images, mask) in enumerate(pairs, 1))


def _from_sdata(
    sdata: SpatialData, channels: Channels, image_key: Any, labels_key: str | Sequence[str] | None
) -> Iterator[Annotation]:
    if labels_key is None:
        raise InputError(f"Name the annotation with labels_key=. There are: {quoted([*sdata.labels, *sdata.shapes])}.")
    labels_keys = [labels_key] if isinstance(labels_key, str) else list(labels_key)
    image_keys = [image_key] * len(labels_keys) if image_key is None or isinstance(image_key, str) else image_key
    if len(image_keys) != len(labels_keys):
        raise InputError(f"There are {len(image_keys)} images for {len(labels_keys)} labels. Give them in pairs.")
    for keys, mask_key in zip(image_keys, labels_keys, strict=True):
        images = [get_image(sdata, key) for key in (keys if isinstance(keys, list | tuple) else [keys])]
        mask = get_labels(sdata, mask_key, like=images[0]).data
        if not (windows := _annotated_windows(mask)):
            raise InputError(f"The labels {mask_key!r} are empty.")
        stains = [stack_stains(image, channels) for image in images]
        for window in windows:
            yield _annotation([stain[:, *window] for stain in stains], mask[window], repr(mask_key))


def _annotated_windows(mask: da.Array) -> list[tuple[slice, slice]]:
    """The box around each group of objects. Between the groups lie nuclei that would be taught as background."""
    parts = for_each_tile(_occupied_boxes, mask, size=4 * _FIELD_GAP, label="Finding annotations")
    boxes = np.concatenate(parts)
    occupied = np.zeros(np.array(mask.shape) // _FIELD_GAP + 1, bool)
    squares = tuple(boxes[:, :2].T // _FIELD_GAP)
    occupied[squares] = True
    groups = pd.DataFrame(boxes).groupby(label(occupied)[squares]).agg({0: "min", 1: "min", 2: "max", 3: "max"})
    return [np.s_[top:bottom, left:right] for top, left, bottom, right in groups.to_numpy().tolist()]


def _occupied_boxes(tile: Tile, mask: np.ndarray) -> np.ndarray:
    """Top, left, bottom and right of the objects in each square of a tile."""
    rows, columns = np.ogrid[: tile.height, : tile.width]
    squares = (1 + rows // _FIELD_GAP * tile.width + columns // _FIELD_GAP) * (mask > 0)
    boxes = [(y.start, x.start, y.stop, x.stop) for y, x in filter(None, find_objects(squares))]
    return np.array(boxes, int).reshape(-1, 4) + [tile.y, tile.x] * 2


def _pair_files(folder: Path) -> list[tuple[list[Path], Path]]:
    """Pair images/NAME with masks/NAME, or NAME with NAME_masks. NAME__ANYTHING is another acquisition of NAME."""
    subfolders = {path.name.lower(): path for path in folder.glob("*/")}
    if {"images", "masks"} <= set(subfolders):
        images, masks = _files(subfolders["images"]), _files(subfolders["masks"])
    else:
        images = _files(folder)
        masks = {name: images.pop(name) for name in list(images) if name.endswith(_MASK_ENDINGS)}
    masks = {
        name if name in images or not name.endswith(_MASK_ENDINGS) else name.rpartition("_")[0]: path
        for name, path in masks.items()
    }
    if not masks:
        raise InputError(
            f"'{folder}' holds no annotations. It needs the folders images and masks with files of equal names, "
            "NAME.tif beside NAME_masks.tif, or UnMICST's _Img.tif, _Ant.tif and _wt.tif files."
        )
    fields: dict[str, list[Path]] = {name: [] for name in masks}
    for name, path in sorted(images.items()):
        field = name if name in masks else name.rpartition(_ACQUISITION_MARK)[0]
        if field not in masks:
            raise InputError(f"'{path}' has no mask. Add one of the same name, or move the image away.")
        fields[field].append(path)
    if lonely := [masks[name] for name, paths in fields.items() if not paths]:
        raise InputError(f"These masks have no image of the same name: {quoted(lonely)}.")
    return [(fields[name], masks[name]) for name in sorted(masks)]


def _files(folder: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in folder.glob("[!.]*"):
        name = path.stem.lower().removesuffix(".ome")
        # Cellpose's window leaves its own state beside each image.
        if path.suffix.lower() in _IMAGE_SUFFIXES and not name.endswith(("_seg", "_flows")):
            if name in files:
                raise InputError(f"'{files[name]}' and '{path}' have the same name. Keep one of them.")
            files[name] = path
    return files


def _from_pair(images: Any, mask: Any, channels: Channels, number: int) -> Annotation:
    name = f"pair {number}"
    if isinstance(mask, str | os.PathLike):
        name, mask = f"'{mask}'", io.read_labels(Path(mask)).data
    acquisitions = images if isinstance(images, list | tuple) else [images]
    return _annotation([stack_stains(_as_raster(image, name), channels) for image in acquisitions], mask, name)


def _as_raster(image: Any, name: str) -> Raster:
    if isinstance(image, str | os.PathLike):
        return get_image(io.read_image(Path(image)))
    array = np.asarray(image)
    if array.ndim not in (2, 3):
        raise InputError(f"The image of {name} has the shape {array.shape}. It must be (y, x) or (c, y, x).")
    planes = da.from_array(array.reshape(-1, *array.shape[-2:]), chunks=-1, name=False)
    return Raster(name, [planes], [str(index) for index in range(len(planes))], {})


def _annotation(images: list[da.Array], mask: Any, name: str) -> Annotation:
    for image in images:
        if image.shape[1:] != np.shape(mask):
            raise InputError(f"The mask of {name} is {np.shape(mask)}, but its image is {image.shape[1:]}.")
    _FIELD_PIXELS.check(math.prod(images[0].shape[1:]), f"The annotated part of {name}")
    return Annotation(da.stack(images).compute(), label(as_label_ids(np.asarray(mask), name)).astype(np.int32))


def _from_unmicst_files(path: Path, channels: int) -> Annotation:
    """`_Img` has six acquisitions of DNA, then of the envelope; `_Ant` 0 ignore, 1 background, 2 contour, 3 nucleus."""
    stem = path.name.removesuffix("_Ant.tif")
    image_path, weight_path = (require_file(path.with_name(f"{stem}_{part}.tif")) for part in ("Img", "wt"))
    classes, touching = tifffile.imread(path), tifffile.imread(weight_path)
    pages = tifffile.imread(image_path, key=slice(None))
    if pages.shape != (2 * _UNMICST_PAGES, *classes.shape) or touching.shape != classes.shape or classes.max() > 3:
        raise InputError(
            f"'{image_path}' and its _Ant and _wt files are not UnMICST training files, which have 12 pages, one page "
            f"of the classes 0 to 3, and one of weights, all of one size. Found {pages.shape}, {classes.shape} with "
            f"values to {classes.max()}, and {touching.shape}."
        )
    images = pages.reshape(2, _UNMICST_PAGES, *classes.shape).swapaxes(0, 1)[:, :channels]
    targets = np.stack([classes == 3, classes == 2, classes == 1, touching / max(touching.max(), 1)])
    labels = watershed(classes == 2, label(classes == 3, connectivity=1), mask=classes >= 2)
    return Annotation(images, labels.astype(np.int32), np.rint(255 * targets).astype(np.uint8))
