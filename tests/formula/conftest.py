import pytest

from hpcwino.engine import available_isas


@pytest.fixture(params=available_isas())
def isa(request, monkeypatch):
    monkeypatch.setenv("HPCWINO_ISA", request.param)
