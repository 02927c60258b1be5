"""One training run, from annotations to a model file."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from dask.base import tokenize
from torch import nn

from psam_sd._errors import InputError
from psam_sd._logging import logger
from psam_sd.seg._annotations import Annotation
from psam_sd.seg._augment import Crop, random_crop
from psam_sd.seg._cellpose import Cellpose, is_version_3, open_model
from psam_sd.seg._example import NETWORK_DIAMETER, Example, make_example, median_diameter
from psam_sd.seg._model_file import SHIPPED_WEIGHTS, SUFFIXES, Description, require
from psam_sd.seg._torch.devices import pick_device
from psam_sd.seg._torch.files import load_network, save_network
from psam_sd.seg._torch.fit import Loss, fit
from psam_sd.seg._torch.flows import flow_loss
from psam_sd.seg._torch.networks import PRESETS, build_network

_FINE_TUNING_RATE = 0.2


class Schedule(NamedTuple):
    """The arguments of `train` that shape the run."""

    augment: tuple[str, ...]
    steps: int
    batch_size: int
    learning_rate: float | None
    seed: int


class _Learner(NamedTuple):
    network: nn.Module
    loss: Loss
    learning_rate: float
    crop_size: int
    diameter: float
    save: Callable[[Path], None]


def run_training(
    annotations: Iterable[Annotation],
    description: Description,
    pretrained: bool | str | Path,
    schedule: Schedule,
    device: str | None,
    path: Path,
) -> None:
    """Train the described network and write it to `path`."""
    target = pick_device(device)
    torch.manual_seed(schedule.seed)
    learner = (_cellpose if description.architecture == "cellpose" else _unmicst)(description, pretrained)
    examples = _examples(annotations, learner.diameter)
    shares = sampling_shares(examples)

    def draw(rng: np.random.Generator) -> list[Crop]:
        chosen = [examples[index] for index in rng.choice(len(examples), schedule.batch_size, p=shares)]
        return [random_crop(one, learner.crop_size, schedule.augment, rng, learner.diameter) for one in chosen]

    checkpoint = path.with_name(path.name + ".checkpoint")
    fit(
        learner.network,
        draw,
        learner.loss,
        steps=schedule.steps,
        learning_rate=schedule.learning_rate or learner.learning_rate,
        seed=schedule.seed,
        device=target,
        checkpoint=checkpoint,
        recipe=tokenize(
            repr((description, str(pretrained), schedule)), [(one.images, one.targets) for one in examples]
        ),
    )
    # An older model stays until the new one is whole.
    unfinished = path.with_stem(f".{path.stem}.partial")
    learner.save(unfinished)
    unfinished.replace(path)
    checkpoint.unlink(missing_ok=True)


def sampling_shares(examples: Sequence[Example]) -> np.ndarray:
    """How often to draw each field: more for more nuclei, but not so that a few crowded ones take over."""
    weights = np.sqrt([example.labels.max() + 1 for example in examples])
    return weights / weights.sum()


def _examples(annotations: Iterable[Annotation], seen_at: float) -> list[Example]:
    fields = list(annotations)
    diameters = np.array([median_diameter(field.labels) for field in fields])
    if np.isnan(diameters).all():
        raise InputError("The masks hold no objects. Give label images in which 0 is background.")
    # In a field of few objects, most are cut by the edge.
    few = np.array([field.labels.max() < 5 for field in fields])
    diameters[few] = np.nanmedian(diameters)
    logger.info("Training on %d objects in %d fields.", sum(field.labels.max() for field in fields), len(fields))
    return [
        make_example(field.images, field.labels, diameter, field.targets, seen_at)
        for field, diameter in zip(fields, diameters, strict=True)
    ]


def _unmicst(description: Description, pretrained: bool | str | Path) -> _Learner:
    preset = PRESETS[description.architecture, description.preset]
    network = build_network(description)
    if pretrained is True:
        pretrained = SHIPPED_WEIGHTS if description[:2] == ("U", "small") else False
    if not isinstance(pretrained, bool):
        _copy_weights(Path(pretrained).expanduser(), network, description)
    rate = preset.learning_rate * (_FINE_TUNING_RATE if pretrained else 1)
    save = partial(save_network, network, description)
    return _Learner(network, preset.loss, rate, preset.crop_size, NETWORK_DIAMETER, save)


def _copy_weights(path: Path, network: nn.Module, description: Description) -> None:
    if path.suffix.lower() not in SUFFIXES or not path.is_file():
        raise InputError(f"There is no UnMICST model '{path}' to start from. Give a file that ps.seg.train wrote.")
    source, found = load_network(path)
    if found[:2] != description[:2] or found.channels > description.channels:
        raise InputError(
            f"'{path}' has architecture {found.architecture!r}, preset {found.preset!r} and {found.channels} "
            "channel(s). Train with those, or start from another model."
        )
    state = network.state_dict()
    for name, weights in source.state_dict().items():
        # The weights of an added channel start at zero, so the network begins as good as it was.
        state[name].zero_()[tuple(map(slice, weights.shape))] = weights


def _cellpose(description: Description, pretrained: bool | str | Path) -> _Learner:
    require("cellpose", "cellpose")
    if pretrained is False:
        if not is_version_3():
            raise InputError("Cellpose 4 can only be fine-tuned. Leave out pretrained=False, or install Cellpose 3.")
        from cellpose.models import CellposeModel

        network = CellposeModel(diam_mean=17.0).net
    else:
        default = "cyto3" if is_version_3() and description.channels == 2 else None
        network = open_model(Cellpose(default if pretrained is True else pretrained).model, "cpu").net.float()
    # Version 3 would convert its layers for inference.
    network.mkldnn = False
    rate, size = (2e-3 * (_FINE_TUNING_RATE if pretrained else 1), 128) if is_version_3() else (1e-5, 256)
    return _Learner(network, flow_loss, rate, size, float(network.diam_mean.item()), network.save_model)
