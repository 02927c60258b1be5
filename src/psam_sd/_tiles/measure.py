"""The second pass over an image: everything that is summed by cell.

Sums add up across tiles, so no tile owns a cell, and the image needs no halo.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from psam_sd._kernels.blocks import as_pixels
from psam_sd._kernels.depth import depths
from psam_sd._kernels.pack import Packing
from psam_sd._kernels.pixels import sum_similarities
from psam_sd._kernels.runs import Runs, find_runs, number_runs, sum_runs
from psam_sd._kernels.similarity import Comparison
from psam_sd._tiles.graph import Tile, tile_tasks

# The values of an artefact mask.
BRIGHT, HOT, EXCLUDED = 1, 2, 3
MEMBRANE, NUCLEUS = 0, 1

Sums = dict[str, Any]


@dataclass(frozen=True)
class PixelScoring:
    """How to score each pixel, with the membrane classes first."""

    channels: list[int]
    comparison: Comparison
    n_membrane: int
    cut: float


def measure_tasks(
    image: da.Array,
    cells: da.Array,
    nuclei: da.Array | None = None,
    artefacts: da.Array | None = None,
    *,
    owners: tuple[np.ndarray, np.ndarray] | None = None,
    deepest: int = 0,
    cycles: Sequence[int] = (),
    scoring: PixelScoring | None = None,
) -> Delayed:
    """Sums for each cell, sorted by `ids`, of shape (cells, compartment, ...).

    `pixels`, `x`, `y`: of its pixels. `sums`, `missing`: of each channel, and its NaN pixels. `flagged`: pixels by
    artefact value. `hot`: the `ids` of the few cells with hot pixels, and those pixels' `sums`.
    `products`: of the channels `cycles` with the first
    of them, then with themselves. `scores`: weighted similarities, then the weights.

    `owners` maps nuclei to cells, where their ids differ. No pixel lies more than `deepest` inside its cell.
    """
    masks = {"cells": cells, "nuclei": nuclei, "artefacts": artefacts}
    present = {name: mask for name, mask in masks.items() if mask is not None}
    halo = deepest if scoring else 0
    return tile_tasks(
        _measure,
        image,
        *present.values(),
        halo=[0, *(0 if name == "artefacts" else halo for name in present)],
        combine=_add_up,
        names=list(present),
        margin=halo,
        owners=owners,
        cycles=list(cycles),
        scoring=scoring,
    )


def _measure(
    tile: Tile,
    image: np.ndarray,
    *blocks: np.ndarray,
    names: list[str],
    margin: int,
    owners: Any,
    cycles: list[int],
    scoring: PixelScoring | None,
) -> Sums:
    masks = dict(zip(names, blocks, strict=True))
    image, core = as_pixels(image), tile.core(margin)
    cells, flags = masks["cells"], masks.get("artefacts")
    in_nucleus = _in_own_nucleus(cells, masks["nuclei"], owners) if "nuclei" in masks else np.zeros(cells.shape, bool)
    runs = find_runs(cells[core], in_nucleus[core], *([] if flags is None else [flags]))
    ids, rows = number_runs(cells[core][runs.y, runs.start])
    groups = 2 * rows + in_nucleus[core][runs.y, runs.start]
    n_groups, length = 2 * len(ids), runs.stop - runs.start
    flag = np.zeros_like(groups) if flags is None else flags[runs.y, runs.start].astype(np.int64)

    sums: Sums = {
        "pixels": np.bincount(groups, length, n_groups),
        "x": np.bincount(groups, length * (tile.x + (runs.start + runs.stop) / 2), n_groups),
        "y": np.bincount(groups, length * (tile.y + runs.y + 0.5), n_groups),
        "flagged": np.bincount(4 * groups + flag, length, 4 * n_groups).reshape(-1, 4),
    }
    if scoring:
        regions = np.multiply(cells, 2, dtype=np.uint32 if cells.max() < 2**31 else np.uint64)
        regions += in_nucleus
        weights = np.ascontiguousarray(depths(regions)[core])
        n_classes = len(scoring.comparison.references)
        spans = [(0, scoring.n_membrane if "nuclei" in masks else n_classes), (scoring.n_membrane, n_classes)]
        classes = np.tile(np.array(spans), (len(ids), 1))
        pack = Packing(runs, tile.width)
        spectra, (weights,) = pack(image, scoring.channels), pack(weights[None], [0])
        sums["scores"] = sum_similarities(spectra, weights, pack.runs, groups, classes, scoring.comparison, scoring.cut)
    if image.dtype == np.float32:
        sums["missing"] = np.zeros((n_groups, len(image)))
        if not (finite := np.isfinite(image)).all():
            sums["missing"] = sum_runs((~finite).view(np.uint8), runs, groups, n_groups)
            image = np.where(finite, image, np.float32(0))
    sums["sums"] = sum_runs(image, runs, groups, n_groups)
    hot = flag == HOT
    hot_rows, hot_places = number_runs(rows[hot])
    hot_sums = sum_runs(image, Runs(*(part[hot] for part in runs)), 2 * hot_places + groups[hot] % 2, 2 * len(hot_rows))
    if cycles:
        stains = image[cycles].astype(np.float32)
        sums["products"] = np.hstack(
            [sum_runs(stains * other, runs, groups, n_groups) for other in (stains[0], stains)]
        )
    return _by_cell(ids, sums) | {"hot": _by_cell(ids[hot_rows], {"sums": hot_sums})}


def _by_cell(ids: np.ndarray, sums: Sums) -> Sums:
    # Sums are taken in float64. Keeping them so would double the memory of a slide's millions of cells.
    kept = {
        name: values.astype(float if name in ("x", "y", "products") else np.float32) for name, values in sums.items()
    }
    return {"ids": ids} | {name: values.reshape(len(ids), 2, *values.shape[1:]) for name, values in kept.items()}


def _in_own_nucleus(cells: np.ndarray, nuclei: np.ndarray, owners: tuple[np.ndarray, np.ndarray] | None) -> np.ndarray:
    if owners is not None:
        inside = nuclei != 0
        runs = find_runs(nuclei)
        cell_of_run = owners[1][np.searchsorted(owners[0], nuclei[runs.y, runs.start])]
        nuclei = np.zeros_like(nuclei)
        nuclei[inside] = cell_of_run.repeat(runs.stop - runs.start)
    return (nuclei == cells) & (cells != 0)


def _add_up(parts: list[Sums]) -> Sums:
    ids, _ = number_runs(np.concatenate([part["ids"] for part in parts]))
    arrays = {name: values for name, values in parts[0].items() if name not in ("ids", "hot")}
    total = {name: np.zeros((len(ids), *values.shape[1:]), values.dtype) for name, values in arrays.items()}
    for part in parts:
        rows = np.searchsorted(ids, part["ids"])
        for name, values in total.items():
            values[rows] += part[name]
    return {"ids": ids} | total | ({"hot": _add_up([part["hot"] for part in parts])} if "hot" in parts[0] else {})
