"""Computes values in background threads, shortly before they are needed."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import islice

THREADS = min(8, os.cpu_count() or 1)  # for reading and decoding files


def prefetch[Input, Output](
    function: Callable[[Input], Output], inputs: Iterable[Input], threads: int
) -> Generator[Output, None, None]:
    """Like `map`, in the same order, but on a pool of threads. At most `threads + 1` results are held at a time.

    Closing the generator cancels the work that has not started.
    """
    pool = ThreadPoolExecutor(threads, thread_name_prefix="graft")
    pending: deque[Future[Output]] = deque()
    try:
        for item in inputs:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def run_ahead[Output](source: Generator[Output, None, None]) -> Generator[Output, None, None]:
    """The values of a generator, which makes each in a thread while the one before it is being used."""
    with closing(source), ThreadPoolExecutor(1, thread_name_prefix="graft") as pool:
        upcoming = pool.submit(list, islice(source, 1))
        while values := upcoming.result():
            upcoming = pool.submit(list, islice(source, 1))
            yield values.pop()
