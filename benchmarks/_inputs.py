"""Inputs for the speed benchmarks: a simulated field, repeated to any size."""

import dask.array as da
import numpy as np
import tifffile
from spatialdata import SpatialData
from spatialdata.models import Image2DModel, Labels2DModel

import psam_sd as ps

FIELD = 1024


def kidney_sized_references():
    """Made-up classes with the size of the paper's kidney panel: 30 markers, 34 + 4 classes."""
    rng = np.random.default_rng(0)
    markers = [f"M{number}" for number in range(26)]
    membrane = {
        f"class {number}": {markers[number % 26]: 1.0}
        | dict.fromkeys(rng.choice(markers, 1 + number % 3), 0.5 + number % 2 / 2)
        for number in range(34)
    }
    nucleus = {"generic nucleus": ["DAPI"]} | {f"N{number}+ nucleus": ["DAPI", f"N{number}"] for number in range(3)}
    return ps.References.from_dict(membrane=membrane, nucleus=nucleus)


def field(references, *, side=FIELD, dtype="uint8", pixel_size=0.25, glass=0.0, rng=7):
    """Pixels (c, y, x), nuclei (y, x) and channel names of a square of tissue."""
    tissue = ps.datasets.tissue(
        shape=(FIELD, FIELD), pixel_size=pixel_size, references=references, glass=glass, rng=rng
    )
    pixels, nuclei = tissue["tissue"].to_numpy(), tissue["tissue_true_nuclei"].to_numpy().astype(np.uint32)
    if dtype == "uint8":
        pixels = pixels * (255 / pixels.max(axis=(1, 2), keepdims=True))
    repeats = -(-side // FIELD)
    offsets = np.arange(repeats**2, dtype=np.uint32).reshape(repeats, repeats) * nuclei.max()
    nuclei = np.block([[np.where(nuclei > 0, nuclei + offset, 0) for offset in row] for row in offsets])
    pixels = np.tile(pixels.astype(dtype), (1, repeats, repeats))
    return pixels[:, :side, :side], nuclei[:side, :side], list(tissue["tissue"].c.values)


def write_tiff(path, pixels, channels, pixel_size, **encoding):
    metadata = {"axes": "CYX", "Channel": {"Name": channels}, "PhysicalSizeX": pixel_size, "PhysicalSizeY": pixel_size}
    tifffile.imwrite(path, pixels, ome=True, bigtiff=True, metadata=metadata, **encoding)
    return path


def in_memory(pixels, nuclei, channels):
    """A function that gives a fresh object each time, so that no run finds the results of another."""
    image, labels = da.from_array(pixels, (1, FIELD, FIELD)), da.from_array(nuclei, FIELD)
    return lambda: SpatialData(
        images={"image": Image2DModel.parse(image, c_coords=channels)}, labels={"nuclei": Labels2DModel.parse(labels)}
    )
