"""One optimiser step, and all the state that the next one depends on."""

import gc
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..host.kernels import may_use_cudnn_attention, without_cudnn_attention
from ..runtime.tree import map_leaves
from .batches import DROPOUT_STREAM
from .distributed import DistributedState
from .divergence import DivergenceMonitor
from .memory import MemoryManager
from .model import TrainableModel
from .objective import NoisedSample
from .optimizers.optimizer_set import OptimizerSet
from .reshaping import change_settings, unreached_layers
from .search_state import Overrides, SearchState, Snapshot
from .settings import TrainSettings

type StateDict = Mapping[str, Any]


class _Attempt(NamedTuple):
    """One try at a step."""

    loss: float
    gradient_norm: float
    scale_overflowed: bool  # the gradient was not finite, but would be at a lower loss scale

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.loss + self.gradient_norm)

    @property
    def failed(self) -> bool:
        """An overflow of the loss scale is no failure: it is how GradScaler finds the scale."""
        return not self.is_finite and not self.scale_overflowed


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """A step allocates enough objects to trigger full collections, although reference counting frees them all."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Trainer:
    """It knows nothing of folders, panels or previews. Those are callbacks of the loop."""

    def __init__(self, model: TrainableModel, memory: MemoryManager, distributed: DistributedState) -> None:
        self.model = model
        self.memory = memory
        self.distributed = distributed
        self.own_settings = model.settings  # the user's
        self.overrides: Overrides = {}  # what a search has put in their place
        self.search: SearchState | None = None
        self._context = model.context

        self.steps_done = 0
        self.position = 0  # the steps that led to these weights, which leaves out a search's other trials
        self.skipped_on = ""  # the names of the latest step's samples, if that step failed
        self._parameters = model.parameters()
        self._unreached = unreached_layers(model) if model.settings.search else set()
        self.optimizers = OptimizerSet(model.parameter_groups(), self.settings.optimizer)
        self.monitor = DivergenceMonitor(model.objective, is_fp16=self._context.scaler.is_enabled())
        self._is_mid_update = False  # the weights are ahead of `steps_done`, so they must not be saved
        self._context.on_exit(lambda: self.optimizers.release())  # `load_state_dict` makes new ones

    @property
    def settings(self) -> TrainSettings:
        return self.model.settings

    @property
    def length(self) -> int:
        """The position at which the run will end, if no more steps are given up."""
        return self.settings.steps - (self.steps_done - self.position)

    @property
    def is_on_trial(self) -> bool:
        """Whether the weights are those of a search's trial, which may yet lose."""
        search = self.search
        return search is not None and search.settled_at is None and self.steps_done > search.first_step

    @_without_garbage_collection()
    def step(self, batch: Sequence[NoisedSample]) -> float | None:
        """Learns from a batch and returns its loss. If that or a gradient is not finite, it changes no weight."""
        self.stop_text_training_when_due()
        self.memory.before_step()

        attempt = self._attempt(batch)
        output_table = self.model.network.executor.output_table
        if attempt.failed and output_table.weights:  # which holds on all ranks or on none
            output_table.distrust_if_wrong()
            self._update_loss_scale(attempt)
            attempt = self._attempt(batch)
        if attempt.failed and self._cudnn_is_at_fault(batch):
            self._context.disable_cudnn_attention()
            self._update_loss_scale(attempt)
            attempt = self._attempt(batch)
        self._update_loss_scale(attempt)

        self.steps_done += 1
        self.position += 1
        self._is_mid_update = False
        self.monitor.record(self.steps_done, batch, attempt.is_finite, attempt.gradient_norm)
        self.skipped_on = self.monitor.non_finite_steps[-1] if attempt.failed else ""
        return attempt.loss if attempt.is_finite else None

    def _attempt(self, batch: Sequence[NoisedSample]) -> _Attempt:
        """Computes the gradients, clips them, and steps the optimisers if all is finite."""
        loss = self._compute_gradients(batch)

        scaler = self._context.scaler
        scaler.scale(loss)  # GradScaler starts lazily, and a rank that has had no sample has not called this yet
        for optimizer in self.optimizers.optimizers:
            scaler.unscale_(optimizer)
        norm = torch.nn.utils.clip_grad_norm_(self._parameters, self.settings.optimizer.clip_norm or math.inf)

        checked = torch.stack([loss, norm.to(loss)])
        constrain = self.model.limit_norms if self.settings.optimizer.max_weight_norm else None
        self._is_mid_update = True
        loss_value, norm_value = self.optimizers.step_if_finite(self.position, self.length, checked, constrain)
        self._is_mid_update = math.isfinite(loss_value + norm_value)  # otherwise no weight has changed

        only_gradient_overflowed = math.isfinite(loss_value) and not math.isfinite(norm_value)
        return _Attempt(loss_value, norm_value, only_gradient_overflowed and self._is_finite_unscaled(batch))

    def _compute_gradients(self, batch: Sequence[NoisedSample]) -> Tensor:
        """Leaves the scaled gradients of all ranks on the parameters, and returns the loss."""

        def from_scratch() -> Tensor:
            for parameter in self._parameters:
                parameter.grad = None
            return self.model.backward(batch, (self.settings.seed, DROPOUT_STREAM, self.position))

        loss = self.memory.retry_on_oom(from_scratch)
        self.memory.match_budget(self.distributed.synchronise(self.memory.budget))
        return self.distributed.sum_gradients(self._parameters, loss)

    def stop_text_training_when_due(self) -> None:
        text_encoder = self.model.text_encoder
        if text_encoder is None:
            return
        meter = self._context.memory_limit.meter
        allocated_before = meter.allocated()
        due = text_encoder.due_to_freeze(*self._progress_of_all_trials())
        if due:
            self.optimizers.freeze(due)
        if text_encoder.can_unload:
            text_encoder.unload()
            self.memory.use_freed_memory(allocated_before - meter.allocated())

    def _progress_of_all_trials(self) -> tuple[int, int]:
        """The position and the length. Trials share the text encoder's state, so for it they stay at their start."""
        search = self.search
        if search is None or search.origin is None:
            return self.position, self.length
        position = search.origin["position"]
        return position, position + search.steps - search.first_step

    # What was at fault when a step was not finite. These trials change no weight.

    def _is_finite(self, batch: Sequence[NoisedSample]) -> bool:
        loss = self._compute_gradients(batch)
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        largest = torch.nn.utils.get_total_norm(gradients, math.inf)
        return bool((loss + largest.to(loss)).isfinite())

    def _is_finite_unscaled(self, batch: Sequence[NoisedSample]) -> bool:
        """If not, a lower loss scale would not help."""
        scale = self._context.scaler.get_scale()
        return scale > 1 and self._is_finite([replace(item, weight=item.weight / scale) for item in batch])

    def _cudnn_is_at_fault(self, batch: Sequence[NoisedSample]) -> bool:
        if not may_use_cudnn_attention():
            return False
        with without_cudnn_attention(), self.model.network.executor.eagerly():  # a compiled graph keeps its kernel
            return self._is_finite(batch)

    def _update_loss_scale(self, attempt: _Attempt) -> None:
        """A failure that the scale has not caused leaves it as it is."""
        scaler = self._context.scaler
        scaler.update(scaler.get_scale() if attempt.failed else None)

    # Saving and resuming. The keys are part of the stored format.

    @property
    def safe_to_save(self) -> bool:
        """Whether something has been learnt, no update was broken off, and the weights still work."""
        monitor = self.monitor
        if monitor.last_update == 0 or self._is_mid_update or monitor.bad_loss is not None:
            return False
        return not (monitor.non_finite_steps and monitor.has_diverged())

    def state_dict(self) -> dict[str, object]:
        """A copy on the CPU."""
        state = {
            "step": self.steps_done,
            "updated": self.monitor.last_update,
            "checked": (self.monitor.good_step, self.monitor.lowest_loss),
            "scaler": self._context.scaler.state_dict(),
            "dropped_cudnn": self._context.cudnn_attention_disabled,
            "search": None if self.search is None else vars(self.search),
        }
        return self.snapshot() | _copy_on_the_cpu(state)

    def load_state_dict(self, state: StateDict) -> None:
        """Also restores what the run started with, whatever Graft would choose now.

        So it may remove adapters, change their alphas and switch cuDNN's attention off. It builds the optimisers anew.
        """
        self.restore({"position": state["step"], "overrides": {}, **state})
        if state["scaler"] and state["scaler"]["scale"] >= 1:  # below that, gradients round to zero
            self._context.scaler.load_state_dict(state["scaler"])
        if state["dropped_cudnn"] and may_use_cudnn_attention():
            self._context.disable_cudnn_attention()
        self.steps_done = state["step"]
        self.monitor.last_update = state["updated"]
        self.monitor.good_step, self.monitor.lowest_loss = state.get("checked") or (state["step"], math.inf)
        self.search = SearchState(**state["search"]) if state.get("search") else None

    def snapshot(self) -> dict[str, object]:
        """The part of the state that each trial of a search has for itself. A copy on the CPU."""
        state = {
            "position": self.position,
            "overrides": dict(self.overrides),
            "parameters": self.model.named_parameters(),
            "alphas": [network.adapters.alphas() for network in self.model.networks],
            **self.optimizers.state_dict(),
        }
        return _copy_on_the_cpu(state)

    @torch.no_grad()
    def restore(self, snapshot: Snapshot) -> None:
        self._override(snapshot["overrides"])
        stored = snapshot["parameters"]
        for network, alphas in zip(self.model.networks, snapshot["alphas"], strict=True):
            network.adapters.restrict_to(stored.keys(), alphas)
        parameters = self.model.named_parameters()
        if list(stored) != list(parameters):
            raise RuntimeError(
                "This run was started with other layers than it would get now. Train under another name."
            )
        for key, parameter in parameters.items():
            parameter.copy_(stored[key])
        self._build_optimizers()
        self.optimizers.load_state_dict(snapshot)
        self.position = snapshot["position"]

    def start_at(self, step: int) -> None:
        """Takes the parameters as they are now for those of this step, with new optimisers."""
        self._build_optimizers()
        self.steps_done = step
        self.position = step
        self.monitor.last_update = step
        self.monitor.good_step = step

    def start_with(self, overrides: Overrides) -> None:
        """With new optimisers, and with new adapters if these settings shape them."""
        self._override(overrides)
        self._build_optimizers()

    def _override(self, overrides: Overrides) -> None:
        if overrides != self.overrides:
            self.optimizers.release()
            change_settings(self.model, self.own_settings.overridden(overrides), self._unreached)
            self.overrides = overrides

    def _build_optimizers(self) -> None:
        self.optimizers.release()  # or the device would hold two for a moment
        self._parameters = self.model.parameters()
        self.optimizers = OptimizerSet(self.model.parameter_groups(), self.settings.optimizer)


def _copy_on_the_cpu(state: dict[str, Any]) -> dict[str, object]:
    return map_leaves(state, Tensor, lambda tensor: tensor.detach().to("cpu", copy=True))
