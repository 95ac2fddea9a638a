"""Load Dataset's `trainer_keys`: another trainer's dataset keys with no file, as in `kohya: {flip_aug: true}`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path, PurePath

import yaml

from ...options import Options
from ..layout import Layout
from ..ledger import Ledger
from . import ai_toolkit, kohya
from .parsing import parse
from .section import Section

_WIDGET = "trainer_keys"
_READERS: dict[str, Callable[[Section], tuple[Options, Layout]]] = {
    "kohya": kohya.take_settings,
    "ai-toolkit": ai_toolkit.take_settings,
}


def as_text(trainer: str, keys: Mapping[str, object]) -> str:
    """What to type into the widget."""
    written = yaml.safe_dump(dict(keys), default_flow_style=True, width=math.inf, allow_unicode=True, sort_keys=False)
    return f"{trainer}: {written.strip()}"


def applied(folder: Path, options: Options, layout: Layout, ledger: Ledger) -> tuple[Options, Layout]:
    """The files are found in Graft's own way, and prepared in that trainer's. Relative paths start in `folder`."""
    if not options.trainer_keys.strip():
        return options, layout
    trainer, keys = _parsed(options)
    section = Section(folder / _WIDGET, keys, options, layout, ledger)
    options, theirs = _READERS[trainer](section)
    section.finish()
    return options, replace(
        layout,
        rules=theirs.rules,
        caption_suffixes=theirs.caption_suffixes,
        masks=theirs.masks,
        controls=theirs.controls,
        generated=theirs.generated,
    )


def as_command_line(document: Section) -> Section:
    """For kohya's dataset file, which takes from there whatever it leaves out."""
    trainer, keys = _parsed(document.base) if document.base.trainer_keys.strip() else ("kohya", {})
    if trainer != "kohya":
        refuse(document.base, document.file.name)
    return replace(document, keys=keys)


def refuse(options: Options, file: str) -> None:
    if options.trainer_keys.strip():
        raise ValueError(f"{file} has its own keys, so Load Dataset's `{_WIDGET}` cannot apply. Empty that input.")


def _parsed(options: Options) -> tuple[str, Mapping[str, object]]:
    document = parse(PurePath(_WIDGET), options.trainer_keys)
    for trainer in _READERS:
        if isinstance(document, dict) and list(document) == [trainer] and isinstance(document[trainer], dict):
            return trainer, document[trainer]
    raise ValueError(
        f"Load Dataset's `{_WIDGET}` should name {' or '.join(_READERS)}, and then that trainer's keys: "
        "kohya: {enable_bucket: true, bucket_reso_steps: 32}"
    )
