"""Lay measurements out as the table of results, and read them back from it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from psam_sd._errors import quoted
from psam_sd._logging import logger
from psam_sd.tl._measure import Measurements
from psam_sd.tl._quality import OUTSIDE, PASSED, REASONS

HOT_PIXELS = "psam_hot_pixels"
_CELLS_AT_ONCE = 1 << 15
_COLUMNS = ("instance_id", "area", "nucleus_area", "retention", "agreement")


def score_columns(classes: Sequence[str]) -> list[str]:
    """Zarr takes a `/` in a column's name for a folder."""
    return [name.replace("/", "_") for name in classes]


def align_channels(panels: Sequence[list[str]], markers: Sequence[list[int]]) -> tuple[list[str], list[np.ndarray]]:
    """The channels of all images together, and where each image's own are among them.

    `markers` are the channels of the references' markers in each image, which are one however they are spelled.
    """
    names = list(panels[0])
    places = []
    for panel, own in zip(panels, markers, strict=True):
        found = dict(zip(own, markers[0], strict=True))
        for position, name in enumerate(panel):
            if position not in found:
                free = [
                    i
                    for i, other in enumerate(names)
                    if other.casefold() == name.casefold() and i not in found.values()
                ]
                if not free:
                    names.append(name)
                found[position] = free[0] if free else len(names) - 1
        places.append(np.array([found[position] for position in range(len(panel))]))
    if partial := [name for i, name in enumerate(names) if not all(i in own for own in places)]:
        logger.warning(f"Not every image has {quoted(partial)}. The means are NaN where a channel is missing.")
    return names, places


def build_table(
    measured: Sequence[Measurements], names: list[str], places: Sequence[np.ndarray], obs: pd.DataFrame
) -> AnnData:
    """Stack the images' measurements under `obs`, which names each cell's region and sample."""

    def stacked(name: str) -> np.ndarray:
        if len(measured) == 1:
            return measured[0].means[name]  # A slide's millions of cells are not copied.
        values = np.full((len(obs), len(names)), np.nan, np.float32)
        stops = np.cumsum([len(one.spatial) for one in measured])
        for one, own, stop in zip(measured, places, stops, strict=True):
            values[stop - len(one.spatial) : stop, own] = one.means[name]
        return values

    hot = [
        sparse.csr_matrix(
            (one.hot.data, _hot_columns(own, len(names))[one.hot.indices], one.hot.indptr),
            (len(one.spatial), 2 * len(names)),
        )
        for one, own in zip(measured, places, strict=True)
    ]
    whole, passed = stacked("whole"), obs["qc_pass"].to_numpy()
    return AnnData(
        whole,
        obs=obs,
        var=pd.DataFrame(index=names),
        layers={"zscore": z_scores(whole, passed), "nucleus": stacked("nucleus"), "membrane": stacked("membrane")},
        obsm={"spatial": np.concatenate([one.spatial for one in measured]), HOT_PIXELS: sparse.vstack(hot, "csr")},
    )


def _hot_columns(channels: np.ndarray, n_channels: int) -> np.ndarray:
    return np.r_[channels, channels + n_channels]


def spectra(table: AnnData, rows: np.ndarray, channels: Sequence[int]) -> dict[str, np.ndarray]:
    """What the classes of each compartment are compared with: the means (rows, channels) without hot pixels."""
    hot = table.obsm[HOT_PIXELS][rows][:, _hot_columns(np.asarray(channels), table.n_vars)].toarray()
    # Membrane classes see the whole cell: a ring alone misses nuclear markers, and holds the most spill.
    layers = {"membrane": table.X, "nucleus": table.layers["nucleus"]}
    return {
        compartment: values.take(rows, axis=0)[:, channels] - excess
        for (compartment, values), excess in zip(layers.items(), np.hsplit(hot, 2), strict=True)
    }


def in_blocks(count: int) -> list[slice]:
    """Rows in portions whose temporary arrays stay in the cache, however many cells there are."""
    return [slice(start, start + _CELLS_AT_ONCE) for start in range(0, count, _CELLS_AT_ONCE)]


def cell_columns(measured: Sequence[Measurements], outside: np.ndarray) -> pd.DataFrame:
    obs = pd.concat([pd.DataFrame(one.columns) for one in measured], ignore_index=True)
    reasons = np.where(outside & (obs["qc_reason"] == 0), REASONS.index(OUTSIDE), obs.pop("qc_reason"))
    obs["qc_pass"] = reasons == REASONS.index(PASSED)
    obs["qc_reason"] = used_categorical(reasons, REASONS)
    return obs


def used_categorical(codes: np.ndarray, categories: Sequence[str] | np.ndarray) -> pd.Categorical:
    """With only the categories that occur. pandas would sort all codes to find them."""
    used = np.bincount(codes, minlength=len(categories)) > 0
    return pd.Categorical.from_codes((used.cumsum() - 1)[codes], pd.Index(categories)[used])


def z_scores(values: np.ndarray, passed: np.ndarray) -> np.ndarray:
    """Standardise each column by the rows that passed. A constant column becomes 0."""

    def total(array: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        blocks = (function(array[rows].compress(passed[rows], axis=0)) for rows in in_blocks(len(array)))
        return sum((np.nansum(block, axis=0, dtype=float) for block in blocks), np.zeros(array.shape[1]))

    count = np.maximum(total(values, np.isfinite), 1)
    standardised = values - (total(values, np.asarray) / count).astype(np.float32)
    deviation = np.sqrt(total(standardised, np.square) / count)
    standardised /= np.where(deviation > 0, deviation, np.inf).astype(np.float32)
    return standardised


def earlier_measurements(table: AnnData, noted: dict[str, Any], channels: list[str]) -> Measurements | None:
    """An image's measurements, unless the table no longer holds them as they were made."""
    try:
        rows, own = np.flatnonzero(table.obs["region"] == noted["region"]), np.asarray(noted["channels"])
        hot = sparse.csr_matrix(table.obsm[HOT_PIXELS])[rows][:, _hot_columns(own, table.n_vars)]
        layers = {"whole": table.X, "nucleus": table.layers["nucleus"], "membrane": table.layers["membrane"]}
        means = {name: values[np.ix_(rows, own)] for name, values in layers.items()}
        obs = table.obs.iloc[rows]
        columns = {name: obs[name].to_numpy() for name in _COLUMNS if name in obs}
        reasons = pd.Categorical(obs["qc_reason"], REASONS).codes
        columns["qc_reason"] = np.where(reasons == REASONS.index(OUTSIDE), 0, reasons)
        scores = None
        if table.uns["psam"]["params"]["method"] == "paper":
            scores = np.hstack(
                [table.obsm[f"psam_{part}"].to_numpy(np.float32)[rows] for part in ("membrane", "nucleus")]
            )
        found = Measurements(noted["made_from"], channels, columns, means, hot, table.obsm["spatial"][rows], scores)
        return found if found.checksum == noted["checksum"] else None
    except (KeyError, IndexError, TypeError, ValueError):
        # The user has dropped or recast a part of the table, as is their right.
        return None
