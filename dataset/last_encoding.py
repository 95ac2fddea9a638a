"""What the nodes last learnt from a VAE and a text encoder about each folder. The gallery has neither."""

from dataclasses import dataclass, field, replace

from .health.problems import Overflow
from .items import Dataset, Item
from .media.audio import is_audio
from .media.cuts import Geometry

_USUAL_GEOMETRY = Geometry(stride=8)


@dataclass
class LastEncoding:
    geometry: Geometry = _USUAL_GEOMETRY
    too_long: dict[str, str] = field(default_factory=dict)  # the reason, by the caption

    def geometry_for(self, item: Item) -> Geometry:
        """One that takes this kind of file, even if the VAE did not."""
        if is_audio(item.source):
            return Geometry(1, sound="only", seconds=self.geometry.seconds)
        known = _USUAL_GEOMETRY if self.geometry.sound == "only" else self.geometry
        return known if known.clip_length else replace(known, clip_length=_any_length)


_UNKNOWN = LastEncoding()
_by_folder: dict[str, LastEncoding] = {}


def remember(dataset: Dataset, geometry: Geometry, overflow: Overflow) -> Overflow:
    """Gives an `overflow` whose answers are remembered too."""
    encoding = LastEncoding(geometry)
    _by_folder.update(dict.fromkeys((item.folder_name for item in dataset.items), encoding))

    def remembering(caption: str) -> str:
        reason = overflow(caption)
        if reason:
            encoding.too_long[caption] = reason
        return reason

    return remembering


def last_encoding(item: Item) -> LastEncoding:
    return _by_folder.get(item.folder_name, _UNKNOWN)


def knows_long_captions() -> bool:
    return any(encoding.too_long for encoding in list(_by_folder.values()))


def _any_length(frames: int) -> int:
    return frames
