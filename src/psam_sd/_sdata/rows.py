"""Match the rows of two tables by the cells that they annotate."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from psam_sd._sdata.tables import link_columns


def rows_in(source: AnnData, table: AnnData) -> np.ndarray:
    """For each row of `table`, the row of the same cell in `source`, or -1."""
    (our_regions, our_ids), (regions, ids) = (_cells(one) for one in (source, table))
    if our_ids.dtype != ids.dtype:
        our_ids, ids = our_ids.astype(str), ids.astype(str)
    return pd.MultiIndex.from_arrays([our_regions, our_ids]).get_indexer(pd.MultiIndex.from_arrays([regions, ids]))


def as_numbers(ids: pd.Series) -> pd.Series:
    """Ids as numbers, also where they are held as text; NaN for those that are none."""
    return ids if pd.api.types.is_integer_dtype(ids) else pd.to_numeric(ids.astype(object), errors="coerce")


def _cells(table: AnnData) -> tuple[pd.Series, pd.Series]:
    regions, ids = (table.obs[name] for name in link_columns(table))
    numbers = as_numbers(ids)
    return regions.astype("category"), numbers.astype(np.int64) if numbers.notna().all() else ids.astype(str)


def take_rows(values: Any, rows: np.ndarray, index: pd.Index) -> Any:
    """Rows of a frame, column or array. Where `rows` is -1 they are missing, or empty in a sparse matrix."""
    absent = rows < 0
    if isinstance(values, pd.DataFrame | pd.Series):
        if isinstance(values, pd.Series) and values.dtype in (object, bool) and absent.any():
            # As plain objects, values with gaps cannot be stored.
            values = values.astype("boolean" if values.dtype == bool else "category")
        return values.reset_index(drop=True).reindex(rows).set_axis(index)
    if not absent.any():
        return values[rows] if not sparse.issparse(values) else values.tocsr()[rows]
    if sparse.issparse(values):
        return sparse.vstack([values, sparse.csr_matrix((1, values.shape[1]), dtype=values.dtype)], "csr")[rows]
    return np.where(absent.reshape(-1, *[1] * (values.ndim - 1)), np.float32(np.nan), values[rows])
