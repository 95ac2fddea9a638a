"""Trained changes to the scales and shifts of layer norms and group norms."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .targets import Norm


class NormChange(nn.Module):
    """Runs beside the frozen norm. In 16 bits, adding it to the norm's weight would round a small change away."""

    def __init__(self, norm: nn.LayerNorm | nn.GroupNorm) -> None:
        super().__init__()
        self.groups = norm.num_groups if isinstance(norm, nn.GroupNorm) else None
        self.eps = norm.eps
        # These are LyCORIS's names, under which the file and resume state have them.
        self.w_norm = nn.Parameter(torch.zeros(norm.weight.shape))
        self.b_norm = None if norm.bias is None else nn.Parameter(torch.zeros(norm.weight.shape))
        self.strength: float = 1
        self.gate: Tensor | None = None  # as `Adapter.gate`

    def forward(self, x: Tensor) -> Tensor:
        """What it adds to the norm's output."""
        factor = self.strength if self.gate is None else self.gate * self.strength
        weight = (self.w_norm * factor).to(x.dtype)
        bias = None if self.b_norm is None else (self.b_norm * factor).to(x.dtype)
        if self.groups is None:
            return F.layer_norm(x, weight.shape, weight, bias, self.eps)
        return F.group_norm(x, self.groups, weight, bias, self.eps)


class NormChanges(dict[str, NormChange]):
    """Those of one network, by the norm's path."""

    def __init__(self, norms: Mapping[str, Norm], device: torch.device) -> None:
        super().__init__()
        self._norms = norms
        self._device = device

    def start(self, paths: Iterable[str]) -> None:
        """Changes of zero on these norms, in place of all that there were."""
        self.clear()
        for path in paths:
            module = self._norms[path].module
            if "trained_change" not in vars(module):
                module_class: type = type(module)
                module.__class__ = _changeable_class(module_class)
            self[path] = NormChange(module).to(self._device)
            vars(module)["trained_change"] = self[path]

    def clear(self) -> None:
        for path in self:
            vars(self._norms[path].module)["trained_change"] = None
        super().clear()

    def named_parameters(self) -> dict[str, nn.Parameter]:
        """By their keys in an adapter file, which resume state uses too."""
        return {
            f"{self._norms[path].key}.{name}": parameter
            for path, change in self.items()
            for name, parameter in change.named_parameters()
        }

    @torch.no_grad()
    def load(self, tensors: Mapping[str, Tensor]) -> set[str]:
        """Takes the values that a file has for these norms, and returns their keys."""
        found = {key: parameter for key, parameter in self.named_parameters().items() if key in tensors}
        for key, parameter in found.items():
            if tensors[key].shape != parameter.shape:
                raise ValueError(f"its {key} has another size")
            parameter.copy_(tensors[key])
        return set(found)


@cache
def _changeable_class(norm_class: Any) -> type:
    """A subclass, because the compiler tells blocks apart by their modules' classes and not by their hooks."""

    def forward(self: Any, input: Tensor) -> Tensor:
        output = norm_class.forward(self, input)
        change = self.trained_change
        return output if change is None or not change.strength else output + change(input)

    return type(norm_class.__name__, (norm_class,), {"forward": forward})
