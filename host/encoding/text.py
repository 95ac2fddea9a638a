"""Runs a CLIP's text encoders with gradients, and makes a trigger word stand for a trained token."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import comfy.clip_model
import comfy.model_management
import comfy.sd1_clip
import regex
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ...dataset.captions.triggers import compile_with_words, word_pattern
from ..device import upload
from ..kernels import replaced
from ..protocols import CLIP, TextEmbedding, TextEncoder, TextModel, Tokens

# The made-up embedding file that holds the trained token. The name is part of the CLIP's identity in caches.
_EMBEDDING_NAME = "graft-token"


def encoders(view: TextModel) -> dict[str, TextEncoder]:
    """The text encoders by name, such as clip_l and t5xxl. An embedding file uses the same names."""
    return {name: module for name, module in view.named_children() if isinstance(module, comfy.sd1_clip.SDClipModel)}


def is_clip(encoder: TextEncoder) -> bool:
    """Whether the encoder is a real CLIP model, and not T5 or a language model."""
    return isinstance(encoder.transformer, comfy.clip_model.CLIPTextModel)


def encode(view: TextModel, clip: CLIP, prompt: str, device: torch.device) -> TextEmbedding:
    """Encode a prompt as `CLIP.encode_from_tokens` does, but on the private view, where gradients can flow."""
    options: dict[str, object] = {"execution_device": device}
    if clip.layer_idx is not None:
        options["layer"] = clip.layer_idx
    view.reset_clip_options()
    view.set_clip_options(options)

    tokens = clip.tokenize(prompt)
    # The outputs stay on the device. Each trip to the host and back would be a wait, in both passes.
    with replaced(comfy.model_management, "intermediate_device", lambda: device), _UploadWithoutWaiting():
        embedding, pooled, *rest = view.encode_token_weights(tokens)
    extras = rest[0] if rest else {}
    return embedding, {"pooled_output": pooled, **extras}


class _UploadWithoutWaiting(TorchFunctionMode):
    """PyTorch waits for the device whenever it makes a tensor there from a list, as encoders do with token ids."""

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> object:
        kwargs = kwargs or {}
        if func is torch.tensor and kwargs.get("device") is not None:
            return upload(func(*args, **kwargs | {"device": "cpu"}), torch.device(kwargs["device"]))
        if func is Tensor.__getitem__ and isinstance(args[1], tuple):
            tensor, index = args
            parts = (upload(torch.tensor(part), tensor.device) if isinstance(part, list) else part for part in index)
            return tensor[tuple(parts)]
        return func(*args, **kwargs)


def word_vectors(view: TextModel, clip: CLIP, words: str, device: torch.device) -> dict[str, Tensor]:
    """The words' rows in each encoder's embedding table: [tokens, width], without start and end tokens."""
    tokenizers = {part.embedding_key: part for part in vars(clip.tokenizer).values() if hasattr(part, "embedding_key")}
    vectors = {}
    for name, encoder in encoders(view).items():
        tokenizer = tokenizers.get(name)
        if tokenizer is None or tokenizer.embedding_directory is None:
            raise ValueError(
                f"ComfyUI loads no embeddings for {name}, so Graft cannot train a token. Turn `token` off."
            )
        end = -1 if tokenizer.tokenizer_adds_end_token else None
        ids = tokenizer.tokenizer(words)["input_ids"][tokenizer.tokens_start : end]
        table = encoder.transformer.get_input_embeddings()
        vectors[name] = table(torch.tensor([ids], device=device), out_dtype=torch.float32)[0].detach()
    return vectors


def with_token(clip: CLIP, trigger: str, vectors: Mapping[str, Tensor]) -> CLIP:
    """A CLIP that reads the trigger word as it would read `embedding:` with a file of these vectors."""
    stock_tokenize = clip.tokenizer.tokenize_with_weights
    stock_load_embed = comfy.sd1_clip.load_embed

    def load_embed(name: str, folders: object, size: int, key: str | None = None) -> Tensor | None:
        if name == _EMBEDDING_NAME and key:
            return vectors[key]
        return stock_load_embed(name, folders, size, key)

    # This must stay a plain function: `clip_identity` digests the type of each of the tokenizer's attributes.
    def tokenize(text: str, *args: object, **kwargs: object) -> Tokens:
        text = _trigger_to_embedding(text, trigger)
        with replaced(comfy.sd1_clip, "load_embed", load_embed):
            return stock_tokenize(text, *args, **kwargs)

    result = clip.clone()
    result.tokenizer = copy.copy(clip.tokenizer)
    result.tokenizer.tokenize_with_weights = tokenize
    result.set_tokenizer_option(_EMBEDDING_NAME, (trigger, dict(vectors)))  # so that caches tell this CLIP apart
    return result


def _trigger_to_embedding(text: str, trigger: str) -> str:
    def substitute(match: regex.Match[str]) -> str:
        if not match[1]:  # an `embedding:name` of the user's, in which the trigger would be part of a file's name
            return match[0]
        # ComfyUI reads an embedding only as a word of its own, so it is set apart from any punctuation.
        previous = text[: match.start()][-1:]
        following = text[match.end() :][:1]
        before = " " if previous.strip() else ""
        after = " " if following.strip() else ""
        return f"{before}embedding:{_EMBEDDING_NAME}{after}"

    return compile_with_words(rf"embedding:\S+|({word_pattern(trigger).pattern})").sub(substitute, text)
