"""The `graft` command, alone and on two ranks."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time

import graphs
import kit
import pytest
from bootstrap import COMFYUI, ROOT
from environment import install_pack, with_import_path
from harness import node
from safetensors.torch import load_file

from graft.cli import workflow
from graft.cli.describe import describe

posix = pytest.mark.skipif(os.name == "nt", reason="sends signals")


class Shell:
    def __init__(self, base):
        self.base, self.started = base, []
        self.environment = with_import_path(install_pack(base)) | {
            "COMFYUI_DIR": str(COMFYUI),
            "OMP_NUM_THREADS": "1",
        }
        graph = graphs.with_mixed_folder(graphs.training("run", steps=12, save_every=5), base)
        others = {**graph["load"]["inputs"], "role": "regularisation", "resolution": 32, "dataset": ["load", 0]}
        graph["encode"]["inputs"]["dataset"] = ["others", 0]
        graph |= {"others": node("GraftLoadDataset", **others)} | graphs.generation(model="train")
        graph["empty"]["inputs"]["batch_size"] = 1
        (base / "workflow.json").write_text(json.dumps(graph), "utf-8")

    def start(self, *changes, launcher=(), **variables):
        words = [
            "-m",
            "graft",
            "run",
            "workflow.json",
            "--cpu",
            "--base-directory",
            ".",
            *(f"--set={c}" for c in changes),
        ]
        options = {
            "cwd": self.base,
            "env": self.environment | variables,
            "stdout": subprocess.PIPE,
            "encoding": "utf-8",
        }
        with (self.base / f"{len(self.started)}.log").open("wb") as log:
            self.started.append(subprocess.Popen([sys.executable, *launcher, *words], stderr=log, **options))
        return self.started[-1]

    def ranks(self, *changes):
        """As torchrun starts them, but with nobody to kill the survivor."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            common = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1]), "WORLD_SIZE": "2"}
        return [self.start(*changes, RANK=str(rank), LOCAL_RANK=str(rank), **common) for rank in (0, 1)]

    def log(self, process):
        return (self.base / f"{self.started.index(process)}.log").read_text("utf-8")

    def finish(self, process, code=0):
        output = process.communicate(timeout=300)[0]
        assert process.returncode == code, self.log(process)[-3000:]
        return output

    def wait_for(self, name, step):
        path = self.base / f"output/graft/{name}/metrics.jsonl"
        graphs.until(lambda: path.exists() and f'"step": {step},' in path.read_text("utf-8"))

    def weights(self, name):
        return kit.flat(load_file(self.base / f"output/loras/{name}.safetensors").values())

    def resumes_from(self, name):
        return int(max(self.base.glob(f"output/graft/{name}/resume/*.safetensors")).stem)


@pytest.fixture
def shell(tmp_path):
    yield (made := Shell(tmp_path))
    for process in made.started:
        process.kill()


TORCHRUN = (
    "-m",
    "torch.distributed.run",
    "--nproc-per-node=2",
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0",
    "--local-addr=127.0.0.1",
)


@posix
def test_two_ranks_at_batch_1_give_the_weights_of_one_at_batch_2_even_if_that_is_stopped_on_the_way(shell):
    output = shell.finish(shell.start("batch_size=1", "name=two", "steps=40", launcher=TORCHRUN))
    assert [line.rpartition("output")[2] for line in output.splitlines()] == [
        "/loras/two.safetensors",
        "/practice_before_00001_.png",
    ]
    alone = shell.start("steps=40")
    shell.wait_for("run", 6)
    alone.send_signal(signal.SIGTERM)
    shell.finish(alone, 143)
    assert 6 <= shell.resumes_from("run") < 40
    shell.finish(shell.start("steps=40"))
    assert kit.distance(shell.weights("two"), shell.weights("run")) < 1e-5
    assert "Steps: 40 of 40" in describe(shell.base / "output/graft/two")


@pytest.mark.slow
def test_two_ranks_branch_exactly_and_give_an_earlier_checkpoint(shell):
    def two_ranks(*changes):
        return shell.finish(shell.start("batch_size=1", "validation_share=0.3", *changes, launcher=TORCHRUN))

    two_ranks()
    two_ranks("name=branch", "branch_from=run:5")
    assert shell.weights("branch").equal(shell.weights("run"))
    assert "run_step000005.safetensors" in two_ranks("steps=6")


