import json

import anndata
import dask.array as da
import numpy as np
import openpyxl
import pandas as pd
import pytest
import shapely
import tifffile
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import psam_sd as ps
from psam_sd._sdata import get_image, known_pixel_size
from psam_sd._sdata.polygons import draw_polygons
from psam_sd._tiles.outlines import bounding_boxes, outlines
from psam_sd.cli import main


@pytest.fixture(scope="module")
def typed():
    sdata = ps.datasets.tissue(shape=(150, 600))
    table = ps.datasets.tissue_references().to_frame().replace({"class": {"B cell": "=1+1", "Macrophage": "Mono/Mac"}})
    ps.run(sdata, ps.References(table), nuclei_key="tissue_true_nuclei")
    return sdata


def test_cells_as_sheets_keep_names_as_text(typed, tmp_path):
    table = typed["psam"]
    for suffix in ("csv", "xlsx", "h5ad"):
        ps.io.export_cells(typed, tmp_path / f"cells.{suffix}")
    cells = pd.read_csv(tmp_path / "cells.csv")
    assert cells["cell_type"].tolist() == [name.replace("=", "'=") for name in table.obs["cell_type"]]
    np.testing.assert_allclose(cells[list(table.var_names)], table.X, rtol=1e-6)
    np.testing.assert_allclose(cells[["x_um", "y_um"]], table.obsm["spatial_um"])
    np.testing.assert_allclose(cells["score:Mono/Mac"], table.obsm["psam_membrane"]["Mono_Mac"], rtol=1e-6)
    fields = [field for row in openpyxl.load_workbook(tmp_path / "cells.xlsx").active for field in row]
    assert {field.data_type for field in fields if field.value == "=1+1"} == {"s"}
    assert anndata.read_h5ad(tmp_path / "cells.h5ad").obs["cell_type"].tolist() == table.obs["cell_type"].tolist()


def test_class_maps_as_a_pyramid(typed, tmp_path):
    ps.io.export_class_maps(typed, tmp_path / "maps.ome.tif")
    expected = get_image(typed, "tissue_class_maps")
    full, half = (level.asarray() for level in tifffile.TiffFile(tmp_path / "maps.ome.tif").series[0].levels)
    np.testing.assert_array_equal(full, expected.data)
    np.testing.assert_allclose(half, full.reshape(len(full), 75, 2, 300, 2).mean(axis=(2, 4)), atol=0.5)
    sdata = ps.io.read_image(tmp_path / "maps.ome.tif")
    assert (get_image(sdata).channels, known_pixel_size(sdata, "maps")) == (expected.channels, 0.5)


def test_outlines_give_back_the_cells_with_their_classes(typed, tmp_path):
    ps.io.export_outlines(typed, tmp_path / "cells.geojson")
    features = json.loads((tmp_path / "cells.geojson").read_text())["features"]
    ids = np.array([feature["properties"]["measurements"]["instance_id"] for feature in features], np.uint32)
    polygons = np.array([shapely.geometry.shape(feature["geometry"]) for feature in features])
    np.testing.assert_array_equal(draw_polygons(polygons, ids, (150, 600)), typed["tissue_cells"].data)
    types = typed["psam"].obs.set_index("instance_id")["cell_type"]
    colors = dict(zip(types.cat.categories, typed["psam"].uns["cell_type_colors"], strict=True))
    for label, feature in zip(ids, features, strict=True):
        stated = feature["properties"]["classification"]
        assert (stated["name"], "#" + bytes(stated["color"]).hex()) == (types[label], colors[types[label]])


@given(seed=st.integers(0, 1000))
def test_outlines_are_valid_and_exact_for_holes_parts_and_seams(monkeypatch, seed):
    monkeypatch.setattr("psam_sd._tiles.graph.TILE", 8)
    labels = np.random.default_rng(seed).choice(np.array([0, 5, 5, 4_000_000_000], np.uint32), (11, 13))
    lazy = da.from_array(labels, chunks=5)
    traced = dict(outlines(lazy, bounding_boxes(lazy)))
    y, x = np.indices(labels.shape) + 0.5
    assert set(traced) == {5, 4_000_000_000}
    for label, parts in traced.items():
        polygon = shapely.geometry.shape({"type": "MultiPolygon", "coordinates": parts})
        assert polygon.is_valid
        np.testing.assert_array_equal(shapely.contains_xy(polygon, x, y), labels == label)


