"""What is trained: the frozen networks with their adapters, and the way from a batch to gradients."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from ..adapters.dropout import rank_and_module_dropout
from ..adapters.targets import Part, choose, main_blocks
from ..dataset.data import Data
from ..offload.plan import Keep
from .context import TrainingContext
from .distilled import DistilledCfg, choose_distilled_cfg
from .families import LATEST_REVISION, Family, family_of
from .network import Network
from .objective import NoisedSample, Objective, Outputs
from .optimizers.optimizer_set import ParameterGroup
from .sample_errors import SampleError, sample_error
from .settings import TrainSettings
from .text_encoder import TextEncoder, TextTraining


class TrainableModel:
    def __init__(
        self,
        context: TrainingContext,
        settings: TrainSettings,
        text_encoder: TextEncoder | None = None,
        family: Family | None = None,
        distilled_cfg: DistilledCfg | None = None,
    ) -> None:
        """`build_model` chooses the last two for a run and its data."""
        family = family or family_of(context.denoiser.family_names)
        self._distilled_cfg = distilled_cfg or choose_distilled_cfg(settings, family, Data(()))
        self.context = context
        self.settings = settings
        self.text_encoder = text_encoder
        self.network = context.network  # the diffusion model
        self.networks: list[Network] = [self.network, text_encoder.network] if text_encoder else [self.network]
        encode_text = text_encoder.encode_sample if text_encoder else None
        self.objective = Objective(context.denoiser, settings.loss, family, self._distilled_cfg.scale, encode_text)
        self.errors: list[SampleError] = []  # of the latest training step's samples, but for those with a teacher

    def backward(self, batch: Sequence[NoisedSample], dropout_seed: Sequence[int] = ()) -> Tensor:
        """Adds the batch's gradients, times the loss scale, to the parameters'. Returns the batch's loss.

        Only a training step has a seed. Without one there is no dropout, and `errors` stays as it is.
        """
        total = torch.zeros((), device=self.context.device)
        errors = []
        table = self.network.executor.output_table
        for micro_batch in self.micro_batches(batch):
            teacher_outputs = self.teacher_outputs(micro_batch)
            unconditional_outputs = self.unconditional_outputs(micro_batch)
            with self._adapters_at(micro_batch[0].strength, dropout_seed), table.serving(_key_of(micro_batch)):
                loss, new_errors = self._forward(micro_batch, teacher_outputs, unconditional_outputs)
                if loss.requires_grad:
                    self.context.scaler.scale(loss).backward()
                total += table.check(loss.detach())
            errors += new_errors
        if dropout_seed:
            self.errors = errors
        return total

    def _forward(
        self, micro_batch: Sequence[NoisedSample], teacher_outputs: Outputs, unconditional_outputs: Outputs
    ) -> tuple[Tensor, list[SampleError]]:
        """The micro-batch's part of the loss, and the error of each sample that has a true target."""
        text_executors = [self.text_encoder.network.executor] if self.text_encoder else []
        size = _size_of(micro_batch)
        with self._casting(size), self.network.executor.forward_pass(*text_executors, size=size):
            outputs, targets = self.objective.outputs_and_targets(micro_batch, unconditional_outputs)
            loss = self.objective.compare(micro_batch, outputs, targets, teacher_outputs).sum()
        results = zip(micro_batch, outputs, targets, strict=True)
        return loss, [sample_error(item, output, target) for item, output, target in results if not item.teachers]

    def micro_batches(self, batch: Sequence[NoisedSample]) -> Iterator[list[NoisedSample]]:
        """As the memory plan has them."""
        plan = self.network.executor.plan.memory.for_size(_size_of(batch))
        return self.objective.micro_batches(batch, plan.micro_batch)

    def passes(self, batch: Sequence[NoisedSample]) -> list[list[NoisedSample]]:
        """All that `backward` runs the model on, teachers and empty prompts included."""
        teachers = [[replace(item, sample=sample)] for item in batch for _, sample in self.objective.teachers(item)]
        unconditional = [[replace(item, sample=item.unconditional)] for item in batch if item.unconditional]
        return [*self.micro_batches(batch), *teachers, *unconditional]

    def precompute(self, micro_batches: Sequence[Sequence[NoisedSample]]) -> None:
        """Computes the modulation layers' outputs for these, so that `backward` does not need their weights."""
        passes = {_key_of(micro_batch): partial(self.objective.loss, micro_batch) for micro_batch in micro_batches}
        self.network.executor.output_table.fill(passes)

    def teacher_outputs(self, micro_batch: Sequence[NoisedSample]) -> list[Tensor | None]:
        """What the base model predicts, for each sample whose target needs that."""
        if not any(map(self.objective.teachers, micro_batch)):
            return [None] * len(micro_batch)
        with self.network.adapters.at_strength(0):
            return [self._teacher_output(item) for item in micro_batch]

    def _teacher_output(self, item: NoisedSample) -> Tensor | None:
        table = self.network.executor.output_table
        terms = []
        for share, sample in self.objective.teachers(item):
            as_teacher = replace(item, sample=sample)
            with table.serving(_key_of([as_teacher])):
                terms.append(share * table.check(self.objective.output(as_teacher)))
        return sum(terms[1:], terms[0]) if terms else None

    def unconditional_outputs(self, micro_batch: Sequence[NoisedSample]) -> list[Tensor | None]:
        """What the adapted model predicts for the empty prompt, for each sample whose target needs that."""
        return [self._unconditional_output(item) for item in micro_batch]

    def _unconditional_output(self, item: NoisedSample) -> Tensor | None:
        if item.unconditional is None:
            return None
        table = self.network.executor.output_table
        key = _key_of([replace(item, sample=item.unconditional)])
        with self._adapters_at(item.strength, dropout_seed=()), table.serving(key):
            return table.check(self.objective.unconditional_output(item))

    def _casting(self, size: float) -> AbstractContextManager[None]:
        """A recomputed block holds no cast copies between the passes, and a compiled one fuses its casts."""
        plan = self.network.executor.plan
        keeps_all = all(level == Keep.EVERYTHING for level in plan.memory.for_size(size).keep.values())
        if self.context.dtype == torch.float32 or plan.compiled or not keeps_all:
            return nullcontext()
        return self.network.adapters.cast_together(self.context.dtype)

    @contextmanager
    def _adapters_at(self, strength: float, dropout_seed: Sequence[int]) -> Iterator[None]:
        dropout = self.settings.adapter.dropout if dropout_seed else 0
        text_side = self.text_encoder.network.adapters.at_strength(strength) if self.text_encoder else nullcontext()
        all_adapters = [network.adapters for network in self.networks]
        sitting_out = rank_and_module_dropout(all_adapters, self.settings.adapter, dropout_seed)
        with self.network.adapters.at_strength(strength, dropout, dropout_seed), text_side, sitting_out:
            yield

    def named_parameters(self) -> dict[str, nn.Parameter]:
        """By their keys in resume state."""
        parameters = self.network.adapters.named_parameters()
        if self.text_encoder:
            parameters |= self.text_encoder.named_parameters()
        return parameters

    def parameters(self) -> list[nn.Parameter]:
        return list(self.named_parameters().values())

    def parameter_groups(self) -> list[ParameterGroup]:
        groups = [self.network.parameter_group(self.settings.learning_rate)]
        if self.text_encoder:
            groups += self.text_encoder.parameter_groups()
        return groups

    def limit_norms(self) -> None:
        """Scales down each adapter whose change to its layer is above `max_weight_norm`, unless it is frozen."""
        for network in self.networks:
            for adapter in network.adapters.values():
                if adapter.up.requires_grad:
                    adapter.limit_norm(self.settings.optimizer.max_weight_norm)

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = None

    def describe(self) -> str:
        """One line on what Graft chose."""
        context = self.context
        executor = self.network.executor
        layers = sum(len(network.adapters) for network in self.networks)
        values = sum(parameter.numel() for parameter in self.parameters())
        facts = [f"{layers} layers", f"{values:,} trained values"]
        if self.network.adapters.untrainable:
            facts.append(f"{len(self.network.adapters.untrainable)} tensors carried over unchanged")
        if self._distilled_cfg.summary:
            facts.append(self._distilled_cfg.summary)
        if executor.compiler and executor.compiler.compiled_blocks:
            facts.append(f"{executor.compiler.compiled_blocks} blocks compiled")
        if executor.plan.eight_bit or self.settings.performance.matmul == "8-bit":
            facts.append(f"{len(executor.plan.eight_bit or ())} layers in 8-bit arithmetic")
        facts.append(executor.plan.memory.describe())
        dtype = str(context.dtype).removeprefix("torch.")
        return f"{context.denoiser.name} on {context.device} in {dtype}: {', '.join(facts)}"


