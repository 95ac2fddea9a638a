"""What Export Adapter writes besides the weights: names, metadata, tokens and model cards."""

import io
import json
import shutil
import subprocess
import sys

import av
import comfy.sd
import editor
import graphs
import kit
import pytest
import torch
import zoo
from adapter_files import gap, graft_file, lora, mean, run_export, saved, stock_changes
from bootstrap import COMFYUI, ROOT
from environment import install_pack, with_import_path
from harness import Server, node
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from PIL import Image, PngImagePlugin
from safetensors.torch import load_file

from graft.adapters.export import AdapterFile
from graft.dataset.given import Sound
from graft.nodes.export import ExportAdapter
from graft.sampling.media import Media

RELEASED = ROOT / "tests/released/0.1.0"
SECRET = "jane_doe"


@pytest.fixture
def run(base):
    """As release 0.1.0 left it, with captions in its metadata. It gets a second checkpoint, and three previews."""
    folder = shutil.copytree(RELEASED / "finished/graft/token", base / "output/graft/token")
    for kind in ("checkpoints", "embeddings"):
        last = AdapterFile.read(folder / kind / "token_000008.safetensors")
        earlier = {key: tensor * 0.5 if tensor.ndim else tensor for key, tensor in last.tensors.items()}
        (folder / kind / "token_000004.safetensors").write_bytes(AdapterFile(earlier, last.metadata).content())

    (folder / "previews").mkdir()
    workflow = PngImagePlugin.PngInfo()
    workflow.add_text("workflow", SECRET)
    for colour in ("red", "green", "blue"):
        Image.new("RGB", (8, 8), colour).save(folder / f"previews/{colour}.png", pnginfo=workflow)
    add_previews(folder, "red.png", "green.png", "blue.png")
    return folder


def add_previews(folder, *names):
    record = {"step": 8, "previews": [{"file": name, "prompt": f"{SECRET} in {name}"} for name in names]}
    with (folder / "metrics.jsonl").open("a", encoding="utf-8") as file:
        print(json.dumps(record), file=file)


def paths(base, ui):
    return [base / "output" / name for name in ui["text"]]


def any_lora():
    return lora("lora_unet_blocks_0_q", (8, 8), 2, alpha=1)


def test_checkpoints_are_averaged_under_a_name_that_says_so_and_their_token_goes_with_them(run, base):
    tensors, ui = run_export(run="token", checkpoints="all")
    assert ui["text"] == [
        "loras/token_steps000004-000008_mean2.safetensors",
        "embeddings/token_steps000004-000008_mean2_token.safetensors",
    ]
    assert "write embedding:token_steps000004-000008_mean2_token" in " ".join(ui["notes"])
    (up,) = (tensor for key, tensor in tensors.items() if "lora_up" in key)
    assert up.shape[1] == 2

    adapter, token = map(AdapterFile.read, paths(base, ui))
    last = AdapterFile.read(run / "embeddings/token_000008.safetensors")
    assert gap(token.tensors, {key: 0.75 * tensor for key, tensor in last.tensors.items()}) < 1e-6
    assert token.metadata["trigger"] == adapter.metadata["modelspec.trigger_phrase"] == "ohwx"
    assert (adapter.metadata["ss_network_dim"], adapter.metadata["ss_network_alpha"]) == ("2", "1")
    assert "toadstool" not in json.dumps(adapter.metadata)


def test_a_finished_file_is_named_by_its_run_and_its_missing_token_is_named(base):
    file = AdapterFile.read(RELEASED / "finished/loras/token.safetensors")
    _, ui = run_export(saved(SECRET, file.tensors, file.metadata), dtype="bf16")
    assert ui["text"] == ["loras/token_step000008_bf16.safetensors"]
    assert f"{SECRET}.safetensors was trained with a token" in " ".join(ui["notes"])
    again = AdapterFile.read(base / "output" / ui["text"][0])
    _, ui = run_export(saved(SECRET, again.tensors, again.metadata), rank=1)
    assert ui["text"] == ["loras/token_step000008_rank1.safetensors"]


@pytest.mark.parametrize("card", ["Hugging Face", "Civitai"])
def test_no_file_holds_a_caption_a_prompt_a_workflow_or_a_sources_name(card, run, base):
    theirs = {"ss_output_name": SECRET, "ss_tag_frequency": json.dumps({f"10_{SECRET}": {SECRET: 1}})}
    _, ui = run_export(saved(SECRET, any_lora(), theirs), run="token", card=card, rank=1)
    assert len(ui["text"]) == 6
    for path in paths(base, ui):
        content = path.as_posix().encode() + path.read_bytes()
        assert SECRET.encode() not in content
        assert b"toadstool" not in content


