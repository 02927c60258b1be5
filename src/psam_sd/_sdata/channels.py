"""Find the nuclear stain among an image's channels."""

import re

from psam_sd._errors import InputError, closest, quoted
from psam_sd._logging import logger
from psam_sd._sdata.raster import Raster

# The better stains come first. Modified histones and DNA-binding proteins mark only some nuclei.
_STAINS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"dapi|hoe?chst|(?<![a-z])(ds)?dna(?![a-z]|.?pk)|draq.?[57]|syto.?\d|iridium|(?<![a-z\d])(ir.?19[13]|19[13].?ir)",
        r"^(?!.*(phospho|(?<![a-z])p.?h|k\d|s\d\d)).*(histone|(?<![a-z\d])h?h3(?![a-z\d]))(?!.?p\b)",
        r"^nucle(i|us|ar)(?![a-z])",
    )
]


def is_nuclear_stain(name: str) -> bool:
    return any(stain.search(name) for stain in _STAINS)


def nuclear_channels(image: Raster) -> list[int]:
    """The channels that hold the image's best nuclear stain: several where it repeats in each cycle."""
    for stain in _STAINS:
        found = [index for index, name in enumerate(image.channels) if stain.search(name)]
        if found:
            return found
    return []


def nuclear_channel(image: Raster, channel: str | int | None = None) -> int:
    """The position of `channel`, or else of the first nuclear stain."""
    if isinstance(channel, str):
        folded = [name.strip().casefold() for name in image.channels]
        if channel in image.channels:
            return image.channels.index(channel)
        if folded.count(channel.strip().casefold()) == 1:
            return folded.index(channel.strip().casefold())
        raise InputError(f"{channel!r} is not a channel of {image.key!r}. {closest(channel, image.channels)}")
    if channel is not None:
        if not 0 <= channel < len(image.channels):
            raise InputError(f"{image.key!r} has channels 0 to {len(image.channels) - 1}, not {channel}.")
        return int(channel)
    found = [0] if len(image.channels) == 1 else nuclear_channels(image)
    if not found:
        raise InputError(
            f"No channel of {image.key!r} is named like a nuclear stain (DAPI, Hoechst, DNA, histone). Name it with "
            f"channel= (--nuclear-channel on the command line). The channels are {quoted(image.channels)}."
        )
    if len(found) > 1:
        logger.info("%s: the nuclear channel is %r, the first of %d.", image.key, image.channels[found[0]], len(found))
    return found[0]
