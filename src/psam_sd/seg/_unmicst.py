"""The UnMICST networks as a segmenter."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import numpy as np

from psam_sd.seg._example import NETWORK_DIAMETER
from psam_sd.seg._interface import Prediction, Segmenter
from psam_sd.seg._model_file import SHIPPED_MODEL, SHIPPED_WEIGHTS, Model, load_model
from psam_sd.seg._watershed import watershed

# The networks halve an image three times.
STRIDE = 8


@dataclass(frozen=True)
class UnMICST(Segmenter):
    """An UnMICST network with settings of your own, to pass as `segmenter`.

    The filters apply to U and P, whose probability maps a watershed turns into nuclei.

    Parameters
    ----------
    model
        A file from :func:`train`. The default is the shipped UnMICST-U.
    h
        How far the nucleus probability must dip between two nuclei. Lower values split more.
    min_area
        The least area, as a share of a typical nucleus' area.
    min_solidity
        The least share of its convex hull that a nucleus fills.
    min_probability, min_peak
        The least mean, and the least maximum, of an object's nucleus probability. Lower values keep fainter nuclei.
    device
        A torch device. By default ONNX files run on the CPU without torch, and others on a GPU if there is one.
    """

    model: str | Path | None = None
    _: KW_ONLY
    h: float = 0.4
    min_area: float = 0.06
    min_solidity: float = 0.7
    min_probability: float = 0.3
    min_peak: float = 0.7
    device: str | None = None

    diameter = NETWORK_DIAMETER

    def __post_init__(self) -> None:
        if self.model is not None:
            object.__setattr__(self, "model", Path(self.model).expanduser().absolute())
        self._load()

    def _load(self) -> Model:
        shipped = SHIPPED_MODEL if self.device in (None, "cpu") else SHIPPED_WEIGHTS
        return load_model(Path(self.model or shipped), self.device)

    @property
    def channels(self) -> tuple[int, ...]:
        return (self._load().description.channels,)

    @property
    def gives_probabilities(self) -> bool:
        return self._load().description.architecture != "M"

    def predict(self, tile: np.ndarray) -> Prediction:
        height, width = tile.shape[1:]
        padded = np.pad(tile, ((0, 0), (0, -height % STRIDE), (0, -width % STRIDE)), mode="symmetric")
        output = np.ascontiguousarray(self._load().run(padded)[..., :height, :width])
        if output.ndim == 2:
            return Prediction(output)
        nucleus, _, background = output
        labels = watershed(
            nucleus,
            background < 0.5,
            h=self.h,
            min_area=self.min_area,
            min_solidity=self.min_solidity,
            min_mean=self.min_probability,
            min_peak=self.min_peak,
        )
        return Prediction(labels, output)
