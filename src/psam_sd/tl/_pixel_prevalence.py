"""How much of the tissue each class takes."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from spatialdata import SpatialData

from psam_sd._sdata import input_image_keys
from psam_sd._sdata.elements import get_images
from psam_sd._sdata.samples import sample_name
from psam_sd._tiles import Tile, for_each_tile
from psam_sd._tiles.memo import shared_passes
from psam_sd.pp._tissue_mask import get_tissue
from psam_sd.tl._class_maps import lazy_class_maps
from psam_sd.tl._settings import ReferencesLike, get_settings


@shared_passes()
def pixel_prevalence(
    sdata: SpatialData,
    references: ReferencesLike | None = None,
    *,
    image_key: str | Sequence[str] | None = None,
    method: str | None = None,
    table_key: str = "psam",
    aliases: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """Count the pixels that each class wins within the tissue. The parameters are those of :func:`class_maps`.

    Returns
    -------
    One row a sample and class: its `compartment`, its `pixels`, their `share` of the tissue, and their
    `mean_similarity` to it (0 where it wins none). Pixels that no class wins count as tissue.
    """
    settings = get_settings(sdata, references, method, aliases)
    frames = []
    for image in get_images(sdata, image_key or input_image_keys(sdata) or None):
        maps, winners, _ = lazy_class_maps(sdata, image, settings, table_key)
        tissue = get_tissue(sdata, image, settings.method.name)
        pixels, similarity = for_each_tile(_tally, maps, winners, tissue.data, label="Counting pixels", combine=sum)
        columns = {
            "sample": sample_name(sdata, image.key),
            "class": settings.references.classes,
            "compartment": settings.references.compartments.to_numpy(),
            "pixels": pixels[1:].astype(np.int64),
            "share": pixels[1:] / max(pixels.sum(), 1),
            "mean_similarity": similarity[1:] / 255 / np.maximum(pixels[1:], 1),
        }
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)


def _tally(tile: Tile, maps: np.ndarray, winners: np.ndarray, tissue: np.ndarray) -> np.ndarray:
    inside = tissue != 0
    classes = winners[inside]
    return np.stack([np.bincount(classes, weights, len(maps) + 1) for weights in (None, maps.max(axis=0)[inside])])
