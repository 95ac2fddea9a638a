"""What the user has decided about a file: its crop, its trim, and whether it is held out or removed.

The file itself is never touched. Its marks are in a file beside it, such as a.jpg.graft.json for a.jpg.
"""

import json
import reprlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter, ValidationError

from . import limits

SUFFIX = ".graft.json"
FORMAT_VERSION = 1


def _has_extent(edges: tuple[float, ...]) -> tuple[float, ...]:
    half = len(edges) // 2
    if any(start >= end for start, end in zip(edges[:half], edges[half:], strict=True)):
        raise ValueError("it ends before it starts")
    return edges


type _Fraction = Annotated[float, Field(ge=0, le=1)]
type _Seconds = Annotated[float, Field(ge=0, le=limits.TRIM_SECONDS)]
# Left, top, right and bottom, as fractions of the upright picture.
type Region = Annotated[tuple[_Fraction, _Fraction, _Fraction, _Fraction], AfterValidator(_has_extent)]
type Span = Annotated[tuple[_Seconds, _Seconds], AfterValidator(_has_extent)]


@dataclass(frozen=True, slots=True)
class ExtraCrop:
    """A further sample that is cut from the picture, such as a close-up of a face."""

    box: Region
    caption: Annotated[str, Field(max_length=limits.CAPTION_BYTES)] = ""  # empty for the picture's own


@dataclass(frozen=True, slots=True)
class Marks:
    """The names of the fields are stored: never rename one."""

    __pydantic_config__ = ConfigDict(extra="forbid")

    removed: bool = False
    held_out: bool = False
    crop: Region | None = None  # stands for the whole picture when its bucket is chosen
    trim: Span | None = None
    extra_crops: Annotated[tuple[ExtraCrop, ...], Field(max_length=limits.EXTRA_CROPS)] = ()

    def chosen(self) -> dict[str, object]:
        """The fields that are set, as plain values."""
        if self is NO_MARKS:  # as for most files, and `asdict` is slow
            return {}
        return {name: value for name, value in asdict(self).items() if value}

    def changed(self, changes: Mapping[str, object], where: str) -> "Marks":
        """A validated copy. `where` names the file to blame in an error."""
        try:
            return _MARKS.validate_json(json.dumps({**self.chosen(), **changes}, default=asdict))
        except ValidationError as error:
            first = error.errors()[0]
            field = first["loc"][0] if first["loc"] else "a mark"
            raise ValueError(f"{where}: {field} cannot be {reprlib.repr(first['input'])}. {first['msg']}.") from None

    def to_file(self) -> bytes | None:
        """None if there is nothing to store."""
        chosen = self.chosen()
        return f"{json.dumps({'version': FORMAT_VERSION, **chosen})}\n".encode() if chosen else None

    @staticmethod
    def from_document(document: object, where: str) -> "Marks":
        if not isinstance(document, dict) or document.get("version") != FORMAT_VERSION:
            raise ValueError(f"{where} is not in a format that this Graft reads. Update Graft, or delete the file.")
        return NO_MARKS.changed({name: value for name, value in document.items() if name != "version"}, where)


NO_MARKS = Marks()
_MARKS = TypeAdapter(Marks)
