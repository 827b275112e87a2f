"""Dask workers: started on this machine, or those of an existing scheduler."""

import gc
import logging
import os
import platform
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import dask
import psutil
from distributed import Client, LocalCluster, Security
from distributed.system import MEMORY_LIMIT

from qpmihc.core.errors import InputError
from qpmihc.core.machine import usable_cores
from qpmihc.core.progress import say
from qpmihc.inference.device import gpu_count
from qpmihc.models.folder import Model, load_model
from qpmihc.study import worker_setup
from qpmihc.study.fingerprint import VERSION
from qpmihc.study.pools import Capacity, Pool

WORKER_BYTES, SLIDE_BYTES = 1e9, 2e9
"""What a worker needs, and what joining and writing a whole slide needs on top of that."""

_CONNECT_TIMEOUT_S, _START_TIMEOUT_S = 15, 300
_LOCAL_CONFIG = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    # Joining a slide can keep a worker from answering for minutes. The nanny notices one that has really died.
    "distributed.scheduler.worker-ttl": None,
    "distributed.admin.tick.limit": "1h",
    # Dask's own setting makes glibc hand every freed image buffer back to the system.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}


@dataclass(frozen=True, eq=False)
class SharedModel(Model):
    """Travels to a worker as the path of its folder, and not as megabytes with every task."""

    folder: Path

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_shared, (self.folder, VERSION)


@lru_cache(maxsize=2)
def _load_shared(folder: Path, version: str) -> SharedModel:
    """Every worker comes by here before its first task, also one that joins a cluster late."""
    if version != VERSION:
        raise InputError(
            f"A worker on {platform.node()} has qpmihc {VERSION}, and this command {version}. "
            "Install one version on both."
        )
    # Every shape counts towards a collection, and each full one walks all of torch.
    gc.set_threshold(200_000, 30, 100)
    model = load_model(folder)
    return SharedModel(model.card, model.weights, folder)


@contextmanager
def local_pool(workers: int, device: str) -> Iterator[Pool]:
    """Worker processes that listen on loopback only, and talk only to holders of this run's certificate."""
    free = min(psutil.virtual_memory().available, MEMORY_LIMIT)
    count, slides = fit_in_memory(workers, free)
    if count < workers:
        say(f"Using {count} of the {workers} workers: {free / 1e9:.1f} GB of memory is free.")
    threads = max(1, usable_cores() // count)
    with (
        dask.config.set(_LOCAL_CONFIG),
        _GpuCluster(
            visible_gpus() if device in ("auto", "cuda") else [],
            n_workers=0,
            threads_per_worker=threads,
            memory_limit=0,
            preload=[worker_setup.__name__],
            host="127.0.0.1",
            security=_Security.temporary(),
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        cluster.scale(count)
        client.wait_for_workers(count, _START_TIMEOUT_S)
        yield Pool(
            client.get_executor(pure=False),
            lambda: Capacity(count * threads, slides),
            is_remote=True,
        )


def fit_in_memory(workers: int, free_bytes: float) -> tuple[int, int]:
    """How many of the workers there is memory for, and how many slides they can finish at once."""
    count = max(1, min(workers, int((free_bytes - SLIDE_BYTES) // WORKER_BYTES)))
    return count, max(1, min(count + 1, int((free_bytes - count * WORKER_BYTES) // SLIDE_BYTES)))


def visible_gpus() -> list[str]:
    count = gpu_count()
    return os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")[
        :count
    ]


class _Security(Security):
    """Dask hangs up with no TLS farewell. OpenSSL 3.4 answers that with an alert that cannot be sent, and Python then
    reports the broken pipe on every other connection of the thread (CPython issue 148594)."""

    def _get_tls_context(self, *arguments: Any) -> ssl.SSLContext:
        context = super()._get_tls_context(*arguments)
        context.options |= getattr(ssl, "OP_IGNORE_UNEXPECTED_EOF", 0)
        return context


class _GpuCluster(LocalCluster):
    """Each worker sees one GPU, taken in turn."""

    def __init__(self, gpus: list[str], **options: Any) -> None:
        self.gpus = gpus
        super().__init__(**options)

    def new_worker_spec(self) -> dict[Any, Any]:
        ((name, spec),) = super().new_worker_spec().items()
        own = (
            {"CUDA_VISIBLE_DEVICES": self.gpus[len(self.worker_spec) % len(self.gpus)]}
            if self.gpus
            else {}
        )
        return {name: spec | {"options": spec["options"] | {"env": own}}}


@contextmanager
def scheduler_pool(address: str) -> Iterator[Pool]:
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}). Give --scheduler the address that it printed."
        ) from None

    def capacity() -> Capacity:
        threads = client.nthreads()
        return Capacity(max(1, sum(threads.values())), slides=len(threads) + 1)

    with client:
        if not client.nthreads():
            say(f"Waiting for the first worker to join {address}.")
        yield Pool(client.get_executor(pure=False), capacity, is_remote=True)
