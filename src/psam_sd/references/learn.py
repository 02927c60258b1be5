"""Write references from cells."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from psam_sd._errors import InputError, closest, quoted
from psam_sd._sdata.channels import is_nuclear_stain
from psam_sd._sdata.tables import intensities, labels_for
from psam_sd.references._words import UNCLASSIFIED

# Shares of a marker's bright level. Under the first it is spill; from the second it is high.
_LOW, _HIGH = 0.25, 0.5
_NOISE_MULTIPLE = 4.0


def marker_channels(channels: Iterable[str]) -> list[str]:
    """All but the nuclear stains, which every cell has."""
    return [name for name in channels if not is_nuclear_stain(name)]


def relative_intensities(means: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Intensities (n, c) from 0, the background, to 1, the brightest cells; and how much of that is noise (c,)."""
    if not len(means):
        return np.zeros(means.shape), np.zeros(means.shape[1])
    lowest, background, bright = np.quantile(means, [0.025, 0.16, 0.995], axis=0)
    # These two quantiles of a normal distribution are one deviation apart, and a deviation under its middle.
    noise = background - lowest
    span = np.maximum(bright - background, np.maximum(3 * _NOISE_MULTIPLE * noise, 1e-12))
    return np.clip((means.to_numpy() - background) / span, 0, 1), np.minimum(_NOISE_MULTIPLE * noise / span, _LOW)


def as_levels(relative: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The reference of a profile: its markers as 1, 0.5 or 0 against its brightest."""
    top = relative.max(axis=-1, keepdims=True, initial=0)
    levels = np.select([relative >= _HIGH * top, relative >= _LOW * top], [1.0, 0.5])
    return levels * (relative > noise) * (top >= _LOW)


def table_from_cells(
    table: AnnData, labels: str | pd.Series | Mapping[Any, str] | Sequence[str], markers: Sequence[str] | None
) -> pd.DataFrame:
    known = labels_for(table, labels)
    known = known[known != UNCLASSIFIED]
    if not len(known):
        raise InputError("No cell of the table has a label. Index the labels by cell name or by id.")
    means = intensities(table)
    for marker in markers or []:
        if marker not in means:
            raise InputError(f"Marker {marker!r} is not a channel of the table. {closest(marker, means.columns)}")
    means = means[list(markers or marker_channels(means.columns))].dropna(how="all").dropna(axis=1)
    relative, noise = relative_intensities(means)
    profiles = pd.DataFrame(relative, means.index, means.columns).groupby(known, sort=False).median()
    # A marker is as high as it gets in the class that has most of it.
    levels = (profiles / profiles.max()).where((profiles > noise) & (profiles.max() > 1.4 * _LOW), 0).round(2)
    levels = levels.where(levels >= _LOW, 0)
    if len(blank := levels.index[~levels.any(axis=1)]):
        raise InputError(
            f"The cells labelled {quoted(blank)} stand out in no marker. Label more of them, or leave them out."
        )
    return levels.loc[:, levels.any()].rename_axis("class").reset_index().assign(compartment="membrane")
