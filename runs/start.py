"""Brings a trainer to a checkpoint: of its own run, or of the run that it branches from."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..adapters.export import AdapterFile
from ..adapters.inherit import inherit
from ..host.lora.file import LoraFile
from ..host.progress import log
from ..offload.plan import ExecutionPlan
from ..training.trainer import StateDict, Trainer
from .folder import RunFolder
from .identity import Identity
from .recognition import Recognition
from .search.outcome import keeps_search, outcome_at
from .state import read_state, restore_state

# After a change to any of these keys of an identity, the parent's optimiser state no longer applies.
_SHAPING = {"algorithm", "rank", "trigger", "text", "optimizer.optimizer"}
_SHAPING |= {"optimizer.arguments", "optimizer.joint_estimate"}
_SHAPING |= {"text.encoders", "text.adapter", "text.rank", "text.token", "text.token_start"}
_ADAPTER_SETTINGS_THAT_SHAPE_NOTHING = {"adapter.dropout", "adapter.helper", "adapter.constraint"}
_ADAPTER_SETTINGS_THAT_SHAPE_NOTHING |= {"adapter.rank_dropout", "adapter.module_dropout"}
_RATES = {"learning_rate", "optimizer.lora_plus", "text.adapter_learning_rate", "text.token_learning_rate"}


@dataclass(frozen=True)
class Start:
    plan: ExecutionPlan = field(default_factory=ExecutionPlan)  # that the run has stored, for the tuners to follow
    note: str = ""  # for the user: what could not be carried over


def resume(trainer: Trainer, folder: RunFolder) -> Start:
    """From the latest resume state that is not damaged. With none left, from the latest checkpoint's weights."""
    problems = []
    for path in reversed(folder.states().values()):
        try:
            state = read_state(path)
        except ValueError as error:
            problems.append(f"Graft cannot resume from {path}: {error}.")
            log(problems[-1])
        else:
            return Start(restore_state(trainer, state))
    if problems:
        raise RuntimeError(
            f"{problems[0]} Delete it to go on from a checkpoint with a new optimiser, or train under another name."
        )
    checkpoints = folder.checkpoints()
    return go_to(trainer, folder, max(checkpoints)) if checkpoints else Start()


def go_to(trainer: Trainer, folder: RunFolder, step: int) -> Start:
    """One of the run's own checkpoints."""
    state = _state_at(folder, step)
    if state:
        return Start(restore_state(trainer, state))
    return _with_outcome(trainer, folder, step)


def branch(trainer: Trainer, parent: RunFolder, step: int, recognition: Recognition) -> Start:
    """With the parent's whole state where that still applies, and else with its checkpoint's weights."""
    stored = parent.settings()
    changed = recognition.changed_keys(stored)
    if "adapter.continue_from" in changed and trainer.model.context.continued_file:
        raise ValueError(
            f"A run starts from one place, but `branch_from` names {parent.name}, and `continue_from` a file that "
            "it did not start from. Clear one of them."
        )
    outcome = outcome_at(parent, step)
    kept = outcome if keeps_search(changed) else None
    dropped = None if kept else outcome
    loses_listed_values = dropped and dropped.overrides.keys() - {"learning_rate"}
    if loses_listed_values or _reshapes(changed, stored["identity"], recognition.identity):
        return _from_checkpoint(trainer, parent, step, "its parent's state is for other settings")
    state = _state_at(parent, step)
    if state is None and kept:
        return _with_outcome(trainer, parent, step)
    if state is None:
        return _from_checkpoint(trainer, parent, step, "that step has no resume state")
    if "model" in changed and _shapes(state["parameters"]) != _shapes(trainer.model.named_parameters()):
        return _from_checkpoint(trainer, parent, step, "its parent's state is for other layers")

    averages = state["averages"] or list(state["parameters"].values())  # an average that is new starts here
    overrides = kept.overrides if kept else {}
    own = {"averages": averages, "overrides": overrides, "search": None, "checked": None}  # its losses may be others
    plan = restore_state(trainer, {**state, **own})
    trainer.optimizers.follow_settings(rates_too=dropped is not None or not _RATES.isdisjoint(changed))
    if kept:
        kept.continue_in(trainer)
    return Start() if "model" in changed else Start(plan)


def _with_outcome(trainer: Trainer, folder: RunFolder, step: int) -> Start:
    """From a checkpoint alone, with what the run's search has found, if it had one."""
    outcome = outcome_at(folder, step)
    if outcome:
        trainer.start_with(outcome.overrides)
    started = _from_checkpoint(trainer, folder, step, "that step has no resume state")
    if outcome:
        outcome.continue_in(trainer)
    return started


def _reshapes(changed: Collection[str], old: Identity, new: Identity) -> bool:
    adapter_settings = {key for key in changed if key.startswith("adapter.")} - _ADAPTER_SETTINGS_THAT_SHAPE_NOTHING
    regroups = (old["optimizer.lora_plus"] == 1) != (new["optimizer.lora_plus"] == 1)  # LoRA+ has two optimisers
    return bool(adapter_settings) or regroups or not _SHAPING.isdisjoint(changed)


def _shapes(parameters: StateDict) -> dict[str, object]:
    return {key: tensor.shape for key, tensor in parameters.items()}


def _state_at(folder: RunFolder, step: int) -> StateDict | None:
    """None if it is gone or damaged."""
    try:
        return read_state(folder.state(step))
    except (FileNotFoundError, ValueError):
        return None


def _from_checkpoint(trainer: Trainer, folder: RunFolder, step: int, reason: str) -> Start:
    path = folder.checkpoints().get(step, folder.checkpoint(step))
    try:
        remarks = [*_take_adapters(trainer, LoraFile(path.name, path)), *_take_token(trainer, folder.embedding(path))]
    except ValueError as error:
        raise ValueError(
            f"This run cannot go on from step {step:,} of {folder.name}, since {error}. "
            "Change that back, or clear `branch_from`."
        ) from None
    trainer.start_at(step)
    return Start(note=" ".join([f"The optimiser starts afresh, since {reason}.", *remarks]))


def _take_adapters(trainer: Trainer, file: LoraFile) -> Iterator[str]:
    """Gives a sentence for each way in which the adapters now differ from the file's."""
    results = []
    dropped = 0
    for network in trainer.model.networks:
        contents = file.take(network.keys)
        results.append(inherit(network.adapters, {part: tensors for part, (_, tensors) in contents.entries.items()}))
        taken_norms = network.adapters.norms.load(contents.untrainable)
        dropped += len(contents.untrainable.keys() - network.adapters.untrainable.keys() - taken_norms)
    dropped += len(file.remaining)

    if not any(result.taken for result in results):
        raise ValueError("none of its layers is trained now")
    new = sum(result.new for result in results)
    if new:
        yield f"{new} layers are new."
    left_out = sum(result.left_out for result in results)
    if left_out:
        yield f"{left_out} of the checkpoint's layers are left out, in whole or in part."
    if dropped:
        yield f"{dropped} of the checkpoint's tensors have no place in this run, and are left out."
    loss = max(result.lost for result in results)
    if loss:
        yield f"Where the rank is lower, {loss:.1%} of the change to the weights is lost."


def _take_token(trainer: Trainer, path: Path) -> Iterator[str]:
    text_encoder = trainer.model.text_encoder
    token = text_encoder.token if text_encoder else None
    is_taken = token is not None and path.exists() and token.take_over(AdapterFile.read(path).tensors)
    if path.exists() and not is_taken:
        yield "The checkpoint's token is left out."
    if token and not is_taken:
        yield "The token is new."
