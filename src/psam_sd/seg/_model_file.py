"""Model files, which hold weights and a description but never code, and running those in ONNX format."""

import json
from collections.abc import Callable
from functools import lru_cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from psam_sd._errors import InputError

WEIGHTS = Path(__file__).parent / "weights"
# The shipped network in 8 bits, to run, and in full precision, for torch.
SHIPPED_MODEL = WEIGHTS / "unmicst-u-small.onnx"
SHIPPED_WEIGHTS = SHIPPED_MODEL.with_suffix(".safetensors")
SUFFIXES = (".onnx", ".safetensors")
_DESCRIPTION_KEY = "psam_sd"


class Description(NamedTuple):
    """Which network a file's weights belong to."""

    architecture: str
    preset: str
    channels: int

    def to_metadata(self) -> dict[str, str]:
        return {_DESCRIPTION_KEY: json.dumps(self._asdict())}

    @classmethod
    def from_metadata(cls, metadata: dict[str, str], path: Path) -> "Description":
        if _DESCRIPTION_KEY not in metadata:
            raise InputError(
                f"'{path}' is not a finished model of ps.seg.train. To use another network, pass a function that "
                "runs it as the segmenter."
            )
        return cls(**json.loads(metadata[_DESCRIPTION_KEY]))


class Model(NamedTuple):
    """A loaded model."""

    description: Description
    run: Callable[[np.ndarray], np.ndarray]
    """From (c, y, x) to (3, y, x) probabilities, or to (y, x) labels for UnMICST-M."""


def require(module: str, extra: str) -> None:
    """Refuse to go on without an optional library."""
    if find_spec(module) is None:
        raise InputError(f"This needs {module}, which is not installed. Install psam-sd with its extra '{extra}'.")


def load_model(path: Path, device: str | None) -> Model:
    """The model in a file, which is read again only if it changes or was unloaded."""
    if not path.is_file():
        raise InputError(f"There is no model file '{path}'. Check the path.")
    return _load_model(path, path.stat().st_mtime_ns, device)


def unload_models() -> None:
    """Free the loaded models. onnxruntime keeps each thread's working memory, about 140 MB, as long as its model."""
    _load_model.cache_clear()


@lru_cache(maxsize=2)
def _load_model(path: Path, modified: int, device: str | None) -> Model:
    if path.suffix.lower() == ".onnx" and device in (None, "cpu"):
        session = open_session(path)
        description = Description.from_metadata(session.get_modelmeta().custom_metadata_map, path)
        return Model(description, partial(_run_session, session))
    require("torchvision", "train")
    from psam_sd.seg._torch.devices import pick_device
    from psam_sd.seg._torch.files import load_network
    from psam_sd.seg._torch.networks import run_network

    network, description = load_network(path)
    return Model(description, partial(run_network, network.to(pick_device(device))))


def open_session(path: Path) -> Any:
    """An onnxruntime session on one thread: tiles are what runs in parallel."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # A plan is kept for each shape of input, and tiles at the edges have many.
    options.enable_mem_pattern = False
    content = path.read_bytes()
    try:
        return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors share no base class.
        raise unreadable(path, error) from error


def unreadable(path: Path, error: Exception) -> InputError:
    """The error for a file that its library refused."""
    return InputError(f"'{path}' is damaged, or not a model ({type(error).__name__}). Copy or train it again.")


def _run_session(session: Any, image: np.ndarray) -> np.ndarray:
    return session.run(None, {"image": image[None]})[0][0]
