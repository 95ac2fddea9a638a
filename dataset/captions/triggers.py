"""Finds a trigger in a caption as a whole word, in any script."""

from functools import lru_cache

import regex

from .lines import normalise

# These scripts put no spaces between words, so a neighbouring character does not show that a word goes on.
_UNSPACED_SCRIPTS = ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
_UNSPACED = "".join(rf"\p{{Script_Extensions={script}}}" for script in _UNSPACED_SCRIPTS)
_WORD_CHARACTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]"
# Korean has spaces, but writes these particles onto the end of a name.
_KOREAN_PARTICLES = "(?:에게|에서|한테|으로|처럼|부터|까지|하고|[은는이가을를의에와과도로만랑])+"


@lru_cache(64)
def word_pattern(words: str) -> regex.Pattern[str]:
    """Matches `words` in any letter case, unless they are part of a longer word."""
    words = normalise(words)
    pattern = regex.escape(words)
    # A prompt escapes its brackets, so allow a backslash before each.
    pattern = pattern.replace(r"\(", r"\\?\(").replace(r"\)", r"\\?\)")
    if regex.match(_WORD_CHARACTER, words[:1], regex.VERSION1):
        pattern = f"(?<!{_WORD_CHARACTER}){pattern}"
    if regex.match(_WORD_CHARACTER, words[-1:], regex.VERSION1):
        pattern = f"{pattern}(?=(?:{_KOREAN_PARTICLES})?(?!{_WORD_CHARACTER}))"
    return compile_with_words(pattern)


def compile_with_words(pattern: str) -> regex.Pattern[str]:
    """Compile a pattern that holds the text of a `word_pattern`."""
    return regex.compile(pattern, regex.VERSION1 | regex.IGNORECASE)
