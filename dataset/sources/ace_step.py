"""The dataset JSON that ACE-Step 1.5 saves, as the rows of a table."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

# What its editor keeps for itself. Graft measures the duration.
_BOOKKEEPING = ("id", "labeled", "is_instrumental", "raw_lyrics", "formatted_lyrics", "duration")
_MERGED = ("audio_path", "filename", "custom_tag", "prompt_override", "genre")
_TAG_PLACES = ("prepend", "append", "replace")


def is_dataset(document: object) -> bool:
    """{"metadata": {...}, "samples": [...]}, or only the list."""
    samples = document.get("samples") if isinstance(document, dict) else document
    if not isinstance(samples, list):
        return False
    return any(isinstance(sample, dict) and sample.keys() & {"audio_path", "filename"} for sample in samples)


def rows(path: Path, document: Any) -> Iterator[tuple[str, dict[str, object]]]:
    """Each sample's place in the file, and its cells. `document` has passed `is_dataset`."""
    samples, settings = _parts(document)
    if not isinstance(settings, dict):
        raise ValueError(f"{path}: metadata should be one {{...}}.")
    if settings.get("genre_ratio") not in (None, 0, "0"):
        raise ValueError(f"{path}: genre_ratio changes what is learnt, and Graft cannot do it. Set it to 0.")
    if settings.get("tag_position", "prepend") not in _TAG_PLACES:
        raise ValueError(f"{path}: tag_position should be one of {', '.join(_TAG_PLACES)}.")

    for number, sample in enumerate(samples, 1):
        if not isinstance(sample, dict):
            raise ValueError(f"{path}, sample {number}, should be one {{...}} with an audio_path and a caption.")
        cells = {key: value for key, value in sample.items() if key not in _BOOKKEEPING + _MERGED}
        cells["file_name"] = sample.get("audio_path") or sample.get("filename")
        cells["caption"] = _caption(sample, settings)
        yield f"sample {number}", cells


def set_caption(path: Path, document: Any, index: int, text: str) -> None:
    """Changes a sample so that its caption, with the custom tag, is `text`. Raises ValueError if it cannot be."""
    samples, settings = _parts(document)
    sample = samples[index]
    tag = _tag(sample, settings)
    for candidate in (text.removeprefix(f"{tag}, "), text.removesuffix(f", {tag}"), ""):
        sample[_caption_key(sample)] = candidate
        if _caption(sample, settings) == text:
            return
    raise ValueError(f"{path.name} puts its custom tag {tag} into each caption, so that has to stay where it is")


def _parts(document: Any) -> tuple[Any, Any]:
    """The samples, and the settings that they share."""
    if isinstance(document, list):
        return document, {}
    return document["samples"], document.get("metadata") or {}


def _caption_key(sample: Mapping[str, object]) -> str:
    return "genre" if sample.get("prompt_override") == "genre" else "caption"


def _tag(sample: Mapping[str, object], settings: Mapping[str, object]) -> str:
    return str(sample.get("custom_tag") or settings.get("custom_tag") or "").strip()


def _caption(sample: Mapping[str, object], settings: Mapping[str, object]) -> object:
    """With the custom tag in its place. What is not text is left for the table's reader to refuse."""
    caption = sample.get(_caption_key(sample)) or ""
    tag = _tag(sample, settings)
    if not (tag and isinstance(caption, str)):
        return caption
    place = settings.get("tag_position", "prepend")
    if place == "replace" or not caption:
        return tag
    return f"{tag}, {caption}" if place == "prepend" else f"{caption}, {tag}"
