"""Several samples, calibrations, and tables that the user has had a hand in."""

import numpy as np
import pandas as pd
import pytest
import spatialdata
import squidpy as sq
from anndata import AnnData
from scenes import CHANNELS, REFERENCES, cohort, discs, make, run_cohort, typed, types
from scipy import sparse
from spatialdata.models import Image2DModel, TableModel

import psam_sd as ps

PIXELS, NUCLEI, CELLS, NAMES = discs()


def scores(sdata, sample):
    table = sdata["psam"]
    return table.obsm["psam_membrane"][table.obs["sample"] == sample]


def test_samples_with_like_names_and_other_channel_orders():
    names = ["fov1", "fov10", "fov1_duplicate"]
    sdata = cohort(*names)
    sdata["fov10"] = Image2DModel.parse(PIXELS[::-1], c_coords=CHANNELS[::-1])
    with pytest.raises(ps.InputError, match="'fov1', 'fov10', 'fov1_duplicate'"):
        ps.run(sdata, REFERENCES)
    run_cohort(sdata, *names)
    obs = sdata["psam"].obs
    assert list(types(sdata)) == 3 * list(NAMES)
    assert list(obs["region"]) == [f"{name}_cells" for name in obs["sample"]]
    np.testing.assert_allclose(sdata["psam"].layers["nucleus"][64], PIXELS[:, NUCLEI == 1].mean(axis=1), rtol=1e-6)


def test_a_sample_that_lacks_a_marker_is_named():
    sdata = cohort("a", "b")
    sdata["b"] = sdata["b"].drop_sel(c="CD20")
    with pytest.raises(ps.InputError, match=r"'CD20'.*'b'"):
        run_cohort(sdata, "a", "b")


@pytest.mark.parametrize("method", ["robust", "paper"])
def test_adding_a_sample_leaves_the_others_alone(method, tmp_path):
    store = tmp_path / "cohort.zarr"
    first = cohort("a", "b")
    run_cohort(first, "a", "b", store=store, method=method)
    written = (store / "images/a_class_maps").stat().st_ino
    second = cohort("c")
    run_cohort(second, "c", store=store, method=method)
    saved = spatialdata.read_zarr(store)
    assert list(saved["psam"].obs["sample"].cat.categories) == ["a", "b", "c"]
    np.testing.assert_array_equal(scores(saved, "a"), scores(first, "a"))
    assert (store / "images/a_class_maps").stat().st_ino == written


def test_a_second_run_on_a_store_reads_no_pixels(tmp_path, computed):
    run_cohort(cohort("a"), "a", store=tmp_path / "a.zarr", class_maps=False)
    for sdata in (cohort("a"), spatialdata.read_zarr(tmp_path / "a.zarr")):
        computed.clear()
        run_cohort(sdata, "a", store=tmp_path / "a.zarr", class_maps=False)
        assert computed.isdisjoint({"survey", "measure", "write"})
    run_cohort(sdata, "a", store=tmp_path / "a.zarr", class_maps=False, distance=2)
    assert "measure" in computed


def test_calibrations_by_batch_borrowed_and_refitted(tmp_path):
    alone, by_sample, later = cohort("a"), cohort("a", "b"), cohort("a", "b")
    run_cohort(alone, "a", store=tmp_path / "a.zarr")
    run_cohort(by_sample, "a", "b", batch_key="sample")
    run_cohort(later, "a", "b", calibration=tmp_path / "a.zarr")
    for sdata in (by_sample, later):
        np.testing.assert_allclose(scores(sdata, "a"), scores(alone, "a"), atol=1e-6)
    run_cohort(later, "a", "b", refit=True)
    assert not np.allclose(scores(later, "a"), scores(alone, "a"), atol=1e-4)
    with pytest.raises(ps.InputError, match="calibration"):
        run_cohort(later, "a", calibration=alone, references=ps.References.from_dict({"x": ["CD3"]}))


def test_the_sample_sheet_gives_metadata_and_batches():
    sdata = cohort("a", "b")
    sheet = {name: {"nuclei_key": f"{name}_mask", "metadata": {"batch": name, "patient": "P1"}} for name in "ab"}
    sdata.attrs["psam"] = {"sample_sheet": sheet}
    ps.run(sdata, REFERENCES)
    table = sdata["psam"]
    assert set(table.obs["patient"]) == {"P1"}
    assert len(table.uns["psam"]["calibration"]) == 2
    assert table.uns["psam"]["samples"]["pixel_size"].nunique() == 1


