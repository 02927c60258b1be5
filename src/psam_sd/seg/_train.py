"""Train or fine-tune a segmenter."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from psam_sd._errors import InputError, quoted
from psam_sd._logging import logger
from psam_sd.seg._annotations import read_annotations
from psam_sd.seg._augment import AUGMENTATIONS
from psam_sd.seg._model_file import SUFFIXES, Description, require

_SUFFIXES = {"U": SUFFIXES, "P": (".safetensors",), "M": (".safetensors",)}
_PRESETS = ("small", "published")


def train(
    data: Any,
    output: str | Path,
    *,
    architecture: str = "U",
    preset: str = "small",
    pretrained: bool | str | Path = True,
    image_key: str | Sequence[Any] | None = None,
    labels_key: str | Sequence[str] | None = None,
    channel: str | int | None = None,
    envelope_channel: str | int | None = None,
    membrane_channels: Sequence[str | int] = (),
    augment: Collection[str] = AUGMENTATIONS,
    steps: int = 2000,
    batch_size: int = 8,
    learning_rate: float | None = None,
    rng: int = 0,
    device: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Train UnMICST-U, -P or -M, or Cellpose, on fields in which every nucleus is annotated.

    Progress is saved beside `output` every 500 steps. After an interruption, the same call resumes from there.

    Parameters
    ----------
    data
        A list of ``(image, mask)`` pairs of arrays or files; a SpatialData object; or a folder, which holds
        ``images/NAME.tif`` and ``masks/NAME.tif``, ``NAME.tif`` and ``NAME_masks.tif``, or UnMICST's own training
        files. Further acquisitions of a field are a list in place of its image, or files named ``NAME__ANYTHING``.
    output
        The model file: ``.onnx`` (U only; runs without torch) or ``.safetensors``, and any other name for Cellpose.
    architecture
        ``"U"``, ``"P"``, ``"M"`` or ``"cellpose"``.
    preset
        ``"small"``, which a CPU can train, or ``"published"``.
    pretrained
        What to start from. True is the shipped weights for the small U, Cellpose's default model for Cellpose, and
        else random weights, as is False. Or give a model file, or the name of a Cellpose model.
    image_key, labels_key
        In a SpatialData object: an image and its annotation, or lists of them. Each group of annotated objects is one
        field, and the rest of the image is left out.
    channel
        The nuclear stain. The default is the first channel named like one.
    envelope_channel
        A nuclear envelope stain as a second input. For UnMICST's files, give 1.
    membrane_channels
        Stains that outline cells, if the masks hold whole cells. The model is then one for :func:`cells`.
    augment
        Any of ``"real"`` (the further acquisitions), ``"rotation"``, ``"scale"``, ``"blur"``, ``"saturation"``,
        ``"brightness"`` and ``"noise"``.
    learning_rate
        The default depends on the network, and is lower for fine-tuning.
    rng
        The seed.
    device
        A torch device. The default is a GPU if there is one.

    Returns
    -------
    The path of the model, to pass to :func:`nuclei` as `segmenter`.
    """
    architecture = _check_architecture(architecture, preset)
    path = _check_output(output, architecture, overwrite)
    augment = check_augmentations(augment)
    if min(steps, batch_size) < 1 or rng < 0 or not (learning_rate is None or learning_rate > 0):
        raise InputError("steps, batch_size and learning_rate must be above 0, and rng must not be negative.")
    if membrane_channels and envelope_channel is not None:
        raise InputError("Give envelope_channel to segment nuclei, or membrane_channels to segment cells, not both.")
    others = [membrane_channels] if isinstance(membrane_channels, str) else list(membrane_channels)
    channels = [channel, *(others if envelope_channel is None else [envelope_channel])]
    for module in ("torchvision", "safetensors", "onnxscript"):
        require(module, "train")

    from psam_sd.seg._torch.training import Schedule, run_training

    annotations = read_annotations(data, channels, image_key, labels_key)
    schedule = Schedule(augment, steps, batch_size, learning_rate, int(rng))
    run_training(
        annotations, Description(architecture, preset, min(len(channels), 2)), pretrained, schedule, device, path
    )
    logger.info("Wrote '%s'.", path)
    return path


def check_augmentations(augment: Collection[str]) -> tuple[str, ...]:
    """The chosen augmentations in a fixed order."""
    chosen = {name.lower() for name in ([augment] if isinstance(augment, str) else augment)}
    if unknown := chosen - set(AUGMENTATIONS):
        raise InputError(f"There is no augmentation {quoted(sorted(unknown))}. Choose from {quoted(AUGMENTATIONS)}.")
    return tuple(name for name in AUGMENTATIONS if name in chosen)


def _check_architecture(architecture: str, preset: str) -> str:
    if preset not in _PRESETS:
        raise InputError(f"There is no preset {preset!r}. Choose from {quoted(_PRESETS)}.")
    name = architecture.upper().removeprefix("UNMICST-")
    if name != "CELLPOSE" and name not in _SUFFIXES:
        raise InputError(f"There is no architecture {architecture!r}. Choose from 'U', 'P', 'M' and 'cellpose'.")
    return name if name in _SUFFIXES else "cellpose"


def _check_output(output: str | Path, architecture: str, overwrite: bool) -> Path:
    path = Path(output).expanduser()
    # The suffix is how a model file is told apart when it is used.
    if architecture == "cellpose" and path.suffix.lower() in SUFFIXES:
        raise InputError(f"A Cellpose model is not a {path.suffix} file. Name it '{path.stem}.pt', say.")
    if architecture != "cellpose" and path.suffix.lower() not in _SUFFIXES[architecture]:
        raise InputError(f"The file of an UnMICST-{architecture} must end in {' or '.join(_SUFFIXES[architecture])}.")
    if path.is_dir():
        raise InputError(f"'{path}' is a folder. Name a file for the model.")
    if path.exists() and not overwrite:
        raise InputError(f"'{path}' exists. Choose another name, or pass overwrite=True (--overwrite).")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
