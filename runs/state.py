"""Resume state: the trainer's own, and the choices of the execution plan. Its keys are part of the stored format."""

from pathlib import Path

from ..offload.plan import ExecutionPlan
from ..storage import unpack
from ..training.model import TrainableModel
from ..training.trainer import StateDict, Trainer
from .folder import FORMAT_VERSION


def capture_state(trainer: Trainer, stored: ExecutionPlan, stored_step: int) -> StateDict:
    """`stored` is the plan that the run was opened with, at that step.

    Until the next step, the executor may not be following it. Its 8-bit layers also outlast a launch that could not
    use them.
    """
    plan = stored if trainer.steps_done == stored_step else trainer.model.network.executor.plan
    layers = plan.eight_bit if stored.eight_bit is None else stored.eight_bit
    eight_bit = None if layers is None else sorted(layers)
    return trainer.state_dict() | {"compiled": plan.compiled, "eight_bit": eight_bit}


def restore_state(trainer: Trainer, state: StateDict | None) -> ExecutionPlan:
    """Returns the plan that the run has stored, for the tuner to follow. A new run has no state, and an empty plan."""
    if state is None:
        return ExecutionPlan()
    if "alphas" not in state:
        state = _upgraded_from_0_1_0(state, trainer.model)
    trainer.load_state_dict(state)
    eight_bit = None if state["eight_bit"] is None else frozenset(state["eight_bit"])
    return ExecutionPlan(compiled=state["compiled"], eight_bit=eight_bit)


def read_state(path: Path) -> StateDict:
    """Raises ValueError if it is damaged."""
    return unpack(path.read_bytes(), FORMAT_VERSION)


def _upgraded_from_0_1_0(state: StateDict, model: TrainableModel) -> StateDict:
    """That release stored no alphas. It gave a new adapter the same alpha at every rank, and a file's its own."""
    settings = model.settings.adapter
    alphas = []
    for network in model.networks:
        new_adapters = {} if network.continued.entries else network.adapters
        ranks = {str(part): adapter.rank for part, adapter in new_adapters.items()}
        alphas.append({part: settings.alpha_at(rank) for part, rank in ranks.items() if rank})
    return {**state, "alphas": alphas, "eight_bit": None, "dropped_cudnn": False}
