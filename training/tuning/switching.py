"""Changes how blocks compute, in a run that has its trainer."""

from dataclasses import replace

from ...offload.plan import ExecutionPlan
from ..trainer import Trainer
from .probe import Probe


def switch_to(plan: ExecutionPlan, trainer: Trainer, probe: Probe) -> None:
    """Blocks cost other bytes and seconds under another plan, so they are measured again and memory is planned anew."""
    executor = trainer.model.network.executor
    executor.follow(replace(plan, memory=executor.tightest_memory_plan()))
    trainer.memory.replan(probe.measure_again(has_optimizer_state=trainer.optimizers.has_state))
