"""The files that a run's adapters become, as its settings ask."""

from dataclasses import dataclass

from torch import Tensor

from ..adapters import export
from ..adapters.export import AdapterFile
from ..training.model import TrainableModel
from .folder import FORMAT_VERSION


@dataclass(frozen=True)
class FinalFiles:
    adapter: AdapterFile
    for_diffusers: AdapterFile | None
    embedding: AdapterFile | None
    reduction_error: float | None  # with `reduce_to_rank`: the share of the change to the weights that was lost


class Exporter:
    def __init__(self, model: TrainableModel) -> None:
        """Settings that cannot be met are refused here, before training."""
        self._settings = model.settings.adapter
        self._dtype = export.DTYPES.get(self._settings.file_dtype, model.context.dtype)
        self._adapter_sets = [network.adapters for network in model.networks]
        self._token = model.text_encoder.token if model.text_encoder else None
        self._for_diffusers = self._applies("for_diffusers")
        self._reduces_rank = self._applies("reduce_to_rank")

        if self._for_diffusers and model.text_encoder:
            unnamed = export.without_diffusers_name(model.text_encoder.network.adapters)
            if unnamed:
                raise ValueError(
                    f"diffusers takes no adapter on {unnamed[0]}. Turn `for_diffusers` off, or train only CLIP."
                )

    def _applies(self, setting: str) -> bool:
        """Whether this setting is on, and the algorithm has it. Raises if only some of a continued file's have it."""
        has_it = [setting in adapter.uses for adapters in self._adapter_sets for adapter in adapters.values()]
        if not getattr(self._settings, setting) or not any(has_it):
            return False
        if not all(has_it) or any(adapters.untrainable for adapters in self._adapter_sets):
            file = self._settings.continue_from
            raise ValueError(f"`{setting}` needs a plain LoRA, and {file} holds more. Turn it off.")
        return True

    def checkpoint(self, metadata: dict[str, str]) -> AdapterFile:
        tensors: dict[str, Tensor] = {}
        for adapters in self._adapter_sets:
            tensors |= export.export(adapters, self._dtype)
        return export.with_true_rank(tensors, metadata)

    def embedding(self) -> AdapterFile | None:
        if self._token is None:
            return None
        vectors = {name: tensor.detach().to("cpu", copy=True) for name, tensor in self._token.vectors().items()}
        return AdapterFile(vectors, {"graft_version": str(FORMAT_VERSION), "trigger": self._token.trigger})

    def final(self, metadata: dict[str, str]) -> FinalFiles:
        rank = self._settings.reduce_to_rank
        for_comfyui: dict[str, Tensor] = {}
        for_diffusers: dict[str, Tensor] = {}
        errors = []
        for adapters in self._adapter_sets:
            entries = export.entries(adapters)
            if self._reduces_rank:
                entries, error = export.reduced(entries, rank)
                errors.append(error)
            for_comfyui |= export.for_comfyui(adapters, entries, self._dtype)
            if self._for_diffusers:
                for_diffusers |= export.for_diffusers(adapters, entries, self._dtype)
        return FinalFiles(
            adapter=export.with_true_rank(for_comfyui, metadata),
            for_diffusers=export.with_true_rank(for_diffusers, metadata) if for_diffusers else None,
            embedding=self.embedding(),
            reduction_error=max(errors, default=None),
        )
