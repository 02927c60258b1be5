"""A rectangle of one sample, read at about the resolution of a figure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar
from spatialdata import SpatialData

from psam_sd._errors import InputError, closest, quoted
from psam_sd._logging import logger
from psam_sd._sdata import Raster, get_image, get_labels, input_image_keys, known_pixel_size
from psam_sd._sdata.notes import result_key
from psam_sd._sdata.tables import result_column
from psam_sd._tiles import TILE, Tile, for_each_tile, mosaic
from psam_sd.pl._style import Panels, panels
from psam_sd.tl._cohort import mask_ids, rows_of_sample

Region = tuple[int, int, int, int]

# The most pixels along a panel's side: 300 dpi at five inches.
SIDE = 1500
MOST_SAMPLES = 12


@dataclass(frozen=True)
class View:
    sdata: SpatialData
    sample: str
    image: Raster
    region: Region
    side: int = SIDE

    @property
    def step(self) -> int:
        """Pixels of the image to one of the figure."""
        return ceil(max(self.region[2:]) / self.side)

    def pixels(self, raster: Raster, channels: Sequence[int]) -> np.ndarray:
        """Some channels of an image, averaged down."""
        level, window = self.window(raster)
        return _reduce(_block_means, level[list(channels)][:, *window], self.side)

    def labels(self, labels: str | Raster) -> np.ndarray:
        """Labels, thinned down."""
        level, window = self.window(get_labels(self.sdata, labels, self.image) if isinstance(labels, str) else labels)
        return _reduce(_every_nth, level[window], self.side)

    def window(self, raster: Raster) -> tuple[da.Array, tuple[slice, slice]]:
        """The coarsest level that is fine enough, and where the view lies in it."""
        level = [level for level in raster.levels if self.image.shape[1] // level.shape[-1] <= self.step][-1]
        scale_y, scale_x = np.divide(level.shape[-2:], self.image.shape)
        x, y, width, height = self.region
        return level, np.s_[
            int(y * scale_y) : ceil((y + height) * scale_y), int(x * scale_x) : ceil((x + width) * scale_x)
        ]

    def result(self, role: str, made_by: str) -> str:
        """The name of a result of this image."""
        key = result_key(self.sdata, self.image.key, role)
        if key is None:
            raise InputError(f"{self.image.key!r} has no {role.replace('_', ' ')}. Run `{made_by}` first.")
        return key

    def members(self, table: AnnData) -> np.ndarray:
        """Which rows of the table are this sample's, or those of all samples of an image that was chosen whole."""
        rows = [rows_of_sample(table, name) for name in self._samples(table).index]
        return np.any(rows, axis=0)

    def cells_key(self, table: AnnData) -> str:
        return self._samples(table)["cells_key"].iloc[0]

    def cell_rows(self, table: AnnData) -> np.ndarray:
        """The table's row for the cell at each point of the view, or -1."""
        key, members = self.cells_key(table), self.members(table)
        labels = self.labels(key)
        rows = pd.Series(np.flatnonzero(members), mask_ids(self.sdata, table, key, members), dtype=np.int32)
        rows = rows[~rows.index.duplicated()].reindex(labels.ravel().astype(np.int64), fill_value=-1)
        return rows.to_numpy().reshape(labels.shape)

    def _samples(self, table: AnnData) -> pd.DataFrame:
        samples = sample_table(table)
        if self.sample in samples.index:
            return samples.loc[[self.sample]]
        if samples.empty or not (samples["image_key"] == self.image.key).any():
            raise InputError(f"The table holds no results for {self.image.key!r}. Run `ps.run` on it first.")
        return samples[samples["image_key"] == self.image.key]

    def centroids(self, table: AnnData, rows: np.ndarray) -> np.ndarray:
        """The (x, y) of some rows' cells, in the image's pixels."""
        return _in_pixels(table, rows, self.image)

    def show(self, ax: Axes, picture: np.ndarray, title: str | None = None, **options: Any) -> Any:
        """Draw what `pixels` or `labels` gave, on axes in the image's pixels."""
        x, y, width, height = self.region
        drawn = ax.imshow(picture, extent=(x, x + width, y + height, y), interpolation_stage="rgba", **options)
        self.frame(ax, title)
        return drawn

    def frame(self, ax: Axes, title: str | None = None) -> None:
        x, y, width, height = self.region
        ax.set(xlim=(x, x + width), ylim=(y + height, y), aspect="equal", xticks=[], yticks=[], facecolor="black")
        ax.set_title(self.sample if title is None else title)
        ax.spines[:].set_visible(False)

    def add_scale_bar(self, ax: Axes) -> None:
        scale_bar(ax, known_pixel_size(self.sdata, self.image.key))


