"""These tests run on an installed allocbench, and skip what lacks its library or a GPU."""

import importlib.util
import signal

import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--allocator",
        choices=["pool", "compact", "pytorch"],
        default="pool",
        help="PyTorch's allocator, of which a process has only one",
    )


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
    allocator = config.getoption("--allocator")
    if allocator != "pytorch" and importlib.util.find_spec("torch"):
        import allocbench.torch

        allocbench.torch.use_pool(compact=allocator == "compact")


@pytest.fixture
def gpu():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("no GPU")
    yield
    torch.cuda.synchronize()


@pytest.fixture
def busy_stream(gpu):
    """Makes a stream whose later work starts only after about 50 ms."""
    import torch

    def make():
        stream = torch.cuda.Stream()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(100_000_000)
        return stream

    return make
