"""What every statistic asks of the table: which cells count, their classes, and their samples."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from spatialdata import SpatialData
from spatialdata.models import TableModel

from psam_sd._errors import InputError, closest
from psam_sd._sdata.polygons import shape_ids
from psam_sd._sdata.rows import as_numbers
from psam_sd._sdata.tables import channels_of, intensities, link_columns, result_column
from psam_sd.references import References
from psam_sd.references._match import candidates
from psam_sd.tl._settings import Settings, as_json, from_json, get_settings

# These can be constant within a small sample by chance, and describe cells all the same.
_CELL_COLUMNS = {
    "sample",
    "region",
    "cell_type",
    "membrane_class",
    "nucleus_class",
    "lineage",
    "runner_up",
    "qc_reason",
    "annotation",
}


def passing(table: AnnData) -> np.ndarray:
    """Which cells count. The rows of a user's table that were never scored do not."""
    if (column := result_column(table, "qc_pass")) not in table.obs:
        return np.ones(table.n_obs, bool)
    return table.obs[column].astype("boolean").to_numpy(dtype=bool, na_value=False)


def categories(table: AnnData, key: str) -> pd.Series:
    """A column of `obs`, as a categorical."""
    if key not in table.obs:
        raise InputError(f"The table has no column {key!r}. {closest(key, table.obs.columns)}")
    column = table.obs[key]
    return column if isinstance(column.dtype, pd.CategoricalDtype) else column.astype("category")


def samples_of(table: AnnData) -> pd.Series:
    """The sample of each cell. A table that names none is one sample."""
    if "sample" in table.obs:
        return categories(table, "sample")
    return pd.Series("sample", index=table.obs_names, dtype="category", name="sample")


def rows_of_sample(table: AnnData, sample: str) -> np.ndarray:
    """Which rows are the cells of a sample of `uns["psam"]["samples"]`, whatever a user's table calls it."""
    samples = table.uns["psam"]["samples"]
    cells_key = samples.loc[sample, "cells_key"]
    if (samples["cells_key"] == cells_key).sum() > 1 or TableModel.ATTRS_KEY not in table.uns:
        return (samples_of(table) == sample).to_numpy()
    return (table.obs[link_columns(table).region] == cells_key).to_numpy()


def mask_ids(sdata: SpatialData, table: AnnData, cells_key: str, rows: np.ndarray) -> np.ndarray:
    """The label that the cells of some rows have in their mask, or in their shapes once drawn; -1 if none."""
    ids = table.obs[link_columns(table).instance].iloc[rows]
    if cells_key in sdata.shapes:
        shapes = sdata.shapes[cells_key]
        ids = ids.astype(str).map(pd.Series(shape_ids(shapes), shapes.index.astype(str)))
    return as_numbers(ids).fillna(-1).to_numpy(dtype=np.int64)


def sample_metadata(table: AnnData) -> pd.DataFrame:
    """The categorical columns of `obs` that have one value for each sample, indexed by sample."""
    samples = samples_of(table)
    names = [name for name in table.obs.select_dtypes("category") if name not in _CELL_COLUMNS]
    by_sample = table.obs[names].groupby(samples, observed=True)
    return by_sample.first().loc[:, (by_sample.nunique() <= 1).all()]


def with_metadata(frame: pd.DataFrame, table: AnnData) -> pd.DataFrame:
    """Add each sample's metadata to a tidy frame that has a `sample` column."""
    metadata = sample_metadata(table).drop(columns=frame.columns, errors="ignore")
    return pd.concat([frame, metadata.reindex(frame["sample"]).set_axis(frame.index)], axis=1)


def measured_pixel_sizes(table: AnnData) -> pd.Series:
    """Micrometres a pixel by sample; NaN where the size was only estimated."""
    samples = table.uns.get("psam", {}).get("samples")
    if samples is None:
        return pd.Series(dtype=float)
    return samples["pixel_size"].astype(float).mask(samples["pixel_size_estimated"].astype(bool))


def references_of(table: AnnData) -> References:
    """The references that the table was typed with."""
    if "references" not in table.uns.get("psam", {}):
        raise InputError("The table holds no references. Use the table that `ps.run` adds.")
    return from_json(as_json(table.uns["psam"]["references"]))


def settings_of(sdata: SpatialData, table: AnnData) -> Settings:
    """The references, method and aliases that the table was typed with."""
    return get_settings(sdata, references_of(table), table.uns["psam"]["params"]["method"], _aliases(table))


def _aliases(table: AnnData) -> dict[str, str]:
    return dict(str(pair).split("=", 1) for pair in table.uns.get("psam", {}).get("aliases", []))


def channel_indices(table: AnnData, markers: Sequence[str], *, missing_ok: bool = False) -> list[int]:
    """Where each marker is among the table's channels, matched as references are."""
    channels = list(channels_of(table))
    aliases = _aliases(table)
    indices = []
    for marker in markers:
        found = candidates(aliases.get(marker, marker), channels)
        if not found and not missing_ok:
            raise InputError(f"Marker {marker!r} is not a channel of the table. {closest(marker, channels)}")
        indices += found[:1]
    return indices


def marker_intensities(table: AnnData, references: References, layer: str | None = None) -> pd.DataFrame:
    """Cells by the markers of the table's references."""
    return intensities(table, layer).iloc[:, table.uns["psam"]["marker_channels"]].set_axis(references.markers, axis=1)


def calls(table: AnnData, name: str) -> pd.Series:
    """A column of results, under the name that it has in this table."""
    return table.obs[result_column(table, name)]