def test_nothing_is_overwritten_and_the_same_export_is_not_written_twice(run, base):
    first = paths(base, run_export(run="token", name="x", card="Civitai")[1])
    contents = [path.read_bytes() for path in first]
    assert paths(base, run_export(run="token", name="x", card="Civitai")[1]) == first
    assert run_export(run="token", name="x", card="Civitai", previews="2")[1]["text"][2] == "cards/x_2/civitai.txt"
    assert run_export(run="token", name="x", strength=2)[1]["text"][0] == "loras/x_2.safetensors"
    assert [path.read_bytes() for path in first] == contents


def test_hugging_faces_own_library_reads_the_card(run, base):
    _, ui = run_export(
        run="token",
        card="Hugging Face",
        base_model="black-forest-labs/FLUX.1-dev",
        previews="3, 1",
        show_prompts=True,
        images=torch.ones(1, 8, 8, 3),
    )
    readme = paths(base, ui)[2]
    card = ModelCard.load(readme)
    assert (card.data.base_model, card.data["instance_prompt"]) == ("black-forest-labs/FLUX.1-dev", "ohwx")
    assert [one["text"] for one in card.data["widget"]] == ["-", f"{SECRET} in blue.png", f"{SECRET} in red.png"]
    colours = [Image.open(readme.parent / one["output"]["url"]).getpixel((0, 0)) for one in card.data["widget"]]
    assert colours == [(255, 255, 255), (0, 0, 255), (255, 0, 0)]
    for text in ("<Gallery />", "| Steps | 8 |", "| Learning rate | 0.00108 |", "| Optimiser | AdamW |", "embedding"):
        assert text in card.text
    assert [choice["chosen"] for choice in ui["choices"]] == [True, False, True]


def test_users_text_stays_text(base):
    trigger = "a: b\n---\nlicense: mit\n<script>x</script> [y](z) *w* `v` | &amp; Zoë"
    theirs = saved("theirs", any_lora(), {"ss_base_model_version": "a | b\n# c"})
    _, ui = run_export(theirs, name="../../<b>x_y_", trigger=trigger, card="Hugging Face")
    adapter, readme = paths(base, ui)
    assert (adapter.parent, readme.parent.parent) == (base / "output/loras", base / "output/cards")
    assert ".." not in "".join(ui["text"])

    card = ModelCard.load(readme)
    assert card.data["instance_prompt"] == " ".join(trigger.split())
    assert card.data.license is None
    blocks = [token for token in MarkdownIt().enable("table").parse(card.text) if token.type == "inline"]
    assert {child.type for block in blocks for child in block.children} == {"text"}
    texts = ["".join(child.content for child in block.children) for block in blocks]
    assert {adapter.stem, "a | b # c", f"Put this into the prompt: {' '.join(trigger.split())}"} < set(texts)


def test_civitais_fields_come_first_and_ai_toolkits_trigger_is_found(base):
    theirs = {"software": '{"name": "ai-toolkit"}', "ss_tag_frequency": '{"1_ohwx": {"ohwx": 1}}'}
    _, ui = run_export(saved("theirs", any_lora(), theirs), card="Civitai", base_model="Flux.1 D", name="cat")
    lines = paths(base, ui)[1].read_text("utf-8").splitlines()
    assert lines[:4] == ["Name: cat", "Type: LoRA", "Base model: Flux.1 D", "Trigger words: ohwx"]


def test_an_alpha_that_only_diffusers_applies_is_named():
    config = json.dumps({"transformer.r": 2, "transformer.lora_alpha": 1})
    _, ui = run_export(saved("theirs", any_lora(), {"lora_adapter_metadata": config}))
    assert "theirs.safetensors has an alpha in its metadata" in " ".join(ui["notes"])


def decoded(path, kind):
    with av.open(path) as container:
        return [frame.to_ndarray().tobytes() for frame in container.decode(**{kind: 0})]


def test_clips_and_sounds_lose_their_tags_and_nothing_else(run, base):
    frames = [Image.new("RGB", (16, 16), colour) for colour in ("red", "blue")]
    sound = Sound(torch.linspace(0, 900, 8000).sin()[None], 16000)
    frames[0].save(run / "previews/a.webp", save_all=True, append_images=frames[1:], xmp=SECRET.encode())
    for name, media in (("a.mp4", Media(frames, 4, sound)), ("a.flac", Media([], 4, sound))):
        with av.open(io.BytesIO(media.file().content)) as source, av.open(run / "previews" / name, "w") as target:
            target.metadata["comment"] = SECRET
            copies = [target.add_stream_from_template(stream) for stream in source.streams]
            for packet in (packet for packet in source.demux() if packet.size):
                packet.stream = copies[packet.stream.index]
                target.mux(packet)
    add_previews(run, "a.webp", "a.mp4", "a.flac")

    webp, mp4, flac = paths(base, run_export(run="token", card="Civitai")[1])[3:]
    for copy in (webp, mp4, flac):
        assert SECRET.encode() in (run / f"previews/a{copy.suffix}").read_bytes()
        assert SECRET.encode() not in copy.read_bytes()
    with Image.open(webp) as clip:
        assert clip.n_frames == 2
    for copy, kind in ((mp4, "video"), (mp4, "audio"), (flac, "audio")):
        assert decoded(copy, kind) == decoded(run / f"previews/a{copy.suffix}", kind)
    with av.open(flac) as container:
        assert container.duration == av.time_base // 2


