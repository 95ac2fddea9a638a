"""One optimiser step, and all the state that the next one depends on."""

import gc
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..host.kernels import may_use_cudnn_attention, without_cudnn_attention
from ..host.progress import log
from ..runtime.tree import map_leaves
from .batches import DROPOUT
from .choices import Choices
from .context import TrainingContext
from .distributed import TEAM
from .objective import Noised
from .optimizers import Optimizers, state_bytes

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
        self._context, self._settings, self._learning_rate = context, context.settings, learning_rate
        self._build_optimizers()
        values = sum(parameter.nbytes + 2048 for parameter in self._parameters.values())
        self.checkpoint_bytes = 2 * values + state_bytes(context.parameters(), self._settings.optimizer) + 2**20
        self.done, self.choices_before = 0, Choices()
        self.tell: Callable[[str], None] = log
        self._updated = 0  # the latest step that learnt something
        self._updating = self._overflowed = False
        self._last_good: Sequence[Noised] = ()
        self._last_bad: list[str] = []
        self._zero_steps = 0  # in a row, whose gradient was exactly zero
        context.on_exit(lambda: self.optimizers.release())

    def _build_optimizers(self) -> None:
        self._parameters = self._context.named_parameters()
        self.optimizers = Optimizers(self._context.groups(self._learning_rate), self._settings.optimizer)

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
        self.advance()
        self._context.memory.before_step()
        loss, norm = self._update(batch)
        self._overflowed = self._scale_is_at_fault(batch, loss, norm)
        if not math.isfinite(loss + norm) and not self._overflowed and self._cudnn_is_at_fault(batch):
            self.tell("cuDNN's attention gave values that are not finite, so the run goes on without it.")
            self._context.drop_cudnn_attention()
            self._update_scale(adjust=False)
            loss, norm = self._update(batch)
            self._overflowed = self._scale_is_at_fault(batch, loss, norm)
        good = math.isfinite(loss + norm)
        self._update_scale(adjust=good or self._overflowed)
        self._count(batch, good, norm)
        return loss if good else None

    def _gradients(self, batch: Sequence[Noised]) -> Tensor:
        """Leaves the scaled gradients of all ranks on the parameters, and returns the loss."""
        context = self._context

        def from_scratch() -> Tensor:
            context.zero_gradients(self._parameters.values())
            return context.backward(batch, (self._settings.seed, DROPOUT, self.done))

        loss = context.memory.fitting(from_scratch)
        context.memory.follow(TEAM.agree(context.memory.budget))
        return TEAM.add_up(list(self._parameters.values()), loss)

    def _update(self, batch: Sequence[Noised]) -> list[float]:
        """The loss and the gradient's norm. The weights change only if both are finite."""
        loss, scaler = self._gradients(batch), self._context.scaler
        scaler.scale(loss)  # an idle rank has not made its scale yet
        for optimizer in self.optimizers.all:
            scaler.unscale_(optimizer)
        norm = torch.nn.utils.clip_grad_norm_(self._parameters.values(), self._settings.optimizer.clip_norm or math.inf)
        checked, self._updating = torch.stack([loss, norm.to(loss)]), True
        values = self.optimizers.step(self.done, self._settings.steps, checked)
        self._updating = all(map(math.isfinite, values))  # until the step is counted
        return values

    def _is_finite(self, batch: Sequence[Noised]) -> bool:
        """A trial that changes nothing."""
        loss = self._gradients(batch)
        gradients = [parameter.grad for parameter in self._parameters.values() if parameter.grad is not None]
        return bool((loss + torch.nn.utils.get_total_norm(gradients, math.inf).to(loss)).isfinite())

    def _cudnn_is_at_fault(self, batch: Sequence[Noised]) -> bool:
        if not may_use_cudnn_attention():
            return False
        # A compiled graph would keep its kernel.
        with without_cudnn_attention(), self._context.executor.uncompiled():
            return self._is_finite(batch)

    def _scale_is_at_fault(self, batch: Sequence[Noised], loss: float, norm: float) -> bool:
        """Whether a gradient that overflowed is finite with no loss scale. If not, a lower scale would not help."""
        if math.isfinite(norm) or not math.isfinite(loss):
            return False
        scale = self._context.scaler.get_scale()
        return scale > 1 and self._is_finite([replace(item, weight=item.weight / scale) for item in batch])

    def _update_scale(self, adjust: bool) -> None:
        scaler = self._context.scaler
        scaler.update(None if adjust else scaler.get_scale())

    def _count(self, batch: Sequence[Noised], good: bool, norm: float) -> None:
        self.done, self._updating = self.done + 1, False
        if not good:
            names = dict.fromkeys(item.sample.name for item in batch)
            self._last_bad.append(" or ".join(names) or "another rank's samples")
        elif norm:
            self._updated, self._last_good, self._last_bad, self._zero_steps = self.done, batch, [], 0
        else:
            self._last_bad, self._zero_steps = [], self._zero_steps + 1
        if MAX_BAD_STEPS in (len(self._last_bad), self._zero_steps):
            raise self._diagnosis()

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
        if self._zero_steps > len(self._last_bad):
            causes = "the masks are black, or the learning rate was so high that the model no longer responds"
            return RuntimeError(
                f"The gradient has been exactly zero for {self._zero_steps} steps, so nothing is being learnt. "
                f"Most likely {causes}{f', or {fp16}' if self._context.scaler.is_enabled() else ''}."
            )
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
            **Choices.of(self._context).state(),
            "parameters": self._parameters,
            **self.optimizers.state(),
            "scaler": self._context.scaler.state_dict(),
        }
        return map_leaves(state, Tensor, lambda tensor: tensor.detach().to("cpu", copy=True))

    @torch.no_grad()
    def load(self, state: dict[str, Any]) -> None:
        self.choices_before = Choices.read(state, self._context)
        self.choices_before.restore(self._context, state["parameters"])
        self._build_optimizers()
        if list(state["parameters"]) != list(self._parameters):
            raise RuntimeError(
                "This run was started with other layers than it would get now. Train under another name."
            )
        for name, parameter in self._parameters.items():
            parameter.copy_(state["parameters"][name])
        self.optimizers.load(state)
        if state["scaler"] and state["scaler"]["scale"] >= 1:  # below that, gradients round to zero
            self._context.scaler.load_state_dict(state["scaler"])
        self.done, self._updated = state["step"], state["updated"]
