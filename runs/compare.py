"""Picks a run's checkpoints, applies them, and draws them side by side."""

import re
from collections.abc import Callable
from pathlib import Path

from PIL import Image

from ..adapters.export import AdapterFile
from ..host.lora.loader import apply
from ..host.protocols import CLIP, ModelPatcher
from ..host.sampling import decode, sample_model
from ..sampling.grid import Row, draw_grid
from ..sampling.previews import Previews, to_pictures
from .folder import RunFolder
from .metrics import best_checkpoint, read_records

_BASE_MODEL = 0, 0.0  # in place of a step and a strength


def choose_checkpoints(folder: RunFolder, choice: str) -> dict[int, Path]:
    """By step, from words such as `best, 500, latest` or `all`."""
    kept = folder.checkpoints()
    if not kept:
        raise ValueError(f"{folder.name} has no checkpoint yet.")
    steps: set[int] = set()
    for word in _words(choice.lower()) or ["latest"]:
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


def apply_checkpoint(
    model: ModelPatcher, clip: CLIP | None, folder: RunFolder, file: Path, strength: float
) -> tuple[ModelPatcher, CLIP | None]:
    embedding_file = folder.embedding(file)
    embedding = AdapterFile.read(embedding_file) if embedding_file.exists() else None
    return apply(model, clip, AdapterFile.read(file).tensors, embedding, strength)


def compare_checkpoints(
    model: ModelPatcher,
    previews: Previews,
    folder: RunFolder,
    choice: str,
    strengths_text: str,
    progress: Callable[[int, int], None],
) -> Image.Image:
    """A column for the base model and for each checkpoint, and a row for each prompt and strength."""
    files = choose_checkpoints(folder, choice)
    strengths = _parse_strengths(strengths_text)
    trained_clip = previews.clip if "clip" in folder.settings()["identity"] else None

    # For each step and strength, a latent for each prompt.
    latents = {_BASE_MODEL: [sample_model(model, request) for request in previews.requests()]}
    for step, file in files.items():
        for strength in strengths:
            progress(len(latents), len(files) * len(strengths) + 1)
            patched, clip = apply_checkpoint(model, trained_clip, folder, file, strength)
            encoded = Previews.prepare(previews.settings, clip, previews.vae) if clip else previews
            latents[step, strength] = [sample_model(patched, request) for request in encoded.requests()]

    # In one call, so that the VAE is loaded once.
    clips = iter(decode(previews.vae, [latent for group in latents.values() for latent in group]))
    middle_frames = (to_pictures(frames)[len(frames) // 2] for frames in clips)
    pictures = {key: [next(middle_frames) for _ in group] for key, group in latents.items()}

    rows = []
    for index, prompt in enumerate(previews.settings.prompt_list):
        for strength in dict.fromkeys(strengths):
            columns = [_BASE_MODEL, *((step, strength) for step in files)]
            suffix = "" if strengths == [1] else f", strength {strength:g}"
            rows.append(Row(prompt, suffix, [pictures[key][index] for key in columns]))
    best = best_checkpoint(folder, read_records(folder))
    headings = [f"Step {step:,} (best)" if step == best else f"Step {step:,}" for step in files]
    return draw_grid(["No adapter", *headings], rows)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\s,;]+", text)


def _required_best(folder: RunFolder) -> int:
    best = best_checkpoint(folder, read_records(folder))
    if best is None:
        raise ValueError(f"{folder.name} had no validation data, so no checkpoint is best. Use `latest` or a step.")
    return best


def _parse_strengths(text: str) -> list[float]:
    words = _words(text) or ["1"]
    has_decimal_comma = re.search(r"(?<![\d.])0,\d", text)
    if has_decimal_comma or not all(re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)", word) for word in words):
        raise ValueError(f"`strengths` is {text!r}. Write numbers with decimal points, such as 0.5, 1.")
    return [float(word) for word in words]
