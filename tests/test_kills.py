"""Kill real processes while they write, and find nothing lost."""

import itertools
import multiprocessing
import os
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import spatialdata
from scenes import cohort, discs, run_cohort, types

import psam_sd as ps
from psam_sd._run import checkpoints
from psam_sd._sdata import journal, staging

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork and SIGKILL")
NAMES = discs()[3]
OTHER = ps.References.from_dict({"immune": ["CD45"], "other": ["PanCK"]})


def start(function, *arguments):
    # A server that has imported everything forks each victim at no cost.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["psam_sd._run", "psam_sd.io._save", "pytest"])
    process = context.Process(target=exec, args=(f"import test_kills; test_kills.{function.__name__}(*{arguments!r})",))
    process.start()
    return process


def save_and_die(store, at):
    """Die just before the `at`-th step that touches the disk."""
    steps = itertools.count()

    def fatal(function):
        def step(*arguments, **options):
            if next(steps) == at:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments, **options)

        return step

    for module, name in [(staging, "compute"), (journal, "_move"), (journal, "_index")]:
        setattr(module, name, fatal(getattr(module, name)))
    sdata = spatialdata.read_zarr(store, selection=("images", "labels"))
    for key in ("a", "a_mask"):
        sdata[key] = sdata[key].copy(data=sdata[key].data + 1)
    ps.io.save(sdata)


def run_with_checkpoints(store):
    checkpoints.CHECKPOINT_SECONDS = checkpoints.CHECKPOINT_SHARE = 0
    run_cohort(cohort("a", "b"), "a", "b", references=OTHER, store=store)


def test_a_save_that_is_killed_at_any_step_is_undone_or_finished(tmp_path):
    before, outcomes = cohort("a"), []
    ps.io.save(before, tmp_path / "first.zarr")
    for at in itertools.count():
        store = shutil.copytree(tmp_path / "first.zarr", tmp_path / f"{at}.zarr")
        victim = start(save_and_die, str(store), at)
        victim.join()
        after = ps.io.read_image(store)
        (change,) = {
            int(value) for key in ("a", "a_mask") for value in np.unique(after[key].to_numpy() - before[key].to_numpy())
        }
        outcomes.append(change)
        if victim.exitcode != -signal.SIGKILL:
            break
    assert victim.exitcode == 0
    assert outcomes == [0] + [1] * (len(outcomes) - 1)
    assert len(outcomes) > 8


def test_a_run_that_is_killed_at_random_is_finished_by_the_next(tmp_path):
    first, store = cohort("a"), tmp_path / "cohort.zarr"
    run_cohort(first, "a", store=store)
    for delay in np.random.default_rng(0).uniform(0, 3, 3):
        victim = start(run_with_checkpoints, str(store))
        while victim.is_alive() and not (journal.staging_folder(Path(store))).exists():
            time.sleep(0.01)
        victim.join(delay)
        victim.kill()
        victim.join()
        opened = ps.io.read_image(store)
        np.testing.assert_array_equal(opened["a"], cohort("a")["a"])
        assert "a" in set(opened["psam"].obs["sample"])
    run_cohort(cohort("a", "b"), "a", "b", store=store)
    assert list(types(spatialdata.read_zarr(store))) == 2 * list(NAMES)
    assert [path.name for path in tmp_path.iterdir()] == ["cohort.zarr"]
