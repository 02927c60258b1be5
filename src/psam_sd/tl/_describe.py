"""The `obs` of the table, and the list of its samples."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from spatialdata import SpatialData

from psam_sd._errors import InputError, quoted
from psam_sd._sdata import known_pixel_size, notes
from psam_sd._sdata.pixel_size import working_pixel_size
from psam_sd._sdata.polygons import shape_ids
from psam_sd._sdata.samples import Sample, sample_name
from psam_sd.pp._tissue_mask import get_tissue
from psam_sd.tl._measure import Measurements
from psam_sd.tl._places import named_outlines, names_at, tissue_areas
from psam_sd.tl._settings import Settings
from psam_sd.tl._table import cell_columns, used_categorical


def describe(
    sdata: SpatialData,
    samples: Sequence[Sample],
    measured: Sequence[Measurements],
    settings: Settings,
    samples_keys: Sequence[str | None],
    annotation_keys: Sequence[Sequence[str]],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """One row a cell, and one row a sample."""
    rows: dict[str, dict[str, object]] = {}
    sample_codes, outside, annotations, ids, cell_names = [], [], [], [], []
    metadata: list[dict[str, object]] = []
    for sample, one, cores_key, keys in zip(samples, measured, samples_keys, annotation_keys, strict=True):
        image, name = sample.image, sample_name(sdata, sample.image.key)
        outlines, cores = named_outlines(sdata, [cores_key] if cores_key else [], image)
        core_of_cell = names_at(one.spatial, image, outlines, cores) if cores_key else np.full(len(one.spatial), None)
        outside.append(pd.isna(core_of_cell) & bool(cores_key))
        areas = tissue_areas(get_tissue(sdata, image, settings.method.name), outlines, cores)
        areas = (areas.drop("") if cores_key and not outside[-1].any() else areas).rename({"": name})
        if repeated := [core for core in areas.index if core in rows]:
            raise InputError(f"Two images have the samples {quoted(repeated)}. Give each sample a name of its own.")
        codes = np.full(len(one.spatial), len(rows))
        if cores_key:
            codes += np.maximum(areas.index.get_indexer(core_of_cell), 0)
        sample_codes.append(codes)
        rows |= {core: _sample_row(sdata, sample, area) for core, area in areas.items()}
        metadata += _metadata(sdata, name, cores_key, areas.index)
        if keys:
            annotations.append(names_at(one.spatial, image, *named_outlines(sdata, keys, image)))
        else:
            annotations.append(np.full(len(one.spatial), None))
        ids.append(_instance_ids(sdata, sample, one.columns["instance_id"]))
        cell_names += [f"{name}_{instance}" for instance in ids[-1].tolist()]

    obs = cell_columns(measured, np.concatenate(outside))
    obs["instance_id"] = np.concatenate(ids)
    regions = [sample.cells.key for sample in samples if sample.cells]
    obs["region"] = pd.Categorical.from_codes(
        np.repeat(range(len(samples)), [len(one.spatial) for one in measured]), regions
    )
    obs["sample"] = used_categorical(np.concatenate(sample_codes), list(rows))
    if any(annotation_keys):
        found = np.concatenate(annotations)
        obs["annotation"] = pd.Categorical(np.where(pd.isna(found), "unannotated", found))
    for column, values in pd.DataFrame(metadata).items():
        obs[column if column not in obs else f"sample_{column}"] = pd.Categorical(values)[np.concatenate(sample_codes)]
    obs.index = pd.Index(cell_names, dtype=object)
    return obs, pd.DataFrame.from_dict(rows, orient="index")


def micrometres(sdata: SpatialData, samples: Sequence[Sample], measured: Sequence[Measurements]) -> np.ndarray | None:
    """The centroids in micrometres; NaN for images of unknown pixel size, and None if that is all of them."""
    sizes = [known_pixel_size(sdata, sample.image.key) for sample in samples]
    if not any(sizes):
        return None
    units = [np.sqrt(abs(np.linalg.det(sample.image.affine()))) for sample in samples]
    return np.concatenate(
        [one.spatial * (size or np.nan) / unit for one, size, unit in zip(measured, sizes, units, strict=True)]
    )


def _metadata(sdata: SpatialData, name: str, cores_key: str | None, samples: pd.Index) -> list[dict[str, object]]:
    """What the sample sheet says of an image, and what the columns of its cores say of each."""
    shared = notes(sdata, "sample_sheet").get(name, {}).get("metadata", {})
    by_core = {}
    if cores_key and "name" in (cores := sdata.shapes[cores_key]):
        columns = pd.DataFrame(cores).drop(columns=["geometry", "radius"], errors="ignore").drop_duplicates("name")
        by_core = columns.set_index(columns.pop("name").astype(str)).to_dict("index")
    return [shared | by_core.get(sample, {}) for sample in samples]


def _sample_row(sdata: SpatialData, sample: Sample, tissue_area: int) -> dict[str, object]:
    return {
        "image_key": sample.image.key,
        "cells_key": sample.cells_key or "",
        "nuclei_key": sample.nuclei_key or "",
        "pixel_size": working_pixel_size(sdata, sample.image.key),
        "pixel_size_estimated": known_pixel_size(sdata, sample.image.key) is None,
        "tissue_area": tissue_area,
    }


def _instance_ids(sdata: SpatialData, sample: Sample, ids: np.ndarray) -> np.ndarray:
    """Cells that are held as shapes are known by their index, whatever ids they were drawn with."""
    if sample.cells is None or sample.cells.key not in sdata.shapes:
        return ids
    shapes = sdata.shapes[sample.cells.key]
    return shapes.index.to_numpy()[pd.Index(shape_ids(shapes)).get_indexer(ids)]
