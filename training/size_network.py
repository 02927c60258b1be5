"""The network that judges the size of nuclei in a crop."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn

from psam_sd.seg._augment import AUGMENTATIONS, degrade, random_crop
from psam_sd.seg._diameter import CROP, LOG_SIZE_RANGE, LOG_SIZES
from psam_sd.seg._example import Example
from psam_sd.seg._resample import halve
from psam_sd.seg._torch.devices import mixed_precision
from psam_sd.seg._torch.unet import compress, convolution


class SizeNetwork(nn.Module):
    """Logits of each diameter, and of "no nuclei"."""

    def __init__(self) -> None:
        super().__init__()
        layers = [(1, 16, 4, 2), (16, 32, 3, 2), (32, 32), (32, 48, 3, 2), (48, 48), (48, 64, 3, 2), (64, 64)]
        self.body = nn.Sequential(*(convolution(*layer) for layer in layers))
        self.head = nn.Sequential(nn.Linear(128, 96), nn.ReLU(), nn.Linear(96, len(LOG_SIZES) + 1))

    def forward(self, image: Tensor) -> Tensor:
        features = self.body(compress(image)).flatten(2)
        return self.head(torch.cat([features.mean(2), features.amax(2)], 1))


def pyramid(image: np.ndarray, labels: np.ndarray, diameter: float) -> list[Example]:
    """A scaled (1, y, x) image at ever half the size, with no targets."""
    levels = [Example(image[None], np.zeros((0, *labels.shape), np.uint8), labels, diameter)]
    return levels + (pyramid(halve(image), labels[::2, ::2].copy(), diameter / 2) if diameter > 2 else [])


def _sample(levels: list[Example], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray] | None:
    log_size = rng.uniform(*LOG_SIZE_RANGE)
    if not levels[0].labels[::4, ::4].any():
        # A blank is seen as it is or shrunk, never enlarged, and it has its own noise.
        level = levels[rng.choice(3, p=[0.6, 0.25, 0.15])]
        return random_crop(level, CROP, [], rng, level.diameter).image, np.eye(len(LOG_SIZES) + 1, dtype=np.float32)[-1]
    level = next((level for level in reversed(levels) if level.diameter >= 0.9 * 2**log_size), levels[0])
    if 2**log_size > 5 * level.diameter:
        return None
    image, _, labels = random_crop(level, CROP, ["rotation"], rng, 2**log_size)
    if log_size > 4.5 and rng.random() < 0.5:
        # Sharp optics show chromatin that must not pass for small nuclei.
        grain = ndimage.gaussian_filter(
            rng.standard_normal(image.shape, np.float32), 2**log_size * rng.uniform(0.01, 0.05)
        )
        image = image * np.exp(grain / grain.std() * rng.uniform(0.05, 0.4))
    gentle = log_size < 3 and rng.random() < 0.7
    image = degrade(image, [name for name in AUGMENTATIONS if name != "blur" or not gentle], rng)
    votes = np.exp(-(((LOG_SIZES - np.clip(log_size, LOG_SIZES[0], LOG_SIZES[-1])) / 0.17) ** 2))
    occupied = labels.any()
    return image, np.append(votes / votes.sum() * occupied, not occupied).astype(np.float32)


def draw_sizes(
    pyramids: list[list[Example]], shares: np.ndarray, count: int, rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Crops at random magnifications, each with the share of its vote that each class should get."""
    samples = []
    while len(samples) < count:
        if sample := _sample(pyramids[rng.choice(len(pyramids), p=shares)], rng):
            samples.append(sample)
    return samples


def size_loss(network: nn.Module, batch: Sequence[Tensor]) -> Tensor:
    """The cross-entropy of a batch from `draw_sizes`."""
    images, votes = batch
    with mixed_precision(images.device):
        logits = network(images)
    return nn.functional.cross_entropy(logits.float(), votes)
