"""What another trainer's settings file can ask for, beyond Load Dataset's widgets. The defaults are Graft's own."""

from dataclasses import dataclass
from typing import Literal

type Colour = tuple[int, int, int]

WHITE: Colour = (255, 255, 255)


@dataclass(frozen=True, slots=True)
class TagDropout:
    rate: float = 0
    # each: every tag by itself. weighted: the same, and later tags more often. together: all at once or none.
    way: Literal["each", "weighted", "together"] = "each"
    never: frozenset[str] = frozenset()
    only: frozenset[str] | None = None


@dataclass(frozen=True, slots=True)
class CaptionRules:
    """In the order in which they apply."""

    keep_line_breaks: bool = False  # where lines would be joined
    block_separator: str = ""  # a line that starts with it begins another caption
    prefix: str = ""
    suffix: str = ""
    wildcards: bool = False  # whether {red|blue} stands for one of the two

    separator: str = ","  # between tags
    joiner: str = ", "  # between tags, once they have been shuffled or dropped
    keep_separator: str = ""  # tags before the first of these, and after the second, stay as they are
    dropout: TagDropout = TagDropout()
    orders: int = 4  # of shuffled tags. Each is encoded and cached, so that training does not need the text encoder.
    shuffle_kept_tags: bool = False  # whether `keep_tags` only protects from dropout
    group_separator: str = ""  # joins tags that move as one, and then becomes `separator`

    final_prefix: str = ""
    placeholders: tuple[str, ...] = ("[trigger]",)
    after_trigger: str = ", "


@dataclass(frozen=True, slots=True)
class Framing:
    shapes: tuple[tuple[float, float], ...] = ()  # the only buckets, as width and height at the item's `resolution`
    step: int = 1  # without `shapes`, a bucket's sides are multiples of this
    jitter: bool = False  # whether the crop is at a random place, and not at the centre
    skip_area: int = 0  # pictures of at most so many pixels are left out
    control_resolution: int | None = None  # None is that of the picture
    control_background: Colour = WHITE  # behind a control picture's transparent parts


@dataclass(frozen=True, slots=True)
class Clipping:
    """How a video is cut. The first five ways are musubi-tuner's, and apply to each of `lengths` that fits.

    head: from the start. chunk: one after another. slide: every `stride` frames. uniform: `count`, evenly spaced.
    full: one clip of all the video, up to the length. longest: one clip of the longest length that fits.
    spread: one clip whose frames are spread over all the video.
    """

    way: Literal["head", "chunk", "slide", "uniform", "full", "longest", "spread"]
    lengths: tuple[int, ...]
    stride: int = 1
    count: int = 1
    # musubi-tuner counts frames and ignores their times. It takes every one, or thins them as if at `source_fps`.
    counts_frames: bool = False
    source_fps: float = 0


@dataclass(frozen=True, slots=True)
class MaskRules:
    red_only: bool = False  # whether a mask's red channel counts, and not its brightness
    invert: bool = False
    floor: float = 0  # the weight of black


@dataclass(frozen=True, slots=True)
class SoundRules:
    soundtracks: bool = True  # whether a video's sound is trained on, given a model that hears it
    normalise: bool = False  # whether a soundtrack is scaled so that its loudest sample is at full level


@dataclass(frozen=True, slots=True)
class Rules:
    captions: CaptionRules = CaptionRules()
    framing: Framing = Framing()
    clipping: Clipping | None = None  # None leaves it to `frames` and `clips`
    masks: MaskRules = MaskRules()
    split_off: bool = False  # whether a random split, and not the user, made this a validation picture
    sound: SoundRules = SoundRules()


OWN_RULES = Rules()
