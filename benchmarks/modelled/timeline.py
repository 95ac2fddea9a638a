"""Keeps the time of a traced run: the host launches kernels, streams run them, and each waits for the other."""

import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

from .cards import Card
from .work import Work, work_of


@dataclass
class _Clock:
    now: float = 0


class Timeline:
    """An observer for the stand-in device."""

    def __init__(self, card: Card) -> None:
        self.card = card
        self.kernels = 0
        self.seconds: defaultdict[str, float] = defaultdict(float)  # the device's, by kind of work
        self.launches: Counter[str] = Counter()  # by operation
        self._busy_until: defaultdict[object, float] = defaultdict(float)  # by stream
        self._main_clock = _Clock()  # also of autograd's thread, which runs while the main one waits
        self._worker = threading.local()

    def now(self) -> float:
        """The host's time, in this thread."""
        return self._clock.now

    def launch(self, stream: object, name: str, work: Work) -> None:
        seconds = self.card.kernel_seconds(work.size, work.operations, work.arithmetic)
        self.kernels += 1
        self.launches[name] += 1
        self.seconds[work.kind] += seconds
        self._enqueue(stream, seconds)

    def host_works(self, seconds: float) -> None:
        self._clock.now += seconds

    @contextmanager
    def as_grafts_clock(self) -> Iterator[None]:
        """Graft plans by what it times, so it has to read this time."""
        modules = [module for name, module in sys.modules.items() if name.startswith("graft.")]
        with ExitStack() as stack:
            for module in modules:
                if hasattr(module, "perf_counter"):
                    stack.enter_context(patch.object(module, "perf_counter", self.now))
            stack.enter_context(patch("graft.offload.stream.ThreadPoolExecutor", self._worker_class()))
            yield

    # What the stand-in reports.

    def kernel(self, stream: object, operation: Any, args: Sequence[object], result: object) -> None:
        name = operation.overloadpacket.__name__
        work = work_of(name, args, result)
        if work:
            self.launch(stream, name, work)

    def transfer(self, stream: object, size: int, pinned: bool) -> None:
        seconds = size / self.card.link_rate * (1 if pinned else 2)
        self.seconds["transfers"] += seconds
        if not pinned:  # the host itself copies it into the driver's buffers
            self.host_works(seconds / 2)
        self._enqueue(stream, seconds if pinned else seconds / 2)

    def moment(self, stream: object) -> float:
        return max(self._busy_until[stream], self.now())

    def stream_waits(self, stream: object, moment: float) -> None:
        self._busy_until[stream] = max(self._busy_until[stream], moment)

    def host_waits(self, moment: float) -> None:
        self._clock.now = max(self.now(), moment)

    @property
    def _clock(self) -> _Clock:
        return getattr(self._worker, "clock", self._main_clock)

    def _enqueue(self, stream: object, seconds: float) -> None:
        self.host_works(self.card.launch_seconds)
        self._busy_until[stream] = self.moment(stream) + seconds
        if self.card.is_the_host:
            self.host_waits(self._busy_until[stream])

    def _worker_class(self) -> type[ThreadPoolExecutor]:
        timeline = self

        class Worker(ThreadPoolExecutor):
            """Has a clock of its own. A job starts once it is given, and asking for its result waits for its end."""

            def __init__(self, *args: Any) -> None:
                super().__init__(*args)
                self._clock = _Clock()

            def submit(self, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
                given = timeline.now()

                def timed_job() -> tuple[object, float]:
                    timeline._worker.clock = self._clock
                    timeline.host_waits(given)
                    return job(*args, **kwargs), timeline.now()

                # At once, so that the trace does not depend on how the threads take turns.
                return _Finished(timeline, *super().submit(timed_job).result())

        return Worker


class _Finished(Future[Any]):
    def __init__(self, timeline: Timeline, value: object, ended: float) -> None:
        super().__init__()
        self._timeline = timeline
        self._ended = ended
        self.set_result(value)

    def result(self, timeout: float | None = None) -> Any:
        self._timeline.host_waits(self._ended)
        return super().result(timeout)