@posix
@pytest.mark.slow
def test_a_run_outlives_a_killed_rank_a_stop_and_any_number_of_ranks(shell):
    changes = "batch_size=1", "steps=150"
    for victim, step in ((1, 12), (0, 42)):
        ranks = shell.ranks(*changes)
        shell.wait_for("run", step)
        ranks[victim].kill()
        killed = time.monotonic()
        shell.finish(survivor := ranks[1 - victim], 1)
        assert time.monotonic() - killed < 15
        assert "has lost another rank" in shell.log(survivor)
        assert shell.resumes_from("run") >= (step if victim else step - 7)
    ranks = shell.ranks(*changes)
    shell.wait_for("run", 80)
    ranks[1].send_signal(signal.SIGINT)
    shell.finish(ranks[1], 130), shell.finish(ranks[0], 143)
    assert shell.resumes_from("run") >= 80
    for process in (shell.start(*changes), shell.start("name=calm", "steps=150")):
        shell.finish(process)
    assert kit.distance(shell.weights("run"), shell.weights("calm")) < 1e-4


AGREEMENT = """
import dataclasses, json, os, sys
import conftest, kit, torch
from graft.offload.executor import Executor
from graft.training.distributed import DistributedState
from graft.training.model import TrainableModel
backward, calls, plans, follow = TrainableModel.backward, [], [], Executor.follow
def troubled(self, batch, seed=()):
    calls.append(seed[-1:])
    if distributed.rank == 1 and seed[-1:] == (1,):
        batch = [dataclasses.replace(item, weight=torch.inf) for item in batch]
    if distributed.rank == 1 and seed[-1:] == (2,) and calls.count((2,)) == 1:
        raise torch.OutOfMemoryError
    return backward(self, batch, seed)
TrainableModel.backward = troubled
Executor.follow = lambda self, plan: plans.append(plan.memory) or follow(self, plan)
with DistributedState.join(torch.device("cpu"), 120) as distributed:
    result = kit.train(*kit.sized("flux", "cpu"), steps=4, distributed=distributed)
total = kit.flat(result.tensors.values()).sum().item()
print(json.dumps([len(result.losses), plans[-1].describe().partition(",")[0], total]))
"""


def output_of_two_ranks(script, folder):
    (folder / "script.py").write_text(script, "utf-8")
    environment = with_import_path(ROOT / "tests", ROOT / "tests/support", ROOT / "scripts", ROOT / "benchmarks")
    words = [sys.executable, *TORCHRUN, folder / "script.py"]
    done = subprocess.run(words, env=environment, capture_output=True, encoding="utf-8", cwd=folder)
    assert not done.returncode, done.stderr[-3000:]
    return done.stdout


@pytest.mark.slow
def test_a_skipped_step_and_a_tightened_plan_are_agreed_by_all_ranks(tmp_path):
    output = output_of_two_ranks(AGREEMENT, tmp_path)
    first, second = (json.loads(f"[{part.strip()}") for part in output.split("[")[1:])
    assert first[::2] == second[::2] and first[0] == 3
    assert "recomputed" in first[1] and "recomputed" in second[1] and "no block" not in first[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "code", "message"),
    [
        ("steps=-1", 2, "smaller than min"),
        ("load.folder=nowhere", 1, "GraftLoadDataset failed: Could not find nowhere"),
    ],
)
def test_exit_codes_tell_a_bad_workflow_from_a_failed_run(change, code, message, shell):
    shell.finish(process := shell.start(change), code)
    assert message in shell.log(process)


@pytest.mark.parametrize("more", [pytest.param([], marks=pytest.mark.slow), ["--workflow", "workflow.json"]], ids=str)
def test_check_reports_the_machine_and_tests_the_model(more, shell):
    words = [sys.executable, "-m", "graft", "check", "--base-directory", ".", *more]
    output = subprocess.run(
        words, env=shell.environment, cwd=shell.base, capture_output=True, encoding="utf-8", check=True
    ).stdout
    assert output.startswith("ComfyUI: ") and "Gradients: exact" in output and "all is well" in output
    assert not list(shell.base.glob("output/**/*.*"))


