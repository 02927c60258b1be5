"""What the engine asks of a segmenter, and the adapter for plain functions."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from skimage.measure import label

from psam_sd._errors import InputError
from psam_sd._sdata import as_label_ids


class Prediction(NamedTuple):
    """The objects of a tile."""

    labels: np.ndarray
    """(y, x) int32 with small ids."""
    probabilities: np.ndarray | None = None
    """(3, y, x): nucleus, contour, background."""


class Segmenter(ABC):
    """Turns a scaled tile into labels. Instances are pickled to workers, so they hold settings and no models."""

    @property
    @abstractmethod
    def diameter(self) -> float | None:
        """The object size, in pixels, that tiles are resampled to; None leaves them as they are."""

    @property
    def channels(self) -> tuple[int, ...]:
        """The numbers of channels that it takes."""
        return (1, 2)

    @property
    def gives_probabilities(self) -> bool:
        """Whether its predictions hold probability maps."""
        return False

    @abstractmethod
    def predict(self, tile: np.ndarray) -> Prediction:
        """Segment (c, y, x) float32, the nuclear stain first, in which background is 0 and nuclei are near 1."""


@dataclass(frozen=True)
class Function(Segmenter):
    """A user's function from an image to labels."""

    function: Callable[[np.ndarray], np.ndarray]
    diameter = None

    def predict(self, tile: np.ndarray) -> Prediction:
        result = np.asarray(self.function((tile[0] if len(tile) == 1 else tile).clip(0, 1)))
        if result.shape != tile.shape[1:]:
            raise InputError(
                f"The segmenter must return one label image of its tile's shape, {tile.shape[1:]}, not {result.shape}."
            )
        # Numbering by connected piece also serves binary masks, huge ids, and ids that have wrapped around.
        return Prediction(label(as_label_ids(result, "from the segmenter")).astype(np.int32))
