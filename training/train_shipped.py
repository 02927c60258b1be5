"""Train the networks that ship in the package.

    python training/train_shipped.py DATA WORK

DATA holds the real images; WORK takes checkpoints, from which a second call resumes.
It uses a GPU if there is one, and every core to make crops.
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from fields import Field, read_fields
from joblib import cpu_count
from quantize import quantize
from self_label import label_tissues
from simulate import simulate_blanks, simulate_tissue
from size_network import SizeNetwork, draw_sizes, pyramid, size_loss
from torch import nn

from psam_sd.seg._augment import AUGMENTATIONS, random_crop
from psam_sd.seg._diameter import CROP, SIZE_MODEL
from psam_sd.seg._example import Example, make_example, median_diameter
from psam_sd.seg._model_file import SHIPPED_MODEL, SHIPPED_WEIGHTS, Description
from psam_sd.seg._survey import Scale, survey
from psam_sd.seg._torch.devices import pick_device
from psam_sd.seg._torch.files import export_onnx, save_network
from psam_sd.seg._torch.fit import Loss, fit
from psam_sd.seg._torch.networks import PRESETS, build_network
from psam_sd.seg._torch.training import sampling_shares

# The share of crops that each source gives.
SHARES = {"tissue": 0.09, "cytology": 0.08, "culture": 0.07, "dsb2018": 0.28, "simulated": 0.46, "blank": 0.02}
SELF_LABELLED_SHARE = 0.12
DESCRIPTION = Description("U", "small", 1)
PRESET = PRESETS["U", "small"]
SCENES = 2500


class Stage(NamedTuple):
    """One run of the optimiser."""

    name: str
    steps: int
    batch_size: int
    learning_rate: float
    seed: int


SIZE = Stage("size", 10_000, 24, 3e-3, 0)
ANNOTATED = Stage("annotated", 36_000, 8, 3e-3, 1)
SELF_LABELLED = Stage("self-labelled", 12_000, 8, 1e-3, 2)


def mix(examples: Sequence[Example], fields: Sequence[Field], sources: np.ndarray) -> np.ndarray:
    """The chance of each example, of which the first are those of `fields`."""
    weights = sampling_shares(examples)
    # In the Data Science Bowl, an image's shape tells its microscope, and a few microscopes gave most images.
    shapes = [field.image.shape for field in fields]
    for index, field in enumerate(fields):
        weights[index] /= np.sqrt(shapes.count(shapes[index])) if field.source == "dsb2018" else 1
    for source, share in SHARES.items():
        weights[sources == source] *= share / weights[sources == source].sum()
    return weights


def draw_crops(
    examples: Sequence[Example], shares: np.ndarray, count: int, rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Images and targets."""
    chosen = rng.choice(len(examples), count, p=shares)
    return [random_crop(examples[index], PRESET.crop_size, AUGMENTATIONS, rng)[:2] for index in chosen]


def train(network: nn.Module, draw: Callable, loss: Loss, stage: Stage, work: Path) -> None:
    fit(
        network,
        partial(draw, stage.batch_size),
        loss,
        steps=stage.steps,
        learning_rate=stage.learning_rate,
        seed=stage.seed,
        device=pick_device(None),
        checkpoint=work / f"{stage.name}.checkpoint",
        recipe=repr(stage),
        workers=cpu_count() - 1,
    )


def train_size_network(fields: Sequence[Field], simulated: Sequence[Example], shares: np.ndarray, work: Path) -> None:
    scaled = [Scale.fit(survey(field.image[None]))(field.image[None]) for field in fields]
    pyramids = [pyramid(image, f.labels, median_diameter(f.labels)) for image, f in zip(scaled, fields, strict=True)]
    pyramids += [pyramid(scene.images[0], scene.labels, scene.diameter) for scene in simulated]
    # Empty fields matter more here: this network also tells whether there are nuclei at all.
    shares = shares * [1 if levels[0].labels.any() else 4 for levels in pyramids]
    shares /= shares.sum()
    torch.manual_seed(0)
    network = SizeNetwork().to(memory_format=torch.channels_last)
    train(network, partial(draw_sizes, pyramids, shares), size_loss, SIZE, work)
    export_onnx(network, torch.zeros(2, 1, CROP, CROP), {0: torch.export.Dim("crops")}, {}, SIZE_MODEL)


def main(data: Path, work: Path) -> None:
    work.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    fields = list(read_fields(data, "train"))
    real = [make_example(field.image[None, None], field.labels, median_diameter(field.labels)) for field in fields]
    scenes, blanks = simulate_tissue(real, SCENES, rng), simulate_blanks(300, rng)
    examples = real + scenes + blanks
    sources = [field.source if field.source == "dsb2018" else field.kind for field in fields]
    shares = mix(examples, fields, np.array(sources + ["simulated"] * len(scenes) + ["blank"] * len(blanks)))

    train_size_network(fields, scenes + blanks, shares, work)
    torch.manual_seed(0)
    network = build_network(DESCRIPTION)
    train(network, partial(draw_crops, examples, shares), PRESET.loss, ANNOTATED, work)
    tissues = label_tissues(network, data)
    shares = np.r_[(1 - SELF_LABELLED_SHARE) * shares, SELF_LABELLED_SHARE * sampling_shares(tissues)]
    train(network, partial(draw_crops, examples + tissues, shares), PRESET.loss, SELF_LABELLED, work)

    save_network(network, DESCRIPTION, SHIPPED_WEIGHTS)
    chosen = rng.choice(len(examples), 200)
    quantize(SHIPPED_WEIGHTS, SHIPPED_MODEL, [random_crop(examples[i], 96, AUGMENTATIONS, rng).image for i in chosen])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    main(**vars(parser.parse_args()))
