"""Options that several commands share."""

from pathlib import Path

import click

EXISTING = click.Path(exists=True, path_type=Path)


class ManyFilesCommand(click.Command):
    """Lets an option that repeats take a list, as the shell gives one: `--nuclei masks/*.tif`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        repeating = {name for option in self.params if option.multiple for name in option.opts}
        spelled_out: list[str] = []
        current = None
        for word in args:
            if word.startswith("-"):
                current = word if word in repeating else None
            elif current and spelled_out[-1] != current:
                spelled_out.append(current)
            spelled_out.append(word)
        return super().parse_args(ctx, spelled_out)


def _as_aliases(ctx: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if any("=" not in pair for pair in pairs):
        raise click.BadParameter("Write it as MARKER=CHANNEL.")
    return dict(pair.split("=", 1) for pair in pairs)


ALIASES = click.option(
    "--alias",
    "aliases",
    multiple=True,
    metavar="MARKER=CHANNEL",
    callback=_as_aliases,
    help="The channel of a marker that the image calls something else.",
)
CHANNELS = click.option(
    "--channels", type=EXISTING, metavar="FILE", help="A list of the channels' names, in place of the image's own."
)
OVERWRITE = click.option("--overwrite", is_flag=True, help="Replace files that exist.")
PIXEL_SIZE = click.option(
    "--pixel-size", type=float, metavar="UM", help="The width of a pixel in micrometres, in place of the file's own."
)
SERIES = click.option("--series", type=int, metavar="N", help="For a file with several images: which one, from 0.")
TABLE_KEY = click.option(
    "--table-key", default="psam", show_default=True, metavar="NAME", help="The name of the table of results."
)
Z = click.option("--z", metavar="PLANE|max|mean", help="For a Z stack: a plane, from 0, or a projection.")
