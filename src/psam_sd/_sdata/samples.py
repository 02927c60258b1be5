"""Pair images with their masks."""

from collections.abc import Sequence
from dataclasses import dataclass

from spatialdata import SpatialData

from psam_sd._errors import InputError, quoted
from psam_sd._sdata.elements import get_images, input_image_keys
from psam_sd._sdata.masks import get_labels
from psam_sd._sdata.notes import notes
from psam_sd._sdata.pixel_size import Yardstick
from psam_sd._sdata.raster import Raster

Keys = str | Sequence[str | None] | None


@dataclass(frozen=True)
class Sample:
    """An image with its masks, on its grid."""

    image: Raster
    nuclei: Raster | None
    cells: Raster | None

    @property
    def has_masks(self) -> bool:
        return self.nuclei is not None or self.cells is not None

    @property
    def nuclei_key(self) -> str | None:
        return self.nuclei.key if self.nuclei else None

    @property
    def cells_key(self) -> str | None:
        return self.cells.key if self.cells else None

    @property
    def yardstick(self) -> Yardstick:
        mask = self.nuclei or self.cells
        assert mask is not None
        return Yardstick(self.image.key, mask, holds_nuclei=self.nuclei is not None)


def get_samples(
    sdata: SpatialData, image_key: str | Sequence[str] | None, nuclei_key: Keys, cells_key: Keys
) -> list[Sample]:
    """Pair images with masks: those that are named, or else those of the project's sample sheet."""
    if image_key is None and isinstance(sdata, SpatialData):
        inputs = input_image_keys(sdata)
        if inputs and all(sample_name(sdata, key) in notes(sdata, "sample_sheet") for key in inputs):
            image_key = inputs
    images = get_images(sdata, image_key)
    if nuclei_key is None and cells_key is None:
        rows = [notes(sdata, "sample_sheet").get(sample_name(sdata, image.key), {}) for image in images]
        nuclei_key, cells_key = ([row.get(name) for row in rows] for name in ("nuclei_key", "cells_key"))
    pairs = zip(
        images, one_each(nuclei_key, images, "nuclei_key"), one_each(cells_key, images, "cells_key"), strict=True
    )
    return [Sample(image, *(get_labels(sdata, key, image) if key else None for key in keys)) for image, *keys in pairs]


def sample_name(sdata: SpatialData, image_key: str) -> str:
    """A corrected image belongs to the sample of the image that it was made from."""
    return notes(sdata, "results").get(image_key, {}).get("image", image_key)


def one_each(keys: Keys, images: Sequence[Raster], option: str) -> list[str | None]:
    if keys is None:
        return [None] * len(images)
    listed: list[str | None] = [keys] if isinstance(keys, str) else list(keys)
    named = [key for key in listed if key]
    if len(listed) != len(images) or len(set(named)) < len(named):
        raise InputError(
            f"{option} names {quoted(listed)} for the images {quoted(image.key for image in images)}. "
            "Give each image a mask of its own, in the same order."
        )
    return listed
