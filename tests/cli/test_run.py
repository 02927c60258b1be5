import shutil
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
import spatialdata
import tifffile
from click.testing import CliRunner
from scenes import CHANNELS, REFERENCES, discs, types

from psam_sd.cli import main

PIXELS, NUCLEI, CELLS, NAMES = discs()


@pytest.fixture
def psam(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        tifffile.imwrite(
            f"{name}.ome.tif",
            PIXELS,
            metadata={"axes": "CYX", "Channel": {"Name": CHANNELS}, "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5},
        )
        tifffile.imwrite(f"{name}_nuclei.tif", NUCLEI)
    REFERENCES.write("refs.csv")
    return lambda line, *more: CliRunner().invoke(main, [*line.split(), *map(str, more)], catch_exceptions=False)


def test_a_cohort_with_masks_and_then_other_options(psam, tmp_path):
    line = "run a.ome.tif b.ome.tif --nuclei a_nuclei.tif b_nuclei.tif --references refs.csv --output out.zarr"
    assert "Saved 128 cells" in psam(line).output
    assert psam(line, "--no-class-maps", "--method", "paper").exit_code == 0
    saved = spatialdata.read_zarr("out.zarr")
    assert list(types(saved)) == 2 * list(NAMES)
    assert set(saved.images) == {"a", "b"}
    assert saved["psam"].uns["psam"]["params"]["method"] == "paper"
    assert tmp_path.name not in (tmp_path / "out.zarr/zarr.json").read_text()


def test_a_store_can_be_typed_again_in_place(psam, tmp_path):
    psam("run a.ome.tif --nuclei a_nuclei.tif -r refs.csv -o out.zarr")
    (tmp_path / "other.csv").write_text("class,CD45,PanCK\nimmune,1,0\nother,0,1\n")
    assert psam("run out.zarr -r other.csv -o out.zarr").exit_code == 0
    saved = spatialdata.read_zarr("out.zarr")
    assert set(types(saved)) == {"immune", "other"}
    assert saved["psam"].uns["psam"]["samples"].loc["a", "nuclei_key"] == "a_input_nuclei"


def test_blanks_are_subtracted(psam, tmp_path):
    rows = [f"{name},{'' if name in ('DAPI', 'spare') else 'spare'},100" for name in CHANNELS]
    (tmp_path / "markers.csv").write_text("\n".join(["marker_name,background,exposure", *rows]))
    for _ in range(2):
        assert psam("run a.ome.tif --nuclei a_nuclei.tif --markers markers.csv -r refs.csv -o out.zarr").exit_code == 0
    table = spatialdata.read_zarr("out.zarr")["psam"]
    assert list(table.obs["cell_type"]) == list(NAMES)
    assert set(table.obs["sample"]) == {"a"}
    assert table.to_df()["Foxp3"].max() < 4


def test_a_microarray_is_split_and_named(psam, tmp_path):
    pixels = discs(12)[0]
    disc = np.hypot(*np.mgrid[-96:96, -96:96]) < 92
    cores = np.pad(np.where(disc, pixels, 10), [(0, 0), (64, 64), (64, 64)], constant_values=10)
    slide = np.tile(cores, (1, 2, 3))
    slide[:, :320, 320:640] = 10
    tifffile.imwrite("array.ome.tif", slide, metadata={"axes": "CYX", "Channel": {"Name": CHANNELS}})
    (tmp_path / "layout.csv").write_text(
        "position,name,patient\nA1,n1,P1\nA2,n2,P1\nA3,n3,P2\nB1,n4,P2\nB2,n5,P3\nB3,n6,P3\n"
    )
    assert (
        psam(
            "run array.ome.tif -r refs.csv -o out.zarr --layout layout.csv --pixel-size 1 --segmenter watershed"
        ).exit_code
        == 0
    )
    obs = spatialdata.read_zarr("out.zarr")["psam"].obs
    assert obs.groupby("sample", observed=True)["patient"].first().to_dict() == {
        "n1": "P1",
        "n3": "P2",
        "n4": "P2",
        "n5": "P3",
        "n6": "P3",
    }
    assert obs["sample"].value_counts().min() > 90


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run a.ome.tif -r bad.csv -o out.zarr", "CD99"),
        ("run a.ome.tif -r refs.csv -o out.zarr --nuclei short.tif", "127"),
        ("run a.ome.tif b.ome.tif -r refs.csv -o out.zarr --nuclei a_nuclei.tif", "one for each"),
        ("run broken.tif -r refs.csv -o out.zarr", "broken.tif"),
        ("run a.ome.tif -r refs.csv -o refs.csv", "not a SpatialData store"),
        ("run a.ome.tif -r refs.csv -o out.zarr --report report.pdf", ".html"),
        ("check bad.csv a.ome.tif", "CD99"),
    ],
)
def test_bad_input_gets_a_message_and_writes_nothing(psam, tmp_path, line, message):
    (tmp_path / "bad.csv").write_text("class,CD99\nx,1\n")
    (tmp_path / "broken.tif").write_text("not an image")
    tifffile.imwrite("short.tif", NUCLEI[1:])
    before = set(tmp_path.iterdir())
    result = psam(line)
    assert result.exit_code == 1
    assert message in result.output
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize("arguments", ["refs.csv a.ome.tif", "a.ome.tif refs.csv", "a.ome.tif b.ome.tif -r refs.csv"])
def test_check(psam, arguments):
    result = psam(f"check {arguments}")
    assert result.exit_code == 0
    assert "dead marker: Foxp3" in result.output
    assert result.output.count("matches background") == 1


