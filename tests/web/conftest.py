import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect

from qpmihc.inference.engine import Detector
from qpmihc.web.app import create_app
from qpmihc.web.catalog import Catalog
from tests.web.servers import BROWSER, chromium, serving
from tests.web.snapshots import encoded, marrow

PATIENCE_MS = 30_000


@pytest.fixture(scope="session")
def catalog():
    return Catalog(device="cpu")


@pytest.fixture(scope="session")
def client(catalog):
    with TestClient(create_app(catalog), base_url="http://localhost") as client:
        yield client


@pytest.fixture(scope="session")
def detect(client):
    """Upload a file, and return the response."""
    return lambda data, model="cd138", scale=0.5: client.post(
        "/api/detect", params={"model": model, "pixel_size_um": scale}, content=data
    )


@pytest.fixture(scope="session")
def found(detect):
    """What the server finds in one synthetic field."""
    return detect(encoded(marrow())).json()


@pytest.fixture(scope="module")
def browser():
    if BROWSER is None:
        pytest.skip("needs Chromium or Chrome on the PATH")
    expect.set_options(PATIENCE_MS)
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def address(catalog):
    with serving(create_app(catalog)) as address:
        yield address


@pytest.fixture
def doubts(monkeypatch):
    """The flags that every snapshot gets. Left to itself, synthetic tissue may be flagged as unlike real marrow."""
    flags = []
    monkeypatch.setattr(Detector, "flags", lambda *_: flags)
    return flags


@pytest.fixture
def page(browser, address, doubts):
    """The app, freshly opened. A script error, or a request to another host, fails the test."""
    faults = []
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on(
            "console",
            lambda message: "Content Security" in message.text and faults.append(message.text),
        )
        page.on(
            "request", lambda request: "//127.0.0.1:" in request.url or faults.append(request.url)
        )
        page.goto(address)
        expect(page.locator("#welcome")).to_be_visible()
        yield page
    assert faults == []
