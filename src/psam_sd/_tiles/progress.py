"""A progress bar for work that takes long."""

import sys

from tqdm.dask import TqdmCallback
from tqdm.std import tqdm

_PATIENCE_SECONDS = 3


def progress_bar(label: str) -> TqdmCallback:
    """A context in which dask's local schedulers show progress. A cluster has its own dashboard."""
    return TqdmCallback(
        desc=label,
        tqdm_class=tqdm,
        delay=_PATIENCE_SECONDS,
        mininterval=1,
        leave=False,
        # A log file has no use for a bar. A notebook has, though it is no terminal.
        disable=False if "ipykernel" in sys.modules else None,
        bar_format="{desc}: {percentage:3.0f}%|{bar}| {elapsed}, {remaining} to go",
    )
