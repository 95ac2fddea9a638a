"""Check Installation: it passes sound models, catches each kind of fault, and keeps paths to itself."""

import json
import re
from pathlib import Path

import comfy.lora
import dynamic
import formats
import kit
import pytest
import torch
import zoo
from bootstrap import ROOT
from harness import node

from graft.cli import workflow
from graft.diagnostics import selftest
from graft.diagnostics.report import without_paths
from graft.host import interfaces
from graft.nodes.check import CheckInstallation
from graft.offload import stream
from graft.runtime.formats import FrozenWeight


@torch.inference_mode()
def check(*inputs, **more):
    return tuple(CheckInstallation.execute(*inputs, **more))


def verdicts(report):
    return dict(re.findall(r"^(Gradients.*?|Streaming|Round trip): (\w+)", report, re.MULTILINE))


def test_with_nothing_connected_it_tests_the_practice_model_and_leaves_no_file(base):
    report, passed = check()
    assert passed and "Model: Practice" in report and "Result: all is well" in report
    assert {"Gradients": "exact", "Streaming": "right", "Round trip": "right"}.items() <= verdicts(report).items()
    assert not list(base.glob("output/*"))


@kit.every_family_with_four_quick
def test_every_family_passes_in_bf16(family, device, monkeypatch):
    if dynamic.is_enabled():  # ComfyUI cannot sample under it without paging
        sample = selftest.denoise_model
        monkeypatch.setattr(selftest, "denoise_model", lambda model, *rest: sample(dynamic.plain(model), *rest))
    monkeypatch.setattr("graft.host.device.compute_dtype", lambda *_: torch.bfloat16)
    report, passed = check(kit.model(family, device, dtype=torch.bfloat16), data=kit.data(family, 2, mixed=True))
    assert passed and "Gradients in bfloat16" in verdicts(report), report


@pytest.mark.parametrize("name", ["scaled fp8", "int4", *kit.slow("plain fp8", "rotated int8", "nvfp4")])
def test_a_quantised_file_passes_although_the_loader_rounds_what_it_merges(name, device):
    report, passed = check(formats.load(name, device)[0], data=formats.data())
    assert passed, report


@pytest.mark.parametrize("family", ["flux", "wan21"])
def test_a_clip_is_enough_to_run_the_model_on(family):
    report, passed = check(
        kit.model(family, **{"flux": {"vec_in_dim": zoo.CLIP_WIDTH}}.get(family, {})), zoo.flux_clip()
    )
    assert passed, report


def test_a_wrong_backward_pass_is_caught(monkeypatch):
    right = FrozenWeight.matmul_backward
    monkeypatch.setattr(FrozenWeight, "matmul_backward", lambda *arguments: 0.9 * right(*arguments))
    report, passed = check(kit.model("flux"), data=kit.data("flux"))
    assert not passed and verdicts(report) == {"Gradients": "WRONG", "Streaming": "right", "Round trip": "right"}


def test_weights_that_arrive_wrong_are_caught(gpu, monkeypatch):
    pieces = stream._PackedBlock.pieces

    def damaged(self, start, end):
        return (
            (offset, piece.roll(4) if piece.numel() > 4096 else piece) for offset, piece in pieces(self, start, end)
        )

    monkeypatch.setattr(stream._PackedBlock, "pieces", damaged)
    monkeypatch.setattr(selftest, "denoise_model", lambda model, sample, noisy, *rest: noisy)  # not for the stand-in
    monkeypatch.setattr(selftest, "_machine", lambda device: ())
    report, passed = check(kit.model("flux", gpu.device), data=kit.data("flux"))
    assert not passed and (verdicts(report)["Gradients"], verdicts(report)["Streaming"]) == ("exact", "WRONG")


def test_a_loader_that_drops_the_adapter_is_caught(monkeypatch):
    monkeypatch.setattr(comfy.lora, "calculate_weight", lambda patches, weight, *args, **kwargs: weight)
    report, passed = check(kit.model("flux"), data=kit.data("flux"))
    assert not passed and verdicts(report) == {"Gradients": "exact", "Streaming": "right", "Round trip": "WRONG"}


def test_an_error_goes_into_the_report_without_its_folders():
    def fails(*_):
        raise OSError(f"Cannot read {Path.home() / 'My Secret Project' / 'weights.bin'}")

    model = kit.model("flux")
    model.model.diffusion_model.register_forward_pre_hook(fails)
    report, passed = check(model, data=kit.data("flux"))
    assert not passed and "FAILED: OSError: Cannot read weights.bin (at " in report
    assert "Secret" not in report and not re.search(r"\w[\\/]\w", report)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"in C:\Users\Jane Doe\ComfyUI\models\a b.gguf: bad", "in a b.gguf: bad"),
        (r"No such file: 'D:\\art\\jane\\1.png'", "No such file: '1.png'"),
        (r"from \\nas\jane\x.safetensors", "from x.safetensors"),
        ("/home/jane/my art/y.png is damaged", "y.png is damaged"),
        ("3/4 of it, and/or 1 / 2", "3/4 of it, and/or 1 / 2"),
    ],
)
def test_paths_of_any_system_lose_their_folders(text, expected):
    assert without_paths(text) == expected


@pytest.mark.parametrize(
    ("inputs", "message"),
    [({"clip": 1}, "Connect `model` too"), ({"model": 1}, "either"), ({"model": 1, "clip": 1, "data": 1}, "either")],
)
def test_inputs_that_do_not_go_together_are_refused(inputs, message):
    with pytest.raises(ValueError, match=message):
        check(**inputs)


def test_a_changed_comfyui_is_in_the_report(monkeypatch):
    monkeypatch.setitem(interfaces.changes(), "training", ["comfy.lora.load_lora is gone"])
    report, passed = check()
    assert not passed and report.count("comfy.lora.load_lora is gone") == 1


def test_the_command_checks_the_model_that_a_workflow_trains_and_runs_nothing_else():
    graph = json.loads((ROOT / "practice/workflow.json").read_bytes())
    assert workflow.as_check(graph) == {
        "train": node("GraftCheckInstallation", model=["practice", 0], clip=["practice", 1]),
        "practice": graph["practice"],
    }
    graph["encode"]["class_type"] = "GraftDatasetFromLatents"
    assert workflow.as_check(graph)["train"]["inputs"] == {"model": ["practice", 0], "data": ["encode", 0]}
    with pytest.raises(ValueError, match="names no MODEL"):
        workflow.as_check({"practice": graph["practice"]})
