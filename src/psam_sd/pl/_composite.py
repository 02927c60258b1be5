"""Channels in false colour, alone or under the outlines of a segmentation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from skimage.segmentation import find_boundaries
from spatialdata import SpatialData

from psam_sd._errors import InputError, closest
from psam_sd._sdata import Raster, nuclear_channel, nuclear_channels
from psam_sd._sdata.notes import result_key
from psam_sd._sdata.tables import result_column
from psam_sd.pl._style import Panels, legend, legend_width, returned, styled
from psam_sd.pl._view import Region, View, busiest, picture_panels, sample_table, views
from psam_sd.references import References
from psam_sd.references._match import candidates
from psam_sd.tl._cohort import settings_of

Channels = str | Sequence[str] | Mapping[str, str]

NUCLEAR_COLOR = "#2a48ff"
STAIN_COLORS = ["#ff3020", "#20e040", "#ffd020", "#ff30e0", "#20e0f0", "#ffffff", "#ff8c20"]
_OUTLINE_COLORS = ["#ffd020", "#20e0f0", "#ff30e0", "#20e040"]
_DEFAULT_STAINS = 5
_OUTLINED_CELLS = 40  # across one panel
_PERCENTILES = (5, 50, 99.7)


@styled
def composite(
    sdata: SpatialData,
    channels: Channels | None = None,
    *,
    image_key: str | Sequence[str] | None = None,
    region: Region | None = None,
    table_key: str = "psam",
    ax: Panels | None = None,
) -> Axes | np.ndarray:
    """Draw channels in false colour, each stretched from its background to its 99.7th percentile over all panels.

    Parameters
    ----------
    channels
        Up to eight names, or a colour for each name. By default the nuclear stain and, after :func:`psam_sd.run`,
        a marker of each of the commonest classes.
    image_key
        One or more samples or images, a panel each. By default the first twelve.
    region
        Zoom to (x, y, width, height), in pixels. Only that part is read.
    """
    shown = views(sdata, image_key, region, table_key)
    colors = stain_colors(shown[0].image, default_channels(shown[0], table_key) if channels is None else channels)
    stacks = [view.pixels(view.image, find_channels(view.image, list(colors))) for view in shown]
    limits = display_limits(stacks)
    axes = picture_panels(ax, len(shown), shown[0].region, legend_width(list(colors)))
    for panel, view, stack in zip(axes, shown, stacks, strict=True):
        view.show(panel, blend(stack, limits, list(colors.values())))
        view.add_scale_bar(panel)
    legend(axes, colors)
    return returned(axes)


@styled
def segmentation(
    sdata: SpatialData,
    labels: str | Sequence[str] | None = None,
    *,
    channel: str | None = None,
    image_key: str | Sequence[str] | None = None,
    region: Region | None = None,
    table_key: str = "psam",
    ax: Panels | None = None,
) -> Axes | np.ndarray:
    """Draw the outlines of masks over one channel in grey.

    Parameters
    ----------
    labels
        One or more masks, such as a prediction and the truth. By default each sample's nuclei and cells.
    channel
        By default the nuclear stain.
    image_key, region
        As for :func:`composite`. Where a whole sample is too large to show outlines, the default is its most
        crowded field.
    """
    shown = views(sdata, image_key, region, table_key)
    if region is None and (table := sdata.tables.get(table_key)) is not None:
        widths, typed = _OUTLINED_CELLS / len(shown) ** 0.25, sample_table(table).index
        shown = [replace(one, region=busiest(one, table, widths)) if one.sample in typed else one for one in shown]
    keys = [labels] if isinstance(labels, str) else labels
    masks = [_own_masks(view, table_key) if keys is None else {key: key for key in keys} for view in shown]
    named = dict(zip(["nuclei", "cells"] if keys is None else keys, cycle(_OUTLINE_COLORS)))
    colors = {name: color for name, color in named.items() if any(name in own for own in masks)}
    axes = picture_panels(ax, len(shown), shown[0].region, legend_width(list(colors)))
    for panel, view, own in zip(axes, shown, masks, strict=True):
        chosen = nuclear_channels(view.image)[:1] if channel is None else find_channels(view.image, [channel])
        stack = view.pixels(view.image, chosen or [nuclear_channel(view.image)])
        view.show(panel, blend(stack, display_limits([stack]), ["white"]))
        for name, key in reversed(own.items()):
            draw_outlines(panel, view, view.labels(key), colors[name])
        view.add_scale_bar(panel)
    legend(axes, colors)
    return returned(axes)


def find_channels(image: Raster, names: Sequence[str]) -> list[int]:
    found = [candidates(name, image.channels) for name in names]
    for name, indices in zip(names, found, strict=True):
        if not indices:
            raise InputError(f"{name!r} is not a channel of {image.key!r}. {closest(name, image.channels)}")
    return [indices[0] for indices in found]


def stain_colors(image: Raster, channels: Channels) -> dict[str, str]:
    """Blue for the nuclear stain and bright colours for the rest; a single channel is white."""
    if isinstance(channels, Mapping):
        return dict(channels)
    names = [channels] if isinstance(channels, str) else list(dict.fromkeys(channels))
    if not 0 < len(names) <= len(STAIN_COLORS) + 1:
        raise InputError(f"A composite shows 1 to 8 channels, not {len(names)}. For more, give a colour for each.")
    if len(names) == 1:
        return {names[0]: "white"}
    is_nuclear = np.isin(find_channels(image, names), nuclear_channels(image))
    stain = names[is_nuclear.argmax()] if is_nuclear.any() else None
    unused = iter([*STAIN_COLORS, NUCLEAR_COLOR])
    return {name: NUCLEAR_COLOR if name == stain else next(unused) for name in names}


def default_channels(view: View, table_key: str) -> list[str]:
    nuclear = [view.image.channels[index] for index in nuclear_channels(view.image)]
    markers = view.image.channels
    table = view.sdata.tables.get(table_key)
    if table is not None and "references" in table.uns.get("psam", {}) and table.n_obs:
        common = table.obs[result_column(table, "membrane_class")].value_counts().index
        settings = settings_of(view.sdata, table)
        channels = dict(zip(settings.references.markers, settings.channels(view.image), strict=True))
        telling = [marker for name in common for marker in telling_markers(settings.references, [name])[:1]]
        markers = [view.image.channels[channels[marker]] for marker in telling] or markers
    return nuclear[:1] + [name for name in dict.fromkeys(markers) if name not in nuclear][:_DEFAULT_STAINS]


def telling_markers(references: References, names: Sequence[str]) -> list[str]:
    """Up to three markers of each class or named cell type, first those that are high in it and in few others."""
    matrix = references.matrix
    rules = {rule.name: [rule.membrane, rule.nucleus] for rule in references.rules}
    # What every nucleus has tells nothing, and is shown anyway.
    nuclei = matrix.loc[references.classes_in("nucleus")] > 0
    weights = (matrix / (matrix > 0).sum()).loc[:, ~(nuclei.all() & nuclei.any())]
    found = []
    for name in names:
        rows = weights.index.intersection(rules.get(name, [name]))
        found += list(weights.loc[rows].max().loc[lambda weight: weight > 0].nlargest(3).index)
    return list(dict.fromkeys(found))


def display_limits(stacks: Sequence[np.ndarray]) -> np.ndarray:
    """The (2, c) values to show as black and as full colour."""
    values = np.hstack([stack.reshape(len(stack), -1) for stack in stacks])
    faint, middle, high = np.percentile(values, _PERCENTILES, axis=1)
    # The median is background, unless the marker covers most of the picture.
    low = np.minimum(middle, faint + 0.15 * (high - faint))
    # A marker on very few pixels has nothing but background at the percentile.
    return np.array([low, np.where(high > low, high, np.maximum(values.max(axis=1), low + 1e-9))])


def blend(stack: np.ndarray, limits: np.ndarray, colors: Sequence[str]) -> np.ndarray:
    """Add the channels of a (c, y, x) stack as coloured light."""
    low, high = limits.astype(np.float32)
    levels = np.clip((np.moveaxis(stack, 0, -1) - low) / np.maximum(high - low, 1e-30), 0, 1)
    return (np.clip(levels @ np.array([to_rgb(color) for color in colors], np.float32), 0, 1) * 255).astype(np.uint8)


def enlarged(view: View, labels: np.ndarray) -> np.ndarray:
    """Labels repeated up to the figure's resolution, so that outlines stay thin in a close view."""
    factor = max(min(view.side // max(labels.shape), 8), 1)
    return labels.repeat(factor, axis=0).repeat(factor, axis=1)


def draw_outlines(ax: Axes, view: View, labels: np.ndarray, color: str) -> None:
    fine = enlarged(view, labels)
    picture = np.zeros((*fine.shape, 4), np.uint8)
    edges = find_boundaries(fine, mode="thick" if len(fine) > 2 * len(labels) else "inner")
    picture[edges] = np.multiply([*to_rgb(color), 1], 255)
    view.show(ax, picture, ax.get_title())


def _own_masks(view: View, table_key: str) -> dict[str, str]:
    samples = sample_table(view.sdata.tables[table_key]) if table_key in view.sdata.tables else None
    if samples is not None and view.sample in samples.index:
        keys = {role: samples.loc[view.sample, f"{role}_key"] for role in ("nuclei", "cells")}
    else:
        keys = {role: result_key(view.sdata, view.image.key, role) for role in ("nuclei", "cells")}
    if not any(keys.values()):
        raise InputError(f"{view.image.key!r} has no masks yet. Run `ps.seg.nuclei`, or name masks with `labels`.")
    return {role: key for role, key in keys.items() if key}
