"""The files that an export is made from: checkpoints of a run, and any others."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...adapters.export import AdapterFile
from ...host.lora.reading import read_tensors
from ...storage import file_metadata
from ..folder import RunFolder, numbered
from ..privacy import public_metadata


@dataclass(frozen=True)
class Checkpoints:
    folder: RunFolder
    files: dict[int, Path]  # by step
    other_expert: str | None  # the name of its run, if this run is one of a pair


@dataclass(frozen=True)
class Source:
    name: str  # for messages only. It goes into no file.
    tensors: dict[str, Tensor]
    metadata: dict[str, str]  # only what is public
    token: AdapterFile | None
    origin: tuple[str, int] | None  # the run and the step, if Graft made it
    notes: list[str]


def read_sources(checkpoints: Checkpoints | None, files: Sequence[tuple[str, Path]]) -> list[Source]:
    """A file that is given twice counts twice."""
    sources = []
    if checkpoints:
        run = checkpoints.folder
        for step, path in checkpoints.files.items():
            sources.append(_read(path.name, path, run.embedding(path), (run.name, step)))
    for name, path in files:
        taken = [source.name for source in sources]
        sources.append(_read(next(free for free in numbered(name) if free not in taken), path, None, None))
    if not sources:
        raise ValueError("There is nothing to export. Choose a `run`, or a LoRA file.")
    return sources


def _read(name: str, path: Path, token_path: Path | None, origin: tuple[str, int] | None) -> Source:
    tensors = read_tensors(name, path)
    stored = file_metadata(path)
    metadata = public_metadata(_trigger_of_ai_toolkit(stored) | stored)
    token = AdapterFile.read(token_path) if token_path and token_path.is_file() else None

    notes = []
    if token is None and (json_object(metadata, "graft_settings").get("text") or {}).get("token"):
        notes.append(f"{name} was trained with a token, which is a file of its own in embeddings. Share that too.")
    if _scales_by_metadata(stored):
        notes.append(f"{name} has an alpha in its metadata, which only diffusers applies. Bake it in with `strength`.")
    if origin is None and "graft_version" in metadata and metadata.get("ss_steps", "").isdecimal():
        origin = metadata.get("ss_output_name", ""), int(metadata["ss_steps"])
    return Source(name, tensors, metadata, token, origin, notes)


def json_object(metadata: dict[str, str], key: str) -> dict[str, Any]:
    """Empty if the key is missing, or holds anything else."""
    with suppress(KeyError, TypeError, ValueError):
        return dict(json.loads(metadata[key]))
    return {}


def _trigger_of_ai_toolkit(metadata: dict[str, str]) -> dict[str, str]:
    """It stores its trigger word as the only tag, which is dropped with other trainers' captions."""
    if json_object(metadata, "software").get("name") == "ai-toolkit":
        for folder, tags in json_object(metadata, "ss_tag_frequency").items():
            trigger = folder.removeprefix("1_")
            if tags == {trigger: 1}:
                return {"modelspec.trigger_phrase": trigger}
    return {}


def _scales_by_metadata(metadata: dict[str, str]) -> bool:
    """diffusers saves PEFT's settings there, under such keys as `transformer.lora_alpha`."""
    config = json_object(metadata, "lora_adapter_metadata")
    networks = [key.removesuffix("lora_alpha") for key in config if key.endswith("lora_alpha")]
    return any(
        config[f"{network}lora_alpha"] != config.get(f"{network}r") or config.get(f"{network}use_rslora")
        for network in networks
    )


def shared_metadata(sources: Sequence[Source]) -> dict[str, str]:
    """What is true of all the sources, and the triggers of each."""
    first, *others = (source.metadata for source in sources)
    shared = {key: value for key, value in first.items() if all(other.get(key) == value for other in others)}
    trigger = _joined(source.metadata.get("modelspec.trigger_phrase", "") for source in sources)
    return shared | ({"modelspec.trigger_phrase": trigger} if trigger else {})


def _joined(texts: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(filter(None, texts)))


def mean_token(sources: Sequence[Source]) -> AdapterFile | None:
    """Only checkpoints have tokens, and those of one run all have the same shapes."""
    tokens = [source.token for source in sources if source.token]
    if not tokens:
        return None
    means = {key: torch.stack([token.tensors[key] for token in tokens]).mean(0) for key in tokens[0].tensors}
    return AdapterFile(means, tokens[0].metadata)
