"""`psam check`."""

from pathlib import Path
from typing import Any

import click

import psam_sd as ps
from psam_sd.cli._inputs import open_images, sample_keys
from psam_sd.cli._options import ALIASES, CHANNELS, EXISTING, SERIES, Z

# These come by the dozen with a sound table, and would bury the others.
_IN_ONE_LINE = {
    "matches background": "Under --method paper, blank cells could pass for {}.",
    "unused channel": "No class uses {}.",
}


@click.command(short_help="Look for faults in a reference table.")
@click.argument("paths", metavar="[REFERENCES] [IMAGE]...", nargs=-1, type=EXISTING)
@click.option("-r", "--references", type=EXISTING, help="The reference table, if it is not the first argument.")
@CHANNELS
@Z
@SERIES
@ALIASES
def check(paths: tuple[Path, ...], references: Path | None, aliases: dict[str, str], **reading: Any) -> None:
    """Look for classes that are too alike and, with an image, for markers that are missing, dead or unused.

    IMAGE is anything that `psam run` takes. The exit code is 1 only if a run would be refused.
    """
    import pandas as pd

    from psam_sd.references._write import SUFFIXES

    images = list(paths)
    if references is None:
        if not images:
            raise click.UsageError("Give the reference table.")
        # `psam run` has the image first, so people type that here too.
        references = next((path for path in images if path.suffix.lower() in SUFFIXES), images[0])
        images.remove(references)
    table = ps.References.read(references)
    click.echo(f"{table}\n")
    checks = [table.check()]
    if images:
        sdata = open_images(images, **reading)
        checks += [table.check(sdata, image_key=key, aliases=aliases) for key in sample_keys(sdata)]
    findings = pd.concat(checks).drop_duplicates()
    for kind, found in findings.groupby("kind", sort=False):
        brief = _IN_ONE_LINE.get(str(kind))
        for message in [brief.format(", ".join(found["subject"]))] if brief else found["message"]:
            click.echo(f"{kind}: {message}")
    if findings.empty:
        click.echo("Nothing to report.")
    if (findings["kind"] == "missing marker").any():
        raise SystemExit(1)
