"""Run by Dask as each local worker starts."""

import signal

from qpmihc.core.machine import keep_freed_memory


def dask_setup(worker: object) -> None:
    # Ctrl+C reaches every process of a terminal. The command stops its workers itself, without their tracebacks.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    keep_freed_memory()
