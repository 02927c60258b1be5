"""`psam export`."""

from contextlib import ExitStack
from pathlib import Path

import click

import psam_sd as ps
from psam_sd.cli._options import OVERWRITE, TABLE_KEY


@click.command(short_help="Write results for other programs.")
@click.argument("store", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--cells", metavar="FILE", help="One row a cell, as .csv, .tsv, .xlsx or .h5ad.")
@click.option("--class-maps", metavar="FILE", help="The class maps, as a pyramidal .ome.tif.")
@click.option("--outlines", metavar="FILE", help="The classified cells, as .geojson for QuPath.")
@click.option("--image", metavar="NAME", help="Whose class maps and outlines, where there are several images.")
@TABLE_KEY
@OVERWRITE
def export(
    store: Path,
    cells: str | None,
    class_maps: str | None,
    outlines: str | None,
    image: str | None,
    table_key: str,
    overwrite: bool,
) -> None:
    """Write the results in STORE for a spreadsheet, scanpy, QuPath or an image viewer."""
    from psam_sd.io._geojson import GEOJSON_SUFFIXES
    from psam_sd.io._output import CELL_SUFFIXES, TIFF_SUFFIXES, check_output, draft_of

    asked = [(cells, CELL_SUFFIXES), (outlines, GEOJSON_SUFFIXES), (class_maps, TIFF_SUFFIXES)]
    paths = {name: check_output(name, suffixes, overwrite=overwrite) for name, suffixes in asked if name}
    if not paths:
        raise click.UsageError("Say what to write, with --cells, --class-maps or --outlines.")
    sdata = ps.io.read_image(store)
    # Either all files appear or none does, so that the corrected command finds none in its way.
    with ExitStack() as stack:
        drafts = {name: stack.enter_context(draft_of(path)) for name, path in paths.items()}
        if outlines:
            ps.io.export_outlines(sdata, drafts[outlines], image_key=image, table_key=table_key)
        if class_maps:
            ps.io.export_class_maps(sdata, drafts[class_maps], image_key=image)
        if cells:
            ps.io.export_cells(sdata, drafts[cells], table_key=table_key)
    click.echo(f"Wrote {', '.join(paths)}.")
