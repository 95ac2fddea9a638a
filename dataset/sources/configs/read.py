"""Parses a settings file, and tells from its shape which trainer it is for."""

from dataclasses import replace
from pathlib import Path

from ... import limits
from ...items import Item
from ...options import Options
from .. import ace_step
from ..folders import scan_table
from ..layout import Layout
from ..ledger import Ledger
from ..metadata import TableRules
from . import ai_toolkit, diffusion_pipe, kohya, onetrainer, trainer_keys
from .parsing import parse
from .section import Section


def read_settings(file: Path, base: Options, layout: Layout, ledger: Ledger) -> list[Item]:
    """The items of all the file's datasets. A JSON file may also be a table of captions."""
    name = ledger.roots.name(file)
    is_json = file.suffix.lower() == ".json"
    document = parse(file, ledger.read(file, name, limits.TABLE_BYTES if is_json else limits.SETTINGS_BYTES))
    ledger.tables.append(name)
    if is_json and ace_step.is_dataset(document):
        trainer_keys.refuse(base, name)
        return scan_table(file, base, layout, ledger)
    if isinstance(document, list) and is_json:
        document = {"concepts": document}
    keys = document if isinstance(document, dict) else {}

    section = Section(file, keys, base, layout, ledger)
    is_ai_toolkits = "config" in keys or ("datasets" in keys and file.suffix.lower() in (".yaml", ".yml"))
    if "datasets" in keys and not is_ai_toolkits and not keys.keys() & {"concepts", "directory"}:
        return kohya.read(section, trainer_keys.as_command_line(section))
    trainer_keys.refuse(base, name)
    if "concepts" in keys:
        return onetrainer.read(section)
    if "directory" in keys:
        return diffusion_pipe.read(section)
    if is_ai_toolkits:
        return ai_toolkit.read(section)
    if is_json:
        return scan_table(file, base, replace(layout, table_rules=TableRules(is_kohyas=True)), ledger)
    raise ValueError(
        f"{file} has no [[datasets]] or [[directory]] section. Choose the dataset's file, not the training settings."
    )
