"""A trial step before training: it checks that gradients reach every adapter, and measures memory."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..adapters.targets import Part
from ..host.device import is_out_of_memory
from ..offload.plan import Costs
from ..offload.profiler import survey
from ..runtime.tree import map_leaves
from .context import TrainingContext
from .network import Network
from .objective import Noised
from .optimizers import state_bytes

_CROP = 16  # latent cells


class Probe:
    def __init__(self, context: TrainingContext, largest: Noised, batch_size: int, several: bool = False) -> None:
        """Sets the context's memory plan. `several` samples may share a step."""
        self._context, self.largest, self._several = context, largest, several or batch_size > 1
        trial, self.costs = self._quickly(batch_size) or (largest, self._first_survey())
        for network in context.networks:
            _check_gradients_arrive(context, network, trial)
        context.zero_gradients()
        together = batch_size > 1 and _samples_stay_apart(context, trial)
        self._sizes = sorted({-(-batch_size // passes) for passes in range(1, batch_size + 1)} if together else {1})
        context.memory.plan(context.executor, self.costs, self._sizes)

    def _survey(self, sample: Noised, started: bool = False) -> Costs:
        context, parameters = self._context, self._context.parameters()
        to_come = 0 if started else state_bytes(parameters, context.settings.optimizer)
        if self._several:  # a second pass starts with all the gradients held
            to_come += sum(parameter.nbytes for parameter in parameters)
        context.zero_gradients()
        return survey(context.executor, context.memory.meter, parameters, partial(context.backward, [sample]), to_come)

    def micro_batch(self) -> list[Noised]:
        """The largest that a step can have, of samples that all differ."""
        size = self._sizes[-1]
        return [replace(_rolled(self.largest, shift), weight=1 / size) for shift in range(size)]

    def again(self, started: bool) -> None:
        """Plan anew, after the way that blocks run has changed."""
        self.costs = self._survey(self.largest, started)
        self._context.zero_gradients()
        self._context.memory.plan(self._context.executor, self.costs, self._sizes)

    def _first_survey(self) -> Costs:
        try:
            return self._survey(self.largest)
        except (RuntimeError, KeyError, TypeError, AttributeError) as error:
            if is_out_of_memory(error):
                raise
            raise RuntimeError(
                f"{self._context.denoiser.lineage[0]} cannot run on {self.largest.sample.name}: {error}\n"
                "If that is about sizes, check that the text encoder and the VAE are the ones that you generate with. "
                "Otherwise, run Check Installation on this MODEL."
            ) from error

    def _quickly(self, batch_size: int) -> tuple[Noised, Costs] | None:
        """On a CPU a whole step is slow and memory ample, so a corner of the sample often settles the matter."""
        context, sample = self._context, self.largest.sample
        corner = (..., slice(_CROP), slice(_CROP))
        ratio = sample.latent.numel() / sample.latent[corner].numel()
        if context.memory.meter.counts or sample.latent.ndim < 4 or ratio < 4:
            return None
        small = replace(
            self.largest,
            sample=replace(sample, latent=sample.latent[corner], mask=None),
            noise=self.largest.noise[corner].clone(),
        )
        with suppress(Exception):  # a model may have a least size, or conditions of the whole size
            costs = self._survey(small).scaled(ratio)  # too high, since the text was not cropped
            if batch_size * sum(block.held[-1] + block.peak for block in costs.blocks.values()) < context.memory.cap:
                return small, costs
        return None


def _rolled(item: Noised, shift: int) -> Noised:
    """Another sample of the same sizes."""
    return map_leaves(item, Tensor, lambda t: t.roll(shift, -1) if t.is_floating_point() and t.ndim > 1 else t)


@torch.no_grad()
def _samples_stay_apart(context: TrainingContext, item: Noised) -> bool:
    """A sampler gives a whole batch one noise level and one prompt, and some models rely on that."""
    sigmas, objective = context.denoiser.schedule.sigmas, context.objective
    other = _rolled(item, 1)
    low, high = (replace(one, sigma=float(sigmas[len(sigmas) * tenth // 10])) for one, tenth in ((item, 2), (other, 8)))
    if len(list(objective.micro_batches([low, high], 2))) > 1:
        return False
    try:
        mixed, lows, highs, alone = map(objective.losses, ([low, high], [low, low], [high, high], [high]))
    except RuntimeError as error:
        if is_out_of_memory(error):
            return False
        raise
    # Batches of one size round alike. Against a single sample, 16 bits do not.
    rounding = 1e-4 if context.compute == torch.float32 else 2e-2
    return torch.allclose(mixed, torch.stack([lows[0], highs[1]]), 1e-5, 0) and torch.allclose(
        highs[1], alone, rounding, 0
    )


def _check_gradients_arrive(context: TrainingContext, network: Network, sample: Noised) -> None:
    """An adapter may lack a gradient only if the loss does not depend on it, as in a last block's text side."""
    adapters = network.adapters
    unreached = [part for part, adapter in adapters.items() if all(p.grad is None for p in adapter.parameters())]
    if not unreached:
        return
    ran = []

    def spoilt(part: Part, x: Tensor) -> Tensor:
        ran.append(part)
        return torch.full_like(adapters[part].layer.frozen(x), torch.nan)

    with torch.no_grad():
        before = context.objective.loss([sample])
        for part in unreached:
            adapters[part].layer.adapter = partial(spoilt, part)
        after = context.objective.loss([sample])
    if (len(unreached) == len(context.adapters) and network is context.network) or not torch.allclose(
        before, after, 1e-3, equal_nan=True
    ):
        raise RuntimeError(
            f"No gradient reaches {len(unreached)} of the layers to be trained: {', '.join(map(str, unreached[:6]))}. "
            "A custom node has probably replaced this model's attention with one that cannot train. Remove it."
        )
    for part in unreached:
        adapters[part].layer.adapter = adapters[part]
        # One that did not run may serve another sample, as an expert does. A continued file loses nothing.
        if part in ran and part not in network.start.entries:
            adapters.remove(part)
