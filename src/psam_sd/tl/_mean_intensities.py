"""The mean of each channel in each cell, and nothing else."""

import numpy as np
import pandas as pd
from spatialdata import SpatialData

from psam_sd._sdata import get_image, get_labels
from psam_sd._tiles import compute
from psam_sd._tiles.measure import measure_tasks
from psam_sd.tl._measure import means


def mean_intensities(sdata: SpatialData, *, cells_key: str, image_key: str | None = None) -> pd.DataFrame:
    """Average each channel over each object of a mask, in one pass and with no references.

    Returns
    -------
    One row an id and one column a channel, in the image's units. NaN pixels are left out.
    """
    image = get_image(sdata, image_key)
    sums = compute(measure_tasks(image.data, get_labels(sdata, cells_key, image).data), label="Measuring")
    ids = pd.Index(sums["ids"].astype(np.int64), name="instance_id")
    return pd.DataFrame(means(sums), ids, image.channels)
