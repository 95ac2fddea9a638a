"""Trains the practice model too long on four pictures, and well on more, and scores the samples of both."""

import uuid
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

import ddpm
import practice_kit
import torch
import vision_kit
from PIL import Image, ImageDraw
from pretrained_tasks import TASKS

from graft.dataset.items import Dataset
from graft.dataset.options import Options
from graft.dataset.sources.images import from_images
from graft.nodes.runs import LoadCheckpoint
from graft.nodes.scores import ScoreCheckpoints
from graft.nodes.train import TrainLora
from graft.nodes.widgets import as_image
from graft.practice import pictures
from graft.runs.scores.verdict import COPY
from graft.sampling.scoring.measures import measure
from graft.sampling.scoring.reference import Reference

type Subject = Callable[[int], Image.Image]  # gives a picture by its number

BACKGROUNDS = list(pictures.BACKGROUNDS)
PROMPTS = [f"a toadstool on {background}" for background in BACKGROUNDS]  # a word that the model has not learnt
OVERTRAINED = {"count": 4, "steps": 300, "learning_rate": 3e-3}
GOOD = {"count": 24, "steps": 300}
ONE_PICTURE = {"count": 1, "steps": 150, "learning_rate": 3e-3}  # with every prompt as its caption
NEW_PICTURES = range(50, 74)


def toadstool(number: int) -> Image.Image:
    return pictures.toadstool(Random(number), BACKGROUNDS[number % len(BACKGROUNDS)])


def robot(number: int) -> Image.Image:
    """A figure that differs in its place, its proportions and the pose of its arms."""
    rng = Random(number)
    picture = Image.new("RGB", (192, 192), pictures.BACKGROUNDS[BACKGROUNDS[number % len(BACKGROUNDS)]])
    draw = ImageDraw.Draw(picture)
    x = rng.uniform(70, 122)
    y = rng.uniform(70, 95)
    half = rng.uniform(22, 36)
    for side in (-1, 1):
        draw.line([(x, y + 20), (x + side * 65, y + rng.uniform(-45, 70))], pictures.COLOURS["yellow"], 16)
    draw.rectangle([x - half, y, x + half, y + rng.uniform(55, 85)], pictures.COLOURS["purple"])
    draw.circle((x, y - 24), 26, pictures.COLOURS["orange"])
    return picture.reduce(3)


SUBJECTS: dict[str, Subject] = {
    "toadstool": toadstool,
    "faces": ddpm.face,
    # The measures and their thresholds were chosen on those above, before these were trained.
    "robot": robot,
    "astronaut": TASKS["DDPM, astronaut"].picture,
}


def pictures_of(subject: Subject, numbers: Sequence[int]) -> list[Image.Image]:
    size = pictures.SIZE, pictures.SIZE
    return [subject(number).convert("RGB").resize(size, Image.Resampling.LANCZOS) for number in numbers]


def dataset_of(subject: Subject, count: int) -> Dataset:
    return from_images([as_image(image) for image in pictures_of(subject, range(count))], [], Options())


@torch.inference_mode()
def scored_run(subject: Subject, count: int, steps: int, seed: int = 1, **settings: Any) -> dict[str, Any]:
    """The verdict on the model alone and three checkpoints, with a sample of each prompt."""
    model = practice_kit.parts()[0]
    examples = range(count if count > 1 else len(PROMPTS))
    images = pictures_of(subject, [number % count for number in examples])
    data = practice_kit.encoded(images, [PROMPTS[number % len(PROMPTS)] for number in examples])
    settings |= {"steps": steps, "save_every": steps // 3, "seed": seed, "performance": {"compile": "never"}}
    run = TrainLora.execute(model, data, name=uuid.uuid4().hex, batch_size=4, **settings)[4]

    models, _, labels = LoadCheckpoint.execute(model, run, "model alone, all", 1).args
    samples = [torch.cat([practice_kit.draw(own, prompt, 1) for prompt in PROMPTS]) for own in models]
    dataset = dataset_of(subject, count)
    output = ScoreCheckpoints.execute(samples, labels, clip_vision=[vision_kit.dinov2(224)], dataset=[dataset])
    return output.ui["scored"][0]["verdict"]


def new_pictures_flagged(subject: Subject, count: int) -> int:
    """A perfect model would draw pictures like these, which are of the subject and not in the dataset."""
    reference = Reference.of(dataset_of(subject, count), vision_kit.dinov2(224), lambda *_: None)
    measures = measure(reference, [[picture] for picture in pictures_of(subject, NEW_PICTURES)])
    return sum((match.nearness or 0) >= COPY for match in measures.matches)


def cells(standing: dict[str, Any]) -> list[str]:
    figures = ["" if standing[key] is None else f"{standing[key]:.2f}" for key in ("likeness", "nearness", "variety")]
    copies = sum(sample["is_copy"] for sample in standing["samples"])
    return [str(standing["step"]), *figures, f"{copies} of {len(PROMPTS)}", ", ".join(standing["flags"])]


def run() -> dict[str, list[list[str]]]:
    runs = [(name, own) for name in SUBJECTS for own in (OVERTRAINED, GOOD)] + [("robot", ONE_PICTURE)]
    return {
        "runs": [
            [f"{name}, {own['count']}", *cells(standing)]
            for name, own in runs
            for standing in scored_run(SUBJECTS[name], **own)["standings"]
        ],
        "new": [
            [name, *(f"{new_pictures_flagged(subject, count)} of {len(NEW_PICTURES)}" for count in (4, 24))]
            for name, subject in SUBJECTS.items()
        ],
    }
