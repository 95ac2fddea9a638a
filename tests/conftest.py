import shutil
import tempfile
from pathlib import Path

import bootstrap
import cards
import pytest
import standin
import torch

BASE = tempfile.TemporaryDirectory(prefix="graft-tests-")
bootstrap.load("--base-directory", BASE.name)
if not torch.cuda.is_available():
    standin.register()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs CUDA")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Runs a test on the CPU, and again on CUDA in true fp32."""
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield torch.device(request.param, 0 if request.param == "cuda" else None)


@pytest.fixture(params=["standin", pytest.param("cuda", marks=pytest.mark.gpu)])
def card(request):
    """A device with memory of its own: the stand-in, and again CUDA."""
    if request.param == "standin" and torch.cuda.is_available():
        pytest.skip("PyTorch takes one kind of accelerator at a time")
    with cards.KINDS[request.param]() as card:
        yield card


@pytest.fixture
def loras(base):
    (base / "models/loras").mkdir(parents=True, exist_ok=True)
    return base / "models/loras"


@pytest.fixture(autouse=True)
def base():
    """ComfyUI's base folder, with nothing left in it from another test."""
    path = Path(BASE.name)
    for name in ("input", "output", "user", "datasets", "temp"):
        shutil.rmtree(path / name, ignore_errors=True)
        (path / name).mkdir()
    return path
