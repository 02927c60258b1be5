"""One view of images and labels, whether single-scale or pyramidal."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from spatialdata.models.pyramids_utils import dask_arrays_to_datatree
from spatialdata.transformations import BaseTransformation, get_transformation, set_transformation
from spatialdata.transformations._utils import compute_coordinates
from xarray import DataArray, DataTree

from psam_sd._tiles.source import ordinary, picking


@dataclass(frozen=True)
class Raster:
    """An image (c, y, x) or labels (y, x)."""

    key: str
    levels: list[da.Array]
    """Finest first."""
    channels: list[str]
    transformations: dict[str, BaseTransformation]
    origin: "Raster | None" = None
    """The element that these pixels were cast or resampled from, by which they are known across a save."""

    @classmethod
    def of(cls, key: str, element: Any) -> "Raster":
        arrays = _levels(element)
        channels = [str(name) for name in arrays[0].coords["c"].values] if "c" in arrays[0].dims else []
        transformations: Any = get_transformation(element, get_all=True)
        return cls(key, [picking(array.data) for array in arrays], channels, transformations)

    @property
    def data(self) -> da.Array:
        return self.levels[0]

    @property
    def shape(self) -> tuple[int, int]:
        return self.data.shape[-2], self.data.shape[-1]

    @property
    def axes(self) -> tuple[str, ...]:
        return ("c", "y", "x") if self.channels else ("y", "x")

    @property
    def coordinate_system(self) -> str:
        """The system of the raster's own name, else the global one, else its first."""
        return next(name for name in (self.key, "global", *self.transformations) if name in self.transformations)

    def affine(self, coordinate_system: str | None = None) -> np.ndarray:
        """The 3 × 3 matrix from (x, y, 1) in pixels, with the corner at 0, into a coordinate system."""
        transformation = self.transformations[coordinate_system or self.coordinate_system]
        return transformation.to_affine_matrix(("x", "y"), ("x", "y"))

    def to_element(self) -> DataArray | DataTree:
        levels = [ordinary(level) for level in self.levels]
        transformations = deepcopy(self.transformations)
        if len(levels) > 1:
            tree = dask_arrays_to_datatree(levels, dims=self.axes, channels=self.channels or None)
            set_transformation(tree, transformations, set_all=True)
            return compute_coordinates(tree)
        coords: dict[str, Any] = {"c": self.channels} if self.channels else {}
        coords |= {axis: np.arange(size) + 0.5 for axis, size in zip("yx", self.shape, strict=True)}
        return DataArray(levels[0], coords, self.axes, name="image", attrs={"transform": transformations})


def _levels(element: DataArray | DataTree) -> Sequence[DataArray]:
    if isinstance(element, DataArray):
        return [element]
    return [next(iter(level.data_vars.values())) for level in element.children.values()]
