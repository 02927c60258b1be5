"""The three UnMICST networks, at the published sizes and in small presets."""

import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torchvision.models.detection import MaskRCNN

from psam_sd.seg._model_file import Description
from psam_sd.seg._torch.fit import Loss
from psam_sd.seg._torch.losses import ClassWeights, class_loss
from psam_sd.seg._torch.mask_rcnn import detect, detection_loss, mask_rcnn
from psam_sd.seg._torch.pspnet import PSPNet
from psam_sd.seg._torch.unet import UNet

# torch uses all cores for each tile, and the published networks need gigabytes for one.
_LOCK = threading.Lock()


class Preset(NamedTuple):
    """A network and how it is trained."""

    build: Callable[[int], nn.Module]
    loss: Loss
    learning_rate: float
    crop_size: int


def _weighted(base: tuple[float, float, float], touching: tuple[float, float, float]) -> Loss:
    return partial(class_loss, weights=ClassWeights(base, touching))


# The published weights favour nuclei over background, which widens outlines; the small presets weigh them evenly.
_EVEN = _weighted((1, 1, 1), (1, 2, 2))

PRESETS = {
    ("U", "published"): Preset(
        partial(UNet, widths=(80, 160, 320, 640), depths=(2, 2, 3, 5), stride=1),
        _weighted((7, 2, 1), (0, 15, 0)),
        5e-5,
        64,
    ),
    ("U", "small"): Preset(partial(UNet, widths=(32, 64, 128), depths=(1, 2, 2), stride=2), _EVEN, 3e-3, 96),
    ("P", "published"): Preset(
        partial(PSPNet, blocks=(3, 4, 23, 3), width=64, features=512, pool=True),
        _weighted((3, 1, 1), (21, 7, 7)),
        1e-4,
        64,
    ),
    ("P", "small"): Preset(partial(PSPNet, blocks=(1, 1), width=32, features=32, pool=False), _EVEN, 3e-3, 64),
    ("M", "published"): Preset(
        partial(mask_rcnn, blocks=(3, 4, 6, 3), width=64, features=256, mask_size=14), detection_loss, 1e-4, 96
    ),
    ("M", "small"): Preset(
        partial(mask_rcnn, blocks=(1, 1), width=32, features=32, mask_size=8), detection_loss, 2e-3, 96
    ),
}


def build_network(description: Description) -> nn.Module:
    """A network with random weights."""
    network = PRESETS[description.architecture, description.preset].build(description.channels)
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def run_network(network: nn.Module, image: np.ndarray) -> np.ndarray:
    """The probabilities, or for Mask R-CNN the labels, of a (c, y, x) image."""
    with _LOCK, torch.inference_mode():
        batch = torch.from_numpy(image[None]).to(next(network.parameters()).device)
        if isinstance(network, MaskRCNN):
            return detect(network, batch[0])
        return network(batch)[0].softmax(0).cpu().numpy()