KINDS = {
    "GraftTrainLora": {"steps": "INT", "name": "STRING"},
    "KSampler": {"steps": "INT", "cfg": "FLOAT", "on": "BOOLEAN"},
}


def overridden(change):
    graph = {"1": node("GraftTrainLora"), "2": node("KSampler"), "3": node("KSampler") | {"_meta": {"title": "v1.5"}}}
    workflow.override(graph, change, KINDS.get)
    return {key: own["inputs"] for key, own in graph.items() if own["inputs"]}


def test_overrides_find_their_node_and_keep_text_as_text():
    assert overridden("steps=2000") == {"1": {"steps": 2000}}
    assert overridden("name=007=a.b") == {"1": {"name": "007=a.b"}}
    assert overridden("v1.5.cfg=2") == {"3": {"cfg": 2.0}}
    assert overridden("2.on=False") == {"2": {"on": False}}
    for change, message in [
        ("KSampler.cfg=1", "one of: 2.cfg, 3.cfg"),
        ("stepz=1", "no node"),
        ("steps=x", "type INT"),
        ("steps", "no value"),
    ]:
        with pytest.raises(ValueError, match=message):
            overridden(change)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_workflow_reads_as_windows_saves_it_and_the_editors_own_format_is_explained(encoding, tmp_path):
    (path := tmp_path / "w.json").write_text(
        json.dumps(graph := {"1": node("X", name="é")}, ensure_ascii=False), encoding
    )
    assert workflow.read(path) == graph
    path.write_text('{"nodes": [], "version": 0.4}', encoding)
    with pytest.raises(ValueError, match=r"w\.json is not in API format.*Export \(API\)"):
        workflow.read(path)


def test_inspect_describes_an_adapter(tmp_path):
    text = describe(kit.train(kit.model("flux"), kit.data("flux"), algorithm="DoRA").file)
    assert text.startswith("Algorithm: DoRA") and "Ranks: 4 on 20 layers" in text and "Steps: 3" in text
    (tmp_path / "x").write_text("not an adapter at all", "utf-8")
    with pytest.raises(ValueError, match="x is no safetensors file"):
        describe(tmp_path / "x")


STOPPING = """
import conftest, kit, torch
from graft.runs.callbacks.base import RunCallback
from graft.training.distributed import DistributedState
class StopsEarly(RunCallback):
    def on_step(self, trainer, step):
        self.run.control.should_stop = step.number == 2
with DistributedState.join(torch.device("cpu"), 120) as distributed:
    print(f"<{kit.train(kit.model('flux'), kit.data('flux'), steps=9, distributed=distributed).steps}>")
"""


@pytest.mark.slow
def test_a_callback_on_rank_0_stops_all_ranks(tmp_path):
    assert re.findall(r"<(\d+)>", output_of_two_ranks(STOPPING, tmp_path)) == ["2", "2"]


@posix
@pytest.mark.slow
def test_a_search_on_two_ranks_outlives_a_kill_and_gives_the_weights_of_one_rank(shell):
    graph = json.loads((shell.base / "workflow.json").read_text("utf-8"))
    graph["search"] = node("GraftSearchSettings", ranks="2, 4", budget=0.9)
    graph["train"]["inputs"] |= {"search": ["search", 0], "steps": 80}
    (shell.base / "workflow.json").write_text(json.dumps(graph), "utf-8")
    shell.finish(shell.start("name=one"))
    shell.finish(shell.start("batch_size=1", "name=two", launcher=TORCHRUN))
    assert kit.distance(shell.weights("two"), shell.weights("one")) < 1e-3

    ranks = shell.ranks("batch_size=1")
    shell.wait_for("run", 23)
    for process in ranks:
        process.kill()
        process.wait()
    assert 15 <= shell.resumes_from("run") < 40
    assert not list(shell.base.glob("output/graft/run/checkpoints/*"))
    shell.finish(shell.start("batch_size=1", launcher=TORCHRUN))
    assert shell.weights("run").equal(shell.weights("two"))
