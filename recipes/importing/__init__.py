"""Turns another trainer's recipe into a graph that trains the same way, and a note on each of its keys.

A reader for each trainer fills a `Recipe`, and `build` makes the graph from that. Nothing in a file is executed.
"""

import io
from dataclasses import dataclass
from pathlib import PurePath
from typing import BinaryIO

from ... import storage
from ...dataset.limits import SETTINGS_BYTES
from ...dataset.sources.configs.parsing import parse
from ...dataset.sources.text import decode_text
from ..graphs import Graph
from . import ai_toolkit, kohya
from .build import assumed_settings, build
from .files import last_part
from .keys import Keys
from .note import Note, write_note
from .recipe import Choices, Recipe

__all__ = ["HEADER_BYTES", "Choices", "Imported", "NotARecipe", "import_recipe"]

HEADER_BYTES = 32_000_000  # of a LoRA. Its tags' counts can take a few million.
_TEXT_SUFFIXES = (".json", ".toml", ".yaml", ".yml")
_LENGTH_BYTES = 8  # before a safetensors header


class NotARecipe(ValueError):
    """The file is for something else altogether."""


@dataclass(frozen=True)
class Imported:
    graph: Graph
    note: Note
    recipe: Recipe


def import_recipe(name: str, file: BinaryIO, choices: Choices | None = None) -> Imported:
    """`name` is the file's. Of a LoRA, only the header is read. Raises ValueError."""
    recipe = Recipe(last_part(name), choices or Choices())
    path = PurePath(recipe.file)
    recipe.settings["train.name"] = path.stem
    keys = Keys(recipe)
    if path.suffix.lower() == ".safetensors":
        _read_lora(keys, file)
    elif path.suffix.lower() in _TEXT_SUFFIXES:
        _read_settings(keys, file)
    else:
        raise NotARecipe(f"{recipe.file} is no recipe. Those end in {', '.join(_TEXT_SUFFIXES)} or .safetensors.")
    return Imported(build(recipe), write_note(recipe, assumed_settings(recipe)), recipe)


def _read_lora(keys: Keys, file: BinaryIO) -> None:
    start = file.read(_LENGTH_BYTES)
    length = int.from_bytes(start, "little")
    if length > HEADER_BYTES:
        raise NotARecipe(f"{keys.recipe.file} is no safetensors file, or its header is over {HEADER_BYTES:,} bytes.")
    header = storage.header(io.BytesIO(start + file.read(length)))
    metadata = header.pop("__metadata__", None)
    if not (isinstance(metadata, dict) and "ss_optimizer" in metadata):
        raise NotARecipe(f"{keys.recipe.file} does not say how it was trained: it has no metadata of kohya's.")
    kohya.read_metadata(keys, metadata, tensors=list(header))


def _read_settings(keys: Keys, file: BinaryIO) -> None:
    recipe = keys.recipe
    content = file.read(SETTINGS_BYTES + 1)
    if len(content) > SETTINGS_BYTES:
        raise recipe.error(f"it is larger than the limit of {SETTINGS_BYTES:,} bytes.")
    document = parse(PurePath(recipe.file), decode_text(content, recipe.file).content)
    document = document if isinstance(document, dict) else {}

    if ai_toolkit.is_job(document):
        ai_toolkit.read(keys, document)
    elif kohya.is_config(document):
        kohya.read_config(keys, document)
    elif "datasets" in document or "directory" in document:
        raise recipe.error("it describes a dataset, and not a run. Type its path into Load Dataset's `folder`.")
    else:
        raise NotARecipe(f"{recipe.file} is no recipe of kohya_ss, sd-scripts, musubi-tuner or ai-toolkit.")
