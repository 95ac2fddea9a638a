"""The templates, as API-format graphs with a note each. docs/templates.md says whose settings each follows.

In a note, an input's name is in bold, and has to be in view. The Vue renderer draws code spans illegibly.
"""

import json
from dataclasses import dataclass, replace
from typing import Any, Self

from bootstrap import ROOT

from graft.recipes.graphs import Graph, Node, node
from graft.recipes.models import MODELS
from graft.sampling.settings import AUTOMATIC

_PICTURES = "15 to 50 pictures"
_CLIPS = "10 to 40 short videos"
_SUBJECT_PROMPTS = "a photo of [trigger] on a beach\n[trigger] reading in a library"
_CLIP_PROMPT = "[trigger] walking along a beach"
_FROM_THE_DATASET = ""  # with no prompts, previews are of the dataset's own samples
_THREE_SIZES = {"resolution": 1024, "more_resolutions": "512, 768"}
_RUN = "3. Press Run. If it stops, Run continues it. Load LoRA then lists the result."
_PROMPTS = "The text box on Model and settings has the **prompts** for previews."


@dataclass(frozen=True)
class Template:
    graph: Graph
    note: str
    model: str = ""  # its key in MODELS

    def with_nodes(self, **nodes: Node) -> Self:
        return replace(self, graph=self.graph | nodes)

    def with_inputs(self, key: str, /, **inputs: Any) -> Self:
        old = self.graph[key]
        return self.with_nodes(**{key: old | {"inputs": old["inputs"] | inputs}})

    def with_settings(self, **sockets: Node) -> Self:
        """Each node goes to the socket of its name on Train LoRA."""
        return self.with_nodes(**sockets).with_inputs("train", **{name: [name, 0] for name in sockets})

    def with_noise_levels(self, distribution: str, **more: Any) -> Self:
        return self.with_settings(loss=node("GraftLossSettings", distribution=distribution, **more))


def _exposing(own: Node, *names: str, **labels: str) -> Node:
    """These inputs are shown on the subgraph that the node goes into."""
    return own | {"_meta": {"exposed": {name: name for name in names} | labels}}


def _previews(model: str, prompts: str, **more: Any) -> Node:
    """They have the size of the training pictures."""
    row = MODELS[model]
    inputs = {**row.encoder_links, **AUTOMATIC, **row.sampling, "prompts": prompts, **more}
    return node("GraftPreviewSettings", **inputs)


def _steps(what: str) -> str:
    return (
        f"1. Drop {what} on Load Dataset, or type their **folder**. Open gallery shows them and their captions.\n"
        "2. Type a **trigger**, the word that will call up what is learnt, and a **name** for the file.\n"
        f"{_RUN}\n\n{_PROMPTS}"
    )


def _training(model: str, rank: int, steps: int, note: str, dataset: dict[str, Any], previews: Node) -> Template:
    row = MODELS[model]
    graph = row.loaders | {
        "load": node("GraftLoadDataset", **{"folder": "my_subject", "trigger": "ohwx", **dataset}),
        "encode": node("GraftEncodeDataset", dataset=["load", 0], **row.encoder_links, **row.encoding),
        "train": node(
            "GraftTrainLora", **row.model_links, data=["encode", 0], name="my_subject", rank=rank, steps=steps
        ),
    }
    if row.needs_comfyui:
        note = f"This needs ComfyUI {row.needs_comfyui} or later.\n\n{note}"
    return Template(graph, note.strip(), model).with_settings(previews=previews)


def _pictures(model: str, rank: int, steps: int, advice: str = "", what: str = _PICTURES, **dataset: Any) -> Template:
    note = f"{_steps(what)}\n\n{advice}"
    return _training(model, rank, steps, note, dataset or _THREE_SIZES, _previews(model, _SUBJECT_PROMPTS))


def _unet(model: str, resolution: int, batch_size: int, advice: str = "", **dataset: Any) -> Template:
    advice = f"The text encoder trains too, so use Load LoRA with CLIP. {advice}"
    template = _pictures(model, 32, 1500, advice, resolution=resolution, **dataset)
    return template.with_inputs("train", batch_size=batch_size).with_settings(
        loss=node("GraftLossSettings", min_snr_gamma=5),
        text=node("GraftTextSettings", clip=MODELS[model].encoder_links["clip"], adapter_until=0.5),
    )


