"""Examples from real tissue that has no annotation, labelled by the network itself."""

from pathlib import Path

import numpy as np
from scipy import ndimage
from torch import nn

import psam_sd as ps
from psam_sd._kernels.basins import measure
from psam_sd._sdata import get_image, nuclear_channel
from psam_sd.seg._example import NETWORK_DIAMETER, Example, class_targets
from psam_sd.seg._resample import resize, zoomed
from psam_sd.seg._survey import Scale, survey
from psam_sd.seg._torch.devices import pick_device
from psam_sd.seg._torch.networks import run_network
from psam_sd.seg._watershed import watershed

# All under the MIT licence, each with the diameter of its nuclei. ROI002 and the top of the lymph node stay unseen.
_TISSUES = [
    ("codex_lymph_node/image.ome.tif", np.s_[1000:], 15),
    ("codex_tile/image.ome.tif", np.s_[:], 15),
    ("unmicst_sample/105.tif", np.s_[:], 11),
    ("imc_spleen/ROI004/image.ome.tif", np.s_[:], 7),
    ("imc_spleen/ROI008/image.ome.tif", np.s_[:], 7),
]


def label_tissues(network: nn.Module, data: Path) -> list[Example]:
    """Label each tissue by the mean of eight turned and mirrored views. Doubtful places are ignored."""
    network.to(pick_device(None))
    examples = []
    for name, rows, diameter in _TISSUES:
        raster = get_image(ps.io.read_image(data / name))
        image = raster.data[nuclear_channel(raster), rows].compute()[None]
        height, width = zoomed(image.shape, NETWORK_DIAMETER / diameter)
        image = resize(Scale.fit(survey(image))(image), (height // 8 * 8, width // 8 * 8))
        maps = np.zeros((3, *image.shape[1:]), np.float32)
        for turns in range(4):
            for side in (1, -1):
                view = np.rot90(image[:, ::side], turns, (1, 2)).copy()
                maps += np.rot90(run_network(network, view), -turns, (1, 2))[:, ::side] / 8
        labels = watershed(maps[0], maps[2] < 0.5, h=0.35, min_area=0)
        area, solidity, mean, _ = measure(labels, maps[0])
        sure = ((area > 40) & (solidity > 0.88) & (mean > 0.48))[labels]
        rim = ndimage.binary_dilation(sure, iterations=2) & (labels == 0)
        targets = class_targets(labels, NETWORK_DIAMETER) * (sure | rim | (maps[2] > 0.9))
        examples.append(Example(image[None], targets, labels, NETWORK_DIAMETER))
    return examples
