import pytest


@pytest.fixture
def saved(tmp_path):
    """Write a text file, and give its path."""

    def save(text, encoding="utf-8", name="cells.csv"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save
