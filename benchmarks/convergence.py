"""How soon each way of training reaches the validation loss that tuned AdamW ends on."""

import statistics
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch
from convergence_tasks import STEPS, TASKS, Session

from graft.adapters import default_learning_rate
from graft.training.optimizers import KINDS, Group, Optimizers
from graft.training.settings import OptimizerSettings

SEEDS, SCORE_EVERY = 3, 20


@dataclass(frozen=True)
class Method:
    optimizer: dict[str, Any] = field(default_factory=dict)
    stratified: bool = False
    gradient_start: bool = False
    small_until: int = 0  # steps at half the resolution
    factor: float = 2  # where its search for a rate starts, against Graft's own choice


METHODS = {
    "AdamW": Method(),
    "Stratified levels": Method(stratified=True),
    "EMA": Method({"ema": 0.99}, factor=4),
    "LoRA+": Method({"lora_plus": 4}, factor=1),
    "Muon": Method({"optimizer": "Muon"}),
    "Gradient-based start": Method(gradient_start=True),
    "Low resolution first": Method(small_until=STEPS // 3),
    "EMA and stratified levels": Method({"ema": 0.99}, stratified=True, factor=4),
    "Muon, EMA and stratified levels": Method({"optimizer": "Muon", "ema": 0.99}, stratified=True, factor=4),
}


@cache
def _curve(task: str, name: str, factor: float, seed: int) -> list[tuple[int, float]]:
    """The step and the validation loss, at every so many steps."""
    method, curve = METHODS[name], []
    opened: Callable[[int], AbstractContextManager[Session]] = TASKS[task]
    with opened(seed) as session:
        settings = OptimizerSettings(**{"ema": 0, **method.optimizer})
        if method.gradient_start:
            session.start_from_gradient()
        parameters, adam = (
            list(session.adapters.named_parameters().values()),
            default_learning_rate(session.adapters.values()),
        )
        rate = factor * (KINDS[settings.optimizer].rate(adam) or adam)
        optimizers = Optimizers(
            [Group(parameters, rate, adam, [a.output_side for a in session.adapters.values()])], settings
        )
        for step in range(STEPS):
            for parameter in parameters:
                parameter.grad = None
            session.backward(step, method.stratified, step < method.small_until)
            torch.nn.utils.clip_grad_norm_(parameters, 1)
            optimizers.step(step, STEPS)
            if (step + 1) % SCORE_EVERY == 0:
                with optimizers.averaged(), torch.no_grad():
                    curve.append((step + 1, session.score()))
    return curve


def _tuned(task: str, name: str) -> float:
    """Doubles or halves the rate on one seed until both neighbours end worse."""
    factor = METHODS[name].factor
    while (best := min((factor, factor / 2, factor * 2), key=lambda f: _curve(task, name, f, 0)[-1][1])) != factor:
        factor = best
    return factor


def _rows(task: str, names: list[str]) -> Iterator[tuple[str, float, float, float | None]]:
    goal = None
    for name in ["AdamW", *names]:
        factor = _tuned(task, name)
        curves = [_curve(task, name, factor, seed) for seed in range(1, SEEDS + 1)]
        means = [tuple(map(statistics.mean, zip(*points, strict=True))) for points in zip(*curves, strict=True)]
        goal = goal or min(means, key=lambda point: point[1])
        reached = next((steps / goal[0] for steps, loss in means if loss <= goal[1]), None)
        print(task, name, factor, [round(loss, 4) for _, loss in means], reached, flush=True)
        yield name, factor, means[-1][1], reached


def compare(task: str, names: list[str] | None = None) -> list[tuple[str, float, float, float | None]]:
    """Each method's rate, final loss, and share of AdamW's steps, as means over seeds that the search did not see."""
    torch.set_num_threads(1)
    return list(_rows(task, list(METHODS)[1:] if names is None else names))
