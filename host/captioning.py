"""Asks a vision-language CLIP about pictures, through ComfyUI's own Generate Text node."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .conditioning.parts import run_node
from .identity import source_file_name
from .interfaces import require
from .progress import hidden_progress, release_temporary_models
from .protocols import CLIP

# Generate Text's defaults.
_SAMPLING = {"top_k": 64, "top_p": 0.95, "min_p": 0.05, "repetition_penalty": 1.05, "presence_penalty": 0.0}
_ADVICE = (
    "Connect a vision-language model to clip, such as Qwen3-VL (Krea 2's text encoder) or Gemma 3 (LTX-2's). It need "
    "not be the one that you train with."
)


class Captioner:
    def __init__(self, clip: CLIP, max_length: int, temperature: float, seed: int) -> None:
        require("captioning")
        self._clip = clip
        self._max_length = max_length
        self._sampling: dict[str, object] = {"sampling_mode": "off"}
        if temperature > 0:
            self._sampling = {"sampling_mode": "on", "temperature": temperature, "seed": seed, **_SAMPLING}

    def check(self, count: int) -> None:
        """Raises unless the CLIP can write, and sees so many pictures at once. Nothing is loaded or generated."""
        name = source_file_name(self._clip.patcher) or type(self._clip.cond_stage_model).__name__
        networks = [getattr(module, "transformer", None) for module in self._clip.cond_stage_model.modules()]
        writers = [network for network in networks if hasattr(network, "generate")]
        if not writers:
            raise ValueError(f"Caption Dataset: {name} cannot generate text. {_ADVICE}")

        rehearsal = _Rehearsal(self._clip)
        self._generate(rehearsal, "Describe this.", torch.zeros(count, 64, 64, 3))
        # A tokenizer may pass on a picture that its network then drops.
        if not (rehearsal.pictures and any(hasattr(writer, "preprocess_embed") for writer in writers)):
            raise ValueError(f"Caption Dataset: {name} would write without seeing the picture. {_ADVICE}")
        if rehearsal.pictures < count:
            raise ValueError(
                f"Caption Dataset: {name} sees only {rehearsal.pictures} of the {count} pictures of a clip or an edit "
                "pair. Connect another clip, or for videos lower frames."
            )

    def ask(self, prompt: str, pictures: Tensor) -> tuple[str, bool]:
        """The answer about pictures [count, height, width, 3], and whether `max_length` has cut it off."""
        counter = _TokenCounter(self._clip)
        return self._generate(counter, prompt, pictures), counter.tokens >= self._max_length

    def _generate(self, clip: "_StandIn", prompt: str, pictures: Tensor) -> str:
        """Frames go in as `image` too, since most models silently ignore `video`."""
        inputs = {"prompt": prompt, "image": pictures, "max_length": self._max_length, "sampling_mode": self._sampling}
        try:
            with hidden_progress():
                return run_node("comfy_extras.nodes_textgen:TextGenerate", clip=clip, **inputs)[0]
        finally:
            release_temporary_models()


class _StandIn:
    """Acts as the CLIP does."""

    def __init__(self, clip: CLIP) -> None:
        self._clip: Any = clip

    def __getattr__(self, name: str) -> Any:
        return getattr(self._clip, name)


class _TokenCounter(_StandIn):
    tokens = 0

    def generate(self, *arguments: object, **options: object) -> list[int]:
        generated = self._clip.generate(*arguments, **options)
        self.tokens = len(generated)
        return generated


class _Rehearsal(_StandIn):
    """Counts the pictures that reach the generator, and generates nothing."""

    pictures = 0

    def generate(self, tokens: object, **options: object) -> list[int]:
        self.pictures = sum(map(len, _pictures_in(tokens)))
        return []

    def decode(self, token_ids: object) -> str:
        return ""


def _pictures_in(tokens: object) -> Iterator[Tensor]:
    """Each is [count, height, width, 3]."""
    if isinstance(tokens, dict) and tokens.get("type") == "image":
        yield tokens["data"]
    elif isinstance(tokens, dict):
        yield from _pictures_in(list(tokens.values()))
    elif isinstance(tokens, list | tuple):
        for part in tokens:
            yield from _pictures_in(part)
