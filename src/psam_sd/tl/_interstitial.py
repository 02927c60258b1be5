"""What lies between the cells, and beside which of them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from spatialdata import SpatialData

from psam_sd._errors import InputError
from psam_sd._kernels.grow import grow_labels
from psam_sd._sdata import get_image, get_labels, get_table
from psam_sd._sdata.polygons import draw_polygons
from psam_sd._sdata.tables import image_note
from psam_sd._tiles import Tile, for_each_tile
from psam_sd.pp._tissue_mask import get_tissue
from psam_sd.tl._class_maps import lazy_class_maps
from psam_sd.tl._cohort import (
    categories,
    mask_ids,
    measured_pixel_sizes,
    passing,
    rows_of_sample,
    settings_of,
)
from psam_sd.tl._null import against_null, tidy
from psam_sd.tl._places import named_outlines
from psam_sd.tl._settings import Settings

INTERSTITIAL = "psam_interstitial"
_FARTHEST = 256  # pixels


class Interstitial(NamedTuple):
    """The result of :func:`psam_sd.tl.interstitial`. Both frames end in each sample's metadata."""

    amounts: pd.DataFrame
    """One row for each `sample` and pixel `class`: its `pixels` outside cells, their `share` of the tissue outside
    cells, and their `area` in µm² (NaN where the pixel size was only estimated)."""
    proximity: pd.DataFrame
    """One row for each `sample`, pixel `class` and `neighbour`: the `observed` and `expected` pixels whose nearest
    cell is of that class, with their `zscore` and `log2_ratio`."""


def interstitial(
    sdata: SpatialData,
    *,
    cluster_key: str = "cell_type",
    radius: float = 10.0,
    min_similarity: float = 0.5,
    table_key: str = "psam",
) -> Interstitial:
    """Measure the pixel classes in tissue outside any cell, and find which cells they lie beside.

    Each such pixel goes to its nearest cell. Without a preference, a class of cell would get of each pixel class the
    same share as it gets of all these pixels; the variance is the exact one for shuffling the cells' classes within
    each sample. Stain that a mask cuts off lies beside its own cell, so a class is always near itself.

    Parameters
    ----------
    cluster_key
        The column of cell classes. Cells that failed quality control are left out, with their pixels.
    radius
        Pixels farther than this from any cell, in micrometres, count in the amounts alone.
    min_similarity
        A pixel that is less similar than this to its class has none.

    Returns
    -------
    The `amounts` and the `proximity`. Adds both, for all samples together, to ``uns["psam_interstitial"]``.
    """
    if not isinstance(sdata, SpatialData):
        raise InputError("Interstitial pixels need the images. Pass the SpatialData object, not its table.")
    table = get_table(sdata, table_key)
    classes, settings = categories(table, cluster_key), settings_of(sdata, table)
    references, samples = settings.references, table.uns["psam"]["samples"]
    if not 0 < radius <= (limit := _FARTHEST * samples["pixel_size"].min()):
        raise InputError(f"`radius` is {radius}. Give a positive length of at most {limit:g} µm.")
    amounts, beside = pd.DataFrame(0, samples.index, range(len(references.classes) + 1)), {}
    for image_key, own in samples.groupby("image_key", sort=False, observed=True):
        totals, by_cell = _count_image(sdata, table, str(image_key), own, settings, radius, min_similarity, table_key)
        amounts.loc[own.index] = totals.reindex(own.index, fill_value=0)
        for sample in own.index:
            rows = rows_of_sample(table, sample) & passing(table) & classes.notna().to_numpy()
            pixels = by_cell.reindex(mask_ids(sdata, table, own["cells_key"].iloc[0], rows), fill_value=0).to_numpy()
            beside[sample] = _moments(pixels, classes.cat.codes.to_numpy()[rows], len(classes.cat.categories))
    moments = np.stack([beside[sample] for sample in samples.index], axis=1)

    pooled, counts = against_null(*moments.sum(axis=1)), amounts.to_numpy()
    table.uns[INTERSTITIAL] = {
        "cluster_key": cluster_key,
        "radius": float(radius),
        "pixel_classes": np.array(references.classes, dtype=object),
        "cell_classes": classes.cat.categories.astype(str).to_numpy(dtype=object),
        "share": counts[:, 1:].sum(axis=0) / max(counts.sum(), 1),
        **pooled,
    }
    levels = [samples.index, references.classes, classes.cat.categories]
    amount_columns = {
        "pixels": counts[:, 1:],
        "share": counts[:, 1:] / np.maximum(counts.sum(axis=1, keepdims=True), 1),
        "area": counts[:, 1:] * measured_pixel_sizes(table).to_numpy()[:, None] ** 2,
    }
    return Interstitial(tidy(table, levels[:2], amount_columns), tidy(table, levels, against_null(*moments)))


