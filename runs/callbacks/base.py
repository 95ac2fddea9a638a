"""The base of a run's callbacks, and the registry of them."""

from ...training.loop import Callback
from ..run import Run

RUN_CALLBACKS: list[type["RunCallback"]] = []


class RunCallback(Callback):
    """Every run makes one of each subclass. It overrides some of `on_start`, `on_step`, `on_end` and `on_error`."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        RUN_CALLBACKS.append(cls)

    def __init__(self, run: Run) -> None:
        self.run = run
