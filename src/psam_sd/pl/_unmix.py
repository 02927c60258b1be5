"""Cells and pixels as mixtures of references."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from spatialdata import SpatialData

from psam_sd._errors import InputError
from psam_sd._sdata import get_image, get_table
from psam_sd._sdata.tables import result_column
from psam_sd.pl._class_maps import gallery
from psam_sd.pl._heatmap import heatmap
from psam_sd.pl._palette import palette
from psam_sd.pl._style import Panels, panels, returned, styled
from psam_sd.pl._view import Region, one_view
from psam_sd.tl._cohort import categories, passing, references_of


@styled
def unmix(
    sdata: SpatialData | AnnData,
    *,
    pixels: bool = False,
    classes: str | Sequence[str] | None = None,
    image_key: str | None = None,
    region: Region | None = None,
    table_key: str = "psam",
    ax: Panels | None = None,
) -> Axes | np.ndarray:
    """Draw the result of :func:`psam_sd.tl.unmix`: the mean mixture of the cells of each class.

    Colour off the diagonal shows which classes spill into each other. Each row names its share of likely doublets.

    Parameters
    ----------
    pixels
        Draw instead a map of each class's share of the pixels, and of the residual.
    classes, image_key, region
        For `pixels`, as for :func:`class_maps`.
    """
    if pixels:
        view = one_view(sdata, image_key, region, table_key)
        maps = get_image(view.sdata, view.result("abundances", "ps.tl.unmix(sdata, pixels=True)"))
        return returned(gallery(view, maps, classes, (0, 1), "share", ax))
    table = get_table(sdata, table_key)
    if "psam_abundances" not in table.obsm:
        raise InputError("Run `ps.tl.unmix(sdata)` first.")
    key, names = result_column(table, "membrane_class"), references_of(table).classes_in("membrane")
    calls = categories(table, key).astype(str).where(passing(table))
    shares = pd.DataFrame(np.asarray(table.obsm["psam_abundances"]), table.obs_names, names).groupby(calls).mean()
    doublets = table.obs["psam_doublet"].astype(float).groupby(calls).mean()
    rows, columns = palette(table, key, shares.index), palette(table, key, names)
    labels = {name: f"{name} ({doublets[name]:.0%})" for name in rows}
    drawn = heatmap(
        None if ax is None else panels(ax, 1, (0, 0))[0],
        shares.loc[list(rows), list(columns)].rename(index=labels),
        cmap="Blues",
        limits=(0, 1),
        label="mean share",
        row_colors={labels[name]: color for name, color in rows.items()},
        column_colors=columns,
    )
    drawn.set(xlabel="reference", ylabel="called (likely doublets)")
    return drawn
