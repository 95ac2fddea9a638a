"""Parses a settings file, and tells from its shape which trainer it is for."""

import tomllib
from dataclasses import replace
from pathlib import Path

import yaml

from ... import limits
from ...items import Item
from ...options import Options
from .. import ace_step
from ..folders import scan_table
from ..layout import Layout
from ..ledger import Ledger
from ..metadata import TableRules
from ..text import parse_json
from . import ai_toolkit, diffusion_pipe, kohya, onetrainer
from .section import Section

_YAML_LIMIT = 32  # each alias can double the size of a document, and each level slows the parser


def read_settings(file: Path, base: Options, layout: Layout, ledger: Ledger) -> list[Item]:
    """The items of all the file's datasets. A JSON file may also be a table of captions."""
    name = ledger.roots.name(file)
    is_json = file.suffix.lower() == ".json"
    document = _parse(file, ledger.read(file, name, limits.TABLE_BYTES if is_json else limits.SETTINGS_BYTES))
    ledger.tables.append(name)
    if is_json and ace_step.is_dataset(document):
        return scan_table(file, base, layout, ledger)
    if isinstance(document, list) and is_json:
        document = {"concepts": document}
    keys = document if isinstance(document, dict) else {}

    section = Section(file, keys, base, layout, ledger)
    if "concepts" in keys:
        return onetrainer.read(section)
    if "directory" in keys:
        return diffusion_pipe.read(section)
    if "config" in keys or ("datasets" in keys and file.suffix.lower() in (".yaml", ".yml")):
        return ai_toolkit.read(section)
    if "datasets" in keys:
        return kohya.read(section)
    if is_json:
        return scan_table(file, base, replace(layout, table_rules=TableRules(is_kohyas=True)), ledger)
    raise ValueError(
        f"{file} has no [[datasets]] or [[directory]] section. Choose the dataset's file, not the training settings."
    )


def _parse(file: Path, text: str) -> object:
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
    aliases = 0
    depth = 0
    for event in yaml.parse(text):
        aliases += isinstance(event, yaml.AliasEvent)
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if max(aliases, depth) > _YAML_LIMIT:
            raise ValueError(f"it has more than {_YAML_LIMIT} aliases, or levels")
    try:
        return yaml.safe_load(text)
    except (LookupError, AttributeError, TypeError) as error:  # from a value that does not fit its tag, as `!!bool x`
        raise ValueError(f"a value does not fit its type ({error})") from None
