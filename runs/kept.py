"""What Graft chose for a run at its start, and keeps: so that it goes on alike in any folder, on any ranks."""

import json
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from ..dataset.data import Data
from ..storage import retrying
from ..training.families import FIRST_REVISION, LATEST_REVISION
from ..training.settings import TrainSettings
from ..training.validation import choose_held_out, hold_out, picture_of
from .folder import FORMAT_VERSION, RunFolder
from .identity import REVISION, Identity, sample_keys
from .migration import held_out_by_name, is_from_0_1_0
from .recognition import Recognition
from .search.inputs import held_out_share

_KEY_LENGTH = 16  # hex digits are enough to tell one dataset's samples apart


class Choices(NamedTuple):
    """Plain values, which rank 0 sends to the others."""

    ranks: int  # it fixes the batch size, however many ranks go on with it
    revision: int  # of the families' defaults
    epoch_samples: int  # which gives `epochs` their steps
    order: list[int]  # of the examples, as their positions in the data
    held_out: list[int]  # positions too

    def applied(self, data: Data) -> Data:
        names = {data.examples[position].name for position in self.held_out}
        ordered = replace(data, examples=tuple(data.examples[position] for position in self.order))
        return hold_out(ordered, names)


class _StoredSample(NamedTuple):
    """An entry of samples.json."""

    key: str
    picture: str
    is_held_out: bool


def choose(
    data: Data, settings: TrainSettings, recognition: Recognition, earlier: RunFolder | None, world_size: int
) -> Choices:
    """`earlier` is the run itself if it has started, or else its parent. Its choices hold wherever they still can."""
    stored = earlier.settings() if earlier else None
    samples = _read_samples(earlier) if earlier else []
    keys = _short(sample_keys(data, settings))
    order = _stored_order(keys, samples)

    share = held_out_share(data, settings)
    names: set[str] | None = None
    if stored and _holds_out_alike(stored["identity"], settings):
        if order:
            pairs = zip(order, samples, strict=True)
            names = {data.examples[position].name for position, sample in pairs if sample.is_held_out}
        elif is_from_0_1_0(stored):
            names = held_out_by_name(data, share)
        else:
            names = _still_held_out(data, samples)
    if names is None:
        names = choose_held_out(data, share)

    trained = [example for example in data.with_role("train") if example.name not in names]
    epoch_samples = (stored and recognition.epoch_samples(stored)) or sum(example.repeats for example in trained)
    return Choices(
        ranks=stored["ranks"] if stored else world_size,
        revision=cast("int", stored["identity"].get(REVISION, FIRST_REVISION)) if stored else LATEST_REVISION,
        epoch_samples=epoch_samples,
        order=order or list(range(len(keys))),
        held_out=[
            position
            for position, example in enumerate(data.examples)
            if example.role == "train" and example.name in names
        ],
    )


def _holds_out_alike(stored: Identity, settings: TrainSettings) -> bool:
    """Without a share of the user's, a search decides."""
    if settings.validation_share or stored["validation_share"]:
        return settings.validation_share == stored["validation_share"]
    return bool(settings.search) == bool(stored.get("search"))


def samples_file(data: Data, settings: TrainSettings, choices: Choices) -> bytes:
    """The content of samples.json, for the data before these choices were applied."""
    keys = _short(sample_keys(data, settings))
    pictures = _short([picture_of(example) for example in data.examples])
    held_out = set(choices.held_out)
    samples = [_StoredSample(keys[position], pictures[position], position in held_out) for position in choices.order]
    return json.dumps({"version": FORMAT_VERSION, "samples": samples}).encode()


def _short(digests: Sequence[str]) -> list[str]:
    return [text[:_KEY_LENGTH] for text in digests]


def _read_samples(folder: RunFolder) -> list[_StoredSample]:
    """Empty for a run of release 0.1.0, and if the file is gone."""
    try:
        content = json.loads(retrying(folder.samples.read_bytes))
    except FileNotFoundError:
        return []
    except ValueError as error:
        raise ValueError(f"{folder.samples} is damaged ({error}). Delete it, or train under another name.") from None
    return [_StoredSample(*sample) for sample in content["samples"]]


def _stored_order(keys: Sequence[str], samples: Sequence[_StoredSample]) -> list[int] | None:
    """The position among `keys` of each stored sample. None unless they are the same samples."""
    if sorted(keys) != sorted(sample.key for sample in samples):
        return None
    positions: dict[str, deque[int]] = defaultdict(deque)
    for position, key in enumerate(keys):
        positions[key].append(position)
    return [positions[sample.key].popleft() for sample in samples]


def _still_held_out(data: Data, samples: Sequence[_StoredSample]) -> set[str] | None:
    """In changed data, the pictures that were held out, with their near-duplicates. None if that is none or all."""
    pictures = {sample.picture for sample in samples if sample.is_held_out}
    training = data.with_role("train")
    found = [example for example in training if picture_of(example)[:_KEY_LENGTH] in pictures]
    groups = {example.twin_of or example.name for example in found}
    names = {example.name for example in training if (example.twin_of or example.name) in groups}
    return names if names and any(example.name not in names for example in training) else None
