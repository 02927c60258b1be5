"""The training loop of every network."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, default_collate
from tqdm.auto import tqdm

from psam_sd._errors import InputError
from psam_sd._logging import logger

_CHECKPOINT_STEPS = 500

_Draw = Callable[[np.random.Generator], Sequence[tuple[np.ndarray, ...]]]
Loss = Callable[[nn.Module, Sequence[Tensor]], Tensor]


@dataclass(frozen=True)
class _Samples(Dataset):
    """The samples of each step."""

    draw: _Draw
    seed: int

    def __getitem__(self, step: int) -> Sequence[tuple[np.ndarray, ...]]:
        return self.draw(np.random.default_rng([self.seed, step]))


def fit(
    network: nn.Module,
    draw: _Draw,
    loss: Loss,
    *,
    steps: int,
    learning_rate: float,
    seed: int,
    device: torch.device,
    checkpoint: Path,
    recipe: str,
    workers: int = 0,
) -> None:
    """Minimise `loss` on `device`, over batches that stack the samples of `draw`. The network ends on the CPU.

    Each step has a seed of its own, so neither resuming from `checkpoint` nor drawing in `workers` processes changes
    the batches. `recipe` describes the run; the checkpoint of another is refused.
    """
    network.to(device).train()
    optimizer = torch.optim.AdamW(network.parameters(), learning_rate, weight_decay=0.02, fused=True)
    start = _restore(checkpoint, network, optimizer, recipe) if checkpoint.exists() else 0
    batches = DataLoader(
        _Samples(draw, seed),
        batch_size=None,
        sampler=range(start, steps),
        collate_fn=default_collate,
        num_workers=workers,
        pin_memory=device.type == "cuda",
    )
    losses = []
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        for step, batch in enumerate(tqdm(batches, "Training", total=steps, initial=start, disable=None), start):
            torch.manual_seed(seed * steps + step)
            warm_up = min((step + 1) / min(200, steps / 10), 1)
            optimizer.param_groups[0]["lr"] = learning_rate * warm_up * (1 + math.cos(math.pi * step / steps)) / 2
            optimizer.zero_grad()
            value = loss(network, [part.to(device) for part in batch])
            value.backward()
            nn.utils.clip_grad_norm_(network.parameters(), 2.0, error_if_nonfinite=True)
            optimizer.step()
            losses.append(value.item())
            if (step + 1) % _CHECKPOINT_STEPS == 0:
                logger.info("Step %d of %d: loss %.4f", step + 1, steps, np.mean(losses[-_CHECKPOINT_STEPS:]))
                _save(checkpoint, network, optimizer, {"recipe": recipe, "step": str(step + 1)})
    # A file of weights on a GPU would need one to load.
    network.cpu().eval()


def _save(path: Path, network: nn.Module, optimizer: torch.optim.Optimizer, metadata: dict[str, str]) -> None:
    tensors = dict(network.state_dict())
    for index, state in optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{name}": value for name, value in state.items()}
    partial = path.with_name(path.name + ".partial")
    save_file({name: value.contiguous() for name, value in tensors.items()}, partial, metadata)
    partial.replace(path)


def _restore(path: Path, network: nn.Module, optimizer: torch.optim.Optimizer, recipe: str) -> int:
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
        if metadata["recipe"] != recipe:
            raise InputError(
                f"'{path}' is from an unfinished training with other data or settings. "
                "Repeat that call to resume it, or delete the file to start anew."
            )
        network.load_state_dict({name: file.get_tensor(name) for name in network.state_dict()})
        state = optimizer.state_dict()
        parameters = optimizer.param_groups[0]["params"]
        for key in file.keys():  # noqa: SIM118 (not a mapping)
            if key.startswith("optimizer/"):
                _, index, name = key.split("/")
                value = file.get_tensor(key)
                # The fused optimiser takes each moment to be laid out in memory as its parameter is.
                value = torch.empty_like(parameters[int(index)]).copy_(value) if value.ndim else value
                state["state"].setdefault(int(index), {})[name] = value
    optimizer.load_state_dict(state)
    logger.info("Resuming from step %s.", metadata["step"])
    return int(metadata["step"])
