"""Installing and starting Graft, and standing up to newer ComfyUI."""

import asyncio
import shutil
import subprocess
import sys
import tomllib

import comfy.cli_args
import comfy.ldm.flux.math
import comfy.ldm.modules.attention as attention
import comfyui_version
import help_pages
import kit
import pytest
from bootstrap import COMFYUI, ROOT

import graft
from graft.host import version

START = """
import asyncio, inspect, pkgutil, sys, time
optional = ["bitsandbytes", "prodigyopt", "schedulefree", "triton", "pillow_heif", "gguf", "pynvml"]
sys.modules.update(dict.fromkeys(optional))
folder = sys.argv[1]
sys.path.insert(0, ".")
sys.argv = ["main.py", "--cpu", "--base-directory", sys.argv[2]]
import main
loop = asyncio.new_event_loop()
if "asset_manager" in inspect.signature(main.server.PromptServer).parameters:
    main.server.PromptServer(loop, pkgutil.resolve_name("app.assets.manager:NoAssets")(main.args))
else:
    main.server.PromptServer(loop)
loop.run_until_complete(main.nodes.init_builtin_extra_nodes())
before, began = set(sys.modules), time.perf_counter()
assert loop.run_until_complete(main.nodes.load_custom_node(folder))
print(time.perf_counter() - began, sum(name.startswith("Graft") for name in main.nodes.NODE_CLASS_MAPPINGS))
print(*{name.partition(".")[0] for name in set(sys.modules) - before if not name.startswith(folder[:4])})
"""


def test_it_loads_under_any_folder_name_without_optional_packages_and_imports_nothing_heavy(tmp_path):
    folder = shutil.copytree(
        ROOT, tmp_path / "ComfyUI-Graft v1.0 (é)", ignore=shutil.ignore_patterns(".*", "__pycache__", "node_modules")
    )
    (tmp_path / "custom_nodes").mkdir()
    done = subprocess.run(
        [sys.executable, "-c", START, folder, tmp_path], cwd=COMFYUI, capture_output=True, encoding="utf-8"
    )
    assert not done.returncode, done.stderr[-2000:]
    figures, imported = done.stdout.split("\n")[-3:-1]
    assert int(figures.split()[1]) == len(help_pages.pages())
    assert set(imported.split()) - sys.stdlib_module_names <= {"blake3", "PIL", "regex"}  # older ComfyUI has regex


@pytest.mark.parametrize("found", ["0.29.9", "0.3.75"])
def test_an_old_comfyui_gets_one_clear_message(found, monkeypatch):
    monkeypatch.setattr(comfyui_version, "__version__", found)
    with pytest.raises(RuntimeError, match=rf"^Graft needs ComfyUI 0\.30\.0 or later, and this is {found}\. Update"):
        asyncio.run(graft.comfy_entrypoint())
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["comfy"]["requires-comfyui"]
    assert declared == ">=" + ".".join(map(str, version.OLDEST))


def test_the_help_pages_are_those_that_the_schemas_give():
    assert {path.name: path.read_text("utf-8") for path in ROOT.glob("web/docs/*")} == help_pages.pages()


def test_the_switches_of_newer_comfyui_are_set_for_a_run_and_put_back(monkeypatch):
    monkeypatch.setattr(comfy.cli_args.args, "disable_comfy_compiler", False, raising=False)
    seen = []
    monkeypatch.setattr(attention, "attention_pytorch", lambda *args, **options: seen.append(options))
    with kit.trainable(kit.model("ltxav")) as trainable:
        assert comfy.cli_args.args.disable_comfy_compiler
        comfy.ldm.flux.math.optimized_attention(None, None, None, 1, mask=None, preferred_attention="int8")
        trainable.context.denoiser.clean_latent(sample := kit.data("ltxav", 1).largest())
        assert trainable.context.denoiser.view.latent_shapes == list(sample.streams)
    assert seen == [{"mask": None}]
    assert not comfy.cli_args.args.disable_comfy_compiler
