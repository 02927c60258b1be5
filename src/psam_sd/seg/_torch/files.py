"""Write networks to model files, and read them back to run or fine-tune."""

import logging
import warnings
from pathlib import Path

import onnx
import torch
from google.protobuf.message import DecodeError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import nn

from psam_sd.seg._model_file import Description, unreadable
from psam_sd.seg._torch.networks import build_network
from psam_sd.seg._unmicst import STRIDE

_PREFIX = "0."


class _Softmax(nn.Module):
    """Over axis 1, for which onnxruntime's own operator is ten times as slow."""

    def forward(self, logits: torch.Tensor) -> torch.Tensor:
        odds = (logits - logits.amax(1, keepdim=True)).exp()
        return odds / odds.sum(1, keepdim=True)


def save_network(network: nn.Module, description: Description, path: Path) -> None:
    """Write the format that the suffix names."""
    if path.suffix.lower() == ".onnx":
        side = STRIDE * torch.export.Dim("rows"), STRIDE * torch.export.Dim("columns")
        example = torch.zeros(1, description.channels, 8 * STRIDE, 6 * STRIDE)
        export_onnx(network, example, {2: side[0], 3: side[1]}, description.to_metadata(), path)
    else:
        weights = {name: value.contiguous() for name, value in network.state_dict().items()}
        # The library's own writer makes files that only their owner can read.
        path.write_bytes(save(weights, description.to_metadata()))


def export_onnx(
    network: nn.Module, example: torch.Tensor, free_axes: dict, metadata: dict[str, str], path: Path
) -> None:
    """Write a graph from "image" to probabilities."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        # Unoptimised, the graph keeps each weight under its name, for fine-tuning. onnxruntime fuses it on loading.
        program = torch.onnx.export(
            nn.Sequential(network, _Softmax()).eval(),
            (example,),
            input_names=["image"],
            dynamic_shapes=(free_axes,),
            optimize=False,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    strip_notes(model)
    onnx.helper.set_model_props(model, metadata)
    path.write_bytes(model.SerializeToString())


def strip_notes(model: onnx.ModelProto) -> None:
    """Remove the exporter's stack traces, which hold the paths of this computer."""
    for part in (model.graph, *model.graph.node, *model.graph.initializer, *model.graph.value_info):
        del part.metadata_props[:]


def load_network(path: Path) -> tuple[nn.Module, Description]:
    """The network in a model file, ready to run."""
    try:
        if path.suffix.lower() == ".onnx":
            model = onnx.load_model_from_string(path.read_bytes())
            metadata = {entry.key: entry.value for entry in model.metadata_props}
            weights = {
                tensor.name.removeprefix(_PREFIX): torch.tensor(onnx.numpy_helper.to_array(tensor))
                for tensor in model.graph.initializer
                if tensor.name.startswith(_PREFIX) and not tensor.external_data
            }
        else:
            with safe_open(path, "pt") as file:
                metadata, weights = file.metadata() or {}, load_file(path)
        description = Description.from_metadata(metadata, path)
        network = build_network(description)
        network.load_state_dict(weights)
    except (DecodeError, SafetensorError, RuntimeError) as error:
        raise unreadable(path, error) from error
    return network.eval(), description
