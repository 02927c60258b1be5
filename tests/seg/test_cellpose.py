"""Runs on Cellpose 3 and on Cellpose 4, with models made here: the published weights need a download."""

import shutil
from urllib.error import URLError

import numpy as np
import pytest
from scipy import ndimage
from seg_scenes import as_sdata, f1, photograph, scattered, segment

import psam_sd as ps
from psam_sd._errors import InputError
from psam_sd._tiles import graph
from psam_sd.seg._cellpose import is_version_3

pytestmark = pytest.mark.extras

TRUTH, UNSEEN = scattered(), scattered(seed=1)


def stained(cells):
    return np.stack([photograph(ndimage.grey_erosion(cells, 7)), photograph(cells)])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """On version 3, a network that has learnt discs. On version 4, the real transformer after one step."""
    folder = tmp_path_factory.mktemp("cellpose")
    options = {"architecture": "cellpose", "batch_size": 1, "augment": ["rotation"], "channel": 0}
    if is_version_3():
        nuclei = np.stack([photograph(TRUTH), np.zeros_like(TRUTH)])
        options |= {"pretrained": False, "steps": 100, "membrane_channels": [1]}
        pairs = [(stained(TRUTH), TRUTH), (nuclei[::-1], TRUTH)]
    else:
        import torch

        # Cellpose 4 leaves the weights that a file lacks at their random start.
        torch.save({"W2": torch.eye(192).reshape(192, 3, 8, 8)}, folder / "start.pt")
        options |= {"pretrained": folder / "start.pt", "steps": 1}
        pairs = [(photograph(TRUTH), TRUTH)]
    yield ps.seg.train(pairs, folder / "model.pt", **options)
    shutil.rmtree(folder)


def test_nuclei(model, monkeypatch):
    if is_version_3():
        monkeypatch.setattr(graph, "TILE", 128)
        assert f1(segment(photograph(UNSEEN), segmenter=model), UNSEEN) > 0.9
    else:
        from cellpose.models import CellposeModel

        seen = []
        run = CellposeModel.eval
        monkeypatch.setattr(CellposeModel, "eval", lambda *a, **k: seen.append(run(*a, **k)) or seen[-1])
        segmenter = ps.seg.Cellpose(model, cellprob_threshold=-9, flow_threshold=0)
        found = segment(photograph(UNSEEN)[:100, :120], segmenter=segmenter, diameter=30)
        assert found.any()
        assert f1(found, seen[0][0], iou=1) == 1


def test_whole_cells(model):
    sdata = as_sdata(stained(UNSEEN)[:, :100, :100], ["DAPI", "CD45"])
    ps.seg.cells(sdata, membrane_channels="CD45", segmenter=f"cellpose:{model}", diameter=16)
    assert sdata["scene_whole_cells"].shape == (100, 100)
    if is_version_3():
        assert f1(sdata["scene_whole_cells"], UNSEEN[:100, :100], iou=0.6) > 0.85


def test_the_default_is_the_built_in_model(model, monkeypatch, tmp_path):
    from cellpose import models, utils

    def offline(url, *arguments, **options):
        raise URLError(f"no route to {url}")

    monkeypatch.setattr(models, "MODEL_DIR", tmp_path)
    monkeypatch.setattr(utils, "download_url_to_file", offline)
    with pytest.raises(InputError, match="could not fetch.*" + ("nucleitorch_0" if is_version_3() else "cpsam")):
        segment(photograph(UNSEEN), segmenter="cellpose")
    if is_version_3():
        shutil.copy(model, tmp_path / "nucleitorch_0")
        assert f1(segment(photograph(UNSEEN), segmenter="cellpose"), UNSEEN) > 0.9
        tuned = ps.seg.train(
            [(photograph(TRUTH), TRUTH)],
            tmp_path / "tuned.pt",
            architecture="cellpose",
            steps=1,
            batch_size=1,
            learning_rate=1e-6,
        )
        assert f1(segment(photograph(UNSEEN), segmenter=tuned), UNSEEN) > 0.9


def test_a_wrong_model_is_an_error_not_the_default(tmp_path):
    import torch

    torch.save({"W2" if is_version_3() else "output.2.weight": torch.zeros(3)}, tmp_path / "other_version.pt")
    torch.save({"weight": torch.zeros(3)}, tmp_path / "other_network.pt")
    for segmenter, message in [
        (f"cellpose:{tmp_path / 'missing.pt'}", "neither a file nor a model"),
        ("cellpose:nucleii", "neither a file nor a model"),
        (tmp_path / "other_version.pt", "needs Cellpose"),
        (tmp_path / "other_network.pt", "another network"),
    ]:
        with pytest.raises(InputError, match=message):
            segment(photograph(TRUTH), segmenter=segmenter)


def test_a_model_from_a_gpu_runs_on_the_cpu(model):
    import torch

    if not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    assert {weights.device.type for weights in torch.load(model).values()} == {"cpu"}
    options = {} if is_version_3() else {"cellprob_threshold": -9, "flow_threshold": 0}
    on_gpu, on_cpu = (
        segment(photograph(UNSEEN)[:100, :120], segmenter=ps.seg.Cellpose(model, device=device, **options), diameter=30)
        for device in ("cuda", "cpu")
    )
    assert on_gpu.any()
    assert on_cpu.any()
    if is_version_3():
        assert f1(on_gpu, on_cpu, iou=0.85) > 0.95