def test_template_and_check_take_what_run_takes(psam, tmp_path):
    (tmp_path / "samples.csv").write_text("image\na.ome.tif\nb.ome.tif\n")
    assert psam("template samples.csv -o sheet.csv").exit_code == 0
    assert (tmp_path / "sheet.csv").read_text().splitlines()[0].split(",")[2:] == CHANNELS
    assert "nothing but noise in b" in psam("check refs.csv samples.csv").output


def test_a_template_that_was_not_filled_in_is_refused(psam, tmp_path):
    psam("template a.ome.tif -o sheet.csv")
    assert "not been filled in" in psam("run a.ome.tif -r sheet.csv -o out.zarr").output
    assert not (tmp_path / "out.zarr").exists()


def test_demo(psam, tmp_path):
    assert psam("demo --output here").exit_code == 0
    assert spatialdata.read_zarr("here/demo.zarr")["psam"].n_obs > 1000
    assert plt.imread("here/demo_cells.png").std() > 0.1
    assert "Helper T" in (tmp_path / "here/demo_report.html").read_text()


def test_help_loads_no_heavy_library():
    code = "import sys, psam_sd.cli; print(sorted({'numpy', 'pandas', 'spatialdata'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.extras
def test_processes_give_what_threads_give(psam):
    command = [shutil.which("psam", path=f"{sys.prefix}/bin"), "run", "a.ome.tif", "-r", "refs.csv", "-o"]
    subprocess.run([*command, "processes.zarr", "--workers", "2"], check=True)
    psam("run a.ome.tif -r refs.csv -o threads.zarr")
    one, other = (spatialdata.read_zarr(f"{name}.zarr") for name in ("processes", "threads"))
    assert one["psam"].n_obs == 64
    np.testing.assert_array_equal(one["psam"].obsm["psam_membrane"], other["psam"].obsm["psam_membrane"])
    np.testing.assert_array_equal(one["a_class_maps"], other["a_class_maps"])


@pytest.mark.extras
@pytest.mark.parametrize("name", ["codex_lymph_node", "mibi_dcis", "imc_spleen", "codex_tile"])
def test_real_stores_go_through_the_ecosystem(psam, real_data, name):
    import spatialdata_plot  # noqa: F401
    import squidpy as sq

    folder = real_data / name
    masks = [
        word
        for kind in ("nuclei", "cells")
        if (found := sorted(folder.rglob(f"{kind}.tif")))
        for word in (f"--{kind}", *found)
    ]
    assert (
        psam(
            "run", *sorted(folder.rglob("image.ome.tif")), *masks, "-r", folder / "references.csv", "-o", "out.zarr"
        ).exit_code
        == 0
    )
    sdata = spatialdata.read_zarr("out.zarr")
    table = sdata["psam"]
    sq.gr.spatial_neighbors_knn(table, library_key="sample")
    sq.gr.nhood_enrichment(table, cluster_key="cell_type", library_key="sample", n_perms=20, show_progress_bar=False)
    assert np.diag(table.uns["cell_type_nhood_enrichment"]["zscore"]).max() > 5
    sample = table.uns["psam"]["samples"].iloc[0]
    ax = sdata.pl.render_labels(sample["cells_key"], color="cell_type").pl.show(sample["image_key"], return_ax=True)
    assert len(ax.get_legend().get_texts()) > 5
    ax.figure.savefig("cells.png")