def views(
    sdata: SpatialData | AnnData, image_key: str | Sequence[str] | None, region: Region | None, table_key: str = "psam"
) -> list[View]:
    """A view of each chosen sample or image; by default of the first twelve."""
    if not isinstance(sdata, SpatialData):
        raise InputError(f"This figure shows pixels, so it needs the SpatialData object, not {type(sdata).__name__}.")
    samples = sample_table(sdata.tables[table_key]) if table_key in sdata.tables else pd.DataFrame()
    names = chosen_samples(list(samples.index) or input_image_keys(sdata) or [get_image(sdata).key], image_key)
    side = SIDE // ceil(len(names) ** 0.5)
    found = []
    for name in names:
        image = get_image(sdata, samples.loc[name, "image_key"] if name in samples.index else name)
        window = region
        if window is None and name in samples.index and (samples["image_key"] == image.key).sum() > 1:
            table = sdata.tables[table_key]
            window = around(_in_pixels(table, rows_of_sample(table, name), image))
        found.append(View(sdata, name, image, clipped(window, image), side))
    return found


def one_view(
    sdata: SpatialData | AnnData, image_key: str | None, region: Region | None, table_key: str = "psam"
) -> View:
    found = views(sdata, image_key, region, table_key)
    if len(found) > 1:
        raise InputError(f"This figure shows one sample. Choose with image_key=: {quoted(v.sample for v in found)}.")
    return found[0]


def sample_table(table: AnnData) -> pd.DataFrame:
    return table.uns.get("psam", {}).get("samples", pd.DataFrame())


def chosen_samples(known: list[str], wanted: str | Sequence[str] | None) -> list[str]:
    if wanted is None:
        if len(known) > MOST_SAMPLES:
            logger.info(f"Showing the first {MOST_SAMPLES} of {len(known)} samples. Choose others with image_key=.")
        return known[:MOST_SAMPLES]
    if len(wanted) == 0:
        raise InputError(f"image_key names no sample. {closest('', known)}")
    return [wanted] if isinstance(wanted, str) else list(wanted)


def picture_panels(ax: Panels | None, count: int, region: Sequence[float], legend_width: float = 0) -> list[Axes]:
    """Panels in the shape of `region`, smaller the more there are."""
    side = {1: 5.0, 2: 3.6, 3: 2.9, 4: 2.9}.get(count, 2.2)
    width, height = np.clip(side * np.divide(region[2:], max(region[2:])), side / 3, None)
    columns = 2 if count == 4 else 4
    return panels(ax, count, (width, height + 0.22), columns=columns, margin=(legend_width, 0))


def around(points: np.ndarray, margin: float = 0.04) -> Region | None:
    """The region that holds these (x, y) points."""
    if not len(points):
        return None
    pad = margin * np.ptp(points, axis=0).max() + 8
    (x, y), (width, height) = points.min(axis=0) - pad, np.ptp(points, axis=0) + 2 * pad
    return int(x), int(y), ceil(width), ceil(height)


