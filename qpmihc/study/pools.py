"""Where the work runs: threads of this process, or Dask workers."""

import pickle
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    CancelledError,
    Executor,
    Future,
    ThreadPoolExecutor,
    wait,
)
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from qpmihc.core.errors import InputError
from qpmihc.core.machine import usable_cores

Item = TypeVar("Item")
Value = TypeVar("Value")


class Capacity(NamedTuple):
    tasks: int
    slides: int
    """How many whole slides there is memory to work on at once."""


@dataclass(frozen=True)
class Pool:
    executor: Executor
    capacity: Callable[[], Capacity]
    """Asked anew each time, since a cluster's workers come and go."""
    is_remote: bool = False
    stopped: threading.Event = field(default_factory=threading.Event)

    def call(self, function: Callable[..., Value], *arguments: Any) -> Value:
        task = partial(function, *arguments)
        return self._first(
            [self.executor.submit(_Sealed(pickle.dumps(task)) if self.is_remote else task)]
        ).result()

    def map(
        self, function: Callable[[Item], Value], items: Iterable[Item]
    ) -> Iterator[tuple[Item, Value]]:
        """Each item with its result, as they come. Few tasks wait at a time, so that no image holds up the others."""
        task = _Sealed(pickle.dumps(function)) if self.is_remote else function
        waiting, window = iter(items), 2 * self.capacity().tasks + 1
        running: dict[Future[Value], Item] = {}
        try:
            while True:
                running |= {
                    self.executor.submit(task, item): item
                    for item in islice(waiting, window - len(running))
                }
                if not running:
                    return
                future = self._first(running)
                yield running.pop(future), future.result()
        finally:
            for future in running:
                future.cancel()

    def _first(self, futures: Iterable[Future[Value]]) -> Future[Value]:
        while not self.stopped.is_set():
            if done := wait(futures, 0.2, FIRST_COMPLETED).done:
                return done.pop()
        raise CancelledError


@dataclass(frozen=True)
class _Sealed:
    """A function that only the worker unpickles, and only once, so that a slide is not opened for every chunk."""

    pickled: bytes = field(repr=False)

    def __call__(self, *items: Any) -> Any:
        return (_unpickle_once if items else pickle.loads)(self.pickled)(*items)


_unpickle_once = lru_cache(maxsize=4)(pickle.loads)


@contextmanager
def open_pool(workers: int | None, scheduler: str | None, device: str, out: Path) -> Iterator[Pool]:
    """New workers, a scheduler's, or else threads. All must see the result folder `out`."""
    if workers and scheduler:
        raise InputError(
            "--workers starts workers here, and --scheduler uses a cluster's. Give one of them."
        )
    if workers or scheduler:
        from qpmihc.study.cluster import local_pool, scheduler_pool

        opened = local_pool(workers, device) if workers else scheduler_pool(str(scheduler))
    else:
        opened = thread_pool()
    with opened as pool:
        if not pool.call(Path.is_dir, out / "work"):
            raise InputError(
                f"The workers cannot see {out}. Put --out and the slides on a file system that they share."
            )
        yield pool


@contextmanager
def thread_pool() -> Iterator[Pool]:
    threads = ThreadPoolExecutor(usable_cores(), "qpmihc")
    try:
        # A second slide keeps the cores busy while the first is joined and written.
        yield Pool(threads, lambda: Capacity(usable_cores(), slides=2))
    finally:
        threads.shutdown(cancel_futures=True)
