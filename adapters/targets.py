"""Chooses the layers that get an adapter, and the rank of each."""

import difflib
import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor, nn

from ..runtime.layers import FrozenLayer
from .settings import AdapterSettings

# Layers within a block that turn the timestep into scales and gates.
_MODULATION = re.compile(r"(^|[._])(mod(?!el|ule)|ada_?ln|norm|emb|time|mapper)", re.IGNORECASE)
# Stacks of blocks that prepare the prompt, the timestep or the input, ahead of the model's main blocks.
_PREPARATION = re.compile("refiner|llm_adapter|connector|txtfusion|encoder|embedder|tokenizer|guidance")
# Not `attentions`, which is diffusers' name for a UNet's whole transformers, MLPs included.
_ATTENTION = re.compile("attn|attention(?!s)", re.IGNORECASE)
# A block with no attention module of its own holds the projections itself: q, to_k, v_proj, proj.qkv, wo.
_PROJECTION = re.compile(r"(^|[._])w?(q|k|v|o|qk|kv|qkv|query|key|value|to_out)([._]|$)")
# Names that mean attention's output projection only beside the other projections.
_OUTPUT_PROJECTIONS = ("proj", "out_proj", "out")
_NETWORK = re.compile(r"^(transformer|unet|(model\.)?diffusion_model)\.")
# The down, middle and up stages of a UNet. `input_blocks.0` is its input convolution.
_UNET_STAGE = re.compile(r"(input_blocks\.[1-9]\d*|middle_block|output_blocks)\.")
_UNET_RESNET = re.compile(r"\.(in_layers|emb_layers|out_layers|skip_connection)(\.|$)")

_MAX_RANK = 1024


class Part(NamedTuple):
    """A layer, or a range of a fused layer's outputs, such as the k of qkv."""

    path: str
    rows: range | None = None

    def __str__(self) -> str:
        """Resume state names its parameters by this text, so the form must not change."""
        if self.rows is None:
            return self.path
        return f"{self.path}[{self.rows.start}:{self.rows.stop}]"


class Norm(NamedTuple):
    """A norm with a scale of its own, which an adapter file can change."""

    key: str  # for ComfyUI's loader
    module: nn.LayerNorm | nn.GroupNorm


# For each part, the names that a user's pattern can match.
type Names = Mapping[Part, list[str]]
# For each part, the shape of its layer's weight.
type Shapes = Mapping[Part, tuple[int, ...]]


@dataclass(frozen=True)
class Catalogue:
    """What the layers and their parts are called in adapter files."""

    keys: Mapping[Part, str]  # for ComfyUI's loader
    # For diffusers, which has a separate layer for each part of a fused one.
    diffusers: Mapping[Part, str] = field(default_factory=dict)
    # Where diffusers has a part's rows in another order. The same function converts in both directions.
    reorder: Mapping[Part, Callable[[Tensor], Tensor]] = field(default_factory=dict)
    norms: Mapping[str, Norm] = field(default_factory=dict)  # by path

    def by_layer(self) -> dict[str, list[Part]]:
        """Each layer's parts: first the whole layer, and then its slices from the widest down."""
        grouped: dict[str, list[Part]] = {}
        for part in self.keys:
            grouped.setdefault(part.path, []).append(part)
        return {path: sorted(parts, key=_width, reverse=True) for path, parts in grouped.items()}

    def smallest_parts(self, parts: list[Part]) -> list[Part]:
        """Of one layer's parts, the smallest that can be chosen: the slices that diffusers names, or else the layer."""
        slices = [part for part in parts if part.rows and part in self.diffusers]
        return slices or parts[:1]

    def names(self, part: Part) -> list[str]:
        """The part's name in ComfyUI and, if it has one, in diffusers."""
        if part not in self.diffusers:
            return [part.path]
        _network, _, diffusers_path = self.diffusers[part].partition(".")
        return [part.path, diffusers_path]


def _width(part: Part) -> float:
    return len(part.rows) if part.rows else math.inf


def main_blocks(blocks: Collection[str]) -> list[str]:
    """The blocks that are trained by default, and that the `blocks` setting counts."""
    return [block for block in blocks if not _PREPARATION.search(block)]


