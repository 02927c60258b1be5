"""Keep what the user has added to a table when a new run replaces it."""

import numpy as np
import pandas as pd
from anndata import AnnData
from spatialdata.models import TableModel

from psam_sd._errors import quoted
from psam_sd._logging import logger
from psam_sd._sdata.rows import rows_in, take_rows
from psam_sd._sdata.tables import OUR_PREFIX


def carry_over(earlier: AnnData, results: AnnData) -> None:
    """The user's values stay with the cells that have not changed. What was derived from the old classes goes."""
    ours = {*earlier.uns["psam"].get("columns", []), *results.obs}
    derived = (OUR_PREFIX, *(f"{name}_" for name in ours - set(results.obs)))
    replaced = {"psam", TableModel.ATTRS_KEY, *(f"{name}_colors" for name in ours)}
    results.uns.update(
        {key: value for key, value in earlier.uns.items() if key not in replaced and not key.startswith(derived)}
    )
    channels = earlier.var_names.get_indexer(results.var_names) if earlier.var_names.is_unique else None
    if channels is not None:
        results.var = pd.DataFrame(
            {name: take_rows(values, channels, results.var_names) for name, values in earlier.var.items()},
            index=results.var_names,
        )
        results.varm.update(
            {key: take_rows(values, channels, results.var_names) for key, values in earlier.varm.items()}
        )
    theirs = {
        "obs": [name for name in earlier.obs if name not in ours and not name.startswith(OUR_PREFIX)],
        "obsm": [
            name
            for name in earlier.obsm
            if name not in results.obsm and not name.startswith(OUR_PREFIX) and name != "spatial_um"
        ],
        "layers": [name for name in earlier.layers if name and name not in results.layers],
        "obsp": list(earlier.obsp),
    }
    if not any(theirs.values()):
        return
    rows = _same_cells(earlier, results)
    # A graph without the new cells would pass for one in which they have no neighbours.
    holds = {"obs": bool((rows >= 0).any()), "obsp": bool((rows >= 0).all())}
    holds |= {"obsm": holds["obs"], "layers": holds["obs"] and channels is not None}
    if lost := [name for slot, names in theirs.items() if not holds[slot] for name in names]:
        logger.warning(f"The cells have changed, so the table's {quoted(lost)} no longer apply.")
    kept = {slot: names if holds[slot] else [] for slot, names in theirs.items()}
    for name in kept["obs"]:
        results.obs[name] = take_rows(earlier.obs[name], rows, results.obs_names)
    for name in kept["obsm"]:
        results.obsm[name] = take_rows(earlier.obsm[name], rows, results.obs_names)
    for name in kept["layers"]:
        assert channels is not None
        by_channel = take_rows(earlier.layers[name], rows, results.obs_names).T
        results.layers[name] = take_rows(by_channel, channels, results.var_names).T
    for name in kept["obsp"]:
        results.obsp[name] = earlier.obsp[name][rows][:, rows]


def _same_cells(earlier: AnnData, results: AnnData) -> np.ndarray:
    """For each row of `results`, the row of the very same cell in `earlier`, or -1."""
    rows = rows_in(earlier, results)
    if (rows >= 0).any() and "area" in earlier.obs and "spatial" in earlier.obsm:
        # After a new segmentation the same id is another cell.
        moved = ~np.isclose(earlier.obsm["spatial"][rows], results.obsm["spatial"], rtol=1e-9).all(axis=1)
        rows[moved | (earlier.obs["area"].to_numpy()[rows] != results.obs["area"].to_numpy())] = -1
    return rows
