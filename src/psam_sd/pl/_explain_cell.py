"""Why one cell got its class."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from spatialdata import SpatialData

from psam_sd._errors import InputError, quoted
from psam_sd._kernels.similarity import Comparison, scale_spectra, unit_rows
from psam_sd._sdata import get_table, nuclear_channels
from psam_sd._sdata.tables import image_note, result_column
from psam_sd.pl._cells import MUTED
from psam_sd.pl._composite import blend, display_limits, draw_outlines, stain_colors, telling_markers
from psam_sd.pl._style import LINE, Panels, legend, panels, returned, styled
from psam_sd.pl._view import View, around_cell, clipped, sample_table, views
from psam_sd.references.colors import UNCLASSIFIED, class_colors
from psam_sd.tl._calibrations import by_compartment, markers_of, stored_calibrations
from psam_sd.tl._cohort import mask_ids, rows_of_sample, settings_of
from psam_sd.tl._settings import Settings, percentile_comparison

_COMPARTMENTS = {"other cells": MUTED, "membrane": "#f5b83d", "nucleus": "#3d6bf5"}
_NEAREST = {"membrane": 5, "nucleus": 3}


@styled
def explain_cell(
    sdata: SpatialData,
    cell: int | str,
    *,
    image_key: str | None = None,
    table_key: str = "psam",
    ax: Panels | None = None,
) -> np.ndarray:
    """Draw one cell's pixels, its compartments, its markers against the two nearest references, and its scores.

    The markers are the cell's means, scaled as for scoring; the cell and the references are drawn at length 1, since
    only their angle counts. Under the default method a class scores 0 where the cell gives no evidence of it.

    Parameters
    ----------
    cell
        The cell's name in the table, or its id in the mask.
    image_key
        The sample, where an id alone would fit several.
    """
    table = get_table(sdata, table_key)
    settings = settings_of(sdata, table)
    sample, row = _find(sdata, table, cell, image_key)
    view = around_cell(views(sdata, sample, None, table_key)[0], table, row)
    view = replace(view, side=max(view.side, *view.region[2:]))
    stack = view.pixels(view.image, settings.channels(view.image))
    compartments = _compartments(view, table, row)
    comparison, used = _comparison(view, table, settings)
    own = compartments >= 2 if settings.method.calibrated or not (compartments == 2).any() else compartments == 2
    spectrum = stack[used][:, own].mean(axis=1, keepdims=True) if own.any() else np.zeros((used.sum(), 1))
    scaled = unit_rows(scale_spectra(spectrum, comparison.low, comparison.span, comparison.knee).T)[0]
    references = settings.references
    expected = pd.DataFrame(comparison.references, references.classes_in("membrane"), references.matrix.columns[used])
    scores = {part: _scores(table, row, part, references.classes_in(part)) for part in _NEAREST}
    # Where nothing scores, the angle alone tells which classes come nearest.
    nearest = list((scores["membrane"] + 1e-6 * (expected @ scaled)).nlargest(2).index)

    # The chart of markers is only as wide as the square picture above it.
    side = np.clip(0.8 * LINE * len(scaled) + 1, 2.7, 4.5)
    axes = panels(ax, 4, (side + 0.7, side), columns=2)
    called = str(table.obs[result_column(table, "cell_type")].iloc[row])
    markers = [*telling_markers(references, [called, *nearest])[:2], *telling_markers(references, nearest[::-1])]
    _draw_pixels(axes[0], view, list(dict.fromkeys(markers))[:3], compartments >= 2, settings)
    view.show(axes[1], to_rgba_array(["black", *_COMPARTMENTS.values()])[compartments], "Compartments")
    draw_outlines(axes[1], view, view.cell_rows(table) + 1, "black")
    legend([axes[1]], _COMPARTMENTS)
    colors = class_colors(references)
    _draw_spectrum(axes[2], scaled, expected.loc[nearest], colors)
    _draw_scores(axes[3], scores, colors)
    axes[0].set_title(_verdict(table, row))
    return returned(axes)


def _find(sdata: SpatialData, table: AnnData, cell: int | str, image_key: str | None) -> tuple[str, int]:
    samples = sample_table(table)
    if image_key is not None:
        samples = samples[(samples.index == image_key) | (samples["image_key"] == image_key)]
    named, found = np.asarray(table.obs_names == cell), []
    for sample, cells_key in samples["cells_key"].items():
        members = rows_of_sample(table, sample)
        fits = named[members] if isinstance(cell, str) else mask_ids(sdata, table, cells_key, members) == cell
        found += [(sample, int(row)) for row in np.flatnonzero(members)[fits]]
    if not found:
        where = "" if image_key is None else f" in {image_key!r}"
        raise InputError(
            f"There is no cell {cell!r}{where}. Give an id, or a name such as {quoted(table.obs_names[:1])}."
        )
    if len(found) > 1:
        raise InputError(f"There is a cell {cell!r} in {quoted(name for name, _ in found)}. Choose with image_key=.")
    return found[0]


def _compartments(view: View, table: AnnData, row: int) -> np.ndarray:
    """0 outside cells, 1 in the others, 2 in this cell's membrane and 3 in its nucleus."""
    rows, nuclei_key = view.cell_rows(table), sample_table(table).loc[view.sample, "nuclei_key"]
    compartments = (rows >= 0).astype(int) + (rows == row)
    if nuclei_key:
        compartments[(rows == row) & (view.labels(nuclei_key) > 0)] = 3
    return compartments


