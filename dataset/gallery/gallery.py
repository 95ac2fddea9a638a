"""One dataset, held in memory while it is browsed, so that an edit need not read all of it again."""

import threading
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ..cache import Cache, key_of
from ..captions.texts import training_captions
from ..editing import history
from ..editing.editor import Editor
from ..items import Item
from ..last_encoding import knows_long_captions, last_encoding
from ..options import Options
from ..sources.roots import Roots
from . import entries, losses
from .checks import Checks
from .snapshot import Snapshot

type Reply = dict[str, object]  # one of the shapes in web/gallery/types.ts


class _OwnStep(NamedTuple):
    """An edit that was made here, so that undoing it needs no reading either. The items are by their ids."""

    before: Mapping[str, Item]
    after: Mapping[str, Item]
    written: Collection[Path]


class Gallery:
    """Any thread may call it."""

    def __init__(
        self,
        typed: str,
        options: Options,
        roots: Roots,
        cache_folder: Path,
        loss_paths: Callable[[], Mapping[str, Path]] = dict,
    ) -> None:
        """`loss_paths` gives the place of each run's picture losses, by the run's name."""
        self._typed = typed
        self._options = options
        self._roots = roots
        self._cache_folder = cache_folder
        self._index = f"gallery {roots.name(roots.find(typed))}"
        self._lock = threading.RLock()
        self._checks: Checks | None = None
        self._finished_checks: Checks | None = None
        self._entries: dict[str, Reply] = {}
        self._loss_paths = loss_paths
        self._loss_files: list[losses.LossFile] = []
        self._read()

    @cached_property
    def cache(self) -> Cache:
        """For what the checks have stored about each file. It is never saved."""
        return Cache(self._cache_folder, self._index)

    def attend(self) -> None:
        """Call this before a request that the user is waiting for."""
        checks = self._checks
        if checks:
            checks.give_way()

    def show(self, known_revision: str = "") -> Reply | None:
        with self._lock:
            if not self._snapshot.is_current():
                self._read()
            elif self._encoding() is not self._described_for:
                self._describe_all()
            self._look_for_runs()
            if known_revision == self._revision:
                return None
            dataset = self._snapshot.dataset
            return {
                "revision": self._revision,
                "items": list(self._entries.values()),
                "skipped": [
                    {"name": skip.name, "reason": skip.reason} for skip in dataset.skipped if not skip.expected
                ],
                "warnings": dataset.warnings,
                "notes": dataset.notes,
                "history": entries.history(self._steps()),
            }

    def item(self, item_id: str) -> Item:
        """Raises FileNotFoundError if there is none, or if one of its files now leads out of the roots."""
        item = self._snapshot.items.get(item_id)
        files = (item.source, item.mask, *item.controls, item.control_video) if item else ()
        if item is None or not all(self._roots.holds(file) for file in files if isinstance(file, Path)):
            raise FileNotFoundError("The dataset has no such item.")
        return item

    def details(self, item_id: str) -> Reply:
        item = self.item(item_id)
        run = self._latest_run()
        return entries.details(item, self.cache) | {"losses": run and run.curves(item)}

    def tile_file(self, item: Item) -> Path:
        """Among the cache's entries, and dropped like them."""
        return self._cache_folder / f"{key_of('tile', str(item.source), entries.version(item, self._snapshot))}.jpg"

    def checks(self, is_training: Callable[[], bool]) -> Reply:
        """While they run again, the findings are those from before."""
        with self._lock:
            if self._checks is None:
                self._checks = Checks(list(self._snapshot.items.values()), self._cache_folder, self._index, is_training)
            checks = self._checks
            checks.keep_going()
            is_finished = checks.is_finished
            if is_finished:
                self._finished_checks = checks
            return {"is_finished": is_finished, "done": checks.done, "total": checks.total, **self._findings()}

    def set_captions(self, label: str, edits: Iterable[tuple[str, str, str]]) -> Reply:
        """Each edit is an id, the text that the user saw, and the new text."""
        editor = Editor(self._roots, label)
        with self._lock:
            ids = {}
            texts = {}
            for item_id, seen, text in edits:
                item = self._known(item_id, editor)
                if item is None:
                    continue
                ids[item] = item_id
                if seen == self._entries[item_id].get("text", ""):
                    texts[item] = entries.written_text(item, text)
                else:
                    editor.refused.append(f"The caption of {item.name} is left as it is: it has changed meanwhile.")
            return self._edit(editor, ids, lambda: editor.set_captions(texts))

    def set_marks(self, label: str, item_ids: Iterable[str], marks: Mapping[str, object]) -> Reply:
        editor = Editor(self._roots, label)
        with self._lock:
            ids = {item: item_id for item_id in item_ids if (item := self._known(item_id, editor))}
            return self._edit(editor, ids, lambda: editor.set_marks(dict.fromkeys(ids, marks)))

    def set_undone(self, step_id: str, is_undone: bool) -> Reply:
        with self._lock:
            steps = self._steps()
            step = next((step for step in steps if step.id == step_id), None)
            if step is None:
                raise FileNotFoundError("The dataset's history has no such step.")
            is_next = step is (history.next_to_undo(steps) if is_undone else history.next_to_redo(steps))
            refused = history.set_undone(step, is_undone, self._roots, is_next)
            own = self._own_steps.get(step_id)
            if own and not refused:
                old, new = (own.after, own.before) if is_undone else (own.before, own.after)
                if all(self._snapshot.items[item_id] is item for item_id, item in old.items()):
                    return self._replace(new, own.written)
            return self._read_again((), refused)

    def _read(self) -> None:
        self._snapshot = Snapshot(self._roots.find(self._typed), self._options, self._roots)
        self._own_steps: dict[str, _OwnStep] = {}  # by id
        if self._entries.keys() != self._snapshot.items.keys():
            self._entries = {}
        self._describe_all()

    def _describe_all(self) -> None:
        self._described_for = self._encoding()
        self._describe(self._snapshot.items)

    def _describe(self, item_ids: Iterable[str]) -> None:
        new = {item_id: entries.entry(item_id, self._snapshot) for item_id in item_ids}
        if self._checks and any(self._entries.get(key, {}).get("version") != new[key]["version"] for key in new):
            self._checks.abandon()
            self._checks = None
        self._entries.update(new)
        self._revision = uuid.uuid4().hex

    def _look_for_runs(self) -> None:
        """A new revision makes the client ask for the findings again."""
        files = losses.existing(self._loss_paths())
        if files != self._loss_files:
            self._loss_files = files
            self._revision = uuid.uuid4().hex

    def _latest_run(self) -> losses.RunLosses | None:
        """It is found by the files' contents, which the checks have read."""
        checks = self._finished_checks
        return losses.latest_run(self._loss_files, checks.contents) if checks else None

    def _encoding(self) -> object:
        return next(map(last_encoding, self._snapshot.items.values()), None)

    def _known(self, item_id: str, editor: Editor) -> Item | None:
        if item_id not in self._snapshot.items:
            editor.refused.append(f"{item_id} is no longer in the dataset.")
        return self._snapshot.items.get(item_id)

    def _edit(self, editor: Editor, ids: Mapping[Item, str], change: Callable[[], Mapping[Item, Item]]) -> Reply:
        was_known = self._snapshot.knows(ids)
        changed = change()
        if editor.refused or not was_known or not self._snapshot.follows(changed):
            return self._read_again(set(ids.values()), editor.refused)
        before = {ids[item]: item for item in changed}
        after = {ids[item]: new_item for item, new_item in changed.items()}
        if editor.step_id:
            self._own_steps[editor.step_id] = _OwnStep(before, after, editor.written)
        return self._replace(after, editor.written)

    def _replace(self, items: Mapping[str, Item], written: Iterable[Path]) -> Reply:
        previous = self._revision
        self._snapshot.items.update(items)
        self._snapshot.accept(written)
        self._describe(items)
        return self._changed(previous, [self._entries[item_id] for item_id in items], [])

    def _read_again(self, asked: Collection[str], refused: Sequence[str]) -> Reply:
        previous = self._revision
        before = dict(self._entries)
        self._read()
        changed = [entry for key, entry in self._entries.items() if key in asked or before.get(key) != entry]
        # A reply cannot tell of items that came or went, so then the client has to ask for all.
        return self._changed(previous if before.keys() == self._entries.keys() else "", changed, refused)

    def _changed(self, previous: str, items: Sequence[Reply], refused: Sequence[str]) -> Reply:
        steps = entries.history(self._steps())
        return {"previous": previous, "revision": self._revision, "items": items, "refused": refused, "history": steps}

    def _steps(self) -> list[history.Step]:
        return history.recent_steps(self._roots, self._snapshot.folders.__contains__)

    def _findings(self) -> Reply:
        """For the ids that the items have now."""
        ids_by_name = self._snapshot.ids_by_name
        checks = self._finished_checks
        run = self._latest_run()
        findings = {"Caption too long": self._too_long(), losses.HEADING: self._unusual(run) if run else {}}
        for heading, clauses in checks.findings.items() if checks else ():
            findings[heading] = {key: clause for name, clause in clauses.items() for key in ids_by_name[name]}
        twins = [[key for name in group for key in ids_by_name[name][:1]] for group in (checks.twins if checks else ())]
        findings = {heading: found for heading, found in findings.items() if found}
        least_typical = run.least_typical(self._snapshot.items) if run else []
        return {"findings": findings, "twins": twins, "run": run and run.run, "least_typical": least_typical}

    def _unusual(self, run: losses.RunLosses) -> dict[str, str]:
        clauses = {item_id: run.finding(item) for item_id, item in self._snapshot.items.items()}
        return {item_id: clause for item_id, clause in clauses.items() if clause}

    def _too_long(self) -> dict[str, str]:
        if not knows_long_captions():
            return {}
        reasons = {}
        for item_id, item in self._snapshot.items.items():
            too_long = last_encoding(item).too_long
            reasons[item_id] = too_long.get(max(training_captions(item), key=len), "") if too_long else ""
        return {item_id: reason for item_id, reason in reasons.items() if reason}
