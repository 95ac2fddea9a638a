"""What each optimiser and objective makes the practice model learn: figures, and pictures to check them by."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Any

import practice_kit as kit
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from graft.dataset.data import InMemory
from graft.nodes.preservation import ClassImages, SliderPrompts
from graft.practice import pictures
from graft.sampling.previews import to_pictures
from graft.training.optimizers import OPTIMIZERS
from graft.training.optimizers.settings import OptimizerSettings
from graft.training.settings import LossSettings

STEPS = 200
_SAMPLING: dict[str, Any] = {"width": 64, "height": 64, "steps": 16, "cfg": 2}
_CLASSES = ["green tree", "blue circle", "yellow square", "purple flower", "orange triangle", "red circle"]
_UNRELATED = ["a blue star on white", "a green cross on black", "a yellow face on navy", "a purple house on mint"]


@dataclass(frozen=True)
class Outcome:
    figure: float
    shown: Tensor  # four pictures


def optimisers(names: list[str] | None = None, steps: int = STEPS) -> dict[str, Outcome]:
    """The loss on unseen pictures of the concept, with the learning rate left alone."""
    data, unseen = kit.toadstools(0), kit.unseen_toadstools()
    models = {"No adapter": kit.parts()[0]}
    for name in names or OPTIMIZERS:
        models[name] = kit.trained(data, steps=steps, optimizer=OptimizerSettings.model_validate({"optimizer": name}))
    return {name: Outcome(kit.loss_on(m, unseen), kit.draw(m, "a toadstool on sky")) for name, m in models.items()}


@torch.inference_mode()
def _class_images(prompts: list[str], count: int, role: Any) -> Any:
    model, clip, vae, _ = kit.parts()
    return ClassImages.execute(model, clip, vae, count, role, prompts="\n".join(prompts), **_SAMPLING)[0]


def preservation() -> dict[str, Outcome]:
    """How far pictures of unrelated prompts drift from the base model's: the mean difference of a pixel, of 255."""
    one, several = (
        kit.joined(*(kit.toadstools(seed, 6, trigger="toadstool", class_words=w) for seed, w in enumerate(words)))
        for words in (["tree"] * len(_CLASSES), _CLASSES)
    )
    classes = [f"a {words} on {background}" for words in _CLASSES for background in pictures.BACKGROUNDS]
    common: dict[str, Any] = {"steps": STEPS, "batch_size": 2}
    held = LossSettings(preservation_weight=2)
    models = {
        "No adapter": kit.parts()[0],
        "No preservation": kit.trained(one, **common),
        "Class images": kit.trained(kit.joined(one, _class_images(classes, 72, "regularisation")), **common),
        "Output preservation": kit.trained(several, loss=held, **common),
        "The same, with one class word": kit.trained(one, loss=held, **common),
    }
    drawn = {name: torch.cat([kit.draw(model, prompt) for prompt in _UNRELATED]) for name, model in models.items()}
    return {
        name: Outcome(
            255 * (drawn[name] - drawn["No adapter"]).abs().mean().item(),
            torch.cat([drawn[name][:12:4], kit.draw(model, "a toadstool on sky", 1)]),
        )
        for name, model in models.items()
    }


def _circle(radius: float, colour: str, background: str) -> Image.Image:
    image = Image.new("RGB", (192, 192), pictures.BACKGROUNDS[background])
    ImageDraw.Draw(image).circle((96, 96), 192 * radius, pictures.COLOURS[colour])
    return image.reduce(3)


@torch.inference_mode()
def sliders() -> dict[str, Outcome]:
    """The share of the picture, in percent, that the subject covers."""
    base, clip, _, _ = kit.parts()
    scenes = [(colour, background) for colour in pictures.COLOURS for background in ("white", "black", "sky")]
    captions = [f"a {colour} circle on {background}" for colour, background in scenes]
    ends = (("train", 0.42), ("opposite", 0.2))
    pairs = kit.joined(
        *(kit.encoded([_circle(r, *scene) for scene in scenes], captions, role=role) for role, r in ends)
    )
    opposed = SliderPrompts.execute(_class_images(captions, 18, "train"), clip, "a large circle", "a small circle", 1)[
        0
    ]
    outcomes = {}
    for kind, data in (("Paired pictures", pairs), ("Opposed prompts", opposed)):
        patches = kit.trained(data, steps=STEPS // 2).patches
        for strength in (-1, 0, 1):
            model = base.clone()
            model.add_patches({key: patch[1] for key, (patch,) in patches.items()}, strength)
            drawn = kit.draw(model, "a red circle on white", 8)
            outcomes[f"{kind}, strength {strength}"] = Outcome(
                100 * (drawn[..., 2] < 0.6).float().mean().item(), drawn[:4]
            )
    return outcomes


def masking() -> dict[str, Outcome]:
    """The share of the bottom edge, in percent, that shows the green band which every training picture has there."""
    rng, backgrounds, images = Random(0), list(pictures.BACKGROUNDS) * 3, []
    for background in backgrounds:
        images.append(pictures.toadstool(rng, background))
        images[-1].paste(pictures.COLOURS["green"], (0, 56, 64, 64))
    data, mask = kit.encoded(images, [f"a toadstool on {b}" for b in backgrounds]), torch.ones(16, 16)
    mask[13:] = 0
    masked = replace(data, examples=tuple(_masked(example, mask) for example in data.examples))
    runs = {
        "No mask": (data, LossSettings()),
        "Band masked out": (masked, LossSettings()),
        "Masked and preserved": (masked, LossSettings(preserve_outside_mask=1)),
    }
    outcomes = {}
    for name, (own, loss) in runs.items():
        drawn = kit.draw(kit.trained(own, steps=STEPS, loss=loss), "a toadstool on navy", 8)
        green = (drawn[:, 56:] * 255 - torch.tensor(pictures.COLOURS["green"])).norm(dim=-1) < 70
        outcomes[name] = Outcome(100 * green.float().mean().item(), drawn[:4])
    return outcomes


def _masked(example: Any, mask: Tensor) -> Any:
    (variant,) = example.variants
    return replace(example, variants=(replace(variant, visual=InMemory(variant.visual.load() | {"mask": mask}, 1)),))


LESSONS: dict[str, Callable[[], dict[str, Outcome]]] = {
    "Loss on unseen toadstools": optimisers,
    "Drift on unrelated prompts": preservation,
    "Size of the subject, %": sliders,
    "Green at the bottom, %": masking,
}


def run(destination: str) -> dict[str, dict[str, float]]:
    results = {title: lesson() for title, lesson in LESSONS.items()}
    sheet, font = Image.new("RGB", (len(results) * 284 + 12, 8 * 88 + 40), "white"), ImageFont.load_default(14)
    draw = ImageDraw.Draw(sheet)
    for column, (title, outcomes) in enumerate(results.items()):
        draw.text((left := 12 + 284 * column, 8), title, "black", ImageFont.load_default(17))
        for row, (name, outcome) in enumerate(outcomes.items()):
            draw.text((left, 36 + 88 * row), f"{name}: {outcome.figure:.3g}", "#333", font)
            for index, picture in enumerate(to_pictures(outcome.shown)):
                sheet.paste(picture, (left + 66 * index, 55 + 88 * row))
    sheet.save(Path(destination))
    return {title: {name: outcome.figure for name, outcome in outcomes.items()} for title, outcomes in results.items()}
