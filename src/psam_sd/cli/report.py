"""`psam report`."""

from pathlib import Path

import click

import psam_sd as ps
from psam_sd.cli._options import EXISTING, TABLE_KEY


@click.command(short_help="Write a one-page report of results.")
@click.argument("stores", nargs=-1, required=True, type=EXISTING)
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The HTML file.")
@click.option(
    "--groupby", metavar="COLUMN", help="A column that describes samples, such as the diagnosis, to compare by."
)
@TABLE_KEY
def report(stores: tuple[Path, ...], output: Path, groupby: str | None, table_key: str) -> None:
    """Write one self-contained HTML page about the results in STORES.

    Several stores, or `.h5ad` tables, are reported as one cohort, from their tables alone.
    """
    has_pixels = len(stores) == 1 and stores[0].is_dir()
    results = ps.io.read_image(stores[0]) if has_pixels else ps.io.merge_tables(stores, table_key=table_key)
    ps.pl.report(results, output, groupby=groupby, table_key=table_key)
    click.echo(f"Wrote {output}.")
