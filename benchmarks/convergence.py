"""How soon each way of training reaches the validation loss that tuned AdamW reaches at its best."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import torch
from convergence_tasks import STEPS, TASKS, Session

from graft.adapters import default_learning_rate
from graft.training.optimizers import OPTIMIZERS
from graft.training.optimizers.optimizer_set import OptimizerSet, ParameterGroup
from graft.training.optimizers.settings import OptimizerSettings

SCORE_EVERY = 10
type Curve = list[tuple[float, float]]  # the seconds of training so far, and the validation loss


@dataclass(frozen=True)
class Method:
    optimizer: dict[str, Any] = field(default_factory=dict)
    stratified: bool = False
    gradient_start: bool = False
    small_until: int = 0  # steps at half the resolution
    factor: float = 2  # where its search for a rate starts, against Graft's own choice


_DEFAULT = {"ema": 0.99, "momentum": 0.5}
METHODS = {
    "AdamW": Method(),
    "EMA and momentum 0.5, the default": Method(_DEFAULT, factor=4),
    "The default, and a gradient-based start": Method(_DEFAULT, gradient_start=True, factor=4),
    "EMA": Method({"ema": 0.99}, factor=4),
    "Momentum 0.5": Method({"momentum": 0.5}),
    "Stratified levels": Method(stratified=True),
    "LoRA+": Method({"lora_plus": 4}, factor=1),
    "Muon": Method({"optimizer": "Muon"}, factor=1),
    "Gradient-based start": Method(gradient_start=True),
    "Low resolution first": Method(small_until=STEPS // 3, factor=4),
    "Muon, EMA and stratified levels": Method({"optimizer": "Muon", "ema": 0.99}, stratified=True),
}


def training(session: Session, method: Method, factor: float) -> Iterator[OptimizerSet]:
    """Yields after each step."""
    settings = OptimizerSettings(**{"ema": 0, "momentum": 0.9, **method.optimizer})
    if method.gradient_start:
        session.start_from_gradient()
    adapters, parameters = session.adapters.values(), list(session.adapters.named_parameters().values())
    adam = default_learning_rate(adapters)
    rate = factor * (OPTIMIZERS[settings.optimizer].default_rate(adam) or adam)
    optimizers = OptimizerSet([ParameterGroup(parameters, rate, adam, [adapter.up for adapter in adapters])], settings)
    for step in range(STEPS):
        for parameter in parameters:
            parameter.grad = None
        session.backward(step, method.stratified, step < method.small_until)
        optimizers.step_if_finite(step, STEPS, torch.nn.utils.clip_grad_norm_(parameters, 1)[None])
        yield optimizers


def _curves(task: str, factors: Mapping[str, float], seed: int, every: int) -> dict[str, Curve]:
    """The methods take each step in turn, so that the machine's drift falls on all alike."""
    with ExitStack() as stack:
        sessions: dict[str, Session] = {name: stack.enter_context(TASKS[task](seed)) for name in factors}
        runs = {name: training(sessions[name], METHODS[name], factor) for name, factor in factors.items()}
        seconds = dict.fromkeys(runs, 0.0)
        curves: dict[str, Curve] = {name: [] for name in runs}
        for done in range(1, STEPS + 1):
            for name, run in runs.items():
                began, optimizers = time.perf_counter(), next(run)
                seconds[name] += time.perf_counter() - began
                if done % every == 0:
                    with optimizers.averaged(), torch.no_grad():
                        curves[name].append((seconds[name], sessions[name].score()))
    return curves


def _tuned(task: str, name: str) -> float:
    """Doubles or halves the rate on one seed until both neighbours end worse."""
    final = cache(lambda factor: _curves(task, {name: factor}, 0, STEPS)[name][-1][1])
    factor = METHODS[name].factor
    while (best := min((factor, factor / 2, factor * 2), key=final)) != factor:
        factor = best
    return factor


def compare(task: str, count: int | None, seed_count: int) -> list[tuple[str, float, float, float | None]]:
    """The first methods' rates, final losses and shares of AdamW's time, over seeds that the search did not see."""
    torch.set_num_threads(1)
    factors = {name: _tuned(task, name) for name in list(METHODS)[:count]}
    seeds = [_curves(task, factors, seed, SCORE_EVERY) for seed in range(1, seed_count + 1)]
    means = {name: np.mean([curves[name] for curves in seeds], 0).tolist() for name in factors}
    allowed, goal = min(means["AdamW"], key=lambda point: point[1])
    shares = {name: next((at / allowed for at, loss in curve if loss <= goal), None) for name, curve in means.items()}
    return [(name, factor, means[name][-1][1], shares[name]) for name, factor in factors.items()]
