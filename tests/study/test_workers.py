"""Real Dask schedulers and worker processes, on loopback."""

import logging
import os
import pickle
import socket
import ssl
from contextlib import contextmanager

import psutil
import pytest
from distributed import Client, LocalCluster

from qpmihc import read_objects
from qpmihc.study import cluster, runner
from tests.study.helpers import long_slide, painted, save_image, tables


@pytest.fixture
def study(run, tmp_path):
    """A slide of several chunks and a snapshot, with a single process's result in `alone`."""
    long_slide(tmp_path / "in/a.png", 8)
    save_image(tmp_path / "in/b.png", pixels=painted((60, 50)))
    assert run(tmp_path / "in", "--out", tmp_path / "alone") == 0
    return tmp_path / "in"


def assert_same_as_alone(tmp_path):
    assert tables(tmp_path / "out") == tables(tmp_path / "alone")
    alone, spread = (
        read_objects(tmp_path / name / "images/a/detections.parquet") for name in ("alone", "out")
    )
    assert len(alone) == 64 and spread.equals(alone)


def midway(monkeypatch, action):
    """Call `action` once, when the first chunk is done."""
    waiting = [action]

    @contextmanager
    def progress(label, *_):
        yield lambda step: label == "Analysing" and waiting and waiting.pop()()

    monkeypatch.setattr(runner, "progress", progress)
    return waiting


def test_a_killed_worker_changes_nothing_and_one_of_another_version_is_refused(
    run, qpmihc, study, tmp_path, monkeypatch
):
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "silence_logs": logging.CRITICAL,
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as workers,
        Client(workers) as client,
    ):
        processes = {address: psutil.Process(pid) for address, pid in client.run(os.getpid).items()}

        def kill_the_busiest():
            processes[max(client.processing().items(), key=lambda busy: len(busy[1]))[0]].kill()

        untried = midway(monkeypatch, kill_the_busiest)
        assert run(study, "--scheduler", workers.scheduler_address) == 0
        assert not untried
        monkeypatch.setattr(cluster, "VERSION", "99.0")
        assert (
            run(study, "--scheduler", workers.scheduler_address, "--out", tmp_path / "mixed") == 2
        )
        assert "and this command 99.0" in qpmihc.err
    assert_same_as_alone(tmp_path)


def test_local_workers_listen_on_loopback_only_and_get_a_gpu_each(
    run, study, tmp_path, monkeypatch
):
    addresses, gpus, clients = set(), set(), []

    def look():
        gpus.update(clients[0].run(os.getenv, "CUDA_VISIBLE_DEVICES").values())
        for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
            addresses.update(
                each.laddr.ip
                for each in process.net_connections()
                if each.status == psutil.CONN_LISTEN
            )

    monkeypatch.setattr(cluster, "visible_gpus", lambda: ["97", "98"])
    monkeypatch.setattr(cluster, "fit_in_memory", lambda workers, free: (workers, 2))
    monkeypatch.setattr(
        cluster,
        "Client",
        lambda *given, **more: clients.append(Client(*given, **more)) or clients[0],
    )
    midway(monkeypatch, look)
    assert run(study, "--workers", 2) == 0
    assert (addresses, gpus) == ({"127.0.0.1"}, {"97", "98"})
    assert_same_as_alone(tmp_path)


@pytest.mark.parametrize(
    ("workers", "free_gb", "fits"),
    [(8, 64, (8, 9)), (8, 14, (8, 3)), (8, 5, (3, 1)), (4, 1, (1, 1))],
)
def test_workers_and_slides_fit_the_memory(workers, free_gb, fits):
    assert cluster.fit_in_memory(workers, free_gb * 1e9) == fits


def test_an_absent_scheduler_is_a_clear_error(run, qpmihc, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_TIMEOUT_S", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert (
            run(
                save_image(tmp_path / "a.png"),
                "--scheduler",
                f"tcp://127.0.0.1:{deaf.getsockname()[1]}",
            )
            == 2
        )
    assert "No Dask scheduler answers" in qpmihc.err


def test_one_connection_hanging_up_cannot_break_the_others():
    security = pickle.loads(pickle.dumps(cluster._Security.temporary()))
    for arguments in security.get_listen_args("scheduler"), security.get_connection_args("worker"):
        assert arguments["ssl_context"].options & ssl.OP_IGNORE_UNEXPECTED_EOF
        assert arguments["ssl_context"].verify_mode == ssl.CERT_REQUIRED