def _illustrious() -> Template:
    template = _unet("Illustrious", 1024, 2, "Write captions as tags, with commas.", shuffle_tags=True)
    return template.with_inputs("previews", prompts="[trigger], solo, beach, smile\n[trigger], solo, library, reading")


def _turbo(model: str) -> Template:
    advice = "The **helper** is on in training only. Without it, Turbo would lose its speed."
    return _pictures(model, 32, 3000, advice).with_settings(
        adapter=node("GraftAdapterSettings", helper=MODELS[model].helper)
    )


def _edits(model: str, **dataset: Any) -> Template:
    note = (
        "1. Put the edited pictures in a folder, each with its instruction as its caption. Put the originals in a "
        "subfolder named control, under the same names.\n"
        f"2. Drop that folder on Load Dataset, or type it as the **folder**. Type a **name** for the file.\n{_RUN}\n\n"
        "With no **prompts** in the text box, previews are edits of the dataset's own originals."
    )
    dataset = {"folder": "my_edit", "trigger": "", "caption_dropout": 0, **dataset}
    template = _training(model, 16, 3000, note, dataset, _previews(model, _FROM_THE_DATASET))
    return template.with_inputs("train", name="my_edit").with_noise_levels("weighted")


def _video(
    model: str, rank: int, steps: int, frames: int, advice: str, resolution: int = 512, prompts: str = _CLIP_PROMPT
) -> Template:
    note = f"{_steps(_CLIPS)}\n\nIt learns from the first {frames} frames of each video. {advice}"
    dataset = {"resolution": resolution, "frames": frames}
    return _training(model, rank, steps, note, dataset, _previews(model, prompts, frames=frames))


def _wan_experts(model: str, advice: str, prompts: str = _CLIP_PROMPT) -> Template:
    advice = f"{advice} Each of the two models gets a file of its own, one after the other."
    template = _video(model, 32, 1000, 41, advice, prompts=prompts).with_noise_levels("even", shift=1)
    return template.with_nodes(
        model=_exposing(template.graph["model"], unet_name="high noise"),
        low_noise_model=_exposing(template.graph["low_noise_model"], unet_name="low noise"),
    )


def _music() -> Template:
    note = f"{_steps('10 to 20 songs')}\n\nA song's words go beside it, in a text file such as song.lyrics.txt."
    previews = _previews("ACE-Step 1.5", "[trigger], an upbeat instrumental", seconds=30)
    return _training("ACE-Step 1.5", 32, 3000, note, {}, previews)


def _captioning() -> Template:
    advice = (
        "Krea 2's own text encoder first writes the missing captions. Choose the **instruction** for what you train. "
        "You can read and mend them in the gallery."
    )
    caption = node("GraftCaptionDataset", dataset=["load", 0], clip=["clip", 0], instruction="person")
    template = _pictures("Krea 2", 32, 3000, advice).with_nodes(caption=_exposing(caption, "instruction"))
    return template.with_inputs("encode", dataset=["caption", 0])


def _masking() -> Template:
    advice = "Each picture first gets a mask, so that its background counts a tenth. The gallery shows the masks."
    template = _pictures("Flux.2 klein", 32, 3000, advice).with_noise_levels("weighted")
    return template.with_nodes(
        remover=node("LoadBackgroundRemovalModel", bg_removal_name="birefnet.safetensors"),
        items=node("GraftDatasetItems", dataset=["load", 0]),
        mask=node("RemoveBackground", bg_removal_model=["remover", 0], image=["items", 0]),
        update=node("GraftUpdateDataset", items=["items", 2], masks=["mask", 0]),
    ).with_inputs("encode", dataset=["update", 0])


