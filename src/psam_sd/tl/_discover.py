"""Propose the classes that the references lack."""

import numpy as np
import pandas as pd
from anndata import AnnData
from spatialdata import SpatialData

from psam_sd._kernels.similarity import unit_rows
from psam_sd._logging import logger
from psam_sd._sdata import get_table
from psam_sd._sdata.tables import intensities
from psam_sd.references.colors import UNCLASSIFIED
from psam_sd.references.learn import as_levels, marker_channels, relative_intensities
from psam_sd.tl._cohort import calls, passing, references_of

_CLUSTERS = 24
_MOST_CELLS = 20_000
# A profile this like a written class is that class. Among themselves proposals join sooner, since k-means splits them.
_SAME, _ALIKE = 0.9, 0.75
_MARKERS_IN_A_NAME = 3


def discover(
    sdata: SpatialData | AnnData,
    *,
    table_key: str = "psam",
    min_similarity: float = 0.55,
    min_cells: int = 20,
    rng: int | np.random.Generator | None = 0,
) -> pd.DataFrame:
    """Cluster the unclassified and badly fitting cells on all channels, and propose a reference for each cluster.

    In crowded tissue, many proposals are states of a class (such as Ki-67+) or mixtures of neighbours. Judge each.

    Parameters
    ----------
    min_similarity
        A cell fits badly under this cosine to its class over all channels, used or not.
    min_cells
        The smallest cluster worth a class.

    Returns
    -------
    Rows for the reference table, the largest cluster first, named after their brightest markers. Append them to
    :meth:`References.to_frame`. Adds `obs["psam_discovered"]`, the row that each of those cells falls under.
    """
    from sklearn.cluster import KMeans

    table = get_table(sdata, table_key)
    references, good = references_of(table), np.flatnonzero(passing(table))
    means = intensities(table).iloc[good]
    markers = dict(zip(means.columns[table.uns["psam"]["marker_channels"]], references.markers, strict=True))
    means = means.rename(columns=markers)
    written = references.matrix.loc[references.classes_in("membrane")]
    nuclear = written.columns[~written.any()]
    means = means[[name for name in marker_channels(means.columns) if name not in nuclear]].dropna(axis=1)
    written = written.reindex(columns=means.columns, fill_value=0.0)
    relative, least = relative_intensities(means)

    classes = calls(table, "membrane_class").iloc[good].astype(str)
    # A channel that most cells of a class have, and the references do not use, is no sign of another class.
    usual = pd.DataFrame(relative, columns=means.columns).groupby(classes.to_numpy()).median().reindex(written.index)
    unused = ~written.any()
    written.loc[:, unused] = as_levels(usual.fillna(0).to_numpy(), least)[:, unused]
    expected = unit_rows(written.reindex(classes, fill_value=0.0).to_numpy())
    misfits = np.flatnonzero(
        (classes == UNCLASSIFIED) | ((unit_rows(relative) * expected).sum(axis=1) < min_similarity)
    )
    found = np.full(table.n_obs, None, object)
    proposals: dict[str, np.ndarray] = {}
    if len(misfits) >= min_cells:
        seed = int(np.random.default_rng(rng).integers(2**31))
        shapes = np.sqrt(relative[misfits])
        n_clusters = min(_CLUSTERS, len(misfits) // min_cells, len(np.unique(shapes[:1000], axis=0)))
        clusters = (
            KMeans(n_clusters, n_init=3, random_state=seed)
            .fit(shapes[:: len(shapes) // _MOST_CELLS + 1])
            .predict(shapes)
        )
        for cluster in np.argsort(-np.bincount(clusters, minlength=n_clusters)):
            cells = misfits[clusters == cluster]
            levels = as_levels(profile := np.median(relative[cells], axis=0), least)
            if levels.any() and (unit_rows(written.to_numpy()) @ unit_rows(levels)).max(initial=0) < _SAME:
                alike = [name for name, other in proposals.items() if unit_rows(other) @ unit_rows(levels) >= _ALIKE]
                brightest = pd.Series(profile, means.columns)[levels > 0].nlargest(_MARKERS_IN_A_NAME).index
                name = alike[0] if alike else " ".join(f"{marker}+" for marker in means.columns if marker in brightest)
                proposals.setdefault(name, levels)
                found[good[cells]] = name
    counts = pd.Series(found).value_counts()
    counts = counts[counts >= min_cells]
    table.obs["psam_discovered"] = pd.Categorical(found).set_categories(list(counts.index))
    logger.info(
        f"{len(misfits):,} cells fit no class well. Proposed classes: {len(counts)}, with {counts.sum():,} of them."
    )
    rows = pd.DataFrame([proposals[name] for name in counts.index], columns=means.columns)
    rows = rows.loc[:, rows.any()]
    return pd.concat([pd.DataFrame({"class": list(counts.index), "compartment": "membrane"}), rows], axis=1)
