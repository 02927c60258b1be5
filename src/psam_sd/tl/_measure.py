"""Measure the cells of one image: all the work that needs its pixels."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique
from scipy import sparse
from spatialdata import SpatialData

from psam_sd._logging import logger
from psam_sd._sdata import Raster, nuclear_channels
from psam_sd._sdata.identity import fingerprint
from psam_sd._sdata.samples import Sample
from psam_sd._tiles import compute
from psam_sd._tiles.census import census
from psam_sd._tiles.measure import HOT, MEMBRANE, NUCLEUS, PixelScoring, Sums, measure_tasks
from psam_sd.pp._artefacts import artefact_mask
from psam_sd.pp._normalize import get_scaling
from psam_sd.seg._expand import grown_radius
from psam_sd.tl._quality import quality
from psam_sd.tl._settings import Settings, percentile_comparison


@dataclass
class Measurements:
    """One row a cell, sorted by id."""

    made_from: str
    channels: list[str]
    columns: dict[str, np.ndarray]
    """What goes into `obs`."""
    means: dict[str, np.ndarray]
    """(n, c) by `whole`, `nucleus` and `membrane`."""
    hot: sparse.csr_matrix
    """(n, 2c) What hot pixels add to the means of the whole cell, then to those of the nucleus."""
    spatial: np.ndarray
    scores: np.ndarray | None
    """(n, k) with the membrane classes first, where the method scores pixels."""

    @cached_property
    def checksum(self) -> str:
        """By which to tell that a table still holds these values."""
        hot = self.hot.sorted_indices()
        arrays = [self.columns["instance_id"], self.spatial, *(self.means[name] for name in sorted(self.means))]
        arrays += [hot.indptr, hot.indices, hot.data]
        digest = hashlib.sha256()
        for array in arrays if self.scores is None else [*arrays, self.scores]:
            digest.update(np.ascontiguousarray(array, np.float32).ravel().data)
        return digest.hexdigest()[:32]


def measurement_fingerprint(sdata: SpatialData, sample: Sample, settings: Settings) -> str:
    # Calibrated scores come from the table, so new references need no pixels.
    scored = None if settings.method.calibrated else (settings.text, settings.channels(sample.image))
    return fingerprint(
        sample.image, sample.nuclei, sample.cells, artefact_mask(sdata, sample.image), settings.method, scored
    )


def channel_names(image: Raster) -> list[str]:
    return list(make_index_unique(pd.Index(image.channels), "_"))


def measure(sdata: SpatialData, sample: Sample, settings: Settings) -> Measurements:
    image, nuclei, cells, method = sample.image, sample.nuclei, sample.cells, settings.method
    assert cells is not None
    marks = artefact_mask(sdata, image)
    cycles = nuclear_channels(image) if method.checks_quality else []
    cycles = cycles if len(cycles) > 1 else []
    scoring = None if method.calibrated else _pixel_scoring(sdata, image, settings)
    owners, deepest = _pair(sdata, sample)
    tasks = measure_tasks(
        image.data,
        cells.data,
        nuclei.data if nuclei else None,
        marks.data if marks else None,
        owners=owners,
        deepest=deepest,
        cycles=cycles,
        scoring=scoring,
    )
    sums = compute(tasks, label=f"Measuring {image.key}")
    if not len(sums["ids"]):
        logger.warning(f"{image.key}: there are no nuclei or cells, so the table has no rows for it.")
    area = sums["pixels"].sum(axis=1)
    centroids = np.stack([sums["x"].sum(axis=1) / area, sums["y"].sum(axis=1) / area, np.ones(len(area))])
    # Without nuclei there are no compartments, and the whole cell stands for both.
    nucleus = NUCLEUS if nuclei else MEMBRANE
    floors = get_scaling(sdata, image, method, cycles)["floor"] if cycles else np.empty(0)
    columns = {
        "instance_id": sums["ids"].astype(np.int64),
        "area": area.astype(np.int64),
        "nucleus_area": sums["pixels"][:, NUCLEUS].astype(np.int64),
        **quality(sums, cycles, floors),
    }
    parts = {"whole": [MEMBRANE, NUCLEUS], "nucleus": [nucleus], "membrane": [MEMBRANE]}
    return Measurements(
        measurement_fingerprint(sdata, sample, settings),
        channel_names(image),
        columns,
        {name: means(sums, compartments) for name, compartments in parts.items()},
        sparse.hstack([_hot_excess(sums, parts[name]) for name in ("whole", "nucleus")], format="csr"),
        (image.affine() @ centroids)[:2].T,
        _scores(sums["scores"], scoring.n_membrane, nucleus) if scoring else None,
    )


def _pixel_scoring(sdata: SpatialData, image: Raster, settings: Settings) -> PixelScoring:
    membrane, nucleus = (settings.references.classes_in(compartment) for compartment in ("membrane", "nucleus"))
    comparison = percentile_comparison(sdata, image, settings, [*membrane, *nucleus])
    return PixelScoring(settings.channels(image), comparison, len(membrane), settings.method.cut)


def _pair(sdata: SpatialData, sample: Sample) -> tuple[tuple[np.ndarray, np.ndarray] | None, int]:
    """Which cell owns each nucleus, unless they share their ids, and how deep a pixel can lie in its compartment."""
    nuclei, cells = sample.nuclei, sample.cells
    assert cells is not None
    if nuclei and (radius := grown_radius(sdata, cells, nuclei)):
        return None, max(_deepest(nuclei), radius + 1)
    if nuclei is None:
        return None, _deepest(cells)
    counted = census(cells.data, nuclei.data)
    ids, owners = counted.owners()
    bare, loose = len(counted.cell_areas()) - len(np.unique(owners[owners > 0])), int((owners == 0).sum())
    if bare or loose:
        logger.info(
            f"{sample.image.key}: {bare} cells have no nucleus, and {loose} nuclei have no cell and get no row."
        )
    return None if (ids == owners).all() else (ids, owners), _deepest(cells)


def _deepest(mask: Raster) -> int:
    """No shape is deeper than the disc of its area."""
    return int(np.sqrt(census(mask.data).cell_areas().max(initial=0) / np.pi)) + 2


def means(sums: Sums, compartments: Sequence[int] = (MEMBRANE, NUCLEUS)) -> np.ndarray:
    """The mean (n, c) of each channel over some compartments together."""
    total, count = _total(sums["sums"], compartments), _total(sums["pixels"], compartments)[:, None]
    if "missing" in sums:
        count = count - _total(sums["missing"], compartments)
    total /= np.maximum(count, 1)
    return total


def _total(values: np.ndarray, compartments: Sequence[int]) -> np.ndarray:
    first, *others = (values[:, compartment] for compartment in compartments)
    return first + others[0] if others else first.copy()


def _hot_excess(sums: Sums, compartments: Sequence[int]) -> sparse.csr_matrix:
    """How much higher each mean (n, c) is for its hot pixels."""
    rows = np.searchsorted(sums["ids"], sums["hot"]["ids"])
    own: Sums = {name: sums[name][rows] for name in ("sums", "pixels", "missing") if name in sums}
    cool = own | {"sums": own["sums"] - sums["hot"]["sums"], "pixels": own["pixels"] - sums["flagged"][rows, :, HOT]}
    excess = sparse.coo_matrix(means(own, compartments) - means(cool, compartments))
    return sparse.csr_matrix((excess.data, (rows[excess.row], excess.col)), (len(sums["ids"]), excess.shape[1]))


def _scores(sums: np.ndarray, n_membrane: int, nucleus: int) -> np.ndarray:
    weights = np.maximum(sums[..., -1:], 1e-9)
    return np.hstack(
        [sums[:, MEMBRANE, :n_membrane] / weights[:, MEMBRANE], sums[:, nucleus, n_membrane:-1] / weights[:, nucleus]]
    )
