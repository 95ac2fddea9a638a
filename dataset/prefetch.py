"""Computes values in background threads, shortly before they are needed."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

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
