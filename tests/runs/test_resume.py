"""No run is lost: resume, Cancel, errors, a full disk and non-finite steps."""

import dataclasses
import errno
import functools
import itertools
import json
import re
import shutil
import threading
from types import SimpleNamespace

import comfy.model_management as management
import kit
import pytest
import torch
from filelock import FileLock
from kit import records
from safetensors.torch import load_file

from graft.adapters import ALGORITHMS, targets
from graft.adapters.settings import AdapterSettings
from graft.dataset.data import Data, InMemory
from graft.runs import checkpoints, live, metrics
from graft.runs.browsing.cleanup import free_resume_state
from graft.runs.callbacks.messages import Messages
from graft.runs.folder import RunFolder
from graft.storage import pack, unpack
from graft.training.batches import Batches
from graft.training.loop import Callback
from graft.training.optimizers.settings import OptimizerSettings
from graft.training.settings import PerformanceSettings


@pytest.fixture(scope="module")
def flux():
    return kit.model("flux"), kit.data("flux", 5, mixed=True)


def at(step, action):
    return [lambda done: action() if done == step else None]


def saved_steps(base, part="checkpoints", name="my_lora"):
    return [int(path.stem[-6:]) for path in sorted(base.glob(f"output/graft/{name}/{part}/*.safetensors"))]


@pytest.mark.parametrize("algorithm", kit.slow_but(["LoRA", "BOFT"], ALGORITHMS))
def test_two_and_two_and_two_steps_equal_six_bit_for_bit(algorithm, flux, base):
    whole = kit.train(*flux, name="whole", steps=6, batch_size=2, algorithm=algorithm)
    for steps in (2, 4, 6):
        done = []
        parts = kit.train(*flux, [done.append], steps=steps, batch_size=2, algorithm=algorithm)
        assert done == [steps - 1, steps]
    assert kit.same_tensors(load_file(parts.file), load_file(whole.file))
    assert (parts.losses, parts.steps, parts.run) == (whole.losses, 6, "my_lora")
    assert len(list(base.glob("output/loras/my_lora*"))) == 3  # extending overwrites nothing


def test_the_gradient_scaler_resumes_too(flux, monkeypatch):
    monkeypatch.setattr("graft.host.device.compute_dtype", lambda *_: torch.float16)
    whole = kit.train(*flux, name="whole", steps=8)
    kit.train(*flux, steps=5)
    assert kit.same_tensors(kit.train(*flux, steps=8).tensors, whole.tensors)


def unplug():
    raise OSError("unplugged")


@pytest.mark.parametrize("stop", [management.interrupt_current_processing, unplug])
def test_cancel_or_an_error_leaves_a_usable_adapter_and_a_resumable_run(stop, flux, base):
    three, whole = (kit.train(*flux, name=f"{steps} steps", steps=steps) for steps in (3, 6))
    with pytest.raises((management.InterruptProcessingException, OSError)):
        kit.train(*flux, at(3, stop), steps=6)
    assert kit.same_tensors(load_file(next(base.glob("output/graft/my_lora/checkpoints/*"))), three.tensors)
    assert kit.same_tensors(kit.train(*flux, steps=6).tensors, whole.tensors)
    assert [record["step"] for record in records(base) if "loss" in record] == [1, 2, 3, 4, 5, 6]


def test_a_callback_that_fails_in_stopping_hides_neither_the_error_nor_the_checkpoint(flux, base, monkeypatch):
    monkeypatch.setattr(Messages, "on_error", lambda *_: 1 / 0)  # the first of all
    with pytest.raises(OSError, match="unplugged"):
        kit.train(*flux, at(2, unplug))
    assert saved_steps(base) == [2]


def test_finish_that_is_pressed_during_a_steps_validation_ends_the_run_at_that_step(flux, monkeypatch):
    def score(*_):
        if next(calls) == 1:  # the first is before training
            live.RUNNING["my_lora"].pressed.add("finish")
        return 1.0

    calls = itertools.count()
    monkeypatch.setattr("graft.runs.callbacks.validation.validation_loss", score)
    assert kit.train(*flux, steps=9, save_every=2, validation_share=0.2).steps == 2


def test_a_finished_run_is_not_trained_or_saved_again(flux, base):
    first, done = kit.train(*flux), []
    again = kit.train(*flux, [done.append])
    assert (again.file, again.losses, done) == (first.file, first.losses, [])
    first.file.unlink()
    assert kit.same_tensors(load_file(kit.train(*flux).file), first.tensors)


