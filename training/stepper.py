"""One optimiser step."""

import math
from collections.abc import Sequence

import torch

from .context import TrainingContext
from .objective import Noised

MAX_GRADIENT_NORM = 1.0
# GradScaler finds its scale by overflowing and halving, so a few bad steps in a row are normal.
MAX_BAD_STEPS = 20


class Stepper:
    def __init__(self, context: TrainingContext, learning_rate: float) -> None:
        self._context = context
        self._parameters = context.parameters()
        self.optimizer = torch.optim.AdamW(self._parameters, learning_rate, weight_decay=0.01, fused=True)
        self._bad_steps = 0
        context.on_exit(self.optimizer.state.clear)

    def __call__(self, batch: Sequence[Noised]) -> float | None:
        """Learn from a batch and return its loss. If that or a gradient is not finite, nothing changes."""
        scaler = self._context.scaler

        def from_scratch() -> torch.Tensor:
            self.optimizer.zero_grad()
            return self._context.backward(batch)

        loss = self._context.memory.fitting(from_scratch)
        scaler.unscale_(self.optimizer)
        norm = torch.nn.utils.clip_grad_norm_(self._parameters, MAX_GRADIENT_NORM)
        loss_value, norm_value = torch.stack([loss, norm.to(loss)]).tolist()
        good = math.isfinite(loss_value + norm_value)
        if good:
            scaler.step(self.optimizer)
        scaler.update()
        self._bad_steps = 0 if good else self._bad_steps + 1
        if self._bad_steps == MAX_BAD_STEPS:
            cause = "the model overflows in fp16" if scaler.is_enabled() else "the model file is damaged"
            raise RuntimeError(
                f"The loss or its gradient was not finite for {MAX_BAD_STEPS} steps in a row, last on "
                f"{batch[0].sample.name}. Most likely the learning rate is too high, or {cause}."
            )
        return loss_value if good else None
