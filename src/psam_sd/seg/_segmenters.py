"""From what the user typed to a segmenter."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from psam_sd._errors import InputError
from psam_sd.seg._cellpose import Cellpose
from psam_sd.seg._interface import Function, Segmenter
from psam_sd.seg._model_file import SUFFIXES
from psam_sd.seg._unmicst import UnMICST
from psam_sd.seg._watershed import Watershed

SegmenterLike = str | Path | Segmenter | Callable[[np.ndarray], np.ndarray]
_NAMED: dict[str, Callable[[], Segmenter]] = {"unmicst": UnMICST, "cellpose": Cellpose, "watershed": Watershed}


def check_segmenter(segmenter: SegmenterLike) -> Segmenter:
    """The segmenter that a name, a model file or a function stands for; a wrong one is refused."""
    if isinstance(segmenter, Segmenter):
        return segmenter
    if callable(segmenter):
        return Function(segmenter)
    text = str(segmenter)
    name, _, model = text.partition(":")
    name = name.strip().lower()
    if isinstance(segmenter, str) and name in _NAMED and not model:
        return _NAMED[name]()
    if name == "cellpose" and model:
        return Cellpose(model)
    path = Path(text).expanduser()
    if path.suffix.lower() in SUFFIXES:
        return UnMICST(path)
    if path.is_file():
        return Cellpose(path)
    raise InputError(
        f"The segmenter {text!r} is neither a model file nor one of 'unmicst', 'watershed', 'cellpose' and "
        "'cellpose:MODEL'. Check the name or the path."
    )
