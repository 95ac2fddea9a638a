"""Through the HTTP API of a real ComfyUI server."""

import shutil

import demo
import numpy as np
import pytest
import skimage.data
import zoo
from harness import Server, node
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file

PHOTOGRAPHS = ["astronaut", "coffee", "chelsea", "rocket", "camera"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    base = tmp_path_factory.mktemp("server")
    for folder in ("models/vae", "models/diffusion_models", "models/text_encoders", "input/photos"):
        (base / folder).mkdir(parents=True)
    vae = hf_hub_download("stabilityai/sd-vae-ft-mse", "diffusion_pytorch_model.safetensors")
    shutil.copy(vae, base / "models/vae/vae.safetensors")
    zoo.save("sd15", base / "models/diffusion_models/sd15.safetensors")
    zoo.save_clip_l(base / "models/text_encoders/clip_l.safetensors")
    for name in PHOTOGRAPHS:
        picture = Image.fromarray(getattr(skimage.data, name)())
        (picture.rotate(90, expand=True) if name == "rocket" else picture).save(base / f"input/photos/{name}.jpg")
        (base / f"input/photos/{name}.txt").write_text(f"a photograph of the {name}", "utf-8")
    with Server(base) as running:
        yield running


LOADERS = {
    "model": node("UNETLoader", unet_name="sd15.safetensors", weight_dtype="default"),
    "clip": node("CLIPLoader", clip_name="clip_l.safetensors", type="stable_diffusion"),
    "vae": node("VAELoader", vae_name="vae.safetensors"),
    "prompt": node("CLIPTextEncode", clip=["clip", 0], text="ohwx, a photograph"),
}


def train(name, data="encode", model="model", **changes):
    settings = {"algorithm": "LoRA", "rank": 4, "steps": 6, "batch_size": 2, "learning_rate": 1e-2, "seed": 0}
    return node("GraftTrainLora", model=[model, 0], data=[data, 0], name=name, **settings | {"save_every": 4} | changes)


def photographs(folder="photos"):
    return LOADERS | {
        "load": node("GraftLoadDataset", folder=folder, trigger="ohwx", repeats=2, resolution=128, role="train"),
        "encode": node("GraftEncodeDataset", dataset=["load", 0], vae=["vae", 0], clip=["clip", 0]),
    }


def generate(name, model):
    inputs = {"positive": ["prompt", 0], "negative": ["prompt", 0], "latent_image": ["empty", 0], "model": model}
    settings = {"seed": 1, "steps": 3, "cfg": 1.0, "sampler_name": "euler", "scheduler": "normal", "denoise": 1.0}
    return {
        "empty": node("EmptyLatentImage", width=64, height=64, batch_size=1),
        f"{name} latent": node("KSampler", **inputs, **settings),
        f"{name} picture": node("VAEDecode", samples=[f"{name} latent", 0], vae=["vae", 0]),
        name: node("SaveImage", images=[f"{name} picture", 0], filename_prefix=name),
    }


def pixels(server, output):
    return np.asarray(Image.open(server.images(output)[0]), float)


def test_photographs_train_sd15_and_the_stock_nodes_use_the_result(server):
    graph = photographs() | {
        "train": train("photos"),
        "plot": node("LossGraphNode", loss=["train", 2], filename_prefix="loss"),
        "copy": node("SaveLoRA", lora=["train", 1], steps=["train", 3], prefix="copy"),
        "apply": node("LoraModelLoader", model=["model", 0], lora=["train", 1], strength_model=1.0, bypass=False),
    }
    first = server.run(graph | generate("direct", ["train", 0]) | generate("applied", ["apply", 0]))
    assert first["train"]["text"] == ["loras/photos.safetensors"]
    assert "Buckets (3)" in server.log.read_text("utf-8")
    saved = load_file(server.base / "output/loras/photos.safetensors")
    assert saved.keys() == load_file(next(server.base.glob("output/copy_6_steps*"))).keys()

    stock = node("LoraLoaderModelOnly", model=["model", 0], lora_name="photos.safetensors", strength_model=1.0)
    second = server.run(LOADERS | {"lora": stock} | generate("loaded", ["lora", 0]) | generate("plain", ["model", 0]))
    loaded = pixels(server, second["loaded"])
    assert np.array_equal(loaded, pixels(server, first["direct"]))
    assert np.array_equal(loaded, pixels(server, first["applied"]))
    assert np.abs(loaded - pixels(server, second["plain"])).mean() > 2
    assert "not loaded" not in server.log.read_text("utf-8").lower()


def test_a_name_in_use_gets_a_number_and_nothing_is_overwritten(server):
    file = server.base / "output/loras/taken.safetensors"
    file.parent.mkdir(exist_ok=True, parents=True)
    file.write_bytes(b"somebody's work")
    outputs = server.run(photographs() | {"train": train("taken", steps=1)})
    assert outputs["train"]["text"] == ["loras/taken_2.safetensors"]
    assert file.read_bytes() == b"somebody's work"


def test_the_node_runs_again_only_when_the_folder_is_edited(server):
    folder = shutil.copytree(server.base / "input/photos", server.base / "datasets/edited")
    graph = photographs("edited") | {"train": train("edited", steps=1)}
    assert [server.run(graph)["train"]["text"] for _ in range(2)] == [["loras/edited.safetensors"]] * 2
    (folder / "coffee.txt").write_text("tea", "utf-8")
    assert server.run(graph)["train"]["text"] == ["loras/edited_2.safetensors"]


@pytest.mark.slow
def test_a_cache_deleted_between_runs_is_filled_again(server):
    server.run(photographs() | {"train": train("cached", steps=1)})
    shutil.rmtree(server.base / "user/__graft_cache")
    assert server.run(photographs() | {"train": train("uncached", steps=1)})["train"]["text"]


def test_pictures_and_latents_from_comfyuis_own_dataset_nodes_train(server):
    folder = server.base / "input/small"
    folder.mkdir()
    for name, size in [("coffee", (96, 64)), ("rocket", (64, 64))]:
        Image.open(server.base / f"input/photos/{name}.jpg").resize(size).save(folder / f"{name}.png")
        (folder / f"{name}.txt").write_text(name, "utf-8")
    graph = LOADERS | {
        "files": node("LoadImageTextDataSetFromFolder", folder="small"),
        "make": node("MakeTrainingDataset", images=["files", 0], texts=["files", 1], vae=["vae", 0], clip=["clip", 0]),
        "store": node(
            "SaveTrainingDataset", latents=["make", 0], conditioning=["make", 1], folder_name="kept", shard_size=9
        ),
        "made": node("GraftDatasetFromLatents", latents=["make", 0], conditioning=["make", 1], role="train"),
        "images": node(
            "GraftDatasetFromImages", images=["files", 0], captions=["files", 1], role="train", caption_dropout=0
        ),
        "encode": node("GraftEncodeDataset", dataset=["images", 0], vae=["vae", 0], clip=["clip", 0]),
        "first": train("made", "made"),
        "second": train("encoded"),
    }
    server.run(graph)
    stored = node("GraftDatasetFromLatents", latents=["read", 0], conditioning=["read", 1], role="train")
    server.run(
        LOADERS
        | {
            "read": node("LoadTrainingDataset", folder_name="kept"),
            "stored": stored,
            "train": train("stored", "stored"),
        }
    )
    made, *others = (load_file(server.base / f"output/loras/{n}.safetensors") for n in ("made", "encoded", "stored"))
    for other in others:
        assert all(np.allclose(made[key], other[key], atol=1e-4) for key in made)


def test_a_missing_folder_is_an_error_that_says_where_graft_looked(server):
    with pytest.raises(
        RuntimeError, match=r"GraftLoadDataset: Could not find nowhere in ComfyUI's datasets or input folder"
    ):
        server.run(photographs("nowhere") | {"train": train("never")})


def test_every_widget_has_a_default_and_a_tooltip(server):
    nodes = {name: info for name, info in server.get("/object_info").items() if name.startswith("Graft")}
    assert len(nodes) >= 7
    for info in nodes.values():
        assert info["category"] == "graft"
        for kind, options in (info["input"].get("required", {}) | info["input"].get("optional", {})).values():
            assert options["tooltip"]
            is_widget = kind in ("INT", "FLOAT", "STRING", "BOOLEAN", "COMBO") and not options.get("forceInput")
            assert "default" in options or not is_widget
    assert nodes["GraftTrainLora"]["input"]["required"]["seed"][1]["control_after_generate"] == "fixed"


@pytest.mark.slow
def test_the_demo_writes_an_adapter_and_a_picture(tmp_path):
    demo.main(tmp_path)
    assert load_file(tmp_path / "toadstool.safetensors")
    assert Image.open(tmp_path / "before-and-after.png").width > 600
