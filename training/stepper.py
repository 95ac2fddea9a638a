"""One optimiser step, and all the state that the next one depends on."""

import gc
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ..offload.tree import map_leaves
from .batches import DROPOUT
from .context import TrainingContext
from .objective import Noised
from .optimizers import Optimizers, state_bytes
from .team import TEAM

# GradScaler finds its scale by overflowing and halving, so a few bad steps in a row are normal.
MAX_BAD_STEPS = 20


class Diverged(RuntimeError):
    """The weights have been useless since this step."""

    def __init__(self, message: str, step: int) -> None:
        super().__init__(message)
        self.step = step


@contextmanager
def _uncollected() -> Iterator[None]:
    """A step holds so many objects that Python would search all of ComfyUI's for garbage, and then frees them all."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


class Stepper:
    def __init__(self, context: TrainingContext, learning_rate: float) -> None:
        """A rate of 0 is left to Graft."""
        self._context, self._settings = context, context.settings
        self._parameters = context.named_parameters()
        self.optimizers = Optimizers(context.groups(learning_rate), self._settings.optimizer)
        values = sum(parameter.nbytes + 2048 for parameter in self._parameters.values())
        self.checkpoint_bytes = 2 * values + state_bytes(context.parameters(), self._settings.optimizer) + 2**20
        self.done, self.compiled_before = 0, False
        self._updated = 0  # the latest step that changed the weights
        self._updating = self._overflowed = False
        self._last_good: Sequence[Noised] = ()
        self._last_bad: list[str] = []
        context.on_exit(self.optimizers.release)

    @property
    def skipped_on(self) -> str:
        """The samples of the latest step, if it was skipped for more than the gradient scale's sake."""
        return self._last_bad[-1] if self._last_bad and not self._overflowed else ""

    def describe(self) -> str:
        rate = f"{self.optimizers.rate:.2g}" if self.optimizers.rate else "a rate set by the first gradient"
        return f"{self._settings.optimizer.optimizer} at {rate}"

    def advance(self) -> None:
        """Stop the text's training when it is due, and spend the memory that this frees."""
        text, memory = self._context.text, self._context.memory
        held = memory.meter.held() if text else 0
        if text and text.advance(self.done, self._settings.steps, self.optimizers.freeze):
            memory.use_freed(held - memory.meter.held())

    @property
    def sound(self) -> bool:
        """Whether something has been learnt, no update was broken off, and the weights still work."""
        return self._updated > 0 and not self._updating and not (self._last_bad and self._has_diverged())

    @_uncollected()
    def __call__(self, batch: Sequence[Noised]) -> float | None:
        """Learn from a batch and return its loss. If that or a gradient is not finite, nothing changes."""
        context, scaler = self._context, self._context.scaler
        self.advance()
        context.memory.meter.trim()

        def from_scratch() -> Tensor:
            context.zero_gradients(self._parameters.values())
            return context.backward(batch, (self._settings.seed, DROPOUT, self.done))

        loss = context.memory.fitting(from_scratch)
        context.memory.follow(TEAM.agree(context.memory.budget))
        loss = TEAM.add_up(list(self._parameters.values()), loss)
        scaler.scale(loss)  # an idle rank has not made its scale yet
        for optimizer in self.optimizers.all:
            scaler.unscale_(optimizer)
        norm = torch.nn.utils.clip_grad_norm_(self._parameters.values(), self._settings.optimizer.clip_norm or math.inf)
        checked, self._updating = torch.stack([loss, norm.to(loss)]), True
        loss_value, norm_value = self.optimizers.step(self.done, self._settings.steps, checked)
        if good := math.isfinite(loss_value + norm_value):
            self._updated, self._last_good, self._last_bad = self.done + 1, batch, []
        else:
            self._last_bad.append(
                " or ".join(dict.fromkeys(item.sample.name for item in batch)) or "another rank's samples"
            )
        self._overflowed = scaler.is_enabled() and math.isfinite(loss_value)
        scaler.update()
        self.done, self._updating = self.done + 1, False
        if len(self._last_bad) == MAX_BAD_STEPS:
            raise self._diagnosis()
        return loss_value if good else None

    def check_something_was_learnt(self) -> None:
        """For the end of a run, whose last update no later step has put to the test."""
        if not self._updated or self._has_diverged():
            raise self._diagnosis()

    @torch.no_grad()
    def _has_diverged(self) -> bool:
        return not all(self._context.objective.loss([item]).isfinite() for item in self._last_good[:1])

    def _diagnosis(self) -> RuntimeError:
        if self._has_diverged():
            return Diverged(
                f"The loss has not been finite since step {self._updated:,}, even on a sample that was fine before. "
                "Most likely the learning rate is too high. Earlier checkpoints are kept.",
                self._updated,
            )
        fp16 = "the model overflows in fp16 (try ComfyUI's --bf16-unet or --fp32-unet)"
        cause = fp16 if self._context.scaler.is_enabled() else "the model file or these samples are damaged"
        return RuntimeError(
            f"The loss or its gradient was not finite for {len(self._last_bad)} steps in a row, on "
            f"{', '.join(list(dict.fromkeys(self._last_bad))[:3])}. Most likely {cause}."
        )

    def state(self) -> dict[str, Any]:
        """A copy on the CPU."""
        state = {
            "step": self.done,
            "updated": self._updated,
            "compiled": self._context.executor.compiler is not None,
            "parameters": self._parameters,
            **self.optimizers.state(),
            "scaler": self._context.scaler.state_dict(),
        }
        return map_leaves(state, Tensor, lambda tensor: tensor.detach().to("cpu", copy=True))

    @torch.no_grad()
    def load(self, state: dict[str, Any]) -> None:
        if list(state["parameters"]) != list(self._parameters):
            raise RuntimeError(
                "This run was started with other layers than it would get now. Train under another name."
            )
        for name, parameter in self._parameters.items():
            parameter.copy_(state["parameters"][name])
        self.optimizers.load(state)
        if state["scaler"]:
            self._context.scaler.load_state_dict(state["scaler"])
        self.done, self._updated, self.compiled_before = state["step"], state["updated"], state["compiled"]
