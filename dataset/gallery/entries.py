"""Describes items and steps as the editor wants them. web/gallery/types.ts has the shapes."""

from collections.abc import Sequence
from functools import lru_cache

from ..cache import Cache, key_of
from ..captions.songs import split_text, with_caption
from ..captions.texts import full_caption, training_captions
from ..editing.history import Step, next_to_redo, next_to_undo
from ..health.report import bucket_name
from ..items import Item
from ..last_encoding import last_encoding
from ..media.audio import is_audio
from ..media.buckets import WHOLE_PICTURE
from ..media.cuts import Cut, Unusable
from ..media.plan import plan_item, probe_file
from ..media.video import is_video
from ..options import Options
from ..rules import Rules
from ..sources.marked import with_role
from .snapshot import Snapshot

_VERSION_LENGTH = 12


def entry(item_id: str, snapshot: Snapshot) -> dict[str, object]:
    item = snapshot.items[item_id]
    assert item.places
    role = with_role(item).options.role
    fields = {
        "id": item_id,
        "name": item.name,
        "kind": "audio" if is_audio(item.source) else "video" if is_video(item.source) else "picture",
        "text": split_text(item.places.text)[0].strip() if is_audio(item.source) else item.places.text,
        "trained": _trained(item),
        "locked": item.places.locked,
        "role": None if role == "train" else role,
        "has_mask": item.mask is not None,
        "controls": len(item.controls) + bool(item.control_video),
        "version": version(item, snapshot),
        **item.marks.chosen(),
    }
    return {name: value for name, value in fields.items() if value}


def written_text(item: Item, text: str) -> str:
    """What to write for an entry's new `text`. A song's lyrics may stand beside its caption, and are not shown."""
    return with_caption(item.places.text, text) if item.places and is_audio(item.source) else text


def version(item: Item, snapshot: Snapshot) -> str:
    """Changes with all that its pictures depend on."""
    files = (item.source, item.mask, *item.controls, item.control_video)
    stamps = [snapshot.stamp(file) for file in files if file is not None]  # type: ignore[arg-type]
    geometry = last_encoding(item).geometry
    sizes = geometry.stride, geometry.fps, geometry.seconds
    settings = _settings_key(item.options, item.rules)
    return key_of(item.name, stamps, item.marks.crop, item.marks.trim, sizes, settings)[:_VERSION_LENGTH]


def cuts_of(item: Item, cache: Cache) -> Sequence[Cut]:
    """At its largest size. Raises Unusable."""
    cuts = plan_item(item, last_encoding(item).geometry_for(item), cache).cuts
    return [cut for cut in cuts if cut.crop == cuts[-1].crop]


def details(item: Item, cache: Cache) -> dict[str, object]:
    found: dict[str, object] = {
        "size": (0, 0),
        "seconds": 0,
        "fps": 0,
        "box": item.marks.crop or WHOLE_PICTURE,
        "bucket": "",
        "spans": [],
        "captions": [],
        "repeats": with_role(item).options.repeats,
        "fault": "",
    }
    try:
        media = probe_file(item.source, item, cache)
        found |= {"size": media.size, "seconds": media.seconds, "fps": media.fps}
        found["captions"] = list(dict.fromkeys(training_captions(item)))
        cuts = cuts_of(item, cache)
    except (Unusable, ValueError) as fault:
        return found | {"fault": str(fault)}
    spans = [(cut.span[0], sum(cut.span)) for cut in cuts if cut.clip or cut.excerpt]
    return found | {"box": cuts[0].crop.box, "bucket": bucket_name(cuts[0].bucket), "spans": spans}


def history(steps: Sequence[Step]) -> dict[str, object]:
    undo = next_to_undo(steps)
    redo = next_to_redo(steps)
    return {
        "steps": [
            {"id": step.id, "label": step.label, "time": step.time, "is_undone": step.is_undone} for step in steps
        ],
        "undo": undo and undo.id,
        "redo": redo and redo.id,
    }


def _trained(item: Item) -> str:
    """A faulty wildcard is explained in the item's details, and must not keep the user from mending it."""
    try:
        return full_caption(item)
    except ValueError:
        return item.captions[0] if item.captions else ""


@lru_cache(256)
def _settings_key(options: Options, rules: Rules) -> str:
    sizes = options.resolutions, options.upscale, options.alpha_mask, options.seconds, options.fps
    return key_of(sizes, repr((rules.framing, rules.clipping, rules.masks)))
