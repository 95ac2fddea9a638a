"""All the optimisers of a run as one, with the exponential moving average (EMA) of their parameters."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ...runtime.backends import backend_for
from .arguments import parse_arguments
from .base import OPTIMIZERS, Hyperparameters, OptimizerRecipe
from .schedule import schedule_factor
from .settings import OptimizerSettings


@dataclass(frozen=True)
class ParameterGroup:
    """Parameters that share a learning rate: one network's adapters, or a token."""

    parameters: Sequence[nn.Parameter]
    chosen_rate: float  # by the user; 0 leaves it to Graft
    adamw_rate: float  # what Graft would choose for AdamW
    ups: Sequence[nn.Parameter] = ()  # of adapters: those that start at zero, which LoRA+ speeds up


class _Member(NamedTuple):
    optimizer: Optimizer
    recipe: OptimizerRecipe
    hyper: Hyperparameters


def uses_ema(settings: OptimizerSettings) -> bool:
    return settings.ema > 0 and not OPTIMIZERS[settings.optimizer].has_own_average


def estimates_jointly(settings: OptimizerSettings) -> bool:
    """Whether one optimiser has the model's adapters and the text encoder's."""
    return settings.joint_estimate and "joint_estimate" in OPTIMIZERS[settings.optimizer].uses


def optimizer_state_bytes(parameters: Sequence[nn.Parameter], settings: OptimizerSettings, ema: bool = True) -> int:
    """The EMA exists from the start, and the rest from the first step."""
    copies = OPTIMIZERS[settings.optimizer].state_size + (1 if ema and uses_ema(settings) else 0)
    return int(copies * sum(parameter.nbytes for parameter in parameters))


