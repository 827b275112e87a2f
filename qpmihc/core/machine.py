"""What this process may use of the machine."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import psutil

Item = TypeVar("Item")
Value = TypeVar("Value")


def usable_cores() -> int:
    """The cores that this process is allowed on, which on a cluster are fewer than the machine has."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1


def in_threads(function: Callable[[Item], Value], items: Iterable[Item], threads: int) -> Iterator[Value]:
    """As `map`, on several threads. Only a few results are made ahead, so that they never all lie in memory."""
    pool, running = ThreadPoolExecutor(threads), deque[Future[Value]]()
    try:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
