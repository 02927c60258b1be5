"""`psam run` from a compressed whole slide to a saved store, beside only reading it and writing as many pixels.

The slide is 13 channels of a real lymph node, repeated, with glass on its right half.
Usage: python benchmarks/slide.py DATA SCRATCH [--segment]   (SCRATCH needs 25 GB)
"""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from _command import psam, timed
from _real import load

MARKERS = ["DAPI", "CD20", "PAX5", "CD45", "CD3", "CD4", "CD8", "CD11c", "CD68", "CD90", "CD31", "CD34", "CD15"]
SIDES = {"0.1 gigapixels": 10 * 1024, "1 gigapixel": 32 * 1024}
# The floor: the same files through tifffile and dask, into as many planes and with the same codecs.
COPY = """
import sys, dask, dask.array as da, tifffile, zarr
from zarr.codecs import BloscCodec, ZstdCodec
image, mask = (da.from_array(zarr.open(tifffile.imread(path, aszarr=True), mode="r"), chunks) for path, chunks in
               zip(sys.argv[1:3], [(-1, 1024, 1024), 1024]))
maps = da.concatenate([image, image[:3]]).rechunk((-1, 1024, 1024))
arrays = [image, maps, mask, mask, *[image[0]] * 3]
targets = [zarr.create_array(f"{sys.argv[3]}/{n}", shape=a.shape, dtype=a.dtype, chunks=(1, 1024, 1024)[-a.ndim:],
           compressors=BloscCodec(cname="lz4", shuffle="bitshuffle") if a.ndim == 3 else ZstdCodec(level=1))
           for n, a in enumerate(arrays)]
da.store(arrays, targets, lock=False)
"""


def write_inputs(data, folder, side):
    source = load(data, "codex_lymph_node")
    pixels = source.pixels[[source.channels.index(name) for name in MARKERS]]
    tissue, glass = pixels[:, 500:1524, 500:1524], np.tile(pixels[:, :256, :256], (1, 4, 4))
    ids, cells = np.unique(source.cells[500:1524, 500:1524], return_inverse=True)
    count, nuclei = side // 1024, cells.astype(np.uint32)
    options = {"tile": (1024, 1024), "compression": "zlib", "bigtiff": True, "maxworkers": 2}
    places = [(number, number % count < count // 2) for number in range(count**2)]
    planes = ((tissue if is_tissue else glass)[c] for c in range(len(MARKERS)) for _, is_tissue in places)
    metadata = {"axes": "CYX", "Channel": {"Name": MARKERS}, "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite(
        folder / f"slide{side}.ome.tif",
        planes,
        shape=(len(MARKERS), side, side),
        dtype="uint8",
        metadata=metadata,
        **options,
    )
    masks = ((nuclei + np.uint32(number * len(ids))) * ((nuclei > 0) & is_tissue) for number, is_tissue in places)
    tifffile.imwrite(folder / f"nuclei{side}.tif", masks, shape=(side, side), dtype="uint32", **options)
    rows = [f"{marker}+,membrane,{marker}" for marker in MARKERS[1:]]
    rows += ["T,membrane,CD45 CD3", "helper T,membrane,CD45 CD3 CD4", "B,membrane,CD45 CD20", "nucleus,nucleus,DAPI"]
    (folder / "references.csv").write_text(
        "\n".join(
            ["class,compartment,markers", *(row.replace("CD45 ", "CD45+ ").replace("CD3 ", "CD3+ ") for row in rows)]
        )
    )


def side_by_side(run, store):
    """Two one-core runs at once. No program gains more from the second core than these do."""
    with ThreadPoolExecutor(2) as pool:
        return max(pool.map(lambda core: run("-o", store / f"{core}.zarr", cores=[core]), (0, 1)))


def main(data, folder, segment):
    for label, side in SIDES.items():
        image, nuclei, store = folder / f"slide{side}.ome.tif", folder / f"nuclei{side}.tif", folder / "out.zarr"
        if not nuclei.exists():
            write_inputs(data, folder, side)
        run = partial(psam, "run", image, "-r", folder / "references.csv")
        given = partial(run, "--nuclei", nuclei)
        trials = {
            "read and write only": partial(timed, sys.executable, "-c", COPY, image, nuclei, store),
            "psam run": partial(given, "-o", store),
            "psam run, one core": partial(given, "-o", store, cores=[0]),
        }
        if side == min(SIDES.values()):
            trials["psam run, twice at once on a core each"] = partial(side_by_side, given, store)
        if segment:
            trials["psam run, segmenting"] = partial(run, "-o", store)
        for name, trial in trials.items():
            os.sync()
            cost = trial()
            shutil.rmtree(store)
            print(f"{label}, {name}: {cost.seconds:.1f} s, {cost.gibibytes:.2f} GiB", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), "--segment" in sys.argv)
