"""Find the table of results."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd
from anndata import AnnData
from spatialdata import SpatialData
from spatialdata.models import TableModel

from psam_sd._errors import InputError, closest
from psam_sd._sdata.notes import check_format

OUR_PREFIX = "psam_"


class Link(NamedTuple):
    """The columns of `obs` that say which mask a row annotates, and which of its ids."""

    region: str
    instance: str


def get_table(data: SpatialData | AnnData, table_key: str = "psam") -> AnnData:
    """The table of that name, or the table itself where it was passed without its SpatialData."""
    if isinstance(data, SpatialData):
        if table_key not in data.tables:
            raise InputError(f"There is no table {table_key!r}; ps.run makes it. {closest(table_key, data.tables)}")
        data = data.tables[table_key]
    check_format(data.uns.get("psam", {}))
    return data


def link_columns(table: AnnData) -> Link:
    noted = table.uns.get(TableModel.ATTRS_KEY, {})
    return Link(noted.get("region_key", "region"), noted.get("instance_key", "instance_id"))


def result_column(table: AnnData, name: str) -> str:
    """Where a result is in `obs`: under a prefix if it was joined to a user's table that had the name already."""
    return OUR_PREFIX + name if OUR_PREFIX + name in list(table.uns.get("psam", {}).get("joined_columns", [])) else name


def intensities(table: AnnData, layer: str | None = None) -> pd.DataFrame:
    """Cells by channels, over the whole cell or from a layer, also where the table is the user's."""
    if (joined := "psam_mpi" if layer is None else f"psam_mpi_{layer}") in table.obsm:
        return table.obsm[joined]
    layers = [name for name in table.layers if name is not None]
    if layer is not None and layer not in layers:
        raise InputError(f"The table has no layer {layer!r}. {closest(layer, layers)}")
    if layer is None and table.X is None:
        raise InputError("The table holds no intensities. Use the table that `ps.run` adds.")
    return table.to_df(layer)


def channels_of(table: AnnData) -> pd.Index:
    """The columns of `intensities`."""
    return table.obsm["psam_mpi"].columns if "psam_mpi" in table.obsm else table.var_names


def image_note(table: AnnData | None, image_key: str) -> dict[str, Any]:
    """What the table notes of one image, if anything."""
    frame = None if table is None else table.uns.get("psam", {}).get("images")
    return {} if frame is None else json.loads(frame["notes"].get(image_key, "{}"))


def image_notes(table: AnnData) -> dict[str, dict[str, Any]]:
    """What the table notes of each of its images."""
    frame = table.uns.get("psam", {}).get("images")
    return {} if frame is None else {key: json.loads(text) for key, text in frame["notes"].items()}


def as_image_notes(noted: dict[str, dict[str, Any]]) -> pd.DataFrame:
    """One JSON text an image, since a store spends a folder and some milliseconds on each entry of `uns`."""
    return pd.DataFrame({"notes": [json.dumps(one) for one in noted.values()]}, index=list(noted))


def labels_for(table: AnnData, labels: str | pd.Series | Mapping[Any, str] | Sequence[str]) -> pd.Series:
    """The cells that have a label, by name: from a column, or by cell name, by id or in the table's order."""
    if isinstance(labels, str):
        if labels not in table.obs:
            raise InputError(f"The table has no column {labels!r}. {closest(labels, table.obs.columns)}")
        found = table.obs[labels]
    elif isinstance(labels, pd.Series | Mapping):
        found = pd.Series(labels)
        if found.index.isin(table.obs_names).any():
            found = found.reindex(table.obs_names)
        else:
            ids = table.obs[link_columns(table).instance].astype(str)
            if not ids.is_unique:
                raise InputError("Ids repeat between samples. Index the labels by the table's `obs_names` instead.")
            found = found.set_axis(found.index.astype(str)).reindex(ids).set_axis(table.obs_names)
    elif len(labels) == table.n_obs:
        found = pd.Series(list(labels), table.obs_names)
    else:
        raise InputError(f"There are {len(labels)} labels for {table.n_obs} cells. Index them by cell name or by id.")
    found = found.dropna().astype(str)
    return found[found != ""]
