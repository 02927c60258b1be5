"""psam train"""

from pathlib import Path
from typing import Any

import click

import psam_sd as ps
from psam_sd.cli._options import OVERWRITE


def _channel(name: str | None) -> Any:
    return int(name) if name is not None and name.isdecimal() else name


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--output", "-o", required=True, type=Path, help="The model: .onnx (U), .safetensors, or .pt (Cellpose).")
@click.option(
    "--architecture",
    type=click.Choice(["U", "P", "M", "cellpose"], case_sensitive=False),
    default="U",
    show_default=True,
)
@click.option("--preset", type=click.Choice(["small", "published"]), default="small", show_default=True)
@click.option("--pretrained", metavar="MODEL", help="The model to fine-tune, in place of the default one.")
@click.option("--from-scratch", is_flag=True, help="Start from random weights.")
@click.option("--image", "images", multiple=True, metavar="NAME", help="In a store: an image. Repeat for more.")
@click.option("--labels", multiple=True, metavar="NAME", help="In a store: the annotation of each image.")
@click.option("--nuclear-channel", metavar="NAME", help="A name, or a position from 0.")
@click.option("--envelope-channel", metavar="NAME", help="A nuclear envelope stain. For UnMICST's files, give 1.")
@click.option("--membrane-channel", "membranes", multiple=True, metavar="NAME", help="For masks of whole cells.")
@click.option(
    "--augment",
    metavar="LIST",
    help="'none', or any of real,rotation,scale,blur,saturation,brightness,noise.  [default: all]",
)
@click.option("--steps", type=int, default=2000, show_default=True)
@click.option("--batch-size", type=int, default=8, show_default=True)
@click.option("--learning-rate", type=float)
@click.option("--seed", "rng", type=int, default=0, show_default=True)
@click.option("--device", help="cpu, cuda or mps.  [default: a GPU if there is one]")
@OVERWRITE
def train(
    data: Path,
    pretrained: str | None,
    from_scratch: bool,
    images: tuple[str, ...],
    labels: tuple[str, ...],
    nuclear_channel: str | None,
    envelope_channel: str | None,
    membranes: tuple[str, ...],
    augment: str | None,
    **options: Any,
) -> None:
    """Train or fine-tune a segmenter on annotated images.

    DATA is a folder with images/NAME.tif and masks/NAME.tif, with NAME.tif and NAME_masks.tif, or with UnMICST's
    training files; or it is a SpatialData store. After an interruption, run the same command to resume.
    Use the model with `psam run --segmenter MODEL`.
    """
    if pretrained and from_scratch:
        raise click.UsageError("Give --pretrained or --from-scratch, not both.")
    if augment is not None:
        options["augment"] = [name for name in augment.lower().replace(",", " ").split() if name != "none"]
    ps.seg.train(
        ps.io.read_image(data) if labels or data.suffix == ".zarr" else data,
        pretrained=pretrained or not from_scratch,
        image_key=images[0] if len(images) == 1 else images or None,
        labels_key=labels or None,
        channel=_channel(nuclear_channel),
        envelope_channel=_channel(envelope_channel),
        membrane_channels=[_channel(name) for name in membranes],
        **options,
    )
