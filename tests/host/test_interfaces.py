"""ComfyUI's start-up and its internals, which change every week."""

import ast
import json
import os
import re
import subprocess
import sys
import types

import comfy.ldm.modules.attention as attention
import comfy.samplers
import comfy_kitchen
import graphs
import kit
import pytest
from bootstrap import COMFYUI, ROOT
from environment import install_pack, with_import_path
from harness import Server, node

from graft.cli.run import with_own_gpu
from graft.host import headless, interfaces

# Looked for before they are used.
OPTIONAL = {"comfy.ops.SDPA_BACKEND_PRIORITY", "comfy.cli_args.args.disable_comfy_compiler"}


def names_used_in(path):
    tree, modules = ast.parse(path.read_bytes()), {}
    for statement in (part for part in tree.body if isinstance(part, ast.Import)):
        for name in statement.names:
            if re.match("comfy|folder_paths", name.name):
                modules[name.asname or name.name] = name.name
    inner = {id(part.value) for part in ast.walk(tree) if isinstance(part, ast.Attribute)}
    for part in ast.walk(tree):
        if isinstance(part, ast.Attribute) and id(part) not in inner and re.fullmatch(r"[\w.]+", ast.unparse(part)):
            for alias, module in modules.items():
                if (name := ast.unparse(part)).startswith(f"{alias}."):
                    yield module + name.removeprefix(alias)


def test_every_name_that_host_takes_from_comfyui_is_checked_and_this_comfyui_has_them_all():
    listed = {
        f"{module}.{entry.partition('(')[0]}"
        for modules in interfaces.NEEDS.values()
        for module, entries in modules.items()
        for entry in entries
    }
    used = {name for path in ROOT.glob("host/**/*.py") for name in names_used_in(path)} - OPTIONAL
    assert len(used) > 60
    related = lambda a, b: f"{a}.".startswith(f"{b}.") or f"{b}.".startswith(f"{a}.")  # noqa: E731
    assert not {name for name in used if not any(related(name, entry) for entry in listed)}
    assert not any(interfaces.changes().values())


@pytest.mark.parametrize(
    ("replacement", "change"),
    [
        (lambda c1, c2, strict=False: None, None),
        (lambda first, second: None, None),
        (lambda *args, **kwargs: None, None),
        (lambda c1, c2, device: None, "takes other arguments"),
        (lambda c2, c1: None, "takes other arguments"),
        (None, "is gone"),
    ],
)
def test_a_change_counts_if_grafts_call_no_longer_fits(replacement, change, monkeypatch):
    monkeypatch.setattr(comfy.samplers, "cond_equal_size", replacement)
    if replacement is None:
        monkeypatch.delattr(comfy.samplers, "cond_equal_size")
    found = interfaces.changes.__wrapped__()["training"]
    assert found == ([f"comfy.samplers.cond_equal_size {change}"] if change else [])


CHANGES = {
    "a function": "import comfy.samplers\ncomfy.samplers.cond_cat = lambda conds, device: None",
    "a module": "import sys\nsys.modules['comfy.lora_convert'] = None",
}


@pytest.mark.parametrize("what", kit.slow_but(["a function"], CHANGES))
def test_a_changed_comfyui_gets_one_message_and_the_other_nodes_still_work(what, tmp_path):
    """A pack that loads ahead of Graft makes the change."""
    (first := tmp_path / "first/custom_nodes").mkdir(parents=True)
    (first / "change.py").write_text(f"{CHANGES[what]}\nNODE_CLASS_MAPPINGS = {{}}", "utf-8")
    paths = tmp_path / "paths.yaml"
    paths.write_text(
        json.dumps({"a": {"base_path": str(first.parent), "is_default": True, "custom_nodes": first.name}}), "utf-8"
    )
    name = "comfy.samplers.cond_cat takes other arguments" if what == "a function" else "convert_lora is gone"
    with Server(tmp_path, "--extra-model-paths-config", str(paths)) as server:
        log = server.log.read_text("utf-8")
        (message,) = [line for line in log.splitlines() if name in line]
        assert re.search(r"ComfyUI 0\.\d+\.\d+ has changed .* tested on ComfyUI 0\.30\.0 to 0\.\d+", message)
        assert "Traceback" not in log
        practice = {"practice": node("GraftPracticeModel")}
        sheet = node("GraftPreviewDataset", dataset=["practice", 3], vae=["practice", 2], page=1)
        outputs = server.run(practice | {"sheet": sheet, "check": node("GraftCheckInstallation")})
        assert outputs["sheet"]["images"] and name in outputs["check"]["text"][0]
        if what == "a function":
            with pytest.raises(RuntimeError, match=name):
                server.run(graphs.training("never", steps=1))


def test_a_module_that_is_first_imported_during_a_run_gets_comfyuis_kernels_back(monkeypatch):
    late = types.ModuleType("late")
    with kit.trainable(kit.model("flux")):
        vars(late).update(attend=attention.optimized_attention, rope=comfy_kitchen.apply_rope)
        monkeypatch.setitem(sys.modules, "late", late)
        during = late.attend
    assert late.attend is attention.optimized_attention is not during
    assert late.rope is comfy_kitchen.apply_rope


MAIN = """
import json, os, sys
from pathlib import Path
from graft.host.headless import run_main
main = run_main(Path(sys.argv[1]), ["--cpu", "--base-directory", ".", "--cuda-device", "1", "--deterministic"])
print(json.dumps([dict(os.environ), "cuda_malloc" in sys.modules, main.server.PromptServer.__dict__.get("instance")]))
"""


def test_the_command_starts_comfyui_as_its_own_main_does_but_with_no_server(tmp_path):
    (kept := tmp_path / "temp/a preview.png").parent.mkdir()
    kept.touch()
    environment = with_import_path(install_pack(tmp_path))
    done = subprocess.run([sys.executable, "-c", MAIN, COMFYUI], env=environment, cwd=tmp_path, capture_output=True)
    assert not done.returncode, done.stderr[-2000:]
    variables, chose_allocator, server = json.loads(done.stdout.splitlines()[-1])
    assert variables["CUDA_VISIBLE_DEVICES"] == variables["HIP_VISIBLE_DEVICES"] == "1"
    assert variables["TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL"] == "1" and "CUBLAS_WORKSPACE_CONFIG" in variables
    assert chose_allocator and server is None and kept.exists()
    assert b"Torch already imported" not in done.stderr


@pytest.mark.parametrize(
    ("flags", "visible", "gpu"),
    [([], None, "1"), ([], "4,6", "6"), (["--cuda-device", "2,3"], "4,6", "3"), (["--cuda-device=all"], None, "1")],
)
def test_under_torchrun_each_rank_takes_one_of_the_gpus(flags, visible, gpu, monkeypatch):
    assert with_own_gpu(flags) == flags
    monkeypatch.setattr(os, "environ", {"LOCAL_RANK": "1"} | ({"CUDA_VISIBLE_DEVICES": visible} if visible else {}))
    assert with_own_gpu(["--fast", *flags]) == ["--fast", "--cuda-device", gpu]


def test_from_comfyui_0_42_the_server_gets_an_asset_manager_that_needs_no_database(monkeypatch):
    manager = types.SimpleNamespace(NoAssets=lambda args: ("no assets", args))
    monkeypatch.setitem(sys.modules, "app.assets.manager", manager)
    server = types.SimpleNamespace(PromptServer=lambda loop, asset_manager: asset_manager)
    assert headless.make_server(types.SimpleNamespace(server=server, args="flags"), None) == ("no assets", "flags")
