"""Score the cells of a table by the default method, with one calibration for each batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from anndata import AnnData
from spatialdata import SpatialData

from psam_sd._errors import InputError, closest, quoted
from psam_sd._kernels.calibration import PixelLevels, fit
from psam_sd._sdata import notes
from psam_sd._sdata.samples import Sample, sample_name
from psam_sd._sheets import find_column, plain
from psam_sd.references import References
from psam_sd.tl._calibrations import COMPARTMENTS, Stored, by_compartment, markers_of, reference_arrays
from psam_sd.tl._table import in_blocks, spectra

# A class of one in a thousand still has fifty cells among these.
_MOST_CELLS = 50_000


class Member(NamedTuple):
    """What an image brings to its batch. Its cells follow those of the image before it in the table."""

    batch: str
    checksum: str
    n_cells: int
    has_nuclei: bool
    pixels: PixelLevels


def batch_names(sdata: SpatialData, samples: Sequence[Sample], batch_key: str | None) -> list[str]:
    names = [sample_name(sdata, sample.image.key) for sample in samples]
    if batch_key == "sample":
        return names
    rows = [notes(sdata, "sample_sheet").get(name, {}).get("metadata", {}) for name in names]
    columns = [find_column(row, [plain(batch_key or "batch")]) for row in rows]
    if batch_key is not None and None in columns:
        lacking = [name for name, column in zip(names, columns, strict=True) if column is None]
        raise InputError(
            f"The sample sheet gives no {batch_key!r} for {quoted(lacking)}. {closest(batch_key, ['sample', *rows[0]])}"
        )
    return ["all" if column is None else str(row[column]) for row, column in zip(rows, columns, strict=True)]


def score_batches(
    table: AnnData, references: References, channels: list[int], members: list[Member], frozen: dict[str, Stored]
) -> tuple[np.ndarray, list[Stored]]:
    """The scores (n, k) with the membrane classes first, and each batch's calibration, fitted unless it is `frozen`."""
    starts = np.cumsum([0, *(member.n_cells for member in members)])
    batches: dict[str, list[int]] = {}
    for position, member in enumerate(members):
        batches.setdefault(member.batch, []).append(position)
    used = {part: markers_of(references, part) for part in COMPARTMENTS}
    scores, calibrations = np.zeros((table.n_obs, len(references.classes)), np.float32), []
    for batch, positions in batches.items():
        rows = np.concatenate([np.arange(starts[position], starts[position + 1]) for position in positions])
        stored = frozen.get(batch) or _fit(table, references, channels, [members[i] for i in positions], rows)
        calibrations.append(stored)
        rules = by_compartment(stored)
        for some in (rows[block] for block in in_blocks(len(rows))):
            found = spectra(table, some, channels)
            scores[some] = np.hstack([rule.score(found[part][:, used[part]]) for part, rule in rules.items()])
    return scores, calibrations


def _fit(
    table: AnnData, references: References, channels: list[int], members: list[Member], rows: np.ndarray
) -> Stored:
    """Fit each compartment on an even sample of the good cells, and on the images' pixel levels."""
    counts = np.array([member.n_cells for member in members])
    pixels = np.average(np.array([member.pixels for member in members]), axis=0, weights=counts + 1e-9)
    good = np.flatnonzero(table.obs["qc_pass"].to_numpy()[rows])
    good = good[:: len(good) // _MOST_CELLS + 1]
    whole, nuclear = (table.obs[name].to_numpy()[rows[good]] for name in ("area", "nucleus_area"))
    has_nuclei = np.repeat([member.has_nuclei for member in members], counts)[good]
    areas = {"membrane": whole, "nucleus": np.where(has_nuclei, nuclear, whole)}
    stored: Stored = {"batch": members[0].batch, "fitted_on": np.array([one.checksum for one in members], dtype=object)}
    for compartment, values in spectra(table, rows[good], channels).items():
        if (used := markers_of(references, compartment)).any():
            # Cells that were never imaged say nothing of the background.
            kept = values.any(axis=1) & (areas[compartment] > 0)
            area = float(np.median(areas[compartment][kept])) if kept.any() else 1.0
            levels, ignored = reference_arrays(references, compartment)
            found = fit(values[kept][:, used], levels, ignored, PixelLevels(*pixels[:, used]), area)
            stored[compartment] = found._asdict()
    return stored
