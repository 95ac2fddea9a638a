"""The files that a run's adapters become, as its settings ask."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..adapters import export
from ..adapters.export import AdapterFile
from ..training.context import TrainingContext
from .folder import FORMAT_VERSION

_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}


@dataclass(frozen=True)
class Final:
    file: AdapterFile
    for_diffusers: AdapterFile | None
    embedding: AdapterFile | None
    note: str


class Saver:
    def __init__(self, context: TrainingContext) -> None:
        """Settings that cannot be met are refused here, before training."""
        networks, settings = [network.adapters for network in context.networks], context.settings.adapter
        self._networks, self._settings, self._text = networks, settings, context.text
        self._dtype = _DTYPES.get(settings.file_dtype, context.compute)
        self._asked = {
            name
            for name in ("reduce_to_rank", "for_diffusers")
            if getattr(settings, name) and any(name in a.uses for adapters in networks for a in adapters.values())
        }
        if "for_diffusers" in self._asked and context.text and (parts := export.unnamed(context.text.network.adapters)):
            raise ValueError(f"diffusers takes no adapter on {parts[0]}. Turn `for_diffusers` off, or train only CLIP.")
        for name in self._asked:
            if any(adapters.carried or any(name not in a.uses for a in adapters.values()) for adapters in networks):
                raise ValueError(f"`{name}` needs a plain LoRA, and {settings.continue_from} holds more. Turn it off.")

    def checkpoint(self, metadata: dict[str, str]) -> AdapterFile:
        tensors = {key: t for adapters in self._networks for key, t in export.export(adapters, self._dtype).items()}
        return AdapterFile(tensors, metadata)

    def embedding(self) -> AdapterFile | None:
        if not (self._text and self._text.trigger):
            return None
        vectors = {name: tensor.detach().cpu() for name, tensor in self._text.vectors().items()}
        return AdapterFile(vectors, {"graft_version": str(FORMAT_VERSION), "trigger": self._text.trigger})

    def final(self, metadata: dict[str, str]) -> Final:
        own: dict[str, Tensor] = {}
        theirs: dict[str, Tensor] = {}
        errors, rank = [], self._settings.reduce_to_rank
        for adapters in self._networks:
            found = export.entries(adapters)
            if "reduce_to_rank" in self._asked:
                found, error = export.reduced(found, rank)
                errors.append(error)
            own |= export.for_comfyui(adapters, found, self._dtype)
            if "for_diffusers" in self._asked:
                theirs |= export.for_diffusers(adapters, found, self._dtype)
        note = ""
        if errors:
            note = f" Reduced to rank {rank}, its change to the weights is {max(errors):.1%} off."
            metadata = metadata | {"ss_network_dim": str(rank), "ss_network_alpha": str(rank)}
        return Final(
            AdapterFile(own, metadata), AdapterFile(theirs, metadata) if theirs else None, self.embedding(), note
        )
