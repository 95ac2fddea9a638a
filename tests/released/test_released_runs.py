"""Run folders that a release left on disk go on to the weights that the release itself reaches.

scripts/release_fixtures.py makes the fixtures, and says what their folders hold.
A failure here means that users' runs would break, so mend the code and leave the fixtures.
"""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import in_process
import pytest
from bootstrap import COMFYUI
from environment import install_pack, with_import_path
from harness import Server, node
from kit import same_tensors
from safetensors.torch import load

# How far a tensor may end from the release's, as a share of how far the remaining steps move it.
TOLERANCE = 1e-3
# And as a share of its size, for a tensor that they hardly move.
ROUNDING = 1e-6


@dataclass(frozen=True)
class Run:
    release: Path
    name: str

    def __str__(self):
        return f"{self.release.name}-{self.name}"

    def workflow(self):
        return json.loads((self.release / "workflows" / f"{self.name}.json").read_bytes())

    def folder(self, stage):
        return self.release / stage / "graft" / self.name

    def published(self, stage):
        """Its adapter and any embedding, by their paths within the output folder."""
        return published(self.release / stage, self.name)

    def restore(self, stage, base):
        """Leaves ComfyUI's base folder as the release left it."""
        shutil.copytree(self.release / "given", base, dirs_exist_ok=True)
        shutil.copytree(self.folder(stage), base / "output" / "graft" / self.name)
        for name, content in self.published(stage).items():
            (base / "output" / name).parent.mkdir(exist_ok=True)
            (base / "output" / name).write_bytes(content)


RUNS = [Run(path.parents[1], path.stem) for path in sorted(Path(__file__).parent.glob("*/workflows/*.json"))]


def each_run(*names):
    """Runs a test on every release's runs of these names, or on all."""
    chosen = [run for run in RUNS if run.name in names or not names]
    return pytest.mark.parametrize("run", chosen, ids=str)


def each_finished_run():
    """These hold little that the stopped runs do not, so only some are among the quick tests."""
    quick = ("lora", "lokr_low_rank", "oft", "text", "validation_previews")
    cases = [pytest.param(run, marks=[] if run.name in quick else pytest.mark.slow) for run in RUNS]
    return pytest.mark.parametrize("run", cases, ids=str)


@pytest.fixture(scope="module", autouse=True)
def comfyui():
    with in_process.installed():
        yield


def published(output, name):
    paths = [output / kind / f"{name}.safetensors" for kind in ("loras", "embeddings")]
    return {path.relative_to(output).as_posix(): path.read_bytes() for path in paths if path.exists()}


def tensors_in(contents):
    return {key: tensor for content in contents for key, tensor in load(content).items()}


def latest_checkpoint(folder):
    adapter = max(folder.glob("checkpoints/*"))
    paths = [adapter, *folder.glob(f"embeddings/{adapter.name}")]
    return tensors_in(path.read_bytes() for path in paths)


def records(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_bytes().splitlines()]


def by_step(folder, key):
    return {record["step"]: record[key] for record in records(folder) if key in record}


def assert_it_went_on(run, start, end, output):
    """A new run from step 0 would reach the same weights, so this checks how they were reached."""
    folder = output / "graft" / run.name
    assert [path.parent for path in output.glob("graft/*/settings.json")] == [folder], "a new run was started"

    # The seconds that each step took are among these records, so steps that were trained again would differ.
    earlier = records(run.folder(start))
    assert records(folder)[: len(earlier)] == earlier

    losses = by_step(run.folder(end), "loss")
    assert [record["step"] for record in records(folder) if "loss" in record] == list(losses)
    assert by_step(folder, "loss") == pytest.approx(losses, rel=1e-4)

    # A run that continues is also scored at the step where it stopped.
    scores = by_step(folder, "validation")
    for step, score in by_step(run.folder(end), "validation").items():
        assert scores[step] == pytest.approx(score, rel=1e-4)


def assert_same_weights(run, start, end, output, saved):
    before = latest_checkpoint(run.folder(start))
    expected = tensors_in(run.published(end).values())
    reached = tensors_in((output / name).read_bytes() for name in saved)
    assert reached.keys() == expected.keys()

    for key, tensor in expected.items():
        assert (reached[key].shape, reached[key].dtype) == (tensor.shape, tensor.dtype), key
        gap = (reached[key] - tensor).norm().item()
        moved = (tensor - before[key]).norm().item()
        assert gap <= TOLERANCE * moved + ROUNDING * tensor.norm().item(), key


def test_no_release_has_lost_its_runs():
    assert sum(run.release.name == "0.1.0" for run in RUNS) == 21


