"""The one way in which a dataset's files are changed: by the gallery, by nodes and by uploads."""

import io
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from PIL import Image, ImageChops

from ..items import Item
from ..marks import NO_MARKS
from ..media.audio import is_audio
from ..media.video import is_video
from ..places import NO_MASK_FILE
from ..prefetch import THREADS, prefetch
from ..sources.marked import marks_file, read_marks
from ..sources.roots import Roots
from ..stamps import stamp
from . import history
from .captions import plan_edit
from .changes import Change, Content, read_content, write_content

type _Files = Mapping[Path, tuple[Content, Content]]  # as each is, and as it is to be


class Editor:
    """All that it does is one step of the history, unless another step comes in between.

    Each call is on the disk when it returns. One that fails, as on a full disk, raises OSError and leaves whole files.
    """

    def __init__(self, roots: Roots, label: str) -> None:
        self.refused: list[str] = []  # a sentence for each thing that was left as it is
        self.written: set[Path] = set()
        self._roots = roots
        self._label = label
        self._journal: Path | None = None
        self._journal_size = 0

    @property
    def step_id(self) -> str | None:
        """None until it has changed a file."""
        return self._journal.stem if self._journal else None

    def set_captions(self, texts: Mapping[Item, str]) -> dict[Item, Item]:
        """Gives the items that took theirs, as each now reads. One whose caption has changed on disk does not."""
        with history.LOCK:
            edit = plan_edit(texts, self._roots)
            self._commit(edit.files)
        for item, reason in edit.refusals.items():
            self.refused.append(f"The caption of {item.name} is left as it is: {reason}.")
        return edit.items

    def set_marks(self, changes: Mapping[Item, Mapping[str, object]]) -> dict[Item, Item]:
        """Sets these fields of each item's `Marks`, and leaves the others. Raises ValueError for a wrong value."""
        files = {}
        items = {}
        with history.LOCK:
            for item, fields in changes.items():
                reason = _why_not(item, fields, self._roots)
                if reason:
                    self.refused.append(f"{item.name} is left as it is: {reason}.")
                    continue
                assert isinstance(item.source, Path)
                path = marks_file(item.source)
                content = read_content(path)
                stored = NO_MARKS if content is None else read_marks(path)
                items[item] = replace(item, marks=stored.changed(fields, item.name))
                if items[item].marks != stored:
                    files[path] = content, items[item].marks.to_file()
            self._commit(files)
        return items

    def set_mask(self, item: Item, mask: Image.Image) -> bool:
        """`mask` covers the whole upright picture, and white is learnt. False if the item cannot take one."""
        if not (item.places and item.places.mask_file):
            reason = NO_MASK_FILE if item.places else "it has no file"
            self.refused.append(f"{item.name} gets no mask: {reason}.")
            return False
        path = Path(item.places.mask_file)
        if path.exists() and stamp(path) != item.places.mask_stamp:
            self.refused.append(f"{path.name} is left as it is: another program or step has changed it meanwhile.")
            return False
        grey = mask.convert("L")
        content = io.BytesIO()
        (ImageChops.invert(grey) if item.rules.masks.invert else grey).save(content, "PNG")
        return self.write_all({path: content.getvalue()})

    def write_all(self, contents: Mapping[Path, bytes]) -> bool:
        """Makes or replaces text files or masks. False if any may not be written."""
        outside = {path for path in contents if not self._roots.holds(path)}
        self.refused += [f"{path.name} is left as it is: it links to outside the dataset folders." for path in outside]
        with history.LOCK:
            self._commit({path: (read_content(path), new) for path, new in contents.items() if path not in outside})
        return not outside

    def _commit(self, files: _Files) -> None:
        changed = {path: (old, new) for path, (old, new) in files.items() if old != new}
        if not changed:
            return
        if not (self._journal and history.is_open(self._journal, self._journal_size)):
            self._journal = history.start_step(self._roots.root_of(next(iter(changed))), self._label)
        history.record(self._journal, {path: Change.between(*contents) for path, contents in changed.items()})
        self._journal_size = self._journal.stat().st_size
        self.written.update(changed)
        # In threads, since each write waits for the disk.
        list(prefetch(lambda path: write_content(path, changed[path][1]), changed, THREADS))


def _why_not(item: Item, fields: Mapping[str, object], roots: Roots) -> str:
    """A clause, if the item cannot take these marks."""
    if not isinstance(item.source, Path):
        return "it comes from another node, and has no file"
    if not roots.holds(marks_file(item.source)):
        return f"{marks_file(item.source).name} links to outside the dataset folders"
    if is_audio(item.source) and (fields.get("crop") or fields.get("extra_crops")):
        return "an audio file cannot be cropped"
    if fields.get("trim") and not (is_audio(item.source) or is_video(item.source)):
        return "a picture cannot be trimmed"
    if fields.get("held_out") and item.options.role != "train":
        return f"its role is {item.options.role}, and only what is trained on can be held out"
    return ""
