"""Put results into a table that annotates the cells: a new one, or the user's own."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from spatialdata import SpatialData
from spatialdata._core.validation import check_valid_name
from spatialdata.models import TableModel

from psam_sd._errors import InputError, quoted
from psam_sd._logging import logger
from psam_sd._sdata.carry_over import carry_over
from psam_sd._sdata.notes import check_format
from psam_sd._sdata.rows import rows_in, take_rows
from psam_sd._sdata.tables import OUR_PREFIX, link_columns, result_column


def is_ours(table: AnnData) -> bool:
    """Whether the package made the whole table."""
    check_format(noted := table.uns.get("psam", {}))
    return "format_version" in noted and "joined_columns" not in noted


def claim_column(table: AnnData, name: str) -> str:
    """The column to write a result to. In the user's own table it takes a prefix where they have one of its name."""
    ours, column = list(table.uns["psam"].get("joined_columns", [])), result_column(table, name)
    if is_ours(table) or column in ours:
        return column
    if name in table.obs:
        column = OUR_PREFIX + name
        logger.info(f"Your table has its own column {name!r}, so this result is in {column!r}.")
    table.uns["psam"]["joined_columns"] = np.array([*ours, column], dtype=object)
    return column


def check_table_key(sdata: SpatialData, table_key: str, regions: Sequence[str | None]) -> None:
    """Refuse a name that the results cannot take. `regions` are the cell masks, with None for those yet to be made."""
    if table_key not in sdata.tables:
        if table_key in sdata:
            raise InputError(f"{table_key!r} names an element that is no table. Choose another table_key.")
        try:
            check_valid_name(table_key)
        except ValueError as error:
            raise InputError(f"A table cannot be named {table_key!r}. {error}") from None
    elif not is_ours(table := sdata.tables[table_key]):
        annotated = np.atleast_1d(table.uns.get(TableModel.ATTRS_KEY, {}).get("region", [])).tolist()
        if not set(regions) <= set(annotated):
            raise InputError(
                f"Your table {table_key!r} annotates {quoted(annotated)}, so only results for those cells can join it. "
                "Pass them as cells_key=, or choose another table_key."
            )


def store_table(sdata: SpatialData, table_key: str, results: AnnData) -> None:
    """Add or replace the package's table, or join the results to the user's.

    What the user has added to the package's table stays with the cells that have not changed.
    """
    earlier = sdata.tables.get(table_key)
    if earlier is not None and not is_ours(earlier):
        _join(earlier, results)
        return
    if earlier is not None:
        carry_over(earlier, results)
    annotated = list(results.obs["region"].cat.remove_unused_categories().cat.categories)
    if annotated:
        results.obs["region"] = results.obs["region"].cat.set_categories(annotated)
        results = TableModel.parse(results, region=annotated, region_key="region", instance_key="instance_id")
    sdata.tables[table_key] = results


def _join(table: AnnData, results: AnnData) -> None:
    rows = rows_in(results, table)
    if (absent := results.n_obs - len(np.unique(rows[rows >= 0]))) or (rows < 0).any():
        logger.info(f"{absent} cells have no row in your table, and {(rows < 0).sum()} of its rows have no cell.")
    earlier = table.uns.get("psam", {}).get("joined_columns", np.empty(0, object))
    table.uns["psam"] = {**results.uns["psam"], "joined_columns": earlier}
    for name, values in results.obs.items():
        if name not in {"region", "instance_id", *link_columns(table)} and not (
            name == "sample" and name in table.obs and name not in earlier
        ):
            values = take_rows(values, rows, table.obs_names)
            table.obs[claim_column(table, str(name))] = (
                values.fillna(False).astype(bool) if name == "qc_pass" else values
            )
    for name, values in results.obsm.items():
        if isinstance(values, pd.DataFrame | np.ndarray) and (name.startswith(OUR_PREFIX) or name not in table.obsm):
            table.obsm[name] = take_rows(values, rows, table.obs_names)
    columns = results.var_names.str.replace("/", "_")
    for name, values in {
        "mpi": results.X,
        "mpi_nucleus": results.layers["nucleus"],
        "mpi_membrane": results.layers["membrane"],
    }.items():
        table.obsm[OUR_PREFIX + name] = take_rows(pd.DataFrame(values, columns=columns), rows, table.obs_names)
