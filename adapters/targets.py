"""Chooses the layers that get an adapter, and the rank of each."""

import difflib
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from ..runtime.layers import FrozenLayer
from .settings import AdapterSettings

# Within a block, these turn the noise level into scales and gates.
_MODULATION = re.compile(r"(^|[._])(mod(?!el|ule)|ada_?ln|norm|emb|time|mapper)", re.IGNORECASE)
# These stacks prepare the prompt, the noise level or the input, ahead of the model's real blocks.
_PREPARATION = re.compile("refiner|llm_adapter|connector|txtfusion|encoder|embedder|tokenizer|guidance")
_ATTENTION = re.compile("attn|attention(?!s)", re.IGNORECASE)
# A block with no attention module of its own holds the projections itself: q, to_k, v_proj, proj.qkv, wo.
_PROJECTION = re.compile(r"(^|[._])w?(q|k|v|o|qk|kv|qkv|query|key|value|to_out)([._]|$)")


class Part(NamedTuple):
    """A layer, or a range of a fused layer's outputs."""

    path: str
    rows: range | None = None

    def __str__(self) -> str:
        return self.path if self.rows is None else f"{self.path}[{self.rows.start}:{self.rows.stop}]"


@dataclass(frozen=True)
class Catalogue:
    """What the layers and their parts are called outside Graft."""

    keys: Mapping[Part, str]  # in a file for ComfyUI's loader
    diffusers: Mapping[Part, str] = field(default_factory=dict)  # a fused layer's parts, or else the layer
    reorder: Mapping[Part, Callable[[Tensor], Tensor]] = field(default_factory=dict)  # rows, to and from diffusers'

    def by_layer(self) -> dict[str, list[Part]]:
        """Each layer's parts, the widest first."""
        grouped: dict[str, list[Part]] = {}
        for part in self.keys:
            grouped.setdefault(part.path, []).append(part)
        return {path: sorted(parts, key=lambda p: -len(p.rows or range(2**31))) for path, parts in grouped.items()}

    def atoms(self, parts: list[Part]) -> list[Part]:
        """The smallest parts of one layer."""
        return [part for part in parts if part.rows and part in self.diffusers] or parts[:1]

    def names(self, atom: Part) -> list[str]:
        return [atom.path, *([self.diffusers[atom].partition(".")[2]] if atom in self.diffusers else [])]


def _words(text: str) -> list[str]:
    return [word.strip("\"'") for word in re.findall(r"[^\s,;\[\]]+", re.sub(r"\s*([-=])\s*", r"\1", text))]


def _matching(pattern: str, names: Mapping[Part, list[str]], widget: str) -> set[Part]:
    """A pattern matches whole dot-separated words anywhere in a name, and * matches anything."""
    regex = re.compile(r"(^|\.)" + ".*".join(map(re.escape, pattern.split("*"))) + r"(\.|$)", re.IGNORECASE)
    if found := {atom for atom, own in names.items() if any(map(regex.search, own))}:
        return found
    length, split = pattern.count(".") + 1, [name.split(".") for own in names.values() for name in own]
    spans = sorted({".".join(words[start : start + length]) for words in split for start in range(len(words))})
    near = ", ".join(difflib.get_close_matches(pattern, spans, 6, 0))
    raise ValueError(f"`{widget}` has {pattern!r}, which names no layer of this model. The nearest names are: {near}.")


def _numbers(text: str, count: int) -> Iterator[int]:
    for word in _words(text):
        match = re.fullmatch(r"(\d+)(?:-(\d+))?", word)
        if not match or not int(match[1]) <= int(match[2] or match[1]) < count:
            raise ValueError(f"`blocks` has {word!r}. This model's blocks are 0-{count - 1}; write ranges so.")
        yield from range(int(match[1]), int(match[2] or match[1]) + 1)


def choose(
    layers: Mapping[str, FrozenLayer], blocks: Collection[str], catalogue: Catalogue, rank: int, settings: AdapterSettings
) -> dict[Part, int]:
    """The rank of each chosen part. Parts of a fused layer that are all chosen alike are trained as one."""
    parts = {path: own for path, own in catalogue.by_layer().items() if layers[path].adaptable}
    names = {atom: catalogue.names(atom) for own in parts.values() for atom in catalogue.atoms(own)}

    def within(chosen_blocks: Collection[str]) -> dict[Part, str]:
        """Each atom in these blocks, with its path below the block."""
        prefix = re.compile("|".join(re.escape(block + ".") for block in chosen_blocks) or "$^")
        return {atom: atom.path[match.end() :] for atom in names if (match := prefix.match(atom.path))}

    def is_linear(atom: Part) -> bool:
        return len(layers[atom.path].shape) == 2

    if patterns := _words(settings.include):
        chosen = set().union(*(_matching(pattern, names, "include") for pattern in patterns))
    elif settings.layers == "everything":
        chosen = set(names)
    else:
        inside = [atom for atom, tail in within(blocks).items() if not _MODULATION.search(tail)]
        linear = {atom for atom in inside if is_linear(atom)}
        chosen = _attention({atom: names[atom] for atom in linear}) if settings.layers == "attention" else linear
        if settings.conv_rank:
            chosen |= set(inside) - linear
    if numbers := list(_numbers(settings.blocks, len(blocks))):
        chosen &= within([list(blocks)[number] for number in numbers]).keys()
    chosen = chosen.difference(*(_matching(pattern, names, "exclude") for pattern in _words(settings.exclude)))

    ranks = {atom: rank if is_linear(atom) else settings.conv_rank or rank for atom in chosen}
    for word in _words(settings.ranks):
        pattern, _, number = word.partition("=")
        if not (number.isdecimal() and 1 <= int(number) <= 1024):
            raise ValueError(f"`ranks` has {word!r}. Write a name, = and a rank from 1 to 1024, such as attn=32.")
        if not (found := _matching(pattern, names, "ranks") & chosen):
            raise ValueError(f"`ranks` has {word!r}, but no layer of that name is chosen for training.")
        ranks |= dict.fromkeys(found, int(number))
    return dict(pair for own in parts.values() for pair in _joined(own, catalogue.atoms(own), ranks))


def _attention(names: Mapping[Part, list[str]]) -> set[Part]:
    """The query, key, value and output projections among these layers."""
    projections = {atom for atom in names if _PROJECTION.search(atom.path)}
    # A name such as `proj` is the output projection only beside the others.
    owners = {atom.path.rpartition(".")[0] for atom in projections}
    outputs = {f"{owner}.{name}" for owner in owners for name in ("proj", "out_proj", "out")}
    return projections | {a for a, own in names.items() if a.path in outputs or any(map(_ATTENTION.search, own))}


def _joined(parts: list[Part], atoms: list[Part], ranks: Mapping[Part, int]) -> Iterator[tuple[Part, int]]:
    left = {atom: ranks[atom] for atom in atoms if atom in ranks}
    for part in parts:
        inner = [atom for atom in atoms if part.rows is None or (atom.rows and atom.rows.start in part.rows)]
        if inner and inner[0] in left and all(left.get(atom) == left[inner[0]] for atom in inner):
            yield part, left[inner[0]]
            left = {atom: rank for atom, rank in left.items() if atom not in inner}


def main_blocks(blocks: Collection[str]) -> list[str]:
    return [block for block in blocks if not _PREPARATION.search(block)]
