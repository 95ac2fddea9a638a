"""A trial step before training. It measures memory, and checks that gradients reach every adapter."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ...adapters.targets import Part
from ...host.device import is_out_of_memory
from ...offload.costs import Costs
from ...offload.profiler import profile_blocks
from ...runtime.tree import map_leaves
from ..memory import MemoryManager
from ..model import TrainableModel
from ..network import Network
from ..objective import NoisedSample
from ..optimizers.optimizer_set import optimizer_state_bytes
from .tracing import ModulationSearch, watching

_CROP = 16  # the side of the corner of a latent that a CPU tries first


class SizeClass(NamedTuple):
    largest: NoisedSample
    share: float  # of the run's samples


class Probe:
    """Making one runs the trial. That also removes the adapters that the loss does not depend on."""

    def __init__(
        self,
        model: TrainableModel,
        largest: NoisedSample,
        batch_size: int,
        accumulates: bool = False,
        smaller: Sequence[SizeClass] = (),
    ) -> None:
        """`largest` is the sample that needs the most memory. With `accumulates`, a step may have several passes."""
        self.largest = largest
        self.smaller = smaller if model.context.memory_limit.meter.has_memory_stats else ()  # for `measure_again`
        self._model = model
        self._accumulates = accumulates or batch_size > 1

        measured = self._measure_a_crop(batch_size)
        if measured is None:
            measured = largest, self._measure_and_find_modulation()
        tried, self.costs = measured
        for network in model.networks:
            _check_gradients_arrive(model, network, tried)
        model.zero_grad()

        self.micro_batch_sizes = [1]
        if batch_size > 1 and _supports_batching(model, tried):
            self.micro_batch_sizes = sorted({math.ceil(batch_size / passes) for passes in range(1, batch_size + 1)})

    def plan_memory(self) -> MemoryManager:
        """Has the executor follow the best plan for these costs, and returns the manager that keeps it fitting."""
        model = self._model
        limit = model.context.memory_limit
        performance = model.settings.performance
        memory = MemoryManager(model.network.executor, limit, performance, [self.costs], self.micro_batch_sizes)
        memory.replan()
        return memory

    def measure_again(self, has_optimizer_state: bool) -> list[Costs]:
        """For each class of sizes, once there is a trainer and the way that blocks run is settled."""
        model = self._model
        state_bytes = 0
        if not has_optimizer_state:
            state_bytes = optimizer_state_bytes(model.parameters(), model.settings.optimizer, ema=False)
        largest_share = 1 - sum(size_class.share for size_class in self.smaller)
        costs = [replace(self._measure(self.largest, state_bytes), share=largest_share)]
        for item, share in self.smaller:
            costs.append(replace(self._measure(item, state_bytes), size=item.sample.size, share=share))
        model.zero_grad()
        return costs

    def largest_micro_batch(self) -> list[NoisedSample]:
        """A micro-batch of the largest size, whose samples all differ."""
        size = self.micro_batch_sizes[-1]
        return [replace(_rolled(self.largest, shift), weight=1 / size) for shift in range(size)]

    def _measure(self, item: NoisedSample, state_bytes: int | None = None) -> Costs:
        """`state_bytes` is what the optimiser has yet to allocate, which by default is all."""
        model = self._model
        parameters = model.parameters()
        all_state_bytes = optimizer_state_bytes(parameters, model.settings.optimizer)
        future_bytes = all_state_bytes if state_bytes is None else state_bytes
        if self._accumulates:  # a second pass starts with all the gradients held
            future_bytes += sum(parameter.nbytes for parameter in parameters)
        model.zero_grad()
        executor = model.network.executor
        executor.follow_memory_plan(executor.tightest_memory_plan())
        if executor.precomputes:
            model.precompute([[item]])
        meter = model.context.memory_limit.meter
        return profile_blocks(executor, meter, parameters, partial(model.backward, [item]), future_bytes)

    def _measure_and_find_modulation(self) -> Costs:
        network = self._model.network
        # Looking ahead would run a text encoder twice for each step.
        if not network.executor.streamer.possible or self._model.text_encoder:
            return self._measure_first()
        search = ModulationSearch(network)
        with watching(network, search.watch):
            costs = self._measure_first()
        paths = search.layers()
        if paths:
            network.executor.allow_precomputing(paths)
        return costs

    def _measure_first(self) -> Costs:
        try:
            return self._measure(self.largest)
        except (RuntimeError, KeyError, TypeError, AttributeError, ArithmeticError) as error:
            if is_out_of_memory(error):
                raise
            raise RuntimeError(
                f"{self._model.context.denoiser.name} cannot run on {self.largest.sample.name}: {error}\n"
                "If that is about sizes, check that the text encoder and the VAE are the ones that you generate with. "
                "Otherwise, run Check Installation on this MODEL."
            ) from error

    def _measure_a_crop(self, batch_size: int) -> tuple[NoisedSample, Costs] | None:
        """On a CPU a whole step is slow and memory ample, so a corner of the sample often shows that all fits."""
        limit = self._model.context.memory_limit
        sample = self.largest.sample
        corner = (..., slice(_CROP), slice(_CROP))
        ratio = sample.latent.numel() / sample.latent[corner].numel()
        if limit.meter.has_memory_stats or sample.latent.ndim < 4 or ratio < 4:
            return None
        cropped = replace(sample, latent=sample.latent[corner], mask=None)
        item = replace(self.largest, sample=cropped, noise=self.largest.noise[corner].clone())
        with suppress(Exception):  # a model may have a least size, or conditions of the whole size
            costs = self._measure(item).scaled(ratio)  # too high, since the text was not cropped
            most_needed = batch_size * sum(block.held[-1] + block.peak for block in costs.blocks.values())
            if most_needed < limit.cap:
                return item, costs
        return None


def _rolled(item: NoisedSample, shift: int) -> NoisedSample:
    """Another sample of the same sizes."""

    def roll(tensor: Tensor) -> Tensor:
        return tensor.roll(shift, -1) if tensor.is_floating_point() and tensor.ndim > 1 else tensor

    return map_leaves(item, Tensor, roll)


@torch.no_grad()
def _supports_batching(model: TrainableModel, item: NoisedSample) -> bool:
    """Whether samples can share a micro-batch. Some models rely on a sampler's one sigma and prompt for a batch."""
    objective = model.objective
    sigmas = model.context.denoiser.schedule.sigmas
    low = replace(item, sigma=float(sigmas[len(sigmas) * 2 // 10]))
    high = replace(_rolled(item, 1), sigma=float(sigmas[len(sigmas) * 8 // 10]))
    if len(list(objective.micro_batches([low, high], 2))) > 1:
        return False
    try:
        mixed = objective.losses([low, high])
        both_low = objective.losses([low, low])
        both_high = objective.losses([high, high])
        high_alone = objective.losses([high])
    except RuntimeError as error:
        if is_out_of_memory(error):
            return False
        raise
    # Batches of one size round alike. Against a single sample, 16 bits do not.
    rounding = 1e-4 if model.context.dtype == torch.float32 else 2e-2
    ignores_neighbour = torch.allclose(mixed, torch.stack([both_low[0], both_high[1]]), rtol=1e-5, atol=0)
    ignores_position = torch.allclose(both_high[1], high_alone, rtol=rounding, atol=0)
    return ignores_neighbour and ignores_position


def _check_gradients_arrive(model: TrainableModel, network: Network, item: NoisedSample) -> None:
    """An adapter may lack a gradient only if the loss does not depend on it, as on a last block's text side.

    To tell, its layer is made to give NaN. If the loss stays as it was, it does not depend on that layer.
    """
    adapters = network.adapters
    unreached = [part for part, adapter in adapters.items() if all(p.grad is None for p in adapter.parameters())]
    if not unreached:
        return
    called = set()

    def give_nan(part: Part, x: Tensor) -> Tensor:
        called.add(part)
        return torch.full_like(adapters[part].layer.frozen(x), torch.nan)

    with torch.no_grad():
        loss = model.objective.loss([item])
        for part in unreached:
            adapters[part].layer.adapter = partial(give_nan, part)
        loss_with_nan = model.objective.loss([item])

    nothing_trains = network is model.network and len(unreached) == len(adapters)
    if nothing_trains or not torch.allclose(loss, loss_with_nan, rtol=1e-3, equal_nan=True):
        raise RuntimeError(
            f"No gradient reaches {len(unreached)} of the layers to be trained: {', '.join(map(str, unreached[:6]))}. "
            "A custom node has probably replaced this model's attention with one that cannot train. Remove it."
        )
    for part in unreached:
        adapters[part].layer.adapter = adapters[part]
        # A layer that was not called may serve another sample, as an expert does. A continued file loses nothing.
        if part in called and part not in network.continued.entries:
            adapters.remove(part)
