"""From the masks that a user has to the nuclei and cells that are scored."""

from dataclasses import replace

import numpy as np
from spatialdata import SpatialData

from psam_sd._limits import CELL_DIAMETER
from psam_sd._logging import logger
from psam_sd._sdata import Raster, add_labels, get_labels, notes
from psam_sd._sdata.notes import free_key
from psam_sd._sdata.samples import Sample
from psam_sd._tiles.census import census
from psam_sd._tiles.components import label_components
from psam_sd.seg._expand import expand, grown_radius


def tidy_masks(sdata: SpatialData, sample: Sample) -> Sample:
    """Number binary masks, and set aside cells that only repeat the nuclei."""
    nuclei = sample.nuclei and _numbered(sdata, sample.nuclei, sample.image, "nuclei")
    if sample.cells is None or (nuclei and grown_radius(sdata, sample.cells, nuclei)):
        return replace(sample, nuclei=nuclei)
    cells = _numbered(sdata, sample.cells, sample.image, "cells")
    if nuclei and census(cells.data, nuclei.data).masks_agree():
        logger.info(f"{sample.image.key}: the cell mask only repeats the nuclei, so the nuclei are expanded.")
        return Sample(sample.image, nuclei, None)
    return Sample(sample.image, nuclei, cells)


def with_cells(sdata: SpatialData, sample: Sample, distance: float = 1.0) -> Sample:
    """Expand the nuclei where there are no cells."""
    if sample.cells is not None:
        return sample
    expand(sdata, image_key=sample.image.key, nuclei_key=sample.nuclei_key, distance=distance)
    return replace(sample, cells=get_labels(sdata, free_key(sdata, sample.image.key, "cells"), sample.image))


def _numbered(sdata: SpatialData, mask: Raster, image: Raster, role: str) -> Raster:
    areas = census(mask.data).cell_areas()
    if len(areas) == 1 and mask.key in sdata.labels and mask.key not in notes(sdata, "results"):
        numbered, count = label_components(mask.data)
        if count > 1:
            logger.info(f"Mask {mask.key!r} is binary: each of its {count} separate objects gets an id of its own.")
            add_labels(sdata, key := free_key(sdata, image.key, role), numbered, like=image, role=role)
            return _numbered(sdata, get_labels(sdata, key, image), image, role)
    CELL_DIAMETER.check(2 * np.sqrt(areas.max(initial=0) / np.pi), f"The largest object of {mask.key!r}")
    return mask
