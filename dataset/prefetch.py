"""Prepares things in threads, a bounded distance ahead of their use."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor


def prefetch[Input, Output](
    function: Callable[[Input], Output], inputs: Iterable[Input], threads: int
) -> Generator[Output, None, None]:
    """`map`, in order. At most one more result than there are threads is held at a time."""
    pool = ThreadPoolExecutor(threads, "graft")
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
