import dask
import numpy as np
import pandas as pd
import pytest
from spatialdata import SpatialData
from spatialdata.models import Image2DModel

import psam_sd as ps
from psam_sd._sdata import get_image


def flat_image(**levels):
    pixels = np.array(list(levels.values()), np.uint16)[:, None, None] * np.ones((6, 8), np.uint16)
    return SpatialData(images={"slide": Image2DModel.parse(pixels, c_coords=list(levels))})


def levels_of(sdata):
    image = get_image(sdata)
    return dict(zip(image.channels, image.data[:, 0, 0].compute().tolist(), strict=True))


def subtract(tmp_path, sdata, text, **options):
    (tmp_path / "markers.csv").write_text(text)
    ps.pp.subtract_blank(sdata, tmp_path / "markers.csv", **options)
    return levels_of(sdata)


@pytest.mark.parametrize("standardize", [True, False])
def test_never_wraps_and_scales_by_exposure_from_the_same_filter(tmp_path, standardize):
    sdata = flat_image(DNA=500, b1=150, b2=30, CD3=100, CD8=100)
    text = """marker_name,Filter,background,exposure,remove
        DNA,DAPI,,10,
        b1,FITC,,100,TRUE
        b2,Cy5,,50,
        CD3,FITC,b1,100,
        CD8,Cy5,b2,100,FALSE"""
    assert subtract(tmp_path, sdata, text, standardize=standardize) == {"DNA": 500, "b2": 30, "CD3": 0, "CD8": 40}
    assert get_image(sdata).data.dtype == (np.float32 if standardize else np.uint16)
    assert sdata["slide"].data[3, 0, 0].compute() == 100


def test_equals_the_papers_formula_and_stays_lazy():
    pixels = np.random.default_rng(0).integers(0, 900, (3, 50, 70)).astype(np.uint16)
    sdata = SpatialData(
        images={"slide": Image2DModel.parse(pixels, c_coords=["DAPI", "Blank", "CD3"], chunks=(1, 32, 32))}
    )
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        ps.pp.subtract_blank(sdata, pd.DataFrame({"marker": ["CD3", "Blank"], "wavelength": ["488 nm", 488.0]}))
    expected = np.maximum(pixels[2] - pixels[1].astype(float), 0) / pixels[1].std()
    np.testing.assert_allclose(sdata["slide_subtracted"].data.compute(), [pixels[0], expected], rtol=1e-5)


@pytest.mark.parametrize(("blanks", "expected"), [("first", 60), ("interpolate", 70)])
def test_blanks_before_and_after(tmp_path, blanks, expected):
    sdata = flat_image(DAPI1=9, before=40, DAPI2=9, CD3=100, DAPI4=9, after=10)
    text = (
        "cycle;name;wavelength;blank\n1;DAPI1;405;x\n1;before;488;x\n2;DAPI2;405;\n2;CD3;488;\n"
        "4;DAPI4;405;x\n4;after;488;x"
    )
    assert subtract(tmp_path, sdata, text, blanks=blanks) == {
        "DAPI1": 9,
        "DAPI2": 9,
        "CD3": pytest.approx(expected),
        "DAPI4": 9,
    }


def test_old_mcmicro_flags_name_the_channels_and_a_second_call_starts_from_the_raw_image(tmp_path):
    sdata = flat_image(c0=7, c1=20, c2=50)
    text = "marker_name,Filter,background,exposure\nDNA,DAPI,,1\nA488,FITC,TRUE,1\nCD3,FITC,,2"
    assert subtract(tmp_path, sdata, text) == subtract(tmp_path, sdata, text) == {"DNA": 7, "CD3": 10}
    assert list(sdata.images) == ["slide", "slide_subtracted"]


@pytest.mark.parametrize("mark", ".,")
def test_another_row_shows_which_mark_is_the_decimal_one(tmp_path, mark):
    text = f"marker;background;exposure\nblank;;0{mark}500\nCD3;blank;1{mark}500"
    assert subtract(tmp_path, flat_image(blank=10, CD3=100), text, standardize=False) == {"CD3": 70}


def test_a_table_without_blanks_says_so(real_data, caplog):
    sdata = flat_image(**{f"c{index}": index for index in range(12)})
    ps.pp.subtract_blank(sdata, real_data / "formats" / "tables" / "mcmicro_markers.csv")
    assert levels_of(sdata)["FOXP3"] == 10
    assert "nothing is subtracted" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("marker,background\nblank,\nCD3,blnk", "'blnk', which is no channel. Closest: 'blank'"),
        ("marker,filter,background\nblank,Cy3,\nCD3,Cy5,blank", "another filter"),
        ("marker,background,exposure\nblank,,\nCD3,blank,50", "exposures"),
        ('marker,background,exposure\nblank,,500\nCD3,blank,"1,500"', "thousands"),
        ("marker;background;exposure\nblank;;50,5\nCD3;blank;1.500", "thousands"),
        ("marker\nblank\nCD3", "wavelength"),
        ("marker\na\nb\nc", "3 names, but 'slide' has 2 channels"),
        ("marker,background\nCD3,bg\nbg,", "agree neither"),
    ],
)
def test_unclear_tables_are_refused(tmp_path, text, message):
    with pytest.raises(ps.InputError, match=message):
        subtract(tmp_path, flat_image(blank=1, CD3=2), text)
