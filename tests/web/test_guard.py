"""Who may use the server, its limits, and what it leaves behind."""

import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
import pytest
from fastapi.testclient import TestClient

import qpmihc.web
from qpmihc.core.errors import InputError
from qpmihc.web.app import create_app
from qpmihc.web.limits import Limits
from qpmihc.web.server import serve, token_for
from tests.web.servers import serving
from tests.web.snapshots import encoded, marrow

TOKEN = "a-token-for-the-tests"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        (
            {
                "Host": "127.0.0.1:8000",
                "Origin": "http://127.0.0.1:8000",
                "Sec-Fetch-Site": "same-origin",
            },
            200,
        ),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "other.example", "Origin": "http://other.example"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Host": "[::1"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://localhost:9999"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"X-Forwarded-For": "192.0.2.1"}, 403),
    ],
)
def test_without_a_token_only_this_computers_own_page_is_served(client, headers, status):
    assert client.get("/api/models", headers=headers).status_code == status
    assert (
        client.post("/api/picture", headers=headers, content=encoded(marrow(), "BMP")).status_code
        == status
    )


def test_with_a_token_every_api_request_needs_it(catalog):
    client = TestClient(create_app(catalog, TOKEN), base_url="https://pathology.example")
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        for headers in (
            {},
            {"Authorization": "Bearer wrong"},
            {"Authorization": "Bearer µ".encode()},
        ):
            assert client.request(next(iter(methods)), path, headers=headers).status_code == 401
    signed = {"Authorization": f"Bearer {TOKEN}"}
    assert (
        client.get(
            "/api/models", headers=signed | {"Origin": "https://pathology.example"}
        ).status_code
        == 200
    )
    assert (
        client.get("/api/models", headers=signed | {"Origin": "https://other.example"}).status_code
        == 403
    )


def test_any_address_but_loopback_gets_a_token():
    assert [token_for(host, None) for host in ("127.0.0.1", "::1", "localhost")] == [None] * 3
    assert (
        len({token_for(host, None) for host in ("0.0.0.0", "::", "", "pathology.example")} - {None})
        == 4
    )
    assert token_for("127.0.0.1", TOKEN) == TOKEN
    for weak in ("", "secret"):
        with pytest.raises(InputError, match="at least 16"):
            token_for("0.0.0.0", weak)


def test_a_port_in_use_is_named():
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(InputError, match="another --port"),
    ):
        serve("127.0.0.1", taken.getsockname()[1], [], "cpu")


def announce(address, length):
    """A connection that has promised a body of this length, and sent none of it."""
    connection = socket.create_connection(("127.0.0.1", urlsplit(address).port), timeout=30)
    connection.sendall(
        f"POST /api/picture HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()
    )
    return connection


def test_a_large_upload_is_refused_before_it_is_sent_and_a_stalled_one_is_ended(catalog):
    with serving(
        create_app(catalog, limits=Limits(upload_bytes=1000, upload_seconds=0.2))
    ) as address:
        with announce(address, 1001) as large, announce(address, 1000) as stalled:
            assert large.recv(12) == b"HTTP/1.1 413"
            assert stalled.recv(12) == b"HTTP/1.1 408"
        unannounced = httpx2.post(
            f"{address}/api/picture", content=iter([b"x" * 600] * 2), trust_env=False
        )
        assert unannounced.status_code == 413


def eventually(status, address):
    for _ in range(200):
        if (
            response := httpx2.post(f"{address}/api/picture", trust_env=False)
        ).status_code == status:
            return response
        time.sleep(0.05)
    pytest.fail(f"The status stayed {response.status_code}")


def test_a_full_line_refuses_and_frees_its_place_when_the_sender_leaves(catalog):
    with serving(create_app(catalog, limits=Limits(waiting_requests=1))) as address:
        with announce(address, 10):
            assert eventually(503, address).headers["Retry-After"] == "1"
        assert "empty" in eventually(422, address).json()["detail"]


def test_the_pages_name_no_other_host(client):
    assert client.get("/").headers["Content-Security-Policy"].startswith("default-src 'self';")
    for path in Path(qpmihc.web.__file__).with_name("static").rglob("*.*"):
        assert re.findall(r"https?://(?!www.w3.org/2000/svg)\S+", path.read_text("utf-8")) == [], (
            path.name
        )


def test_the_command_listens_on_loopback_and_neither_logs_nor_writes_an_upload(tmp_path):
    environment = os.environ | dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(tmp_path))
    command = [sys.executable, "-m", "qpmihc", "serve", "--port", "0", "--device", "cpu"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, **options) as server:
        try:
            address = re.fullmatch(r"Open (http://127.0.0.1:\d+/)\n", server.stdout.readline())[1]
            url = f"{address}api/detect?model=cd138&pixel_size_um=0.5&name=Patient"
            statuses = [
                httpx2.post(url, content=data, timeout=120, trust_env=False).status_code
                for data in (b"Patient", encoded(marrow(size=(800, 600)), "BMP"))
            ]
        finally:
            server.terminate()
        assert "Patient" not in server.stdout.read()
    assert statuses == [422, 200]
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