class OptimizerSet:
    """One optimiser for each learning rate, since Prodigy takes only one. Their order is part of resume state."""

    def __init__(self, groups: Sequence[ParameterGroup], settings: OptimizerSettings) -> None:
        self._settings = settings
        self._recipe = OPTIMIZERS[settings.optimizer]
        self._arguments = parse_arguments(settings.arguments)
        if estimates_jointly(settings):
            groups = _with_adapters_joined(groups)
        by_group = [list(self._build(group)) for group in groups]
        self._members = [member for members in by_group for member in members]
        self._first_members = len(by_group[0])
        self.optimizers = [member.optimizer for member in self._members]
        self._as_built = [dict(optimizer.param_groups[0]) for optimizer in self.optimizers]

        # These three are about the first group alone.
        self._set_rate = _learning_rate(groups[0], self._recipe)
        self.usual_rate = self._recipe.default_rate(groups[0].adamw_rate)  # what Graft would choose
        self.rate_factor = 1.0  # that a search has found

        self._parameters: list[Tensor] = [parameter for group in groups for parameter in group.parameters]
        self._ema = [parameter.detach().clone() for parameter in self._parameters] if uses_ema(settings) else []

    @property
    def learning_rate(self) -> float | None:
        """Of the first group, to report. None if its first gradient sets it, or if it takes none."""
        return None if self._set_rate is None else self._set_rate * self.rate_factor

    @property
    def has_state(self) -> bool:
        return any(optimizer.state for optimizer in self.optimizers)

    def _build(self, group: ParameterGroup) -> Iterator[_Member]:
        settings = self._settings
        lora_plus = bool(group.ups) and settings.lora_plus != 1
        ups = {id(parameter) for parameter in group.ups}
        other_multiplier, up_multiplier = self._recipe.lora_plus_multipliers(settings.lora_plus)

        subsets: dict[tuple[OptimizerRecipe, float], list[nn.Parameter]] = {}
        for parameter in group.parameters:
            is_supported = self._recipe.supports(parameter, is_adapter=bool(group.ups))
            recipe = self._recipe if is_supported else OPTIMIZERS["AdamW"]
            multiplier = 1.0
            if lora_plus:
                multiplier = up_multiplier if id(parameter) in ups else other_multiplier
            subsets.setdefault((recipe, multiplier), []).append(parameter)

        for (recipe, multiplier), parameters in subsets.items():
            rate = _learning_rate(group, recipe)
            peak_rate = None if rate is None else rate * multiplier
            hyper = self._hyperparameters(recipe, group.adamw_rate * multiplier)
            optimizer = recipe.build(parameters, peak_rate or 1, hyper)
            optimizer.param_groups[0]["peak_lr"] = peak_rate  # there, so that a run that continues keeps it
            yield _Member(optimizer, recipe, hyper)

    def _hyperparameters(self, recipe: OptimizerRecipe, adamw_rate: float) -> Hyperparameters:
        """Of the user's arguments, the AdamW that takes the parameters left over gets only the weight decay."""
        arguments = self._arguments
        if recipe is not self._recipe:
            arguments = {key: value for key, value in arguments.items() if key == "weight_decay"}
        return Hyperparameters(adamw_rate, self._settings.weight_decay, self._settings.momentum, arguments)

    @torch.no_grad()
    def step_if_finite(
        self, steps_done: int, steps: int, checked: Tensor, constrain: Callable[[], None] | None = None
    ) -> list[float]:
        """Steps only if all of `checked`, such as the loss and the gradient's norm, is finite.

        `constrain` may then change the parameters in place, before they go into any average.
        Returns the values of `checked`. Reading them is a step's only synchronisation with the device.
        """
        factor = schedule_factor(self._settings, steps_done, steps)
        # An optimiser that can skip by itself is queued while the device is still in the backward pass.
        queue_early = self._recipe.can_skip_on_device and backend_for(checked.device).fused_adamw_can_skip
        if queue_early:
            self._set_found_inf(1 - checked.isfinite().all().float())
            self._step_optimizers(factor)

        values = checked.tolist()
        if all(map(math.isfinite, values)):
            if not queue_early:
                self._step_optimizers(factor)
            if constrain:
                self._constrain(constrain)
            self._update_ema(steps_done)
        return values

    def _constrain(self, constrain: Callable[[], None]) -> None:
        with ExitStack() as stack:
            for optimizer, recipe, _ in self._members:
                stack.enter_context(recipe.constraining(optimizer))
            constrain()

    def _set_found_inf(self, flag: Tensor | None) -> None:
        for optimizer in self.optimizers:
            vars(optimizer)["found_inf"] = flag

    def _step_optimizers(self, factor: float) -> None:
        for index, (optimizer, recipe, hyper) in enumerate(self._members):
            if any(parameter.grad is not None for parameter in optimizer.param_groups[0]["params"]):
                recipe.step(optimizer, hyper, factor * self.rate_factor if index < self._first_members else factor)

    def _update_ema(self, steps_done: int) -> None:
        if self._ema:
            decay = self._settings.ema
            if self._settings.ema_warmup:  # the average is short at first, so the untrained start is soon forgotten
                decay = min(decay, (1 + steps_done) / (10 + steps_done))
            torch._foreach_lerp_(self._ema, self._parameters, 1 - decay)

    @contextmanager
    def averaged(self, average: Sequence[Tensor] | None = None) -> Iterator[None]:
        """Swaps in the averaged weights, or this `average`, to score, show or save them.

        On exit the originals are back, bit for bit.
        """
        average = average or self._ema
        if not (average or self._recipe.has_own_average):
            yield
            return
        values = [parameter.data for parameter in self._parameters]
        with ExitStack() as stack:
            stack.callback(torch._foreach_copy_, values, [value.clone() for value in values])
            for optimizer, recipe, _ in self._members:
                stack.enter_context(recipe.averaged(optimizer))
            if average:
                torch._foreach_copy_(values, list(average))
            yield

    def freeze(self, parameters: Sequence[nn.Parameter]) -> None:
        """Stops training these, at their averaged values."""
        with self.averaged():
            final: dict[Tensor, Tensor] = {parameter: parameter.detach().clone() for parameter in parameters}
        self.set_weights(final)
        for parameter in parameters:
            parameter.requires_grad_(False)
            parameter.grad = None

    def set_weights(self, values: Mapping[Tensor, Tensor]) -> None:
        """Gives these parameters new values, and every copy of them too."""
        copies: list[tuple[Tensor, Tensor]] = [(parameter, parameter.data) for parameter in values]
        copies += zip(self._parameters, self._ema, strict=False)  # none without EMA
        for optimizer, recipe, _ in self._members:
            copies += recipe.weight_copies(optimizer)
        for original, copy in copies:
            if original in values:
                copy.copy_(values[original])

    def state_dict(self) -> dict[str, object]:
        optimizers = [optimizer.state_dict() for optimizer in self.optimizers]
        return {"optimizers": optimizers, "averages": self._ema, "rate_factor": self.rate_factor}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for optimizer, optimizer_state in zip(self.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(optimizer_state)
        self.rate_factor = state.get("rate_factor", 1.0)
        if self._ema and state["averages"]:  # a branch's parent may have had none
            for average, stored in zip(self._ema, state["averages"], strict=True):
                average.copy_(stored)

    def follow_settings(self, rates_too: bool) -> None:
        """For a branch: its own settings replace those that came with its parent's state."""
        keys = ("betas", "weight_decay", "peak_lr") if rates_too else ("betas", "weight_decay")
        if rates_too:
            self.rate_factor = 1.0
        for optimizer, as_built in zip(self.optimizers, self._as_built, strict=True):
            optimizer.param_groups[0].update({key: as_built[key] for key in keys if key in as_built})

    def release(self) -> None:
        """Drops all device memory now, even if a traceback still holds this object."""
        self._ema.clear()
        self._set_found_inf(None)
        for optimizer in self.optimizers:
            optimizer.state.clear()


def _learning_rate(group: ParameterGroup, recipe: OptimizerRecipe) -> float | None:
    if not recipe.takes_rate:
        return None
    return group.chosen_rate or recipe.default_rate(group.adamw_rate)


def _with_adapters_joined(groups: Sequence[ParameterGroup]) -> list[ParameterGroup]:
    """As one group, at the first one's rate. A token stays apart."""
    of_adapters = [group for group in groups if group.ups]
    parameters = [parameter for group in of_adapters for parameter in group.parameters]
    ups = [up for group in of_adapters for up in group.ups]
    return [replace(groups[0], parameters=parameters, ups=ups), *(group for group in groups if not group.ups)]