def _searching() -> Template:
    advice = (
        "The run first tries learning rates, and stops when it no longer improves. To compare more, list "
        "**ranks** such as 8, 32 or **algorithms** such as LoRA, LoKr."
    )
    search = _exposing(node("GraftSearchSettings", ranks="", algorithms=""), "ranks", "algorithms")
    return _pictures("Flux.2 klein", 32, 3000, advice).with_noise_levels("weighted").with_settings(search=search)


def _class_images(count: int, role: str, prompts: Any, **more: Any) -> Node:
    sdxl = MODELS["SDXL"]
    inputs = {"count": count, "role": role, "prompts": prompts, "width": 1024, "height": 1024, **more}
    return node("GraftClassImages", **sdxl.model_links, **sdxl.encoder_links, **sdxl.sampling, **inputs)


def _dreambooth() -> Template:
    advice = (
        "Type your subject's **class**, such as woman or dog. Captions are optional. In your own prompts, write "
        "embedding: and the file's name for the trigger."
    )
    kind = ["kind", 0]
    text = node("GraftTextSettings", clip=["model", 1], adapter=False, token=True, token_start=kind, token_until=0.5)
    template = _pictures("SDXL", 16, 1200, advice, "5 to 20 pictures", class_words=kind).with_nodes(
        kind=node("PrimitiveString", value="person") | {"_meta": {"title": "class"}},
        prompt=node("StringConcatenate", string_a="a photo of a", string_b=kind, delimiter=" "),
        drawn=_class_images(100, "regularisation", ["prompt", 0], data=["encode", 0]),
    )
    loss = node("GraftLossSettings", regularisation_weight=0.5)
    return template.with_inputs("train", data=["drawn", 0]).with_settings(text=text, loss=loss)


def _grid(run: Any, checkpoints: str, strengths: str) -> Node:
    choice = {"run": run, "checkpoints": checkpoints, "strengths": strengths}
    return node("GraftCompareCheckpoints", model=["model", 0], previews=["previews", 0], **choice)


def _slider() -> Template:
    neutral = "a portrait of a man\na portrait of a woman"
    ends = {"towards": "a portrait of an old person", "away": "a portrait of a young person", "distance": 2}
    slider = node("GraftSliderPrompts", data=["drawn", 0], clip=["model", 1], **ends)
    graph = MODELS["SDXL"].loaders | {
        "drawn": _exposing(_class_images(24, "train", neutral), "prompts"),
        "slider": _exposing(slider, "towards", "away"),
        "train": node("GraftTrainLora", model=["model", 0], data=["slider", 0], name="age_slider", rank=4, steps=500),
        "grid": _grid(["train", 4], "latest", "-1, -0.5, 0.5, 1"),
    }
    note = (
        "It needs no pictures.\n\n"
        "1. Type neutral **prompts**, and the slider's two ends: **towards** and **away**.\n"
        f"2. Type a **name** for the file.\n{_RUN}\n\nUse it at positive and negative strengths."
    )
    return Template(graph, note, "SDXL").with_settings(previews=_previews("SDXL", neutral))


def _comparing() -> Template:
    nodes = {"previews": _previews("SDXL", _SUBJECT_PROMPTS), "grid": _grid("my_subject", "all", "0.7, 1")}
    note = (
        "1. Choose the **run**, and the model that it trained on.\n"
        "2. Type some **prompts**, and press Run.\n\n"
        "For a model that is not one checkpoint file, add Compare Checkpoints to the workflow that trained it."
    )
    return Template(MODELS["SDXL"].loaders | nodes, note, "SDXL")


def _practice() -> Template:
    graph = json.loads((ROOT / "practice" / "workflow.json").read_text("utf-8"))
    for key in ("before", "after"):
        graph[key] |= {"_meta": {"title": key.title()}}
    note = (
        "Press Run. It needs no download and no GPU, and takes about a minute.\n\nA tiny built-in model learns a "
        "toadstool, which it has never seen. Before and After are the same prompt, without and with the new LoRA."
    )
    encoders = {"clip": ["practice", 1], "vae": ["practice", 2]}
    previews = node("GraftPreviewSettings", **encoders, **AUTOMATIC, prompts="a toadstool on mint")
    return Template(graph, note).with_settings(previews=previews)