def test_finish_now_ends_the_run_until_steps_changes(flux):
    whole = kit.train(*flux, name="whole", steps=7)
    finish = at(2, lambda: live.RUNNING["my_lora"].pressed.add("finish"))
    assert [kit.train(*flux, finish, steps=6).steps for _ in range(2)] == [3, 3]
    assert kit.same_tensors(kit.train(*flux, steps=7).tensors, whole.tensors)


def test_changed_data_model_or_settings_start_a_numbered_run_and_say_what_differed(flux, caplog):
    caplog.set_level("INFO")
    model, examples = flux
    kit.train(model, examples)
    patched = kit.apply_adapter(model, kit.adapter_file(model, "LoRA"))
    changes = [
        ((model, examples), {"rank": 2}, "rank was 4 and is 2"),
        ((model, kit.data("flux", 5)), {}, "captions or their preparation changed"),
        ((kit.model("flux", seed=1), examples), {}, "the model or a patch on it changed"),
        ((patched, examples), {}, "the model or a patch on it changed"),
    ]
    for number, (inputs, settings, reason) in enumerate(changes, 2):
        caplog.clear()
        assert kit.train(*inputs, **settings).run == f"my_lora_{number}"
        assert reason in caplog.text
    same = {"steps": 4, "save_every": 1, "performance": PerformanceSettings(recompute="every block")}
    assert kit.train(kit.model("flux"), kit.data("flux", 5, mixed=True), rank=2, **same).run == "my_lora_2"


def test_a_run_that_another_server_holds_is_left_alone(flux, base):
    kit.train(*flux)
    before = records(base)
    with FileLock(base / "output/graft/my_lora/.lock"):
        with pytest.raises(RuntimeError, match="Another ComfyUI is training my_lora"):
            kit.train(*flux, steps=5)
        assert kit.train(*flux, seed=1).run == "my_lora_2"
    assert records(base) == before


def test_only_so_many_checkpoints_are_kept_and_the_best(flux, base):
    model, examples = flux
    examples = Data((*examples.examples, *kit.data("flux", 1, role="validation").examples))
    scores = iter([0.5, 3, 1, 2, 4, 5, 6])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("graft.runs.callbacks.validation.validation_loss", lambda *_: next(scores))
        kit.train(model, examples, steps=6, save_every=1, keep_checkpoints=2)
    assert (saved_steps(base), saved_steps(base, "resume")) == ([2, 5, 6], [2, 5, 6])
    assert not list(base.glob("output/graft/**/*.partial"))


def test_training_goes_on_while_a_checkpoint_is_written(flux, base, monkeypatch):
    later, write = threading.Event(), checkpoints.write_whole
    monkeypatch.setattr(checkpoints, "write_whole", lambda *args: later.wait(20) and write(*args))
    kit.train(*flux, at(5, later.set), steps=6, save_every=3)
    assert kit.same_tensors(
        load_file(base / "output/graft/my_lora/checkpoints/my_lora_000003.safetensors"),
        kit.train(*flux, name="three").tensors,
    )


def test_a_damaged_state_and_torn_metrics_fall_back_on_the_state_before(flux, base):
    whole, run = kit.train(*flux, name="whole", steps=6), base / "output/graft/my_lora"
    kit.train(*flux, steps=4, save_every=2)
    state = run / "resume/000004.safetensors"
    state.write_bytes(state.read_bytes()[:-1] + b"?")
    with (run / "metrics.jsonl").open("ab") as file:
        file.write(b'{"step": 5, "lo')
    resumed = kit.train(*flux, steps=6)
    assert kit.same_tensors(resumed.tensors, whole.tensors)
    assert resumed.losses == whole.losses


def test_a_run_never_starts_afresh_in_silence(flux, base):
    kit.train(*flux)
    (base / "output/graft/my_lora/resume/000003.safetensors").write_bytes(b"")
    with pytest.raises(RuntimeError, match=r"cannot resume from .*000003.safetensors: it is damaged"):
        kit.train(*flux, steps=5)


