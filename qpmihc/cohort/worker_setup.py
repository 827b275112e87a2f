"""Run by Dask as each local worker starts."""

import gc
import signal


def dask_setup(worker: object) -> None:
    # Ctrl+C reaches every process of a terminal. The command stops its workers itself, without their tracebacks.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Every shape counts towards a collection, and each full one walks all of torch.
    gc.set_threshold(200_000, 30, 100)
