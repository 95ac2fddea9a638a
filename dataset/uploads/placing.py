"""Gives each file that has arrived its place in the dataset. Nothing is lost: only text is replaced, with undo."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path

from .. import marks
from ..editing import history
from ..editing.editor import Editor
from ..sources.listing import fold, split_name
from ..sources.roots import Roots
from .arrivals import Arrival
from .destination import Destination, numbered
from .edits import Edits
from .families import Companion, Families
from .names import Folder, media_kind
from .outcome import Outcome, Refused, why_failed
from .tables import TABLE_SUFFIXES, with_new_names, with_old_rows


def place(arrivals: Sequence[Arrival], folder: Path, roots: Roots, outcome: Outcome) -> None:
    # The lock keeps two uploads from choosing the same name.
    with history.LOCK, Editor(roots, "Add captions") as editor:
        _Placer(arrivals, Destination(folder, roots), Edits(editor), outcome).place_all()
    outcome.notes += editor.refused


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
        for sample in self._families.samples:
            if self._is_ready(sample):
                with self._reporting(sample):
                    self._place_sample(sample)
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

    def _place_sample(self, sample: Arrival) -> None:
        folder = self._dataset.below(sample.folder)
        for name in folder.namesakes(sample.stem):
            if media_kind(name) and folder.holds_copy(name, _file(sample)):
                self._found(sample, name)
                return
        self._add(sample, folder, self._free_stem(sample, folder) + sample.name.removeprefix(sample.stem))

    def _free_stem(self, sample: Arrival, folder: Destination) -> str:
        """A caption that is there already waits for the picture of its name, and for no picture with a number."""
        others = folder.kinds(sample.stem) - {None}
        is_soundtrack = sample.kind == "audio" and others == {"video"}
        if is_soundtrack or not others:
            return sample.stem
        stems = (numbered(sample.stem, number) for number in itertools.count(2))
        return next(
            stem for stem in stems if not folder.kinds(stem) and (sample.folder, fold(stem)) not in self._dropped_stems
        )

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


def _file(arrival: Arrival) -> Path:
    assert arrival.staged
    return arrival.staged