@each_run()
def test_a_stopped_run_continues(run, base):
    run.restore("stopped", base)
    output = base / "output"

    saved = in_process.run(run.workflow())["train"]["text"]

    assert_it_went_on(run, "stopped", "finished", output)
    assert_same_weights(run, "stopped", "finished", output, saved)
    assert saved == list(run.published("finished"))
    for preview in run.folder("finished").glob("previews/*"):
        assert (output / "graft" / run.name / "previews" / preview.name).is_file()


@each_finished_run()
def test_a_finished_run_trains_nothing(run, base):
    run.restore("finished", base)
    output = base / "output"

    saved = in_process.run(run.workflow())["train"]["text"]

    assert_it_went_on(run, "finished", "finished", output)
    assert_same_weights(run, "finished", "finished", output, saved)
    assert published(output, run.name) == run.published("finished")


# A DoRA's file and a token's are computed from the stored values, so their last bits depend on the processor.
@each_run("lora", "boft")
def test_a_finished_run_gives_the_same_tensors_without_the_captions_that_its_file_held(run, base):
    run.restore("finished", base)
    (released,) = run.published("finished").values()

    (saved,), (again,) = (in_process.run(run.workflow())["train"]["text"] for _ in range(2))

    content = (base / "output" / saved).read_bytes()
    assert saved == again == f"loras/{run.name}_step000008.safetensors"
    assert same_tensors(load(content), load(released))
    assert b"ss_tag_frequency" in released
    assert b"ss_tag_frequency" not in content


@each_run("lora", "validation_previews")
def test_a_branch_with_nothing_changed_ends_where_the_release_does(run, base):
    run.restore("stopped", base)
    workflow = run.workflow()
    fork = records(run.folder("stopped"))[-1]["step"]
    workflow["train"]["inputs"]["branch_from"] = f"{run.name}:{fork}"

    saved = in_process.run(workflow)["train"]["text"]

    branch = base / "output/graft" / f"{run.name}_2"
    assert_same_weights(run, "stopped", "finished", base / "output", saved)
    assert by_step(branch, "loss") == pytest.approx(by_step(run.folder("finished"), "loss"), rel=1e-4)
    assert any("Changed: nothing." in record.get("note", "") for record in records(branch))
    for preview in run.folder("stopped").glob("previews/*"):
        assert (branch / "previews" / preview.name).is_file()


@each_finished_run()
def test_a_finished_run_goes_on_with_more_steps(run, base):
    run.restore("finished", base)
    output = base / "output"
    workflow = run.workflow()
    workflow["train"]["inputs"]["steps"] = records(run.folder("longer"))[-1]["step"]

    saved = in_process.run(workflow)["train"]["text"]

    assert_it_went_on(run, "finished", "longer", output)
    assert_same_weights(run, "finished", "longer", output, saved)
    assert published(output, run.name) == run.published("finished")


@each_run("validation_previews")
def test_its_checkpoints_can_be_compared(run, base):
    run.restore("finished", base)
    workflow = run.workflow()
    del workflow["train"]
    choice = {"run": run.name, "checkpoints": "3, best", "strengths": "1"}
    workflow["grid"] = node("GraftCompareCheckpoints", model=["practice", 0], previews=["previews", 0], **choice)

    assert in_process.run(workflow)["grid"]["images"]


@pytest.mark.slow
@each_run("validation_previews")
def test_a_real_server_shows_it_and_continues_it(run, tmp_path):
    run.restore("stopped", tmp_path)
    preview = min(run.folder("stopped").glob("previews/*"))

    with Server(tmp_path, "--cpu") as server:
        news = server.get(f"/graft/run?name={run.name}")
        picture = server.http.get(f"{server.url}/graft/preview", params={"run": run.name, "file": preview.name})
        saved = server.run(run.workflow())["train"]["text"]

    assert news["records"] == records(run.folder("stopped"))
    assert news["saved"] == news["records"][-1]["step"]
    assert picture.content == preview.read_bytes()
    assert_it_went_on(run, "stopped", "finished", tmp_path / "output")
    assert_same_weights(run, "stopped", "finished", tmp_path / "output", saved)


@pytest.mark.slow
@each_run("dora")
def test_the_command_describes_it_and_continues_it(run, tmp_path):
    run.restore("stopped", tmp_path)
    output = tmp_path / "output"
    environment = with_import_path(install_pack(tmp_path)) | {"COMFYUI_DIR": str(COMFYUI)}

    def graft(*words):
        command = [sys.executable, "-m", "graft", *words]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, encoding="utf-8")

    assert "Steps: 4 of 8\nResumes from: 4\n" in graft("inspect", output / "graft" / run.name)
    assert "Algorithm: DoRA\n" in graft("inspect", max(run.folder("stopped").glob("checkpoints/*")))

    graft("run", run.release / "workflows" / f"{run.name}.json", "--cpu", "--base-directory", tmp_path)

    assert_it_went_on(run, "stopped", "finished", output)
    assert_same_weights(run, "stopped", "finished", output, run.published("finished"))
