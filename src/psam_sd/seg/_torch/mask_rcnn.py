"""UnMICST-M: torchvision's Mask R-CNN, set up for many small objects."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import torch
from scipy.ndimage import find_objects
from skimage.measure import label
from torch import Tensor, nn
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.models.detection.transform import GeneralizedRCNNTransform
from torchvision.ops import MultiScaleRoIAlign

from psam_sd.seg._torch.pspnet import resnet
from psam_sd.seg._torch.unet import compress

# Each object gets a mask as large as its input, so a tile is shown in windows, each with this margin.
_WINDOW = 192
_MARGIN = 32


class _OwnSize(GeneralizedRCNNTransform):
    def resize(self, image: Tensor, target: dict[str, Tensor] | None = None) -> tuple[Tensor, dict[str, Tensor] | None]:
        return image, target


def mask_rcnn(channels: int, blocks: Sequence[int], width: int, features: int, mask_size: int) -> MaskRCNN:
    """Mask R-CNN on a feature pyramid over the ResNet stages that `blocks` counts."""
    stages = range(len(blocks))
    backbone = BackboneWithFPN(
        resnet(channels, [*blocks, 1, 1, 1][:4], width, dilated=False),
        {f"layer{stage + 1}": str(stage) for stage in stages},
        [256 * 2**stage for stage in stages],
        features,
    )
    levels = len(blocks) + 1
    names = [str(stage) for stage in stages]
    network = MaskRCNN(
        backbone,
        rpn_anchor_generator=AnchorGenerator([(12 * 2**n, 18 * 2**n) for n in range(levels)], [(0.5, 1, 2)] * levels),
        rpn_post_nms_top_n_train=500,
        rpn_pre_nms_top_n_test=3000,
        rpn_post_nms_top_n_test=1500,
        box_roi_pool=MultiScaleRoIAlign(names, mask_size // 2, 2),
        box_head=TwoMLPHead(features * (mask_size // 2) ** 2, 4 * features),
        box_predictor=FastRCNNPredictor(4 * features, 2),
        box_batch_size_per_image=2 * features,
        box_score_thresh=0.5,
        box_nms_thresh=0.3,
        box_detections_per_img=600,
        mask_roi_pool=MultiScaleRoIAlign(names, mask_size, 2),
        mask_head=MaskRCNNHeads(features, [features] * len(blocks), 1),
        mask_predictor=MaskRCNNPredictor(features, features, 2),
    )
    network.transform = _OwnSize(0, 0, [0.0] * channels, [1.0] * channels)
    return network


def detection_loss(network: nn.Module, crops: Sequence[Tensor]) -> Tensor:
    """The sum of Mask R-CNN's losses."""
    images, _, labels = crops
    objects = map(_objects, labels.numpy(force=True))
    targets = [{name: value.to(images.device) for name, value in found.items()} for found in objects]
    return torch.stack(list(network(list(compress(images)), targets).values())).sum()


def _objects(labels: np.ndarray) -> dict[str, Tensor]:
    # A crop that reaches beyond its image mirrors it, so one id can occur twice.
    labels = label(labels)
    boxes = [(x.start, y.start, x.stop, y.stop) for y, x in find_objects(labels)]
    return {
        "boxes": torch.tensor(boxes, dtype=torch.float32).reshape(-1, 4),
        "labels": torch.ones(len(boxes), dtype=torch.int64),
        "masks": torch.from_numpy(labels == np.arange(1, len(boxes) + 1)[:, None, None]).to(torch.uint8),
    }


def detect(network: nn.Module, image: Tensor) -> np.ndarray:
    """The (y, x) labels of a (c, y, x) image. Surer objects keep contested pixels."""
    labels = np.zeros(image.shape[1:], np.int32)
    count = 0
    for y, x in product(*(range(0, size, _WINDOW) for size in labels.shape)):
        top, left = max(y - _MARGIN, 0), max(x - _MARGIN, 0)
        window = np.s_[top : y + _WINDOW + _MARGIN, left : x + _WINDOW + _MARGIN]
        found = network([compress(image[:, *window])])[0]
        centres = ((found["boxes"][:, :2] + found["boxes"][:, 2:]) / 2).cpu().numpy() + np.array([left - x, top - y])
        # Windows share a rim, in which the test for free pixels keeps one of the two finds.
        owned = ((centres >= -4) & (centres < _WINDOW + 4)).all(axis=1)
        for mask in (found["masks"][:, 0] > 0.5).cpu().numpy()[owned]:
            free = mask & (labels[window] == 0)
            if free.sum() > mask.sum() / 2:
                count += 1
                labels[window][free] = count
    return labels
