"""A folder of tiles, and where on the grid each may lie."""

import re
from dataclasses import dataclass
from pathlib import Path

import dask.array as da
import numpy as np

from psam_sd._errors import InputError, quoted
from psam_sd.io._formats import tiffs_in
from psam_sd.io._names import natural_order, stem
from psam_sd.io._stack import channel_first
from psam_sd.io._tiff import open_tiff

_GRID_NAMES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?<![a-z])r(?:ow)?[_-]?(?P<row>\d+)[_-]?c(?:ol|olumn)?[_-]?(?P<col>\d+)",
        r"(?<![a-z])x[_-]?(?P<col>\d+)[_-]?y[_-]?(?P<row>\d+)",
        r"(?<![a-z])y[_-]?(?P<row>\d+)[_-]?x[_-]?(?P<col>\d+)",
    )
]
_FIELDS = {"row": r"\d+", "col": r"\d+", "tile": r"\d+", "channel": r".+?"}


@dataclass(frozen=True)
class TileFolder:
    """The tiles of one cycle."""

    tiles: list[list[da.Array]]
    """For each tile, the (channel, y, x) of each of its files."""
    layouts: dict[str, np.ndarray]
    """Each order that the tiles may have been taken in, as the (y, x) of each in pixels."""
    channels: list[str]
    pixel_size: float | None


def open_tile_folder(
    folder: Path, *, grid: tuple[int, int] | None, overlap: float | None, pattern: str | None, z: int | str | None
) -> TileFolder:
    """Open the tiles of a folder, and refuse a set that is no grid."""
    files = _files_by_tile(folder, pattern)
    cells = _grid_cells(folder, list(files), grid)
    channel_keys = list(next(iter(files.values())))
    if odd := [path for paths in files.values() if list(paths) != channel_keys for path in paths.values()]:
        raise InputError(
            f"The tiles of '{folder}' differ in their channels: see {quoted(odd, 4)}. Add the missing files."
        )
    stacks = [[channel_first(open_tiff(path), z=z, listed=[]) for path in paths.values()] for paths in files.values()]
    first = stacks[0][0].levels[0]
    for stack in (stack for tile in stacks for stack in tile):
        if (stack.levels[0].shape, stack.levels[0].dtype) != (first.shape, first.dtype):
            raise InputError(f"'{stack.path}' differs from the first tile in size or type. Move it out of the folder.")
    size = np.array(first.shape[1:])
    if overlap is None and len(files) == 1:
        overlap = 0.1
    if overlap is None or not 0 < overlap < size.min():
        raise InputError(
            f"Say how far the tiles of '{folder}' overlap with overlap= (--overlap): a fraction such as 0.1, or "
            "pixels such as 205."
        )
    step = size * (1 - overlap) if overlap < 1 else size - overlap
    channels = [
        name or (key if re.search(r"[^\W\d]", key) else "")
        for key, stack in zip(channel_keys, stacks[0], strict=True)
        for name in stack.names or [""] * len(first)
    ]
    tiles = [[stack.levels[0] for stack in tile] for tile in stacks]
    return TileFolder(
        tiles, {order: place * step.astype(float) for order, place in cells.items()}, channels, stacks[0][0].pixel_size
    )


def _files_by_tile(folder: Path, pattern: str | None) -> dict[tuple[int, ...], dict[str, Path]]:
    """Each tile's files by channel, under its (row, column) or else its (number,)."""
    paths = tiffs_in(folder)
    if pattern is not None:
        regex = _pattern_to_regex(pattern)
        found = {path: match.groupdict() for path in paths if (match := regex.fullmatch(path.name))}
    else:
        found = {path: {"tile": str(number)} for number, path in enumerate(paths)}
        for regex in _GRID_NAMES:
            matches = {path: match.groupdict() for path in paths if (match := regex.search(stem(path)))}
            found = matches if len(matches) == len(paths) else found
    if not found:
        raise InputError(f"'{folder}' holds no TIFF{f' named like {pattern!r}' if pattern else ''}. Check the path.")
    files: dict[tuple[int, ...], dict[str, Path]] = {}
    for path, fields in sorted(found.items(), key=lambda item: natural_order(item[1].get("channel", ""))):
        place = tuple(int(fields[name]) for name in (("row", "col") if "row" in fields else ("tile",)))
        if (other := files.setdefault(place, {}).setdefault(fields.get("channel", ""), path)) != path:
            raise InputError(
                f"'{other.name}' and '{path.name}' are the same tile. Give one folder a cycle, and where each channel "
                "has a file, describe the names as in pattern='r{row}_c{col}_{channel}.tif'."
            )
    return dict(sorted(files.items()))


def _pattern_to_regex(pattern: str) -> re.Pattern[str]:
    parts = re.split(r"{(\w*)[^}]*}", pattern)
    fields = [field.replace("series", "tile") for field in parts[1::2]]
    if sorted(set(fields) - {"channel"}) not in (["tile"], ["col", "row"]) or len(set(fields)) < len(fields):
        raise InputError(f"The pattern {pattern!r} needs {{tile}}, or {{row}} and {{col}}, and may have {{channel}}.")
    parts[0::2] = [re.escape(text).replace(r"\*", ".*?") for text in parts[0::2]]
    parts[1::2] = [f"(?P<{field}>{_FIELDS[field]})" for field in fields]
    return re.compile("".join(parts))


def _grid_cells(folder: Path, places: list[tuple[int, ...]], grid: tuple[int, int] | None) -> dict[str, np.ndarray]:
    if len(places[0]) == 2:
        # Names may count from 0 or 1, or give a position in pixels.
        ranks = [np.unique(numbers, return_inverse=True)[1] for numbers in zip(*places, strict=True)]
        return {"as named": np.stack(ranks, axis=1)}
    if grid is None and len(places) > 1:
        raise InputError(
            f"The names in '{folder}' do not say where its {len(places)} tiles lie. "
            "Give grid=(rows, columns) (--grid ROWS COLUMNS)."
        )
    rows, columns = grid or (1, 1)
    if rows * columns != len(places):
        raise InputError(
            f"'{folder}' holds {len(places)} tiles, but a grid of {rows} × {columns} has {rows * columns}. Correct the "
            "grid; or, where each channel has a file, describe the names as in pattern='tile{tile}_{channel}.tif'."
        )
    cells = {}
    for name, length, turn in (("row by row", columns, 1), ("column by column", rows, -1)):
        line, along = np.divmod(np.arange(len(places)), length)
        cells[name] = np.stack([line, along][::turn], axis=1)
        cells[f"{name}, snaking"] = np.stack([line, np.where(line % 2, length - 1 - along, along)][::turn], axis=1)
    return cells
