import pytest


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    """Run the test in an empty folder of its own."""
    monkeypatch.chdir(tmp_path)
