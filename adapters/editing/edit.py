"""From adapter files to one file: the mean of their changes, scaled, resized and renamed."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from ...dataset.items import first_names
from ..export import is_finite, stored
from .blocks import BlockStrengths, numbering
from .entries import KOHYA, PEFT, Entry, read_entries
from .layer import LayerEditor, Resize, Term
from .naming import ByKeys, ByModel, Layout, Naming, Place
from .styles import Style, is_text_encoder

_SHOWN_KEYS = 3
# An exact mean of LoKrs or LoHas can be as large as the model. Fusing or splitting LoRAs stays within these.
_MOST_GROWTH = 4
_SPARE_VALUES = 2**29


@dataclass(frozen=True)
class Edits:
    strength: float = 1
    text_strength: float = 1  # on top of `strength`
    blocks: str = ""
    resize: Resize | None = None
    style: Style | None = None  # None keeps the files' keys
    dtype: torch.dtype | None = None  # None keeps theirs


@dataclass(frozen=True)
class Edited:
    tensors: dict[str, Tensor]
    algorithm: str  # of most of its layers
    had_text_encoder: bool
    error: float | None  # of a resize: the norm of what was lost, as a share of the norm of the whole change
    notes: list[str]


@dataclass(frozen=True)
class _Job:
    """One key of the new file, and all that goes into it."""

    destination: Place
    terms: list[Term]
    naming: Naming


@torch.no_grad()
def edit(
    files: Mapping[str, Mapping[str, Tensor]],
    edits: Edits,
    model: Layout | None = None,
    clip: Layout | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Edited:
    """`files` has each file's tensors, by the name that messages call it."""
    notes: list[str] = []
    entries = _read(files, notes)
    jobs = list(_plan(entries, edits, 1 / len(files), model, clip, notes))

    dtype = edits.dtype or _common_dtype(entries)
    room = _SPARE_VALUES + _MOST_GROWTH * sum(tensor.numel() for file in files.values() for tensor in file.values())
    editor = LayerEditor(edits.resize, is_average=len(files) > 1)
    tensors: dict[str, Tensor] = {}
    algorithms: Counter[str] = Counter()
    for done, job in enumerate(jobs, 1):
        style = job.naming.style
        spelling = PEFT if style == "diffusers" else KOHYA if style else job.terms[0].entry.spelling
        shape = job.naming.shapes.get(job.destination.part.path)
        algorithm, values = editor.edit(job.terms, job.destination, shape, style == "diffusers", spelling == KOHYA)
        for name, value in values.items():
            key = job.destination.key + spelling.suffix(name)
            tensors[key] = _stored(key, name, value, dtype)
            room -= tensors[key].numel()
        algorithms[algorithm] += bool(values)
        if room < 0:
            raise ValueError(f"As an exact sum, {job.terms[0].entry} and the rest would take gigabytes. Set `rank`.")
        if progress:
            progress(done, len(jobs))

    if not tensors:
        raise ValueError(f"Nothing is left of {', '.join(files)} at this `strength`, `text_strength` and `blocks`.")
    had_text_encoder = any(is_text_encoder(entry.key) for entry in entries)
    return Edited(tensors, algorithms.most_common(1)[0][0], had_text_encoder, editor.error, notes)


def _read(files: Mapping[str, Mapping[str, Tensor]], notes: list[str]) -> list[Entry]:
    entries = []
    for file, tensors in files.items():
        own, others = read_entries(file, tensors)
        entries += own
        if others:
            notes.append(f"Left out of {file}, since Load LoRA does not read it: {first_names(others, _SHOWN_KEYS)}.")
    return entries


