"""Stores that a release has written must open whole in every later one."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from scenes import REFERENCES, discs, types

import psam_sd as ps

PIXELS, NUCLEI, _, NAMES = discs(4)


@pytest.fixture
def store(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "data/format_1.zip", tmp_path / "old.zarr")
    return tmp_path / "old.zarr"


def test_format_1_opens_and_goes_on(store):
    sdata = ps.io.read_image(store)
    assert set(sdata.labels) == {"nuclei", "a_cells", "a_tissue", "a_artefacts", "a_pixel_classes"}
    assert list(sdata["a_class_maps"].c) == REFERENCES.classes
    assert sdata["a_class_maps"].max().compute() > 240
    assert list(types(sdata)) == list(NAMES)
    np.testing.assert_allclose(
        sdata["psam"].layers["nucleus"][0], sdata["a"].to_numpy()[:, NUCLEI == 1].mean(axis=1), rtol=1e-6
    )
    assert ps.References.from_uns(sdata["psam"].uns["psam"]["references"]) == REFERENCES
    assert ps.tl.composition(sdata)["cells"].sum() == 16
    ps.run(sdata, REFERENCES, nuclei_key="nuclei", calibration=store, store=store)
    assert list(types(ps.io.read_image(store))) == list(NAMES)
