"""Cells in their places, by class or by any other column."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba, to_rgba_array
from skimage.segmentation import find_boundaries
from spatialdata import SpatialData

from psam_sd._errors import InputError, closest
from psam_sd._sdata import get_table
from psam_sd._sdata.tables import channels_of, intensities, result_column
from psam_sd.pl._composite import enlarged
from psam_sd.pl._palette import other_colors, palette
from psam_sd.pl._style import Panels, colorbar, legend, legend_width, returned, styled, top_right
from psam_sd.pl._view import Region, View, cell_width, picture_panels, views
from psam_sd.references._match import candidates
from psam_sd.tl._cohort import categories, passing

FAILED, MUTED = "failed QC", "#3a3c40"

# Cells narrower than this many pixels of the figure are drawn as points, and no mask is read.
_SMALLEST_SHAPE = 3


@styled
def cells(
    sdata: SpatialData,
    color: str = "cell_type",
    *,
    groups: str | Sequence[str] | None = None,
    image_key: str | Sequence[str] | None = None,
    region: Region | None = None,
    table_key: str = "psam",
    ax: Panels | None = None,
) -> Axes | np.ndarray:
    """Draw each cell in the colour of its class. Cells that failed quality control are dark grey.

    Parameters
    ----------
    color
        A column of `obs`, such as ``"lineage"`` or ``"confidence"``, or a channel.
    groups
        Colour only these classes, and grey the rest.
    image_key, region
        As for :func:`composite`.
    """
    shown = views(sdata, image_key, region, table_key)
    table = get_table(sdata, table_key)
    values, counted = _values(table, color), passing(table)
    if isinstance(values.dtype, pd.CategoricalDtype):
        colors = palette(table, color)
        if groups is not None:
            wanted, known = [groups] if isinstance(groups, str) else groups, list(values.cat.categories.astype(str))
            if unknown := [name for name in wanted if name not in known]:
                raise InputError(f"{unknown[0]!r} is not a value of {color!r}. {closest(unknown[0], known)}")
            colors = palette(table, color, wanted)
        fill = _lookup(values, colors)
        key: dict[str, str] | ScalarMappable = colors | ({} if counted.all() or groups else {FAILED: MUTED})
    else:
        usable = values[counted].dropna()
        key = ScalarMappable(Normalize(*(usable.quantile([0.01, 0.99]) if len(usable) else (0, 1))), "viridis")
        fill = key.to_rgba(values.to_numpy(dtype=float))
    fill[~counted] = to_rgba(MUTED)
    axes = picture_panels(ax, len(shown), shown[0].region, legend_width(list(key)) if isinstance(key, dict) else 0.7)
    for panel, view in zip(axes, shown, strict=True):
        draw_cells(panel, view, table, fill)
    if isinstance(key, dict):
        legend(axes, key)
    else:
        colorbar(top_right(axes), key, color)
    return returned(axes)


@styled
def qc(
    sdata: SpatialData,
    *,
    image_key: str | Sequence[str] | None = None,
    region: Region | None = None,
    table_key: str = "psam",
    ax: Panels | None = None,
) -> Axes | np.ndarray:
    """Draw the cells that failed quality control, coloured by the reason, among the rest in grey.

    Parameters
    ----------
    image_key, region
        As for :func:`composite`.
    """
    shown = views(sdata, image_key, region, table_key)
    table = get_table(sdata, table_key)
    counted = passing(table)
    reasons = categories(table, result_column(table, "qc_reason")).where(~counted)
    colors = other_colors(reasons.dropna().cat.remove_unused_categories().cat.categories)
    visible = np.any([view.members(table) for view in shown], axis=0)
    counts = reasons[visible].value_counts()
    key = {f"passed ({(counted & visible).sum():,})": MUTED}
    key |= {f"{reason} ({counts[reason]:,})": color for reason, color in colors.items() if counts[reason]}
    axes = picture_panels(ax, len(shown), shown[0].region, legend_width(list(key)))
    for panel, view in zip(axes, shown, strict=True):
        draw_cells(panel, view, table, _lookup(reasons, colors))
        if (members := view.members(table)).any():
            panel.set_title(f"{view.sample}: {1 - counted[members].mean():.1%} fail")
    legend(axes, key)
    return returned(axes)


def draw_cells(ax: Axes, view: View, table: AnnData, fill: np.ndarray) -> None:
    """Paint a view's cells, given an RGBA colour for each row of the table."""
    members = view.members(table)
    width = cell_width(table, members)
    if width >= _SMALLEST_SHAPE * view.step:
        rows = enlarged(view, view.cell_rows(table))
        picture = np.round(255 * np.vstack([fill[:, :3], [0, 0, 0]])).astype(np.uint8)[rows]
        if width * len(rows) / view.region[3] > 4 * _SMALLEST_SHAPE:
            picture[find_boundaries(rows, mode="thick")] //= 2
        view.show(ax, picture)
    else:
        view.frame(ax)
        inches = ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi
        size = max(1.3 * width / view.region[2] * inches * 72, 0.5)
        x, y = view.centroids(table, members).T
        ax.scatter(x, y, s=size**2, c=fill[members], linewidths=0, rasterized=True)
    view.add_scale_bar(ax)


def _values(table: AnnData, name: str) -> pd.Series:
    if name in table.obs:
        column = table.obs[name]
        is_number = pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)
        return column.astype(float) if is_number else categories(table, name)
    if found := candidates(name, channels := list(channels_of(table))):
        return intensities(table).iloc[:, found[0]]
    raise InputError(f"{name!r} is no column or channel of the table. {closest(name, [*table.obs, *channels])}")


def _lookup(values: pd.Series, colors: dict[str, str]) -> np.ndarray:
    return to_rgba_array([*(colors.get(str(name), MUTED) for name in values.cat.categories), MUTED])[values.cat.codes]
