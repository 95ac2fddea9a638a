"""Turns adapters into files: for ComfyUI's loader, for diffusers, and at a lower rank."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import safetensors.torch
import torch
from torch import Tensor

from .base import Adapter, Tensors
from .lora import LoRA, padded_up
from .network import Adapters
from .targets import Catalogue, Part

_DOWN = "lora_down.weight"
_UP = "lora_up.weight"
_ALWAYS_FP32 = ("alpha", "dora_scale", "rescale")  # 16 bits cannot hold every rank, nor a small change to a scale


@dataclass(frozen=True)
class AdapterFile:
    """The contents of a safetensors file."""

    tensors: dict[str, Tensor]
    metadata: dict[str, str]

    @classmethod
    def read(cls, path: Path) -> Self:
        with safetensors.safe_open(path, "pt") as file:
            # Copied, since Windows cannot delete a checkpoint for as long as it is mapped.
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
            return cls(tensors, file.metadata() or {})

    def content(self) -> bytes:
        """The file's bytes, with the hashes that kohya and ModelSpec define added to its metadata."""
        sha256 = _hash_of_tensor_data(self.tensors)
        hashes = {"sshs_model_hash": sha256, "modelspec.hash_sha256": f"0x{sha256}"}
        return safetensors.torch.save(self.tensors, self.metadata | hashes)


def _hash_of_tensor_data(tensors: dict[str, Tensor]) -> str:
    """A safetensors file is 8 bytes that give the header's length, the header, and then the data."""
    content = memoryview(safetensors.torch.save(tensors))
    header_length = int.from_bytes(content[:8], "little")
    return hashlib.sha256(content[8 + header_length :]).hexdigest()


class _Factors(NamedTuple):
    """A LoRA whose change to the weight is exactly `up @ down`: alpha / rank is already multiplied into `up`."""

    down: Tensor  # [rank, in, *kernel]
    up: Tensor  # [out, rank]

    @classmethod
    def from_entry(cls, tensors: Tensors) -> Self:
        up = tensors[_UP]
        return cls(tensors[_DOWN], padded_up(up, tensors["alpha"], 0, len(up)))

    def to_entry(self) -> Tensors:
        """In a file, a convolution's up has a 1x1 kernel. An alpha equal to the rank is a scale of one."""
        kernel = [1] * (self.down.ndim - 2)
        return {_DOWN: self.down, _UP: self.up.view(*self.up.shape, *kernel), "alpha": len(self.down)}


def export(adapters: Adapters, dtype: torch.dtype) -> dict[str, Tensor]:
    """The tensors of a file that ComfyUI's Load LoRA reads."""
    return for_comfyui(adapters, entries(adapters), dtype)


@torch.no_grad()
def entries(adapters: Adapters) -> dict[Part, Tensors]:
    """Each adapter's tensors, copied to the CPU.

    LoRAs on slices of a fused layer become one LoRA on the whole layer, which every loader reads.
    """
    copies = {part: _export_to_cpu(adapter) for part, adapter in adapters.items()}
    layers_with_other_algorithms = {part.path for part, tensors in copies.items() if not LoRA.reads(tensors)}

    result: dict[Part, Tensors] = {}
    slices: dict[str, list[_Factors]] = {}
    for part, tensors in copies.items():
        if part.rows and part.path not in layers_with_other_algorithms:
            outputs = adapters.layers[part.path].shape[0]
            up = padded_up(tensors[_UP], tensors["alpha"], part.rows.start, outputs)  # zero outside the slice
            slices.setdefault(part.path, []).append(_Factors(tensors[_DOWN], up))
        else:
            result[part] = tensors

    for path, loras in slices.items():
        # LoRAs add up when their factors are concatenated along the rank.
        down = torch.cat([lora.down for lora in loras])
        up = torch.cat([lora.up for lora in loras], dim=1)
        result[Part(path)] = _Factors(down, up).to_entry()
    return result


def _export_to_cpu(adapter: Adapter) -> Tensors:
    return {
        name: value.to("cpu", copy=True) if isinstance(value, Tensor) else value
        for name, value in adapter.export().items()
    }


