"""Picks a run's checkpoints by the user's words, and applies them."""

import re
from pathlib import Path

from ..adapters.export import AdapterFile
from ..host.lora.loader import apply
from ..host.protocols import CLIP, ModelPatcher
from .folder import RunFolder
from .metrics import best_checkpoint, read_records


def choose_checkpoints(folder: RunFolder, choice: str) -> dict[int, Path]:
    """By step, from words such as `best, 500, latest` or `all`."""
    kept = folder.checkpoints()
    if not kept:
        raise ValueError(f"{folder.name} has no checkpoint yet.")
    steps: set[int] = set()
    for word in words(choice.lower()) or ["latest"]:
        if word == "all":
            steps |= kept.keys()
        elif word == "latest":
            steps.add(max(kept))
        elif word == "best":
            steps.add(_required_best(folder))
        elif word.isdecimal() and int(word) in kept:
            steps.add(int(word))
        else:
            raise ValueError(f"{folder.name} has no checkpoint {word!r}. It has {', '.join(map(str, kept))}.")
    return {step: kept[step] for step in sorted(steps)}


def choose_pairs(high: RunFolder, low: RunFolder | None, choice: str) -> list[tuple[int, int]]:
    """A step for each expert, where 0 is no adapter.

    `best` and `latest` are each expert's own. At a step that one lacks, it has its latest before that.
    """
    if low is None or not low.checkpoints():
        return [(step, 0) for step in choose_checkpoints(high, choice)]
    kept = high.checkpoints().keys() | low.checkpoints().keys()

    def as_far_as(step: int, folder: RunFolder) -> int:
        return max((own for own in folder.checkpoints() if own <= step), default=0)

    pairs = set()
    for word in words(choice.lower()) or ["latest"]:
        if word == "all" or (word.isdecimal() and int(word) in kept):
            steps = kept if word == "all" else {int(word)}
            pairs |= {(as_far_as(step, high), as_far_as(step, low)) for step in steps}
        else:
            pairs.add((max(choose_checkpoints(high, word)), max(choose_checkpoints(low, word))))
    return sorted(pairs)


def apply_checkpoint(
    model: ModelPatcher, clip: CLIP | None, folder: RunFolder, file: Path, strength: float
) -> tuple[ModelPatcher, CLIP | None]:
    embedding_file = folder.embedding(file)
    embedding = AdapterFile.read(embedding_file) if embedding_file.exists() else None
    return apply(model, clip, AdapterFile.read(file).tensors, embedding, strength)


def words(text: str) -> list[str]:
    return re.findall(r"[^\s,;]+", text)


def _required_best(folder: RunFolder) -> int:
    best = best_checkpoint(folder, read_records(folder))
    if best is None:
        raise ValueError(f"{folder.name} had no validation data, so no checkpoint is best. Use `latest` or a step.")
    return best
