"""What this process may use of the machine."""

import ctypes
import sys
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
    return (
        len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1
    )


def keep_freed_memory() -> None:
    """Have this process reuse the memory that it frees. It is only for processes that are qpmihc's own.

    glibc would map each of a network's large arrays anew, and a third of the network's time would go to page faults.
    """
    if sys.platform == "linux":
        trim_threshold, mmap_max, arena_max = -1, -4, -8  # from malloc.h
        # Only the main arena can hold such arrays, so all threads share it.
        for setting, value in ((trim_threshold, 2**30), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(setting, value)


def in_threads(
    function: Callable[[Item], Value], items: Iterable[Item], threads: int
) -> Iterator[Value]:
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
