"""Pixels as a file lays them out, and how they become (channel, y, x)."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import dask.array as da
import numpy as np

from psam_sd import _limits
from psam_sd._errors import InputError
from psam_sd._logging import logger
from psam_sd._tiles import tile_chunks

_MICROMETRES = {
    **dict.fromkeys(["μm", "um", "\\u00b5m", "micron", "micrometer", "micrometre"], 1.0),
    **dict.fromkeys(["nm", "nanometer", "nanometre"], 1e-3),
    **dict.fromkeys(["mm", "millimeter", "millimetre"], 1e3),
    **dict.fromkeys(["cm", "centimeter", "centimetre"], 1e4),
    **dict.fromkeys(["m", "meter", "metre"], 1e6),
    "inch": 25_400.0,
}


@dataclass(frozen=True)
class Stack:
    """An opened file."""

    path: Path
    levels: list[da.Array]
    """(plane, y, x), finest first."""
    axes: str
    """The axes that the planes run through, slowest first, in tifffile's letters."""
    sizes: tuple[int, ...]
    names: list[str] = field(default_factory=list)
    """One for each channel, or none."""
    pixel_size: float | None = None

    @classmethod
    def of_arrays(cls, path: Path, levels: Sequence[da.Array], axes: str) -> "Stack":
        """From arrays with an axis for each letter, Y and X among them."""
        order = [*(index for index, axis in enumerate(axes) if axis not in "YX"), axes.index("Y"), axes.index("X")]
        moved = [level.transpose(order) for level in levels]
        planes = [level.reshape(-1, *level.shape[-2:], merge_chunks=False) for level in moved]
        return cls(path, planes, "".join(axes[index] for index in order[:-2]), moved[0].shape[:-2])


def bare_array(path: Path, array: da.Array) -> Stack:
    """An array that says nothing of its axes. Its last two that are longer than 1 are taken as y and x."""
    array = array.squeeze() if array.ndim > 2 else array
    if array.ndim < 2 or array.dtype.kind not in "buif":
        raise InputError(f"'{path}' holds {array.dtype} values in the shape {array.shape}, which is no image.")
    return Stack.of_arrays(path, [array], "Q" * (array.ndim - 2) + "YX")


def to_micrometres(x: float, y: float, unit: str, path: Path) -> float | None:
    """The side of a pixel, or None where the unit is not a length."""
    factor = _MICROMETRES.get(unit.strip().casefold().removesuffix("s"))
    if factor is None or not (x > 0 and y > 0):
        return None
    if not np.isclose(x, y, rtol=0.01):
        logger.warning(f"The pixels of '{path}' are {x:g} by {y:g} {unit}; they are taken as squares of that area.")
    return factor * (x if x == y else float(np.sqrt(x * y)))


def channel_first(stack: Stack, *, z: int | str | None, listed: Sequence[int]) -> Stack:
    """The stack with a single axis, of channels. `listed` holds the numbers of channels that the user's list allows."""
    axes = "".join(axis for axis, size in zip(stack.axes, stack.sizes, strict=True) if size > 1)
    planes = np.arange(stack.levels[0].shape[0]).reshape([size for size in stack.sizes if size > 1])
    depth = axes.find("Z") if "Z" in axes or len(axes) < 2 else axes.find("Q")
    levels = stack.levels
    if z is not None and depth >= 0:
        planes = np.moveaxis(planes, depth, 0)
        levels = [_flatten_depth(level, planes.reshape(len(planes), -1), z, stack.path) for level in levels]
        planes = planes[0]
    elif "Z" in axes and len(axes) > 1:
        raise _z_stack(stack.path, planes.shape[depth])
    # CODEX keeps its cycles as time points, and only a marker list can tell those from a film.
    if planes.ndim > 1 and planes.size not in listed and planes.size != len(stack.names):
        cycles = f"If these are cycles and their channels, name all {planes.size} with channels= (--channels)."
        if z is None and depth >= 0:
            raise InputError(f"{_z_stack(stack.path, planes.shape[depth])} {cycles}")
        raise InputError(f"'{stack.path}' has {planes.shape} planes along the axes {axes}. {cycles}")
    names = stack.names if len(stack.names) == planes.size else []
    if not names and planes.size not in listed and planes.ndim == 1:
        levels = _right_way_round(levels, axes, listed, stack.path)
    _limits.CHANNELS.check(levels[0].shape[0], f"'{stack.path}'")
    return replace(stack, levels=levels, axes="C", sizes=levels[0].shape[:1], names=names)


def _z_stack(path: Path, depth: int) -> InputError:
    return InputError(
        f"'{path}' is a Z stack of {depth} planes. With z= (--z), choose a plane, from 0 to {depth - 1}, "
        "or a projection, 'max' or 'mean'."
    )


def _flatten_depth(level: da.Array, planes: np.ndarray, z: int | str, path: Path) -> da.Array:
    if z in ("max", "mean"):
        volume = da.stack([level[list(channels)] for channels in planes])
        return volume.max(axis=0) if z == "max" else volume.mean(axis=0, dtype=np.float32)
    if not str(z).isdigit() or int(z) >= len(planes):
        raise _z_stack(path, len(planes))
    return level[list(planes[int(z)])]


def _right_way_round(levels: list[da.Array], axes: str, listed: Sequence[int], path: Path) -> list[da.Array]:
    """Undo a writer's guess at the axes of a bare array, which shows as far more channels than rows or columns."""
    count, height, width = levels[0].shape
    if axes == "S" and 2 * height <= min(count, width):
        turned = levels[0].transpose(1, 2, 0)
    elif axes != "S" and (1 if width in listed else 2) * width <= min(count, height):
        turned = levels[0].transpose(2, 0, 1)
    else:
        return levels
    logger.warning(
        f"'{path}' claims {count} channels of {height} × {width} pixels. "
        f"Reading it as {turned.shape[0]} channels of {turned.shape[1]} × {turned.shape[2]}."
    )
    return [turned.rechunk(tile_chunks(turned.shape))]