def _count_image(
    sdata: SpatialData,
    table: AnnData,
    image_key: str,
    samples: pd.DataFrame,
    settings: Settings,
    radius: float,
    min_similarity: float,
    table_key: str,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Interstitial pixels of each class (0 is none), by sample and by the id of the nearest cell."""
    image = get_image(sdata, image_key)
    cores_key = image_note(table, image_key).get("samples_key")
    outlines, cores = named_outlines(sdata, [cores_key] if cores_key else [], image)
    reach, size = max(round(radius / samples["pixel_size"].iloc[0]), 1), len(settings.references.classes) + 1
    arrays = [
        get_labels(sdata, samples["cells_key"].iloc[0], image).data,
        *lazy_class_maps(sdata, image, settings, table_key)[:2],
        get_tissue(sdata, image, settings.method.name).data,
        *([draw_polygons(outlines, np.arange(1, len(cores) + 1), image.shape)] if len(cores) else []),
    ]
    halo = [reach] + [0] * (len(arrays) - 1)
    options = {"reach": reach, "cut": min_similarity, "shape": (len(cores) + 1, size)}
    tiles = for_each_tile(_count_tile, *arrays, halo=halo, label="Searching between cells", **options)
    totals, keys, counts = zip(*tiles, strict=True)
    ids, kinds = np.divmod(np.concatenate(keys), size)
    cells, rows = np.unique(ids, return_inverse=True)
    by_cell = np.zeros((len(cells), size), np.int32)
    np.add.at(by_cell, (rows, kinds), np.concatenate(counts))
    # What lies outside every core belongs to the sample that is no core.
    rest = next((name for name in samples.index if name not in cores), "")
    return pd.DataFrame(sum(totals), [rest, *cores]).groupby(level=0).sum(), pd.DataFrame(by_cell, cells)


def _count_tile(
    tile: Tile,
    cells: np.ndarray,
    maps: np.ndarray,
    classes: np.ndarray,
    tissue: np.ndarray,
    cores: np.ndarray | None = None,
    *,
    reach: int,
    cut: float,
    shape: tuple[int, int],
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    between = (tissue != 0) & (cells[tile.core(reach)] == 0)
    kinds = (classes[between] * (maps.max(axis=0)[between] >= 255 * cut)).astype(np.int64)
    places = kinds if cores is None else cores[between] * np.int64(shape[1]) + kinds
    nearest = grow_labels(cells, reach)[tile.core(reach)][between] if len(kinds) else kinds
    keys, counts = np.unique((nearest * np.int64(shape[1]) + kinds)[nearest != 0], return_counts=True)
    return np.bincount(places, minlength=np.prod(shape)).reshape(shape), keys, counts.astype(np.int32)


def _moments(pixels: np.ndarray, labels: np.ndarray, n_labels: int) -> np.ndarray:
    """Observed, expected and variance (3, pixel classes, cell classes), from the `pixels` (cells, 1 + classes)."""
    room = pixels.sum(axis=1, dtype=float)
    # A cell that is shut in by others can have nothing beside it, whatever its class.
    pixels, labels, room = pixels[room > 0, 1:], labels[room > 0], room[room > 0]
    shares = pixels.sum(axis=0) / max(room.sum(), 1)
    observed = np.array([np.bincount(labels, column, n_labels) for column in pixels.T])
    sizes, total = np.bincount(labels, minlength=n_labels), len(labels)
    squares = np.array([np.sum((column - share * room) ** 2) for column, share in zip(pixels.T, shares, strict=True)])
    # The sum of residuals over a class is that of a draw without replacement.
    variance = np.outer(squares, sizes * (total - sizes) / max(total * (total - 1), 1))
    return np.array([observed, np.outer(shares, np.bincount(labels, room, n_labels)), variance])
