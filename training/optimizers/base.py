"""What Graft needs to know about an optimiser, and the registry of them."""

import importlib.util
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn
from torch.optim import Optimizer

OPTIMIZERS: dict[str, "OptimizerRecipe"] = {}


@dataclass(frozen=True)
class Hyperparameters:
    """Of one optimiser, besides its learning rate."""

    adamw_rate: float  # what AdamW would get for these parameters by default
    weight_decay: float
    momentum: float  # Adam's first beta, for those that have one


class OptimizerRecipe(ABC):
    """How to build and run an optimiser from a library. A subclass with a `name` is registered under it.

    Most need only `state_size` and `build`. The optimiser's `state_dict` is stored as it is, so it may hold only
    tensors, numbers, strings, and lists, tuples and dicts of those.
    """

    name: ClassVar[str]
    state_size: ClassVar[float]  # the memory of its state, in multiples of the parameters'
    package: ClassVar[str] = "torch"  # another one is imported inside `build`, since users may not have it
    # The Optimizer Settings that only some optimisers have. One that ignores `hyper.momentum` leaves it out.
    uses: ClassVar[set[str]] = {"momentum"}
    has_own_average: ClassVar[bool] = False  # if so, it gets no EMA
    finds_own_rate: ClassVar[bool] = False  # if so, a search tries no rates for it
    can_skip_on_device: ClassVar[bool] = False  # whether it obeys `found_inf`, as PyTorch's fused optimisers do

    def __init_subclass__(cls, name: str | None = None) -> None:
        super().__init_subclass__()
        if name:
            cls.name = name
            OPTIMIZERS[name] = cls()

    @abstractmethod
    def build(self, parameters: Sequence[nn.Parameter], learning_rate: float, hyper: Hyperparameters) -> Optimizer: ...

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

    def weight_copies(self, optimizer: Optimizer) -> Iterable[tuple[Tensor, Tensor]]:
        """With `has_own_average`: each parameter and the copy of it that the optimiser's state holds."""
        return ()


def optimizer_problem(name: str) -> str | None:
    """What to tell the user, if they cannot train with the optimiser of this name."""
    if name not in OPTIMIZERS:
        return f"`optimizer` is {name!r}. Choose one of {', '.join(OPTIMIZERS)}."
    return OPTIMIZERS[name].missing_requirement()
