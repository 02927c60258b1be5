"""The calibration of each batch, as a table keeps it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from anndata import AnnData, read_zarr
from spatialdata import SpatialData

from psam_sd._errors import InputError, quoted
from psam_sd._kernels.calibration import Calibration
from psam_sd._sdata import get_table
from psam_sd.references import References
from psam_sd.tl._settings import as_json

COMPARTMENTS = ("membrane", "nucleus")
# A batch's calibration as `uns` holds it: `batch`, `fitted_on`, and the fields of a Calibration by compartment.
Stored = dict[str, Any]
CalibrationSource: TypeAlias = SpatialData | AnnData | str | Path


class Joined(NamedTuple):
    """The fields of a `Calibration` that pixels need, for all markers and with the classes in their order."""

    background: np.ndarray
    spread: np.ndarray
    references: np.ndarray
    typical: np.ndarray
    ignored: np.ndarray


def markers_of(references: References, compartment: str) -> np.ndarray:
    """Which markers the classes of a compartment use."""
    return references.matrix.loc[references.classes_in(compartment)].to_numpy().any(axis=0)


def reference_arrays(references: References, compartment: str) -> tuple[np.ndarray, np.ndarray]:
    """The levels and the ignored markers of a compartment's classes, over its own markers."""
    classes, used = references.classes_in(compartment), markers_of(references, compartment)
    levels, ignored = (frame.loc[classes].to_numpy()[:, used] for frame in (references.matrix, references.ignored))
    return levels, ignored.copy("C")


def by_compartment(stored: Stored) -> dict[str, Calibration]:
    """The calibration of each compartment that has classes."""
    return {
        part: Calibration(*(np.ascontiguousarray(stored[part][name]) for name in Calibration._fields))
        for part in COMPARTMENTS
        if part in stored
    }


def over_all_markers(references: References, calibrations: Mapping[str, Calibration]) -> Joined:
    """Join the compartments' calibrations. Where both use a marker, the membrane's scale is the one that stays."""
    background, spread = np.zeros((2, len(references.markers)))
    directions, typical = np.zeros((2, *references.matrix.shape), np.float32)
    joined = Joined(background, spread, directions, typical, references.ignored.to_numpy().copy("C"))
    for compartment in reversed(COMPARTMENTS):
        if (own := calibrations.get(compartment)) is not None:
            used = markers_of(references, compartment)
            cells = np.ix_((references.compartments == compartment).to_numpy(), used)
            joined.background[used], joined.spread[used] = own.background, own.spread
            joined.references[cells], joined.typical[cells] = own.references, own.typical
            joined.ignored[cells] = own.ignored
    return joined


def stored_calibrations(table: AnnData | None, references: References) -> dict[str, Stored]:
    """A table's calibrations by batch, if they were fitted for these references."""
    noted = {} if table is None else table.uns.get("psam", {})
    if noted.get("params", {}).get("method") != "robust" or "calibration" not in noted:
        return {}
    if as_json(noted["references"]) != as_json(references):
        return {}
    return {str(stored["batch"]): stored for stored in noted["calibration"].values()}


def borrowed_calibrations(
    source: CalibrationSource, table_key: str, references: References, batches: Sequence[str]
) -> dict[str, Stored]:
    """The calibration of an earlier run for each batch."""
    if isinstance(source, str | Path):
        if not (folder := Path(source) / "tables" / table_key).is_dir():
            raise InputError(
                f"'{source}' is not a store with a table {table_key!r}, so it has no calibration to reuse."
            )
        source = read_zarr(folder)
    found = stored_calibrations(get_table(source, table_key), references)
    if not found:
        raise InputError(
            "The calibration was not fitted by the default method for these references. Use its own, or leave it out."
        )
    if len(found) > 1 and (unknown := set(batches) - set(found)):
        raise InputError(f"The calibration has the batches {quoted(found)}, and not {quoted(sorted(unknown))}.")
    return {batch: {**found.get(batch, next(iter(found.values()))), "batch": batch} for batch in batches}
