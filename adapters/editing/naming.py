"""Finds the layer that each entry is for, and the keys to write it under.

A model knows every name for each of its layers, and which are slices of a fused one. Without a model there are only
the keys, and whatever they leave in doubt is refused.
"""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from torch import Tensor

from ..export import layers_in_diffusers
from ..targets import Catalogue, Part
from .blocks import blocks_from_names
from .changes import change_of, matrix_shape
from .entries import Entry
from .styles import Style, is_text_encoder, plain_name, style_of


class Place(NamedTuple):
    """A key, and the part of a layer that it stands for."""

    key: str
    part: Part
    reorder: Callable[[Tensor], Tensor] | None = None  # between the key's order of rows and the layer's, either way

    def overlaps(self, other: "Place") -> bool:
        """Of two places on one layer."""
        own, others = self.part.rows, other.part.rows
        return own is None or others is None or own.start in others or others.start in own


@dataclass(frozen=True)
class Layout:
    """One network of a model, as adapter files see it."""

    places: Mapping[str, Place]  # by every key that the loader reads
    catalogue: Catalogue
    shapes: Mapping[str, tuple[int, ...]]  # of the linear layers and convolutions, by path
    blocks: Sequence[str]  # as Adapter Settings counts them


class Naming(Protocol):
    """Of one network's entries."""

    style: Style | None  # to write. None keeps the entries' own keys.
    shapes: Mapping[str, tuple[int, ...]]

    def place(self, entry: Entry) -> Place | None:
        """None if the network has no such layer."""

    def destinations(self, placed: Mapping[Entry, Place]) -> list[Place]:
        """Where to write the entries that are on one layer."""

    def blocks(self) -> Sequence[str]:
        """In order, what the paths of each block's layers start with."""


class ByModel:
    def __init__(self, layout: Layout, entries: Sequence[Entry], style: Style | None) -> None:
        self._layout = layout
        self.shapes = layout.shapes
        self.style = style or ("kohya" if len(_styles_by_file(entries)) > 1 else None)
        # For keys that the loader does not list, such as those that PEFT saves by itself.
        self._by_plain_name = {plain_name(key): place for key, place in layout.places.items()}
        self._keys: dict[Part, list[str]] = {}
        for key, place in layout.places.items():
            self._keys.setdefault(place.part, []).append(key)

        self._in_diffusers = layers_in_diffusers(layout.catalogue)
        unnamed = [entry for entry in entries if self._lacks_diffusers_name(entry)]
        if style == "diffusers" and unnamed:
            if is_text_encoder(unnamed[0].key):
                raise ValueError(f"diffusers takes no adapter on {unnamed[0]}. Set `text_strength` to 0 to drop it.")
            self._in_diffusers = {}  # then all keep ComfyUI's names, which diffusers converts for such models

    def _lacks_diffusers_name(self, entry: Entry) -> bool:
        place = self.place(entry)
        return place is not None and place.part.path not in self._in_diffusers

    def place(self, entry: Entry) -> Place | None:
        place = self._layout.places.get(entry.key) or self._by_plain_name.get(plain_name(entry.key))
        return place and place._replace(key=entry.key)

    def destinations(self, placed: Mapping[Entry, Place]) -> list[Place]:
        own = {place.part: place for place in reversed(list(placed.values()))}  # the first file's key for each part
        path = next(iter(own)).path
        if self.style == "diffusers" and path in self._in_diffusers:
            catalogue = self._layout.catalogue
            parts = self._in_diffusers[path]
            return [Place(catalogue.diffusers[part], part, catalogue.reorder.get(part)) for part in parts]

        # LoRAs on slices become one on the whole layer, which every loader reads. Other algorithms cannot.
        keeps_slices = self.style is None or any(entry.algorithm != "LoRA" for entry in placed)
        overlap = any(first.overlaps(second) for first, second in itertools.combinations(own.values(), 2))
        parts = list(own) if keeps_slices and not overlap else [Part(path)]
        if self.style is None and own.keys() >= set(parts):
            return [own[part] for part in parts]
        return [self._layout.places[self._key(part)] for part in parts]

    def _key(self, part: Part) -> str:
        """Where the style has no name for a part, as for a slice, it is another that the loader reads."""
        style = "ComfyUI" if self.style in ("ComfyUI", "diffusers") else "kohya"
        if style == "kohya" and part in self._layout.catalogue.keys:
            return self._layout.catalogue.keys[part]
        return next((key for key in self._keys[part] if style_of(key) == style), self._keys[part][0])

    def blocks(self) -> Sequence[str]:
        return [f"{block}." for block in self._layout.blocks]


