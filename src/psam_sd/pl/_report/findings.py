"""What a reader should know before trusting the results, found from the table alone."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from psam_sd import tl
from psam_sd._errors import quoted
from psam_sd._sdata.tables import intensities, result_column
from psam_sd.references.colors import UNCLASSIFIED
from psam_sd.tl._cohort import channel_indices, passing, references_of, rows_of_sample, samples_of

_MANY_UNCLASSIFIED, _MANY_FAILING = 0.2, 0.1
_CLOSE_CALL, _MANY_CLOSE_CALLS = 0.25, 0.25
_FEW_CELLS = 20
# A sample is odd when it lies this many robust deviations from the rest, and differs by at least so much.
_ODD, _ODD_BRIGHTNESS, _ODD_COMPOSITION, _FEWEST_SAMPLES = 3.5, 3.0, 0.35, 4


class Finding(NamedTuple):
    what: str
    detail: str
    advice: str


def sample_summary(table: AnnData) -> pd.DataFrame:
    """By sample: its `cells`, the share that `failed` quality control, and the `unclassified` share of the rest."""
    counted, blank = passing(table), (table.obs[result_column(table, "cell_type")] == UNCLASSIFIED).to_numpy()
    rows = {}
    for sample in table.uns["psam"]["samples"].index:
        members = rows_of_sample(table, sample)
        rows[sample] = (members.sum(), (members & ~counted).sum(), (members & counted & blank).sum())
    cells, failed, unclassified = (column for _, column in pd.DataFrame.from_dict(rows, "index").items())
    return pd.DataFrame({"cells": cells, "failed": failed / cells, "unclassified": unclassified / (cells - failed)})


def find_problems(table: AnnData) -> list[Finding]:
    """The gravest first."""
    summary, samples = sample_summary(table), table.uns["psam"]["samples"]
    measured, estimates = passing(table).any(), samples["pixel_size"][samples["pixel_size_estimated"].astype(bool)]
    checks = [
        (
            "No cells",
            map(repr, summary.index[summary["cells"] == 0]),
            "Check the nuclear channel and the pixel size, or the masks that you gave.",
        ),
        (
            "Dead channels",
            _dead_channels(table) if measured else [],
            "These hold no signal at all. A class that needs one of them cannot be found there.",
        ),
        (
            "Many cells are unclassified",
            _above(summary["unclassified"], _MANY_UNCLASSIFIED),
            "The references may lack a class: ps.tl.discover proposes some. Weak staining does the same.",
        ),
        (
            "Many cells fail quality control",
            _above(summary["failed"], _MANY_FAILING),
            "They are left out of every statistic. ps.pl.qc shows where they are, and why.",
        ),
        (
            "Confusable classes",
            _close_calls(table),
            "Give each a marker of its own, or merge them. ps.pl.explain_cell shows single calls.",
        ),
        (
            "Classes that lack their markers",
            _weak_classes(table) if measured else [],
            "Their cells are no brighter than the average cell in any marker of the class. Look at the example cells.",
        ),
        (
            "Odd samples",
            _odd_samples(table) if measured else [],
            "This may be biology, or staining. If it is staining, calibrate by batch or by sample (batch_key).",
        ),
        (
            "Classes with no cells",
            map(repr, _absent_classes(table)),
            "They may be absent from the tissue, lie between the cells, or rest on a stain that failed.",
        ),
        (
            "The pixel size is estimated",
            (f"{size:g} µm in {name!r}" for name, size in estimates.items()),
            "Lengths are approximate, and there are no densities. Run again with pixel_size= (--pixel-size).",
        ),
    ]
    return [Finding(what, detail, advice) for what, items, advice in checks if (detail := _listed(items))]


def _listed(items: Iterable[str], limit: int = 8) -> str:
    items = list(items)
    return "; ".join(items[:limit]) + (f"; and {len(items) - limit} more" if len(items) > limit else "")


def _above(shares: pd.Series, limit: float) -> list[str]:
    return [f"{share:.0%} of {name!r}" for name, share in shares[shares > limit].sort_values(ascending=False).items()]


def _dead_channels(table: AnnData) -> Iterator[str]:
    grouped = intensities(table).groupby(samples_of(table), observed=True)
    flat = (grouped.max() - grouped.min() <= 1e-6 * grouped.max().abs())[grouped.size() > 1]
    for channel, dead in flat.loc[:, flat.any()].items():
        yield f"{channel!r} in {'every sample' if dead.all() and len(dead) > 1 else quoted(dead.index[dead], 4)}"


def _close_calls(table: AnnData) -> Iterator[str]:
    for pair in references_of(table).check().query("kind == 'too close'")["subject"]:
        yield f"the references of {pair} are nearly parallel"
    columns = [result_column(table, name) for name in ("membrane_class", "runner_up", "confidence")]
    cells = table.obs.loc[passing(table), columns].set_axis(["call", "second", "confidence"], axis=1)
    sizes = cells["call"].value_counts()
    close = cells[(cells["confidence"] < _CLOSE_CALL) & (cells[["call", "second"]] != UNCLASSIFIED).all(axis=1)]
    for (call, second), count in close.groupby(["call", "second"], observed=True).size().items():
        if sizes[call] >= _FEW_CELLS and count > _MANY_CLOSE_CALLS * sizes[call]:
            yield f"{count / sizes[call]:.0%} of {call!r} cells are nearly {second!r}"


def _weak_classes(table: AnnData) -> Iterator[str]:
    references = references_of(table)
    key = result_column(table, "membrane_class")
    sizes, zscores = table.obs[key][passing(table)].value_counts(), tl.class_zscores(table, cluster_key=key)
    for name in zscores.index.intersection(references.classes):
        markers = references.matrix.columns[references.matrix.loc[name] > 0]
        channels = [index for marker in markers for index in channel_indices(table, [marker], missing_ok=True)]
        # A class that holds most cells is the average cell.
        if channels and _FEW_CELLS <= sizes[name] < sizes.sum() / 2 and zscores.loc[name].iloc[channels].max() < 0:
            yield repr(name)


def _odd_samples(table: AnnData) -> Iterator[str]:
    counted = passing(table)
    samples = samples_of(table)[counted]
    enough = samples.value_counts().loc[lambda cells: cells >= _FEW_CELLS].index
    if len(enough) < _FEWEST_SAMPLES:
        return
    bright = intensities(table)[counted].groupby(samples, observed=True).quantile(0.99).loc[enough]
    levels = np.log(bright.where(bright > 0))
    shifts = levels - levels.median()
    counts = tl.composition(table, cluster_key=result_column(table, "cell_type"))
    shares = counts.pivot(index="sample", columns="class", values="share").loc[enough]
    distances = (shares - shares.median()).abs().sum(axis=1) / 2
    odd_levels = _is_outlier(shifts) & (shifts.abs() > np.log(_ODD_BRIGHTNESS))
    odd_shares = _is_outlier(distances - distances.median()) & (distances > _ODD_COMPOSITION)
    for sample in enough:
        if odd_levels.loc[sample].any():
            odd = shifts.loc[sample][odd_levels.loc[sample]].sort_values(key=abs, ascending=False)
            folds = [f"{channel} × {np.exp(shift):.2g}" for channel, shift in odd.iloc[:4].items()]
            yield f"{sample!r} differs in brightness ({', '.join(folds)})"
        if odd_shares[sample]:
            name = (shares.loc[sample] - shares.median()).abs().idxmax()
            yield f"{sample!r} is {shares.loc[sample, name]:.0%} {name!r}, not the usual {shares[name].median():.0%}"


def _is_outlier(deviations: pd.DataFrame | pd.Series) -> pd.DataFrame | pd.Series:
    return deviations.abs() > _ODD * 1.4826 * deviations.abs().median()


def _absent_classes(table: AnnData) -> list[str]:
    found = set(table.obs[result_column(table, "membrane_class")].unique())
    return [name for name in references_of(table).classes_in("membrane") if table.n_obs and name not in found]
