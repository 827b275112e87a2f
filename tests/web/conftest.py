import pytest
from fastapi.testclient import TestClient

from qpmihc.web.app import create_app
from qpmihc.web.catalog import Catalog
from tests.web.snapshots import encoded, marrow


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
