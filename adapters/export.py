"""Turns adapters into files: for ComfyUI's loader, for diffusers, and at a lower rank."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from .base import Tensors
from .lora import LoRA, whole_up
from .network import Adapters
from .targets import Part

_DOWN, _UP = "lora_down.weight", "lora_up.weight"
_EXACT = ("alpha", "dora_scale", "rescale")  # 16 bits cannot hold every rank, nor a small change to a scale


@dataclass(frozen=True)
class AdapterFile:
    tensors: dict[str, Tensor]
    metadata: dict[str, str]

    @classmethod
    def read(cls, path: Path) -> "AdapterFile":
        """Whole, since Windows cannot delete a checkpoint that is mapped."""
        with safetensors.safe_open(path, "pt") as file:
            return cls({key: file.get_tensor(key).clone() for key in file.keys()}, file.metadata() or {})  # noqa: SIM118

    def content(self) -> bytes:
        bare = memoryview(safetensors.torch.save(self.tensors))
        digest = hashlib.sha256(bare[8 + int.from_bytes(bare[:8], "little") :]).hexdigest()
        hashes = {"sshs_model_hash": digest, "modelspec.hash_sha256": f"0x{digest}"}
        return safetensors.torch.save(self.tensors, self.metadata | hashes)


def _factors(tensors: Tensors, start: int = 0, outputs: int = 0) -> tuple[Tensor, Tensor]:
    """A LoRA's down, and its up as a matrix with the scale in it."""
    return tensors[_DOWN], whole_up(tensors[_UP], tensors["alpha"], start, outputs or len(tensors[_UP]))


def _lora(down: Tensor, up: Tensor) -> Tensors:
    return {_DOWN: down, _UP: up.view(*up.shape, *[1] * (down.ndim - 2)), "alpha": len(down)}


@torch.no_grad()
def entries(adapters: Adapters) -> dict[Part, Tensors]:
    """Copies on the CPU. LoRAs on parts of a fused layer become one LoRA on all of it, which every loader reads."""
    result: dict[Part, Tensors] = {}
    fused: dict[str, list[tuple[Tensor, Tensor]]] = {}
    copies = {
        part: {name: v.to("cpu", copy=True) if isinstance(v, Tensor) else v for name, v in adapter.export().items()}
        for part, adapter in adapters.items()
    }
    mixed = {part.path for part, tensors in copies.items() if not LoRA.reads(tensors)}
    for part, tensors in copies.items():
        if part.rows and part.path not in mixed:
            outputs = adapters.layers[part.path].shape[0]
            fused.setdefault(part.path, []).append(_factors(tensors, part.rows.start, outputs))
        else:
            result[part] = tensors
    for path, pairs in fused.items():
        result[Part(path)] = _lora(torch.cat([down for down, _ in pairs]), torch.cat([up for _, up in pairs], 1))
    return result


def for_comfyui(adapters: Adapters, found: Mapping[Part, Tensors], dtype: torch.dtype) -> dict[str, Tensor]:
    return adapters.carried | {
        f"{adapters.catalogue.keys[part]}.{name}": torch.as_tensor(value)
        .to(torch.float32 if name in _EXACT else dtype)
        .contiguous()
        for part, tensors in found.items()
        for name, value in tensors.items()
    }


def export(adapters: Adapters, dtype: torch.dtype) -> dict[str, Tensor]:
    return for_comfyui(adapters, entries(adapters), dtype)


def unnamed(adapters: Adapters) -> list[Part]:
    """The adapted parts that ComfyUI knows no diffusers name for."""
    catalogue, parts = adapters.catalogue, adapters.catalogue.by_layer()
    return [
        part for part in adapters if any(atom not in catalogue.diffusers for atom in catalogue.atoms(parts[part.path]))
    ]


def for_diffusers(adapters: Adapters, found: Mapping[Part, Tensors], dtype: torch.dtype) -> dict[str, Tensor]:
    """PEFT's keys, with q, k and v split. Where ComfyUI knows no diffusers names, its own are kept."""
    catalogue, parts = adapters.catalogue, adapters.catalogue.by_layer()
    named = not unnamed(adapters)

    def pairs() -> Iterator[tuple[str, Tensor, Tensor]]:
        for part, tensors in found.items():
            down, up = _factors(tensors)
            if not named:
                yield f"diffusion_model.{part.path}", down, up
            for atom in catalogue.atoms(parts[part.path]) if named else ():
                rows = up[atom.rows.start : atom.rows.stop] if atom.rows else up
                used = rows.any(0) if atom.rows else slice(None)  # the other parts' ranks are zero here
                if len(down[used]):
                    yield catalogue.diffusers[atom], down[used], catalogue.reorder.get(atom, torch.clone)(rows[:, used])

    return {
        f"{key}.lora_{side}.weight": tensor.to(dtype, copy=True).contiguous()
        for key, down, up in pairs()
        for side, tensor in (("A", down), ("B", _lora(down, up)[_UP]))
    }


def reduced(found: Mapping[Part, Tensors], rank: int) -> tuple[dict[Part, Tensors], float]:
    """The nearest LoRAs of this rank, and the norm of what was lost as a share of the whole change."""
    result, lost, total = {}, 0.0, 1e-30
    for part, tensors in found.items():
        down, up = _factors(tensors)
        (left, a), (right, b) = torch.linalg.qr(up), torch.linalg.qr(down.flatten(1).T)
        u, values, vh = torch.linalg.svd(a @ b.T, full_matrices=False)
        lost, total = lost + values[rank:].square().sum().item(), total + values.square().sum().item()
        root = values[:rank].sqrt()
        smaller = (root[:, None] * vh[:rank] @ right.T).view(-1, *down.shape[1:]), left @ u[:, :rank] * root
        result[part] = _lora(*smaller) if len(down) > rank else tensors
    return result, (lost / total) ** 0.5
