"""What a command takes as IMAGE."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psam_sd as ps

if TYPE_CHECKING:
    from spatialdata import SpatialData


def open_images(
    paths: Sequence[Path], *, series: int | None, masks: str | None = None, **reading: Any
) -> "SpatialData":
    """Open images, a store, a project folder or a sample sheet."""
    from psam_sd.io._read_project import is_project

    if len(paths) == 1 and is_project(paths[0]):
        return ps.io.read_project(paths[0], masks=masks, **reading)
    return ps.io.read_image(paths, series=series, **reading)


def sample_keys(sdata: "SpatialData") -> list[str]:
    """The images to work on, which in a store are not the class maps."""
    from psam_sd._sdata import input_image_keys

    return input_image_keys(sdata)
