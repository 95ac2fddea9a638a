"""Set-ups that crashed other trainers, through a real server."""

import json
import shutil

import pytest
import small_models
from harness import Server, node
from safetensors.torch import load_file

from graft import practice


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    base = tmp_path_factory.mktemp("recipes")
    small_models.install(base)
    shutil.copytree(practice.DATASET, base / "input/captioned")
    (base / "input/bare").mkdir()
    for path in sorted(practice.DATASET.glob("*.png"))[:12]:
        shutil.copy(path, base / "input/bare")
    with Server(base) as running:
        yield running


MODEL, CLIP, VAE = (["flux", slot] for slot in range(3))
SAMPLING = {"clip": CLIP, "vae": VAE, "width": 64, "height": 64, "steps": 2, "cfg": 1}


def load(folder, **more):
    return node(
        "GraftLoadDataset", folder=folder, **{"trigger": "ohwx", "repeats": 1, "resolution": 64, "role": "train"} | more
    )


def train(name, data, sockets, **changes):
    settings = {
        "algorithm": "LoRA",
        "rank": 4,
        "steps": 8,
        "batch_size": 1,
        "learning_rate": 0,
        "seed": 0,
        "save_every": 0,
    }
    links = {socket: [socket, 0] for socket in sockets}
    return node("GraftTrainLora", **{"model": MODEL, "data": [data, 0], "name": name} | settings | links | changes)


def common(dtype="float32", **dataset):
    return {
        "flux": node("SmallModel", family="flux", dtype=dtype),
        "load": load(**{"folder": "captioned"} | dataset),
        "encode": node("GraftEncodeDataset", dataset=["load", 0], vae=VAE, clip=CLIP),
        "class": node(
            "GraftClassImages",
            model=MODEL,
            data=["encode", 0],
            count=3,
            role="regularisation",
            prompts="a dog",
            **SAMPLING,
        ),
        "optimizer": node("GraftOptimizerSettings", optimizer="Prodigy"),
    }


def finished(server, graph, name):
    saved = server.run(graph)["train"]["text"]
    records = [
        json.loads(line)
        for line in (server.base / f"output/graft/{name}/metrics.jsonl").read_text("utf-8").splitlines()
    ]
    assert [record["step"] for record in records if record.get("loss")] == list(range(1, 9))
    tensors = load_file(server.base / "output" / saved[0])
    assert all(tensor.any() for key, tensor in tensors.items() if "lora_up" in key)
    return saved, tensors, records


def test_prior_preservation_with_a_token_that_stops_prodigy_and_attention_only(server):
    graph = common() | {
        "loss": node("GraftLossSettings", regularisation_weight=0.3),
        "text": node("GraftTextSettings", clip=CLIP, encoders="all", adapter=False, token=True, token_until=0.25),
        "adapter": node("GraftAdapterSettings", layers="attention"),
        "performance": node("GraftPerformanceSettings", recompute="every block"),
        "train": train("a", "class", ["loss", "text", "adapter", "performance", "optimizer"]),
    }
    saved, tensors, _ = finished(server, graph, "a")
    assert load_file(server.base / "output" / saved[1]).keys() == {"clip_l", "t5xxl"}
    assert not [key for key in tensors if "mlp" in key or "linear2" in key or "lora_unet" not in key]
    assert "a" in server.get("/embeddings")


def test_prior_preservation_at_batch_2_with_prodigy_previews_and_checkpoints(server):
    graph = common() | {
        "previews": node("GraftPreviewSettings", prompts="ohwx", **SAMPLING),
        "train": train("b", "class", ["optimizer", "previews"], batch_size=2, save_every=3),
    }
    _, _, records = finished(server, graph, "b")
    assert [record["step"] for record in records if "previews" in record] == [0, 3, 6, 8]
    assert len(list(server.base.glob("output/graft/b/checkpoints/*"))) == 3


def test_fp8_with_a_streamed_block_a_clip_adapter_adafactor_and_unfilled_datasets(server):
    graph = common("float8_e4m3fn", folder="", dataset=["second", 0]) | {
        "first": load("bare", class_words="dog"),
        "second": load("", dataset=["first", 0]),
        "optimizer": node("GraftOptimizerSettings", optimizer="Adafactor", warmup_steps=4),
        "performance": node("GraftPerformanceSettings", blocks_to_swap=1),
        "text": node("GraftTextSettings", clip=CLIP),
        "previews": node("GraftPreviewSettings", prompts="ohwx dog", **SAMPLING),
        "train": train("c", "encode", ["optimizer", "performance", "text", "previews"]),
        "grid": node(
            "GraftCompareCheckpoints",
            model=MODEL,
            previews=["previews", 0],
            run=["train", 4],
            checkpoints="all",
            strengths="1",
        ),
    }
    _, tensors, records = finished(server, graph, "c")
    assert "lora_te1_text_model_encoder_layers_0_self_attn_q_proj.alpha" in tensors
    assert [record["step"] for record in records if "previews" in record] == [0, 8]


def test_two_experts_train_from_one_graph(server):
    graph = common()
    for expert in ("high", "low"):
        graph[expert] = node("GraftLossSettings", expert=f"{expert} noise", model=MODEL)
        graph[f"train {expert}"] = train(expert, "encode", [], loss=[expert, 0], steps=2)
    outputs = server.run(graph)
    assert [outputs[f"train {e}"]["text"] for e in ("high", "low")] == [
        ["loras/high.safetensors"],
        ["loras/low.safetensors"],
    ]
