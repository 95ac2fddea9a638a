"""What a file says about its training. Files get published, so no path or file name goes in."""

import json
from collections import Counter
from typing import Any

from ..dataset.data import Data
from ..training.families import family_of
from ..training.settings import TrainSettings
from .folder import FORMAT_VERSION


def _settings(data: Data, settings: TrainSettings, sources: dict[str, Any]) -> dict[str, Any]:
    values = settings.model_dump(mode="json", exclude={"name", "performance", "save_every", "keep_checkpoints"})
    values["adapter"] |= sources["adapter"]
    values["text"] = sources.get("text")
    private = {"control_folder"} | (set() if settings.adapter.save_tags else {"class_words"})
    groups = Counter(example.options for example in data.examples if example.options)
    return values | {"datasets": [o.model_dump(exclude=private) | {"samples": n} for o, n in groups.items()]}


def metadata(
    name: str,
    lineage: tuple[str, ...],
    data: Data,
    settings: TrainSettings,
    sources: dict[str, Any],
    rate: float | None,
) -> dict[str, str]:
    """`sources` has a digest in place of each file that the settings name."""
    family, examples = family_of(lineage), data.with_role("train")
    version, architecture = family.published_as or (lineage[0].lower(), lineage[0].lower())
    triggers = list(dict.fromkeys(e.options.trigger for e in examples if e.options and e.options.trigger))
    # Latents from other nodes have no size in pixels, so the usual stride of 8 is assumed.
    sizes = Counter((e.bucket[0], e.bucket[1]) if e.options else (8 * e.bucket[-1], 8 * e.bucket[-2]) for e in examples)
    width, height = max(sizes, key=lambda size: (sizes[size], size))
    tags = Counter(tag for e in examples for part in e.caption.split(",") if (tag := part.strip()))
    buckets = {str(i): {"resolution": size, "count": count} for i, (size, count) in enumerate(sorted(sizes.items()))}
    values = {
        "graft_version": FORMAT_VERSION,
        "graft_settings": _settings(data, settings, sources),
        "ss_output_name": name,
        "ss_base_model_version": version,
        "ss_v2": str(version == "sd_v2"),
        "ss_resolution": str((width, height)),
        "ss_bucket_info": {"buckets": buckets},
        "ss_num_train_images": sum(e.repeats for e in examples),
        "ss_num_reg_images": sum(e.repeats for e in data.with_role("regularisation")),
        "ss_dataset_dirs": {"dataset": {"n_repeats": examples[0].repeats, "img_count": len(examples)}},
        "ss_tag_frequency": {"dataset": dict(tags.most_common(1000))} if settings.adapter.save_tags and tags else None,
        "ss_learning_rate": rate,
        "ss_batch_size_per_device": settings.batch_size,
        "ss_seed": settings.seed,
        "modelspec.sai_model_spec": "1.0.1",
        "modelspec.architecture": f"{architecture}/lora",
        "modelspec.implementation": "sgm" if version.startswith("sd") else "comfyui",
        "modelspec.title": name,
        "modelspec.resolution": f"{width}x{height}",
        "modelspec.trigger_phrase": ", ".join(triggers) or None,
    }
    if settings.adapter.continue_from == "none":
        values |= {"ss_network_dim": settings.rank, "ss_network_alpha": settings.adapter.alpha_at(settings.rank)}
    return {
        k: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for k, v in values.items() if v is not None
    }
