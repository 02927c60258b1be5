"""A few cells of each class, as the microscope saw them."""

from collections.abc import Sequence

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.transforms import offset_copy
from skimage.segmentation import find_boundaries
from spatialdata import SpatialData

from psam_sd._errors import InputError, closest
from psam_sd._sdata import get_labels, get_table, nuclear_channels
from psam_sd._sdata.tables import result_column
from psam_sd._tiles import compute
from psam_sd.pl._composite import NUCLEAR_COLOR, STAIN_COLORS, blend, display_limits, telling_markers
from psam_sd.pl._palette import palette
from psam_sd.pl._style import panels, styled, text_width
from psam_sd.pl._view import View, cell_width, views
from psam_sd.tl._cohort import categories, mask_ids, passing, settings_of

_CROP, _GAP = 96, 3  # pixels of the figure
_CELL_WIDTHS = 3.2
_COLORS = [NUCLEAR_COLOR, *STAIN_COLORS[:2]]


@styled
def example_cells(
    sdata: SpatialData,
    classes: str | Sequence[str] | None = None,
    *,
    count: int = 8,
    image_key: str | Sequence[str] | None = None,
    table_key: str = "psam",
    ax: Axes | None = None,
) -> Axes:
    """Draw a row of outlined cells for each cell type, in its two most telling markers and the nuclear stain.

    The cells are spaced evenly from the most confident, on the left, to the least, so a row is a fair sample. A
    marker has the same brightness in every row.

    Parameters
    ----------
    classes
        By default every cell type that has cells.
    count
        Cells in a row.
    image_key
        The samples to draw from. By default the first twelve.
    """
    shown = views(sdata, image_key, None, table_key)
    table = get_table(sdata, table_key)
    settings = settings_of(sdata, table)
    owners = np.full(table.n_obs, -1)
    for index, view in enumerate(shown):
        owners[view.members(table) & passing(table)] = index
    picks = _pick(table, owners >= 0, classes, count)
    markers = {name: telling_markers(settings.references, [name])[:2] for name in picks}
    width = _CELL_WIDTHS * cell_width(table, owners >= 0)
    crops: dict[int, tuple] = {}
    for index, view in enumerate(shown):
        channels = dict(zip(settings.references.markers, settings.channels(view.image), strict=True))
        stain = nuclear_channels(view.image)[:1]
        for name, rows in picks.items():
            own = rows[owners[rows] == index]
            wanted = [*stain, *(channels[marker] for marker in markers[name])] or [0]
            crops |= dict(zip(own, _crops(view, table, own, wanted, width), strict=True))
    mosaic = _mosaic(
        picks, markers, dict(zip(crops, compute(list(crops.values()), label="Reading cells"), strict=True)), count
    )

    (ax,) = panels(ax, 1, (0.7 * count, 0.7 * max(len(picks), 1)), margin=(text_width(list(picks)) + 1.3, 0.4))
    ax.imshow(mosaic, extent=(0, count, max(len(picks), 1) - 0.5, -0.5))
    ax.set_yticks(range(len(picks)), list(picks))
    ax.set_xticks([0.5, count - 0.5], ["most confident", "least"])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    for row, name in enumerate(picks):
        for marker, color, rise in zip(markers[name], ["#d92a1c", "#159c30"], [5, -5], strict=False):
            place = offset_copy(ax.transData, ax.get_figure(root=True), 3, rise, "points")  # type: ignore[arg-type]
            ax.text(count, row, marker, color=color, va="center", transform=place)
    return ax


def _pick(table: AnnData, usable: np.ndarray, classes: str | Sequence[str] | None, count: int) -> dict[str, np.ndarray]:
    key = result_column(table, "cell_type")
    types, known = categories(table, key), list(palette(table, key))
    confidence = table.obs[result_column(table, "confidence")].to_numpy()
    picks = {}
    for name in known if classes is None else [classes] if isinstance(classes, str) else classes:
        if name not in known:
            raise InputError(f"No cell is a {name!r}. {closest(name, known)}")
        rows = np.flatnonzero(usable & (types == name).to_numpy())
        if len(rows):
            # The middle of each band of confidence, since the very ends are freaks.
            ranks = np.unique(((np.arange(count) + 0.5) / count * len(rows)).astype(int))
            picks[name] = rows[np.argsort(-confidence[rows], kind="stable")[ranks]]
    return picks


def _crops(view: View, table: AnnData, rows: np.ndarray, channels: list[int], width: float) -> list[tuple]:
    """For each row, the lazy pixels and mask of a square around its cell, moved inwards at the image's edge."""
    if not len(rows):
        return []
    cells_key = view.cells_key(table)
    image, labels = view.image.data[channels], get_labels(view.sdata, cells_key, view.image).data
    side = min(max(round(width), 8), *view.image.shape)
    corners = np.clip(view.centroids(table, rows) - side / 2, 0, np.array(view.image.shape[::-1]) - side).astype(int)
    windows = [np.s_[y : y + side, x : x + side] for x, y in corners]
    ids = mask_ids(view.sdata, table, cells_key, rows)
    return [(image[:, *window], labels[window] == own) for window, own in zip(windows, ids, strict=True)]


def _mosaic(
    picks: dict[str, np.ndarray], markers: dict[str, list[str]], crops: dict[int, tuple], count: int
) -> np.ndarray:
    planes: dict[str, list[np.ndarray]] = {}
    names = {}
    for name, rows in picks.items():
        for row in rows:
            stack = crops[row][0]
            # The nuclear stain, where there is one, comes before the markers.
            names[row] = ["", *markers[name]][-len(stack) :]
            for marker, plane in zip(names[row], stack, strict=True):
                planes.setdefault(marker, []).append(np.nan_to_num(plane[None]))
    limits = {marker: display_limits(stacks) for marker, stacks in planes.items()}
    pitch = _CROP + _GAP
    mosaic = np.full((max(len(picks), 1) * pitch, count * pitch, 3), 255, np.uint8)
    for y, rows in enumerate(picks.values()):
        for x, row in enumerate(rows):
            stack, cell = crops[row]
            colors = _COLORS[bool(names[row][0]) :][: len(stack)]
            picture = blend(np.nan_to_num(stack), np.hstack([limits[marker] for marker in names[row]]), colors)
            spread = np.ix_(*[np.arange(_CROP) * len(cell) // _CROP] * 2)
            picture = picture[spread]
            picture[find_boundaries(cell[spread], mode="outer")] = 255
            mosaic[y * pitch : y * pitch + _CROP, x * pitch : x * pitch + _CROP] = picture
    return mosaic
