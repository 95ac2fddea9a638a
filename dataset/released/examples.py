"""The examples that release 0.1.0 made of a dataset, with their keys and without their tensors."""

from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from ..cache import Cache
from ..data import Data, EncodedPrompt, Example
from ..encoders import Identities
from ..items import Item, Request
from ..jobs import Caption, jobs_with
from ..keys import visual_key
from ..media.cuts import Cut, Geometry, Unusable
from ..media.decode import decode_cuts
from ..sources.layout import Layout
from ..sources.load import control_folders
from ..sources.marked import marks_file
from ..sources.roots import Roots
from . import captions
from .folders import Scanner, StrictLedger
from .media import cuts_of
from .toml import read_toml


@dataclass(frozen=True, slots=True)
class _Key:
    """Stands for a cache entry that may no longer exist."""

    key: str
    size: int = 0

    def load(self) -> NoReturn:
        raise TypeError("Data as an earlier release read it cannot be trained on.")


def read_as_released(
    origins: Sequence[Request | Item], usable: Collection[Cut], identities: Identities, geometry: Geometry, folder: Path
) -> Data:
    """`usable` are cuts that are known to decode. Raises ValueError or OSError if that release would have."""
    items = [item for origin in origins for item in ([origin] if isinstance(origin, Item) else _load(origin))]
    if any(isinstance(item.source, Path) and marks_file(item.source).exists() for item in items):
        raise ValueError("Release 0.1.0 had no crops, trims or removed items.")
    with closing(Cache(folder, "as released")) as cache:
        cuts = [cut for item in items for cut in cuts_of(item, geometry, cache)]

    # It skipped a whole item if any of its cuts failed.
    known = set(map(_content, usable))
    doubtful = [cut for cut in cuts if _content(cut) not in known and (cut.clip is None or cut.mask_digest)]
    failed = {cut.item for cut, result in decode_cuts(doubtful) if isinstance(result, Unusable)}
    return Data(tuple(_example(cut, identities) for cut in cuts if cut.item not in failed))


def _load(request: Request) -> list[Item]:
    roots = Roots(request.roots)
    path = roots.find(request.typed)
    controls = control_folders(request.options, roots, beside=path.parent)
    if path.is_dir() or path.suffix.lower() in (".jsonl", ".csv"):
        return Scanner(request.options, Layout(controls=controls), StrictLedger(roots)).scan(path)
    if path.suffix.lower() == ".toml":
        return read_toml(path, request.options, controls, StrictLedger(roots))
    raise ValueError(f"Release 0.1.0 did not read {path.suffix} files.")


def _content(cut: Cut) -> object:
    controls = tuple(control.file_digest for control in cut.controls)
    return cut.media.digest, cut.mask_digest, cut.item.options.alpha_mask, controls


def _example(cut: Cut, identities: Identities) -> Example:
    def encoded(caption: Caption) -> EncodedPrompt:
        return EncodedPrompt(_Key(caption.key))

    texts = captions.training_captions(cut.item)
    inputs = identities.inputs(cut)
    encoder_identity = identities.visual(inputs)
    variants = []
    for job in jobs_with(cut, texts, captions.class_caption(cut.item), identities):
        variants.append(job.variant(_Key(visual_key(encoder_identity, cut, job.flip, clip_decoding=())), encoded))
    return Example.of(cut, tuple(variants), texts[0], inputs)
