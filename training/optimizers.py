"""The optimisers, their learning rates and schedules, and the average of the weights."""

import importlib.util
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from .settings import OptimizerSettings


@dataclass(frozen=True)
class Kind:
    path: str  # of the class
    states: float  # its memory, in multiples of the trained values'
    rate: Callable[[float], float | None] = lambda adam: adam  # from AdamW's; None is set by the first gradient
    arguments: dict[str, Any] = field(default_factory=dict)

    def build(self, parameters: Sequence[nn.Parameter], rate: float | None, settings: OptimizerSettings) -> Any:
        module, _, name = self.path.rpartition(".")
        # SGD's decay is part of its gradient, where its large rate would make it swamp the rest.
        arguments = {"weight_decay": 0 if name == "SGD" else settings.weight_decay, **self.arguments}
        if name in ("AdamW", "AdamW8bit"):
            arguments["betas"] = settings.momentum, 0.999
        optimizer = getattr(importlib.import_module(module), name)(parameters, rate or 1, **arguments)
        optimizer.param_groups[0]["peak_lr"] = rate
        getattr(optimizer, "train", lambda: None)()
        return optimizer


KINDS = {
    "AdamW": Kind("torch.optim.AdamW", 2, arguments={"fused": True}),
    "AdamW8bit": Kind("bitsandbytes.optim.AdamW8bit", 1),
    # Its step is relative to a tensor's size, at least the second eps. At 1, matrices that start at zero can move.
    "Adafactor": Kind("torch.optim.Adafactor", 0.2, arguments={"eps": (None, 1.0)}),
    "Prodigy": Kind("prodigyopt.Prodigy", 4, lambda adam: 1, {"safeguard_warmup": True, "use_bias_correction": True}),
    "Muon": Kind("torch.optim.Muon", 2, lambda adam: 3 * adam, {"adjust_lr_fn": "match_rms_adamw"}),
    "schedule-free AdamW": Kind("schedulefree.AdamWScheduleFree", 2, lambda adam: 3 * adam),
    "SGD": Kind("torch.optim.SGD", 1, lambda adam: None, {"momentum": 0.9}),
}


def missing_package(optimizer: str) -> str | None:
    """What to tell the user, if this optimiser cannot be had."""
    if optimizer not in KINDS:
        return f"`optimizer` is {optimizer!r}. Choose one of {', '.join(KINDS)}."
    package = KINDS[optimizer].path.partition(".")[0]
    if importlib.util.find_spec(package) is None:
        command = f'"{sys.executable}" -m pip install {package}'
        return f"{optimizer} needs the package {package}. Run this, then restart ComfyUI: {command}"
    if package == "torch" and not hasattr(torch.optim, optimizer):
        return f"{optimizer} needs a newer PyTorch than {torch.__version__}. Update ComfyUI's, or choose another."
    return None


def check_rate(optimizer: str, name: str, rate: float) -> None:
    if optimizer == "Prodigy" and 0 < rate < 0.1:
        raise ValueError(
            f"Prodigy finds its own rate and multiplies it by `{name}`, so at {rate:g} it would learn nothing. "
            f"Set `{name}` to 0 or 1."
        )


def uses_ema(settings: OptimizerSettings) -> bool:
    """A schedule-free optimiser's weights are an average already."""
    return bool(settings.ema) and settings.optimizer != "schedule-free AdamW"


def state_bytes(parameters: Sequence[nn.Parameter], settings: OptimizerSettings) -> int:
    return int((KINDS[settings.optimizer].states + uses_ema(settings)) * sum(p.nbytes for p in parameters))


@dataclass(frozen=True)
class Group:
    """Values that learn at one rate."""

    parameters: Sequence[nn.Parameter]
    chosen_rate: float  # 0 leaves it to Graft
    adam_rate: float
    output_sides: Sequence[nn.Parameter] = ()  # those that LoRA+ speeds up


def schedule_factor(settings: OptimizerSettings, done: int, steps: int) -> float:
    if done < settings.warmup_steps:
        return (done + 1) / settings.warmup_steps
    progress = (done - settings.warmup_steps) / max(1, steps - settings.warmup_steps)
    if settings.schedule == "cosine with restarts":
        progress = progress * settings.cycles % 1
    if settings.schedule.startswith("cosine"):
        return (1 + math.cos(math.pi * progress)) / 2
    return 1 - progress if settings.schedule == "linear" else 1


