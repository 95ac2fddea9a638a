"""Dataset Items and Update Dataset on a real server and under `graft run`, with a real captioner too."""

import json
import subprocess
import sys

import graphs
import pytest
import skimage.data
import small_models
from bootstrap import COMFYUI
from environment import install_pack, with_import_path
from harness import Server, node
from PIL import ExifTags, Image

pytestmark = pytest.mark.slow

# By file: one of scikit-image's photographs, and a word that only its caption has.
PHOTOGRAPHS = {
    "1.jpg": (skimage.data.coffee, "cup"),
    "2.webp": (skimage.data.chelsea, "cat"),
    "3.png": (skimage.data.astronaut, "woman"),
    "4.tiff": (lambda: skimage.data.stereo_motorcycle()[0], "motorcycle"),
    "5.jpg": (skimage.data.camera, "camera"),
}


def through(kind, name, **inputs):
    """Trains on a folder once a node of this kind has seen its pictures."""
    graph = graphs.training(name, steps=2) | {
        "load": node("GraftLoadDataset", folder=name, trigger="", repeats=1, resolution=64, role="train"),
        "items": node("GraftDatasetItems", dataset=["load", 0], per_round=2),
        "between": node(kind, image=["items", 0], **inputs),
        "update": node("GraftUpdateDataset", items=["items", 2], captions=["between", 0]),
    }
    graph["encode"]["inputs"]["dataset"] = ["update", 0]
    return graph


def test_a_real_model_captions_real_photographs_each_beside_its_own_file(tmp_path):
    (folder := tmp_path / "datasets/photos").mkdir(parents=True)
    for name, (photograph, _) in PHOTOGRAPHS.items():
        Image.fromarray(photograph()).save(folder / name)
    sideways = Image.Exif()
    sideways[ExifTags.Base.Orientation] = 6
    Image.fromarray(skimage.data.coffee()).transpose(Image.Transpose.ROTATE_90).save(folder / "1.jpg", exif=sideways)
    small_models.install(tmp_path, "smolvlm")
    graph = through("SmolVLM", "photos", prompt="Describe this picture in one sentence.", max_length=20)

    with Server(tmp_path) as server:
        assert server.run(graph)["train"]["text"] == ["loras/photos.safetensors"]
    captions = {name: (folder / name).with_suffix(".txt").read_text("utf-8") for name in PHOTOGRAPHS}
    for name, (_, word) in PHOTOGRAPHS.items():
        assert [other for other, caption in captions.items() if f" {word}" in caption] == [name], captions

    with Server(tmp_path) as server:
        outputs = server.run(graph)
    assert outputs["update"]["text"] == ["Captions: 0 written, 5 done before."]
    assert outputs["train"]["text"] == ["loras/photos.safetensors"]


def test_cancel_keeps_what_is_done_and_the_next_run_finishes(tmp_path):
    (folder := tmp_path / "datasets/many").mkdir(parents=True)
    for number in range(400):
        Image.new("RGB", (32, 32), (255, 0, number // 2)).save(folder / f"{number}.png")
    small_models.install(tmp_path, "annotators")
    graph = through("TagLater", "many", tagger=["tagger", 0], seed=0) | {"tagger": node("LoadTagger", name="")}
    with Server(tmp_path) as server:
        job = server.queue(graph)
        graphs.until(lambda: len(list(folder.glob("*.txt"))) > 4)
        server.post("/interrupt")
        with pytest.raises(RuntimeError, match="execution_interrupted"):
            server.wait(job)
        done = len(list(folder.glob("*.txt")))
        assert done < 400 and not (tmp_path / "output/graft/many").exists()
        reports = [shown["text"][0] for key, shown in server.run(graph).items() if key.startswith("update")]
    assert reports == [f"Captions: {400 - done} written, {done} done before."]


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_command_does_all_rounds_and_trains_once(ranks, tmp_path):
    (folder := tmp_path / "datasets/set").mkdir(parents=True)
    for number in range(7):
        Image.new("RGB", (64, 64), (255, 0, 20 * number)).save(folder / f"{number}.png")
        (folder / f"{number}.txt").write_text("a wall", "utf-8")
    environment = with_import_path(install_pack(tmp_path)) | {"COMFYUI_DIR": str(COMFYUI)}
    small_models.install(tmp_path, "annotators")
    graph = through("Tag", "set", tagger=["tagger", 0], seed=0) | {"tagger": node("LoadTagger", name="{}")}
    graph["update"]["inputs"]["caption_mode"] = "add after"
    (tmp_path / "workflow.json").write_text(json.dumps(graph), "utf-8")

    torchrun = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = ["-m", "graft", "run", "workflow.json", "--cpu", "--base-directory", "."]
    words = [sys.executable, *(torchrun if ranks > 1 else []), *command]
    done = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, timeout=600)
    assert not done.returncode, done.stderr[-3000:]
    assert [path.read_text("utf-8") for path in folder.glob("*.txt")] == ["a wall, red"] * 7
    assert [path.name for path in (tmp_path / "output/loras").iterdir()] == ["set.safetensors"]
