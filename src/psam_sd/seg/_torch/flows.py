"""Cellpose's loss."""

from collections.abc import Sequence

import numpy as np
from skimage.measure import label
from torch import Tensor, nn
from torch.nn import functional

from psam_sd.seg._cellpose import cellpose_planes

# Cellpose's networks predict flows of this length.
_FLOW_SCALE = 5


def flow_loss(network: nn.Module, crops: Sequence[Tensor]) -> Tensor:
    """The squared error of the flows towards each object's centre, plus the cross-entropy of being inside one."""
    from cellpose.dynamics import labels_to_flows

    images, _, labels = crops
    # A crop that reaches beyond its image mirrors it, so one id can occur twice.
    fields = [labels_to_flows([label(ids)], device=images.device)[0] for ids in labels.numpy(force=True)]
    targets = images.new_tensor(np.stack(fields))
    output = network(images.new_tensor(np.stack([cellpose_planes(image) for image in images.numpy(force=True)])))[0]
    flows = functional.mse_loss(output[:, -3:-1], _FLOW_SCALE * targets[:, -2:]) / 2
    return flows + functional.binary_cross_entropy_with_logits(output[:, -1], (targets[:, 0] > 0).float())