def test_a_full_disk_stops_the_run_with_a_checkpoint_in_the_room_set_aside(flux, base, monkeypatch):
    whole, write = kit.train(*flux, name="whole", steps=9), checkpoints.write_whole

    def write_if_there_is_room(path, content):
        reserve = list(base.glob("output/graft/my_lora/.reserve*"))
        if reserve:
            assert reserve[0].stat().st_size > 1.25 * len(content)
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "write_whole", write_if_there_is_room)
        with pytest.raises(OSError, match=r"is full\. Make room and run again"):
            kit.train(*flux, steps=9, save_every=3)
    assert saved_steps(base) == saved_steps(base, "resume") != []
    assert kit.same_tensors(kit.train(*flux, steps=9).tensors, whole.tensors)


def spoilt(example):
    variant = example.variants[0]
    huge = InMemory({"latent": variant.visual.load()["latent"] * 1e30}, 0)
    return dataclasses.replace(example, name="bad.png", variants=(dataclasses.replace(variant, visual=huge),))


def test_a_step_that_is_not_finite_is_skipped(flux, base):
    model, examples = flux
    result = kit.train(model, Data((*examples.examples[:2], spoilt(examples.examples[0]))), steps=6)
    assert [record["loss"] for record in records(base) if "loss" in record].count(None) == 2
    assert any("not finite on bad.png" in record.get("note", "") for record in records(base))
    assert kit.flat(result.tensors.values()).isfinite().all()


def test_repeats_stop_the_run_name_the_cause_and_keep_the_last_good_state(flux, base, monkeypatch):
    good, draw = kit.train(*flux, name="good"), Batches.__call__

    def from_the_fourth_step(self, step):
        return [item if step < 3 else dataclasses.replace(item, weight=torch.inf) for item in draw(self, step)]

    monkeypatch.setattr(Batches, "__call__", from_the_fourth_step)
    with pytest.raises(RuntimeError, match=r"not finite for 20 steps in a row, on Latent \d.*damaged"):
        kit.train(*flux, steps=99)
    assert kit.same_tensors(load_file(max(base.glob("output/graft/my_lora/checkpoints/*"))), good.tensors)


@pytest.mark.parametrize("steps", [6, 99])
def test_weights_that_have_diverged_are_never_left_as_a_result(steps, flux, base):
    class Explode(Callback):
        def on_step(self, trainer, step):
            for parameter in trainer.model.parameters() if step.number == 5 else ():
                parameter.data += 1e20

    with pytest.raises(RuntimeError, match=r"since step 5.*learning rate is too high"):
        kit.train(*flux, callbacks=[Explode()], steps=steps, save_every=2)
    assert saved_steps(base) == saved_steps(base, "resume") == [2, 4]
    assert not list(base.glob("output/loras/*"))


def test_metrics_are_json_lines_with_a_version(flux, base):
    kit.train(*flux)
    path = base / "output/graft/my_lora"
    assert records(base) == [record for record, _ in metrics.read(path / "metrics.jsonl")]
    assert records(base)[0] == {"step": 0, "version": 1}
    assert json.loads((path / "settings.json").read_text("utf-8"))["identity"]["rank"] == 4


def test_a_file_of_the_same_name_in_the_models_folder_never_hides_the_new_one(flux, loras):
    kit.train(*flux).file.rename(moved := loras / "my_lora.safetensors")
    try:
        assert kit.train(*flux, steps=4).file.name == "my_lora_step000004.safetensors"
    finally:
        moved.unlink()


def test_a_name_that_ends_in_a_number_is_a_run_of_its_own(flux):
    assert [kit.train(*flux, name=name).run for name in ("face_512", "face")] == ["face_512", "face"]


def test_a_run_whose_resume_state_was_freed_stays_finished_and_can_go_on_from_its_checkpoint(flux, base):
    first = kit.train(*flux)
    shutil.rmtree(base / "output/graft/my_lora/resume")
    done = []
    assert kit.train(*flux, [done.append]).file == first.file
    assert done == saved_steps(base, "resume") == []

    longer = kit.train(*flux, [done.append], steps=4)
    assert (longer.run, done, longer.losses[:3]) == ("my_lora", [4], first.losses)
    assert any("The optimiser starts afresh" in record.get("note", "") for record in records(base))


