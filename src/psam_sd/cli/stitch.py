"""`psam stitch`."""

from pathlib import Path
from typing import Any

import click

import psam_sd as ps
from psam_sd.cli._options import CHANNELS, EXISTING, OVERWRITE, PIXEL_SIZE, Z


@click.command()
@click.argument("cycles", nargs=-1, required=True, type=EXISTING)
@click.option("-o", "--output", required=True, type=click.Path(path_type=Path), help="The .ome.tif to write.")
@CHANNELS
@PIXEL_SIZE
@click.option("--grid", type=(int, int), metavar="ROWS COLUMNS", help="For tiles that are not named like r1_c2.")
@click.option("--overlap", type=float, help="For a folder of tiles: a fraction such as 0.1, or pixels such as 205.")
@click.option("--pattern", help="The tiles' names, where each channel has a file: 'tile{tile}_{channel}.tif'.")
@Z
@click.option("--align-channel", metavar="NAME|NUMBER", help="The channel to align by.  [default: the nuclear stain]")
@click.option("--max-shift", default=30.0, show_default=True, metavar="UM", help="How far the stage may have erred.")
@click.option("--flip-x", is_flag=True, help="The stage runs from right to left.")
@click.option("--flip-y", is_flag=True, help="The stage runs from bottom to top.")
@OVERWRITE
def stitch(cycles: tuple[Path, ...], output: Path, overwrite: bool, **options: Any) -> None:
    """Stitch raw tiles into one image, with Ashlar.

    Give one of CYCLES for each round of imaging, in order: the microscope's file, or a folder of TIFF tiles. All are
    registered to the first. Beside the image go a table and a picture of how far each tile moved: look at the picture.
    """
    import numpy as np
    import pandas as pd

    from psam_sd._sdata import notes
    from psam_sd.io._names import stem
    from psam_sd.io._output import check_output

    table, picture = (
        check_output(output.with_name(f"{stem(output)}_tiles{suffix}"), [suffix], overwrite=overwrite)
        for suffix in (".csv", ".png")
    )
    sdata = ps.pp.stitch(cycles, output=output, overwrite=overwrite, **options)
    (tiles,) = notes(sdata, "stitching").values()
    pd.DataFrame(tiles).to_csv(table, index=False)
    np.ravel(ps.pl.stitching(sdata))[0].figure.savefig(picture, dpi=150)
    click.echo(f"Wrote {output}, {table} and {picture}.")
