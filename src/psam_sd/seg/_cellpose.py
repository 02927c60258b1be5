"""Cellpose 3 and 4 as a segmenter."""

import threading
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from psam_sd._errors import InputError, quoted
from psam_sd.seg._interface import Prediction, Segmenter
from psam_sd.seg._model_file import require, unreadable

# Cellpose's networks change their own state as they run, and torch uses all cores for each tile.
_LOCK = threading.RLock()


@dataclass(frozen=True)
class Cellpose(Segmenter):
    """Cellpose, whichever version is installed, with settings of your own, to pass as `segmenter`.

    Parameters
    ----------
    model
        The name of a built-in model, or a model file. The default is Cellpose 4's own, or with Cellpose 3
        ``"nuclei"`` for nuclei and ``"cyto3"`` for cells. Cellpose downloads built-in models on first use.
    flow_threshold, cellprob_threshold
        As in Cellpose.
    device
        A torch device. The default is a GPU if there is one.
    """

    model: str | Path | None = None
    _: KW_ONLY
    flow_threshold: float = 0.4
    cellprob_threshold: float = 0.0
    device: str | None = None

    def __post_init__(self) -> None:
        require("cellpose", "cellpose")
        if self.model is not None:
            object.__setattr__(self, "model", find_model(self.model))

    def _load(self) -> Any:
        modified = self.model.stat().st_mtime_ns if isinstance(self.model, Path) else 0
        with _LOCK:
            return _cached_model(self.model, modified, self.device)

    @property
    def diameter(self) -> float:
        return float(self._load().net.diam_mean.item())

    def predict(self, tile: np.ndarray) -> Prediction:
        with _LOCK:
            labels = self._load().eval(
                cellpose_planes(tile),
                channel_axis=0,
                normalize=False,
                diameter=self.diameter,
                flow_threshold=self.flow_threshold,
                cellprob_threshold=self.cellprob_threshold,
            )[0]
        return Prediction(labels.reshape(tile.shape[1:]).astype(np.int32))


def is_version_3() -> bool:
    """Whether the installed Cellpose is the U-Net of the pSAM paper, not the transformer of version 4."""
    return version("cellpose").startswith("3.")


def cellpose_planes(image: np.ndarray) -> np.ndarray:
    """A scaled image with the channels that Cellpose expects: the stain to segment, then any nuclear one."""
    planes = np.zeros((2 if is_version_3() else 3, *image.shape[1:]), np.float32)
    planes[: len(image)] = image[::-1].clip(0, 4)
    return planes


def find_model(model: str | Path) -> str | Path:
    """A built-in name, or the path of a checked file. Cellpose itself would take its default for a wrong one."""
    import torch
    from cellpose import models

    if isinstance(model, str) and model in (*models.MODEL_NAMES, *models.get_user_models()):
        return model
    path = Path(model).expanduser().absolute()
    if not path.is_file():
        raise InputError(
            f"{str(model)!r} is neither a file nor a model of Cellpose {version('cellpose')}, which has "
            f"{quoted(models.MODEL_NAMES)}."
        )
    try:
        names = set(torch.load(path, map_location="meta", weights_only=True))
    except Exception as error:  # Unpickling can raise anything.
        raise unreadable(path, error) from error
    made_by = 4 if "W2" in names else 3 if "output.2.weight" in names else None
    if made_by is None:
        raise InputError(f"'{path}' holds the weights of another network than Cellpose's.")
    if (made_by == 3) != is_version_3():
        raise InputError(f"'{path}' needs Cellpose {made_by}, but {version('cellpose')} is installed.")
    return path


def open_model(model: str | Path | None, device: str | None) -> Any:
    """Load a `CellposeModel` from a result of `find_model`."""
    from cellpose.models import CellposeModel

    from psam_sd.seg._torch.devices import pick_device

    model = model or ("nuclei" if is_version_3() else None)
    options = {} if model is None else {"pretrained_model": str(model)}
    try:
        return CellposeModel(device=pick_device(device), **options)
    except OSError as error:
        raise InputError(
            f"Cellpose could not fetch its model ({error}). Connect to the internet once, give the path of a model "
            "file, or use the segmenter 'unmicst', which needs no download."
        ) from error


@lru_cache(maxsize=1)
def _cached_model(model: str | Path | None, modified: int, device: str | None) -> Any:
    return open_model(model, device)
