"""The templates, as API-format graphs with a note each. `dev.py generate` lays them out in the real editor."""

import json
from dataclasses import dataclass
from typing import Any

from bootstrap import ROOT
from harness import Graph, node

_STEPS = (
    "1. Put {what} in `ComfyUI/datasets/my_subject/`, each with its caption in a `.txt` of the same name.\n"
    "2. Check the model files, the `trigger`, the preview `prompts` and the `name`.\n"
    "3. Press Run. If it stops, Run continues it. The result is in `output/loras/`.\n\n"
)
_PROMPTS = "a photo of ohwx on a beach\nohwx reading in a library"


@dataclass(frozen=True)
class Template:
    graph: Graph
    note: str


def _checkpoint(name: str) -> Graph:
    return {"model": node("CheckpointLoaderSimple", ckpt_name=f"{name}.safetensors")}


def _unet(name: str) -> dict[str, Any]:
    return node("UNETLoader", unet_name=f"{name}.safetensors", weight_dtype="default")


def _parts(model: str, clip: str, kind: str, vae: str) -> Graph:
    text = node("CLIPLoader", clip_name=f"{clip}.safetensors", type=kind)
    if kind == "flux":
        text = node("DualCLIPLoader", clip_name1="clip_l.safetensors", clip_name2=f"{clip}.safetensors", type=kind)
    return {"model": _unet(model), "clip": text, "vae": node("VAELoader", vae_name=f"{vae}.safetensors")}


def _encoders(loaders: Graph) -> dict[str, Any]:
    return (
        {"clip": ["clip", 0], "vae": ["vae", 0]} if "clip" in loaders else {"clip": ["model", 1], "vae": ["model", 2]}
    )


def _load(folder: str = "my_subject", **changes: Any) -> dict[str, Any]:
    return node(
        "GraftLoadDataset", folder=folder, **{"trigger": "ohwx", "resolution": 1024, "role": "train", **changes}
    )


def _previews(loaders: Graph, size: int = 1024, **changes: Any) -> dict[str, Any]:
    return node(
        "GraftPreviewSettings", **_encoders(loaders), **{"prompts": _PROMPTS, "width": size, "height": size, **changes}
    )


def _training(
    loaders: Graph, steps: int, dataset: dict[str, Any], data: str = "encode", **sockets: dict[str, Any]
) -> Graph:
    links = {name: [name, 0] for name in sockets}
    return {
        **loaders,
        "load": dataset,
        "encode": node("GraftEncodeDataset", dataset=["load", 0], **_encoders(loaders)),
        **sockets,
        "train": node("GraftTrainLora", model=["model", 0], data=[data, 0], name="my_subject", steps=steps, **links),
    }


def _pictures(loaders: Graph, length: int, advice: str, size: int = 1024, **previews: Any) -> Template:
    graph = _training(loaders, length, _load(resolution=size), previews=_previews(loaders, size, **previews))
    return Template(graph, _STEPS.format(what="15 to 50 pictures") + advice)


def _changed(template: Template, nodes: Graph | None = None, **inputs: dict[str, Any]) -> Template:
    graph = template.graph | (nodes or {})
    return Template(
        {key: own | {"inputs": own["inputs"] | inputs.get(key, {})} for key, own in graph.items()}, template.note
    )


_SD15, _SDXL = _checkpoint("v1-5-pruned-emaonly-fp16"), _checkpoint("sd_xl_base_1.0")
_FLUX = _parts("flux1-dev", "t5xxl_fp16", "flux", "ae")
_KLEIN = _parts("flux-2-klein-base-4b", "qwen_3_4b", "flux2", "flux2-vae")
_QWEN = _parts("qwen_image_fp8_e4m3fn", "qwen_2.5_vl_7b_fp8_scaled", "qwen_image", "qwen_image_vae")
_WAN = _parts("wan2.2_t2v_high_noise_14B_fp8_scaled", "umt5_xxl_fp8_e4m3fn_scaled", "wan", "wan_2.1_vae")
_KARRAS: dict[str, Any] = {"cfg": 7, "sampler": "dpmpp_2m", "scheduler": "karras"}