def _plan(
    entries: Sequence[Entry], edits: Edits, share: float, model: Layout | None, clip: Layout | None, notes: list[str]
) -> Iterator[_Job]:
    """`share` is each file's in the mean."""
    of_model = [entry for entry in entries if not is_text_encoder(entry.key)]
    of_text = [entry for entry in entries if is_text_encoder(entry.key)]
    strength = edits.strength * share

    if of_model:
        naming = _naming(of_model, model, edits.style, notes)
        blocks = _block_strengths(edits.blocks, naming, notes)
        yield from _jobs(of_model, naming, lambda path: strength * blocks.of(path), notes)
    elif edits.blocks.strip():
        notes.append("`blocks` is not used, since only the text encoder has layers here.")

    if of_text and edits.text_strength:
        naming = _naming(of_text, clip, edits.style, notes)
        yield from _jobs(of_text, naming, lambda _: strength * edits.text_strength, notes)
    elif not of_text and edits.text_strength != 1:
        notes.append("`text_strength` is not used, since the text encoder has no layers here.")


def _naming(entries: Sequence[Entry], layout: Layout | None, style: Style | None, notes: list[str]) -> Naming:
    if layout is None:
        return ByKeys(entries, style)
    naming = ByModel(layout, entries, style)
    if naming.style != style:
        notes.append(f"The files have different styles of keys, so the result has {naming.style}'s.")
    return naming


def _block_strengths(text: str, naming: Naming, notes: list[str]) -> BlockStrengths:
    if not text.strip():
        return BlockStrengths({}, 1)
    blocks = naming.blocks()
    source = "the keys" if isinstance(naming, ByKeys) else "the model"
    notes.append(f"By {source}, blocks {numbering(blocks)}.")
    return BlockStrengths.parse(text, blocks)


def _jobs(
    entries: Sequence[Entry], naming: Naming, strength_of: Callable[[str], float], notes: list[str]
) -> Iterator[_Job]:
    for (path, _), placed in _by_layer(entries, naming, notes).items():
        strength = strength_of(path)
        if strength:
            terms = [Term(entry, place, strength) for entry, place in placed.items()]
            for destination in naming.destinations(placed):
                reaching = [term for term in terms if term.place.overlaps(destination)]
                if reaching:
                    yield _Job(destination, reaching, naming)


def _by_layer(entries: Sequence[Entry], naming: Naming, notes: list[str]) -> dict[tuple[str, bool], dict[Entry, Place]]:
    """The entries on each layer's weight, and those on its bias."""
    layers: dict[tuple[str, bool], dict[Entry, Place]] = {}
    strays: dict[str, list[str]] = {}
    for entry in entries:
        place = naming.place(entry)
        if place is None:
            strays.setdefault(entry.file, []).append(entry.key)
            continue
        placed = layers.setdefault((place.part.path, entry.is_bias), {})
        for other, other_place in placed.items():
            if other.file == entry.file and other_place.part == place.part:
                raise ValueError(f"{other.key} and {entry} are two adapters for one layer.")
        placed[entry] = place

    counts = Counter(entry.file for entry in entries)
    for file, keys in strays.items():
        widget = "`clip`" if is_text_encoder(keys[0]) else "`model`"
        if len(keys) == counts[file]:
            raise ValueError(f"{widget} has no layer for {keys[0]} or the rest of {file}. Is it for another model?")
        notes.append(f"Left out of {file}, since {widget} has no such layer: {first_names(keys, _SHOWN_KEYS)}.")
    return layers


def _common_dtype(entries: Sequence[Entry]) -> torch.dtype:
    """The narrowest of 16 bits or more that holds every file's factors."""
    largest = [max(entry.tensors.values(), key=Tensor.numel) for entry in entries]
    factors = [tensor for entry, tensor in zip(entries, largest, strict=True) if entry.algorithm != "difference"]
    dtypes = {tensor.dtype if tensor.itemsize > 1 else torch.bfloat16 for tensor in factors or largest}
    return reduce(torch.promote_types, dtypes)


def _stored(key: str, name: str, value: Tensor | float, dtype: torch.dtype) -> Tensor:
    if name == "reshape_weight":  # whole numbers
        return torch.as_tensor(value).clone()
    tensor = stored(name, value, dtype)
    if not is_finite(tensor):
        raise ValueError(f"{key} would be too large for {str(dtype).removeprefix('torch.')}. Choose another `dtype`.")
    return tensor
