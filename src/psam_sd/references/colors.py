"""One fixed colour a class, with the classes of a lineage in shades of one hue."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from skimage.color import deltaE_ciede2000, hsv2rgb, rgb2hsv, rgb2lab

from psam_sd.references._words import GENERIC_NUCLEUS, UNCLASSIFIED

if TYPE_CHECKING:
    from psam_sd.references import References

_GREYS = {GENERIC_NUCLEUS: "#70747c", UNCLASSIFIED: "#c4c4c4"}
# The first lineages take these; later ones take whatever lies farthest from all that are in use.
_LEADING = ["#e0382f", "#2b7bdb", "#2ba84a", "#f59b14", "#9b59d0", "#19c3d1", "#a3683a", "#f27fc4", "#c9cc22"]
# How far round the hue circle (0 to 1) the shades of a lineage may stray, at the least and for each member.
_HUE_SPREAD, _HUE_SPREAD_A_MEMBER, _HUE_SPREAD_LIMIT = 0.02, 0.006, 0.12


def class_colors(references: References) -> dict[str, str]:
    """The colour of every class, named cell type and lineage, and of ``"unclassified"``.

    The colours depend on the references alone, so every sample, figure and export agrees.

    Returns
    -------
    Hex colours by name, in the order for a legend: lineage by lineage, then the greys.
    """
    families = tuple((lineage, tuple(members)) for lineage, members in _families(references).items())
    plain = plain_nucleus(references)
    return _shades(families) | ({plain: _GREYS[GENERIC_NUCLEUS]} if plain else {}) | _GREYS


@lru_cache(maxsize=8)
def _shades(families: tuple[tuple[str, tuple[str, ...]], ...]) -> dict[str, str]:
    palette = _Palette()
    for grey in _GREYS.values():
        palette.take(grey)
    leading = iter(_LEADING)
    bases = {lineage: palette.take(next(leading, None) or palette.farthest()) for lineage, _ in families}
    colors: dict[str, str] = {}
    for lineage, members in families:
        colors[lineage] = bases[lineage]
        # A lineage that is only a name never shares a legend with its members, so the first may wear its colour.
        first = lineage if lineage in members else members[0]
        spread = min(_HUE_SPREAD + _HUE_SPREAD_A_MEMBER * len(members), _HUE_SPREAD_LIMIT)
        for name in members:
            colors[name] = bases[lineage] if name == first else palette.take(palette.farthest(bases[lineage], spread))
    return colors


def plain_nucleus(references: References) -> str | None:
    """The nucleus class that has nothing but what every nucleus has, if there is one."""
    matrix = references.matrix.loc[references.classes_in("nucleus")] > 0
    plain = matrix.index[(matrix == matrix.all()).all(axis=1)]
    return str(plain[0]) if len(plain) else None


def _families(references: References) -> dict[str, list[str]]:
    """The names that need a colour, by lineage."""
    greys = {*_GREYS, plain_nucleus(references)}
    families: dict[str, list[str]] = {}
    for name in [*references.classes_in("membrane"), *references.classes_in("nucleus")]:
        if name not in greys:
            families.setdefault(references.lineage(name), []).append(name)
    for rule in references.rules:
        families.setdefault(references.lineage(rule.membrane), []).append(rule.name)
    return families


class _Palette:
    """The colours that show on white and on black, and how far each lies from those already taken."""

    def __init__(self) -> None:
        grid = np.meshgrid(np.arange(72) / 72, np.linspace(0.25, 1, 6), np.linspace(0.45, 1, 7), indexing="ij")
        hsv = np.stack(grid, axis=-1).reshape(-1, 3)
        rgb = hsv2rgb(hsv)
        lab = rgb2lab(rgb)
        chroma = np.hypot(lab[:, 1], lab[:, 2])
        legible = (lab[:, 0] > 36) & (lab[:, 0] < 84) & (chroma > 32) & (chroma < 90)
        self._hue, self._rgb, self._lab = hsv[legible, 0], rgb[legible], lab[legible]
        self._distance = np.full(len(self._lab), np.inf)

    def take(self, color: str) -> str:
        taken = np.broadcast_to(rgb2lab(_rgb(color)), self._lab.shape)
        self._distance = np.minimum(self._distance, deltaE_ciede2000(self._lab, taken))
        return color

    def farthest(self, like: str | None = None, spread: float = 0.0) -> str:
        distance = self._distance
        if like is not None:
            turn = np.abs((self._hue - rgb2hsv(_rgb(like))[0] + 0.5) % 1 - 0.5)
            distance = np.where(turn <= spread, distance, -1)
        return "#" + bytes(np.round(255 * self._rgb[distance.argmax()]).astype(np.uint8)).hex()


def _rgb(color: str) -> np.ndarray:
    return np.array(list(bytes.fromhex(color[1:]))) / 255
