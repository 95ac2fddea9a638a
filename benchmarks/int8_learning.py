"""How much of the exact path's gain in held-out loss 8-bit training keeps, on pretrained weights."""

import json
import math
from unittest.mock import patch

import ddpm
import numpy as np
import torch
from convergence import METHODS, training
from convergence_tasks import Dino

from graft.dataset.data import Data
from graft.host import folders
from graft.host.encoding.latents import examples_from_latents
from graft.host.int8 import KitchenInt8
from graft.host.protocols import Conditioning
from graft.runs.train import train
from graft.runtime.formats.int8_matmul import Int8MatmulWeight
from graft.training.settings import PerformanceSettings, TrainSettings
from graft.training.tuning import eight_bit

SEEDS = 1, 2, 3
_DDPM_STEPS = 200


def _ddpm_losses(seed: int, in_8_bits: bool) -> tuple[float, float]:
    """Every linear layer of the blocks that sees the picture is rounded, although so narrow a one gains no time."""
    faces = torch.tensor(np.stack([ddpm.face(number) for number in range(100)]))[:, None].expand(-1, 3, -1, -1)
    no_text: list[Conditioning] = [[(torch.zeros(1, 1, 1), {})]]
    examples = [
        *examples_from_latents([{"samples": faces[:84] / 127.5 - 1}], no_text, "train"),
        *examples_from_latents([{"samples": faces[84:] / 127.5 - 1}], no_text, "validation"),
    ]
    performance = PerformanceSettings(matmul="8-bit" if in_8_bits else "exact", compile="never")
    settings = TrainSettings(name=f"{seed} {in_8_bits}", steps=_DDPM_STEPS, seed=seed, performance=performance)
    everywhere = patch.multiple(
        eight_bit, _SMALLEST_SIDE=16, _FEWEST_TOKENS=16, _HOPELESS=math.inf, time_against_exact=lambda *_: 0
    )
    with everywhere, torch.inference_mode():
        result = train(ddpm.load(), Data(tuple(examples)), settings)
    lines = (folders.output() / "graft" / result.run / "metrics.jsonl").read_bytes().splitlines()
    first, last = (record["validation"] for record in map(json.loads, lines) if "validation" in record)
    return first, last


def _dino_losses(seed: int, in_8_bits: bool) -> tuple[float, float]:
    session = Dino(seed)
    layers = list(session.adapters.layers.values())
    exact = [layer.weight for layer in layers]
    with torch.no_grad():
        first = session.score()
    if in_8_bits:
        for layer in layers:
            layer.weight = Int8MatmulWeight(layer.weight, KitchenInt8(), torch.device("cpu"), torch.float32)
            layer.weight.keep_on(torch.device("cpu"))
    method = METHODS["EMA and momentum 0.5, the default"]
    *_, optimizers = training(session, method, method.factor)
    for layer, weight in zip(layers, exact, strict=True):
        layer.weight = weight
    with optimizers.averaged(), torch.no_grad():
        return first, session.score()


def gains(task: str) -> list[tuple[float, float]]:
    """For each seed, how far the held-out loss falls in the exact run and in the 8-bit one."""
    torch.set_num_threads(1)
    losses = {"DDPM": _ddpm_losses, "DINOv2": _dino_losses}[task]

    def gain(seed: int, in_8_bits: bool) -> float:
        first, last = losses(seed, in_8_bits)
        return first - last

    return [(gain(seed, False), gain(seed, True)) for seed in SEEDS]
