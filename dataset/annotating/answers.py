"""Finds the caption in what a language model has answered."""

import re

from ..captions.lines import normalise

# A prompt may have opened the thinking, and the length limit may have ended it.
_THINKING = re.compile(r"\A.*</think(?:ing)?>|<think(?:ing)?>.*\Z", re.DOTALL)
_CONTROL_TOKEN = re.compile(r"<\|\w+\|>|<(?:end_of_turn|end_of_utterance|eos|/s|/?answer)>")
_MARKDOWN = re.compile(r"```\w*|\*\*|^[ \t]*#+ ", re.MULTILINE)
_BULLET = re.compile(r"^[ \t]*(?:[-*\u2022]|\d{1,2}\.) +", re.MULTILINE)
_PREAMBLE = re.compile(
    r"\A\s*(?:(?:sure|okay|certainly)\W+)?(?:here(?: is| are|['\u2019]s)[^:.\n]*|caption|tags|instruction|assistant):",
    re.IGNORECASE,
)
_QUOTED = re.compile(r'["\u201c]([^"\u201c\u201d]*)["\u201d]')
_WHOLE_SENTENCES = re.compile(r".*(?:[.!?](?= |\Z)|\u3002)")


def without_thinking(answer: str) -> str:
    return _CONTROL_TOKEN.sub("", _THINKING.sub("", answer)).strip()


def caption_in(answer: str, is_cut_off: bool, is_tags: bool) -> str:
    """One line, with no thinking, preamble or markup. If it was cut off, it ends with its last whole part."""
    text = _PREAMBLE.sub("", _MARKDOWN.sub("", without_thinking(answer)))
    text = _BULLET.sub("", text).strip()
    quoted = _QUOTED.fullmatch(text)
    if quoted:
        text = quoted[1]
    if is_tags:
        return _tags(text, is_cut_off)
    text = normalise(text)
    sentences = _WHOLE_SENTENCES.match(text)
    return sentences[0] if is_cut_off and sentences else text


def _tags(text: str, is_cut_off: bool) -> str:
    tags = [normalise(tag).removesuffix(".") for tag in re.split(r"[,\n]", text)]
    if is_cut_off and len(tags) > 1:
        tags.pop()
    return ", ".join(dict.fromkeys(filter(None, tags)))
