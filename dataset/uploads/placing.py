"""Gives each file that has arrived its place in the dataset. Nothing is lost: only text is replaced, with undo."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path

from .. import marks
from ..editing import history
from ..editing.editor import Editor
from ..items import first_names
from ..options import Options
from ..sources.ledger import Ledger
from ..sources.leftovers import CAPTION_SUFFIXES, HAS_ANOTHER_CAPTION
from ..sources.listing import fold, split_name
from ..sources.load import read_all
from ..sources.roots import Roots
from .arrivals import Arrival
from .destination import Destination, numbered
from .edits import Edits
from .families import Companion, Families
from .names import Folder, media_kind
from .outcome import Outcome, Refused, why_failed
from .tables import TABLE_SUFFIXES, with_new_names, with_old_rows

_NAMES_SHOWN = 5


def place(arrivals: Sequence[Arrival], folder: Path, roots: Roots, outcome: Outcome) -> None:
    editor = Editor(roots, "Add captions")
    # The lock keeps two uploads from choosing the same name.
    with history.LOCK:
        _Placer(arrivals, Destination(folder, roots), Edits(editor), outcome).place_all()
    outcome.notes += editor.refused
    if editor.written:
        outcome.notes += _overshadowed(editor.written, folder, roots)


def _overshadowed(written: Collection[Path], folder: Path, roots: Roots) -> list[str]:
    """A sentence on the new caption files that a table or another file goes before."""
    names = {roots.name(path) for path in written if path.suffix.lower() in CAPTION_SUFFIXES}
    try:
        skipped = read_all(folder, Options(), Ledger(roots)).skipped if names else ()
    except (OSError, ValueError):  # the gallery tells of that
        return []
    unused = [skip.name for skip in skipped if skip.name in names and skip.reason == HAS_ANOTHER_CAPTION]
    advice = "A table's row or another file goes before it. Edit that in the gallery."
    return [f"Not trained on: {first_names(unused, _NAMES_SHOWN)}. {advice}"] if unused else []


class _Placer:
    def __init__(self, arrivals: Sequence[Arrival], dataset: Destination, edits: Edits, outcome: Outcome) -> None:
        self._dataset = dataset
        self._edits = edits
        self._outcome = outcome
        self._families = Families(arrivals)
        self._dropped_stems = {(arrival.folder, fold(arrival.stem)) for arrival in arrivals}
        self._is_cut_short = any(not (one.staged or one.is_refused) for one in arrivals if one.kind != "text")
        self._names: dict[Arrival, str] = {}  # of the media that are in the dataset now
        self._added: set[Arrival] = set()
        # By the path that each was dropped under, with and without its suffix.
        self._media: defaultdict[tuple[Folder, str], list[Arrival]] = defaultdict(list)
        for arrival in arrivals:
            for key in (arrival.name, arrival.stem) if arrival.kind != "text" else ():
                self._media[tuple(map(fold, arrival.folder)), fold(key)].append(arrival)

    def place_all(self) -> None:
        """Text comes last, since a table has to know the names of all the media."""
        for partners in self._families.partners():
            ready = list(filter(self._is_ready, partners))
            if ready:
                self._place_samples(ready)
        for companion in sorted(self._families.companions, key=lambda one: one.arrival.kind == "text"):
            if self._is_ready(companion.arrival):
                with self._reporting(companion.arrival):
                    self._place_companion(companion)
        self._edits.flush()

    def _is_ready(self, arrival: Arrival) -> bool:
        if not (arrival.staged or arrival.is_refused):
            self._outcome.left_out += 1
        return arrival.staged is not None and not arrival.is_refused

    @contextmanager
    def _reporting(self, arrival: Arrival) -> Iterator[None]:
        try:
            yield
        except (Refused, OSError) as error:
            arrival.refuse(why_failed(error), self._outcome)

    def _place_samples(self, samples: Sequence[Arrival]) -> None:
        """They get one stem, in whose place each finds either a copy of itself or nothing."""
        folders = {}
        for sample in samples:
            with self._reporting(sample):
                folders[sample] = self._dataset.below(sample.folder)
        copies = {sample: _copies(sample, folder) for sample, folder in folders.items()}
        own_stem = samples[0].stem
        with_copies = (split_name(name)[0] for found in copies.values() for name in found.values())
        stems = itertools.chain(with_copies, [own_stem], (numbered(own_stem, number) for number in itertools.count(2)))

        def suits(stem: str) -> bool:
            return all(fold(stem) in copies[one] or self._is_free(stem, one, folders[one]) for one in folders)

        stem = next(filter(suits, stems))
        for sample, folder in folders.items():
            with self._reporting(sample):
                if fold(stem) in copies[sample]:
                    self._found(sample, copies[sample][fold(stem)])
                else:
                    self._add(sample, folder, stem + sample.name.removeprefix(sample.stem))

    def _is_free(self, stem: str, sample: Arrival, folder: Destination) -> bool:
        """A caption that is there already waits for the picture of its name, and for no picture with a number."""
        if folder.find(stem + sample.suffix + marks.SUFFIX):  # of a picture that has been deleted
            return False
        if fold(stem) != fold(sample.stem):
            return not folder.kinds(stem) and (sample.folder, fold(stem)) not in self._dropped_stems
        others = folder.kinds(stem) - {None}
        return not others or (sample.kind == "audio" and others == {"video"})  # which is a soundtrack

    def _place_companion(self, companion: Companion) -> None:
        """It stays out if its picture does, or it could go to another picture of that name."""
        arrival = companion.arrival
        placed = [owner for owner in companion.owners if owner in self._names]
        if not placed:
            if any(owner.is_refused for owner in companion.owners):
                raise Refused("the file that it goes with was not taken")
            if companion.owners or self._is_cut_short:
                self._outcome.left_out += 1
                return

        folder = self._dataset.below(arrival.folder)
        names = list(dict.fromkeys(self._name_beside(owner, companion) for owner in placed)) or [arrival.name]
        is_for_new_media = bool(placed) and self._added.issuperset(placed)
        for name in names:
            is_shared = name != names[-1]
            if arrival.kind == "text":
                self._place_text(arrival, folder, name, is_shared, is_for_new_media)
            else:
                self._place_media(arrival, folder, name, is_shared)

    def _name_beside(self, owner: Arrival, companion: Companion) -> str:
        name = self._names[owner]
        return companion.arrival.name if name == owner.name else split_name(name)[0] + companion.ending

    def _place_media(self, arrival: Arrival, folder: Destination, name: str, is_shared: bool) -> None:
        """A mask, a control or a soundtrack. Under a number of its own it would belong to nothing."""
        stem, _ = split_name(name)
        if arrival.kind not in folder.kinds(stem):
            self._add(arrival, folder, name, is_shared)
            return
        for other in folder.namesakes(stem):
            if fold(split_name(other)[0]) == fold(stem) and folder.holds_copy(other, _file(arrival)):
                self._found(arrival, other)
                return
        raise Refused("the dataset has another mask, control or soundtrack of its name, and those are not overwritten")

    def _place_text(
        self, arrival: Arrival, folder: Destination, name: str, is_shared: bool, is_for_new_media: bool
    ) -> None:
        file = _file(arrival)
        is_table = arrival.suffix in TABLE_SUFFIXES
        if is_table and self._has_new_names:
            file.write_bytes(with_new_names(Path(name), file.read_bytes(), partial(self._new_path, arrival)))

        existing = folder.find(name)
        if existing:
            folder.check_link(existing.name)
            self._replace_text(arrival, existing, is_table)
        elif folder.had_media and not is_for_new_media:  # it may change what an earlier picture is trained on
            folder.note(name)
            self._edit(arrival, folder.path / name, file.read_bytes(), partial(self._count_added, arrival, name))
        else:
            self._add(arrival, folder, name, is_shared)

    def _replace_text(self, arrival: Arrival, path: Path, is_table: bool) -> None:
        old = self._edits.read(path)
        new = _file(arrival).read_bytes()
        if is_table and new != old:
            new = with_old_rows(path, new, old)
        if new == old:
            self._outcome.already_there += 1
        elif path.name.lower().endswith(marks.SUFFIX):
            raise Refused("its picture has been cropped, trimmed or marked in this dataset, and that is kept")
        else:
            shown = "/".join((*arrival.folder, path.name))
            self._edit(arrival, path, new, partial(self._outcome.replaced.append, shown))

    def _edit(self, arrival: Arrival, path: Path, content: bytes, count: Callable[[], None]) -> None:
        def on_written(error: OSError | None) -> None:
            if error:
                arrival.refuse(why_failed(error), self._outcome)
            else:
                count()

        self._edits.write(path, content, on_written)

    @cached_property
    def _has_new_names(self) -> bool:
        """Asked only once all the media are placed."""
        return any(name != arrival.name for arrival, name in self._names.items())

    def _new_path(self, table: Arrival, written: str) -> str:
        """The table may have been written elsewhere, so the longest end of the path that was dropped counts."""
        *folders, name = written.strip().replace("\\", "/").split("/")
        for start in range(len(folders) + 1):
            found = self._media.get((tuple(map(fold, (*table.folder, *folders[start:]))), fold(name)))
            if found:
                named = next((one for one in found if one.archive == table.archive), found[0])
                new_name = self._names.get(named, named.name)
                return written if new_name == named.name else "/".join((*folders, new_name))
        return written

    def _add(self, arrival: Arrival, folder: Destination, name: str, is_shared: bool = False) -> None:
        folder.add(_file(arrival), name, keep_original=is_shared)
        self._names[arrival] = name
        self._added.add(arrival)
        self._count_added(arrival, name)

    def _count_added(self, arrival: Arrival, name: str) -> None:
        self._outcome.added += 1
        if name != arrival.name:
            self._outcome.renamed.append((arrival.shown, name))

    def _found(self, arrival: Arrival, name: str) -> None:
        self._names[arrival] = name
        self._outcome.already_there += 1


def _copies(sample: Arrival, folder: Destination) -> dict[str, str]:
    """The names of the files with its bytes and its stem, with or without a number, by their folded stems."""
    names = [name for name in folder.namesakes(sample.stem) if media_kind(name)]
    return {fold(split_name(name)[0]): name for name in names if folder.holds_copy(name, _file(sample))}


def _file(arrival: Arrival) -> Path:
    assert arrival.staged
    return arrival.staged
