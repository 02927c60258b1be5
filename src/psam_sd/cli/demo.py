"""`psam demo`."""

from pathlib import Path

import click

import psam_sd as ps
from psam_sd.cli._summary import print_summary


@click.command(short_help="Try it all on a simulated tissue.")
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    default="psam-demo",
    show_default=True,
    metavar="DIR",
    help="The folder to write to.",
)
def demo(output: Path) -> None:
    """Simulate a tissue, type its cells, and write the store, a figure and the report. Nothing is downloaded."""
    from matplotlib.figure import Figure

    click.echo("Simulating and analysing a section of gut. The first run also compiles some code.")
    sdata, references = ps.datasets.tissue(shape=(1024, 1024)), ps.datasets.tissue_references()
    ps.run(sdata, references, store=output / "demo.zarr")
    print_summary(sdata, output / "demo.zarr")
    references.write(output / "demo_references.csv")
    figure = Figure(figsize=(7, 6))
    ps.pl.cells(sdata, ax=figure.subplots())
    figure.savefig(output / "demo_cells.png", dpi=150, bbox_inches="tight")
    ps.pl.report(sdata, output / "demo_report.html")
    click.echo(f"The figure is {output / 'demo_cells.png'}. Open {output / 'demo_report.html'} in a browser.")
