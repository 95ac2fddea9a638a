"""Keys whose values hold further keys: lists of `name=value`, and pieces of a command line."""

import re

from ..keys import Keys

_PAIR = re.compile(r"(?<![^\s,\"'])([A-Za-z_]\w*)\s?=")
_WORD = re.compile(r"\"([^\"]*)\"|'([^']*)'|(\S+)")  # a backslash is part of a Windows path, and no escape
_BETWEEN_PAIRS = " \t\r\n,\"'"


def split_pairs(keys: Keys, name: str) -> None:
    """`optimizer_args = ["d_coef=2"]` becomes the key `optimizer_args.d_coef`."""
    before, *pairs = _PAIR.split(" ".join(keys.texts(name)))
    if before.strip(_BETWEEN_PAIRS):
        raise keys.error(name, "a list of name=value")
    keys.split(name)
    for key, value in zip(pairs[::2], pairs[1::2], strict=True):
        keys.add(f"{name}.{key}", value.strip(_BETWEEN_PAIRS))


def split_command_line(keys: Keys, name: str) -> None:
    """Each `--flag value` becomes a key, in place of any of that name."""
    words = ["".join(groups) for groups in _WORD.findall(keys.text(name))]
    if words and not words[0].startswith("--"):
        return  # so it stays unknown
    flags: list[tuple[str, list[str]]] = []
    for word in words:
        if word.startswith("--"):
            flag, equals, value = word.removeprefix("--").partition("=")
            flags.append((flag, [value.strip("\"'")] if equals else []))
        else:
            flags[-1][1].append(word)

    keys.split(name)
    for flag, values in flags:
        keys.add(flag, values[0] if len(values) == 1 else values or True, written=f"--{flag}")
        if flag.endswith("_args"):
            keys.discard(" ".join(f"{flag}.{old}" for old in keys.within(flag).names()), "Another key takes its place")
            split_pairs(keys, flag)
