"""What a finished run prints."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from spatialdata import SpatialData


def print_summary(sdata: "SpatialData", output: Path) -> None:
    cells = sdata.tables["psam"].obs
    counts = cells["cell_type"].value_counts()
    width = max(map(len, counts.index), default=0)
    for name, count in counts.items():
        click.echo(f"  {name:<{width}}  {count:>9,}  {count / len(cells):6.1%}")
    failed = f" Of them, {failures:,} failed quality control." if (failures := (~cells["qc_pass"]).sum()) else ""
    click.echo(f"Saved {len(cells):,} cells to {output}.{failed}")
