"""Finding each marker among an image's channels, by name."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

from psam_sd._errors import InputError, closest, quoted
from psam_sd._logging import logger
from psam_sd._sheets import plain

_GREEK = str.maketrans({"α": "a", "β": "b", "γ": "g", "δ": "d", "ε": "e", "κ": "k"})
_METAL = r"(?:Y|Rh|Pd|Cd(?-i:(?<=Cd))|In|Sn|Te|I|Xe|La|Ce|Pr|Nd|Sm|Eu|Gd|Tb|Dy|Ho|Er|Tm|Yb|Lu|Ta|Ir|Pt|Au|Bi)"
_MASS = r"(?:89|1\d\d|20\d)"
_DYE = r"(?:(?:AF|Alexa(?: ?Fluor)?|Opal|Atto) ?-?\d{3}|Cy[2357](?:\.5)?|FITC|TRITC)"
_CYCLE = r"(?:cyc(?:le)?|round)[ _]?\d+(?:[ _]ch[ _]?\d+)?"
# What instruments add to a marker's name: a metal isotope, a dye or a cycle.
_TAG = re.compile(rf"(?<![a-z0-9])(?:{_METAL}\(?{_MASS}(?:Di)?|{_MASS}{_METAL}|{_DYE}|{_CYCLE})(?![a-z0-9])", re.I)


@lru_cache(maxsize=4096)
def _spelling(name: str) -> str:
    return plain(name.casefold().translate(_GREEK).replace("alpha", "a").replace("beta", "b"))


@lru_cache(maxsize=4096)
def untagged(name: str) -> str:
    """The letters and digits of a name, without its metal, dye or cycle."""
    return _spelling(_TAG.sub("", name))


@lru_cache(maxsize=4096)
def _synonyms(name: str) -> set[str]:
    """Each name in "CD279 (PD-1)" or "T-bet/TBX21", and the marker in "CD3 - T cells"."""
    parts = re.split(r"[()/]", re.split(r" - |:", name)[0])
    return {untagged(part) for part in parts} - {""}


# From strict to loose. Two different tags are never taken for each other, and nor is part of a word.
_COMPARISONS: list[Callable[[str, str], bool]] = [
    lambda marker, channel: marker == channel,
    lambda marker, channel: marker.strip().casefold() == channel.strip().casefold(),
    lambda marker, channel: _spelling(marker) == _spelling(channel) != "",
    lambda marker, channel: _spelling(marker) == untagged(channel) != "",
    lambda marker, channel: untagged(marker) == _spelling(channel) != "",
    lambda marker, channel: _spelling(marker) in _synonyms(channel) or _spelling(channel) in _synonyms(marker),
]


def candidates(marker: str, channels: Sequence[str]) -> list[int]:
    """The channels that fit a name best: none, one, or several that fit equally."""
    for same in _COMPARISONS:
        if found := [index for index, channel in enumerate(channels) if same(marker, channel)]:
            return found
    return []


def match_markers(
    markers: Sequence[str], channels: Sequence[str], *, image_key: str, aliases: Mapping[str, str] | None = None
) -> list[int]:
    """A channel index for each marker. A name that fits no channel, or several, is refused."""
    matched: dict[int, str] = {}
    problems = []
    for marker in markers:
        wanted = (aliases or {}).get(marker, marker)
        found = candidates(wanted, channels)
        if not found:
            problems.append(f"Marker {wanted!r} is not a channel of {image_key!r}. {closest(wanted, channels)}")
        elif len({channels[index] for index in found}) > 1 and not _is_repeated_stain(wanted):
            problems.append(f"Marker {wanted!r} fits several channels of {image_key!r}: " + _names(found, channels))
        elif found[0] in matched:
            both = quoted([matched[found[0]], marker])
            problems.append(f"Markers {both} are both the channel {channels[found[0]]!r} of {image_key!r}.")
        else:
            matched[found[0]] = marker
            if len(found) > 1:
                logger.info(f"Marker {marker!r} is the first of these in {image_key!r}: " + _names(found, channels))
    if problems:
        more = [f"So it is with {len(problems) - 8} more."] * (len(problems) > 8)
        cure = "Rename it in the table, or pass aliases={marker: channel} (--alias MARKER=CHANNEL)."
        if not matched:
            cure += " If these are classes, read the table with layout='markers_in_rows'."
        raise InputError(("\n" if len(problems) > 1 else " ").join([*problems[:8], *more, cure]))
    if renamed := [f"{marker!r} to {channels[i]!r}" for i, marker in matched.items() if marker != channels[i]]:
        logger.info(f"Matched markers to channels of {image_key!r}: {', '.join(renamed)}.")
    return list(matched)


def _is_repeated_stain(marker: str) -> bool:
    """A DNA stain is imaged in every cycle, and the first is the one that the others are aligned to."""
    return plain(marker) in {"dapi", "hoechst", "dna"}


def _names(indices: Sequence[int], channels: Sequence[str]) -> str:
    return quoted(channels[index] for index in indices) + "."
