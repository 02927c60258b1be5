"""Find what would make references work badly, before any run."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from spatialdata import SpatialData

from psam_sd._errors import InputError
from psam_sd._kernels.similarity import unit_rows
from psam_sd._methods import get_method
from psam_sd._sdata import Raster, get_image
from psam_sd._sdata.channels import is_nuclear_stain
from psam_sd._tiles.coarse import overview
from psam_sd.references._match import match_markers

if TYPE_CHECKING:
    from psam_sd.references import References

Finding = tuple[str, str, str]
# Adding one marker to five, or a low one to two, gives this cosine.
_TOO_CLOSE = 0.91
# The brightest of a million blocks of pure noise lies five deviations above their middle.
_NOISE_MULTIPLE = 8.0


def findings(
    references: "References",
    image: SpatialData | Sequence[str] | None,
    image_key: str | None,
    aliases: Mapping[str, str] | None,
) -> pd.DataFrame:
    found = [*_close_classes(references), *_flat_classes(references)]
    if isinstance(image, SpatialData):
        raster = get_image(image, image_key)
        found += _against_channels(references, raster.channels, raster.key, aliases, raster)
    elif image is not None:
        found += _against_channels(references, list(image), "the image", aliases, None)
    return pd.DataFrame(found, columns=["kind", "subject", "message"])


def _close_classes(references: "References") -> Iterator[Finding]:
    directions = dict(zip(references.classes, unit_rows(references.matrix.to_numpy()), strict=True))
    for compartment in ("membrane", "nucleus"):
        for one, other in combinations(references.classes_in(compartment), 2):
            if (cosine := directions[one] @ directions[other]) >= _TOO_CLOSE:
                cure = "Add a marker that tells them apart, or merge them."
                yield "too close", f"{one}, {other}", f"{one} and {other} have a similarity of {cosine:.2f}. {cure}"


def _flat_classes(references: "References") -> Iterator[Finding]:
    for name, levels in references.matrix.iterrows():
        counted = ~references.ignored.loc[name].to_numpy()
        if (cosine := unit_rows(levels.to_numpy()) @ unit_rows(counted)) >= get_method("paper").cut:
            message = f"Flat background scores {cosine:.2f} for {name}, so method='paper' would give it to blank cells."
            yield "matches background", str(name), message


def _against_channels(
    references: "References", channels: list[str], name: str, aliases: Mapping[str, str] | None, image: Raster | None
) -> Iterator[Finding]:
    try:
        used = match_markers(references.markers, channels, image_key=name, aliases=aliases)
    except InputError as error:
        yield "missing marker", name, str(error)
        return
    if image is not None:
        seen = overview(image.data[used])
        means = seen.means[:, seen.means.any(axis=0)] if seen.means.any() else seen.means[:, :1, 0]
        contrast = means.max(axis=1) - np.quantile(means, 0.1, axis=1)
        noise = np.sqrt(np.mean(np.square(seen.patch_noise), axis=(1, 2))) / seen.block
        for marker in np.array(references.markers)[contrast <= _NOISE_MULTIPLE * noise]:
            classes = ", ".join(references.matrix.index[references.matrix[marker] > 0])
            yield "dead marker", str(marker), f"{marker} has nothing but noise in {name}. It defines {classes}."
    for position, channel in enumerate(channels):
        if position not in used and not is_nuclear_stain(channel):
            yield "unused channel", channel, f"No class uses {channel}."
