import os
from pathlib import Path

import pytest
from hypothesis import settings

# Tests run side by side, and threads that wait for a busy core are many times slower than one.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    """The folder of real data that is not part of the project."""
    folder = Path(os.environ.get("QPMIHC_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip("needs the real data in ../shared (or in QPMIHC_SHARED)")
    return folder