class Optimizers:
    """One optimiser for each rate, since Prodigy takes only one."""

    def __init__(self, groups: Sequence[Group], settings: OptimizerSettings) -> None:
        self._settings, self._adam_rates = settings, []
        self.all: list[Any] = []
        self._parameters: list[Tensor] = [parameter for group in groups for parameter in group.parameters]
        self._averages = [parameter.detach().clone() for parameter in self._parameters] if uses_ema(settings) else []
        for group in groups:
            fast = {id(parameter) for parameter in group.output_sides} if settings.lora_plus != 1 else set()
            subsets: dict[tuple[bool, bool], list[nn.Parameter]] = {}
            for parameter in group.parameters:  # Muon is for a layer's matrices
                other = settings.optimizer == "Muon" and not (parameter.ndim == 2 and group.output_sides)
                subsets.setdefault((other, id(parameter) in fast), []).append(parameter)
            for (other, is_fast), parameters in subsets.items():
                kind, ratio = KINDS["AdamW" if other else settings.optimizer], settings.lora_plus if is_fast else 1
                if settings.optimizer == "Prodigy" and fast:  # above 1, it is unstable
                    ratio /= settings.lora_plus
                rate = group.chosen_rate or kind.rate(group.adam_rate)
                self.all.append(kind.build(parameters, rate and rate * ratio, settings))
                self._adam_rates.append(group.adam_rate * ratio)
        self.rate = groups[0].chosen_rate or KINDS[settings.optimizer].rate(groups[0].adam_rate)

    @torch.no_grad()
    def step(self, done: int, steps: int, checked: Tensor) -> list[float]:
        """Changes nothing unless all of `checked` is finite. Returns its values, for which it has to wait."""
        # Fused AdamW can skip by itself, so its work is queued while the device is still in the backward pass.
        early = self._settings.optimizer == "AdamW" and checked.device.type in ("cpu", "cuda")
        if early:
            spoilt = 1 - checked.isfinite().all().float()
            for optimizer in self.all:
                optimizer.found_inf = spoilt
            self._update(done, steps)
        if all(map(math.isfinite, values := checked.tolist())):
            if not early:
                self._update(done, steps)
            if self._averages:  # short at first, so that the untrained start is soon forgotten
                decay = min(self._settings.ema, (1 + done) / (10 + done))
                torch._foreach_lerp_(self._averages, self._parameters, 1 - decay)
        return values

    def _update(self, done: int, steps: int) -> None:
        factor = schedule_factor(self._settings, done, steps)
        for optimizer, adam_rate in zip(self.all, self._adam_rates, strict=True):
            (group,) = optimizer.param_groups
            if not (gradients := [p.grad for p in group["params"] if p.grad is not None]):
                continue
            if group["peak_lr"] is None:  # gradients differ by orders of magnitude between models
                moving = [gradient for gradient in gradients if gradient.any()]
                if not moving:
                    continue
                size = torch.nn.utils.get_total_norm(moving).item() / math.sqrt(sum(g.numel() for g in moving))
                group["peak_lr"] = 0.2 * adam_rate / size
            group["lr"] = group["peak_lr"] * factor
            if self._settings.optimizer == "SGD":
                live = [p for p in group["params"] if p.grad is not None]
                torch._foreach_mul_(live, 1 - adam_rate * factor * self._settings.weight_decay)
            optimizer.step()

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """The weights to score, show and save. Training goes on from the very bits that it left."""
        swapping = [optimizer for optimizer in self.all if hasattr(optimizer, "eval")]
        if not (swapping or self._averages):
            yield
            return
        values = [parameter.data for parameter in self._parameters]
        with ExitStack() as stack:
            stack.callback(torch._foreach_copy_, values, [value.clone() for value in values])
            for optimizer in swapping:
                optimizer.eval()
                stack.callback(optimizer.train)
            if self._averages:
                torch._foreach_copy_(values, self._averages)
            yield

    def freeze(self, parameters: Sequence[nn.Parameter]) -> None:
        """Stop training these, at their averaged values."""
        with self.averaged():
            final: dict[Tensor, Tensor] = {parameter: parameter.detach().clone() for parameter in parameters}
        copies = [(p, state["z"]) for o in self.all for p, state in o.state.items() if "z" in state]  # schedule-free's
        for parameter, copy in (
            *copies,
            *zip(self._parameters, self._averages, strict=False),
            *((p, p.data) for p in final),
        ):
            if parameter in final:
                copy.copy_(final[parameter])
                parameter.requires_grad_(False).grad = None

    def state(self) -> dict[str, Any]:
        return {"optimizers": [optimizer.state_dict() for optimizer in self.all], "averages": self._averages}

    def load(self, state: dict[str, Any]) -> None:
        for optimizer, own in zip(self.all, state["optimizers"], strict=True):
            optimizer.load_state_dict(own)
        if self._averages:
            for average, stored in zip(self._averages, state["averages"], strict=True):
                average.copy_(stored)

    def release(self) -> None:
        self._averages.clear()
        for optimizer in self.all:
            optimizer.state.clear()
            optimizer.found_inf = None
