"""Tiles, whatever the chunks that they are cut from."""

from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from dask.callbacks import Callback
from hypothesis import given
from hypothesis import strategies as st
from scenes import make

import psam_sd as ps
from psam_sd._sdata import add_image, get_image, staging
from psam_sd._tiles import for_each_tile, graph, map_tiles, write

PIXELS = np.arange(3 * 70 * 90, dtype=">u2").reshape(3, 70, 90)


@given(
    chunks=st.tuples(st.integers(1, 3), st.integers(5, 70), st.integers(5, 90)),
    halo=st.integers(0, 40),
    is_stored=st.booleans(),
)
def test_each_block_is_its_window_of_the_array(chunks, halo, is_stored):
    array = (
        da.from_zarr(zarr.create_array({}, data=PIXELS, chunks=chunks)) if is_stored else da.from_array(PIXELS, chunks)
    )
    found = for_each_tile(lambda tile, block: (tile, block), array, halo=halo, size=32, label="")
    assert [(tile.y, tile.x) for tile, _ in found] == [(y, x) for y in (0, 32, 64) for x in (0, 32, 64)]
    for tile, block in found:
        assert block.dtype.isnative
        assert block.flags.c_contiguous
        np.testing.assert_array_equal(block, PIXELS[tile.window(halo, PIXELS.shape)])


@pytest.mark.parametrize("chunks", [(3, 16, 16), (3, 16, 256)], ids=["tiles", "strips"])
def test_a_save_lets_go_of_what_it_has_read(chunks, tmp_path, monkeypatch):
    monkeypatch.setattr(graph, "TILE", 16)
    monkeypatch.setattr(staging, "pyramid_shapes", partial(write.pyramid_shapes, coarsest=16))
    held = []

    def count(key, result, tasks, state, worker):
        held.append(
            sum(value.nbytes for value in state["cache"].values() if isinstance(value, np.ndarray) and value.max() == 2)
        )

    sdata = make(np.ones((3, 256, 256), np.uint8), "abc", chunks=chunks)
    sdata["a"].data = sdata["a"].data + 1
    mask = make(np.ones((3, 256, 256), np.uint8), "abc", chunks=(3, 16, 16))["a"]
    add_image(sdata, "made", mask.data + 2, channels="abc", like=get_image(sdata), role="normalized")
    with dask.config.set(scheduler="synchronous"), Callback(posttask=count):
        ps.io.save(sdata, tmp_path / "a.zarr")
    assert 0 < max(held) < sdata["a"].nbytes / 4


def test_halos_of_halos_hold_a_few_rows(monkeypatch):
    monkeypatch.setattr(graph, "TILE", 16)
    source, held = da.ones((512, 256), chunks=16), []
    derived = map_tiles(lambda tile, block: block[tile.core(2)], source, dtype=float, halo=2)

    def count(key, result, tasks, state, worker):
        held.append(sum(isinstance(value, np.ndarray) for value in state["cache"].values()))

    with dask.config.set(scheduler="synchronous"), Callback(posttask=count):
        total = for_each_tile(lambda tile, *blocks: 1, derived, source, halo=2, combine=sum, label="")
    assert total == 32 * 16
    assert 16 < max(held) < 5 * 16
