"""Whatever is deleted under output/, and whenever, the run ends in its adapter."""

import itertools
import os
import shutil
import sys
import threading
from random import Random

import kit
import preview_kit
import pytest
import torch
import zoo
from safetensors.torch import load_file

from graft.host import folders
from graft.nodes.train import TrainLora
from graft.runs.folder import RunFolder
from graft.runs.metrics import read_records
from graft.sampling.inputs import PreviewInputs
from graft.sampling.settings import PreviewSettings

FILE_EVENTS = {"open", "os.rename", "os.remove", "os.mkdir", "os.scandir", "os.listdir", "os.link", "os.truncate"}


class Vandal:
    """Deletes one thing just before the so-manyth time that any thread touches the output folder."""

    def __init__(self):
        self.output = None
        self._lock = threading.RLock()
        sys.addaudithook(self._hear)  # which can never be removed

    def arm(self, output, moment, choose):
        self.touches, self.deleted = 0, None
        self._moment, self._choose = moment, choose
        self.output = output

    def _hear(self, event, arguments):
        if self.output is None or event not in FILE_EVENTS or str(self.output) not in str(arguments[0]):
            return
        with self._lock:
            self.touches += 1
            if self.touches != self._moment:
                return
            self.deleted = self._choose([self.output, *sorted(self.output.rglob("*"))], arguments[0])
            if self.deleted.is_dir():
                shutil.rmtree(self.deleted, ignore_errors=True)
            else:
                self.deleted.unlink(missing_ok=True)


@pytest.fixture(scope="module")
def vandal():
    vandal = Vandal()
    yield vandal
    vandal.output = None


@pytest.fixture(scope="module")
def run():
    model, data = kit.model("wan21"), kit.data("wan21", 3)
    previews = PreviewInputs(
        PreviewSettings(prompts="a", width=16, height=16, steps=1), preview_kit.t5(), zoo.wan_vae()
    )

    def run(steps=3, **settings):
        return kit.train(model, data, previews=previews, steps=steps, save_every=1, validation_share=0.3, **settings)

    return run


def victims(seed):
    """Ways to choose what goes: all, the file that is about to be touched or its folder, and any other."""

    def touched(paths, argument):
        return next((path for path in paths if str(path) == os.fspath(argument)), paths[-1])

    def its_folder(paths, argument):
        return max((path for path in paths if os.fspath(argument).startswith(f"{path}{os.sep}")), default=paths[0])

    return [lambda paths, _: paths[0], touched, its_folder, lambda paths, _: Random(seed).choice(paths)]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not let an open file be deleted")
@pytest.mark.parametrize("start", ["new", *kit.slow("continued", "branch")])
@pytest.mark.parametrize("share", [0.005, pytest.param(0.25, marks=pytest.mark.slow)])
def test_deleting_any_one_file_or_folder_at_any_moment_still_ends_in_the_adapter(start, share, vandal, run, base):
    output = base / "output"
    expected = run().tensors
    shutil.rmtree(output)
    output.mkdir()
    if start != "new":
        run(steps=1)
    before = shutil.copytree(output, base / "temp/before")

    def attempt(moment, choose):
        shutil.rmtree(output, ignore_errors=True)
        shutil.copytree(before, output)
        vandal.arm(output, moment, choose)
        try:
            return run(branch_from="my_lora:1" if start == "branch" else "")
        finally:
            vandal.output = None

    attempt(0, None)
    cases = list(itertools.product(range(1, vandal.touches + 1), range(4)))
    for moment, victim in Random(0).sample(cases, round(share * len(cases))):
        try:
            result = attempt(moment, victims(moment)[victim])
        except ValueError as error:  # a branch cannot start without its parent
            assert "`branch_from` names" in str(error), (moment, vandal.deleted)
            continue
        saved = load_file(result.file)
        assert kit.same_tensors(saved, result.tensors), (moment, vandal.deleted)
        # Once its resume state is gone, a run goes on with a new optimiser.
        lost_its_state = start != "new" and "resume" in vandal.deleted.parts
        assert kit.same_tensors(saved, expected) or lost_its_state, (moment, vandal.deleted)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not let an open file be deleted")
def test_a_run_whose_folder_is_deleted_puts_back_all_that_it_needs_to_go_on(base):
    flux = kit.model("flux"), kit.data("flux")
    whole = kit.train(*flux, name="whole", steps=8)
    folder = RunFolder(base / "output/graft/my_lora")

    def delete_then_stop(step):
        if step == 3:
            shutil.rmtree(folder.path)
        if step == 5:
            raise OSError("unplugged")

    with pytest.raises(OSError, match="unplugged"):
        kit.train(*flux, [delete_then_stop], steps=8, save_every=2)
    assert any("files were deleted" in record.get("note", "") for record in read_records(folder))
    done = []
    continued = kit.train(*flux, [done.append], steps=8)
    assert (continued.run, done, continued.losses) == ("my_lora", [6, 7, 8], whole.losses)
    assert kit.same_tensors(continued.tensors, whole.tensors)


@pytest.mark.parametrize(
    ("deleted", "name"),
    [
        ("loras/cached.safetensors", "cached"),
        ("graft/cached/settings.json", None),  # the name comes through a link
        *kit.slow_cases(("loras/cached.safetensors", None), ("graft/cached/settings.json", "cached")),
    ],
)
@torch.inference_mode()
def test_comfyui_runs_the_node_again_only_once_its_adapter_or_run_is_deleted(deleted, name, base):
    def execute():
        TrainLora.execute(kit.model("flux"), kit.data("flux"), name="cached", steps=1, rank=2)

    first = TrainLora.fingerprint_inputs(name=name)
    execute()
    assert TrainLora.fingerprint_inputs(name=name) == first
    (base / "output" / deleted).unlink()
    second = TrainLora.fingerprint_inputs(name=name)
    execute()
    assert TrainLora.fingerprint_inputs(name=name) == second != first


def test_the_nodes_lists_of_loras_outlive_a_deleted_folder(loras):
    (loras / "old").mkdir()
    (loras / "old/face.safetensors").touch()
    assert len(folders.files("loras")) == 1
    parents_time = loras.stat().st_mtime_ns
    shutil.rmtree(loras / "old")
    os.utime(loras, ns=(parents_time, parents_time))  # as for output/loras, whose parent ComfyUI does not watch
    assert folders.files("loras") == []
