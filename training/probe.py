"""A trial step before training: it checks that gradients reach every adapter, and measures memory."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from ..host.device import free_bytes, is_out_of_memory
from ..offload.plan import Plan, cheapest_plan
from .context import TrainingContext
from .objective import Noised


def probe(context: TrainingContext, largest: Noised, batch_size: int) -> None:
    """Set the context's plan and micro-batch size from a step on the largest sample."""
    executor = context.executor
    executor.plan = Plan(frozenset(context.blocks))
    try:
        context.backward([largest])
    except (RuntimeError, KeyError, TypeError, AttributeError) as error:
        if is_out_of_memory(error):
            raise
        raise RuntimeError(
            f"{context.denoiser.lineage[0]} cannot run on {largest.sample.name}. Check that the text encoder and "
            f"the VAE are the ones that you generate with. The error was: {error}"
        ) from error
    activations = dict(executor.dropped_bytes)
    _check_gradients_arrive(context, largest)
    for parameter in context.parameters():
        parameter.grad = None

    # Gradients and AdamW's two moments are still to come.
    free = free_bytes(context.device) - 3 * sum(parameter.nbytes for parameter in context.parameters())
    # Smaller micro-batches cost less time than recomputation does.
    for size in range(batch_size if batch_size > 1 and _samples_stay_apart(context, largest) else 1, 0, -1):
        context.micro_batch_size = size
        executor.plan = cheapest_plan({name: size * held for name, held in activations.items()}, free)
        if not executor.plan.recomputed:
            break


@torch.no_grad()
def _samples_stay_apart(context: TrainingContext, sample: Noised) -> bool:
    """A sampler gives a whole batch one noise level, and some models rely on that. Those run one at a time."""
    sigmas = context.denoiser.sigmas
    low, high = (replace(sample, sigma=float(sigmas[len(sigmas) * tenth // 10])) for tenth in (2, 8))
    if len(list(context.objective.micro_batches([low, high], 2))) > 1:
        return False
    mixed, lows, highs = (context.objective.losses(pair) for pair in ([low, high], [low, low], [high, high]))
    return torch.allclose(mixed, torch.stack([lows[0], highs[1]]), rtol=1e-5, atol=0)


def _check_gradients_arrive(context: TrainingContext, sample: Noised) -> None:
    """An adapter may lack a gradient only if the loss does not depend on it, as in a last block's text side."""
    unreached = [path for path, a in context.adapters.items() if all(p.grad is None for p in a.parameters())]
    if not unreached:
        return
    ran = []

    def spoil(path: str) -> Callable[[Tensor, Tensor], Tensor]:
        def spoilt(x: Tensor, y: Tensor) -> Tensor:
            ran.append(path)
            return torch.full_like(y, torch.nan)

        return spoilt

    with torch.no_grad():
        before = context.objective.loss([sample])
        for path in unreached:
            context.layers[path].adapter = spoil(path)
        after = context.objective.loss([sample])
    if len(unreached) == len(context.adapters) or not torch.allclose(before, after, 1e-3, equal_nan=True):
        raise RuntimeError(
            f"No gradient reaches {len(unreached)} of the layers to be trained: {', '.join(unreached[:6])}. "
            "A node upstream has probably patched the MODEL with an attention that cannot train. Remove it."
        )
    for path in unreached:
        if path in ran:
            context.detach(path)
        else:  # another sample may use it: an expert, or the input of an optional condition
            context.layers[path].adapter = context.adapters[path].forward
