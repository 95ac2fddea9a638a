"""Picks a run's checkpoints, and draws them side by side."""

import re
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from ..adapters.export import AdapterFile
from ..host.lora.loader import apply
from ..host.sampling import decode, sample_model
from ..sampling.previews import Previews, pictures
from . import metrics
from .folder import RunFolder

_SMALLEST, _GAP = 192, 6  # a tile's side, so that labels fit


def _best(folder: RunFolder) -> int | None:
    return metrics.best_checkpoint(folder, [record for record, _ in metrics.read(folder.metrics)])


def choose(folder: RunFolder, choice: str) -> dict[int, Path]:
    """Checkpoints by step, from words such as `best, 500, latest`."""
    kept = folder.checkpoints()
    chosen: dict[int, Path] = {}
    if not kept:
        raise ValueError(f"{folder.name} has no checkpoint yet.")
    for word in re.findall(r"[^\s,;]+", choice.lower()) or ["latest"]:
        step = int(word) if word.isdecimal() else {"latest": max(kept), "best": _best(folder)}.get(word)
        if word == "all":
            chosen |= kept
        elif step is not None and step in kept:
            chosen[step] = kept[step]
        elif word == "best":
            raise ValueError(f"{folder.name} had no validation data, so no checkpoint is best. Use `latest` or a step.")
        else:
            raise ValueError(f"{folder.name} has no checkpoint {word!r}. It has {', '.join(map(str, kept))}.")
    return dict(sorted(chosen.items()))


def apply_checkpoint(model: Any, clip: Any, folder: RunFolder, file: Path, strength: float) -> tuple[Any, Any]:
    embedding = AdapterFile.read(folder.embedding(file)) if folder.embedding(file).exists() else None
    return apply(model, clip, AdapterFile.read(file).tensors, embedding, strength)


def _strengths(text: str) -> list[float]:
    words = re.findall(r"[^\s,;]+", text) or ["1"]
    if re.search(r"(?<![\d.])0,\d", text) or not all(re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)", word) for word in words):
        raise ValueError(f"`strengths` is {text!r}. Write numbers with decimal points, such as 0.5, 1.")
    return list(map(float, words))


def grid(
    model: Any, previews: Previews, folder: RunFolder, choice: str, strengths: str, progress: Callable[[int, int], None]
) -> Image.Image:
    """A column for the model alone and for each checkpoint, and a row for each prompt and strength."""
    files, scales, best, prompts = choose(folder, choice), _strengths(strengths), _best(folder), previews.settings.lines
    trained_text = "clip" in folder.settings()["identity"]
    latents = {(0, scales[0]): [sample_model(model, recipe) for recipe in previews.recipes()]}
    for step, file in files.items():
        for scale in scales:
            progress(len(latents), len(files) * len(scales) + 1)
            patched, clip = apply_checkpoint(model, previews.clip if trained_text else None, folder, file, scale)
            own = Previews.prepare(previews.settings, clip, previews.vae) if clip else previews
            latents[step, scale] = [sample_model(patched, recipe) for recipe in own.recipes()]
    clips = iter(decode(previews.vae, [latent for column in latents.values() for latent in column]))
    tiles = {key: [pictures(clip)[len(clip) // 2] for _, clip in zip(prompts, clips, strict=False)] for key in latents}
    rows = {
        prompt + (f", strength {scale:g}" if scales != [1] else ""): [
            tiles[key][index] for key in [(0, scales[0]), *((step, scale) for step in files)]
        ]
        for index, prompt in enumerate(prompts)
        for scale in scales
    }
    return _lay_out(["No adapter", *(f"Step {step:,}{' (best)' * (step == best)}" for step in files)], rows)


def _lay_out(headings: list[str], rows: dict[str, list[Image.Image]]) -> Image.Image:
    first = next(iter(rows.values()))[0]
    zoom = -(-_SMALLEST // first.width)
    width, height = first.width * zoom, first.height * zoom
    size = max(15, width // 24)
    font, line = ImageFont.load_default(size), size + 2 * _GAP
    sheet = Image.new(
        "RGB", (len(headings) * (width + _GAP) + _GAP, line + len(rows) * (line + height) + _GAP), "white"
    )
    draw = ImageDraw.Draw(sheet)
    for column, heading in enumerate(headings):
        draw.text((_GAP + column * (width + _GAP) + width // 2, _GAP), heading, "black", font, "ma")
    for row, (label, tiles) in enumerate(rows.items()):
        top, (prompt, comma, strength) = line + row * (line + height), label.partition(", strength ")
        text = textwrap.shorten(prompt, max(8, 2 * sheet.width // size - 24), placeholder="...") + comma + strength
        draw.text((_GAP, top + _GAP), text, "#444", font)
        for column, tile in enumerate(tiles):
            sheet.paste(tile.resize((width, height)), (_GAP + column * (width + _GAP), top + line))
    return sheet
