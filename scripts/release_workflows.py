"""The workflows of the runs that release_fixtures.py keeps."""

from typing import Any

from harness import Graph, node

MODEL = ["practice", 0]
CLIP = ["practice", 1]
VAE = ["practice", 2]
TOADSTOOLS = ["practice", 3]
# These have one shape, so only their order tells their optimiser states apart.
TWO_LAYERS = "double_blocks.*.img_attn.proj"
ONE_LAYER = "double_blocks.0.img_attn.proj"
SAMPLING = {"clip": CLIP, "vae": VAE, "width": 32, "height": 32, "steps": 2, "cfg": 2.0}


def training(algorithm: str = "LoRA", rank: int = 1, **inputs: Any) -> Graph:
    """Eight steps on one layer of the practice model."""
    links = {"model": MODEL, "data": ["encode", 0], "adapter": ["adapter", 0], "performance": ["performance", 0]}
    settings = {"steps": 8, "batch_size": 2, "learning_rate": 0, "seed": 7, "save_every": 0}
    return {
        "practice": node("GraftPracticeModel"),
        "encode": node("GraftEncodeDataset", dataset=TOADSTOOLS, vae=VAE, clip=CLIP),
        "adapter": node("GraftAdapterSettings", include=ONE_LAYER),
        "performance": node("GraftPerformanceSettings", compile="never"),
        "train": node("GraftTrainLora", algorithm=algorithm, rank=rank, **links | settings | inputs),
    }


def connect(graph: Graph, socket: str, kind: str, **inputs: Any) -> None:
    graph[socket] = node(kind, **inputs)
    graph["train"]["inputs"][socket] = [socket, 0]


def read_from(graph: Graph, folder: str, **options: Any) -> None:
    required = {"trigger": "", "repeats": 1, "resolution": 32, "role": "train"}
    graph["load"] = node("GraftLoadDataset", folder=folder, **required | options)
    graph["encode"]["inputs"]["dataset"] = ["load", 0]


def algorithm_runs() -> dict[str, Graph]:
    def run(algorithm: str, rank: int, **adapter: Any) -> Graph:
        graph = training(algorithm, rank)
        read_from(graph, "plain")
        connect(graph, "adapter", "GraftAdapterSettings", **{"include": TWO_LAYERS} | adapter)
        return graph

    return {
        "lora": run("LoRA", 2, alpha=1.0, dropout=0.1),
        "lora_to_k": run("LoRA", 1, include="to_k", blocks="0, 2"),
        "loha": run("LoHa", 2, include=ONE_LAYER),
        "lokr_low_rank": run("LoKr", 2),
        "lokr_full": run("LoKr", 2, full_matrix=True),
        "dora": run("DoRA", 1),
        "oft": run("OFT", 2, constraint=1e-4),
        "boft": run("BOFT", 4, include=ONE_LAYER),
        "boft_rescale": run("BOFT", 2, include="", continue_from="rescaled.safetensors"),
    }


def optimizer_runs() -> dict[str, Graph]:
    def run(steps: int = 8, **optimizer: Any) -> Graph:
        graph = training(steps=steps)
        read_from(graph, "plain")
        connect(graph, "optimizer", "GraftOptimizerSettings", **optimizer)
        return graph

    return {
        "no_ema": run(ema=0, schedule="cosine", warmup_steps=2, accumulation=2, lora_plus=4.0),
        "prodigy": run(optimizer="Prodigy", steps=24),  # its first steps are hardly more than rounding
        "adafactor": run(optimizer="Adafactor"),
        "sgd": run(optimizer="SGD"),
    }


def text_runs() -> dict[str, Graph]:
    def run(**text: Any) -> Graph:
        graph = training()
        read_from(graph, "plain", trigger="ohwx")
        graph["clip"] = node("ExactTextEncoder")
        graph["encode"]["inputs"]["clip"] = ["clip", 0]
        connect(graph, "text", "GraftTextSettings", clip=["clip", 0], token=True, token_start="star", **text)
        return graph

    return {
        # The token has stopped when the run is cancelled, and the adapter stops two steps later.
        "text": run(token_until=0.25, adapter_until=0.75),
        # With nothing left to train in it, the text encoder is put away in the longer run's first step.
        "token": run(adapter=False, token_until=0.7),
    }


def data_runs() -> dict[str, Graph]:
    watched = training(validation_share=0.1, save_every=3)
    connect(watched, "optimizer", "GraftOptimizerSettings", ema=0.3)
    connect(watched, "previews", "GraftPreviewSettings", prompts="a toadstool on sky", **SAMPLING)

    masked = training()
    read_from(masked, "masked", flip=True, alpha_mask=True, shuffle_tags=True, caption_dropout=0.2)
    connect(masked, "loss", "GraftLossSettings", outside_mask=0.1)

    controls = training()
    read_from(controls, "plain", control_folder="controls", flip=True)

    video = training(model=["wan", 0], batch_size=1)
    video["wan"] = node("ExactVideoModel")
    video["encode"]["inputs"]["vae"] = ["wan", 1]
    read_from(video, "video", frames=5, clips="all")
    connect(video, "adapter", "GraftAdapterSettings", include="self_attn.v")

    drawing = {"model": MODEL, "count": 2, "prompts": "a red star on navy", **SAMPLING}
    regularised = training(data=["class", 0])
    read_from(regularised, "plain")
    regularised["class"] = node("GraftClassImages", data=["encode", 0], role="regularisation", **drawing)

    slider = training(data=["slider", 0])
    del slider["encode"]
    slider["class"] = node("GraftClassImages", role="train", **drawing)
    ends = {"towards": "a red star", "away": "a blue star", "distance": 1.0}
    slider["slider"] = node("GraftSliderPrompts", data=["class", 0], clip=CLIP, **ends)

    return {
        "validation_previews": watched,
        "masked_flipped": masked,
        "controls": controls,
        "video": video,
        "class_images": regularised,
        "slider": slider,
    }


def workflows() -> dict[str, Graph]:
    graphs = algorithm_runs() | optimizer_runs() | text_runs() | data_runs()
    for name, graph in graphs.items():
        graph["train"]["inputs"]["name"] = name
    return graphs
