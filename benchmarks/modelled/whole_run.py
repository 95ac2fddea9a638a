"""Where the time goes from Run to the finished file, for an fp8 Flux.1 at 1024 px."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import comfy.ops
import comfy.text_encoders.t5
import torch
import zoo
from cases import CASES
from comfy.ldm.modules.diffusionmodules.model import Decoder, Encoder
from torch import Tensor, nn

from graft.dataset.data import Data
from graft.offload.plan import PASSES_AHEAD
from graft.runs.callbacks import previews, validation
from graft.sampling.inputs import PreviewInputs
from graft.sampling.media import MediaFile
from graft.sampling.settings import PreviewSettings
from graft.sampling.sources import Sockets
from graft.training.lookahead import Lookahead
from graft.training.trainer import Trainer

from .cards import CARDS
from .cuda_kernels import cuda_kernels
from .runs import DEVICE, read, traced, train
from .timeline import Timeline

PICTURES = 30
HELD_OUT = 3
STEPS = 1500
EVERY = 250  # steps between previews, and between validations
_VAE = {
    "ch": 128,
    "ch_mult": [1, 2, 4, 4],
    "num_res_blocks": 2,
    "attn_resolutions": [],
    "resolution": 256,
    "in_channels": 3,
    "out_ch": 3,
    "z_channels": 16,
}


def _loaded(network: nn.Module, dtype: torch.dtype) -> nn.Module:
    """With its weights sent to the device."""
    return network._apply(lambda tensor: torch.empty(tensor.shape, dtype=dtype).to(DEVICE))


def _encode() -> None:
    """The work of Encode Dataset on the device. T5 computes in fp32, as ComfyUI has it."""
    config = json.loads(Path(comfy.text_encoders.t5.__file__).with_name("t5_config_xxl.json").read_bytes())
    t5 = _loaded(comfy.text_encoders.t5.T5(config, torch.float16, "meta", comfy.ops.manual_cast), torch.float16)
    vae = _loaded(Encoder(**_VAE), torch.bfloat16)
    for _ in range(PICTURES):
        t5(None, None, embeds=torch.empty(1, 512, 4096, device=DEVICE), dtype=torch.float32)
        vae(torch.empty(1, 3, 1024, 1024, dtype=torch.bfloat16).to(DEVICE))


def _decode(previews: object, latents: list[Tensor]) -> list[tuple[str, MediaFile]]:
    decoder = _loaded(Decoder(**_VAE), torch.bfloat16)
    for latent in latents:
        decoder(latent.to(DEVICE, torch.bfloat16))
    return [("a", MediaFile(".png", b"")) for _ in latents]


def _look_a_whole_window_ahead(lookahead: Lookahead, trainer: Trainer) -> None:
    """Although only a few steps are traced."""
    with patch.object(trainer, "settings", trainer.settings.model_copy(update={"steps": STEPS})):
        lookahead._look_ahead(trainer)


class _Stopwatch:
    def __init__(self, timeline: Timeline) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.calls: Counter[str] = Counter()
        self._timeline = timeline

    def around(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*args: object) -> object:
            began = read(self._timeline).seconds
            result = function(*args)
            self.seconds[name] += read(self._timeline).seconds - began
            self.calls[name] += 1
            return result

        return timed

    def mean(self, name: str) -> float:
        return self.seconds[name] / self.calls[name]


def phases(card: str) -> dict[str, float]:
    """Seconds in a run of `STEPS` steps. Reading the files from disk is not priced."""
    case = CASES["flux.1"]
    (example,) = case.data().examples
    data = Data((example, *[replace(example, role="validation")] * HELD_OUT))
    _, text, pooled = case.inputs()
    settings = PreviewSettings(prompts="a", width=1024, height=1024, cfg=1)
    conditioning = [[(text, {"pooled_output": pooled})]]
    sockets = Sockets(conditioning, conditioning, latent=[{"samples": torch.zeros(1, 16, 128, 128)}])
    one_preview = PreviewInputs(settings, zoo.flux_clip(), zoo.taesd(16), sockets)

    with traced(CARDS[card]) as timeline, cuda_kernels():
        watch = _Stopwatch(timeline)
        watch.around("encoding", _encode)()
        with (
            patch("graft.sampling.previews.decode", _decode),
            patch.object(previews, "render", watch.around("preview", previews.render)),
            patch.object(validation, "validation_loss", watch.around("validation", validation.validation_loss)),
            patch.object(Lookahead, "on_start", watch.around("looking ahead", _look_a_whole_window_ahead)),
        ):
            model = case.outline(torch.float8_e4m3fn, torch.device(DEVICE))
            readings, _ = train(timeline, model, data, 3, previews=one_preview)
    step = (readings[2] - readings[1]).seconds
    times = 1 + STEPS // EVERY
    before_first_step = sum(map(watch.mean, watch.calls)) + step
    return {
        f"Encoding {PICTURES} pictures and captions": watch.mean("encoding"),
        "Loading, the probe and the choice of 8 bits": readings[0].seconds - before_first_step,
        f"{STEPS:,} steps": STEPS * step,
        "Computing modulation ahead": STEPS / PASSES_AHEAD * watch.mean("looking ahead"),
        f"{times} previews of {settings.steps} steps": times * watch.mean("preview"),
        f"{times} validations of {HELD_OUT} pictures": times * watch.mean("validation"),
    }