def choose(
    layers: Mapping[str, FrozenLayer],
    blocks: Collection[str],
    catalogue: Catalogue,
    rank: int,
    settings: AdapterSettings,
) -> dict[Part, int]:
    """The rank of each part to train, in the catalogue's order of layers.

    The settings choose among the smallest parts, such as the q, k and v of a fused layer. Parts that all end up with
    the same rank are then joined, and get one adapter, unless `split_qkv` keeps them apart.
    """
    parts_by_layer = {path: parts for path, parts in catalogue.by_layer().items() if layers[path].adaptable}
    candidates = [part for parts in parts_by_layer.values() for part in catalogue.smallest_parts(parts)]
    names = {part: catalogue.names(part) for part in candidates}
    shapes = {part: layers[part.path].shape for part in candidates}

    chosen = _included(names, shapes, blocks, settings)
    chosen_blocks = numbered_blocks(settings.blocks, list(blocks))
    if chosen_blocks:
        chosen = {part for part in chosen if _path_in_block(part, chosen_blocks) is not None}
    for pattern in split_list(settings.exclude):
        chosen -= _matching(pattern, names, "exclude")

    conv_rank = settings.conv_rank or rank
    ranks = {part: conv_rank if settings.counts_as_convolution(shapes[part]) else rank for part in chosen}
    ranks |= _rank_overrides(settings.ranks, names, chosen)

    if settings.train_norms and chosen and not norms_beside(chosen, catalogue):
        raise ValueError("`train_norms` finds no layer norm or group norm with a weight among the chosen layers.")
    if settings.split_qkv:
        _check_is_split(chosen)
        return {part: ranks[part] for part in candidates if part in ranks}

    joined: dict[Part, int] = {}
    for parts in parts_by_layer.values():
        joined |= _join_equal_ranks(parts, catalogue.smallest_parts(parts), ranks)
    return joined


def norms_beside(parts: Collection[Part], catalogue: Catalogue) -> list[str]:
    """The paths of the norms whose parent module holds one of these parts, but for those at the network's ends."""
    holders = {part.path[: dot.start()] for part in parts for dot in re.finditer(r"\.", part.path)}
    inner_holders = {holder for holder in holders if "." in holder}
    return [path for path in catalogue.norms if path.rpartition(".")[0] in inner_holders]


def _check_is_split(parts: set[Part]) -> None:
    fused = [part.path for part in parts if part.path.endswith("qkv")]
    if fused and not any(part.rows for part in parts):
        raise ValueError(f"ComfyUI has no names for the parts of {min(fused)} in this model. Turn `split_qkv` off.")


def _included(names: Names, shapes: Shapes, blocks: Collection[str], settings: AdapterSettings) -> set[Part]:
    """The parts that `include` names, or else those of the preset in `layers`."""
    patterns = split_list(settings.include)
    if patterns:
        return {part for pattern in patterns for part in _matching(pattern, names, "include")}
    if settings.layers == "everything":
        return set(names)
    if settings.layers == "whole blocks":
        return _whole_blocks(shapes, blocks, with_convolutions=settings.conv_rank > 0)

    convolutions = {part for part, shape in shapes.items() if len(shape) != 2}
    in_blocks = set()
    for part in names:
        path = _path_in_block(part, blocks)
        if path is not None and not _MODULATION.search(path):
            in_blocks.add(part)

    chosen = in_blocks - convolutions
    if settings.layers == "attention":
        chosen = _attention_projections(chosen, names)
    if settings.conv_rank:
        chosen |= in_blocks & convolutions
    return chosen


def _whole_blocks(shapes: Shapes, blocks: Collection[str], with_convolutions: bool) -> set[Part]:
    """As kohya chooses. A UNet's ResNets, down to their linear layers, come only with the convolutions."""
    in_blocks = {part for part in shapes if _UNET_STAGE.match(part.path) or _path_in_block(part, blocks) is not None}
    if with_convolutions:
        return in_blocks
    return {part for part in in_blocks if math.prod(shapes[part][2:]) == 1 and not _UNET_RESNET.search(part.path)}


def _path_in_block(part: Part, blocks: Collection[str]) -> str | None:
    """The part's path below the block that holds it, or None if none of these blocks does."""
    for block in blocks:
        if part.path.startswith(f"{block}."):
            return part.path.removeprefix(f"{block}.")
    return None


