"""Names of elements, from the names of files."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from psam_sd._errors import InputError, quoted

if TYPE_CHECKING:
    from spatialdata import SpatialData


def stem(path: str | Path) -> str:
    """A file's name without its suffix, of which ".ome.tif" is one."""
    name = Path(os.path.abspath(path)).name
    return re.sub(r"(?<=.)(\.ome)?\.(tiff?|qptiff|btf|tf[28]|zarr|png|npy|(geo)?json)$", "", name, flags=re.IGNORECASE)


def element_name(text: str) -> str:
    """The nearest name that SpatialData allows, and reads back."""
    return re.sub(r"[^\w.-]+", "_", text).lstrip("._") or "image"


def natural_order(text: object) -> list[str | int]:
    """A sort key that puts fov2 before fov10."""
    return [int(part) if index % 2 else part.casefold() for index, part in enumerate(re.split(r"(\d+)", str(text)))]


def sample_names(paths: Sequence[Path]) -> list[str]:
    """Each file's name; or its folder's, with as much of the path as tells the files apart."""
    if not paths:
        return []
    parts = [[*path.absolute().parent.parts[1:], stem(path)] for path in paths]
    for count in range(1, max(map(len, parts)) + 1):
        # A file name that all of them share says nothing.
        end = -1 if count > 1 and len({stem(path) for path in paths}) == 1 else None
        names = [element_name("_".join(part[-count:end])) for part in parts]
        if len({name.casefold() for name in names}) == len(names):
            return names
    raise InputError(f"Two of these would have the same name: {quoted(paths)}. Give each once, or name them.")


def check_name(name: str) -> None:
    """Refuse a name that SpatialData does not allow, or would not read back."""
    if name != element_name(name):
        raise InputError(f"An element cannot be named {name!r}. Use letters, digits and '_-.': {element_name(name)!r}.")


def free_name(sdata: "SpatialData", name: str | None, path: str | Path, image_key: str, kind: str | None = None) -> str:
    """The name for an element that is read from a file. It never replaces another."""
    own = element_name(stem(path))
    choices = [own, f"{image_key}_input_{kind or own}"] if name is None else [name]
    check_name(choices[0])
    for choice in choices:
        if choice not in sdata:
            return choice
    raise InputError(f"The object already has an element {choices[-1]!r}. Choose another name with name=.")
