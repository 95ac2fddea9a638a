"""Writes a run's report.html: one page that needs no other file and no server.

The page is web/report/report.html, and web/report/report.js draws it. Scripts, styles and previews are embedded.
"""

import base64
import html
import json
import posixpath
import re
from contextlib import suppress
from pathlib import Path
from string import Template

from ..storage import write_whole
from .folder import RunFolder
from .metrics import Record, best_checkpoint
from .thumbnails import thumbnail

_WEB = Path(__file__).parents[1] / "web"
_ENTRY_MODULE = "report/report.js"
_STYLESHEETS = ("vendor/uPlot.min.css", "style.css")

# This keeps the page small. A round is the previews of one step.
_MAX_PREVIEW_ROUNDS = 12

# Matches `import ... from "./a.js"`, `export ... from "../a.js"` and `import "./a.js"`, but not `import("./a.js")`.
_RELATIVE_IMPORT = re.compile(
    r'^(?P<statement>(?:import|export) (?:[\w\s$,*{}]+ from )?)"(?P<path>\.\.?/[^"]+)"',
    re.MULTILINE,
)


class Report:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._import_map = {"imports": _embed_modules(_ENTRY_MODULE)}
        self._thumbnails: dict[str, str] = {}  # data URLs by file name, kept so that each is encoded once

    def write(self, records: list[Record]) -> None:
        rounds = _evenly_spaced_preview_rounds(records)
        self._update_thumbnails(rounds)
        checkpoints = self._folder.checkpoints()
        data = {  # `ReportData` in report.js
            "run": self._folder.name,
            "records": [record for record in records if "previews" not in record or record in rounds],
            "best": best_checkpoint(self._folder, records),
            "checkpoints": {step: path.name for step, path in checkpoints.items()},
            "settings": self._folder.settings()["identity"],
            "pictures": self._thumbnails,
        }
        template = Template(_read_web_file("report/report.html"))
        page = template.substitute(
            title=html.escape(self._folder.name),
            style="".join(_read_web_file(name) for name in _STYLESHEETS),
            import_map=_script_json(self._import_map),
            run=_script_json(data),
        )
        with suppress(PermissionError):  # Windows cannot replace the file while a browser reads it
            write_whole(self._folder.path / "report.html", page.encode(), durable=False)

    def _update_thumbnails(self, rounds: list[Record]) -> None:
        """Encodes the previews that are new in these rounds, and forgets those that are no longer shown."""
        names = {preview["file"] for record in rounds for preview in record["previews"]}
        known = self._thumbnails
        folder = self._folder.previews
        self._thumbnails = {name: known.get(name) or _data_url(*thumbnail(folder / name)) for name in names}


def _evenly_spaced_preview_rounds(records: list[Record]) -> list[Record]:
    """The records with previews that the report shows. The first and the last are always among them."""
    rounds = [record for record in records if "previews" in record]
    if len(rounds) <= _MAX_PREVIEW_ROUNDS:
        return rounds
    stride = (len(rounds) - 1) / (_MAX_PREVIEW_ROUNDS - 1)
    return [rounds[round(index * stride)] for index in range(_MAX_PREVIEW_ROUNDS)]


def _embed_modules(entry: str) -> dict[str, str]:
    """Import map entries for a JavaScript module and all that it imports: `graft/<path in web/>` to a data URL.

    A browser refuses to import files into a page that was opened from disk, but it does import data URLs. Those have
    no folder for a relative import to start from, so each relative import is rewritten to its name in the map.
    """
    urls: dict[str, str] = {}

    def embed(module: str) -> str:
        """Adds a module to `urls`, and returns its name there."""

        def rewrite_import(match: re.Match[str]) -> str:
            imported = posixpath.normpath(posixpath.join(posixpath.dirname(module), match["path"]))
            return f'{match["statement"]}"{embed(imported)}"'

        name = f"graft/{module}"
        if name not in urls:
            source = _RELATIVE_IMPORT.sub(rewrite_import, _read_web_file(module))
            urls[name] = _data_url("text/javascript", source.encode())
        return name

    embed(entry)
    return urls


def _read_web_file(name: str) -> str:
    return (_WEB / name).read_text("utf-8")


def _data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _script_json(value: object) -> str:
    """JSON for a <script> element. `<` is escaped, so that a `</script>` in a prompt cannot end the element."""
    return json.dumps(value).replace("<", "\\u003c")
