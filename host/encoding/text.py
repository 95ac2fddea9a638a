"""A CLIP's text encoders, run with gradients, and the new token that a trigger word can stand for."""

import copy
import re
from collections.abc import Mapping
from typing import Any

import comfy.clip_model
import comfy.sd1_clip
import torch
from torch import Tensor

from ...dataset.captions import trigger_pattern
from ..kernels import replaced

_NAME = "graft-token"


def encoders(view: Any) -> dict[str, Any]:
    """By name, such as clip_l and t5xxl. An embedding file uses the same names."""
    return {name: module for name, module in view.named_children() if isinstance(module, comfy.sd1_clip.SDClipModel)}


def is_clip(encoder: Any) -> bool:
    return isinstance(encoder.transformer, comfy.clip_model.CLIPTextModel)


def encode(view: Any, clip: Any, prompt: str, device: torch.device) -> tuple[Tensor, dict[str, Any]]:
    """As `CLIP.encode_from_tokens` does, but on the view."""
    view.reset_clip_options()
    view.set_clip_options({"execution_device": device} | ({} if clip.layer_idx is None else {"layer": clip.layer_idx}))
    tokens, pooled, *extras = view.encode_token_weights(clip.tokenize(prompt))
    return tokens, {"pooled_output": pooled, **next(iter(extras), {})}


def word_vectors(view: Any, clip: Any, words: str, device: torch.device) -> dict[str, Tensor]:
    """[tokens, width] from each encoder's own table."""
    tokenizers = {part.embedding_key: part for part in vars(clip.tokenizer).values() if hasattr(part, "embedding_key")}
    vectors = {}
    for name, encoder in encoders(view).items():
        tokenizer = tokenizers.get(name)
        if tokenizer is None or tokenizer.embedding_directory is None:
            raise ValueError(
                f"ComfyUI loads no embeddings for {name}, so Graft cannot train a token. Turn `token` off."
            )
        ids = tokenizer.tokenizer(words)["input_ids"][
            tokenizer.tokens_start : -1 if tokenizer.tokenizer_adds_end_token else None
        ]
        table = encoder.transformer.get_input_embeddings()
        vectors[name] = table(torch.tensor([ids], device=device), out_dtype=torch.float32)[0].detach()
    return vectors


def with_token(clip: Any, trigger: str, vectors: Mapping[str, Tensor]) -> Any:
    """A CLIP that reads the trigger word as it would read `embedding:` with a file of these vectors."""
    result, tokenize, load = clip.clone(), clip.tokenizer.tokenize_with_weights, comfy.sd1_clip.load_embed

    def load_ours(name: str, folders: Any, size: int, key: str | None = None) -> Any:
        return vectors[key] if name == _NAME and key else load(name, folders, size, key)

    def tokenize_with_ours(text: str, *args: Any, **kwargs: Any) -> Any:
        # A trigger inside `embedding:name` is part of a file's name.
        text = re.sub(rf"embedding:\S+|({trigger_pattern(trigger)})", stand_in, text, flags=re.IGNORECASE)
        with replaced(comfy.sd1_clip, "load_embed", load_ours):
            return tokenize(text, *args, **kwargs)

    def stand_in(match: re.Match[str]) -> str:
        before, after = match.string[: match.start()][-1:].strip(), match.string[match.end() :][:1].strip()
        return f"{' ' * len(before)}embedding:{_NAME}{' ' * len(after)}" if match[1] else match[0]

    result.tokenizer = copy.copy(clip.tokenizer)
    result.tokenizer.tokenize_with_weights = tokenize_with_ours
    result.set_tokenizer_option(_NAME, (trigger, dict(vectors)))  # so that the cache tells this CLIP apart
    return result
