"""What the convergence benchmark trains: two concepts on the practice model, and a real pretrained transformer."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from random import Random
from typing import Any

import numpy as np
import practice_kit as kit
import skimage.data
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from graft.adapters.network import Adapters
from graft.adapters.settings import AdapterSettings
from graft.adapters.targets import Catalogue, Part
from graft.dataset.data import Data
from graft.offload.plan import MemoryPlan
from graft.runtime.formats import DenseWeight
from graft.runtime.layers import FrozenLinear
from graft.training.batches import Batches
from graft.training.context import TrainingContext
from graft.training.model import TrainableModel, build_model
from graft.training.settings import TrainSettings

STEPS, BATCH, RANK = 240, 2, 16


def stratified_quantile(seed: int, count: int) -> float:
    """The golden ratio spreads any few successive draws evenly, where random ones would clump."""
    return (seed % 1000 / 1000 + (count + 1) * 0.6180339887498949) % 1


class Session(ABC):
    adapters: Adapters

    @abstractmethod
    def backward(self, step: int, stratified: bool, small: bool) -> None: ...

    @abstractmethod
    def score(self) -> float: ...

    def start_from_gradient(self) -> None:
        """Turn each `down` to the directions in which the whole weight's gradient is largest, as LoRA-GA does."""
        whole = Adapters(self.adapters.layers, self.adapters.catalogue, torch.device("cpu"))
        whole.add_new(dict.fromkeys(self.adapters, 1), 1, "LoKr", AdapterSettings(factor=1, full_matrix=True), 0)
        for step in range(4):
            self.backward(STEPS + step, True, False)
        for part, adapter in self.adapters.items():
            adapter.layer.adapter = adapter
            gradient, down = whole[part].up.grad, adapter.get_parameter("down")
            if gradient is not None:
                down.data = torch.svd_lowrank(gradient, RANK)[2].T.contiguous() * down.data.norm(dim=1).mean()


class _Practice(Session):
    def __init__(self, model: TrainableModel, sets: tuple[Data, Data, Data], seed: int) -> None:
        model.network.executor.follow_memory_plan(MemoryPlan(micro_batch=BATCH))
        self._model = model
        self._seed = seed
        self.adapters = model.network.adapters
        self._batches = [Batches(data, model.objective, BATCH, seed) for data in sets[:2]]
        samples = [e.variants[0].sample(e.name, e.variants[0].texts[0]) for e in sets[2].examples] * 2
        quantiles = np.random.default_rng(0).permutation(np.arange(0.5, len(samples))) / len(samples)
        self._scored = [
            model.objective.noised(sample, np.random.default_rng(index), 1 / len(samples), quantile)
            for index, (sample, quantile) in enumerate(zip(samples, quantiles, strict=True))
        ]

    def backward(self, step: int, stratified: bool, small: bool) -> None:
        objective, rng = self._model.objective, np.random.default_rng([self._seed, step])
        quantiles = [
            stratified_quantile(self._seed, step * BATCH + slot) if stratified else rng.random()
            for slot in range(BATCH)
        ]
        items = zip(self._batches[small](step), quantiles, strict=False)
        self._model.backward([replace(item, sigma=objective.sigma_at(q, item.sample)) for item, q in items])

    def score(self) -> float:
        return self._model.objective.loss(self._scored).item()


def _crops(photograph: np.ndarray, rng: Random, count: int, side: int) -> list[Image.Image]:
    image, corners = Image.fromarray(photograph), ((rng.randrange(160), rng.randrange(80)) for _ in range(count))
    return [image.crop((100 + x, y, 320 + x, 220 + y)).resize((side, side)) for x, y in corners]


@cache
def _concept(name: str) -> tuple[Data, Data, Data]:
    """For training, the same at half the size, and for scoring."""
    if name == "toadstools":
        return kit.toadstools(0, 36), kit.toadstools(0, 36, resolution=32), kit.unseen_toadstools()
    images = _crops(skimage.data.chelsea(), Random(0), 52, 64)
    own, small = (kit.encoded(images[16:], ["a cat"] * 36, resolution=side) for side in (64, 32))
    return own, small, kit.encoded(images[:16], ["a cat"] * 16)


@contextmanager
def _practice(name: str, seed: int) -> Iterator[Session]:
    sets = _concept(name)
    settings = TrainSettings(rank=RANK, seed=seed)
    with TrainingContext(kit.parts()[0], settings) as context:
        yield _Practice(build_model(context, settings, sets[0]), sets, seed)


class Dino(Session):
    """DINOv2, taught to predict the flow of noisy photographs through a fixed random head."""

    def __init__(self, seed: int) -> None:
        from transformers import AutoModel

        self._network: Any = AutoModel.from_pretrained("facebook/dinov2-small").requires_grad_(False)
        layers = {}
        for path, module in self._network.named_modules():
            if isinstance(module, nn.Linear):
                vars(module)["forward"] = layers[path] = FrozenLinear(DenseWeight(module.weight), module.bias)
        self.adapters = Adapters(layers, Catalogue({}), torch.device("cpu"))
        self.adapters.add_new(dict.fromkeys(map(Part, layers), RANK), RANK, "LoRA", AdapterSettings(), seed)
        crops = _crops(skimage.data.astronaut(), Random(0), 52, 56)
        self._pictures, self._seed = torch.from_numpy(np.array(crops)).permute(0, 3, 1, 2) / 127.5 - 1, seed
        self._head = torch.randn(384, 12, generator=torch.Generator().manual_seed(0)) / 60

    def _loss(self, pictures: Tensor, quantiles: Tensor, generator: torch.Generator) -> Tensor:
        clean = F.avg_pool2d(pictures, 7)  # four places to a patch, as a latent has
        noise, sigma = torch.randn(clean.shape, generator=generator), torch.special.ndtri(quantiles).sigmoid()
        noisy = F.interpolate(torch.lerp(clean, noise, sigma.view(-1, 1, 1, 1)), scale_factor=7)
        flow = self._network(noisy).last_hidden_state[:, 1:] @ self._head
        return F.mse_loss(flow, F.pixel_unshuffle(noise - clean, 2).flatten(2).mT)

    def backward(self, step: int, stratified: bool, small: bool) -> None:
        generator = torch.Generator().manual_seed(self._seed * 10**6 + step)
        pictures = self._pictures[16 + torch.randint(36, (BATCH,), generator=generator)]
        quantiles = torch.rand(BATCH, generator=generator)
        if stratified:
            quantiles = torch.tensor([stratified_quantile(self._seed, step * BATCH + slot) for slot in range(BATCH)])
        self._loss(F.avg_pool2d(pictures, 2) if small else pictures, quantiles, generator).backward()

    def score(self) -> float:
        quantiles = (torch.arange(32) + 0.5) / 32
        return self._loss(self._pictures[:16].repeat(2, 1, 1, 1), quantiles, torch.Generator().manual_seed(0)).item()


@contextmanager
def _dino(seed: int) -> Iterator[Session]:
    yield Dino(seed)


TASKS: dict[str, Any] = {
    "toadstools": partial(_practice, "toadstools"),
    "cat": partial(_practice, "cat"),
    "dinov2": _dino,
}