def test_the_command_writes_from_a_store_and_replaces_nothing(typed, tmp_path):
    typed.write(tmp_path / "typed.zarr", update_sdata_path=False)
    files = {"--cells": "a.h5ad", "--outlines": "a.geojson", "--class-maps": "a.ome.tif"}
    arguments = [
        "export",
        str(tmp_path / "typed.zarr"),
        *(f"{option}={tmp_path / name}" for option, name in files.items()),
    ]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    assert {path.name for path in tmp_path.iterdir()} == {"typed.zarr", *files.values()}
    (tmp_path / "a.h5ad").write_text("mine")
    assert "already exists" in CliRunner().invoke(main, arguments).output
    assert (tmp_path / "a.h5ad").read_text() == "mine"


def test_the_command_writes_all_or_nothing(typed, tmp_path):
    typed.write(tmp_path / "typed.zarr", update_sdata_path=False)
    arguments = [f"--outlines={tmp_path}/a.geojson", f"--cells={tmp_path}/a.csv", f"--class-maps={tmp_path}/a.tif"]
    result = CliRunner().invoke(main, ["export", str(tmp_path / "typed.zarr"), *arguments, "--image=other"])
    assert "Choose among" in result.output
    assert [path.name for path in tmp_path.iterdir()] == ["typed.zarr"]


def test_results_that_were_joined_to_a_table_are_exported_and_not_its_own_columns(tmp_path):
    sdata = ps.datasets.tissue(shape=(128, 128))
    sdata["truth"].obs["confidence"] = "sure"
    sdata["truth"].obs["sample"] = "my name for it"
    ps.run(sdata, ps.datasets.tissue_references(), cells_key="tissue_true_cells", table_key="truth")
    table = sdata["truth"]
    table.uns["psam_cell_type_colors"] = ["teal"] * len(table.obs["psam_cell_type"].cat.categories)
    ps.io.export_outlines(sdata, tmp_path / "a.geojson", table_key="truth", cluster_key="psam_cell_type")
    cells = [feature["properties"] for feature in json.loads((tmp_path / "a.geojson").read_text())["features"]]
    confidences = {cell["measurements"]["instance_id"]: cell["measurements"]["confidence"] for cell in cells}
    assert confidences == pytest.approx(table.obs.set_index("instance_id")["psam_confidence"].to_dict(), abs=1e-4)
    assert cells[0]["classification"]["color"] == [0, 128, 128]
    ps.io.export_cells(sdata, tmp_path / "a.csv", table_key="truth")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "a.csv")["CD3"], table.obsm["psam_mpi"]["CD3"], rtol=1e-6)


def test_an_unknown_format_or_image_is_refused(typed, tmp_path):
    with pytest.raises(ps.InputError, match="which format"):
        ps.io.export_cells(typed, tmp_path / "cells.xls")
    with pytest.raises(ps.InputError, match="Choose among 'tissue'"):
        ps.io.export_outlines(typed, tmp_path / "a.geojson", image_key="other")


def test_cells_held_as_polygons_are_typed_and_exported_under_their_own_names(typed, tmp_path):
    ps.io.export_outlines(typed, tmp_path / "cells.geojson")
    shapes = ps.io.read_labels(tmp_path / "cells.geojson")
    sdata = ps.datasets.tissue(shape=(150, 600))
    sdata["polygons"] = shapes.rename(index="cell {}".format)
    ps.run(sdata, ps.datasets.tissue_references(), cells_key="polygons")
    assert sorted(sdata["psam"].obs["area"]) == sorted(typed["psam"].obs["area"])
    ps.io.export_outlines(sdata, tmp_path / "again.geojson")
    again = ps.io.read_labels(tmp_path / "again.geojson")
    assert shapely.equals(again.geometry.to_numpy(), shapes.geometry.to_numpy()).all()
    features = json.loads((tmp_path / "again.geojson").read_text())["features"]
    assert [feature["properties"]["name"] for feature in features] == list(sdata["polygons"].index)