def test_a_bad_sample_is_named_and_the_others_are_saved(tmp_path):
    def unreadable(block):
        raise OSError("the file is cut short")

    sdata = cohort("a", "bad", "c")
    sdata["bad"] = Image2DModel.parse(
        sdata["bad"].data.map_blocks(unreadable, meta=PIXELS[:0, :0, :0]), c_coords=CHANNELS
    )
    with pytest.raises(ps.InputError, match="bad: the file is cut short"):
        run_cohort(sdata, "a", "bad", "c", store=tmp_path / "cohort.zarr")
    assert set(spatialdata.read_zarr(tmp_path / "cohort.zarr")["psam"].obs["sample"]) == {"a", "c"}


@pytest.mark.parametrize("as_text", [False, True])
def test_results_join_the_users_table_by_id(as_text, tmp_path):
    ids = np.random.default_rng(0).permutation(np.arange(2, 66))
    obs = pd.DataFrame(
        {"mask": pd.Categorical(["cells"] * 64), "label": ids, "cell_type": "mine"}, index=ids.astype(str)
    )
    values = np.arange(128.0).reshape(64, 2)
    sdata = make(PIXELS, cells=CELLS)
    sdata["own"] = TableModel.parse(
        AnnData(values.copy(), obs=obs), region="cells", region_key="mask", instance_key="label"
    )
    if as_text:
        sdata["own"].obs["label"] = ids.astype(str)
    for _ in range(2):
        ps.run(sdata, REFERENCES, cells_key="cells", table_key="own", pixel_size=0.5)
    table = sdata["own"]
    np.testing.assert_array_equal(table.X, values)
    assert set(table.obs["cell_type"]) == {"mine"}
    assert list(table.obs["psam_cell_type"]) == list(np.append(NAMES, "unclassified")[ids - 1])
    assert "psam_psam_cell_type" not in table.obs
    if not as_text:
        ps.io.save(sdata, tmp_path / "own.zarr")
    with pytest.raises(ps.InputError, match="annotates 'cells'"):
        ps.run(sdata, REFERENCES, table_key="own")


def test_the_users_columns_stay_and_their_edits_are_not_taken_for_measurements():
    sdata = typed()
    table, means = sdata["psam"], sdata["psam"].X.copy()
    table.obs["note"], table.obsm["X_umap"] = np.arange(64), means[:, :2]
    table.X = np.log1p(table.X)
    table.uns["cell_type_nhood_enrichment"] = {"zscore": np.eye(3)}
    ps.run(sdata, REFERENCES, nuclei_key="nuclei", cells_key="cells")
    table = sdata["psam"]
    np.testing.assert_array_equal(table.X, means)
    assert list(table.obs["note"]) == list(range(64))
    assert "X_umap" in table.obsm
    assert "cell_type_nhood_enrichment" not in table.uns


def test_adding_a_sample_keeps_the_users_additions_but_not_their_graph(tmp_path, caplog):
    sdata = cohort("a", "b")
    sdata["b"] = Image2DModel.parse(np.vstack([PIXELS[:1], PIXELS]), c_coords=["extra", *CHANNELS])
    run_cohort(sdata, "a")
    table = sdata["psam"]
    table.layers["log"], table.obs["picked"], table.obsm["codes"] = (
        np.log1p(table.X),
        True,
        sparse.eye(64, format="csr"),
    )
    table.var["clone"], table.uns["sample_notes"] = list("abcdefg"), "frozen"
    sq.gr.spatial_neighbors_knn(table, library_key="sample")
    run_cohort(sdata, "b", store=tmp_path / "both.zarr")
    assert "'spatial_connectivities', 'spatial_distances' no longer apply" in caplog.text
    after = ps.io.read_image(tmp_path / "both.zarr")["psam"]
    assert not after.obsp
    assert after.uns["sample_notes"] == "frozen"
    assert list(after.var["clone"].dropna()) == list("abcdefg")
    assert list(after.obs["picked"].isna()) == [False] * 64 + [True] * 64
    assert (after.obsm["codes"].toarray() == np.eye(128, 64)).all()
    np.testing.assert_array_equal(
        after.layers["log"], np.pad(table.layers["log"], [(0, 64), (0, 1)], constant_values=np.nan)
    )
