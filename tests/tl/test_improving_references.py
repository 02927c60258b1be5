"""Unmixing, discovery, evaluation, and checking and learning references."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import CHANNELS, MEMBRANES, NUCLEI, REFERENCES, TRUE_MASKS, discs, make, typed, types
from scipy.optimize import nnls

import psam_sd as ps
from psam_sd._kernels.unmix import unmix_spectra


def run(pixels, nuclei, cells, references=REFERENCES, channels=CHANNELS, **options):
    sdata = make(pixels, channels, nuclei=nuclei, cells=cells)
    ps.run(sdata, references, nuclei_key="nuclei", cells_key="cells", pixel_size=0.5, **options)
    return sdata


@given(seed=st.integers(0, 10**6))
def test_unmixing_leaves_the_residual_of_scipy(seed):
    rng = np.random.default_rng(seed)
    members = ps.datasets.colon_references().matrix.to_numpy(np.float32).copy("C")
    spectra = rng.gamma(0.5, 1, (13, 5)).astype(np.float32)
    amounts, left = unmix_spectra(spectra, members)
    assert (amounts >= 0).all()
    expected = [nnls(members.T, spectrum)[1] for spectrum in spectra.T]
    np.testing.assert_allclose(np.linalg.norm(members.T @ amounts - spectra, axis=0), expected, atol=0.02)
    np.testing.assert_allclose(left * np.linalg.norm(spectra, axis=0), expected, atol=0.02)


@pytest.mark.parametrize("method", ["robust", "paper"])
def test_doublets_are_flagged_and_pixels_unmixed(method):
    pixels, nuclei, cells, names = discs(12)
    merged = np.where(np.isin(cells, [2, 6]), cells - 1, cells)
    sdata = run(pixels, np.where(nuclei > 0, merged, 0), merged, method=method)
    ps.tl.unmix(sdata, pixels=True)
    table = sdata["psam"]
    assert list(table.obs["instance_id"][table.obs["psam_doublet"]]) == [1, 5]
    np.testing.assert_allclose(table.obsm["psam_abundances"].iloc[0], [0.5, 0.5, 0], atol=0.15)
    assert table.obs["psam_residual"].max() < 0.2
    found = sdata["a_abundances"]
    assert list(found.c) == [*REFERENCES.classes, "residual"]
    ring = np.isin(cells, np.flatnonzero(names == "Epithelial") + 1) & (nuclei == 0)
    assert found.to_numpy()[:, ring].mean(axis=1).argmax() == 2


def test_cross_reactivity_finds_what_was_planted():
    pixels, nuclei, cells, names = discs(12)
    assert ps.tl.cross_reactivity(run(pixels, nuclei, cells)).empty
    pixels = pixels.astype(np.uint16)
    t, b, epithelial = (np.flatnonzero(names == name) + 1 for name in MEMBRANES)
    pixels[CHANNELS.index("Foxp3"), np.isin(nuclei, [*t[:30], *b[:12]])] += 150
    pixels[CHANNELS.index("CD20"), np.isin(cells, epithelial) & (nuclei == 0)] += 75
    pixels[CHANNELS.index("CD3"), np.isin(nuclei, t)] += 400
    found = ps.tl.cross_reactivity(run(pixels, nuclei, cells))
    assert found[["kind", "class", "subject"]].to_numpy().tolist() == [
        ["class", "Epithelial", "CD20"],
        ["compartment", "T", "CD3"],
        ["pair", "B", "Foxp3+ nucleus"],
    ]


def test_discovered_rows_complete_the_references():
    sdata, full = ps.datasets.tissue(shape=(512, 512), pixel_size=0.8), ps.datasets.tissue_references().to_frame()
    partial = full[~full["class"].isin(["Macrophage", "Endothelial"])]
    ps.run(sdata, partial, **TRUE_MASKS)
    rows = ps.tl.discover(sdata)
    ps.run(sdata, pd.concat([partial, rows]), **TRUE_MASKS)
    truth = sdata["truth"].obs["cell_type"].to_numpy()
    for name, marker in [("Macrophage", "CD68"), ("Endothelial", "CD31")]:
        assert np.isin(types(sdata)[truth == name], rows["class"][rows[marker] == 1]).mean() > 0.9


def test_nothing_is_discovered_where_nothing_is_missing():
    assert ps.tl.discover(typed()).empty


def test_references_from_a_few_cells_type_another_sample():
    first, second = (ps.datasets.tissue(shape=(512, 512), pixel_size=0.8, signal_free=0, rng=seed) for seed in (1, 2))
    ps.run(first, ps.References.from_dict({"any": ["CD45"]}), **TRUE_MASKS)
    labels = first["truth"].obs["membrane_class"]
    learned = ps.References.from_cells(first, labels.groupby(labels, observed=True).head(5))
    ps.run(second, learned, **TRUE_MASKS)
    assert ps.tl.evaluate(second, second["truth"].obs["membrane_class"]).macro_f1 > 0.95


def test_evaluate_counts_unclassified_as_wrong_and_skips_the_unlabelled():
    sdata = typed()
    sdata["psam"].obs["cell_type"] = pd.Categorical(["T", "T", "B", "unclassified"] * 16)
    found = ps.tl.evaluate(sdata, {1: "T", 2: "B", 3: "B", 4: "B", 5: None})
    assert found.accuracy == 0.5
    assert found.f1.to_dict() == pytest.approx({"T": 2 / 3, "B": 0.5})
    assert found.macro_f1 == pytest.approx(7 / 12)
    assert found.confusion.loc["B"].to_dict() == {"B": 1, "T": 1, "unclassified": 1}


def test_check():
    def kinds(references, *image):
        return references.check(*image).groupby("kind")["subject"].agg(list).to_dict()

    sdata = make(discs()[0])
    assert kinds(REFERENCES, sdata) == {
        "dead marker": ["Foxp3"],
        "matches background": ["T", "B", "Foxp3+ nucleus"],
        "unused channel": ["spare"],
    }
    alike = ps.References.from_dict(MEMBRANES | {"T2": {"CD45": 1, "CD3": 0.5}}, nucleus=NUCLEI)
    assert kinds(alike)["too close"] == ["T, T2"]
    assert "CD3" in alike.check(["DAPI", "CD45"])["message"].iloc[-1]


def test_a_merged_table_is_not_unmixed_into_zeros():
    with pytest.raises(ps.InputError, match="merged table"):
        ps.tl.unmix(ps.io.merge_tables([typed()]))


def test_evaluate_takes_a_sheet_of_ids_and_classes():
    sdata, known = typed(), pd.DataFrame({"Cell ID": [3, 2, 1], "Cell type": ["Epithelial", "T", "T"]})
    assert ps.tl.evaluate(sdata, known).accuracy == pytest.approx(2 / 3)
    with pytest.raises(ps.InputError, match="which cell"):
        ps.tl.evaluate(sdata, known[["Cell type"]])
