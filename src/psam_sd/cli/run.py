"""`psam run`."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any

import click

import psam_sd as ps
from psam_sd.cli._inputs import open_images, sample_keys
from psam_sd.cli._options import ALIASES, CHANNELS, EXISTING, PIXEL_SIZE, SERIES, ManyFilesCommand, Z
from psam_sd.cli._summary import print_summary

_FILES: dict[str, Any] = {"type": EXISTING, "multiple": True, "metavar": "FILE..."}


@click.command(cls=ManyFilesCommand, short_help="Type the cells of one or more images.")
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True, type=EXISTING)
@click.option("-r", "--references", required=True, type=EXISTING, help="The table of which markers define which class.")
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(path_type=Path),
    metavar="OUT.zarr",
    help="Where to save everything. Given its own earlier output, a run goes on from there.",
)
@click.option(
    "--nuclei", **_FILES, help="Masks of nuclei, one for each image, in order. With no masks, nuclei are found."
)
@click.option("--cells", **_FILES, help="Masks of whole cells, one for each image, in order.")
@PIXEL_SIZE
@click.option(
    "--method",
    type=click.Choice(["robust", "paper"]),
    default="robust",
    show_default=True,
    help="'paper' is the published rule; 'robust' is more accurate.",
)
@click.option(
    "--segmenter",
    default="unmicst",
    show_default=True,
    metavar="NAME",
    help="unmicst, watershed, cellpose, cellpose:MODEL, or a model file.",
)
@click.option(
    "--nuclear-channel", "channel", metavar="NAME", help="The nuclear stain, if it is not named DAPI, Hoechst or DNA."
)
@click.option(
    "--diameter",
    type=float,
    metavar="UM",
    help="The width of a nucleus, in pixels if there is no pixel size. It is measured by default.",
)
@CHANNELS
@click.option(
    "--markers",
    type=EXISTING,
    metavar="FILE",
    help="As --channels, and subtracts the blank cycles that the table marks.",
)
@ALIASES
@Z
@click.option("--masks", metavar="NAME", help="In an MCMICRO or steinbock folder with several segmentations: which.")
@SERIES
@click.option("--include", **_FILES, help="QuPath annotations (GeoJSON) to keep to, one file for each image.")
@click.option("--exclude", **_FILES, help="QuPath annotations (GeoJSON) to leave out, one file for each image.")
@click.option("--artefacts/--no-artefacts", default=True, help="Look for saturated patches, folds and hot pixels.")
@click.option("--microarray", is_flag=True, help="Find the cores of a tissue microarray, and make each a sample.")
@click.option("--layout", type=EXISTING, help="The sheet that names the cores of the microarray.")
@click.option(
    "--batch", "batch_key", metavar="COLUMN", help="Calibrate by 'sample', or by a column of the sample sheet."
)
@click.option("--calibration", type=EXISTING, metavar="STORE", help="Apply the calibration of an earlier output.")
@click.option("--refit", is_flag=True, help="Calibrate again on all samples, after adding some to an output.")
@click.option("--class-maps/--no-class-maps", default=True, help="Save the class maps, which take the most space.")
@click.option(
    "--report", type=click.Path(dir_okay=False, path_type=Path), metavar="OUT.html", help="Write a report too."
)
@click.option(
    "--workers", type=click.IntRange(1), metavar="N", help="Use N processes. The default is a thread for each core."
)
@click.option("--scheduler", metavar="ADDRESS", help="Use a dask cluster, whose workers must see the same files.")
def run(
    images: tuple[Path, ...],
    references: Path,
    output: Path,
    nuclei: tuple[Path, ...],
    cells: tuple[Path, ...],
    channels: Path | None,
    markers: Path | None,
    z: str | None,
    series: int | None,
    masks: str | None,
    microarray: bool,
    layout: Path | None,
    report: Path | None,
    workers: int | None,
    scheduler: str | None,
    **options: Any,
) -> None:
    """Type the cells of one or more images, and save images, masks, class maps and the table of cells.

    IMAGE is an OME-TIFF, QPTIFF or other TIFF, a folder with one TIFF a marker, an OME-Zarr, a SpatialData store,
    an MCMICRO or steinbock folder, or a sample sheet.

    \b
    Example:
      psam run biopsy.ome.tif --references references.csv --output biopsy.zarr --report biopsy.html
    """
    from psam_sd.io._read_project import pair_masks

    if report is not None and report.suffix.lower() not in (".html", ".htm"):
        raise ps.InputError(f"The report is a web page, so its name must end in .html, unlike '{report}'.")
    table = ps.References.read(references)
    sdata = open_images(
        images, channels=channels or markers, pixel_size=options["pixel_size"], z=z, series=series, masks=masks
    )
    keys = sample_keys(sdata)
    for kind, paths in [("nuclei", nuclei), ("cells", cells)]:
        if paths and len(paths) != len(keys):
            raise ps.InputError(
                f"There are {len(keys)} images and {len(paths)} files after --{kind}. Give one for each, in order."
            )
    for key, nuclei_path, cells_path in zip_longest(keys, nuclei, cells):
        pair_masks(sdata, key, nuclei=nuclei_path, cells=cells_path)
    with _cluster(workers, scheduler):
        if markers is not None:
            # The blank's deviation differs by image, which only the paper's scaling by image undoes.
            ps.pp.subtract_blank(sdata, markers, standardize=options["method"] == "paper")
            keys = sample_keys(sdata)
        if microarray or layout:
            for key in keys:
                ps.pp.find_cores(sdata, image_key=key, layout=layout)
            options["samples_key"] = [f"{key}_cores" for key in keys]
        ps.run(sdata, table, image_key=keys, store=output, **options)
        print_summary(sdata, output)
        if report is not None:
            ps.pl.report(sdata, report)
            click.echo(f"Wrote {report}.")


@contextmanager
def _cluster(workers: int | None, scheduler: str | None) -> Iterator[None]:
    if workers is None and scheduler is None:
        yield
        return
    if workers and scheduler:
        raise click.UsageError("Give --workers or --scheduler, not both.")
    from distributed import Client

    with Client(scheduler) if scheduler else Client(n_workers=workers, threads_per_worker=1, dashboard_address=None):
        yield
