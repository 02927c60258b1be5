"""`ps.run` with given nuclei, from inputs as they come, to the table and on to a saved store.

Each case differs from the first in one way. The limit is reading the image once with the library that wrote it.
Usage: python benchmarks/formats.py [PART OF A NAME...]
"""

import logging
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
import zarr
from _command import cost_of
from _inputs import field, in_memory, kidney_sized_references, write_tiff

import psam_sd as ps

SIDES = {"warm-up": 1100, "small": 2200, "large": 7000}
DEFLATE = {"compression": "zlib", "compressionargs": {"level": 1}}
TIFFS = {
    "deflate tiles": {"tile": (512, 512), **DEFLATE},
    "uncompressed": {},
    "deflate strips": DEFLATE,
    "LZW tiles of 240": {"tile": (240, 240), "compression": "lzw"},
}
ZARR_CHUNKS = {"zarr, chunks of 300 × 777": (1, 300, 777), "zarr, whole rows": (5, 50, -1), "zarr, planes": (1, -1, -1)}


@dataclass
class Case:
    source: str = "deflate tiles"
    dtype: str = "uint8"
    pixel_size: float = 0.5
    glass: float = 0.15
    panel: object = ps.datasets.colon_references


CASES = {
    **{source: Case(source) for source in [*TIFFS, *ZARR_CHUNKS, "in memory"]},
    "uint16": Case(dtype="uint16"),
    "float32": Case(dtype="float32"),
    "30 markers × 38 classes": Case(panel=kidney_sized_references),
    "fine pixels, 0.15 µm": Case(pixel_size=0.15),
    "coarse and crowded, 1.5 µm": Case(pixel_size=1.5, glass=0.0),
    "sparse, 90% glass": Case(glass=0.9),
}


def make(case, side, folder):
    """One function that opens the input with its nuclei, and one that only reads the image."""
    pixels, nuclei, channels = field(
        case.panel(), side=side, dtype=case.dtype, pixel_size=case.pixel_size, glass=case.glass, rng=13
    )
    if case.source == "in memory":
        return in_memory(pixels, nuclei, channels), pixels.copy
    tifffile.imwrite(folder / "nuclei.tif", nuclei, **TIFFS.get(case.source, TIFFS["deflate tiles"]))
    if case.source in TIFFS:
        path = write_tiff(folder / "image.ome.tif", pixels, channels, case.pixel_size, **TIFFS[case.source])
    else:
        chunks = np.where(np.less(ZARR_CHUNKS[case.source], 0), pixels.shape, ZARR_CHUNKS[case.source])
        zarr.create_array(path := folder / "image.zarr", data=pixels, chunks=tuple(chunks.tolist()))

    def opened():
        sdata = ps.io.read_image(path, channels=channels)
        ps.io.read_labels(sdata, folder / "nuclei.tif")
        return sdata

    return opened, lambda: tifffile.imread(path, maxworkers=2) if case.source in TIFFS else zarr.open_array(path)[:]


def measure(case, side, folder):
    (opened, read), references, objects = make(case, side, folder), case.panel(), []

    def run():
        objects.append(sdata := opened())
        ps.run(sdata, references, nuclei_key="nuclei", pixel_size=case.pixel_size)

    limit, table = cost_of(read), cost_of(run)
    save = cost_of(ps.io.save, objects[0], folder / "out.zarr")
    mebibytes = 1024 * max(table.gibibytes, save.gibibytes)
    return {"read s": limit.seconds, "run s": table.seconds, "save s": save.seconds, "MiB": mebibytes}


def main(wanted):
    rows = {}
    for name, case in CASES.items():
        for size, side in SIDES.items() if not wanted or any(part in name for part in wanted) else []:
            with tempfile.TemporaryDirectory() as scratch:
                found = measure(case, side, Path(scratch))
            rows.setdefault(name, {}).update({(size, column): value for column, value in found.items()})
    frame = pd.DataFrame.from_dict(rows, orient="index").drop(columns="warm-up", level=0)
    frame["large", "run / read"] = frame["large", "run s"] / frame["large", "read s"]
    print(frame.sort_values(("large", "run / read"), ascending=False).round(2).to_string())


if __name__ == "__main__":
    logging.getLogger("psam_sd").setLevel(logging.ERROR)
    main(sys.argv[1:])