class ByKeys:
    def __init__(self, entries: Sequence[Entry], style: Style | None) -> None:
        self._entries = entries
        self.style = style
        self.shapes: Mapping[str, tuple[int, ...]] = {}
        for entry in entries:
            if style and style_of(entry.key) != style:
                raise _needs_model(entry, f"The {style} name of {entry} depends on the model.")
        if len({entry.file for entry in entries}) > 1:
            _check_one_style(entries)
            _check_one_name_for_each_layer(entries)

    def place(self, entry: Entry) -> Place:
        return Place(entry.key, Part(plain_name(entry.key)))

    def destinations(self, placed: Mapping[Entry, Place]) -> list[Place]:
        return [next(iter(placed.values()))]

    def blocks(self) -> Sequence[str]:
        blocks = blocks_from_names([plain_name(entry.key) for entry in self._entries])
        if blocks is None:
            first = self._entries[0]
            raise _needs_model(first, f"The keys of {first.file} do not show how the model's blocks are numbered.")
        return blocks


def _styles_by_file(entries: Sequence[Entry]) -> dict[frozenset[str], Entry]:
    """Each set of styles that a file has, with an entry of such a file."""
    styles: dict[str, set[str]] = {}
    for entry in entries:
        styles.setdefault(entry.file, set()).add(style_of(entry.key))
    return {frozenset(styles[entry.file]): entry for entry in reversed(entries)}


def _check_one_style(entries: Sequence[Entry]) -> None:
    """kohya's and ComfyUI's keys have one layout. The others may split a layer that those fuse."""
    examples = _styles_by_file(entries)
    has_one_layout = frozenset.union(*examples) <= {"kohya", "ComfyUI"} or is_text_encoder(entries[0].key)
    if len(examples) > 1 and not has_one_layout:
        first, second, *_ = examples.values()
        raise _needs_model(first, f"{first} and {second} are in different styles.")


def _check_one_name_for_each_layer(entries: Sequence[Entry]) -> None:
    """Refuses what may be two names for one layer, of which the loader would apply only one.

    That takes two files that each have a kind of layer that the other lacks, and both kinds of one shape.
    """
    kinds: dict[str, dict[str, list[Entry]]] = {}  # by file, and by name without its numbers
    for entry in entries:
        if entry.is_additive:
            kind = re.sub(r"\d+", "", plain_name(entry.key))
            kinds.setdefault(entry.file, {}).setdefault(kind, []).append(entry)

    def only_in(file: str, other: str) -> dict[tuple[int, int], Entry]:
        own = (entry for kind in kinds[file].keys() - kinds[other] for entry in kinds[file][kind])
        return {matrix_shape(change_of(entry).shape): entry for entry in sorted(own, key=str)}

    for file, other in itertools.combinations(kinds, 2):
        first, second = only_in(file, other), only_in(other, file)
        for shape in sorted(first.keys() & second):
            raise _needs_model(first[shape], f"{first[shape]} and {second[shape]} may be two names for one layer.")


def _needs_model(entry: Entry, reason: str) -> ValueError:
    if is_text_encoder(entry.key):
        return ValueError(f"{reason} Give the text encoder as `clip`, or set `text_strength` to 0 to drop its layers.")
    return ValueError(f"{reason} Give the model that the adapter is for as `model`.")