def _unet_recipe(loaders: Graph, size: int, batch_size: int) -> Template:
    advice = "The text encoder trains too, for the first half. Load the result with Load LoRA, CLIP included."
    nodes = {
        "loss": node("GraftLossSettings", model=["model", 0], min_snr_gamma=5),
        "text": node("GraftTextSettings", clip=["model", 1], adapter_until=0.5),
    }
    links = {"loss": ["loss", 0], "text": ["text", 0], "batch_size": batch_size}
    return _changed(_pictures(loaders, 1500, advice, size, **_KARRAS), nodes, train=links)


def _turbo(loaders: Graph, length: int, helper: str, more_advice: str = "", **previews: Any) -> Template:
    """A step-distilled model. `helper` is its training adapter: a repository on Hugging Face, and a file in it."""
    repository, _, file = helper.rpartition("/")
    advice = (
        "Turbo needs its training adapter as `helper`, or it loses its speed. Put that file from "
        f"https://huggingface.co/{repository} in `models/loras/`. It is on in training only.{more_advice}"
    )
    adapter = node("GraftAdapterSettings", helper=f"{file}.safetensors")
    template = _pictures(loaders, length, advice, steps=8, cfg=1, **previews)
    return _changed(template, {"adapter": adapter}, train={"adapter": ["adapter", 0]})


def _krea2() -> Template:
    return _turbo(
        _parts("krea2_turbo_fp8_scaled", "qwen3vl_4b_fp8_scaled", "krea2", "qwen_image_vae"),
        2000,
        "ostris/krea2_turbo_training_adapter/krea2_turbo_training_adapter_v1",
        "\n\nOr train on Krea 2 Raw, with no `helper` and with 28 preview steps at cfg 4.",
    )


def _captioning() -> Template:
    caption = node("GraftCaptionDataset", dataset=["load", 0], clip=["clip", 0], instruction="person")
    graph = _changed(_krea2(), {"caption": caption}, encode={"dataset": ["caption", 0]}).graph
    note = (
        "1. Put 15 to 50 pictures in `ComfyUI/datasets/my_subject/`, or drop them on Load Dataset.\n"
        "2. Choose the `instruction` for what you train. Check the model files, the `trigger` and the `name`.\n"
        "3. Press Run. Krea 2's own text encoder writes the missing captions, and then it trains.\n\n"
        "To read the captions first, run Caption Dataset alone and open the Graft tab.\n\n"
        "`helper` is from https://huggingface.co/ostris/krea2_turbo_training_adapter and goes in `models/loras/`."
    )
    return Template(graph, note)


def _masking() -> Template:
    loaders = _KLEIN | {"remover": node("LoadBackgroundRemovalModel", bg_removal_name="birefnet.safetensors")}
    nodes = {
        "items": node("GraftDatasetItems", dataset=["load", 0]),
        "mask": node("RemoveBackground", bg_removal_model=["remover", 0], image=["items", 0]),
        "update": node("GraftUpdateDataset", items=["items", 2], masks=["mask", 0]),
    }
    advice = (
        "Each picture first gets a mask, so that its background counts a tenth. See them in the Graft tab.\n\n"
        "`birefnet.safetensors` is from https://huggingface.co/Comfy-Org/BiRefNet and goes in "
        "`models/background_removal/`."
    )
    return _changed(_pictures(loaders, 2000, advice, cfg=5), nodes, encode={"dataset": ["update", 0]})


def _practice() -> Template:
    graph = json.loads((ROOT / "practice" / "workflow.json").read_text("utf-8"))
    note = (
        "Press Run. It needs no download and no GPU, and takes about a minute.\n\nA tiny built-in model learns a "
        "toadstool, which it has never seen. The two pictures are the same prompt before and after."
    )
    return Template(graph, note)


def _wan() -> Template:
    clips = _load(resolution=512, frames=33, fps=16)
    loaders = _WAN | {"low model": _unet("wan2.2_t2v_low_noise_14B_fp8_scaled")}
    graph = _training(loaders, 1500, clips, previews=_previews(loaders, 512, frames=17, cfg=3.5))
    graph["train"]["inputs"]["low_noise_model"] = ["low model", 0]
    advice = "Each expert trains on its own noise levels, one after the other. Load each file onto its own model."
    return Template(graph, _STEPS.format(what="short videos or pictures") + advice)


