"""Uploads without a browser."""

import io
import zipfile
from pathlib import Path

import files

from graft.dataset.sources.roots import Roots
from graft.dataset.uploads.upload import Upload
from graft.host import folders


def roots():
    return Roots(folders.dataset_roots())


def content(value):
    """Text or bytes. A number is that seed's picture."""
    if not isinstance(value, int):
        return value if isinstance(value, bytes) else value.encode()
    picture = io.BytesIO()
    files.picture(value).save(picture, "png")
    return picture.getvalue()


def begin(dropped, folder="set", language=""):
    """The upload, and the stream that it waits for."""
    contents = [content(value) for value in dropped.values()]
    upload = Upload(folder, list(zip(dropped, map(len, contents), strict=True)), roots(), language)
    return upload, b"".join(contents[index] for index in upload.wanted)


def send(dropped, folder="set", language=""):
    upload, stream = begin(dropped, folder, language)
    upload.receive(0, stream)
    return upload.finish()


def zipped(entries, compression=zipfile.ZIP_DEFLATED):
    """Names are written exactly as they are given."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        for name, value in entries.items():
            info = name if isinstance(name, zipfile.ZipInfo) else zipfile.ZipInfo()
            info.filename = getattr(name, "filename", name)
            writer.writestr(info, content(value), compression)
    return archive.getvalue()


def tree(folder: Path):
    """Every file below, with its bytes."""
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def expected(named):
    return {name: content(value) for name, value in named.items()}
