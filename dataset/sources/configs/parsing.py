"""Parses a settings file's text. Nothing in it is executed."""

import tomllib
from pathlib import PurePath

import yaml

from ..text import parse_json

_YAML_LIMIT = 32  # each alias can double the size of a document, and each level slows the parser
_MOST_YAML_VALUES = 1_000_000  # with each alias written out


def parse(file: PurePath, text: str) -> object:
    """JSON or TOML if the suffix says so, and otherwise YAML."""
    if file.suffix.lower() == ".json":
        return parse_json(text, str(file))
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    is_toml = file.suffix.lower() == ".toml"
    try:
        return tomllib.loads(text) if is_toml else _parse_yaml(text)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise ValueError(
            f"{file} is not valid {'TOML' if is_toml else 'YAML'}: {error}. "
            'Use straight "quotes", and write paths with / instead of \\.'
        ) from None


def _parse_yaml(text: str) -> object:
    _check_yaml_size(text)
    try:
        return yaml.safe_load(text)
    except (LookupError, AttributeError, TypeError) as error:  # from a value that does not fit its tag, as `!!bool x`
        raise ValueError(f"a value does not fit its type ({error})") from None


def _check_yaml_size(text: str) -> None:
    aliases = 0
    values = 0
    sizes: dict[str | None, int] = {}  # by anchor
    unclosed: list[tuple[str | None, int]] = []  # each collection's anchor, and the values before it
    for event in yaml.parse(text):
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, values))
            sizes[event.anchor] = _MOST_YAML_VALUES  # an alias within it would be endless
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            sizes[anchor] = values - before
        elif isinstance(event, yaml.AliasEvent):
            aliases += 1
            values += sizes.get(event.anchor, 0)
        values += 1
        if max(aliases, len(unclosed)) > _YAML_LIMIT:
            raise ValueError(f"it has more than {_YAML_LIMIT} aliases, or levels")
    if values > _MOST_YAML_VALUES:
        raise ValueError(f"its aliases stand for more than {_MOST_YAML_VALUES:,} values")
