"""Runs and checkpoints by the words and file names that users type."""

import json
import os
from types import SimpleNamespace

import kit
import pytest
import torch
from preview_kit import parts, previews
from safetensors.torch import save_file

from graft.nodes.choices import list_choices
from graft.nodes.runs import CompareCheckpoints, LoadCheckpoint
from graft.runs import compare
from graft.runs.choosing import checkpoint_label, choice_for, choose_checkpoints, choose_steps, find_run, newer_run_note
from graft.runs.folder import RunFolder
from graft.sampling.grid import draw_grid

STEPS = [225, 500, 750, 1000, 3000]


@pytest.fixture
def make_run(base):
    """A run with empty checkpoints. Each is newer than the one before."""
    times = iter(range(10**9, 2 * 10**9))

    def make(name, steps=STEPS, under=None):
        folder = RunFolder(base / "output/graft" / name)
        (folder.path / "checkpoints").mkdir(parents=True)
        for step in steps:
            (folder.path / f"checkpoints/{name}_{step:06}.safetensors").touch()
        settings = {"version": 1, "name": under or name, "steps": 3000, "ranks": 1, "identity": {}}
        folder.settings_file.write_text(json.dumps(settings), "utf-8")
        os.utime(folder.settings_file, (next(times),) * 2)
        return folder

    return make


def finished_file(base, name, run, step):
    (base / "output/loras").mkdir(exist_ok=True)
    metadata = {"graft_version": "1", "ss_output_name": run, "ss_steps": str(step)}
    save_file({"weight": torch.zeros(1)}, base / "output/loras" / name, metadata)


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("", [3000]),
        ("ALL", STEPS),
        ("Step 225", [225]),
        ("Step 1,000 (best)", [1000]),
        ("1,000", [1000]),
        ("500,750", [500, 750]),
        ("500 750;latest", [500, 750, 3000]),
        ("225,latest", [225, 3000]),
        ("latest,225", [225, 3000]),
        ("500,1,000, 3,000", [500, 1000, 3000]),
        ("000225,000500", [225, 500]),
        ("face_000225.safetensors", [225]),
        ("500,face_000225", [225, 500]),
        ("output/graft/face/checkpoints/face_000225.safetensors, 750", [225, 750]),
        ("face_step003000.safetensors", [3000]),
        ("loras/face.safetensors", [1000]),
        ("face:750", [750]),
        ("model alone, 750", [0, 750]),
    ],
)
def test_typed_checkpoints(text, steps, make_run, base):
    finished_file(base, "face.safetensors", "face", 1000)
    assert choose_steps(make_run("face"), text) == steps


@pytest.mark.parametrize(
    ("text", "run", "step"),
    [
        (" face ", "face", 3000),
        ("face_000750", "face_000750", 3000),
        ("face_000225.safetensors", "face", 225),
        ("output/graft/face", "face", 3000),
        ("output/graft/face/report.html", "face", 3000),
        ('"C:\\ComfyUI\\output\\graft\\face\\checkpoints\\face_000225.safetensors"', "face", 225),
        ("face_step000500.safetensors", "face", 500),
        ("face.safetensors", "face", 1000),
        ("face_2.safetensors", "face", 750),  # as release 0.1.0 named a run's second file
        ("face_2", "face_2", 3000),
    ],
)
def test_typed_runs(text, run, step, make_run, base):
    for name in ("face", "face_2", "face_000750"):
        make_run(name)
    finished_file(base, "face.safetensors", "face", 1000)
    finished_file(base, "face_2.safetensors", "face", 750)
    named = find_run(text)
    assert (named.folder.name, choose_steps(named.folder, choice_for(named, "latest"))) == (run, [step])
    assert choose_steps(named.folder, choice_for(named, "500")) == [500]


@pytest.mark.parametrize("name", ["face", "Zoë, step 2 (best)", "500"])
def test_labels_are_read_back(name, make_run):
    folder = make_run(name)
    labels = [checkpoint_label(folder, step) for step in (0, 225, 1000)]
    assert labels == sorted(labels)
    assert choose_steps(folder, ", ".join(labels)) == [0, 225, 1000]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("500,750", "can mean 500 and 750, or 500750, since face has all of these"),
        ("2,000", "has no checkpoint '2,000'. It has 500, 750, 500750"),
        ("face_000100.safetensors", "has no checkpoint '100'"),
        ("other_000500.safetensors", "is no file of the run face"),
        ("model alone", "The model alone is no checkpoint"),
        ("newest", "has no checkpoint 'newest'"),
    ],
)
def test_what_names_no_checkpoint_gets_its_cause(text, message, make_run):
    with pytest.raises(ValueError, match=message):
        choose_checkpoints(make_run("face", [500, 750, 500750]), text)


@pytest.mark.parametrize("text", ["fcae", "../graft/face", "*"])
def test_an_unknown_run_lists_the_runs_and_no_path(text, make_run, base):
    make_run("face")
    with pytest.raises(ValueError, match=r"It has: face\.$") as raised:
        find_run(text)
    assert str(base) not in str(raised.value)


def test_an_older_run_under_a_name_points_to_the_newest(make_run):
    first, _, third = (make_run(name, under="sweep") for name in ("sweep", "sweep_2", "sweep_3"))
    assert newer_run_note(first) == "A newer run under the name sweep is sweep_3."
    assert newer_run_note(third) == ""


def test_the_lists_of_500_runs_are_small(make_run):
    for number in range(500):
        make_run(f"run{number}", [10, 20])
    choices = list_choices(["run3", "run4_000010.safetensors", "missing"])
    assert choices["runs"] == [f"run{number}" for number in reversed(range(500))]
    assert dict(choices["steps"]).keys() == {*choices["runs"][:20], "run3", "run4_000010.safetensors"}
    assert len(json.dumps(choices)) < 8000


def test_more_checkpoints_than_fit_into_ram_are_refused(monkeypatch):
    model = kit.model("flux")
    kit.train(model, kit.data("flux"), steps=2, save_every=1)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=1000))
    with pytest.raises(ValueError, match="`checkpoint` names 2 checkpoints, which take"):
        LoadCheckpoint.execute(model, "my_lora", "all", 1.0)
    assert LoadCheckpoint.execute(model, "my_lora", "model alone, 2", 1.0)[0][0] is model


@torch.inference_mode()
def test_a_grids_title_names_the_run_and_a_newer_one(monkeypatch):
    own = parts("wan21")
    for seed in range(3):
        kit.train(own.model, kit.data("wan21"), name="sweep", steps=1, seed=seed)
    titles = []
    monkeypatch.setattr(compare, "draw_grid", lambda title, *rest: titles.append(title) or draw_grid(title, *rest))
    for run in ("sweep", "sweep_3"):
        CompareCheckpoints.execute(own.model, previews(own), run, "all", "1")
    assert titles == ["Checkpoints of sweep. A newer run under the name sweep is sweep_3.", "Checkpoints of sweep_3."]
