"""The files that examples in the docs take for the reader's own, made from simulated tissue in the working folder."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile

import psam_sd as ps

PIXEL_SIZE = 0.65
_SCALE = {"PhysicalSizeX": PIXEL_SIZE, "PhysicalSizeY": PIXEL_SIZE}


def provide(code):
    """Make the files that the code names."""
    for name, make in _MAKERS.items():
        # What follows --output is for the example to make.
        if re.search(rf"(?<![\w/]){re.escape(name)}", code) and f"--output {name}" not in code:
            make(Path(name))


@cache
def _field(seed=0, side=256):
    sdata = ps.datasets.tissue(shape=(side, side), pixel_size=PIXEL_SIZE, glass=0, rng=seed)
    return sdata["tissue"].compute(), sdata["tissue_true_nuclei"].to_numpy()


def _write(path, pixels, channels):
    path.parent.mkdir(exist_ok=True, parents=True)
    tifffile.imwrite(path, pixels, metadata={"axes": "CYX", "Channel": {"Name": list(channels)}, **_SCALE})


def _image(path, seed=0):
    image, _ = _field(seed)
    _write(path, image.to_numpy(), image.c.to_numpy())


def _annotated_field(image_path, mask_path, seed):
    image, nuclei = _field(seed)
    for path, pixels in {image_path: image.sel(c="DAPI").to_numpy(), mask_path: nuclei}.items():
        path.parent.mkdir(exist_ok=True, parents=True)
        tifffile.imwrite(path, pixels)


def _annotated(folder):
    for seed in range(2):
        _annotated_field(folder / f"images/field{seed}.tif", folder / f"masks/field{seed}.tif", seed)


def _slides(folder):
    for seed in range(4):
        _image(folder / f"slide{seed + 1}.ome.tif", seed)


def _samples(path):
    rows = [(f"P{n}_1", f"images/P{n}_1.ome.tif", f"P{n}", ("colitis", "healthy")[n % 2]) for n in (1, 2)]
    for seed, row in enumerate(rows):
        _image(Path(row[1]), seed)
    pd.DataFrame(rows, columns=["sample", "image", "patient", "diagnosis"]).to_csv(path, index=False)


def _microarray(path):
    image, _ = _field()
    core = np.where(np.hypot(*np.mgrid[-128:128, -128:128]) < 96, image, image.min(["y", "x"]).data[:, None, None])
    _write(path, np.tile(core, (1, 2, 3)), image.c.to_numpy())


def _cycles(_):
    """Three cycles of 2 × 2 tiles that overlap by a fifth, each as a folder and as one file with stage positions."""
    image, _ = _field(side=380)
    markers = [name for name in image.c.to_numpy() if name != "DAPI"]
    cycles = [["DAPI", "blank"], ["DAPI", *markers[:7]], ["DAPI", *markers[7:]]]
    for number, names in enumerate(cycles, 1):
        planes = image.reindex(c=names, fill_value=10).to_numpy()
        with tifffile.TiffWriter(f"cycle{number}.ome.tif") as tiff:
            for tile, (y, x) in enumerate(160 * np.array(list(np.ndindex(2, 2)))):
                pixels = planes[:, y + number : y + number + 200, x : x + 200]
                _write(Path(f"cycle{number}/tile{tile}.ome.tif"), pixels, names)
                stage = {"PositionX": x * PIXEL_SIZE, "PositionY": -y * PIXEL_SIZE}
                stage |= {"PositionXUnit": "µm", "PositionYUnit": "µm"}
                tiff.write(pixels, metadata={"axes": "CYX", "Plane": [stage] * len(names), **_SCALE})
    names = [name for cycle in cycles for name in cycle]
    wavelengths = [405 if name == "DAPI" else 488 for name in names]
    pd.DataFrame({"marker": names, "wavelength": wavelengths}).to_csv("channels.csv", index=False)


def _references(path):
    ps.datasets.tissue_references().write(path)


_MAKERS = {
    "biopsy.ome.tif": _image,
    "slide.ome.tif": _image,
    "slides/": _slides,
    "references.csv": _references,
    "filled.xlsx": _references,
    "samples.csv": _samples,
    "tma.ome.tif": _microarray,
    "layout.xlsx": lambda path: pd.DataFrame([["n1", "n2", "n3"], ["t1", "t2", "t3"]]).to_excel(
        path, header=False, index=False
    ),
    "cycle1": _cycles,
    "annotated/": _annotated,
    "b.tif": lambda path: _annotated_field(path, Path("b_nuclei.tif"), 2),
}
