"""Model cards: a README.md for Hugging Face, or the text for Civitai's form. Users' text stays text in both."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from ...storage import write_whole
from ..folder import numbered
from .previews import Example
from .sources import json_object

_REPOSITORY = re.compile(r"[A-Za-z0-9][\w.-]*/\w[\w.-]{0,95}", re.ASCII)
_MARKDOWN = re.compile(r"[\\`*_{}\[\]()<>#+!|~&$:@]")
_CIVITAI_TYPES = {"LoRA": "LoRA", "DoRA": "DoRA"}  # it files every other algorithm under LyCORIS
# The rows of the table of settings: each label, and its key in the metadata.
_FROM_METADATA = {
    "Rank": "ss_network_dim",
    "Alpha": "ss_network_alpha",
    "Model family": "ss_base_model_version",
    "Steps": "ss_steps",
    "Batch size": "ss_batch_size_per_device",
    "Optimiser": "ss_optimizer",
    "Learning rate": "ss_learning_rate",
    "Schedule": "ss_lr_scheduler",
    "Resolution": "modelspec.resolution",
    "Training pictures, with repeats": "ss_num_train_images",
}


@dataclass(frozen=True)
class Card:
    file: Path  # the adapter's
    algorithm: str
    metadata: dict[str, str]
    edits: Sequence[str]  # sentences
    token: Path | None
    base_model: str
    for_diffusers: bool
    examples: Sequence[Example]

    @property
    def trigger(self) -> str:
        return self.metadata.get("modelspec.trigger_phrase", "")

    def example_files(self) -> dict[str, Example]:
        return {f"example_{number}{example.suffix}": example for number, example in enumerate(self.examples, 1)}

    def settings(self) -> dict[str, str]:
        optimizer = json_object(self.metadata, "graft_settings").get("optimizer") or {}
        known = {"ss_optimizer": optimizer.get("optimizer"), "ss_lr_scheduler": optimizer.get("schedule")}
        known |= self.metadata
        rows = {label: _readable(str(known[key])) for label, key in _FROM_METADATA.items() if known.get(key)}
        return {"Algorithm": self.algorithm} | rows

    def usage(self) -> list[str]:
        sentences = [f"In ComfyUI, put {self.file.name} into models/loras, and choose it in Load LoRA."]
        if self.token:
            sentences.append(f"Put the trained token, {self.token.name}, into models/embeddings.")
            sentences.append(f"In prompts, write embedding:{self.token.stem} for the trigger word.")
        return sentences


def check_base_model(site: str, base_model: str) -> None:
    if site == "Hugging Face" and base_model and not _REPOSITORY.fullmatch(base_model):
        raise ValueError(
            f"`base_model` is {base_model!r}. Hugging Face takes only a repository, such as Qwen/Qwen-Image."
        )


def write_card(card: Card, site: str, root: Path) -> list[Path]:
    """Into a folder under `root` that has the adapter's name, or a number too if another card is there."""
    name, text = ("README.md", _hugging_face(card)) if site == "Hugging Face" else ("civitai.txt", _civitai(card))
    contents = {name: text.encode(errors="replace")}
    contents |= {file: example.content for file, example in card.example_files().items()}

    def has_room(folder: Path) -> bool:
        present = [file for file in contents if (folder / file).exists()]
        return not folder.is_file() and all((folder / file).read_bytes() == contents[file] for file in present)

    folder = next(filter(has_room, (root / candidate for candidate in numbered(card.file.stem))))
    folder.mkdir(parents=True, exist_ok=True)
    for file, content in contents.items():
        if not (folder / file).exists():
            write_whole(folder / file, content)
    return [folder / file for file in contents]


def _hugging_face(card: Card) -> str:
    lines = ["---", yaml.safe_dump(_front_matter(card), allow_unicode=True, sort_keys=False, width=10**9) + "---", ""]
    lines += [f"# {_markdown(card.file.stem)}", ""]
    if card.examples:
        lines += ["<Gallery />", ""]  # the Hub fills it from `widget`
    if card.trigger:
        lines += ["## Trigger", "", f"Put this into the prompt: {_markdown(card.trigger)}", ""]
    lines += ["## Use", "", _markdown(" ".join(card.usage())), ""]
    lines += ["## Settings", "", "| Setting | Value |", "| --- | --- |"]
    lines += [f"| {label} | {_markdown(value)} |" for label, value in card.settings().items()]
    if card.edits:
        lines += ["", _markdown(" ".join(card.edits))]
    return "\n".join([*lines, ""])


def _front_matter(card: Card) -> dict[str, object]:
    tags = dict.fromkeys(["lora", card.algorithm.lower(), "comfyui", "template:diffusion-lora"])
    widget = [
        {"text": _one_line(example.prompt) or "-", "output": {"url": file}}
        for file, example in card.example_files().items()
    ]
    values = {
        "tags": list(tags),
        "library_name": "diffusers" if card.for_diffusers else None,
        "base_model": card.base_model,
        "base_model_relation": "adapter" if card.base_model else None,
        "instance_prompt": _one_line(card.trigger),
        "widget": widget,
    }
    return {key: value for key, value in values.items() if value}


def _civitai(card: Card) -> str:
    """Its form has a field for each of the first lines, and takes the description as rich text, not Markdown."""
    fields = {
        "Name": card.file.stem,
        "Type": _CIVITAI_TYPES.get(card.algorithm, "LyCORIS"),
        "Base model": card.base_model or card.metadata.get("ss_base_model_version"),
        "Trigger words": card.trigger,
    }
    lines = [f"{label}: {value}" for label, value in fields.items() if value]
    lines += ["", "Description", *card.usage(), *card.edits]
    lines += ["", "Settings", *(f"{label}: {value}" for label, value in card.settings().items())]
    if card.examples:
        lines += ["", "Examples"]
        lines += [f"{file}: {one.prompt}" if one.prompt else file for file, one in card.example_files().items()]
    return "".join(f"{_one_line(line)}\n" for line in lines)


def _readable(value: str) -> str:
    """A rate that Graft chose has 16 digits."""
    return f"{float(value):.3g}" if re.fullmatch(r"\d\.\d{8,}(e-\d+)?", value) else value


def _one_line(text: str) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text).strip()


def _markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", _one_line(text))
