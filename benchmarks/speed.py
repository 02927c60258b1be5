"""`ps.run` in memory, beside the same work in plain NumPy and SciPy, and cell means beside other tools.

Usage: python benchmarks/speed.py [--peers]   (--peers needs `pip install sopa`, and takes ten minutes)
"""

import sys
import time

import numpy as np
import pandas as pd
from _inputs import field, in_memory, kidney_sized_references
from scipy import ndimage
from skimage.measure import regionprops_table
from skimage.segmentation import expand_labels

import psam_sd as ps

SIDE, PIXEL_SIZE = 4096, 0.25


def seconds(function, prepare=tuple, repeats=5):
    """The best wall-clock time."""
    times = []
    for _ in range(repeats):
        argument = prepare()
        start = time.perf_counter()
        function(argument)
        times.append(time.perf_counter() - start)
    return min(times)


def plain_numpy(pixels, nuclei, channels, references):
    """The paper's scores and the mean intensities, as a careful user of NumPy would write them."""
    scaled = []
    for marker in references.markers:
        plane = pixels[channels.index(marker)]
        low, high = float(plane.min()), float(np.percentile(plane, 99, method="lower"))
        table = np.round(255 * np.clip((np.arange(np.iinfo(plane.dtype).max + 1) - low) / max(high - low, 1), 0, 1))
        scaled.append(table.astype(np.uint8)[plane])
    scaled = np.stack(scaled).reshape(len(scaled), -1)
    directions = (references.matrix / np.linalg.norm(references.matrix, axis=1)[:, None]).to_numpy(np.float32)
    maps = np.empty((len(directions), nuclei.size), np.float32)
    for start in range(0, nuclei.size, 1 << 16):
        block = scaled[:, start : start + (1 << 16)].astype(np.float32)
        cosines = directions @ block / np.sqrt(np.einsum("mn,mn->n", block, block) + 1e-20)
        maps[:, start : start + (1 << 16)] = cosines * (cosines >= 0.5 - 1e-6)

    cells, weights = expand_labels(nuclei, round(1 / PIXEL_SIZE)), np.zeros(nuclei.shape, np.float32)
    for label, box in enumerate(ndimage.find_objects(cells), 1):
        nucleus = nuclei[box] == label
        for part in (nucleus, (cells[box] == label) & ~nucleus):
            weights[box] += ndimage.distance_transform_edt(np.pad(part, 1))[1:-1, 1:-1]
    inside = np.flatnonzero(cells)
    parts = 2 * cells.ravel()[inside].astype(np.intp) + (nuclei.ravel()[inside] > 0)
    weights = weights.ravel()[inside]
    scores = [
        np.bincount(parts, plane[inside] * weights) / np.maximum(np.bincount(parts, weights), 1) for plane in maps
    ]
    return np.stack(scores)[:, 2::2].T, [np.bincount(parts, plane.ravel()[inside]) for plane in pixels]


def whole_runs(references, dtype):
    pixels, nuclei, channels = field(references, side=SIDE, dtype=dtype, pixel_size=PIXEL_SIZE)
    fresh = in_memory(pixels, nuclei, channels)

    def run(method):
        return lambda sdata: ps.run(sdata, references, nuclei_key="nuclei", pixel_size=PIXEL_SIZE, method=method)

    run("paper")(sdata := fresh())
    ours = sdata["psam"].obsm["psam_membrane"].to_numpy()
    theirs = plain_numpy(pixels, nuclei, channels, references)[0][:, : ours.shape[1]]
    assert np.median(np.abs(ours - theirs)) < 1e-5, "the baseline does other work"
    plain = seconds(lambda _: plain_numpy(pixels, nuclei, channels, references), repeats=2)
    paper, default = (seconds(run(method), fresh) for method in ("paper", "robust"))
    return {"cells": len(ours), "NumPy": plain, "paper": paper, "default": default, "NumPy / paper": plain / paper}


def cell_means(with_peers):
    pixels, nuclei, channels = field(ps.datasets.colon_references(), side=SIDE, pixel_size=PIXEL_SIZE)
    cells = expand_labels(nuclei, 4)
    fresh, channels_last = in_memory(pixels, cells, channels), np.moveaxis(pixels, 0, -1).copy()
    times = {
        "ps.tl.mean_intensities": seconds(lambda sdata: ps.tl.mean_intensities(sdata, cells_key="nuclei"), fresh),
        "regionprops_table": seconds(
            lambda _: regionprops_table(cells, channels_last, properties=["label", "intensity_mean"])
        ),
    }
    if with_peers:
        import sopa
        import spatialdata

        def with_polygons():
            sdata = fresh()
            sdata["outlines"] = spatialdata.to_polygons(sdata["nuclei"])
            return sdata

        times["sopa.aggregate"] = seconds(
            lambda sdata: sopa.aggregate(sdata, shapes_key="outlines", aggregate_genes=False), with_polygons, 1
        )
        times["spatialdata.aggregate"] = seconds(
            lambda sdata: spatialdata.aggregate(sdata["image"], sdata["nuclei"], agg_func="mean"), fresh, 1
        )
    return pd.Series(times)


if __name__ == "__main__":
    colon, kidney = ps.datasets.colon_references(), kidney_sized_references()
    cases = {
        "13 × 16, uint8": (colon, "uint8"),
        "13 × 16, uint16": (colon, "uint16"),
        "30 × 38, uint8": (kidney, "uint8"),
    }
    print(pd.DataFrame({name: whole_runs(*case) for name, case in cases.items()}).T.round(2).to_string())
    print(cell_means("--peers" in sys.argv).round(3).to_string())