def _comparison(view: View, table: AnnData, settings: Settings) -> tuple[Comparison, np.ndarray]:
    """How the cell was compared with the membrane classes, and over which markers."""
    references = settings.references
    if not references.classes_in("membrane"):
        raise InputError("The references have no membrane classes, so there is no call to explain.")
    if settings.method.calibrated:
        stored = stored_calibrations(table, references)[str(image_note(table, view.image.key)["batch"])]
        return by_compartment(stored)["membrane"].comparison, markers_of(references, "membrane")
    comparison = percentile_comparison(view.sdata, view.image, settings, references.classes_in("membrane"))
    return comparison, np.ones(len(references.markers), bool)


def _scores(table: AnnData, row: int, compartment: str, classes: list[str]) -> pd.Series:
    return pd.Series(table.obsm[f"psam_{compartment}"].iloc[row].to_numpy(dtype=float), classes).fillna(0)


def _verdict(table: AnnData, row: int) -> str:
    cell = table.obs.iloc[row]
    name, confidence, passed, reason = (
        cell.get(result_column(table, key)) for key in ("cell_type", "confidence", "qc_pass", "qc_reason")
    )
    remark = (
        f"failed QC: {reason}"
        if not passed
        else "no evidence"
        if name == UNCLASSIFIED
        else f"confidence {confidence:.2f}"
    )
    return f"{cell.name}: {name}\n{remark}"


def _draw_pixels(ax: Axes, view: View, markers: list[str], cell: np.ndarray, settings: Settings) -> None:
    channels = dict(zip(settings.references.markers, settings.channels(view.image), strict=True))
    shown = list(dict.fromkeys([*nuclear_channels(view.image)[:1], *(channels[marker] for marker in markers)]))
    colors = stain_colors(view.image, [view.image.channels[channel] for channel in shown])
    # Stretched to this crop alone, the noise of an absent marker would look like a stain.
    x, y, width, height = view.region
    wider = replace(view, region=clipped((x - 4 * width, y - 4 * height, 9 * width, 9 * height), view.image))
    limits = display_limits([wider.pixels(view.image, shown)])
    view.show(ax, blend(view.pixels(view.image, shown), limits, list(colors.values())))
    draw_outlines(ax, view, cell, "white")
    view.add_scale_bar(ax)
    legend([ax], colors)


def _draw_spectrum(ax: Axes, scaled: np.ndarray, expected: pd.DataFrame, colors: dict[str, str]) -> None:
    x = np.arange(len(scaled))
    handles: list[Any] = [ax.bar(x, scaled, 0.8, color="0.75")]
    for (name, levels), shape in zip(expected.iterrows(), "oD", strict=False):
        style: dict[str, Any] = {"edgecolors": "white", "linewidths": 0.4, "clip_on": False, "zorder": 3}
        handles.append(
            ax.scatter(x + 0.17 * (1 if shape == "D" else -1), levels, 20, colors[name], marker=shape, **style)
        )
    ax.set_xticks(x, expected.columns, rotation=90, fontsize=min(8, 190 / len(x)))
    ax.set(ylim=(0, 1), ylabel="scaled intensity")
    names = ["this cell", *expected.index]
    ax.legend(handles, names, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, handletextpad=0.3, columnspacing=0.8)


def _draw_scores(ax: Axes, scores: dict[str, pd.Series], colors: dict[str, str]) -> None:
    best = [scores[part].nlargest(count) for part, count in _NEAREST.items()]
    shown = pd.concat([part for part in best if len(part)])
    y = np.arange(len(shown)) + 0.6 * (np.arange(len(shown)) >= len(best[0]))
    ax.bar_label(ax.barh(y, shown, color=[colors[name] for name in shown.index]), fmt="%.2f", padding=2, fontsize=7)
    ax.set_yticks(y, shown.index)
    ax.tick_params(axis="y", length=0)
    ax.set(xlim=(0, 1.12), xticks=[0, 0.5, 1], xlabel="score")
    ax.invert_yaxis()
