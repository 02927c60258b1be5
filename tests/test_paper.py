"""`method="paper"` against its literal version."""

import literal
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import CHANNELS, REFERENCES, make
from skimage.segmentation import expand_labels

import psam_sd as ps
from psam_sd._kernels.depth import depths
from psam_sd._kernels.grow import grow_labels
from psam_sd._kernels.pack import Packing
from psam_sd._kernels.runs import find_runs
from psam_sd._tiles import graph


def random_labels(rng, shape, ids, radius):
    points = np.zeros(shape, np.uint32)
    points.flat[rng.choice(points.size, len(ids), replace=False)] = ids
    return expand_labels(points, radius)


@given(
    seed=st.integers(0, 10**6),
    dtype=st.sampled_from(["uint8", "uint16", ">u2", "int16", "float32", "float64"]),
    order=st.permutations(range(len(CHANNELS))),
    chunks=st.tuples(st.integers(1, 7), st.integers(20, 70), st.integers(20, 70)),
    tile=st.sampled_from([32, 1024]),
    ids=st.lists(st.integers(1, 4_000_000_000), min_size=2, max_size=12, unique=True),
    radius=st.integers(1, 7),
    masks=st.sampled_from(["nuclei", "cells", "both"]),
)
def test_agrees_with_the_literal_rule(seed, dtype, order, chunks, tile, ids, radius, masks):
    rng = np.random.default_rng(seed)
    shape = (len(CHANNELS), 49, 67)
    pixels = (rng.gamma(1, 25, shape).clip(max=250) * (rng.random(shape) < 0.5)) * (1 if dtype == "uint8" else 100)
    pixels = (pixels - (0 if "u" in dtype else 500)).astype(dtype)
    nuclei = random_labels(rng, shape[1:], ids, rng.integers(2, 7))
    cells = literal.grow(nuclei, radius)
    names = [CHANNELS[c] for c in order]
    sdata = make(pixels[order], names, chunks=chunks, nuclei=nuclei, cells=cells)
    keys = {f"{name}_key": name for name in ("nuclei", "cells") if masks in (name, "both")}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(graph, "TILE", tile)
        ps.run(sdata, REFERENCES, method="paper", pixel_size=1 / radius, **keys)
        maps, winners, tissue = (sdata[f"a_{role}"].to_numpy() for role in ("class_maps", "pixel_classes", "tissue"))

    expected = literal.similarities(
        pixels[[CHANNELS.index(name) for name in REFERENCES.markers]], REFERENCES.matrix.to_numpy()
    )
    assert tissue.any()
    assert np.abs(maps - 255 * expected * tissue).max() <= 1
    best = (expected >= expected.max(axis=0) - 1e-6).argmax(axis=0) + 1
    np.testing.assert_array_equal(winners, best * expected.any(axis=0) * tissue)
    table = sdata["psam"]
    assert list(table.obs["instance_id"]) == sorted(ids)
    for row, label in enumerate(sorted(ids)):
        cell = cells == label
        nucleus, membrane = (cell, cell) if masks == "cells" else (nuclei == label, cell & (nuclei != label))
        np.testing.assert_allclose(
            table.obsm["psam_membrane"].iloc[row], literal.scores(expected[:3], membrane), atol=1e-4
        )
        np.testing.assert_allclose(
            table.obsm["psam_nucleus"].iloc[row], literal.scores(expected[3:], nucleus), atol=1e-4
        )
        for found, where in [(table.X, cell), (table.layers["nucleus"], nucleus), (table.layers["membrane"], membrane)]:
            means = pixels[order][:, where].sum(axis=1, dtype=float) / max(where.sum(), 1)
            np.testing.assert_allclose(found[row], means, rtol=1e-6, atol=1e-4)
        np.testing.assert_allclose(table.obsm["spatial"][row], np.argwhere(cell).mean(axis=0)[::-1] + 0.5)
        assert table.obs["area"].iloc[row] == cell.sum()


@given(seed=st.integers(0, 10**6), radius=st.integers(1, 12), size=st.integers(0, 25))
def test_growth_and_depth(seed, radius, size):
    rng = np.random.default_rng(seed)
    labels = random_labels(rng, (40, 51), rng.choice(2**32 - 1, 6) + 1, size)
    np.testing.assert_array_equal(grow_labels(labels, radius), literal.grow(labels, radius))
    expected = sum(literal.depth(labels == label) for label in np.unique(labels[labels > 0]))
    np.testing.assert_allclose(depths(labels.astype(np.uint64)), expected, rtol=1e-6)


def test_a_similarity_of_exactly_a_half_counts_and_the_earlier_class_wins_a_tie():
    pixels = np.zeros((7, 12, 12), np.uint8)
    pixels[0, 2:10, 2:10] = 77
    references = ps.References.from_dict({"second": ["a", "e", "f", "g"], "first": ["a", "b", "c", "d"]})
    sdata = make(pixels, "abcdefg", cells=pixels[0] // 77)
    ps.run(sdata, references, cells_key="cells", method="paper", pixel_size=1)
    np.testing.assert_allclose(sdata["psam"].obsm["psam_membrane"], 0.5)
    assert list(sdata["psam"].obs[["cell_type", "nucleus_class"]].iloc[0]) == ["second", "generic nucleus"]


@given(seed=st.integers(0, 10**6), width=st.integers(1, 70), cover=st.floats(0, 1), stretch=st.integers(1, 40))
def test_packed_runs_hold_the_same_pixels(seed, width, cover, stretch):
    rng = np.random.default_rng(seed)
    labels = (rng.integers(1, 4, 9 * width) * (rng.random(9 * width) < cover)).repeat(stretch)[: 9 * width]
    image, runs = rng.random((3, 9, width), np.float32), find_runs(labels.reshape(9, width))
    pack = Packing(runs, width)
    packed = pack(image, [2, 0])
    for (y, start, stop), (row, first, last) in zip(np.transpose(runs), np.transpose(pack.runs), strict=True):
        np.testing.assert_array_equal(packed[:, row, first:last], image[[2, 0], y, start:stop])