def for_comfyui(adapters: Adapters, found: Mapping[Part, Tensors], dtype: torch.dtype) -> dict[str, Tensor]:
    """The entries in `found` under ComfyUI's keys, with all that a continued file held and training left alone."""
    result = dict(adapters.untrainable)
    for part, tensors in found.items():
        key = adapters.catalogue.keys[part]
        for name, value in tensors.items():
            stored_dtype = torch.float32 if name in _ALWAYS_FP32 else dtype
            result[f"{key}.{name}"] = torch.as_tensor(value).to(stored_dtype).contiguous()
    return result


def without_diffusers_name(adapters: Adapters) -> list[Part]:
    """The adapted parts that ComfyUI knows no diffusers name for."""
    catalogue = adapters.catalogue
    parts_by_layer = catalogue.by_layer()

    def has_name(part: Part) -> bool:
        return all(piece in catalogue.diffusers for piece in catalogue.smallest_parts(parts_by_layer[part.path]))

    return [part for part in adapters if not has_name(part)]


def for_diffusers(adapters: Adapters, found: Mapping[Part, Tensors], dtype: torch.dtype) -> dict[str, Tensor]:
    """The LoRAs in `found` under PEFT's keys. If any layer lacks a diffusers name, all keep ComfyUI's names."""
    loras = {part: _Factors.from_entry(tensors) for part, tensors in found.items()}
    if without_diffusers_name(adapters):
        named = {f"diffusion_model.{part.path}": lora for part, lora in loras.items()}
    else:
        named = dict(_split_for_diffusers(loras, adapters.catalogue))

    result = {}
    for key, lora in named.items():
        entry = lora.to_entry()
        result[f"{key}.lora_A.weight"] = entry[_DOWN].to(dtype, copy=True).contiguous()
        result[f"{key}.lora_B.weight"] = entry[_UP].to(dtype, copy=True).contiguous()
    return result


def _split_for_diffusers(loras: Mapping[Part, _Factors], catalogue: Catalogue) -> Iterator[tuple[str, _Factors]]:
    """A key and a LoRA for each of diffusers' layers, where the q, k and v of a fused layer are separate."""
    parts_by_layer = catalogue.by_layer()
    for adapted, lora in loras.items():
        for part in catalogue.smallest_parts(parts_by_layer[adapted.path]):
            down, up = lora
            if part.rows:
                up = up[part.rows.start : part.rows.stop]
                used = up.any(dim=0)  # [rank]. The ranks that belong to the other slices are zero in these rows.
                down = down[used]
                up = up[:, used]
            if part in catalogue.reorder:
                up = catalogue.reorder[part](up)
            if len(down):
                yield catalogue.diffusers[part], _Factors(down, up)


def reduced(found: Mapping[Part, Tensors], rank: int) -> tuple[dict[Part, Tensors], float]:
    """The nearest LoRAs of at most this rank, and the norm of what was lost as a share of the whole change."""
    result = {}
    lost = 0.0
    total = 1e-30  # not zero, since an untrained LoRA changes nothing
    for part, tensors in found.items():
        lora = _Factors.from_entry(tensors)
        truncated, singular_values = _truncated_svd(lora, rank)
        lost += singular_values[rank:].square().sum().item()
        total += singular_values.square().sum().item()
        result[part] = truncated.to_entry() if len(lora.down) > rank else tensors
    return result, (lost / total) ** 0.5


def _truncated_svd(lora: _Factors, rank: int) -> tuple[_Factors, Tensor]:
    """The best approximation of `up @ down` at this rank, and all the singular values of `up @ down`.

    After a QR decomposition of each factor, the SVD is of a matrix no larger than the old rank on each side.
    """
    up_basis, up_triangle = torch.linalg.qr(lora.up)
    down_basis, down_triangle = torch.linalg.qr(lora.down.flatten(1).T)
    u, singular_values, vh = torch.linalg.svd(up_triangle @ down_triangle.T, full_matrices=False)

    root = singular_values[:rank].sqrt()  # each factor gets an equal share of the magnitude
    down = (root[:, None] * vh[:rank]) @ down_basis.T  # [rank, in * kernel]
    up = (up_basis @ u[:, :rank]) * root  # [out, rank]
    return _Factors(down.view(-1, *lora.down.shape[1:]), up), singular_values
