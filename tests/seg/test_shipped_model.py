import shutil
import weakref

import numpy as np
import pytest
import tifffile
from scipy import ndimage
from seg_scenes import as_sdata, discs, f1, photograph, scattered, segment

import psam_sd as ps
from psam_sd._errors import InputError
from psam_sd._tiles import graph
from psam_sd.seg import _model_file
from psam_sd.seg._diameter import SIZE_MODEL
from psam_sd.seg._model_file import SHIPPED_MODEL, WEIGHTS


@pytest.mark.parametrize("diameter", [6, 14, 45, 170])
def test_the_size_is_found(diameter):
    truth = scattered((max(6 * diameter, 150),) * 2, diameter)
    sdata = as_sdata(photograph(truth, blur=diameter / 16))
    assert f1(segment(sdata), truth) > 0.97
    assert sdata.attrs["psam"]["results"]["scene_nuclei"]["diameter"] == pytest.approx(diameter, rel=0.25)


@pytest.mark.parametrize("segmenter", ["unmicst", " Watershed"])
def test_touching_nuclei_are_split(segmenter):
    truth = discs((100, 100), [(20, 20), (20, 35), (60, 30), (71, 41), (70, 80), (30, 75)], 8)
    assert f1(segment(photograph(truth), segmenter=segmenter, diameter=16), truth, iou=0.7) == 1


def test_probability_maps(monkeypatch):
    monkeypatch.setattr(graph, "TILE", 128)
    truth = np.pad(scattered((150, 100), 20), ((0, 0), (0, 300)))
    sdata = as_sdata(photograph(truth))
    found = segment(sdata, probabilities=True)
    maps = sdata["scene_probabilities"]
    assert list(maps.c) == ["nucleus", "contour", "background"]
    assert np.abs(maps.to_numpy().sum(axis=0, dtype=int) - 255).max() <= 2
    assert ((maps.sel(c="background") < 128) == (found > 0)).mean() > 0.999
    assert f1(segment(sdata), truth) == 1  # The maps do not count as a second input image.


def test_filters_can_be_set():
    truth = discs((100, 100), [(20, 20), (60, 30), (70, 80)], 8) + 4 * discs((100, 100), [(30, 75)], 5)
    image = photograph(truth)
    assert segment(image, diameter=16).max() == 4
    assert segment(image, diameter=16, segmenter=ps.seg.UnMICST(min_area=0.7)).max() == 3


def test_model_files(tmp_path):
    image, path = photograph(scattered()), tmp_path / "mine.onnx"
    shutil.copy(SHIPPED_MODEL, path)
    np.testing.assert_array_equal(segment(image, segmenter=str(path)), segment(image))
    path.write_bytes(SHIPPED_MODEL.read_bytes()[:5000])
    with pytest.raises(InputError, match="damaged"):
        segment(image, segmenter=path)
    with pytest.raises(InputError, match="not a finished model"):
        segment(image, segmenter=SIZE_MODEL)


def test_a_model_and_its_working_memory_are_freed_after_use(monkeypatch):
    def watched(path):
        sessions.append(weakref.ref(session := open_session(path)))
        return session

    sessions, open_session = [], _model_file.open_session
    _model_file.unload_models()
    monkeypatch.setattr(_model_file, "open_session", watched)
    assert segment(photograph(scattered())).any()
    assert [session() for session in sessions] == [None]


def test_weights_are_small_and_hold_no_paths():
    contents = [path.read_bytes() for path in WEIGHTS.iterdir()]
    assert sum(map(len, contents)) < 5_000_000
    assert not any(b"site-packages" in content for content in contents)


@pytest.mark.parametrize(("name", "least"), [("Ganglioneuroblastoma_1", 0.82), ("normal_20", 0.85)])
def test_real_nuclei_that_were_not_trained_on(name, least, real_data):
    image, truth = (
        tifffile.imread(real_data / "nuclei_s_bsst265" / part / f"{name}.tif") for part in ("images", "masks")
    )
    assert f1(segment(image), truth) > least


@pytest.mark.parametrize("segmenter", ["unmicst", "watershed"])
def test_noise_that_is_grainy_sparse_or_rounded_holds_no_nuclei(segmenter):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(300, 300))
    for image in (ndimage.gaussian_filter(noise, 1.5), rng.poisson(0.3, noise.shape), np.rint(5 + 0.4 * noise)):
        assert not segment(image, segmenter=segmenter).any()