def around_cell(view: View, table: AnnData, row: int) -> View:
    """A square that shows one cell and its neighbours."""
    rows = np.array([row])
    side = max(round(4 * max(cell_width(table, rows), cell_width(table, view.members(table)))), 16)
    x, y = view.centroids(table, rows)[0] - side / 2
    return replace(view, region=clipped((x, y, side, side), view.image))


def busiest(view: View, table: AnnData, widths: float) -> Region:
    """The square of so many cells' width that holds the most cells."""
    members = view.members(table)
    side = round(widths * cell_width(table, members))
    corner, size = np.array(view.region[:2]), np.array(view.region[2:])
    if not side or size.max() <= 1.5 * side:
        return view.region
    edges = [np.arange(0, length + side, side) for length in size]
    counts = np.histogramdd(view.centroids(table, members) - corner, edges)[0]
    x, y = corner + np.minimum(side * np.argwhere(counts == counts.max())[0], size - side).clip(0)
    return x, y, min(side, size[0]), min(side, size[1])


def cell_width(table: AnnData, rows: np.ndarray) -> float:
    """The side of a square as large as the median of these cells, in pixels."""
    areas = table.obs[result_column(table, "area")].iloc[rows].dropna()
    return float(np.sqrt(areas.median())) if len(areas) else 0.0


def clipped(region: Region | None, image: Raster) -> Region:
    rows, columns = image.shape
    if region is None:
        return 0, 0, columns, rows
    if len(region) != 4:
        raise InputError(f"`region` is {region}. Give (x, y, width, height) in pixels.")
    x, y, width, height = (round(value) for value in region)
    left, top, right, bottom = max(x, 0), max(y, 0), min(x + width, columns), min(y + height, rows)
    if right <= left or bottom <= top:
        raise InputError(
            f"The region {tuple(region)} holds nothing of {image.key!r}, which is {columns} wide and {rows} high. "
            "Give (x, y, width, height) in pixels."
        )
    return left, top, right - left, bottom - top


def scale_bar(ax: Axes, micrometres: float | None) -> None:
    """A bar of round length, given the length of one unit of the axes. Where that is unknown it counts pixels."""
    fifth = abs(np.diff(ax.get_xlim()).item()) * (micrometres or 1) / 4
    length = max(size for size in np.array([1, 2, 5]) * 10 ** np.floor(np.log10(fifth)) if size <= fifth)
    text = f"{length:g} px" if not micrometres else f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm"
    bar = AnchoredSizeBar(
        ax.transData, length / (micrometres or 1), text, "lower right", pad=0.3, borderpad=0.4, sep=2, color="white"
    )
    bar.size_bar.get_children()[0].set_linewidth(2)
    bar.patch.set(facecolor="black", alpha=0.7, linewidth=0)
    ax.add_artist(bar)


def _in_pixels(table: AnnData, rows: np.ndarray, image: Raster) -> np.ndarray:
    inverse = np.linalg.inv(image.affine())
    return np.asarray(table.obsm["spatial"])[rows, :2] @ inverse[:2, :2].T + inverse[:2, 2]


def _reduce(function: Any, array: da.Array, side: int) -> np.ndarray:
    step = ceil(max(array.shape[-2:]) / side)
    size = step * max(TILE // step, 1)
    return mosaic(for_each_tile(function, array, size=size, step=step, label="Drawing"), array.shape[-1], size)


def _every_nth(tile: Tile, block: np.ndarray, step: int) -> np.ndarray:
    return block[::step, ::step].copy()


def _block_means(tile: Tile, block: np.ndarray, step: int) -> np.ndarray:
    means = np.nan_to_num(block, posinf=0, neginf=0) if block.dtype.kind == "f" else block
    for axis in (1, 2):
        starts = np.arange(0, block.shape[axis], step)
        sizes = np.diff(starts, append=block.shape[axis]).astype(np.float32)
        means = np.add.reduceat(means, starts, axis=axis, dtype=np.float32) / (sizes[:, None] if axis == 1 else sizes)
    return means
