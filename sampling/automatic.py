"""The size, steps and cfg that suit a model and its run, for those that the user left automatic."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import PurePath

from ..dataset.data import Data
from ..dataset.media.buckets import Size
from ..host.identity import source_file_name
from ..host.protocols import ModelPatcher
from ..host.schedule import Schedule
from .settings import AUTOMATIC, SamplerSettings


@dataclass(frozen=True)
class Sampling:
    steps: int = 20
    cfg: float = 4
    size: Size = (1024, 1024)  # if no dataset gives one


# By the name of ComfyUI's class in `supported_models`. Subclasses share their parent's row.
# Steps and cfg are mostly those of ComfyUI's own templates. Class images are part of a run's data, so a changed row
# starts those runs anew.
_FAMILIES = {
    "Practice": Sampling(20, 2, (64, 64)),
    "SD15": Sampling(20, 7, (512, 512)),
    "SD20": Sampling(20, 7, (768, 768)),
    "SDXL": Sampling(25, 7),
    "Flux": Sampling(20, 1),
    "FluxSchnell": Sampling(4, 1),
    "Flux2": Sampling(20, 5),
    "Flux3": Sampling(50, 1),
    "Chroma": Sampling(26, 3.5),
    "HiDream": Sampling(50, 5),
    "Lumina2": Sampling(30, 4),
    "ZImage": Sampling(25, 4),
    "Anima": Sampling(30, 4),
    "Krea2": Sampling(28, 4),
    "QwenImage21": Sampling(25, 1),
    "WAN21_T2V": Sampling(20, 5, (832, 480)),
    "HunyuanVideo": Sampling(20, 6, (848, 480)),
    "HunyuanImage21": Sampling(20, 3.5, (2048, 2048)),
    "LTXV": Sampling(30, 3, (768, 512)),
    "LTXAV": Sampling(20, 4, (768, 512)),
    "MiniMaxH3": Sampling(20, 1, (832, 480)),
    "MiniMaxH3Image": Sampling(6, 1),
    "StableAudio": Sampling(50, 5),
    "ACEStep": Sampling(50, 5),
    "ACEStep15": Sampling(50, 6),
}

# A model that is distilled for few steps has the layers of its base model. Only the name of its file tells them apart.
_STEPS_BY_NAME = {
    r"(?<![a-z\d])4.?steps?(?!\d)": 4,
    r"(?<![a-z\d])8.?steps?(?!\d)": 8,
    r"turbo|lightning|lightx2v|(?<!cfg)(?<!cfg.)distill": 8,
}
_DISTILLED_KLEIN = r"klein(?!.*base)"


def suited[Chosen: SamplerSettings](settings: Chosen, model: ModelPatcher, size: Size | None, lora: str = "") -> Chosen:
    """With no automatic value left. `size` is that of the training pictures, and `lora` a file that is on too."""
    sampling = _sampling_for(model, lora)
    width, height = size or sampling.size
    values = {"width": width, "height": height, "steps": sampling.steps, "cfg": float(sampling.cfg)}
    return settings.model_copy(update={name: values[name] for name in left_automatic(settings)})


def left_automatic(settings: SamplerSettings) -> list[str]:
    return [name for name, value in AUTOMATIC.items() if getattr(settings, name) == value]


def commonest_size(data: Data) -> Size | None:
    """Of the training pictures and clips, and among equals the widest. None for sound, and for other nodes' latents."""
    cuts = [example.cut for example in data.with_role("train") if example.cut and not example.cut.excerpt]
    counts = Counter(cut.crop.size for cut in cuts)
    return max(counts, key=lambda size: (counts[size], size), default=None)


def _sampling_for(model: ModelPatcher, lora: str) -> Sampling:
    family = next((name for name in Schedule(model).family_names if name in _FAMILIES), "")
    sampling = _FAMILIES.get(family, Sampling())
    if model.model.model_config.unet_config.get("guidance_embed"):  # its guidance is built in
        sampling = replace(sampling, cfg=1)

    file = source_file_name(model).lower()
    if family == "Flux2" and re.search(_DISTILLED_KLEIN, file):
        return replace(sampling, steps=4, cfg=1)
    for pattern, steps in _STEPS_BY_NAME.items():
        if re.search(pattern, file) or re.search(pattern, PurePath(lora).name.lower()):
            return replace(sampling, steps=steps, cfg=1)
    return sampling