def _size_of(batch: Sequence[NoisedSample]) -> float:
    return max((item.sample.size for item in batch), default=0)


def _key_of(micro_batch: Sequence[NoisedSample]) -> Hashable:
    """Tells apart the passes whose modulation differs."""
    return tuple((item.sample.name, item.sample.prompt, item.sigma) for item in micro_batch)


def build_model(
    context: TrainingContext,
    settings: TrainSettings,
    data: Data,
    text: TextTraining | None = None,
    more_prompts: Collection[str] = (),
    revision: int = LATEST_REVISION,
) -> TrainableModel:
    """Adds the adapters to the context's networks. The text encoder also has to know `more_prompts`, for previews.

    `revision` is that of the families' defaults.
    """
    family = family_of(context.denoiser.family_names, revision)
    distilled_cfg = choose_distilled_cfg(settings, family, data)
    add_adapters(context, settings)
    if data.is_slider and not all(adapter.additive for adapter in context.network.adapters.values()):
        raise ValueError("A slider needs LoRA, LoHa or LoKr: for the others, strength -1 is not the opposite of 1.")
    if text is None:
        return TrainableModel(context, settings, None, family, distilled_cfg)

    assert context.text_network is not None
    has_text_adapter = text.settings.adapter or context.text_network.continued.entries
    stops_early = not text.settings.adapter or text.settings.adapter_until < 1
    if data.is_slider and has_text_adapter and stops_early:
        raise ValueError("A slider's text adapter runs at both strengths, so it cannot stop. Set `adapter_until` to 1.")
    if distilled_cfg.scale > 1:
        more_prompts = [*more_prompts, ""]
    text_encoder = TextEncoder(context, text, settings, data, more_prompts)
    return TrainableModel(context, settings, text_encoder, family, distilled_cfg)


def chosen_parts(context: TrainingContext, settings: TrainSettings) -> dict[Part, int]:
    """The rank of each part of the diffusion model to train. Raises ValueError if the settings do not fit it."""
    network = context.network
    blocks = main_blocks(network.blocks)
    return choose(network.layers, blocks, network.adapters.catalogue, settings.rank, settings.adapter)


def add_adapters(context: TrainingContext, settings: TrainSettings) -> None:
    """To the diffusion model: the continued file's adapters, or else new ones on the chosen layers."""
    network = context.network
    adapters = network.adapters
    if context.continued_file:
        adapters.add_from_file(network.continued.entries, context.continued_file.name)
    else:
        ranks = chosen_parts(context, settings)
        adapters.add_new(ranks, settings.rank, settings.algorithm, settings.adapter, settings.seed)
    if not adapters:
        raise ValueError(f"No layer of {context.denoiser.name} is left to train. Check Adapter Settings.")
