"""Turns adapters into files: for ComfyUI's loader, for diffusers, and at a lower rank."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import safetensors.torch
import torch
from torch import Tensor

from .base import Adapter, Tensors
from .factors import DOWN, UP, Factors, Truncation, added, truncated_svd
from .lora import LoRA, padded_up
from .network import Adapters
from .shapes import ranks_of
from .targets import Catalogue, Part

DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}

_NO_HASH_YET = "the SHA-256 of the data goes here".ljust(64, ".")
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
        # They are of the tensors' data as it lies in the file, so they are filled in afterwards.
        hashes = {"sshs_model_hash": _NO_HASH_YET, "modelspec.hash_sha256": f"0x{_NO_HASH_YET}"}
        content = safetensors.torch.save(self.tensors, self.metadata | hashes)
        data_start = 8 + int.from_bytes(content[:8], "little")  # after the header's length, and the header
        sha256 = hashlib.sha256(memoryview(content)[data_start:]).hexdigest()
        return content.replace(_NO_HASH_YET.encode(), sha256.encode(), len(hashes))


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
    slices: dict[str, list[Factors]] = {}
    for part, tensors in copies.items():
        if part.rows and part.path not in layers_with_other_algorithms:
            outputs = adapters.layers[part.path].shape[0]
            up = padded_up(tensors[UP], tensors["alpha"], part.rows.start, outputs)  # zero outside the slice
            slices.setdefault(part.path, []).append(Factors(tensors[DOWN], up))
        else:
            result[part] = tensors

    for path, loras in slices.items():
        result[Part(path)] = added(loras).to_entry()
    return result


def _export_to_cpu(adapter: Adapter) -> Tensors:
    return {
        name: value.to("cpu", copy=True) if isinstance(value, Tensor) else value
        for name, value in adapter.export().items()
    }


def for_comfyui(adapters: Adapters, found: Mapping[Part, Tensors], dtype: torch.dtype) -> dict[str, Tensor]:
    """The entries in `found` under ComfyUI's keys, with the trained norms and what a continued file carries over."""
    result = dict(adapters.untrainable)
    for key, change in adapters.norms.named_parameters().items():
        result[key] = change.detach().to("cpu", dtype, copy=True)
    for part, tensors in found.items():
        key = adapters.catalogue.keys[part]
        for name, value in tensors.items():
            result[f"{key}.{name}"] = stored(name, value, dtype)
    return result


def stored(name: str, value: Tensor | float, dtype: torch.dtype) -> Tensor:
    """One value of an entry, as a file of this dtype holds it."""
    stored_dtype = torch.float32 if name in _ALWAYS_FP32 else dtype
    return torch.as_tensor(value).to(stored_dtype).contiguous()


def is_finite(tensor: Tensor) -> bool:
    """In one pass, where `isfinite` takes several. The extremes of a tensor with a NaN are NaN."""
    values = tensor if tensor.itemsize > 1 else tensor.float()  # fp8 has no arithmetic
    return values.numel() == 0 or all(extreme.isfinite() for extreme in values.aminmax())


def without_diffusers_name(adapters: Adapters) -> list[Part]:
    """The adapted parts that ComfyUI knows no diffusers name for."""
    named = layers_in_diffusers(adapters.catalogue)
    return [part for part in adapters if part.path not in named]


def layers_in_diffusers(catalogue: Catalogue) -> dict[str, list[Part]]:
    """For each layer that diffusers has names for, the parts that are layers there, such as the q, k and v of qkv."""
    pieces = {path: catalogue.smallest_parts(parts) for path, parts in catalogue.by_layer().items()}
    return {path: parts for path, parts in pieces.items() if all(part in catalogue.diffusers for part in parts)}


def for_diffusers(adapters: Adapters, found: Mapping[Part, Tensors], dtype: torch.dtype) -> dict[str, Tensor]:
    """The LoRAs in `found` under PEFT's keys. If any layer lacks a diffusers name, all keep ComfyUI's names."""
    loras = {part: Factors.from_entry(tensors).at_scale(1) for part, tensors in found.items()}
    if without_diffusers_name(adapters):
        named = {f"diffusion_model.{part.path}": lora for part, lora in loras.items()}
    else:
        named = dict(_split_for_diffusers(loras, adapters.catalogue))

    result = {}
    for key, lora in named.items():
        entry = lora.to_entry()
        result[f"{key}.lora_A.weight"] = entry[DOWN].to(dtype, copy=True).contiguous()
        result[f"{key}.lora_B.weight"] = entry[UP].to(dtype, copy=True).contiguous()
    return result


def _split_for_diffusers(loras: Mapping[Part, Factors], catalogue: Catalogue) -> Iterator[tuple[str, Factors]]:
    """A key and a LoRA for each of diffusers' layers."""
    pieces = layers_in_diffusers(catalogue)
    for adapted, whole in loras.items():
        for part in pieces[adapted.path]:
            lora = whole
            if part.rows:
                lora = lora._replace(up=lora.up[part.rows.start : part.rows.stop]).without_unused_ranks()
            if part in catalogue.reorder:
                lora = lora._replace(up=catalogue.reorder[part](lora.up))
            if lora.rank:
                yield catalogue.diffusers[part], lora


def reduced(found: Mapping[Part, Tensors], rank: int) -> tuple[dict[Part, Tensors], float]:
    """The nearest LoRAs of at most this rank, and the norm of what was lost as a share of the whole change."""
    result = {}
    truncation = Truncation()
    for part, tensors in found.items():
        lora = Factors.from_entry(tensors)
        truncated, singular_values = truncated_svd(lora, lambda _: rank)
        truncation.add(singular_values, rank)
        result[part] = truncated.to_entry() if lora.rank > rank else tensors
    return result, truncation.error


def with_true_rank(tensors: dict[str, Tensor], metadata: Mapping[str, str]) -> AdapterFile:
    """A file whose metadata gives the rank and alpha of these tensors. Where layers differ, kohya writes Dynamic."""
    ranks, alphas = set(), set()
    for key, tensor in tensors.items():
        for rank in ranks_of({key: tensor.shape}):  # one tensor of each layer has any
            layer = key.removesuffix(".weight").rpartition(".")[0]
            ranks.add(str(rank))
            alphas.add(f"{float(tensors.get(f'{layer}.alpha', rank)):g}")

    result = dict(metadata)
    for key, values in (("ss_network_dim", ranks), ("ss_network_alpha", alphas)):
        result.pop(key, None)
        if values:  # rotations and whole matrices have no rank
            result[key] = values.pop() if len(values) == 1 else "Dynamic"
    return AdapterFile(tensors, result)
