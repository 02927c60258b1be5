import pickle

import numpy as np
import pytest
import tifffile
from click.testing import CliRunner
from seg_scenes import as_sdata, f1, photograph, scattered, segment, write_unmicst_files
from spatialdata.models import Labels2DModel

import psam_sd as ps
from psam_sd._errors import InputError
from psam_sd.cli.train import train as command

pytestmark = pytest.mark.extras

TRUTH, UNSEEN = scattered(), scattered(seed=1)
PAIRS = [(photograph(TRUTH), TRUTH)]


@pytest.mark.parametrize(("architecture", "steps"), [("U", 60), ("P", 60), ("M", 120)])
def test_small_presets_learn(architecture, steps, tmp_path):
    options = {"architecture": architecture, "pretrained": False, "batch_size": 2, "augment": ["rotation"]}
    model = ps.seg.train(PAIRS, tmp_path / "model.safetensors", steps=steps, **options)
    assert f1(segment(photograph(UNSEEN), segmenter=model), UNSEEN) > 0.9
    assert list(tmp_path.iterdir()) == [model]


@pytest.mark.parametrize(("architecture", "millions"), [("U", 29), ("P", 65), ("M", 44)])
def test_published_presets_train_and_run_with_an_envelope_stain(architecture, millions, tmp_path):
    pages = write_unmicst_files(tmp_path, TRUTH[:64, :64])
    options = {"architecture": architecture, "preset": "published", "steps": 1, "batch_size": 1, "envelope_channel": 1}
    model = ps.seg.train(tmp_path, tmp_path / "model.safetensors", **options)
    assert model.stat().st_size / 4e6 == pytest.approx(millions, rel=0.1)
    sdata = as_sdata(pages[[0, 6], :24, :30], ["DAPI", "Lamin"])
    assert segment(sdata, segmenter=model, envelope_channel="Lamin", diameter=16).shape == (24, 30)
    with pytest.raises(InputError, match="envelope_channel="):
        segment(sdata, segmenter=model)
    model.unlink()


def test_fine_tuning_starts_from_the_shipped_weights_and_onnx_keeps_them(tmp_path):
    sdata = as_sdata(np.stack([photograph(TRUTH), photograph(TRUTH, 1)]), ["DAPI", "Lamin"])
    sdata["drawn"] = Labels2DModel.parse(TRUTH, dims=("y", "x"))
    options = {"labels_key": "drawn", "envelope_channel": "Lamin", "steps": 1, "learning_rate": 1e-6}
    first = ps.seg.train(sdata, tmp_path / "first.onnx", **options)
    second = ps.seg.train(sdata, tmp_path / "second.safetensors", pretrained=first, **options)
    for model in (first, second):
        assert f1(segment(sdata, segmenter=model, envelope_channel="Lamin"), TRUTH) == 1
    with pytest.raises(InputError, match="architecture 'U'"):
        ps.seg.train(sdata, tmp_path / "third.safetensors", architecture="P", pretrained=first, **options)


def test_the_shipped_network_agrees_in_both_precisions():
    from psam_sd.seg._model_file import SHIPPED_WEIGHTS

    image = photograph(UNSEEN)
    assert f1(segment(image, segmenter=SHIPPED_WEIGHTS), segment(image), iou=0.9) == 1


def test_seeded_and_resumable(tmp_path, monkeypatch):
    from safetensors.numpy import load_file

    from psam_sd.seg._torch import fit, training

    def run(name, **options):
        weights = load_file(ps.seg.train(PAIRS, tmp_path / f"{name}.safetensors", steps=6, batch_size=2, **options))
        return np.concatenate([weights[key].ravel() for key in sorted(weights)])

    def count_crops(stop_at=None):
        def crop(*arguments):
            crops.append(1)
            if len(crops) == stop_at:
                raise KeyboardInterrupt
            return random_crop(*arguments)

        crops = []
        monkeypatch.setattr(training, "random_crop", crop)
        return crops

    random_crop = training.random_crop
    monkeypatch.setattr(fit, "_CHECKPOINT_STEPS", 2)
    whole = run("whole")
    assert not np.array_equal(run("other", rng=1), whole)
    count_crops(stop_at=10)
    with pytest.raises(KeyboardInterrupt):
        run("broken")
    with pytest.raises(InputError, match="unfinished training"):
        run("broken", rng=1)
    crops = count_crops()
    np.testing.assert_array_equal(run("broken"), whole)
    assert len(crops) == 4


def test_a_model_file_runs_no_code(tmp_path):
    class Writer:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    for name in ("model.pt", "model.onnx", "model.safetensors"):
        (tmp_path / name).write_bytes(pickle.dumps(Writer(), protocol=2))
        with pytest.raises(InputError, match="not a model"):
            segment(PAIRS[0][0], segmenter=tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_comparison_of_augmentations(tmp_path):
    write_unmicst_files(tmp_path, TRUTH)
    choices = {"none": [], "real": ["real"]}
    scores = ps.seg.compare_augmentations(
        tmp_path, tmp_path, augmentations=choices, steps=40, batch_size=2, thresholds=0.5
    )
    assert scores.index.names == ["augmentation", "acquisition", "iou"]
    assert len(scores) == 12
    assert scores.loc[("none", 0, 0.5), "f1"] > 0.9
    assert scores.loc[("real", 5, 0.5), "f1"] > 0.9
    with pytest.raises(InputError, match="second acquisition"):
        ps.seg.compare_augmentations(PAIRS, PAIRS)


def test_the_command(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PAIRS[0][0])
    tifffile.imwrite(tmp_path / "a_masks.tif", TRUTH)
    sdata = as_sdata(PAIRS[0][0])
    sdata["drawn"] = Labels2DModel.parse(TRUTH, dims=("y", "x"))
    sdata.write(tmp_path / "slide.zarr")
    model = tmp_path / "models" / "mine.safetensors"
    for data in ([tmp_path], [tmp_path / "slide.zarr", "--labels", "drawn", "--overwrite"]):
        arguments = [*data, "-o", model, "--steps", "2", "--augment", "Blur, rotation", "--device", "cpu"]
        assert CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False).exit_code == 0
        assert f1(segment(sdata, segmenter=str(model)), TRUTH) == 1
