"""Gates on single markers, and on two at once."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm
from spatialdata import SpatialData

from psam_sd._errors import InputError, closest
from psam_sd._sdata import get_table
from psam_sd._sdata.tables import intensities
from psam_sd.pl._style import Panels, panels, returned, styled
from psam_sd.tl._cohort import channel_indices, passing, samples_of
from psam_sd.tl._gate import GATES, compress

_NEGATIVE, _POSITIVE = "#a9adb4", "#d6452f"
_BINS = 60


@styled
def gate(
    sdata: SpatialData | AnnData,
    markers: Sequence[str] | None = None,
    *,
    sample: str | None = None,
    table_key: str = "psam",
    ax: Panels | None = None,
) -> Axes | np.ndarray:
    """Draw the result of :func:`psam_sd.tl.gate`: each marker's histogram, with the positive cells in red.

    Heights are square roots of counts, so that a rare population shows.

    Parameters
    ----------
    markers
        By default every channel.
    sample
        Show one sample. Needed where each was gated alone.
    """
    table = get_table(sdata, table_key)
    values, thresholds = _gated(table, [markers] if isinstance(markers, str) else markers, sample)
    axes = panels(ax, len(thresholds), (1.6, 1.2), columns=5)
    for panel, (marker, column), threshold in zip(axes, values.items(), thresholds, strict=True):
        levels, cut = _compressed(panel.xaxis, column.dropna().to_numpy(), threshold)
        counts, edges = np.histogram(levels, _BINS)
        panel.stairs(np.sqrt(counts), edges, fill=True, color=_NEGATIVE)
        if np.isfinite(cut):
            panel.stairs(np.sqrt(counts), np.maximum(edges, cut), fill=True, color=_POSITIVE)
            panel.axvline(cut, color="black", linewidth=0.7)
        verdict = f"{np.mean(levels > cut):.1%}" if np.isfinite(cut) and levels.size else "no gate"
        panel.text(1, 1, verdict, ha="right", va="top", fontsize=7, transform=panel.transAxes)
        panel.set(title=str(marker), yticks=[])
        panel.spines["left"].set_visible(False)
    return returned(axes)


@styled
def double_positives(
    sdata: SpatialData | AnnData,
    pair: tuple[str, str],
    *,
    sample: str | None = None,
    table_key: str = "psam",
    ax: Axes | None = None,
) -> Axes:
    """Draw cells over two markers, with the gates of :func:`psam_sd.tl.gate` and each quadrant's share."""
    values, thresholds = _gated(get_table(sdata, table_key), pair, sample)
    first, second = values.dropna().to_numpy().T
    (ax,) = panels(ax, 1, (2.9, 2.8))
    (x, x_cut), (y, y_cut) = _compressed(ax.xaxis, first, thresholds[0]), _compressed(ax.yaxis, second, thresholds[1])
    ax.hexbin(x, y, gridsize=_BINS, mincnt=1, norm=LogNorm(1), cmap="viridis", linewidths=0.1)
    if np.isfinite([x_cut, y_cut]).all():
        ax.axvline(x_cut, color="black", linewidth=0.7)
        ax.axhline(y_cut, color="black", linewidth=0.7)
        for right, top in np.ndindex(2, 2):
            share = np.mean(((x > x_cut) == right) & ((y > y_cut) == top))
            align = {"ha": ["left", "right"][right], "va": ["bottom", "top"][top]}
            ax.text(0.01 + 0.98 * right, 0.01 + 0.98 * top, f"{share:.1%}", align, transform=ax.transAxes)
    ax.margins(0.08)
    ax.set(xlabel=str(values.columns[0]), ylabel=str(values.columns[1]))
    return ax


def _gated(table: AnnData, markers: Sequence[str] | None, sample: str | None) -> tuple[pd.DataFrame, np.ndarray]:
    """The intensities that were gated, and each marker's threshold."""
    if GATES not in table.uns:
        raise InputError("Run `ps.tl.gate(sdata)` first.")
    gates, samples, shown = table.uns[GATES]["gates"], samples_of(table).astype(str), passing(table)
    if sample is not None:
        if not (samples == sample).any():
            raise InputError(f"There is no sample {sample!r}. {closest(sample, samples.unique())}")
        shown = shown & (samples == sample).to_numpy()
    if "sample" in gates:
        if sample is None and samples.nunique() > 1:
            raise InputError("Each sample has its own gates. Choose one with `sample`.")
        gates = gates[gates["sample"] == (sample or samples.iloc[0])]
    values = intensities(table, table.uns[GATES]["layer"] or None)[shown]
    values = values if markers is None else values.iloc[:, channel_indices(table, markers)]
    thresholds = dict(zip(gates["marker"], gates["threshold"], strict=True))
    return values, np.array([thresholds.get(marker, np.nan) for marker in values.columns])


def _compressed(axis: Axis, values: np.ndarray, threshold: float) -> tuple[np.ndarray, float]:
    """Values and threshold on the scale of the fit, with the axis ticked in the image's units."""
    floor, cofactor = compress(values) if values.size else (0.0, 1.0)

    def forward(intensity: np.ndarray | float) -> np.ndarray:
        return np.arcsinh((intensity - floor) / cofactor)

    levels = forward(values)
    if values.size:
        even = floor + cofactor * np.sinh(np.interp([0.08, 0.5, 0.9], [0, 1], [levels.min(), levels.max()]))
        ticks = np.unique([float(f"{tick:.2g}") for tick in even])
        axis.set_ticks(forward(ticks), [f"{tick:g}" for tick in ticks], fontsize=7)
    return levels, float(forward(threshold))
