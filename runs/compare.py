"""Samples a run's checkpoints side by side: a labelled grid, and files of what moves or sounds."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from PIL import Image

from ..host.preview_lora import PreviewLora
from ..host.protocols import CLIP, ModelPatcher
from ..host.sampling import Samples, decoding, sample_model
from ..sampling.experts import handover_step
from ..sampling.grid import Row, draw_grid
from ..sampling.inputs import PreviewInputs
from ..sampling.media import Media
from ..sampling.scenes import Scene
from ..storage import digest, write_whole
from .choosing import apply_checkpoint, choose_checkpoints, choose_pairs, newer_run_note, words
from .experts import check_experts
from .folder import RunFolder
from .metrics import best_checkpoint, read_records
from .pairs import expert_of, run_of_expert

type Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class ClipRow:
    heading: str
    clips: list[tuple[str, str]]  # each column's heading, and the name of its file among the run's previews


@dataclass(frozen=True)
class Comparison:
    grid: Image.Image
    clip_rows: list[ClipRow]  # of the previews that are more than a picture
    notes: list[str]


class _Variant(NamedTuple):
    steps: tuple[int, ...]  # of each model's checkpoint. 0 is no adapter.
    strength: float


class _Cell(NamedTuple):
    caption: str
    still: Image.Image
    file: str | None


@dataclass(frozen=True)
class _Stage:
    """The model, or one of two experts."""

    model: ModelPatcher
    folder: RunFolder | None  # None for an expert whose run has not started
    lora: PreviewLora | None

    def patched(self, step: int, strength: float, clip: CLIP | None = None) -> tuple[ModelPatcher, CLIP | None]:
        """The CLIP is None unless a checkpoint has changed it."""
        model = self.model
        trained_clip = None
        if self.folder and step:
            model, trained_clip = apply_checkpoint(model, clip, self.folder, self.folder.checkpoints()[step], strength)
        return self.lora.applied(model) if self.lora else model, trained_clip

    def best(self) -> int | None:
        return best_checkpoint(self.folder, read_records(self.folder)) if self.folder else None


def compare_checkpoints(
    model: ModelPatcher,
    previews: PreviewInputs,
    folder: RunFolder,
    choice: str,
    strengths_text: str,
    progress: Progress,
    low_noise_model: ModelPatcher | None = None,
) -> Comparison:
    """A column for the base model and for each checkpoint, and a row for each preview and strength."""
    strengths = list(dict.fromkeys(_parse_strengths(strengths_text)))
    loras = previews.loras(model, low_noise_model)
    columns: Sequence[tuple[int, ...]]
    if low_noise_model is None:
        stages = [_Stage(model, folder, loras[0])]
        columns = [(step,) for step in choose_checkpoints(folder, choice)]
    else:
        check_experts(model, low_noise_model)
        high, low = _runs_of_experts(folder)
        stages = [_Stage(model, high, loras[0]), _Stage(low_noise_model, low, loras[1])]
        columns = choose_pairs(high, low, choice)

    previews = previews.with_trigger(folder.settings().get("triggers", []))
    scenes = previews.scenes(model)
    base = _Variant((0,) * len(stages), 0)
    variants = [base, *(_Variant(steps, strength) for steps in columns for strength in strengths)]
    if low_noise_model is None:
        latents = _sample(stages[0], previews, scenes, variants, progress)
    else:
        latents = _sample_experts(stages, scenes, variants, progress)
    with decoding():  # once, so that the VAE is loaded once
        cells = {variant: _cells(previews, scenes, latents[variant], folder) for variant in variants}

    best = tuple(stage.best() for stage in stages)
    headings = ["No adapter", *(_heading(steps) + (" (best)" if steps == best else "") for steps in columns)]
    rows = []
    clip_rows = []
    for index, first in enumerate(cells[base]):
        for strength in strengths:
            row = [first, *(cells[_Variant(steps, strength)][index] for steps in columns)]
            suffix = "" if strengths == [1] else f", strength {strength:g}"
            rows.append(Row(first.caption, suffix, [cell.still for cell in row]))
            clips = [(heading, cell.file) for heading, cell in zip(headings, row, strict=True) if cell.file]
            if clips:
                clip_rows.append(ClipRow(first.caption + suffix, clips))

    newer = newer_run_note(folder)
    names = " and ".join(stage.folder.name for stage in stages if stage.folder)
    grid = draw_grid(f"Checkpoints of {names}. {newer}".strip(), headings, rows)
    notes = previews.notes(model, scenes, loras)
    return Comparison(grid, clip_rows, [newer, *notes] if newer else notes)


def _runs_of_experts(folder: RunFolder) -> tuple[RunFolder, RunFolder | None]:
    high = run_of_expert(folder, "high noise")
    if expert_of(folder) is None or high is None:
        raise ValueError(
            f"{folder.name} is not one of two experts from one Train LoRA. Disconnect `low_noise_model`, or name the "
            "run that ends in _high_noise."
        )
    return high, run_of_expert(folder, "low noise")


def _sample(
    stage: _Stage, previews: PreviewInputs, scenes: Sequence[Scene], variants: Sequence[_Variant], progress: Progress
) -> dict[_Variant, list[Samples]]:
    assert stage.folder is not None
    clip = previews.clip if "clip" in stage.folder.settings()["identity"] else None
    latents = {}
    for done, variant in enumerate(variants):
        progress(done, len(variants))
        model, trained_clip = stage.patched(variant.steps[0], variant.strength, clip)
        own_scenes = replace(previews, clip=trained_clip).scenes(stage.model) if trained_clip else scenes
        latents[variant] = [sample_model(model, scene.request) for scene in own_scenes]
    return latents


def _sample_experts(
    stages: Sequence[_Stage], scenes: Sequence[Scene], variants: Sequence[_Variant], progress: Progress
) -> dict[_Variant, list[Samples]]:
    """All the high-noise steps come first, so that each expert is loaded once."""
    high, low = stages
    requests = [scene.request for scene in scenes]
    handover = handover_step(high.model, low.model, requests[0])
    latents = {variant: [request.latent["samples"] for request in requests] for variant in variants}

    for done, variant in enumerate(variants if handover else ()):
        progress(done, 2 * len(variants))
        model, _ = high.patched(variant.steps[0], variant.strength)
        latents[variant] = [sample_model(model, request.until(handover)) for request in requests]
    for done, variant in enumerate(variants, len(variants)):
        progress(done, 2 * len(variants))
        model, _ = low.patched(variant.steps[1], variant.strength)
        rest = [request.continued(handover, start) for request, start in zip(requests, latents[variant], strict=True)]
        latents[variant] = [sample_model(model, request) for request in rest]
    return latents


def _cells(
    previews: PreviewInputs, scenes: Sequence[Scene], latents: Sequence[Samples], folder: RunFolder
) -> list[_Cell]:
    return [
        _Cell(caption, media.still(), _write_clip(media, folder))
        for scene, samples in zip(scenes, latents, strict=True)
        for caption, media in previews.decoder.decode(scene, samples)
    ]


def _write_clip(media: Media, folder: RunFolder) -> str | None:
    """It is named by its content, so that a repeated comparison adds no file. None for a picture."""
    if len(media.frames) == 1 and media.sound is None:
        return None
    file = media.file()
    path = folder.previews / f"compare_{digest(file.content)[:16]}{file.suffix}"
    if not path.exists():
        folder.previews.mkdir(exist_ok=True)
        write_whole(path, file.content, durable=False)
    return path.name


def _heading(steps: tuple[int, ...]) -> str:
    if len(set(steps)) == 1:
        return f"Step {steps[0]:,}"
    return f"High {steps[0]:,}, low {steps[1]:,}"


def _parse_strengths(text: str) -> list[float]:
    numbers = words(text) or ["1"]
    has_decimal_comma = re.search(r"(?<![\d.])0,\d", text)
    if has_decimal_comma or not all(re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)", word) for word in numbers):
        raise ValueError(f"`strengths` is {text!r}. Write numbers with decimal points, such as 0.5, 1.")
    return [float(word) for word in numbers]