# The Templates dialog searches only titles. Practice's has to be one word, for a link to open it.
_OF_PICTURES = {
    "SD1.5 - train a LoRA": _unet("SD1.5", 512, 4),
    "SDXL - train a LoRA": _unet("SDXL", 1024, 2),
    "Illustrious - train a LoRA": _illustrious(),
    "SD3.5 - train a LoRA": _pictures("SD3.5", 16, 2000, resolution=1024).with_noise_levels("even", shift=1),
    "Flux.1 - train a LoRA": _pictures("Flux.1", 16, 2000).with_inputs("model", weight_dtype="fp8_e4m3fn"),
    "Chroma - train a LoRA": _pictures("Chroma", 16, 2000),
    "Flux.2 - train a LoRA": _pictures("Flux.2", 32, 3000).with_noise_levels("weighted"),
    "Flux.2 klein - train a LoRA": _pictures(
        "Flux.2 klein", 32, 3000, "Train on the base model. The result works on the distilled one too."
    ).with_noise_levels("weighted"),
    "Qwen-Image - train a LoRA": _pictures("Qwen-Image", 16, 2000),
    "Qwen-Image 2.1 - train a LoRA": _pictures("Qwen-Image 2.1", 32, 3000),
    "Z-Image - train a LoRA": _pictures("Z-Image", 32, 3000).with_noise_levels("weighted"),
    "Z-Image Turbo - train a LoRA": _turbo("Z-Image Turbo").with_noise_levels("weighted"),
    "Krea 2 - train a LoRA": _pictures("Krea 2", 32, 3000, "Train on Raw. The result works on Turbo too."),
    "Krea 2 Turbo - train a LoRA": _turbo("Krea 2 Turbo").with_noise_levels("even", shift=1),
    "Anima - train a LoRA": _pictures("Anima", 32, 3000).with_noise_levels("weighted"),
}
_OF_EDITS = {
    "Flux Kontext - train an edit LoRA": _edits("Flux Kontext", resolution=768, more_resolutions="512"),
    "Qwen-Image-Edit - train a LoRA": _edits("Qwen-Image-Edit 2511", **_THREE_SIZES),
}
_OF_VIDEO = {
    "Wan 2.1 - train a video LoRA": _video("Wan 2.1 1.3B", 32, 2000, 41, "Pictures work too.", resolution=632),
    "Wan 2.2 - train a video LoRA": _wan_experts("Wan 2.2", "Pictures work too."),
    "Wan 2.2 - train an image-to-video LoRA": _wan_experts(
        "Wan 2.2 I2V", "With no prompts, previews start from the videos' own first frames.", _FROM_THE_DATASET
    ),
    "HunyuanVideo - train a LoRA": _video("HunyuanVideo", 32, 2000, 45, "Pictures work too."),
    "HunyuanVideo 1.5 - train a LoRA": _video("HunyuanVideo 1.5", 32, 2000, 45, "Pictures work too."),
    "LTXV - train a video LoRA": _video("LTXV", 32, 2000, 49, "Pictures work too."),
}
_OF_SOUND = {
    "LTX-2 - train a LoRA with sound": _video("LTX-2", 32, 3000, 49, "Their sound is learnt too."),
    "MiniMax H3 - train a LoRA with sound": _video("MiniMax H3", 16, 3000, 39, "Their sound is learnt too."),
    "ACE-Step 1.5 - train a music LoRA": _music(),
}
_TOOLS = {
    "Practice": _practice(),
    "Caption - and then train a LoRA": _captioning(),
    "Mask - and then train a LoRA": _masking(),
    "Search - train a LoRA at its best rate": _searching(),
    "DreamBooth - train a LoRA and a token": _dreambooth(),
    "Slider - train a LoRA from prompts": _slider(),
    "Compare - the checkpoints of a LoRA": _comparing(),
}
SECTIONS = {"Pictures": _OF_PICTURES, "Edits": _OF_EDITS, "Video": _OF_VIDEO, "Sound": _OF_SOUND, "Tools": _TOOLS}
TEMPLATES = {title: template for section in SECTIONS.values() for title, template in section.items()}
