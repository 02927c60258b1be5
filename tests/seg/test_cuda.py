"""Skipped without a CUDA device."""

import os
import subprocess
import sys

import numpy as np
import pytest
from seg_scenes import f1, photograph, scattered, segment

import psam_sd as ps
from psam_sd._errors import InputError
from psam_sd._tiles import graph

pytestmark = pytest.mark.extras

TRUTH, UNSEEN = scattered(), scattered(seed=1)
PAIRS, IMAGE = [(photograph(TRUTH), TRUTH)], photograph(UNSEEN)


@pytest.fixture(autouse=True)
def cuda():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    torch.cuda.reset_peak_memory_stats()
    return torch.cuda


def segment_without_a_gpu(model, folder):
    np.save(folder / "image.npy", IMAGE)
    script = (
        "import sys, numpy, seg_scenes, torch; assert not torch.cuda.is_available(); "
        "numpy.save('labels.npy', seg_scenes.segment(numpy.load('image.npy'), segmenter=sys.argv[1]))"
    )
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script, model], cwd=folder, env=environment, check=True)
    return np.load(folder / "labels.npy")


def test_the_shipped_network_agrees_with_the_cpu_in_many_tiles(cuda, monkeypatch):
    monkeypatch.setattr(graph, "TILE", 64)
    found = segment(IMAGE, segmenter=ps.seg.UnMICST(device="cuda"))
    assert cuda.max_memory_allocated() > cuda.memory_allocated()
    assert f1(found, segment(IMAGE), iou=0.9) == 1


@pytest.mark.parametrize(
    ("architecture", "name"), [("U", "u.onnx"), ("U", "u.safetensors"), ("P", "p.safetensors"), ("M", "m.safetensors")]
)
def test_networks_learn_on_the_gpu_and_run_without_one(architecture, name, cuda, tmp_path):
    options = {"architecture": architecture, "pretrained": False, "batch_size": 2, "augment": ["rotation"]}
    model = ps.seg.train(PAIRS, tmp_path / name, steps=150, device="cuda", **options)
    assert cuda.max_memory_allocated() > cuda.memory_allocated()
    found = segment(IMAGE, segmenter=ps.seg.UnMICST(model, device="cuda"))
    assert f1(found, UNSEEN) > 0.9
    assert f1(segment_without_a_gpu(model, tmp_path), found, iou=0.85) > 0.97


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_a_run_on_the_gpu_resumes_on_either_device(device, tmp_path, monkeypatch):
    from safetensors.numpy import load_file

    from psam_sd.seg._torch import fit

    def run(name, device):
        weights = load_file(ps.seg.train(PAIRS, tmp_path / f"{name}.safetensors", steps=6, device=device))
        return np.concatenate([weights[key].ravel() for key in sorted(weights) if key.endswith("weight")])

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    whole, save = run("whole", "cuda"), fit._save
    with monkeypatch.context() as patch:
        patch.setattr(fit, "_CHECKPOINT_STEPS", 4)
        patch.setattr(fit, "_save", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            run("broken", "cuda")
    np.testing.assert_allclose(run("broken", device), whole, rtol=0, atol=0 if device == "cuda" else 2e-4)


def test_a_gpu_that_is_not_there_is_an_error(cuda):
    with pytest.raises(InputError, match="cannot use the device"):
        ps.seg.UnMICST(device=f"cuda:{cuda.device_count()}")
