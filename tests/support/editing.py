"""Opens datasets as the gallery does."""

import files

from graft.dataset.gallery.gallery import Gallery
from graft.dataset.options import Options
from graft.dataset.sources.roots import Roots
from graft.host import folders


def roots():
    return Roots(folders.dataset_roots())


def gallery(typed="set", **options):
    """With nothing but the disk to go by, as after a restart."""
    return Gallery(typed, Options(**options), roots(), folders.cache())


def entries(gallery):
    return {entry["id"].removeprefix("set/"): entry for entry in gallery.show()["items"]}


def caption(gallery, texts):
    shown = entries(gallery)
    edits = [(f"set/{name}", shown[name].get("text", ""), text) for name, text in texts.items()]
    return gallery.set_captions("Edit", edits)


def mark(gallery, name, **marks):
    return gallery.set_marks("Mark", [f"set/{name}"], marks)


def undo(gallery):
    return gallery.set_undone(gallery.show()["history"]["undo"], True)


def redo(gallery):
    return gallery.set_undone(gallery.show()["history"]["redo"], False)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def trained(typed="set", **options):
    return files.captions(files.load(typed, **options))
