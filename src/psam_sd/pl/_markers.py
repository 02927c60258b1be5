"""Classes against markers: what was expected, and what was measured."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from spatialdata import SpatialData

from psam_sd import tl
from psam_sd._errors import InputError, closest
from psam_sd._sdata import get_table
from psam_sd._sdata.tables import result_column
from psam_sd.pl._heatmap import dots, heatmap, symmetric
from psam_sd.pl._palette import palette, select
from psam_sd.pl._style import styled
from psam_sd.references import References
from psam_sd.references.colors import class_colors
from psam_sd.tl._cohort import channel_indices, references_of


@styled
def references(sdata: References | SpatialData | AnnData, *, table_key: str = "psam", ax: Axes | None = None) -> Axes:
    """Draw the reference matrix, with the nucleus classes below the line and ignored markers hatched.

    Parameters
    ----------
    sdata
        References, or the results that were typed with them.
    """
    panel = sdata if isinstance(sdata, References) else references_of(get_table(sdata, table_key))
    colors = class_colors(panel)
    membranes, nuclei = (list(select(colors, panel.classes_in(part))) for part in ("membrane", "nucleus"))
    matrix = panel.matrix.mask(panel.ignored).loc[membranes + nuclei, _marker_order(panel, membranes + nuclei)]
    top = max(1.0, panel.matrix.max().max())
    ax = heatmap(ax, matrix, cmap="Blues", limits=(0, top), label="reference level", row_colors=colors)
    if membranes and nuclei:
        ax.axhline(len(membranes) - 0.5, color="black", linewidth=0.8)
    return ax


@styled
def class_zscores(
    sdata: SpatialData | AnnData,
    *,
    cluster_key: str | Sequence[str] | None = None,
    sample: str | None = None,
    cofactor: float | None = None,
    layer: str | None = None,
    table_key: str = "psam",
    ax: Axes | None = None,
) -> Axes:
    """Draw :func:`psam_sd.tl.class_zscores`. A dot marks where a class's reference expects the marker.

    Channels that no reference uses stand to the right of the line.

    Parameters
    ----------
    cluster_key
        One or more columns of classes, each drawn as a block of rows. By default the cell types, and the nucleus
        classes if there are several.
    sample
        Show one sample, on the z-scores of the whole cohort.
    """
    table = get_table(sdata, table_key)
    if cluster_key is None:
        types, nuclei = result_column(table, "cell_type"), result_column(table, "nucleus_class")
        cluster_key = [types, nuclei] if nuclei in table.obs and table.obs[nuclei].nunique() > 1 else types
    blocks = []
    colors: dict[str, str] = {}
    for key in [cluster_key] if isinstance(cluster_key, str) else cluster_key:
        block = tl.class_zscores(table, cluster_key=key, by_sample=sample is not None, cofactor=cofactor, layer=layer)
        if sample is not None:
            if sample not in (samples := list(block.index.unique("sample"))):
                raise InputError(f"No cells belong to the sample {sample!r}. {closest(sample, samples)}")
            block = block.loc[sample]
        own = palette(table, key, block.index)
        blocks.append(block.set_axis(block.index.astype(str)).loc[list(own)])
        colors |= own
    zscores = pd.concat(blocks)
    expected = _expected(table, list(zscores.index))
    order = [*expected.columns, *(index for index in range(zscores.shape[1]) if index not in expected.columns)]
    zscores = zscores.iloc[:, order]
    ax = heatmap(ax, zscores, cmap="RdBu_r", limits=symmetric(zscores, 1), label="mean z-score", row_colors=colors)
    dots(ax, expected)
    for row in np.cumsum([len(block) for block in blocks[:-1]]):
        ax.axhline(row - 0.5, color="black", linewidth=0.8)
    if 0 < expected.shape[1] < zscores.shape[1]:
        ax.axvline(expected.shape[1] - 0.5, color="black", linewidth=0.8)
    return ax


def _marker_order(panel: References, rows: list[str]) -> list[str]:
    """Markers by the first row that has them, so that the matrix reads along its diagonal."""
    first = (panel.matrix.loc[rows] > 0).to_numpy().argmax(axis=0)
    return list(panel.matrix.columns[np.argsort(first, kind="stable")])


def _expected(table: AnnData, rows: list[str]) -> pd.DataFrame:
    """Which markers each row's class should have. The columns are positions among the table's channels."""
    if "references" not in table.uns.get("psam", {}):
        return pd.DataFrame(index=rows)
    panel = references_of(table)
    expected = panel.matrix > 0
    markers = _marker_order(panel, list(select(class_colors(panel), panel.classes)))
    for rule in panel.rules:
        parts = expected.reindex([rule.membrane, rule.nucleus], fill_value=False)
        shared = expected.loc[panel.classes_in("nucleus")].all()
        expected.loc[rule.name] = parts.iloc[0] | (parts.iloc[1] & ~shared)
    try:
        return expected[markers].reindex(rows, fill_value=False).set_axis(channel_indices(table, markers), axis=1)
    except InputError:
        # A table that was cut down to some channels need not hold the markers.
        return pd.DataFrame(index=rows)