def test_on_a_disk_that_is_nearly_full_only_the_last_two_checkpoints_keep_their_state(flux, base, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    kit.train(*flux, steps=4, save_every=1)
    assert (saved_steps(base), saved_steps(base, "resume")) == ([1, 2, 3, 4], [3, 4])


def test_fewer_steps_than_were_done_give_the_nearest_checkpoint_and_the_run_still_goes_on(flux, base):
    four, whole = (kit.train(*flux, name=f"{steps} steps", steps=steps) for steps in (4, 12))
    with pytest.raises(management.InterruptProcessingException):
        kit.train(*flux, at(9, management.interrupt_current_processing), steps=12, save_every=4)

    done = []
    nearest = kit.train(*flux, [done.append], steps=5)
    assert (nearest.run, nearest.steps, nearest.losses, done) == ("my_lora", 4, four.losses, [])
    assert nearest.file.name == "my_lora_step000004.safetensors"
    assert kit.same_tensors(load_file(nearest.file), four.tensors)

    finished = kit.train(*flux, [done.append], steps=12)
    assert (finished.file.name, done) == ("my_lora.safetensors", [10, 11, 12])
    assert kit.same_tensors(finished.tensors, whole.tensors)


def test_a_files_name_says_its_run_and_step_and_nothing_is_overwritten(flux, base):
    results = [
        kit.train(*flux, name="face"),
        kit.train(*flux, name="face", steps=5, seed=1),
        kit.train(*flux, name="face", steps=4),
        kit.train(*flux, name="face", steps=4, adapter=AdapterSettings(file_dtype="fp16")),
        kit.train(*flux, name="face"),
    ]
    names = ["face", "face_2", "face_step000004", "face_step000004_2", "face"]
    assert [result.file.stem for result in results] == names
    assert all(kit.same_tensors(load_file(result.file), result.tensors) for result in results)
    published = [record["published"] for record in records(base, "face") if "published" in record]
    assert published == [f"loras/{name}.safetensors" for name in names if name != "face_2"]

    results[0].file.unlink()
    assert kit.train(*flux, name="face", steps=4).file == results[2].file


def test_a_checkpoint_lost_to_a_kill_after_its_state_is_written_again(flux, base):
    kit.train(*flux)
    next(base.glob("output/graft/my_lora/checkpoints/*")).unlink()
    kit.train(*flux, steps=4)
    assert saved_steps(base) == [3, 4]


def as_stored_by_0_1_0(base, **added):
    """Takes out of the run's files what that version did not write."""
    folder = base / "output/graft/my_lora"
    for path in folder.glob("resume/*"):
        state = unpack(path.read_bytes(), 1)
        for key in ("eight_bit", "dropped_cudnn", "alphas"):
            del state[key]
        path.write_bytes(pack(state | added, 1))
    stored = json.loads((folder / "settings.json").read_bytes())
    del stored["identity"]["adapter.conv_alpha"]
    (folder / "settings.json").write_text(json.dumps(stored), "utf-8")


@pytest.mark.parametrize("algorithm", ["LoRA", *kit.slow("LoHa", "LoKr")])
@pytest.mark.parametrize("family", ["sd15", *kit.slow("cogvideox")])
def test_a_run_from_0_1_0_continues_with_the_layers_and_scales_that_it_had(family, algorithm, base, monkeypatch):
    settings = AdapterSettings(layers="attention", alpha=2, conv_rank=1 if family == "sd15" else 0, factor=2)
    run = functools.partial(kit.train, kit.model(family), kit.data(family), algorithm=algorithm, adapter=settings)
    with monkeypatch.context() as earlier:
        earlier.setattr(AdapterSettings, "for_layer", lambda self, *_, **__: self)
        earlier.setattr(targets, "_PROJECTION", re.compile("$^"))
        whole, _ = run(name="whole", steps=6), run(steps=2)
    as_stored_by_0_1_0(base)
    assert [run(steps=4).run, (result := run(steps=6)).run] == ["my_lora"] * 2
    assert kit.same_tensors(result.tensors, whole.tensors)
    assert not kit.same_tensors(run(name="new", steps=6).tensors, whole.tensors)


def test_a_schedule_free_run_from_0_1_0_continues_without_its_second_average(flux, base):
    run = functools.partial(kit.train, *flux, optimizer=OptimizerSettings(optimizer="schedule-free AdamW"))
    whole, _ = run(name="whole", steps=4), run(steps=2)
    as_stored_by_0_1_0(base, averages=[torch.zeros(1)] * 40)
    assert kit.same_tensors(run(steps=4).tensors, whole.tensors)


def test_freeing_keeps_the_last_state_of_a_run_whose_checkpoints_are_gone(flux, base):
    kit.train(*flux, save_every=1)
    shutil.rmtree(base / "output/graft/my_lora/checkpoints")
    free_resume_state(RunFolder(base / "output/graft/my_lora"))
    assert saved_steps(base, "resume") == [3]
