"""Writing a file so that a failure leaves nothing behind and takes nothing away."""

import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from psam_sd._errors import InputError, quoted
from psam_sd._sheets import SHEET_SUFFIXES

TIFF_SUFFIXES = (".tif", ".tiff")
CELL_SUFFIXES = (*SHEET_SUFFIXES, ".h5ad")


def check_output(path: str | Path, suffixes: Collection[str], *, overwrite: bool) -> Path:
    """Refuse a path that is taken, or that does not name one of these formats."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in suffixes:
        raise InputError(f"'{path}' does not say which format to write. End its name in one of {quoted(suffixes)}.")
    if path.is_dir() or (path.exists() and not overwrite):
        raise InputError(f"'{path}' already exists. Choose another name, or pass overwrite=True (--overwrite).")
    return path


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A path in a scratch folder beside `path`. What is written there takes its place if all goes well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".psam-", dir=path.parent) as folder:
        yield Path(folder, path.name)
        Path(folder, path.name).replace(path)
