"""What a file says about its training, in kohya's and ModelSpec's keys.

Files get published, so all of it passes through `public_metadata`. The rank and alpha are added from the tensors.
"""

import json
from collections import Counter
from collections.abc import Sequence

from ..dataset.data import Data, Example
from ..training.families import family_of
from ..training.settings import TrainSettings
from ..training.trainer import Trainer
from .folder import FORMAT_VERSION
from .identity import Sources
from .privacy import TAGS_ON_REQUEST, public_metadata, recurring_tags

_USUAL_STRIDE = 8  # pixels for each position of a latent


def metadata(name: str, trainer: Trainer, data: Data, sources: Sources) -> dict[str, str]:
    settings = trainer.settings
    denoiser = trainer.model.context.denoiser
    version, architecture = family_of(denoiser.family_names).published_as or (
        denoiser.name.lower(),
        denoiser.name.lower(),
    )

    examples = data.with_role("train")
    sizes = Counter(map(_size_in_pixels, examples))
    width, height = max(sizes, key=lambda size: (sizes[size], size))
    buckets = [{"resolution": size, "count": count} for size, count in sorted(sizes.items())]
    triggers = dict.fromkeys(example.options.trigger for example in examples if example.options)
    tags = _tag_counts(examples) if settings.adapter.save_tags else {}

    values = {
        "graft_version": FORMAT_VERSION,
        "graft_settings": _settings(data, settings, sources),
        "ss_output_name": name,
        "ss_base_model_version": version,
        "ss_v2": str(version == "sd_v2"),
        "ss_resolution": str((width, height)),
        "ss_bucket_info": {"buckets": dict(enumerate(buckets))},
        "ss_num_train_images": sum(example.repeats for example in examples),
        "ss_num_reg_images": sum(example.repeats for example in data.with_role("regularisation")),
        "ss_dataset_dirs": {"dataset": {"n_repeats": examples[0].repeats, "img_count": len(examples)}},
        "ss_tag_frequency": {"dataset": tags} if tags else None,
        "ss_learning_rate": trainer.optimizers.learning_rate,
        "ss_batch_size_per_device": settings.batch_size,
        "ss_seed": settings.seed,
        "ss_steps": trainer.steps_done,
        "modelspec.sai_model_spec": "1.0.1",
        "modelspec.architecture": f"{architecture}/lora",
        "modelspec.implementation": "sgm" if version.startswith("sd") else "comfyui",
        "modelspec.title": name,
        "modelspec.resolution": f"{width}x{height}",
        "modelspec.trigger_phrase": ", ".join(filter(None, triggers)) or None,
    }
    if not width:  # audio
        values |= dict.fromkeys(["ss_resolution", "ss_bucket_info", "modelspec.resolution"])
    if settings.adapter.save_tags:
        values[TAGS_ON_REQUEST] = True
    return public_metadata({key: _as_text(value) for key, value in values.items() if value is not None})


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _size_in_pixels(example: Example) -> tuple[int, int]:
    """Width and height. A latent from another node has only its own shape as its bucket."""
    if example.options:
        return example.bucket[0], example.bucket[1]
    return _USUAL_STRIDE * example.bucket[-1], _USUAL_STRIDE * example.bucket[-2]


def _tag_counts(examples: Sequence[Example]) -> dict[str, int]:
    """A picture counts once, at however many sizes it is trained.

    One with no caption of its own does not count: it is trained on its class words, which may be a folder's name.
    """
    captioned = [example for example in examples if example.cut is None or example.cut.item.captions]
    captions = {example.name: example.caption for example in captioned}
    return recurring_tags({tag.strip() for tag in caption.split(",")} for caption in captions.values())


def _settings(data: Data, settings: TrainSettings, sources: Sources) -> dict[str, object]:
    left_out = {"name", "performance", "save_every", "save_every_epochs", "keep_checkpoints"}
    values = settings.model_dump(mode="json", exclude=left_out)
    values["adapter"] |= sources.adapter_files  # digests, in place of the files' names
    values["text"] = sources.text_settings.model_dump() if sources.text_settings else None
    datasets = Counter(example.options for example in data.examples if example.options)
    values["datasets"] = [options.model_dump() | {"samples": count} for options, count in datasets.items()]
    return values
