"""The paper's check on cell classes: each marker's intensity in each class."""

import numpy as np
import pandas as pd
from anndata import AnnData
from spatialdata import SpatialData

from psam_sd._errors import InputError
from psam_sd._sdata import get_table
from psam_sd._sdata.tables import intensities
from psam_sd.tl._cohort import categories, passing, samples_of


def class_zscores(
    sdata: SpatialData | AnnData,
    *,
    cluster_key: str = "cell_type",
    by_sample: bool = False,
    cofactor: float | None = None,
    layer: str | None = None,
    table_key: str = "psam",
) -> pd.DataFrame:
    """Z-score each channel's mean pixel intensity over all cells of the cohort, and average it by class.

    Channels that no reference uses are included: they are an independent check on the classes. Cells that failed
    quality control are left out.

    Parameters
    ----------
    cluster_key
        The column of classes, such as ``"membrane_class"``, ``"nucleus_class"`` or ``"lineage"``.
    by_sample
        Average within each sample. The z-scores are still those of the whole cohort, so samples compare.
    cofactor
        Take ``arcsinh(intensity / cofactor)`` first, so that a few bright cells weigh less.
    layer
        ``"nucleus"`` or ``"membrane"`` for one compartment; by default the whole cell.

    Returns
    -------
    One row for each class that has cells (or each sample and class), one column a channel. A constant channel is 0.
    """
    table = get_table(sdata, table_key)
    counted = passing(table)
    values = intensities(table, layer)[counted].astype(float)
    if cofactor is not None:
        if not cofactor > 0:
            raise InputError(f"`cofactor` is {cofactor}. Give a positive number, such as 5.")
        values = np.arcsinh(values / cofactor)
    keys = [categories(table, cluster_key).rename("class")]
    if by_sample:
        keys.insert(0, samples_of(table))
    means = values.groupby([key[counted] for key in keys], observed=True).mean()
    spread = values.std(ddof=0).where(values.max() > values.min(), np.inf)
    return ((means - values.mean()) / spread).rename_axis(columns="marker")
