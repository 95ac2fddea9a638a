"""How much a run gains on pretrained weights: with a search, with the defaults, and with other ways to set a rate."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from learning_curves import STEPS, PlateauRule, Point, curve
from pretrained_tasks import TASKS

from graft.training.context import TrainingContext
from graft.training.model import build_model
from graft.training.settings import TrainSettings

SEEDS = 1, 2, 3
_RATES = 1, 2, 4, 8  # as multiples of Graft's own
_ADAMW_RATES = 0.25, 0.5, 1, 2, 4

# Each method's settings, and the steps between its scores.
_METHODS: dict[str, tuple[dict[str, Any], int]] = {
    "default": ({}, STEPS),
    "momentum": ({"optimizer": {"momentum": 0.9}}, STEPS),
    "adamw": ({"optimizer": {"momentum": 0.9, "ema": 0}}, 100),
    "prodigy": ({"optimizer": {"optimizer": "Prodigy"}}, STEPS),
    "plateau": ({}, STEPS),
    "search": ({"search": {}}, 50),
}

type Curves = list[list[Point]]  # one for each seed
type Row = tuple[str, ...]


class _Runs:
    """A task's runs. Each is a line in a file, so that a benchmark of hours can be stopped and continued."""

    def __init__(self, task: str, file: Path) -> None:
        self._task = task
        self._file = file
        lines = file.read_text("utf-8").splitlines() if file.exists() else []
        self._done = {tuple(key): points for *key, points in map(json.loads, lines)}
        settings = TrainSettings()
        with TrainingContext(TASKS[task].load(), settings) as context:
            self._own_rate = (
                build_model(context, settings, TASKS[task].training_data()).parameter_groups()[0].adamw_rate
            )

    def __call__(self, method: str, factor: float = 0) -> Curves:
        """`factor` is on Graft's own rate. At 0, `learning_rate` is left as it comes."""
        return [self._curve(method, factor, seed) for seed in SEEDS]

    def _curve(self, method: str, factor: float, seed: int) -> list[Point]:
        key = self._task, method, factor, seed
        if key not in self._done:
            values, every = _METHODS[method]
            values = values | {"seed": seed, "learning_rate": factor * self._own_rate}
            self._done[key] = curve(self._task, values, every, [PlateauRule()] if method == "plateau" else [])
            with self._file.open("a", encoding="utf-8") as file:
                print(json.dumps([*key, self._done[key]]), file=file)
        return list(map(Point._make, self._done[key]))


def _gains(points: Sequence[Point]) -> list[float]:
    """At each point, the share of the model's own test loss that is gone."""
    return [1 - point.loss / points[0].loss for point in points]


def _final(curves: Curves) -> list[float]:
    return [_gains(points)[-1] for points in curves]


def _best(curves: Curves) -> list[float]:
    return [max(_gains(points)) for points in curves]


def _within(curves: Curves, time: float) -> list[float]:
    return [float(np.interp(time, [point.time for point in points], _gains(points))) for points in curves]


def _time(curves: Curves) -> float:
    return fmean(points[-1].time for points in curves)


def _time_to_reach(curves: Curves, gain: float) -> float:
    """On the seeds' mean curve."""
    times = range(math.ceil(max(points[-1].time for points in curves)) + 1)
    return next((float(time) for time in times if fmean(_within(curves, time)) >= gain), math.inf)


def _cell(gains: Sequence[float]) -> str:
    return f"{100 * fmean(gains):.1f} ({100 * min(gains):.1f} to {100 * max(gains):.1f})"


def unseen(task: str, file: str) -> list[Row]:
    """Each way of training, its gain in percent, and its share of the best rate's gain."""
    runs = _Runs(task, Path(file))
    best_rate = max(_RATES, key=lambda factor: fmean(_final(runs("default", factor))))
    adamw_rate = max(_ADAMW_RATES, key=lambda factor: fmean(_best(runs("adamw", factor))))
    best_gain = fmean(_final(runs("default", best_rate)))
    plain_time = _time(runs("default", 1))
    adamw = runs("adamw", adamw_rate)

    def gains() -> Iterator[tuple[str, list[float]]]:
        yield f"The best rate in hindsight, {best_rate}x", _final(runs("default", best_rate))
        yield "Graft's own rate", _final(runs("default", 1))
        yield "Prodigy", _final(runs("prodigy"))
        yield "A rule that follows the training loss", _final(runs("plateau"))
        yield f"Plain AdamW at its best, {adamw_rate}x", _best(adamw)
        yield "A search, at its end", _final(runs("search"))
        yield "A search, in a plain run's time", _within(runs("search"), plain_time)
        yield "The same, started 10 times too high", _within(runs("search", best_rate * 10), plain_time)
        yield "The same, started 10 times too low", _within(runs("search", best_rate / 10), plain_time)

    rows: list[Row] = [(name, _cell(own), f"{fmean(own) / best_gain:.0%}") for name, own in gains()]
    to_adamw = _time_to_reach(runs("search"), fmean(_best(adamw))) / _time(adamw)
    rows.append(("A search's time, in plain runs", f"{_time(runs('search')) / plain_time:.2f}", ""))
    rows.append(("Its time to AdamW's best, in AdamW's runs", f"{to_adamw:.2f}", ""))
    return rows


def seen(task: str, file: str) -> list[Row]:
    """For the defaults, on a task that the search was designed on."""
    runs = _Runs(task, Path(file))
    gains = {
        "Graft's own rate": _final(runs("default", 1)),
        "4x that rate": _final(runs("default", 4)),
        "The same with momentum 0.9": _final(runs("momentum", 4)),
        "Plain AdamW at 2x, at its best": _best(runs("adamw", 2)),
        "A search, at its end": _final(runs("search")),
    }
    return [(name, _cell(own)) for name, own in gains.items()]
