"""Writes web/docs/: a help page for each node. The editor shows it in a panel of 346 px, so it has no tables."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from bootstrap import ROOT
from help_advice import ADVICE

_FROM_COMFYUI = ("sampler", "scheduler")  # whose choices differ between its versions
_NO_REAL_LIMIT = 100_000  # a maximum from here up only keeps out slips


def pages() -> dict[str, str]:
    from graft.nodes import load_nodes

    schemas = [node.GET_SCHEMA() for node in load_nodes()]
    return {f"{schema.node_id}.md": "\n\n".join(_paragraphs(schema)) + "\n" for schema in schemas}


def _paragraphs(schema: Any) -> Iterator[str]:
    """The editor puts the node's name above them."""
    yield _escaped(schema.description)
    yield ADVICE[schema.node_id].strip()

    inputs = [(input, _entry(input.id, input.tooltip, _values(input))) for input in schema.inputs]
    yield from _section("Inputs", [entry for input, entry in inputs if not input.advanced])
    yield from _section("Advanced inputs", [entry for input, entry in inputs if input.advanced])
    yield from _section("Outputs", [_entry(_output_name(output), output.tooltip) for output in schema.outputs])


def _section(title: str, entries: Sequence[str]) -> list[str]:
    return [f"## {title}", *entries] if entries else []


def _output_name(output: Any) -> str:
    return output.display_name or output.get_io_type()


def _entry(name: str, meaning: str, values: str = "") -> str:
    """A backslash at the end of a line breaks it."""
    lines = [f"**{name}**", _escaped(meaning), *([f"*{values}*"] if values else [])]
    return "\\\n".join(lines)


def _escaped(text: str) -> str:
    """Code spans stay as they are. Markdown would read these marks anywhere else."""
    return re.sub(r"`[^`]*`|[*<]", lambda match: match[0] if len(match[0]) > 1 else f"\\{match[0]}", text)


def _values(input: Any) -> str:
    default = getattr(input, "default", None)
    if default is None:
        return "Optional." if input.optional else ""
    if isinstance(default, bool):
        return f"Default: {'on' if default else 'off'}."
    if isinstance(default, int | float):
        limits = f"From {_number(input.min)} " + ("up" if input.max >= _NO_REAL_LIMIT else f"to {_number(input.max)}")
        return f"Default: {_number(default)}. {limits}."

    others = [option for option in getattr(input, "options", None) or () if option != default]
    is_file = any(option.endswith(".safetensors") for option in others)
    choices = f" Or: {', '.join(others)}." if others and not is_file and input.id not in _FROM_COMFYUI else ""
    return _escaped(f"Default: {default}.{choices}") if default else ""


def _number(value: float) -> str:
    """As people write it: 0.0000001 and 8,192."""
    return f"{Decimal(str(value)).normalize():,f}"


def main() -> None:
    (folder := ROOT / "web" / "docs").mkdir(exist_ok=True)
    for name, text in pages().items():
        (folder / name).write_text(text, "utf-8")
