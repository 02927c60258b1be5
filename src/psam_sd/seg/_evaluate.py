"""How well one segmentation agrees with another."""

from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from spatialdata import SpatialData
from xarray import DataTree

from psam_sd._errors import InputError
from psam_sd._sdata import Raster, as_label_ids, get_labels
from psam_sd._tiles.census import census

THRESHOLDS = (0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95)


def evaluate(
    predicted: Any, truth: Any, *, sdata: SpatialData | None = None, thresholds: float | Sequence[float] = THRESHOLDS
) -> pd.DataFrame:
    """Match objects one to one by their intersection over union (IoU), and count the matches.

    To compare two annotators, give either one as `truth`: F1 and average precision are symmetric.

    Parameters
    ----------
    predicted, truth
        Label images, or names of labels in `sdata`. Lists of them are pooled.
    thresholds
        The least IoU of a match.

    Returns
    -------
    A row for each threshold (the index ``iou``), with ``true_positives``, ``false_positives``, ``false_negatives``,
    ``precision``, ``recall`` (the share of nuclei kept), ``f1`` and ``average_precision``, TP / (TP + FP + FN).
    A ratio with nothing to count is NaN.
    """
    cuts = np.atleast_1d(np.asarray(thresholds, float))
    if not ((cuts > 0) & (cuts <= 1)).all():
        raise InputError(f"IoU thresholds must be above 0 and at most 1, not {thresholds}.")
    ours, theirs = (list(masks) if isinstance(masks, list | tuple) else [masks] for masks in (predicted, truth))
    if len(ours) != len(theirs) or not ours:
        raise InputError(f"There are {len(ours)} predicted masks and {len(theirs)} true ones. Give them in pairs.")
    counts = np.sum([_count(_pair(one, other, sdata), cuts) for one, other in zip(ours, theirs, strict=True)], axis=0)
    hits, found, true = (pd.Series(column, pd.Index(cuts, name="iou")) for column in counts.T)
    return pd.DataFrame(
        {
            "true_positives": hits,
            "false_positives": found - hits,
            "false_negatives": true - hits,
            "precision": hits / found,
            "recall": hits / true,
            "f1": 2 * hits / (found + true),
            "average_precision": hits / (found + true - hits),
        }
    )


def _pair(predicted: Any, truth: Any, sdata: SpatialData | None) -> list[da.Array]:
    masks = []
    for name, mask in (("predicted", predicted), ("truth", truth)):
        if isinstance(mask, str):
            if sdata is None:
                raise InputError(f"To look up the labels {mask!r}, pass the object that holds them as sdata=.")
            mask = get_labels(sdata, mask).data
        elif isinstance(mask, DataTree):
            mask = Raster.of(name, mask).data
        if np.ndim(mask) != 2:
            raise InputError(f"`{name}` must be a (y, x) label image, the name of one, or a list of those.")
        masks.append(
            as_label_ids(da.asarray(mask, name=False) if isinstance(mask, np.ndarray) else da.asarray(mask), name)
        )
    if masks[0].shape != masks[1].shape:
        raise InputError(f"The predicted mask is {masks[0].shape} and the true one {masks[1].shape}. They must agree.")
    return masks


def _count(masks: list[da.Array], thresholds: np.ndarray) -> np.ndarray:
    """Matches, predicted objects and true objects at each threshold."""
    pairs = census(*masks)
    # The added pair keeps row and column 0 for the background.
    ours, rows = np.unique(np.append(pairs.cells, 0), return_inverse=True)
    theirs, columns = np.unique(np.append(pairs.nuclei, 0), return_inverse=True)
    overlaps = csr_array((np.append(pairs.pixels, 0), (rows, columns)))
    shared = overlaps[1:, 1:].tocoo()
    iou = shared.data / (overlaps.sum(axis=1)[1:][shared.row] + overlaps.sum(axis=0)[1:][shared.col] - shared.data)
    counts = []
    for threshold in thresholds:
        near = iou >= threshold
        graph = csr_array((iou[near], (shared.row[near], shared.col[near])), shape=shared.shape)
        counts.append(((maximum_bipartite_matching(graph) >= 0).sum(), len(ours) - 1, len(theirs) - 1))
    return np.array(counts)
