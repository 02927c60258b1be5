"""Compare cell types with known ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from spatialdata import SpatialData

from psam_sd._errors import InputError, closest, quoted
from psam_sd._logging import logger
from psam_sd._sdata import get_table
from psam_sd._sdata.tables import labels_for
from psam_sd._sheets import find_column, plain
from psam_sd.tl._cohort import categories

_ID_COLUMNS = ["instanceid", "cellid", "celllabel", "label", "id", "object"]


@dataclass(frozen=True)
class Evaluation:
    """How well the calls agree with known classes."""

    macro_f1: float
    """The mean of `f1`."""
    accuracy: float
    f1: pd.Series
    """For each known class."""
    confusion: pd.DataFrame
    """Cells by known class (rows) and call (columns)."""


def evaluate(
    sdata: SpatialData | AnnData,
    truth: str | pd.DataFrame | pd.Series | Mapping[Any, str] | Sequence[str],
    *,
    cluster_key: str = "cell_type",
    table_key: str = "psam",
) -> Evaluation:
    """Score the calls against known classes. An unclassified cell is wrong, and one of no known class is left out.

    Parameters
    ----------
    truth
        A column of `obs`, another table with the column `cluster_key`, or classes by cell name, by id (for one
        sample) or in the table's order. A DataFrame has the column `cluster_key`, and the ids in its index or in a
        column such as `label`, `id` or `cell_id`.
    """
    table = get_table(sdata, table_key)
    called = categories(table, cluster_key)
    if isinstance(truth, str) and truth not in table.obs and isinstance(sdata, SpatialData) and truth in sdata.tables:
        truth = categories(sdata.tables[truth], cluster_key)
    if isinstance(truth, pd.DataFrame):
        truth = _column(truth, cluster_key)
    known = labels_for(table, truth)
    if not len(known):
        raise InputError("No cell of the table has a known class. Index the classes by cell name or by id.")
    called = called[known.index].astype(str)
    if unknown := sorted(set(known) - set(called)):
        logger.info(f"No cell was called {quoted(unknown)}.")
    counts = pd.crosstab(known.to_numpy(), called.to_numpy(), rownames=["known"], colnames=["called"])
    confusion = counts.reindex(columns=counts.index.append(counts.columns.difference(counts.index)), fill_value=0)
    right = np.diag(confusion)
    f1 = 2 * right / (confusion.sum(axis=1) + confusion.sum(axis=0)[confusion.index])
    return Evaluation(
        float(f1.mean()), float(right.sum() / len(known)), f1.rename("f1"), confusion.rename_axis(columns="called")
    )


def _column(frame: pd.DataFrame, name: str) -> pd.Series:
    """The classes of a frame, indexed by its ids."""
    if (classes := find_column(frame.columns, [plain(name)])) is None:
        raise InputError(f"The known classes have no column {name!r}. {closest(name, map(str, frame.columns))}")
    if (ids := find_column(frame.columns.drop(classes), _ID_COLUMNS)) is not None:
        return frame.set_index(ids)[classes]
    if isinstance(frame.index, pd.RangeIndex) and frame.index.start == 0:
        raise InputError("The known classes do not say which cell each row is. Put the ids in the index.")
    return frame[classes]
