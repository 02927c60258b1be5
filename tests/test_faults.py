"""Lose workers and fill disks for real."""

import errno
import os
import shutil
import signal
import subprocess

import numpy as np
import pytest
import spatialdata
from click.testing import CliRunner
from distributed import Client, LocalCluster
from scenes import REFERENCES, cohort, discs, make, run_cohort

import psam_sd as ps
from psam_sd.cli import main

pytestmark = [pytest.mark.extras, pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL and mount")]
PIXELS = np.tile(discs()[0], (1, 9, 9))


def assert_same_results(one, other, key="a"):
    assert one["psam"].n_obs == 64 * 81
    assert one["psam"].obs.equals(other["psam"].obs)
    np.testing.assert_array_equal(one["psam"].obsm["psam_membrane"], other["psam"].obsm["psam_membrane"])
    for role in ("nuclei", "class_maps"):
        np.testing.assert_array_equal(one[f"{key}_{role}"], other[f"{key}_{role}"])


def test_a_worker_that_is_lost_in_each_pass_changes_nothing(tmp_path):
    def read_or_die(block, folder, block_id=None):
        if block_id == (0, 1, 1):
            # The last chunk's every other reader dies, so each pass loses a worker with the tiles that it has done.
            (folder / f"read-{(reads := len(list(folder.glob('read-*'))))}").touch()
            if reads % 2 == 0:
                os.kill(os.getpid(), signal.SIGKILL)
        return block

    options = {"pixel_size": 0.5, "segmenter": "watershed", "diameter": 4.5}
    ps.run(expected := make(PIXELS), REFERENCES, **options)
    sdata = make(PIXELS, chunks=(7, 1024, 1024))
    sdata["a"].data = sdata["a"].data.map_blocks(read_or_die, tmp_path, meta=PIXELS[:0, :0, :0])
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None):
        ps.run(sdata, REFERENCES, store=tmp_path / "a.zarr", **options)
    assert len(list(tmp_path.glob("read-*"))) >= 8
    assert_same_results(spatialdata.read_zarr(tmp_path / "a.zarr"), expected)


def test_the_command_uses_a_running_scheduler(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ps.io.save(make(PIXELS), "input.zarr")
    REFERENCES.write("references.csv")
    command = ["run", "input.zarr", "-r", "references.csv", "--pixel-size", "0.5", "-o"]
    assert CliRunner().invoke(main, [*command, "threads.zarr"]).exit_code == 0
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    with LocalCluster(n_workers=1, dashboard_address=None) as cluster:
        monkeypatch.chdir(tmp_path)
        result = CliRunner().invoke(main, [*command, "cluster.zarr", "--scheduler", cluster.scheduler_address])
        assert result.exit_code == 0, result.output
        assert cluster.scheduler.n_tasks > 20
    assert_same_results(*map(spatialdata.read_zarr, ["cluster.zarr", "threads.zarr"]))


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("needs the right to mount")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_full_disk_loses_nothing_and_the_next_run_finishes(small_disk):
    store, ballast, outcomes = small_disk / "cohort.zarr", small_disk / "ballast", []
    run_cohort(first := cohort("a"), "a", store=store)
    for room in np.arange(12) * shutil.disk_usage(small_disk).used // 6:
        ballast.write_bytes(bytes(shutil.disk_usage(small_disk).free - room))
        try:
            run_cohort(cohort("a", "b"), "a", "b", store=store)
        except OSError as error:
            outcomes.append(error.errno)
        else:
            break
        opened = spatialdata.read_zarr(store)
        np.testing.assert_array_equal(opened["a_class_maps"], first["a_class_maps"])
        np.testing.assert_array_equal(opened["psam"].X[:64], first["psam"].X)
        ballast.unlink()
    assert outcomes[:4] == [errno.ENOSPC] * 4
    assert spatialdata.read_zarr(store)["psam"].n_obs == 128
    assert {path.name for path in small_disk.iterdir()} == {"ballast", "cohort.zarr"}
