"""Notices when a run has stopped learning, and says why."""

import math
from collections.abc import Sequence

import torch

from .objective import NoisedSample, Objective

# GradScaler finds its scale by overflowing and halving, so a few bad steps in a row are normal.
MAX_BAD_STEPS = 20
DIVERGED = 1.2  # times its lowest value: a loss at fixed noise that is no longer just unsteady


class Diverged(RuntimeError):
    """The weights have been useless since this step."""

    def __init__(self, message: str, step: int) -> None:
        super().__init__(message)
        self.step = step


class DivergenceMonitor:
    def __init__(self, objective: Objective, is_fp16: bool) -> None:
        self._objective = objective
        self._is_fp16 = is_fp16
        self.last_update = 0  # the latest step that learnt something
        self._good_sample: NoisedSample | None = None  # from that step
        self.non_finite_steps: list[str] = []  # the latest ones in a row, each as the names of its samples
        self._zero_gradient_steps = 0

        # From the losses at fixed noise that `judge` has been given.
        self.good_step = 0
        self.lowest_loss = math.inf
        self.bad_loss: float | None = None  # the latest, if that was too high

    def judge(self, step: int, loss: float, model_alone: float) -> bool:
        """Bad is a loss far above its lowest value, both in itself and against all that had been gained."""
        lowest = self.lowest_loss = min(self.lowest_loss, model_alone, loss)
        is_bad = loss > DIVERGED * lowest and loss - lowest > (model_alone - lowest) / 3
        self.bad_loss = loss if is_bad else None
        if not is_bad:
            self.good_step = step
        return not is_bad

    def record(self, step: int, batch: Sequence[NoisedSample], is_finite: bool, gradient_norm: float) -> None:
        """Raises after too many steps that learnt nothing."""
        if not is_finite:
            names = dict.fromkeys(item.sample.name for item in batch)
            self.non_finite_steps.append(" or ".join(names) or "another rank's samples")
        elif gradient_norm == 0:
            self.non_finite_steps = []
            self._zero_gradient_steps += 1
        else:
            self.last_update = step
            self._good_sample = batch[0] if batch else None
            self.non_finite_steps = []
            self._zero_gradient_steps = 0
        if MAX_BAD_STEPS in (len(self.non_finite_steps), self._zero_gradient_steps):
            raise self._diagnosis()

    def forget_bad_steps(self) -> None:
        """For weights that are given up."""
        self.non_finite_steps = []
        self._zero_gradient_steps = 0

    @torch.no_grad()
    def has_diverged(self) -> bool:
        """Whether the loss is no longer finite on a sample that was fine before."""
        return self._good_sample is not None and not self._objective.loss([self._good_sample]).isfinite()

    def check_something_was_learnt(self) -> None:
        """For the end of a run, whose last update no later step has put to the test."""
        if self.last_update == 0 or self.has_diverged():
            raise self._diagnosis()

    def _diagnosis(self) -> RuntimeError:
        if self.has_diverged():
            return Diverged(
                f"The loss has not been finite since step {self.last_update:,}, even on a sample that was fine "
                "before. Most likely the learning rate is too high. Earlier checkpoints are kept.",
                self.last_update,
            )
        overflow = "the model overflows in fp16 (try ComfyUI's --bf16-unet or --fp32-unet)"
        if self._zero_gradient_steps > len(self.non_finite_steps):
            causes = "the masks are black, or the learning rate was so high that the model no longer responds"
            if self._is_fp16:
                causes += f", or {overflow}"
            return RuntimeError(
                f"The gradient has been exactly zero for {self._zero_gradient_steps} steps, so nothing is being "
                f"learnt. Most likely {causes}."
            )
        cause = overflow if self._is_fp16 else "the model file or these samples are damaged"
        samples = list(dict.fromkeys(self.non_finite_steps))
        return RuntimeError(
            f"The loss or its gradient was not finite for {len(self.non_finite_steps)} steps in a row, on "
            f"{', '.join(samples[:3])}. Most likely {cause}."
        )
