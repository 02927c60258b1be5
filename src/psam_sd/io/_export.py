"""Results in the formats of other programs."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import pandas as pd
import shapely
from anndata import AnnData
from matplotlib.colors import to_rgb
from spatialdata import SpatialData

from psam_sd import _limits
from psam_sd._errors import InputError, quoted
from psam_sd._sdata import Raster, get_image, get_labels, get_table, known_pixel_size, notes
from psam_sd._sdata.polygons import polygons_in_pixels
from psam_sd._sdata.tables import intensities, link_columns
from psam_sd._sheets import write_sheet
from psam_sd._tiles.outlines import bounding_boxes, outlines
from psam_sd.io._geojson import GEOJSON_SUFFIXES
from psam_sd.io._output import CELL_SUFFIXES, TIFF_SUFFIXES, check_output, draft_of
from psam_sd.io._pyramid import spool, write_pyramid
from psam_sd.tl._cohort import calls, categories, rows_of_sample


def export_cells(
    sdata: SpatialData | AnnData, path: str | Path, *, table_key: str = "psam", overwrite: bool = False
) -> None:
    """Write one row a cell, as `.csv`, `.tsv`, `.xlsx` or `.h5ad`.

    A sheet holds the columns of `obs`, the centroid (`x`, `y`, and `x_um`, `y_um` where the pixel size is known),
    the mean intensity of each channel, and `score:<class>`. An `.h5ad` file holds the whole table.
    """
    table = get_table(sdata, table_key)
    path = check_output(path, CELL_SUFFIXES, overwrite=overwrite)
    if path.suffix.lower() == ".xlsx":
        _limits.WORKBOOK_ROWS.check(table.n_obs, "The table")
    with draft_of(path) as draft:
        if path.suffix.lower() == ".h5ad":
            with anndata.settings.override(allow_write_nullable_strings=True):
                table.write_h5ad(draft, convert_strings_to_categoricals=False)
        else:
            write_sheet(_flat(table), draft)


def export_class_maps(
    sdata: SpatialData, path: str | Path, *, image_key: str | None = None, overwrite: bool = False
) -> None:
    """Write an image's class maps as a pyramidal OME-TIFF, with one named channel a class and the pixel size."""
    results = notes(sdata, "results")
    maps = {note["image"]: key for key, note in results.items() if note["role"] == "class_maps" and key in sdata}
    if not maps:
        raise InputError("The object holds no class maps. ps.run and ps.tl.class_maps make them.")
    source = _choose_image(sdata, list(maps), image_key)
    image = get_image(sdata, maps[source])
    with draft_of(check_output(path, TIFF_SUFFIXES, overwrite=overwrite)) as draft:
        pixels = spool(image.data, draft.parent)
        write_pyramid(draft, pixels, channels=image.channels, pixel_size=known_pixel_size(sdata, source))


def export_outlines(
    sdata: SpatialData,
    path: str | Path,
    *,
    image_key: str | None = None,
    cluster_key: str = "cell_type",
    table_key: str = "psam",
    overwrite: bool = False,
) -> None:
    """Write an image's cells as GeoJSON, which QuPath opens as detections with their classes and colours.

    Coordinates are pixels of the image. Each cell has the measurements `instance_id` and `confidence`.

    Parameters
    ----------
    cluster_key
        The column of `obs` that becomes QuPath's classification.
    """
    table = get_table(sdata, table_key)
    if "samples" not in table.uns.get("psam", {}):
        raise InputError(f"The table {table_key!r} holds no results. Use the table that ps.run adds.")
    classes = categories(table, cluster_key)
    path = check_output(path, GEOJSON_SUFFIXES, overwrite=overwrite)
    samples = table.uns["psam"]["samples"]
    image = get_image(sdata, _choose_image(sdata, list(dict.fromkeys(samples["image_key"])), image_key))
    own = samples[samples["image_key"] == image.key]
    classifications: list[dict[str, Any]] = [{"name": str(name)} for name in classes.cat.categories]
    for classification, color in zip(classifications, table.uns.get(f"{cluster_key}_colors", []), strict=False):
        classification["color"] = [round(255 * part) for part in to_rgb(color)]
    rows = np.any([rows_of_sample(table, sample) for sample in own.index], axis=0) & classes.notna().to_numpy()
    ids = pd.Index(table.obs[link_columns(table).instance][rows].astype(str), dtype=object)
    codes, confidence = classes.cat.codes.to_numpy()[rows], calls(table, "confidence").to_numpy(float)[rows]
    with draft_of(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.write('{"type":"FeatureCollection","features":[')
        for number, (label, geometry) in enumerate(_geometries(sdata, own["cells_key"].iloc[0], image, ids)):
            row = ids.get_loc(label)
            feature = {
                "type": "Feature",
                "geometry": geometry,
                "properties": _properties(label, classifications[codes[row]], confidence[row]),
            }
            file.write(("," if number else "") + "\n" + json.dumps(feature, separators=(",", ":")))
        file.write("\n]}\n")


def _flat(table: AnnData) -> pd.DataFrame:
    parts = [table.obs]
    obsm: Any = table.obsm
    for key, columns in {"spatial": ["x", "y"], "spatial_um": ["x_um", "y_um"]}.items():
        if key in obsm:
            parts.append(pd.DataFrame(obsm[key][:, :2], table.obs_names, columns))
    if table.X is not None or "psam_mpi" in obsm:
        taken = {name for part in parts for name in part.columns}
        parts.append(intensities(table).rename(columns=lambda name: f"mean:{name}" if name in taken else name))
    typed = {
        name.replace("/", "_"): name for name in table.uns.get("psam", {}).get("references", {}).get("classes", [])
    }
    for key in ("psam_membrane", "psam_nucleus"):
        if key in obsm:
            parts.append(obsm[key].rename(columns=lambda name: f"score:{typed.get(name, name)}"))
    return pd.concat(parts, axis=1)


def _choose_image(sdata: SpatialData, choices: list[str], image_key: str | None) -> str:
    """The one image meant. A raw image's name stands for the corrected one that was analysed in its place."""
    results = notes(sdata, "results")
    found = [key for key in choices if image_key in (None, key, results.get(key, {}).get("image"))]
    if len(found) != 1 and image_key not in choices:
        raise InputError(f"One file holds one image. Choose among {quoted(choices)} with image_key= (--image).")
    return image_key if image_key in choices else found[0]


def _geometries(sdata: SpatialData, key: str, image: Raster, ids: pd.Index) -> Iterator[tuple[str, dict[str, Any]]]:
    if key in sdata.shapes:
        names = sdata.shapes[key].index.astype(str)
        for name, polygon in zip(names, polygons_in_pixels(sdata.shapes[key], image), strict=True):
            if name in ids:
                yield name, shapely.geometry.mapping(polygon)
        return
    labels = get_labels(sdata, key, like=image).data
    boxes = bounding_boxes(labels)
    for label, parts in outlines(labels, boxes[boxes.index.astype(str).isin(ids)]):
        kind, coordinates = ("Polygon", parts[0]) if len(parts) == 1 else ("MultiPolygon", parts)
        yield str(label), {"type": kind, "coordinates": coordinates}


def _properties(label: str, classification: dict[str, Any], confidence: float) -> dict[str, Any]:
    measurements = {} if np.isnan(confidence) else {"confidence": round(float(confidence), 4)}
    # QuPath's measurements are numbers, so an id that is text becomes the object's name.
    identity = {"measurements": {"instance_id": int(label), **measurements}} if label.isdigit() else {"name": label}
    return {"objectType": "detection", "classification": classification, "measurements": measurements, **identity}