def _dreambooth() -> Template:
    text = node(
        "GraftTextSettings", clip=["model", 1], adapter=False, token=True, token_start="person", token_until=0.5
    )
    sockets = {
        "text": text,
        "loss": node("GraftLossSettings", regularisation_weight=0.5),
        "previews": _previews(_SDXL, **_KARRAS),
    }
    graph = _training(_SDXL, 1200, _load(class_words="person"), "class", **sockets)
    drawing = {"count": 100, "role": "regularisation", "prompts": "a photo of a person", **_KARRAS}
    graph["class"] = node("GraftClassImages", model=["model", 0], data=["encode", 0], **_encoders(_SDXL), **drawing)
    advice = (
        "Captions are optional here. Put your subject's class in place of `person`, in all three nodes.\n\n"
        "In prompts, write `embedding:my_subject` for the trigger word, with the LoRA loaded."
    )
    return Template(graph, _STEPS.format(what="5 to 20 pictures") + advice)


def _slider() -> Template:
    drawing = {"count": 24, "role": "train", "prompts": "a portrait of a man\na portrait of a woman", **_KARRAS}
    ends = {"towards": "a portrait of an old person", "away": "a portrait of a young person", "distance": 2}
    graph = _SDXL | {
        "class": node("GraftClassImages", model=["model", 0], **_encoders(_SDXL), **drawing),
        "slider": node("GraftSliderPrompts", data=["class", 0], clip=["model", 1], **ends),
        "train": node("GraftTrainLora", model=["model", 0], data=["slider", 0], name="age_slider", rank=4, steps=500),
        "previews": _previews(_SDXL, prompts="a portrait of a sailor", **_KARRAS),
        "grid": _compare(["train", 4], "latest", "-1, -0.5, 0.5, 1"),
    }
    note = (
        "Needs no dataset. Type neutral prompts into Class Images and the two ends into Slider Prompts, and press "
        "Run.\n\nUse the result at positive and negative strengths."
    )
    return Template(graph, note)


def _compare(run: Any, checkpoints: str, strengths: str) -> dict[str, Any]:
    choice = {"run": run, "checkpoints": checkpoints, "strengths": strengths}
    return node("GraftCompareCheckpoints", model=["model", 0], previews=["previews", 0], **choice)


TEMPLATES = {
    "Practice": _practice(),
    "SD1.5": _unet_recipe(_SD15, 512, 4),
    "SDXL": _unet_recipe(_SDXL, 1024, 2),
    "Flux.1": _changed(
        _pictures(_FLUX, 2000, "It trains at 512, 768 and 1024 px together. An fp8 or GGUF model works too.", cfg=1),
        load={"more_resolutions": "512, 768"},
    ),
    "Flux.2 klein": _pictures(
        _KLEIN,
        2000,
        "Train on the base model. The result loads on the distilled one too.",
        cfg=5,
    ),
    "Qwen-Image": _pictures(_QWEN, 2500, "The model needs about 20 GB of RAM, and need not fit on the GPU."),
    "Qwen-Image-Edit pairs": Template(
        _training(
            _QWEN | {"model": _unet("qwen_image_edit_2511_fp8mixed")},
            2000,
            _load("my_edit/after", trigger="", control_folder="my_edit/before", caption_dropout=0),
        ),
        "1. Put the edited pictures in `ComfyUI/datasets/my_edit/after/`, each with its instruction in a `.txt`.\n"
        "2. Put the originals in `my_edit/before/`, under the same names.\n"
        "3. Type a `name`, and press Run. The result is in `output/loras/`.",
    ),
    "Krea 2": _krea2(),
    "Z-Image Turbo": _turbo(
        _parts("z_image_turbo_bf16", "qwen_3_4b", "lumina2", "ae"),
        2500,
        "ostris/zimage_turbo_training_adapter/zimage_turbo_training_adapter_v2",
        sampler="res_multistep",
    ),
    "Wan 2.2 video": _wan(),
    "Caption and train": _captioning(),
    "Mask and train": _masking(),
    "DreamBooth with a token": _dreambooth(),
    "Slider": _slider(),
    "Compare checkpoints": Template(
        _SDXL | {"previews": _previews(_SDXL, **_KARRAS), "grid": _compare("my_subject", "all", "0.7, 1")},
        "Load the model that the run trained on, choose the run, type some prompts, and press Run.\n\n"
        "To use a checkpoint in your own workflow, pick it in the Graft tab, or add Load Run Checkpoint.",
    ),
}
