"""Works out what new captions mean for a dataset's caption files and tables, without writing any."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from .. import limits
from ..captions.lines import clean_lines, split_captions
from ..captions.songs import split_text
from ..captions.texts import training_captions
from ..items import Item
from ..media.audio import is_audio
from ..sources.places import row_text
from ..sources.roots import Roots
from ..sources.text import decode_text
from . import tables
from .changes import Content, read_content

_CHANGED_OUTSIDE = "another program or step has changed it meanwhile"


@dataclass
class CaptionEdit:
    files: dict[Path, tuple[Content, Content]] = field(default_factory=dict)  # as each is, and as it is to be
    items: dict[Item, Item] = field(default_factory=dict)  # as each will then be read
    refusals: dict[Item, str] = field(default_factory=dict)  # clauses


def plan_edit(texts: Mapping[Item, str], roots: Roots) -> CaptionEdit:
    edit = CaptionEdit()
    files_by_item = {}
    items_by_table = defaultdict(list)
    for item, text in texts.items():
        try:
            new_item = _with_text(item, "\n".join(clean_lines(text)).strip())
            files_by_item[item] = _new_files(item, new_item, roots)
        except (OSError, ValueError) as error:
            edit.refusals[item] = str(error).rstrip(".")
            continue
        edit.items[item] = new_item
        if item.places and item.places.row:
            items_by_table[item.places.row.table].append(item)

    for table, items in items_by_table.items():
        _edit_table(table, items, edit, roots)
    for item in edit.items:
        edit.files |= files_by_item[item]
    return edit


def _with_text(item: Item, text: str) -> Item:
    """Raises ValueError for a text that the dataset could not be read with."""
    places = item.places
    if places is None or places.locked:
        raise ValueError(places.locked if places else "it comes from another node, and has no file")
    _encode(text, "the new text", limits.CAPTION_BYTES)

    row = tables.edited(places.row, text) if places.row else None
    written = [*row.captions, row.tags] if row else [text]
    if is_audio(item.source):
        written = [split_text(part)[0] for part in written]
    rules = item.rules.captions
    captions = [caption for part in written for caption in split_captions(part, item.options.caption_lines, rules)]
    if row:
        text = row_text(row, rules.separator)
    new_item = replace(item, captions=tuple(captions), places=replace(places, text=text, row=row))
    training_captions(new_item)  # which checks its wildcards
    return new_item


def _new_files(item: Item, new_item: Item, roots: Roots) -> dict[Path, tuple[Content, Content]]:
    """The item's caption files that change. Raises ValueError if they are no longer as they were read."""
    assert isinstance(item.source, Path)
    assert item.places
    assert new_item.places
    places = item.places
    text = new_item.places.text
    if places.row and text and places.text:
        return {}

    paths = [item.source.with_name(name) for name in places.caption_files]
    for path in paths:
        if not roots.holds(path):
            raise ValueError(f"{path.name} links to outside the dataset folders")
    contents = {path: read_content(path) for path in paths}
    filled = {path: found for path, content in contents.items() if (found := _filled_text(content, path))}
    is_in_row = places.row and places.text
    if not is_in_row and clean_lines(next(iter(filled.values()), "").strip()) != clean_lines(places.text.strip()):
        raise ValueError(_CHANGED_OUTSIDE)

    if text:
        return {} if places.row else {paths[0]: (contents[paths[0]], _encode(text, paths[0], limits.CAPTION_BYTES))}
    # A blank caption gives way to the next, so all of them are cleared.
    if any(path.name == places.shared_file for path in filled):
        raise ValueError(f"it would then get {places.shared_file}, which another picture has too")
    return {path: (contents[path], b"") for path in filled}


def _filled_text(content: Content, path: Path) -> str:
    text = decode_text(content, path.name).content if content else ""
    return text if text.strip() else ""


def _edit_table(table: Path, items: list[Item], edit: CaptionEdit, roots: Roots) -> None:
    rows = {item: (item.places.row, edit.items[item].places.row) for item in items}  # type: ignore[union-attr]
    reason = _CHANGED_OUTSIDE
    try:
        content = read_content(table) if roots.holds(table) else None
        old_text = decode_text(content or b"", table.name).content
        text, found = tables.with_captions(table, old_text, {old: new for old, new in rows.values() if old and new})
        if text != old_text:
            # Excel takes a CSV file for UTF-8 only if it starts with a byte-order mark.
            with_mark = table.suffix.lower() == ".csv" and content != old_text.encode()
            edit.files[table] = content, _encode(text, table.name, limits.TABLE_BYTES, with_mark)
    except (OSError, ValueError) as error:
        found = set()
        reason = str(error).rstrip(".")
    for item in items:
        if rows[item][0] not in found:
            del edit.items[item]
            edit.refusals[item] = reason


def _encode(text: str, name: Path | str, max_bytes: int, with_mark: bool = False) -> bytes:
    """As UTF-8. It gets a byte-order mark only if Graft would otherwise read it as another text."""
    try:
        content = text.encode("utf-8-sig" if with_mark else "utf-8")
    except UnicodeEncodeError:
        raise ValueError(f"{name} holds half of a character") from None
    if "\0" in text:
        raise ValueError(f"{name} holds a null character")
    if len(content) > max_bytes:
        raise ValueError(f"{name} is longer than the limit of {max_bytes:,} bytes")
    if with_mark:
        decode_text(content, name)
        return content
    with suppress(ValueError):
        if decode_text(content, name).content == text:
            return content
    return _encode(text, name, max_bytes, with_mark=True)
