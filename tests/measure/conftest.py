import pytest

from tests.support.simulated_cuda import SimulatedCuda


@pytest.fixture
def cuda(monkeypatch):
    return SimulatedCuda(monkeypatch)
