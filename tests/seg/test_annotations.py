import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.ndimage import find_objects
from seg_scenes import as_sdata, f1, photograph, scattered, write_unmicst_files
from spatialdata.models import Labels2DModel

import psam_sd as ps
from psam_sd._errors import InputError
from psam_sd.seg._annotations import read_annotations
from psam_sd.seg._augment import AUGMENTATIONS, random_crop
from psam_sd.seg._example import class_targets, make_example

TRUTH = scattered()
IMAGE = photograph(TRUTH)


def read(data, channels=(None,), image_key=None, labels_key=None):
    return list(read_annotations(data, channels, image_key, labels_key))


def write(folder, files):
    for name, array in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        Image.fromarray(array.astype(np.uint16)).save(folder / name)
    return folder


@pytest.mark.parametrize(
    "names",
    [
        ("images/a.tif", "images/a__defocused.tif", "masks/a.tif"),
        ("Images/A.TIF", "Images/a__2.tiff", "Masks/a_mask.png"),
        ("a.tif", "a__long.tif", "a_masks.png"),
    ],
)
def test_folders_as_people_lay_them_out(names, tmp_path):
    (field,) = read(write(tmp_path, dict(zip(names, (IMAGE, IMAGE // 2, TRUTH * 7), strict=True))))
    np.testing.assert_array_equal(field.images[:, 0], [IMAGE, IMAGE // 2])
    assert f1(field.labels, TRUTH, iou=1) == 1


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.tif": IMAGE}, "holds no annotations"),
        ({"a.tif": IMAGE, "b.tif": IMAGE, "a_masks.tif": TRUTH}, "b.tif' has no mask"),
        ({"a.tif": IMAGE, "a_masks.tif": TRUTH, "b_masks.tif": TRUTH}, "no image"),
        ({"a.tif": IMAGE, "a_masks.tif": TRUTH[1:]}, "but its image is"),
        ({"a.tif": IMAGE, "a.png": IMAGE, "a_masks.tif": TRUTH}, "same name"),
    ],
)
def test_broken_folders(files, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path, files))


def test_unmicst_files(tmp_path):
    pages = write_unmicst_files(tmp_path, TRUTH)
    (field,) = read(tmp_path, channels=(None, 1))
    np.testing.assert_array_equal(field.images[4], pages[[4, 10]])
    assert f1(field.labels, TRUTH, iou=0.95) == 1
    assert not field.targets[:3, 0].any()
    assert (field.targets[:3, 1:].sum(axis=0) == 255).all()
    tifffile.imwrite(tmp_path / "I00000_Img.tif", pages[:6])
    with pytest.raises(InputError, match="12 pages"):
        read(tmp_path)


def test_only_the_annotated_part_of_a_slide_is_read():
    sdata = as_sdata(np.stack([np.tile(IMAGE // 2, 3), np.tile(IMAGE, 3)]), ["Lamin", "DAPI"])
    sdata["drawn"] = Labels2DModel.parse(np.pad(TRUTH, ((0, 0), (200, 200))), dims=("y", "x"))
    (field,) = read(sdata, (None, "Lamin"), labels_key="drawn")
    assert field.labels.shape[1] <= TRUTH.shape[1]
    assert field.images[0, 0][field.labels > 0].sum() == IMAGE[TRUTH > 0].sum()
    np.testing.assert_array_equal(field.images[0, 1], field.images[0, 0] // 2)


def test_nuclei_between_two_annotated_fields_are_not_taught_as_background():
    drawn = np.zeros((7 * 160, 7 * 200), np.int32)
    drawn[160:320, :200], drawn[960:, 1000:1200] = TRUTH, TRUTH
    sdata = as_sdata(np.tile(IMAGE, (7, 7)))
    sdata["drawn"] = Labels2DModel.parse(drawn, dims=("y", "x"))
    (box,) = find_objects(TRUTH.clip(0, 1))
    first, second = read(sdata, labels_key="drawn")
    for field in (first, second):
        np.testing.assert_array_equal(field.images[0, 0], IMAGE[box])
        assert f1(field.labels, TRUTH[box], iou=1) == 1
    sdata["empty"] = Labels2DModel.parse(0 * drawn, dims=("y", "x"))
    with pytest.raises(InputError, match="are empty"):
        read(sdata, labels_key="empty")


def test_targets_mark_the_contour_where_nuclei_touch():
    labels = np.zeros((20, 40), np.int32)
    labels[2:18, 4:20], labels[2:18, 20:36] = 1, 2
    nucleus, contour, background, touching = class_targets(labels, 16)[:, 10]
    assert (nucleus[12], contour[4], contour[19], contour[20], background[3]) == (255,) * 5
    assert list(np.flatnonzero(touching)) == [18, 19, 20, 21]


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_each_augmentation_acts_alone_and_keeps_the_annotation_in_place(name):
    example = make_example(np.stack([IMAGE, photograph(TRUTH, 1, blur=2)])[:, None], TRUTH, 16)
    plain, changed = (
        [random_crop(example, 64, augment, np.random.default_rng(seed)) for seed in range(30)]
        for augment in ([], [name])
    )
    assert any(not np.allclose(a.image, b.image) for a, b in zip(plain, changed, strict=True))
    for crop in changed:
        assert np.corrcoef(crop.image.ravel(), crop.targets[2].ravel())[0, 1] < -0.6
        assert ((crop.labels > 0) == (crop.targets[2] < 128)).mean() > 0.95


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("m.onnx", {"architecture": "Q"}, "no architecture"),
        ("m.onnx", {"preset": "huge"}, "no preset"),
        ("m.onnx", {"architecture": "P"}, "must end in .safetensors"),
        ("m.onnx", {"architecture": "Cellpose"}, "not a .onnx file"),
        ("m.onnx", {"augment": ["blurr"]}, "no augmentation 'blurr'"),
        ("m.onnx", {"steps": 0}, "above 0"),
        ("old.onnx", {}, "exists"),
    ],
)
def test_training_refuses_bad_arguments_first(name, options, message, tmp_path):
    (tmp_path / "old.onnx").write_text("kept")
    with pytest.raises(InputError, match=message):
        ps.seg.train([(IMAGE, TRUTH)], tmp_path / name, **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]
