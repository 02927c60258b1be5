"""`psam template`."""

from pathlib import Path
from typing import Any

import click

import psam_sd as ps
from psam_sd.cli._inputs import open_images, sample_keys
from psam_sd.cli._options import CHANNELS, EXISTING, OVERWRITE, SERIES, Z


@click.command(short_help="Write a reference sheet to fill in.")
@click.argument("images", metavar="IMAGE", nargs=-1, required=True, type=EXISTING)
@click.option(
    "-o",
    "--output",
    default="references.csv",
    show_default=True,
    metavar="FILE",
    help="The .csv, .tsv or .xlsx to write.",
)
@CHANNELS
@Z
@SERIES
@OVERWRITE
def template(images: tuple[Path, ...], output: str, overwrite: bool, **reading: Any) -> None:
    """Write a reference sheet with the channels of IMAGE, ready to fill in.

    IMAGE is anything that `psam run` takes. Of several samples, the first gives the channels.
    """
    sdata = open_images(images, **reading)
    ps.io.write_template(sdata, output, image_key=next(iter(sample_keys(sdata)), None), overwrite=overwrite)
    click.echo(
        f"Wrote {output}. Name a class in each row, and put 1 under its markers, or 0.5 under weak ones.\n"
        "Rows and columns may stay empty. Then try it with `psam check`, and use it with `psam run`."
    )
