"""The route and the command that import a recipe."""

import asyncio
import json
import subprocess
import sys

import files
import pytest
import small_models
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from bootstrap import COMFYUI
from environment import install_pack, with_import_path
from harness import node
from recipe_kit import SAMPLES, from_file

from graft.cli import importing, main, workflow
from graft.nodes.routes import routes


def post(name, content):
    async def request():
        application = web.Application()
        application.add_routes(routes)
        async with TestClient(TestServer(application)) as client:
            reply = await client.post("/graft/import", params={"name": name}, data=content)
            return reply.status, await reply.text()

    return asyncio.run(request())


def test_the_route_gives_the_graph_the_note_and_the_downloads():
    status, text = post("job.yaml", (SAMPLES / "ai_toolkit.yaml").read_bytes())
    reply = json.loads(text)
    assert (status, reply["graph"]) == (200, from_file("ai_toolkit.yaml").graph)
    assert "### Mapped" in reply["note"]
    assert "\\[trigger\\]" in reply["note"]
    assert "flux1-dev.safetensors" in [download["name"] for download in reply["downloads"]]


def test_the_route_tells_a_bad_recipe_from_another_file():
    assert post("a.json", b"{}") == (200, "null")
    assert post("a.toml", b"network_dim = []\nseed = 'x'") == (422, "a.toml: seed should be a number, not 'x'.")


def test_the_command_writes_a_workflow_and_replaces_none_unasked(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(importing, "find_folders", lambda *_: None)  # ComfyUI is running already
    monkeypatch.chdir(tmp_path)

    def run(*flags):
        monkeypatch.setattr(sys, "argv", ["graft", "import", str(SAMPLES / "musubi.toml"), *flags])
        monkeypatch.setenv("COMFYUI_DIR", str(COMFYUI))
        with pytest.raises(SystemExit) as stopped:
            main.main()
        return stopped.value.code, "".join(capsys.readouterr())

    target = tmp_path / "musubi.workflow.json"
    code, output = run()
    assert (code, workflow.read(target)) == (0, from_file("musubi.toml").graph)
    assert output.startswith("musubi.toml is a recipe of musubi-tuner for Wan 2.2.")

    target.write_text("mine", "utf-8")
    code, output = run()
    assert (code, target.read_text("utf-8")) == (2, "mine")
    assert "--overwrite" in output
    assert run("--to", str(SAMPLES / "musubi.toml"), "--overwrite")[0] == 2
    assert run("--overwrite")[0] == 0
    assert "train" in workflow.read(target)


@pytest.mark.slow
def test_what_graft_import_writes_graft_run_trains(tmp_path):
    small_models.install(tmp_path, "small_loaders")
    rows = [node("CheckpointLoaderSimple", ckpt_name="mine.safetensors") | {"setup": "Illustrious", "part": ""}]
    files.write(tmp_path, {"small_loaders.json": json.dumps(rows), "models/checkpoints/mine.safetensors": b""})
    files.write(tmp_path / "datasets/towers", {"a.png": 1, "a.txt": "a tower"})
    environment = with_import_path(install_pack(tmp_path)) | {"COMFYUI_DIR": str(COMFYUI)}

    def graft(*words):
        command = [sys.executable, "-m", "graft", *words, "--base-directory", "."]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8")
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout

    graft("import", str(SAMPLES / "kohya_ss_lokr.json"), "--model", "mine.safetensors", "--dataset", "towers")
    saved = graft("run", "kohya_ss_lokr.workflow.json", "--cpu", "--set=steps=2", "--set=resolution=64")
    assert saved.strip().endswith("kohya_ss_lokr.safetensors")
    assert (tmp_path / "output/loras/kohya_ss_lokr.safetensors").is_file()
