"""What a CLIP's tokenizer makes of a caption."""

import copy
import re
from functools import cached_property

from ...storage import digest
from ..protocols import CLIP, Tokens

_ALWAYS_FITS = 30  # bytes, each of which is at most one token


class Prompts:
    """It holds the tokenizer and not the text encoder, so it keeps no weights in memory."""

    def __init__(self, clip: CLIP) -> None:
        self._clip = copy.copy(clip)
        del self._clip.patcher, self._clip.cond_stage_model

    def tokens(self, caption: str) -> Tokens:
        return self._clip.tokenize(self.escape_brackets(caption))

    def escape_brackets(self, caption: str) -> str:
        """The prompt that makes the text encoder read a caption's brackets as brackets.

        In a caption, `miku (vocaloid)` is a tag. In a prompt it would be emphasis, and lose its brackets.
        """
        if "(" not in caption and ")" not in caption:
            return caption
        replacement = r"\\\1" if self._reads_emphasis else r"\1"  # the bracket, with or without a backslash
        return re.sub(r"\\?([()])", replacement, caption)

    def overflow(self, caption: str) -> str:
        """A clause that says how a caption is more than the text encoders read at once. Empty if one reads it all."""
        if len(caption.encode()) <= _ALWAYS_FITS:
            return ""
        tokens = self.tokens(caption)
        windows = [value for value in tokens.values() if isinstance(value, list) and value]
        if windows and all(len(of_one_encoder) > 1 for of_one_encoder in windows):
            fewest = min(windows, key=len)
            return (
                f"the text encoder reads {len(fewest[0])} tokens at once, so it is read in {len(fewest)} separate parts"
            )
        if repr(tokens) == repr(self.tokens(f"{caption} more")):
            return "the text encoder cuts its end off"
        return ""

    @cached_property
    def _reads_emphasis(self) -> bool:
        """Whether the tokenizer takes `(word:1.2)` for a weight, and not for text."""
        return digest(self._clip.tokenize("(a:1.0)")) == digest(self._clip.tokenize("a"))
