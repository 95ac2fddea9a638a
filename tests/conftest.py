import contextlib
import gc
import shutil
import tempfile
from pathlib import Path

import bootstrap
import comfy_aimdo.control
import gpus
import pytest
import standin
import torch

BASE = tempfile.TemporaryDirectory(prefix="graft-tests-", ignore_cleanup_errors=True)
comfy_aimdo.control.init()  # before ComfyUI imports it, as in main.py. It needs no gpu to map files.
bootstrap.load("--base-directory", BASE.name)
if standin.POSSIBLE:
    standin.register()


def pytest_collection_modifyitems(items):
    """The dataset's many short files go last, so that parallel workers end together."""
    items.sort(key=lambda item: item.path.parent.name == "dataset")


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks through all that has been imported


def pytest_sessionfinish():
    import comfy.model_management

    comfy.model_management.DIRTY_MMAPS.clear()  # as the executor does after each node
    gc.unfreeze()


class FailuresAtOnce:
    def pytest_runtest_logreport(self, report):
        if report.failed:
            print(f"\n{report.nodeid} failed:\n{report.longreprtext[-2000:]}\n", flush=True)


def pytest_addoption(parser):
    parser.addoption("--failures-at-once", action="store_true", help="for a run that may be cut off")


def pytest_configure(config):
    if config.getoption("--failures-at-once"):
        config.pluginmanager.register(FailuresAtOnce())


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs CUDA")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Runs a test on the CPU, and again on CUDA in true fp32."""
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield torch.device(request.param, 0 if request.param == "cuda" else None)


@pytest.fixture(params=["standin", pytest.param("cuda", marks=pytest.mark.gpu)])
def gpu(request):
    """A device with memory of its own: the stand-in, and again CUDA."""
    if request.param == "standin" and not standin.POSSIBLE:
        pytest.skip("the stand-in needs PyTorch 2.10 or later, and no other accelerator")
    with gpus.KINDS[request.param]() as gpu:
        yield gpu


@pytest.fixture(params=["plain", "dynamic"])
def patcher(request):
    """Runs a test with models loaded in each of ComfyUI's two ways."""
    import dynamic

    with dynamic.enabled() if request.param == "dynamic" else contextlib.nullcontext():
        yield request.param


@pytest.fixture(scope="module")
def chromium():
    import editor  # which needs playwright, where most tests do not

    if not editor.CHROMIUM:
        pytest.skip("needs Chromium on the PATH, or in CHROMIUM")
    with editor.browser() as running:
        yield running


@pytest.fixture
def loras(base):
    return base / "models/loras"


@pytest.fixture(autouse=True)
def base():
    """ComfyUI's base folder, with nothing left in it from another test."""
    path = Path(BASE.name)
    for name in ("input", "output", "user", "datasets", "temp", "models/loras"):
        shutil.rmtree(path / name, ignore_errors=True)
        (path / name).mkdir(parents=True, exist_ok=True)  # on Windows, the lock of data that is still alive stays
    return path


@pytest.fixture
def folder(base):
    """Where `files.load` reads by default."""
    return base / "datasets" / "set"
