"""Chooses the excerpts that are cut from an audio file."""

from .. import limits
from ..captions.songs import has_words
from ..items import Item
from .audio import Excerpt
from .cuts import Geometry, MediaInfo, Unusable, trimmed

_VISUAL_WIDGETS = (
    *("resolution", "more_resolutions", "upscale", "flip", "alpha_mask", "control_folder"),
    *("frames", "fps", "first_frame", "last_frame"),
)
_NEGLIGIBLE_SECONDS = 0.05  # such as an encoder's padding


def choose_excerpts(item: Item, media: MediaInfo, geometry: Geometry) -> tuple[list[Excerpt], list[str], list[str]]:
    """The excerpts, with warnings and notes on what they leave out. Raises Unusable if there can be none."""
    rate = media.sample_rate
    longest = item.options.seconds or geometry.seconds or limits.SOUND_SECONDS
    if longest < limits.SHORTEST_SOUND:
        raise ValueError(f"`seconds` cannot be {longest:g}. Set it to {limits.SHORTEST_SOUND} or more, or to 0.")
    start, end = trimmed(item, media)
    if end - start < limits.SHORTEST_SOUND:
        raise Unusable(f"it is shorter than {limits.SHORTEST_SOUND} seconds")
    if rate > limits.SAMPLE_RATE:
        raise Unusable(f"its sample rate of {rate:,} is over the limit of {limits.SAMPLE_RATE:,}")

    first = round(start * rate)
    available = round(end * rate) - first
    length = min(available, max(1, round(longest * rate)))
    count = available // length if item.options.clips == "all" else 1
    if count > limits.CLIPS:
        raise Unusable(f"it would give {count:,} excerpts, over the limit of {limits.CLIPS:,}")
    excerpts = [Excerpt((first + index * length) / rate, length / rate) for index in range(count)]

    warnings = []
    notes = _idle_widgets(item)
    seconds = length / rate
    if media.seconds - seconds > _NEGLIGIBLE_SECONDS:
        line = (
            f"{item.name}: {count * seconds:.1f} of its {media.seconds:.1f} seconds are used, "
            f"in {'one excerpt' if count == 1 else f'{count} excerpts of {seconds:.4g}'}."
        )
        if has_words(item.song.lyrics):
            advice = "Raise `seconds`, or cut the song and its lyrics into parts."
            warnings.append(f"{line} Its lyrics are those of the whole song, so they no longer match. {advice}")
        else:
            notes.append(line)
    if geometry.seconds and seconds > geometry.seconds + _NEGLIGIBLE_SECONDS:
        notes.append(f"`seconds` gives excerpts that are longer than the model's own {geometry.seconds:.4g} seconds.")
    return excerpts, warnings, notes


def _idle_widgets(item: Item) -> list[str]:
    chosen = item.options.chosen()
    idle = [f"`{widget}`" for widget in _VISUAL_WIDGETS if widget in chosen]
    return [f"These settings do nothing for audio files: {', '.join(idle)}."] if idle else []