def _attention_projections(parts: set[Part], names: Names) -> set[Part]:
    """The query, key, value and output projections among these parts."""
    projections = {part for part in parts if _PROJECTION.search(part.path)}
    parents = {part.path.rpartition(".")[0] for part in projections}
    output_paths = {f"{parent}.{name}" for parent in parents for name in _OUTPUT_PROJECTIONS}
    outputs = {part for part in parts if part.path in output_paths}
    in_attention_modules = {part for part in parts if any(_ATTENTION.search(name) for name in names[part])}
    return projections | outputs | in_attention_modules


def numbered_blocks(text: str, blocks: list[str]) -> list[str]:
    """The blocks that a text such as "0-9, 20" lists."""
    chosen = []
    for item in split_list(text):
        problem = f"`blocks` has {item!r}. This model's blocks are 0-{len(blocks) - 1}; write ranges so."
        match = re.fullmatch(r"(\d+)(?:-(\d+))?", item)
        if not match:
            raise ValueError(problem)
        first = int(match[1])
        last = int(match[2] or first)
        if not first <= last < len(blocks):
            raise ValueError(problem)
        chosen += blocks[first : last + 1]
    return chosen


def _rank_overrides(text: str, names: Names, chosen: set[Part]) -> dict[Part, int]:
    """The ranks that a text such as "attn=32, img_mlp=8" gives to chosen parts. The last match counts."""
    ranks: dict[Part, int] = {}
    for item in split_list(text):
        pattern, _, number = item.partition("=")
        if not (number.isdecimal() and 1 <= int(number) <= _MAX_RANK):
            raise ValueError(
                f"`ranks` has {item!r}. Write a name, = and a rank from 1 to {_MAX_RANK}, such as attn=32."
            )
        parts = _matching(pattern, names, "ranks") & chosen
        if not parts:
            raise ValueError(f"`ranks` has {item!r}, but no layer of that name is chosen for training.")
        ranks |= dict.fromkeys(parts, int(number))
    return ranks


def _join_equal_ranks(parts: list[Part], smallest: list[Part], ranks: Mapping[Part, int]) -> dict[Part, int]:
    """Cover one layer's chosen `smallest` parts with as few as possible of its `parts`, which come widest first."""
    uncovered = {part: ranks[part] for part in smallest if part in ranks}
    joined = {}
    for outer in parts:
        inner = [part for part in smallest if _contains(outer, part)]
        if not all(part in uncovered for part in inner):
            continue
        inner_ranks = {uncovered[part] for part in inner}
        if len(inner_ranks) == 1:
            joined[outer] = inner_ranks.pop()
            for part in inner:
                del uncovered[part]
    return joined


def _contains(outer: Part, inner: Part) -> bool:
    if outer.rows is None:
        return True
    return inner.rows is not None and inner.rows.start in outer.rows


def split_list(text: str) -> list[str]:
    """The items of a list that a user has typed or pasted, with any separators, brackets and quotes."""
    text = re.sub(r"\s*([-=])\s*", r"\1", text)  # "0 - 9" and "attn = 32" are single items
    return [item.strip("\"'") for item in re.findall(r"[^\s,;\[\]]+", text)]


def _matching(pattern: str, names: Names, setting: str) -> set[Part]:
    """The parts that a pattern names. It matches whole dot-separated words anywhere in a name, and * is anything."""
    words = pattern.rstrip(".")
    # Other trainers begin a name with the network's, which is no part of the layer's.
    choices = (".*".join(map(re.escape, text.split("*"))) for text in (words, _NETWORK.sub("", words)))
    regex = re.compile(rf"(^|\.)({'|'.join(choices)})(\.|$)", re.IGNORECASE)
    found = {part for part in names if any(regex.search(name) for name in names[part])}
    if not found:
        nearest = ", ".join(_nearest_names(pattern, names))
        raise ValueError(
            f"`{setting}` has {pattern!r}, which names no layer of this model. The nearest names are: {nearest}."
        )
    return found


def _nearest_names(pattern: str, names: Names) -> list[str]:
    """The pieces of the layers' names that are most like the pattern, and have no more words than the pattern."""
    length = pattern.count(".") + 1
    pieces: set[str] = set()
    for part_names in names.values():
        for name in part_names:
            words = name.split(".")
            pieces.update(".".join(words[start : start + length]) for start in range(len(words)))
    return difflib.get_close_matches(pattern, sorted(pieces), n=6, cutoff=0)
