"""The loss of UnMICST-U and -P."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from psam_sd.seg._torch.devices import mixed_precision


class ClassWeights(NamedTuple):
    """A pixel of a class (nucleus, contour, background) weighs `base + touching * W`."""

    base: tuple[float, float, float]
    touching: tuple[float, float, float]


def class_loss(network: nn.Module, crops: Sequence[Tensor], weights: ClassWeights) -> Tensor:
    """The contour-weighted cross-entropy of a network that gives logits of the three classes."""
    images, targets = crops[0], crops[1] / 255
    with mixed_precision(images.device):
        logits = network(images)
    base, touching = targets.new_tensor(weights)[:, :, None, None]
    weighted = targets[:, :3] * (base + touching * targets[:, 3:])
    return -(weighted * logits.float().contiguous().log_softmax(1)).sum(1).mean()
