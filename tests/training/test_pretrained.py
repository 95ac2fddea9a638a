"""Real weights and real photographs: a DDPM that has seen only CIFAR-10 learns faces."""

import json

import ddpm
import kit
import numpy as np
import pytest
import skimage.data
import skimage.feature
import small_models
import torch
from harness import Server, node
from PIL import Image
from practice_kit import loss_on
from pretrained_tasks import TASKS
from safetensors.torch import load_file

from graft.adapters import ALGORITHMS
from graft.adapters.export import export
from graft.dataset.data import Data
from graft.host.encoding.latents import examples_from_latents
from graft.training.divergence import Diverged


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    base = tmp_path_factory.mktemp("pretrained")
    ddpm.write_faces(base / "datasets/faces", range(84))
    ddpm.write_faces(base / "datasets/held out", range(84, 100))
    small_models.install(base, "ddpm")
    with Server(base) as running:
        yield running


# The model reads no text, so any CLIP will do.
LOADERS = {
    "model": node("DDPM"),
    "practice": node("GraftPracticeModel"),
    "vae": node("VAELoader", vae_name="pixel_space"),
    "prompt": node("CLIPTextEncode", clip=["practice", 1], text=""),
}


def training(server, name, **changes):
    """With the node's own defaults for all that is not given."""
    inputs = server.get("/object_info/GraftTrainLora")["GraftTrainLora"]["input"]["required"]
    defaults = {key: options["default"] for key, (_, options) in inputs.items() if "default" in options}
    common = {"trigger": "", "repeats": 1, "resolution": 32}
    return LOADERS | {
        "faces": node("GraftLoadDataset", folder="faces", role="train", **common),
        "both": node("GraftLoadDataset", folder="held out", role="validation", dataset=["faces", 0], **common),
        "encode": node("GraftEncodeDataset", dataset=["both", 0], vae=["vae", 0], clip=["practice", 1]),
        "train": node("GraftTrainLora", model=["model", 0], data=["encode", 0], **defaults | {"name": name} | changes),
    }


def drawing(name, model, count, steps):
    sides = {"positive": ["prompt", 0], "negative": ["prompt", 0], "latent_image": ["empty", 0], "model": [model, 0]}
    settings = {"seed": 1, "steps": steps, "cfg": 1.0, "sampler_name": "euler", "scheduler": "simple", "denoise": 1.0}
    return {
        "grey": node("EmptyImage", width=32, height=32, batch_size=count, color=0x808080),
        "empty": node("VAEEncode", pixels=["grey", 0], vae=["vae", 0]),
        f"{name} latent": node("KSampler", **sides, **settings),
        f"{name} pictures": node("VAEDecode", samples=[f"{name} latent", 0], vae=["vae", 0]),
        name: node("SaveImage", images=[f"{name} pictures", 0], filename_prefix=name),
    }


def drawn_with(server, adapter, count, steps):
    """Pictures from the model alone, and from the saved file through the stock loader."""
    stock = node("LoraLoaderModelOnly", model=["model", 0], lora_name=f"{adapter}.safetensors", strength_model=1.0)
    graph = (
        LOADERS | {"lora": stock} | drawing("before", "model", count, steps) | drawing("after", "lora", count, steps)
    )
    outputs = server.run(graph)
    assert "not loaded" not in server.log.read_text("utf-8").lower()
    return [np.stack([Image.open(path) for path in server.images(outputs[key])]) for key in ("before", "after")]


def held_out_losses(server, name):
    lines = (server.base / f"output/graft/{name}/metrics.jsonl").read_bytes().splitlines()
    return [record["validation"] for record in map(json.loads, lines) if "validation" in record]


@pytest.mark.parametrize("algorithm", kit.slow_but(["LoRA"], ALGORITHMS))
def test_each_algorithm_lowers_the_loss_and_the_stock_loader_gives_what_was_trained(algorithm):
    model = ddpm.load()
    pixels = torch.tensor(np.stack([ddpm.face(0), ddpm.face(1)]))[:, None].expand(-1, 3, -1, -1)
    faces = Data(
        tuple(examples_from_latents([{"samples": pixels / 127.5 - 1}], [[[torch.zeros(1, 1, 1), {}]]], "train"))
    )
    with kit.trainable(model) as trainable:
        kit.attach(trainable, algorithm, 16, 0)
        items, trainer = kit.batch(trainable, faces, sigma=1.0), kit.trainer(trainable, 0)
        losses = [trainer.step(items) for _ in range(4)]
        sample, noisy = items[0].sample, items[0].sample.latent + items[0].noise
        trained, file = (
            kit.graft_denoised(trainable, sample, noisy, 1.0),
            export(trainable.network.adapters, noisy.dtype),
        )
    assert losses[-1] < losses[0]
    effect = kit.distance(kit.stock_denoised(model, sample, noisy, 1.0), trained)
    assert kit.distance(kit.stock_denoised(kit.apply_adapter(model, file), sample, noisy, 1.0), trained) < effect / 100


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_through_the_nodes_each_algorithm_learns_from_a_folder_and_load_lora_reads_it(algorithm, server):
    steps = 120 if algorithm == "LoHa" else 60  # a product of four small factors starts slowly
    server.run(training(server, algorithm, algorithm=algorithm, steps=steps))
    first, last = held_out_losses(server, algorithm)
    assert last < 0.995 * first
    before, after = drawn_with(server, algorithm, count=1, steps=4)
    assert np.abs(after.astype(float) - before).mean() > 1


def count_faces(pictures):
    """By OpenCV's frontal-face cascade, which scikit-image ships."""
    detector, found = skimage.feature.Cascade(skimage.data.lbp_frontal_face_cascade_filename()), 0
    for picture in pictures:
        large = np.pad(np.asarray(Image.fromarray(picture).convert("L").resize((96, 96))), 24, "edge")
        found += bool(detector.detect_multi_scale(large, 1.1, 1, (64, 64), (144, 144)))
    return found


@pytest.mark.slow
def test_with_default_settings_the_held_out_loss_falls_by_5_percent_and_the_samples_become_faces(server):
    server.run(training(server, "faces"))
    losses = held_out_losses(server, "faces")
    before, after = drawn_with(server, "faces", count=16, steps=30)
    Image.fromarray(np.vstack([np.hstack(before), np.hstack(after)])).save(server.base / "faces.png")
    print(f"Held-out loss: {losses}. Faces among 16: {count_faces(before)}, then {count_faces(after)}.")
    assert losses[-1] < 0.95 * losses[0]
    assert count_faces(before) <= 2 and count_faces(after) >= 8


@pytest.mark.slow
def test_a_rate_that_ruins_it_with_a_finite_loss_ends_the_run_at_its_last_good_state(base):
    task = TASKS["DDPM, faces"]
    with pytest.raises(Diverged, match="its last good state, is kept"):
        kit.train(task.load(), task.training_data(), rank=16, steps=300, learning_rate=6e-3)
    assert all(record["loss"] is not None for record in kit.records(base) if "loss" in record)
    kept = load_file(max(base.glob("output/graft/my_lora/checkpoints/*")))
    model = task.load()
    assert loss_on(kit.apply_adapter(model, kept), task.test_data()) < loss_on(model, task.test_data())
