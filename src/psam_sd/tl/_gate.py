"""Call each cell positive or negative for each marker, and count the cells that are positive for too much."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from anndata import AnnData
from spatialdata import SpatialData

from psam_sd._errors import InputError, quoted
from psam_sd._logging import logger
from psam_sd._sdata import get_table
from psam_sd._sdata.tables import channels_of, intensities
from psam_sd.tl._cohort import channel_indices, passing, references_of, samples_of, with_metadata
from psam_sd.tl._table import score_columns

GATES, POSITIVE = "psam_gates", "psam_positive"

_FEWEST_CELLS, _MOST_CELLS = 20, 10_000


def gate(
    sdata: SpatialData | AnnData,
    *,
    by_sample: bool = False,
    thresholds: Mapping[str, float] | None = None,
    layer: str | None = None,
    table_key: str = "psam",
) -> pd.DataFrame:
    """Fit two Gaussians to each channel's compressed intensities, and cut where they cross.

    A channel whose fit has only one peak gets no gate, and no cell is positive for it. Cells that failed
    quality control take no part in the fit.

    Parameters
    ----------
    by_sample
        Fit each sample alone, where staining differs between samples. By default all are fitted together.
    thresholds
        Gates to use in place of the fit, by channel, in the image's units.
    layer
        ``"nucleus"`` or ``"membrane"`` for one compartment; by default the whole cell.

    Returns
    -------
    One row a `marker` (and `sample`): its `threshold` in the image's units, the `share` of cells above it, and the
    `separation` of the two Gaussians in standard deviations; under about 3, look before you trust it.

    Adds the same to ``uns["psam_gates"]``, and the cells' calls to ``obsm["psam_positive"]``.
    """
    table = get_table(sdata, table_key)
    values, counted = intensities(table, layer).to_numpy(), passing(table)
    given = dict(zip(channel_indices(table, list(thresholds or {})), (thresholds or {}).values(), strict=True))
    samples = samples_of(table)
    batches = samples.groupby(samples, observed=True).indices if by_sample else {"": np.arange(table.n_obs)}
    positive, rows = np.zeros(values.shape, bool), []
    for sample, members in batches.items():
        for channel, marker in enumerate(channels_of(table)):
            levels = values[members, channel].astype(float)
            fitted = levels[counted[members] & np.isfinite(levels)]
            threshold, separation = (given[channel], np.nan) if channel in given else _fit(fitted)
            positive[members, channel] = levels > threshold
            share = np.mean(fitted > threshold) if fitted.size and np.isfinite(threshold) else np.nan
            rows.append((str(sample), marker, float(threshold), share, separation))
    gates = pd.DataFrame(rows, columns=["sample", "marker", "threshold", "share", "separation"])
    gates = gates.astype({"sample": "category", "marker": "category"}).drop(columns=[] if by_sample else "sample")
    if len(ungated := gates.loc[gates["threshold"].isna(), "marker"].unique()):
        logger.info(
            f"No gate for {quoted(ungated)}: the cells do not fall into two groups. Set `thresholds` to add one."
        )
    table.obsm[POSITIVE] = pd.DataFrame(positive, table.obs_names, score_columns(channels_of(table)))
    table.uns[GATES] = {"gates": gates, "layer": layer or ""}
    return gates.copy()


def double_positives(
    sdata: SpatialData | AnnData, pairs: Sequence[tuple[str, str]] | None = None, *, table_key: str = "psam"
) -> pd.DataFrame:
    """Count the cells that are positive for two markers that exclude each other, as a check on segmentation.

    The gates are those of :func:`gate`, which is run if it has not been.

    Parameters
    ----------
    pairs
        Pairs of markers, such as ``[("CD45", "E-cadherin")]``. By default, all pairs of membrane markers that no
        reference class has together.

    Returns
    -------
    One row for each `sample`, `marker_1` and `marker_2`: the double-positive `cells` and their `share` of all cells,
    then the sample's metadata. The share is NaN where a marker has no gate.
    """
    table = get_table(sdata, table_key)
    pairs = _exclusive_pairs(table) if pairs is None else list(pairs)
    if any(isinstance(pair, str) or len(pair) != 2 for pair in pairs):
        raise InputError("`pairs` must be a list of pairs, such as [('CD45', 'PanCK')].")
    indices = [channel_indices(table, pair) for pair in pairs]
    if POSITIVE not in table.obsm or GATES not in table.uns:
        gate(table)
    gates = table.uns[GATES]["gates"]
    samples, counted, rows = samples_of(table), passing(table), []
    for sample, members in samples.groupby(samples, observed=True).indices.items():
        positive = table.obsm[POSITIVE].to_numpy()[members[counted[members]]]
        own = gates[gates["sample"] == str(sample)] if "sample" in gates else gates
        gated = channels_of(table).isin(own.dropna(subset="threshold")["marker"])
        for pair in indices:
            cells = int(positive[:, pair].all(axis=1).sum())
            share = cells / len(positive) if len(positive) and gated[pair].all() else np.nan
            rows.append((sample, *channels_of(table)[pair], cells, share))
    return with_metadata(pd.DataFrame(rows, columns=["sample", "marker_1", "marker_2", "cells", "share"]), table)


def compress(values: np.ndarray) -> tuple[float, float]:
    """The floor and cofactor of ``arcsinh((x - floor) / cofactor)``: linear over the noise, logarithmic above it."""
    floor, quartile, top = np.percentile(values, [1, 25, 99.9])
    return floor, max(0.1 * (top - floor), 3 * (quartile - floor)) or np.ptp(values) or 1.0


def _fit(values: np.ndarray) -> tuple[float, float]:
    """The threshold and the separation, or NaN."""
    from sklearn.mixture import GaussianMixture

    if len(values) < _FEWEST_CELLS or np.ptp(values) == 0:
        return np.nan, np.nan
    floor, cofactor = compress(values)
    # Evenly spaced ranks stand for all cells, and keep the brightest few.
    ranks = np.linspace(0, len(values) - 1, min(len(values), _MOST_CELLS)).round().astype(int)
    levels = np.arcsinh((np.sort(values)[ranks, None] - floor) / cofactor)
    single_bic = len(levels) * (np.log(2 * np.pi * levels.var()) + 1) + 2 * np.log(len(levels))
    # A broad split comes first; where there is none, the marker may be on a few bright cells.
    for start in ([0.1, 0.9], [0.5, 1.0]):
        # With its own variance, the narrow negative peak would give every cell with some spillover to the other.
        fit = GaussianMixture(
            2,
            covariance_type="tied",
            means_init=np.quantile(levels, start)[:, None],
            weights_init=[0.5, 0.5],
            precisions_init=[[4 / levels.var()]],
            init_params="random_from_data",
            max_iter=500,
            random_state=0,
        ).fit(levels)
        (low, high), (negative, positive), variance = fit.means_.ravel(), fit.weights_, fit.covariances_.item()
        density = fit.score_samples(np.linspace(low, high, 100)[:, None])
        has_valley = ((density[1:-1] < density[:-2]) & (density[1:-1] < density[2:])).any()
        if has_valley and low < high and fit.bic(levels) < single_bic:
            crossing = (low + high) / 2 + variance * np.log(negative / positive) / (high - low)
            return floor + cofactor * np.sinh(crossing), (high - low) / np.sqrt(variance)
    return np.nan, np.nan


def _exclusive_pairs(table: AnnData) -> list[tuple[str, str]]:
    references = references_of(table)
    membranes = references.classes_in("membrane")
    matrix = references.matrix.loc[membranes]
    possible = (matrix > 0) | references.ignored.loc[membranes]
    markers = matrix.columns[(matrix > 0).any()]
    return [(a, b) for a, b in combinations(markers, 2) if not (possible[a] & possible[b]).any()]
