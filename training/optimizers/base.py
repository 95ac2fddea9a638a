"""What Graft needs to know about an optimiser, and the registry of them."""

import importlib.util
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from .arguments import Value, for_signature, format_arguments, parse_arguments

OPTIMIZERS: dict[str, "OptimizerRecipe"] = {}


@dataclass(frozen=True)
class Hyperparameters:
    """Of one optimiser, besides its learning rate."""

    adamw_rate: float  # what AdamW would get for these parameters by default
    weight_decay: float
    momentum: float  # Adam's first beta, for those that have one
    arguments: Mapping[str, Value] = field(default_factory=dict)  # the user's, for the library's class


class OptimizerRecipe(ABC):
    """How to build and run an optimiser from a library. A subclass with a `name` is registered under it.

    Most need only `state_size` and `library`. The optimiser's `state_dict` is stored as it is, so it may hold only
    tensors, numbers, strings, and lists, tuples and dicts of those.
    """

    name: ClassVar[str]
    state_size: ClassVar[float]  # the memory of its state, in multiples of the parameters'
    package: ClassVar[str] = "torch"  # another one is imported inside `library`, since users may not have it
    # The Optimizer Settings that only some optimisers have. One that ignores `hyper.momentum` leaves it out.
    uses: ClassVar[set[str]] = {"momentum"}
    has_own_average: ClassVar[bool] = False  # if so, it gets no EMA
    finds_own_rate: ClassVar[bool] = False  # if so, a search tries no rates for it
    takes_rate: ClassVar[bool] = True  # if not, no learning rate or schedule acts on it
    may_need_gpu: ClassVar[bool] = False  # if so, its arguments are checked without a trial step
    fixed: ClassVar[Mapping[str, Value]] = {}  # the library's arguments that the user cannot change
    advice: ClassVar[Mapping[str, str]] = {}  # for a user who tries, by the argument
    can_skip_on_device: ClassVar[bool] = False  # whether it obeys `found_inf`, as PyTorch's fused optimisers do

    def __init_subclass__(cls, name: str | None = None) -> None:
        super().__init_subclass__()
        if name:
            cls.name = name
            OPTIMIZERS[name] = cls()

    @abstractmethod
    def library(self) -> type[Optimizer]:
        """The library's class. It takes the parameters, `lr`, and the `options`."""

    def options(self, hyper: Hyperparameters) -> dict[str, object]:
        """Graft's arguments for that class. The user's take their place."""
        return {"weight_decay": hyper.weight_decay}

    def build(self, parameters: Sequence[nn.Parameter], learning_rate: float, hyper: Hyperparameters) -> Optimizer:
        library = self.library()
        chosen = for_signature(hyper.arguments, library, self.name)
        keywords: dict[str, Any] = {"lr": learning_rate, **self.options(hyper), **chosen, **self.fixed}
        return library(parameters, **keywords)

    def check_arguments(self, arguments: Mapping[str, Value]) -> None:
        """Raises ValueError for arguments of the user's that cannot work. The library has the last word."""
        if "lr" in arguments:
            raise ValueError("`arguments` cannot have `lr`. Set Train LoRA's `learning_rate`.")
        for_signature(arguments, self.library(), self.name)
        for key, value in self.fixed.items():
            if arguments.get(key, value) != value:
                advice = self.advice.get(key, "Take it out.")
                raise ValueError(f"`arguments` cannot change `{key}` of {self.name}, which is {value}. {advice}")
        try:
            self._try_out(arguments)
        except Exception as error:  # libraries raise all kinds
            reason = str(error) or "a value is out of range"
            raise ValueError(f"{self.name} refuses the `arguments` {format_arguments(arguments)}: {reason}") from error

    @torch.inference_mode(False)
    @torch.no_grad()
    def _try_out(self, arguments: Mapping[str, Value]) -> None:
        parameter = nn.Parameter(torch.eye(2))
        parameter.grad = torch.ones(2, 2)
        hyper = Hyperparameters(adamw_rate=1e-4, weight_decay=0, momentum=0.9, arguments=arguments)
        optimizer = self.build([parameter], hyper.adamw_rate, hyper)
        if not self.may_need_gpu:
            optimizer.step()
        if not parameter.isfinite().all():
            raise ValueError("a step with them is not finite")

    def default_rate(self, adamw_rate: float) -> float | None:
        """The learning rate when the user gives none. With None, `step` has to set the group's `peak_lr`."""
        return adamw_rate

    def check_rate(self, widget: str, rate: float) -> None:  # noqa: B027
        """Raises ValueError for a rate of the user's that cannot work."""

    def missing_requirement(self) -> str | None:
        """What to tell the user, if this optimiser cannot be had."""
        if importlib.util.find_spec(self.package) is not None:
            return None
        command = f'"{sys.executable}" -m pip install {self.package}'
        return f"{self.name} needs the package {self.package}. Run this, then restart ComfyUI: {command}"

    def supports(self, parameter: nn.Parameter, is_adapter: bool) -> bool:
        """Parameters that it does not support go to AdamW."""
        return True

    def lora_plus_multipliers(self, ratio: float) -> tuple[float, float]:
        """On the learning rate: for the other parameters, and for those that start at zero."""
        return 1, ratio

    def step(self, optimizer: Optimizer, hyper: Hyperparameters, schedule_factor: float) -> None:
        (group,) = optimizer.param_groups
        group["lr"] = group["peak_lr"] * schedule_factor
        optimizer.step()

    def averaged(self, optimizer: Optimizer) -> AbstractContextManager[None]:
        """With `has_own_average`: puts that average into the parameters meanwhile."""
        return nullcontext()

    def constraining(self, optimizer: Optimizer) -> AbstractContextManager[None]:
        """Meanwhile the parameters hold the optimiser's iterate, and it adopts what is done to them."""
        return nullcontext()

    def weight_copies(self, optimizer: Optimizer) -> Iterable[tuple[Tensor, Tensor]]:
        """With `has_own_average`: each parameter and the copy of it that the optimiser's state holds."""
        return ()


def optimizer_problem(name: str, arguments: str = "") -> str | None:
    """What to tell the user, if they cannot train with the optimiser of this name and these arguments."""
    if name not in OPTIMIZERS:
        return f"`optimizer` is {name!r}. Choose one of {', '.join(OPTIMIZERS)}."
    recipe = OPTIMIZERS[name]
    missing = recipe.missing_requirement()
    if missing or not arguments:
        return missing
    try:
        recipe.check_arguments(parse_arguments(arguments))
    except ValueError as error:
        return str(error)
    return None