def test_the_node_runs_again_only_when_a_source_or_a_result_has_changed(run, base):
    def fingerprint():
        return ExportAdapter.fingerprint_inputs(run="token", checkpoints="latest")

    before = fingerprint()
    written = paths(base, run_export(run="token")[1])
    assert fingerprint() == before
    written[1].unlink()
    after = fingerprint()
    assert before != after == fingerprint()
    (run / "checkpoints/token_000008.safetensors").unlink()
    assert fingerprint() != after


def command(base, *words):
    environment = with_import_path(install_pack(base)) | {"COMFYUI_DIR": str(COMFYUI)}
    words = [sys.executable, "-m", "graft", "export", "--base-directory", base, *words]
    return subprocess.run(words, cwd=base, env=environment, capture_output=True, encoding="utf-8")


@pytest.mark.slow
def test_the_command_writes_what_the_node_does(run, base, tmp_path):
    shutil.copytree(base / "output", tmp_path / "output")
    _, ui = run_export(run="token", checkpoints="4, 8", rank=1, card="Hugging Face", previews="2")
    done = command(tmp_path, "--run=token", "--checkpoints=4,8", "--rank=1", "--card=huggingface", "--previews=2")
    assert done.stdout.splitlines() == [str(path) for path in paths(tmp_path, ui)], done.stderr
    assert done.stderr.splitlines() == ui["notes"]
    assert kit.same_tensors(*(load_file(paths(root, ui)[0]) for root in (base, tmp_path)))

    for words, message in ((["none.safetensors"], "none.safetensors is no file"), (["--rank=-1"], "--rank cannot")):
        done = command(tmp_path, *words)
        assert done.returncode == 2
        assert message in done.stderr


@pytest.mark.slow
def test_the_command_converts_keys_with_a_models_file(loras, tmp_path):
    zoo.save("flux", tmp_path / "flux.safetensors")
    model = comfy.sd.load_diffusion_model(str(tmp_path / "flux.safetensors"))
    files = [graft_file(model, seed=seed, include="attn") for seed in range(2)]
    names = [loras / saved(f"given_{number}", file) for number, file in enumerate(files)]
    done = command(tmp_path, *names, "--keys=diffusers", "--model=flux.safetensors")
    assert done.returncode == 0, done.stderr
    tensors = load_file(done.stdout.strip())
    assert all(key.startswith("transformer.") for key in tensors)
    assert gap(stock_changes(model, tensors), mean(*(stock_changes(model, file) for file in files))) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("vue", [False, True])
def test_in_the_editor_files_download_previews_are_chosen_and_a_deleted_file_is_made_again(vue, chromium, tmp_path):
    with Server(tmp_path) as server:
        server.run(graphs.with_previews(graphs.training("Zoë", steps=2), "a toadstool\na tree\na cup", steps=2))
        page = editor.open_editor(chromium, server, vue, (1440, 900))
        graph = {"1": node("GraftExportAdapter", run="Zoë", checkpoints="latest", rank=2, card="Hugging Face")}
        page.evaluate("graph => app.loadApiJson(graph, 'export')", graph)
        page.evaluate("() => { app.graph.nodes[0].setPos(400, 130); app.canvas.ds.reset() }")
        queue = page.get_by_test_id("queue-button")
        queue.click()

        def download(name):
            with page.expect_download() as started:
                page.get_by_role("link", name=name).click()
            assert started.value.suggested_filename == name
            return started.value.path().read_bytes()

        file = tmp_path / "output/loras/Zoë_step000002_rank2.safetensors"
        assert download(file.name) == file.read_bytes()
        assert download("README.md").count(b"url: ") == 3

        page.get_by_role("checkbox", name="Preview 2").uncheck()
        queue.click()
        page.get_by_role("link", name="example_3.png").wait_for(state="detached")
        assert download("README.md").count(b"url: ") == 2

        file.unlink()
        queue.click()
        assert graphs.until(file.exists, 30)
